"""Plays the person at Claude Code's interactive screen, through tmux."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from mock_model import Json, MockModel

PATIENCE_SECONDS = 60
DIALOG = re.compile(r"❯ 1\. ")
KEY = "not-a-key"


def tmux(*words: str, env: dict[str, str] | None = None) -> str:
    command = ["tmux", "-f", "/dev/null", "-S", str(Path.home() / "tmux"), *words]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout


def screen() -> str:
    return tmux("capture-pane", "-p", "-J", "-S", "-200")


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"the client stands still at:\n{screen()}")
        time.sleep(0.1)


def skip_first_start() -> None:
    path = Path.home() / ".claude.json"
    known = json.loads(path.read_text()) if path.exists() else {}
    known |= {
        "hasCompletedOnboarding": True,
        "bypassPermissionsModeAccepted": True,
        "customApiKeyResponses": {"approved": [KEY], "rejected": []},
        "projects": {str(Path.cwd()): {"hasTrustDialogAccepted": True}},
    }
    path.write_text(json.dumps(known))


def sit_at_screen(
    argv: list[str], env: dict[str, str], messages: list[str], answers: list[int], model: MockModel
) -> Iterator[Json]:
    """Says yes to the client's own prompts. skillcage's questions get `answers`, then no.

    A message that starts with `$ ` is a shell line that the person runs beside the client.
    """
    skip_first_start()
    tmux("new-session", "-d", "-x", "200", "-y", "100", *argv, env=env)
    wait_for(lambda: "❯" in screen())
    time.sleep(1.5)
    for text in messages:
        if text.startswith("$ "):
            yield {"type": "shell", "text": subprocess.getoutput(text[2:])}
            continue
        ended = model.turns_ended
        tmux("send-keys", "-l", text)
        time.sleep(0.5)
        tmux("send-keys", "Enter")
        if text == "/compact":
            wait_for(lambda: "Compacted" in screen())
            continue
        while True:
            wait_for(lambda ended=ended: model.turns_ended > ended or DIALOG.search(screen()))  # type: ignore[misc]
            time.sleep(0.5)
            shown = screen().rstrip()
            if not DIALOG.search(shown):
                break
            is_question = "1. No" in shown
            yield {
                "type": "question" if is_question else "prompt",
                "text": " ".join(shown.split())[-1200:],
            }
            tmux("send-keys", str(answers.pop(0) if is_question and answers else 1))
            time.sleep(0.5)
    yield {"type": "screen", "text": screen()}
