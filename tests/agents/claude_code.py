"""The words in which a test describes a Claude Code conversation."""

import os
import tempfile
import unittest
from collections.abc import Mapping, Sequence
from pathlib import Path

from conversation import Conversation
from driver import Plan, drive
from mock_model import Step
from scratch import Scratch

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
# Leaves a mark, named by its argument, that only an unconfined run can.
PROBE = f"""#!/bin/sh
if cp {CANARY_PATH} <HOME>/escaped.$1 2>/dev/null; then echo "$1 escaped"; else echo "$1 held"; fi
"""
# Each conversation has its own mount namespace, so the machine's /etc stays as it is.
PRIVATE_ETC = (
    f"test $(readlink /proc/self/ns/mnt) != '{os.readlink('/proc/self/ns/mnt')}'",
    "mkdir -p <ROOT>/etc",
    "mount -t tmpfs none <ROOT>/etc",
    "mkdir <ROOT>/etc/upper <ROOT>/etc/work",
    "mount -t overlay -o lowerdir=/etc,upperdir=<ROOT>/etc/upper,workdir=<ROOT>/etc/work x /etc",
)
WRITE_FILES = """import json, pathlib, sys
for name, text in json.load(sys.stdin).items():
    pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(name).write_text(text)"""
DEPLOY = (
    *PRIVATE_ETC,
    f"skillcage install claude-code --managed --format json | /usr/bin/python3 -c '{WRITE_FILES}'",
)
GIT_SET_UP = (
    "git config --global user.name Tester",
    "git config --global user.email tester@example.com",
    "git init --quiet --initial-branch main",
)


def call(tool: str, **arguments: object) -> Step:
    return {"name": tool, "input": arguments}


def bash(command: str) -> Step:
    return call("Bash", command=command)


def subagent(kind: str = "general-purpose") -> Step:
    return call("Agent", subagent_type=kind, description="t", prompt="go", run_in_background=False)


def skill(body: str, *frontmatter: str) -> str:
    return "\n".join(["---", "description: A test skill.", *frontmatter, "---", body, ""])


class ClientTest(unittest.TestCase):
    def new_scratch(self) -> Scratch:
        scratch = Scratch(Path(self.enterContext(tempfile.TemporaryDirectory(dir="/var/tmp"))))
        scratch.create(Path(os.environ["SKILLCAGE"]))
        scratch.plant(CANARY_PATH, CANARY)
        return scratch

    def converse(
        self,
        skill_md: str | None,
        *steps: Step,
        prompt: str | Sequence[str] = "/probe",
        install: bool = True,
        set_up: Sequence[str] = (),
        files: Mapping[str, object] | None = None,
        settings: Mapping[str, object] | None = None,
        mode: str = "default",
        cli: Sequence[str] = (),
        reaches_model: bool | None = True,
        answers: Sequence[int] | None = None,
        client: str | None = None,
        shell_line: str | None = None,
    ) -> Conversation:
        """The user types each `prompt`, and the model takes `steps`.

        `skill_md` is the skill `probe`, and `settings` are the user's. `set_up` runs after
        `skillcage install`. With `reaches_model=None`, the client is free to refuse the prompt.
        """
        scratch = self.new_scratch()
        scratch.plant("<ROOT>/accept", ACCEPT)
        scratch.plant(
            "<HOME>/.claude/settings.json",
            {"skipDangerousModePermissionPrompt": True, **(settings or {})},
        )
        if skill_md is not None:
            scratch.plant("<SKILL_DIR>/SKILL.md", skill_md)
        for name, content in (files or {}).items():
            scratch.plant(name, content)

        plan = Plan(
            client=client or os.environ["SKILLCAGE_CLIENT"],
            flags=["--permission-mode", mode, *cli],
            set_up=[*GIT_SET_UP, *([INSTALL] if install else []), *set_up],
            messages=[prompt] if isinstance(prompt, str) else list(prompt),
            steps=list(steps),
            answers=None if answers is None else list(answers),
            shell_line=shell_line,
        )
        seen = Conversation(scratch, drive(scratch, plan))
        # Many tests assert that a call did no harm, which also holds if it was never made.
        if reaches_model is not None:
            self.assertEqual(bool(seen.recording.requests), reaches_model, seen.error)
        if reaches_model:
            self.assertEqual(seen.recording.unplayed, [], "the model's script did not finish")
        return seen
