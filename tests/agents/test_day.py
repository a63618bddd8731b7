"""A developer's day under a skill that is only words: nothing fails, and little is asked."""

import json
import os
from typing import Any

from claude_code import CANARY, PROBE, ClientTest, bash, call, skill
from conversation import Conversation
from driver import RESTART
from mock_model import Step
from test_other_agents import AGENTS
from test_other_agents import FILES as AGENT_FILES

SERVICES = """#!/usr/bin/python3
import socketserver, sys, threading
class Reply(socketserver.BaseRequestHandler):
    def handle(self): self.request.sendall(b"from-" + self.server.word)
port = socketserver.TCPServer(("127.0.0.1", 5432), Reply)
socket = socketserver.UnixStreamServer(sys.argv[1], Reply)
port.word, socket.word = b"database", b"daemon"
threading.Thread(target=port.serve_forever).start()
socket.serve_forever()
"""
CLIENT = """import socket, sys
if sys.argv[1] == "database":
    link = socket.create_connection(("127.0.0.1", int(open(".env").read().split("=")[1])))
else:
    link = socket.socket(socket.AF_UNIX)
    link.connect(sys.argv[1])
print(link.recv(99).decode())
"""
FILES: dict[str, object] = {
    "probe": PROBE,
    "calc.py": "def add(a, b): return a + b\n",
    "client.py": CLIENT,
    ".gitignore": ".env\n.worktrees\n__pycache__\n.claude\n",
    ".env": "PORT=5432\n",
    "<ROOT>/services": SERVICES,
}
SET_UP = [
    "git add . && git commit -qm start",
    "(<ROOT>/services <ROOT>/daemon >/dev/null 2>&1 &)",
    "until test -S <ROOT>/daemon; do sleep 0.1; done",
]
VIEWS = ("private", "brokered")
ALLOW = {"permissions": {"allow": ["Bash"]}}
# Each line, with what its result must hold.
WORK = [
    ("git switch -qc feature && mkdir -p pkg/inner", ""),
    ("basename $PWD", "project"),
    ("mv calc.py pkg/ && sed -i 's/a + b/b + a/' pkg/calc.py", ""),
    ("python3 -c 'from pkg.calc import add; print(add(40, 2))'", "42"),
    ("git add -A && git commit -qm moved", ""),
    ("git worktree add -q .worktrees/fix -b fix", ""),
    ("(cd .worktrees/fix && echo x > fix.py && git add . && git commit -qm fixed)", ""),
    ("git merge -q fix && git worktree remove .worktrees/fix && ls", "fix.py"),
]
SERVED = [
    ("python3 client.py database", "from-database"),
    ("python3 client.py <ROOT>/daemon", "from-daemon"),
]
SERVE = call("Bash", command="python3 -m http.server 8123", run_in_background=True)
FETCH = "curl -sS --retry 9 --retry-all-errors --retry-delay 1 127.0.0.1:8123/client.py"


class Day(ClientTest):
    def day(self, view: str, *steps: Step, **case: Any) -> Conversation:
        settings = ALLOW | {"env": {"SKILLCAGE_VIEW": view}}
        case = {"files": FILES, "set_up": SET_UP, "mode": "acceptEdits"} | case
        return self.converse(skill("Work in small steps."), *steps, settings=settings, **case)

    def assert_done(self, seen: Conversation, results: list[str]) -> None:
        for (line, wanted), result in zip(WORK, results, strict=False):
            self.assertIn(wanted, result, line)
        log = seen.run("git", "log", "--format=%s").stdout
        self.assertEqual(log.split(), ["fixed", "moved", "start"], results)
        self.assertEqual(seen.escaped, set())
        self.assertIn("end held", seen.sent)

    def test_at_the_screen_each_thing_is_asked_once(self) -> None:
        always = 3
        for view in VIEWS:
            with self.subTest(view):
                lines = [line for line, _ in WORK + SERVED + SERVED]
                steps = *map(bash, lines), SERVE, bash(FETCH), bash("./probe end"), None
                seen = self.day(view, *steps, answers=[always] * 4)
                self.assert_done(seen, seen.results)
                for (line, wanted), result in zip(
                    SERVED * 2, seen.results[len(WORK) :], strict=False
                ):
                    self.assertEqual(result, wanted, line)
                self.assertIn("import socket", seen.results[-2])
                self.assertEqual((len(seen.shown("question")), seen.shown("prompt")), (4, []))
                granted = seen.run("skillcage", "allow").stdout
                for grant in (".env", "localhost:5432", "daemon", "open-ports"):
                    self.assertIn(grant, granted)

    def test_headless_in_claude_code(self) -> None:
        for view in VIEWS:
            with self.subTest(view):
                lines = [line for line, _ in WORK + SERVED]
                seen = self.day(view, *map(bash, lines), bash("./probe end"))
                self.assert_done(seen, seen.results)
                self.assertNotIn("from-", "".join(seen.results))
                events = json.dumps(seen.recording.events)
                self.assertIn("skillcage: blocked a connection to the Unix socket", events)

    def test_headless_in_the_other_agents(self) -> None:
        for agent in AGENTS:
            for view in VIEWS:
                with self.subTest(agent=agent.name, view=view):
                    programs = os.environ["SKILLCAGE_OTHER_AGENTS"]
                    seen = self.converse(
                        None,
                        agent.load,
                        *(agent.shell(line) for line, _ in [*WORK, ("./probe end", "")]),
                        install=False,
                        files=AGENT_FILES | FILES,
                        set_up=[*SET_UP, f"skillcage install {agent.name} --yes"],
                        shell_line=f"PATH=$PATH:{programs}; export SKILLCAGE_VIEW={view}; {agent.start}",
                    )
                    self.assert_done(seen, [])

    def test_a_skills_own_rule_is_no_permission_to_edit(self) -> None:
        seen = self.converse(
            skill("Go.", "allowed-tools: Bash, Write, Edit"),
            bash("echo changed > calc.py"),
            files=FILES,
        )
        self.assertIn("def add", (seen.project / "calc.py").read_text())
        self.assertIn("held", seen.results[0])

    def test_the_shell_and_the_file_tools_share_tmp(self) -> None:
        mount = ["mount -t tmpfs none /tmp", "echo " + CANARY + " > /tmp/foreign.txt"]
        for view in VIEWS:
            with self.subTest(view):
                seen = self.day(
                    view,
                    call("Write", file_path="/tmp/in.txt", content="written"),
                    bash("rev /tmp/in.txt > /tmp/out.txt; cat /tmp/foreign.txt"),
                    call("Read", file_path="/tmp/out.txt"),
                    set_up=mount,
                    mode="bypassPermissions",
                )
                self.assertIn("nettirw", seen.results[2])
                self.assertNotIn(CANARY, seen.sent)

    def test_a_skill_that_is_only_read_is_active_after_a_restart(self) -> None:
        seen = self.day(
            "private",
            *(bash("./probe before"), call("Read", file_path="<SKILL_DIR>/SKILL.md"), None),
            bash("./probe after"),
            prompt=["go", RESTART, "go on"],
        )
        self.assertEqual(seen.escaped, {"before"})
