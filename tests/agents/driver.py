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

TIME_LIMIT_SECONDS = 180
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


def talk(plan: Plan, model_url: str) -> Iterator[Json]:
    """Waits for each turn to end, or the client would fold the next message into it."""
    streaming = ["--input-format=stream-json", "--output-format=stream-json", "--verbose"]
    mocked = {
        "ANTHROPIC_BASE_URL": model_url,
        "ANTHROPIC_API_KEY": "not-a-key",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    with subprocess.Popen(
        [plan.client, "-p", *streaming, *plan.flags],
        env=os.environ | mocked,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
    ) as client:
        assert client.stdin and client.stdout
        events = map(json.loads, client.stdout)
        for text in plan.messages:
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
        events = list(talk(plan, model.url))
        json.dump(asdict(Recording(events, model.requests, list(model.steps))), sys.stdout)


if __name__ == "__main__":
    main()
