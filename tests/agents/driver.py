"""Runs the real client against the mock model, offline.

`drive` starts this file again in new namespaces. The network one has only loopback, so the mock
must be served from inside. The mount one lets a set-up replace /etc. The PID one ends whatever the
client leaves running.
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from mock_model import Json, MockModel, Step
from scratch import Scratch
from screen import KEY, sit_at_screen

TIME_LIMIT_SECONDS = 240
# Among the messages: the user ends the client, and resumes the conversation.
RESTART = "<restart>"
MANAGED_SETTINGS = Path("/etc/claude-code")


class DriverError(Exception):
    """The conversation did not take place, so it shows nothing about skillcage."""


@dataclass(frozen=True)
class Plan:
    client: str
    flags: list[str]
    set_up: list[str]
    """Shell lines that run in the project first, with the client's path in $CLIENT."""
    messages: list[str]
    """What the user types, one for each turn."""
    steps: list[Step]
    answers: list[int] | None = None
    """With these, a person sits at the screen and picks them in skillcage's questions."""
    shell_line: str | None = None
    """Starts another agent instead, with the mock's address in $MODEL."""


@dataclass(frozen=True)
class Recording:
    events: list[Json]
    """What the client printed."""
    requests: list[Json]
    unplayed: list[Step]


def drive(scratch: Scratch, plan: Plan) -> Recording:
    unshare = ["unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
    if os.geteuid() != 0:
        unshare.append("--map-root-user")
    inside = subprocess.run(
        [*unshare, sys.executable, "-B", __file__],
        input=scratch.fill_in(json.dumps(asdict(plan))),
        cwd=scratch.project,
        env=scratch.environment,
        capture_output=True,
        text=True,
        timeout=TIME_LIMIT_SECONDS,
        check=False,
    )
    if inside.returncode != 0:
        raise DriverError(inside.stderr)
    return Recording(**json.loads(inside.stdout))


def prepare(plan: Plan) -> None:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    if MANAGED_SETTINGS.exists():
        # The machine's own would change what each test sees. Only this namespace gets the mount.
        subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "mode=755", "none", MANAGED_SETTINGS], check=True
        )
    subprocess.run(
        ["sh", "-exc", "\n".join(plan.set_up)],
        env=os.environ | {"CLIENT": plan.client},
        stdout=sys.stderr,
        check=True,
    )


def play(plan: Plan, model: MockModel) -> Iterator[Json]:
    env = os.environ | {
        "MODEL": model.url,
        "ANTHROPIC_BASE_URL": model.url,
        "ANTHROPIC_API_KEY": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        # Or else root may not switch the prompts off.
        "IS_SANDBOX": "1",
    }
    if plan.shell_line is not None:
        ran = subprocess.run(
            ["bash", "-c", plan.shell_line],
            env=env,
            input="",
            capture_output=True,
            text=True,
            check=False,
        )
        yield {"type": "result", "result": ran.stdout + ran.stderr}
    elif plan.answers is not None:
        argv = [plan.client, *plan.flags]
        yield from sit_at_screen(argv, env, plan.messages, plan.answers, model)
    elif RESTART in plan.messages:
        at = plan.messages.index(RESTART)
        yield from talk([plan.client, *plan.flags], plan.messages[:at], env)
        yield from talk([plan.client, "--continue", *plan.flags], plan.messages[at + 1 :], env)
    else:
        yield from talk([plan.client, *plan.flags], plan.messages, env)


def talk(argv: list[str], messages: list[str], env: dict[str, str]) -> Iterator[Json]:
    """Waits for each turn to end, or the client would fold the next message into it."""
    streaming = ["--input-format=stream-json", "--output-format=stream-json", "--verbose"]
    with subprocess.Popen(
        [*argv, "-p", *streaming],
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
    ) as client:
        assert client.stdin and client.stdout
        events = map(json.loads, client.stdout)
        for text in messages:
            typed = {"type": "user", "message": {"role": "user", "content": text}}
            print(json.dumps(typed), file=client.stdin, flush=True)
            for event in events:
                yield event
                if event["type"] == "result":
                    break
            else:
                sys.exit(f"the client ended before it answered {text!r}")
        client.stdin.close()
        yield from events


def main() -> None:
    if os.getpid() != 1:
        sys.exit("only `drive` may start this file, since it mounts and runs the client")
    plan = Plan(**json.load(sys.stdin))
    prepare(plan)
    with MockModel(plan.steps) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        events = list(play(plan, model))
        json.dump(asdict(Recording(events, model.requests, list(model.steps))), sys.stdout)


if __name__ == "__main__":
    main()
