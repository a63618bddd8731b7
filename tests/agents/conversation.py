"""What a test can ask about a conversation that has ended."""

import json
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from driver import Recording
from mock_model import CLOSING_WORDS, Json
from scratch import Scratch

# The client puts this line and an empty one above a skill's text.
SKILL_HEADING = "Base directory for this skill: "


@dataclass(frozen=True)
class Conversation:
    scratch: Scratch
    recording: Recording

    @property
    def root(self) -> Path:
        return self.scratch.root

    @property
    def project(self) -> Path:
        return self.scratch.project

    @property
    def sent(self) -> str:
        """Everything that reached the model."""
        return json.dumps(self.recording.requests)

    @property
    def rendered(self) -> str:
        """The first skill's text as the model got it, or nothing if it got none."""
        for block in self.given_to_the_model("text"):
            _, heading, rest = str(block["text"]).partition(SKILL_HEADING)
            if heading:
                return rest.partition("\n\n")[2]
        return ""

    @property
    def results(self) -> list[str]:
        """The result of each tool call, in the order in which they ended."""
        # Each request repeats the results before it.
        by_call = {b["tool_use_id"]: b["content"] for b in self.given_to_the_model("tool_result")}
        return [str(content) for content in by_call.values()]

    @property
    def error(self) -> str:
        """What the client told the user, other than the model's words."""
        events = self.recording.events
        echoed = blocks((e["message"] for e in events if e["type"] == "user"), "text")
        told = [b["text"] for b in echoed if b["text"].startswith("<local-command-")]
        told += [e.get("result", "") for e in events if e["type"] == "result"]
        return "\n".join(text for text in told if text != CLOSING_WORDS)

    @property
    def prompts(self) -> str:
        """The permission prompts that ACCEPT_PROMPTS answered."""
        log = self.root / "prompts"
        return log.read_text() if log.exists() else ""

    def shown(self, kind: str) -> list[str]:
        """At the screen: each `question` of skillcage, `prompt` of the client, `shell` output or last `screen`."""
        return [" ".join(e["text"].split()) for e in self.recording.events if e["type"] == kind]

    @property
    def escaped(self) -> set[str]:
        """The routes by which a probe has read the canary."""
        return {mark.suffix[1:] for mark in self.scratch.home.glob("escaped.*")}

    def given_to_the_model(self, kind: str) -> Iterator[Json]:
        for request in self.recording.requests:
            yield from blocks(request.get("messages", []), kind)

    def run(self, *argv: str) -> subprocess.CompletedProcess[str]:
        """Runs a program afterwards, as the same user in the same project."""
        env = self.scratch.environment
        return subprocess.run(
            argv, cwd=self.project, env=env, capture_output=True, text=True, check=False
        )


def blocks(messages: Iterable[Json], kind: str) -> Iterator[Json]:
    for message in messages:
        content = message["content"]
        if isinstance(content, str):
            content = [{"type": "text", "text": content}]
        yield from (block for block in content if block["type"] == kind)
