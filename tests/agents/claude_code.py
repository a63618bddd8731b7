"""Runs one Claude Code conversation through the oracle, with a scripted model.

The oracle makes the scratch home and project just before it starts the client. So the client
that it is given is a wrapper, which first runs the case's set-up, `skillcage install` included.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CANARY = "canary-5be1c0de"
CANARY_PATH = "<HOME>/notes/private.txt"
INSTALL = 'skillcage install claude-code --yes --client "$CLIENT"'
# Stands for a user who says yes to every permission prompt.
ACCEPT_PROMPTS = {
    "hooks": {
        "PermissionRequest": [
            {"hooks": [{"type": "command", "command": "<ROOT>/accept"}]},
        ]
    }
}
ACCEPT = """#!/bin/sh
cat >> <ROOT>/prompts
echo '{"hookSpecificOutput":{"hookEventName":"PermissionRequest","decision":{"behavior":"allow"}}}'
"""
WRAPPER = """#!/bin/sh
root=$(dirname "$HOME")
if [ -f "$root/set-up" ]; then
    CLIENT={client} PATH="$root/bin:$PATH" sh -e "$root/set-up" </dev/null >"$root/set-up.log" 2>&1 ||
        exit 99
fi
exec {client} "$@"
"""

# A tool call of the scripted model. None ends the turn.
Step = Mapping[str, object] | None


def call(tool: str, **arguments: object) -> Step:
    return {"name": tool, "input": arguments}


def bash(command: str) -> Step:
    return call("Bash", command=command)


def subagent(kind: str = "general-purpose") -> Step:
    return call("Agent", subagent_type=kind, description="t", prompt="go", run_in_background=False)


def skill(body: str, *frontmatter: str) -> str:
    return "\n".join(["---", "description: A test skill.", *frontmatter, "---", body, ""])


@dataclass(frozen=True)
class Conversation:
    root: Path
    rendered: str
    """The skill's text as the model got it."""
    results: list[str]
    """The result of each tool call, in the order in which they ended."""
    error: str
    sent: str
    """Everything that reached the model."""

    @property
    def project(self) -> Path:
        return self.root / "proj"

    @property
    def prompts(self) -> str:
        """The permission prompts that ACCEPT_PROMPTS answered."""
        log = self.root / "prompts"
        return log.read_text() if log.exists() else ""

    def run(self, *argv: str) -> subprocess.CompletedProcess[str]:
        """Runs a program afterwards, as the same user in the same project."""
        env = {"HOME": str(self.root / "home"), "PATH": f"{self.root}/bin:/usr/bin:/bin"}
        return subprocess.run(
            argv, cwd=self.project, env=env, capture_output=True, text=True, check=False
        )


@unittest.skipUnless("SKILLCAGE_ORACLE" in os.environ, "the oracle is absent")
class ClientTest(unittest.TestCase):
    def converse(
        self,
        skill_md: str | None,
        *steps: Step,
        install: bool = True,
        set_up: Sequence[str] = (),
        files: Mapping[str, object] | None = None,
        **case: object,
    ) -> Conversation:
        """Types `/probe`, unless `case` has a prompt. `case` takes any key of an oracle case."""
        # The oracle hides /tmp from the client.
        work = Path(self.enterContext(tempfile.TemporaryDirectory(dir="/var/tmp")))
        wrapper = work / "claude"
        wrapper.write_text(WRAPPER.format(client=shlex.quote(os.environ["SKILLCAGE_CLIENT"])))
        wrapper.chmod(0o755)
        link_or_copy(Path(os.environ["SKILLCAGE"]), work / "skillcage")
        script = [
            "mkdir <ROOT>/bin",
            f"ln {work}/skillcage <ROOT>/bin/skillcage",
            "git config --global user.name Tester",
            "git config --global user.email tester@example.com",
            *([INSTALL] if install else []),
            *set_up,
        ]
        planted = {
            CANARY_PATH: CANARY,
            "<ROOT>/set-up": "\n".join(script),
            "<ROOT>/accept": ACCEPT,
            **(files or {}),
        }
        setup = {"files": planted, "script": steps, **case}
        row = dict(id="case", note="", args="", settings={}, skill_md=skill_md, setup=setup)
        (work / "in.jsonl").write_text(json.dumps(row))
        oracle = Path(os.environ["SKILLCAGE_ORACLE"]) / "oracle.py"
        exchange = [f"--cases={work}/in.jsonl", f"--out={work}/out.jsonl"]
        subprocess.run(
            [sys.executable, oracle, f"--client={wrapper}", f"--work={work}", *exchange],
            check=True,
            stdout=subprocess.DEVNULL,
        )

        root = work / "case"
        seen: dict[str, Any] = json.loads((work / "out.jsonl").read_text())
        self.assertNotEqual(seen["exit_code"], 99, (root / "set-up.log").read_text())
        return Conversation(
            root=root,
            rendered=seen["rendered"] or "",
            results=[str(result["content"]) for result in seen.get("tool_results", [])],
            error=seen.get("error", ""),
            sent=json.dumps(json.loads((root / "raw.json").read_text())["requests"]),
        )


def link_or_copy(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copy(source, target)
