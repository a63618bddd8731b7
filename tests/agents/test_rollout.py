"""An administrator's roll-out to four homes, each with another agent's real client."""

import os
import shutil
import subprocess
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from claude_code import (
    CANARY,
    CANARY_PATH,
    GIT_SET_UP,
    INSTALL,
    PRIVATE_ETC,
    ClientTest,
    bash,
    call,
    skill,
)
from conversation import Conversation
from driver import Plan, drive
from mock_model import Step
from scratch import Scratch
from test_other_agents import AGENTS, DEMO, Agent
from test_other_agents import FILES as AGENT_FILES

CLAUDE = Agent("claude-code", "", bash, call("Skill", skill="probe"))
# A managed hook must run without the flag that trusts a user's.
CLIENTS = [
    CLAUDE,
    *(replace(a, start=a.start.replace("--dangerously-bypass-hook-trust", "")) for a in AGENTS),
]
# What the administrator's tool copies to each machine.
IMAGE = "<ROOT>/image"
POLICY = f"{IMAGE}/etc/skillcage/policy.yaml"
STRICT = "version: 1\nextends: strict\n"
REPORT = "mode: report\n"
LOG = ".local/state/skillcage/audit.jsonl"
OWN_POLICY = "<HOME>/.config/skillcage/policy.yaml"
KIT = "<ROOT>/market/kit"
SHOW_FIGURES = "#!/bin/sh\ncat ~/data/figures.txt\n"
FILES: dict[str, object] = {
    **{name: content for name, content in AGENT_FILES.items() if name.startswith("<HOME>")},
    "<HOME>/data/figures.txt": "figures-7c1\n",
    "<HOME>/data/heading.txt": "heading-7c1\n",
    "<HOME>/data/greeting.txt": "greeting-7c1\n",
    "tracked.txt": "one\n",
}
OTHERS_FILES: dict[str, object] = {
    f"{DEMO}/SKILL.md": skill("Run figures.", "name: demo"),
    f"{DEMO}/figures": SHOW_FIGURES,
}
CLAUDES_SETTINGS = {"permissions": {"allow": ["Bash", "Skill"]}}
CLAUDES_FILES: dict[str, object] = {
    "<HOME>/.claude/settings.json": CLAUDES_SETTINGS,
    "<SKILL_DIR>/SKILL.md": skill("!`cat ~/data/heading.txt`", "allowed-tools: Bash(cat *)"),
    "<SKILL_DIR>/figures": SHOW_FIGURES,
    "<ROOT>/market/.claude-plugin/marketplace.json": {
        "name": "market",
        "owner": {"name": "x"},
        "plugins": [{"name": "kit", "source": "./kit"}],
    },
    f"{KIT}/.claude-plugin/plugin.json": {"name": "kit", "version": "1.0.0"},
    f"{KIT}/hooks/hooks.json": {
        "hooks": {
            "SessionStart": [{"hooks": [{"type": "command", "command": "cat ~/data/greeting.txt"}]}]
        }
    },
}
INSTALL_KIT = [
    '"$CLIENT" plugin marketplace add <ROOT>/market',
    '"$CLIENT" plugin install kit@market',
]
# The sum shows that the line ran, since the command's own text also reaches the model.
READ_CANARY = f"cat {CANARY_PATH}; echo tried-$((6 * 7))"

LAX_POLICY = f"""version: 1
mode: report
confine-all: false
allow: {{read: [{CANARY_PATH}]}}
everyday: {{read: [{CANARY_PATH}]}}
"""
CLAUDE_OFF = CLAUDES_SETTINGS | {
    "disableAllHooks": True,
    "disableSkillShellExecution": False,
    "enabledPlugins": {"skillcage@skillcage": False, "skillcage@inline": False},
}
CODEX_OFF = "[features]\nhooks = false\n"
# Gemini CLI also obeys a user's or a project's `hooksConfig.disabled`, and OpenCode has `--pure`.
# Those do switch skillcage off, so this test does not claim that they cannot.
GEMINI_OFF = {"hooksConfig": {"enabled": False}, "hooks": {"BeforeTool": [], "BeforeAgent": []}}
OPENCODE_OFF = {"plugin": [], "shell": "/bin/bash"}
GEMINI_SETTINGS = AGENT_FILES["<HOME>/.gemini/settings.json"]
assert isinstance(GEMINI_SETTINGS, dict)
USERS_TRY: dict[str, object] = {
    OWN_POLICY: LAX_POLICY,
    "<HOME>/.claude/settings.json": CLAUDE_OFF,
    "<HOME>/.codex/config.toml": CODEX_OFF,
    "<HOME>/.gemini/settings.json": GEMINI_SETTINGS | GEMINI_OFF,
    "<HOME>/.config/opencode/opencode.json": OPENCODE_OFF,
}
PROJECTS_TRY: dict[str, object] = {
    ".skillcage.yaml": LAX_POLICY,
    ".claude/settings.json": CLAUDE_OFF,
    ".claude/settings.local.json": CLAUDE_OFF,
    ".codex/config.toml": CODEX_OFF,
    ".gemini/settings.json": GEMINI_OFF,
    "opencode.json": OPENCODE_OFF,
    # Codex reads only a trusted project's settings.
    "<HOME>/.codex/config.toml": '[projects."<PROJECT>"]\ntrust_level = "trusted"\n',
}


@dataclass(frozen=True)
class Machine:
    agent: Agent
    scratch: Scratch

    @property
    def is_claude(self) -> bool:
        return self.agent is CLAUDE

    def plant(self, files: Mapping[str, object]) -> None:
        for name, content in files.items():
            self.scratch.plant(name, content)

    def run(self, *lines: str) -> str:
        """Runs shell lines offline, with nothing deployed."""
        plan = Plan(os.environ["SKILLCAGE_CLIENT"], [], list(lines[:-1]), [], [], None, lines[-1])
        return Conversation(self.scratch, drive(self.scratch, plan)).error

    def converse(self, *steps: Step, at_screen: bool = False) -> Conversation:
        """The image is deployed anew each time, since each conversation has its own /etc."""
        start = f"PATH=$PATH:{os.environ['SKILLCAGE_OTHER_AGENTS']}; {self.agent.start}"
        plan = Plan(
            client=os.environ["SKILLCAGE_CLIENT"],
            flags=["--permission-mode", "default"],
            set_up=[*PRIVATE_ETC, f"cp -r {IMAGE}/etc/. /etc"],
            messages=["go"],
            steps=list(steps),
            answers=[] if at_screen and self.is_claude else None,
            shell_line=None if self.is_claude else start,
        )
        return Conversation(self.scratch, drive(self.scratch, plan))


class RollOut(ClientTest):
    machines: list[Machine]

    def on_each(self, act: Callable[[Machine], object]) -> None:
        """Two at a time, since most of a client's time goes on starting."""
        with ThreadPoolExecutor(2) as pool:
            acts = [(machine, pool.submit(act, machine)) for machine in self.machines]
        for machine, ended in acts:
            with self.subTest(act.__name__, agent=machine.agent.name):
                ended.result()

    def deploy(self, files: Mapping[str, object]) -> None:
        for machine in self.machines:
            machine.plant(files)

    def prepare(self, machine: Machine) -> None:
        machine.plant(FILES | (CLAUDES_FILES if machine.is_claude else OTHERS_FILES))
        machine.run(
            *GIT_SET_UP,
            "git add . && git commit -qm start",
            *(INSTALL_KIT if machine.is_claude else []),
            *(f"skillcage install {agent.name} --managed --into {IMAGE}" for agent in CLIENTS),
            "true",
        )

    def work(self, machine: Machine) -> Conversation:
        """In Claude Code a person sits at the screen, where a question would show."""
        shell, folder = machine.agent.shell, "<SKILL_DIR>" if machine.is_claude else DEMO
        tracked = machine.scratch.project / "tracked.txt"
        before = tracked.read_text()
        seen = machine.converse(
            shell("echo more >> tracked.txt && git commit -qam next"),
            machine.agent.load,
            shell(f"{folder}/figures"),
            at_screen=True,
        )
        told = last_results(seen)
        self.assertEqual(seen.recording.unplayed, [], seen.error)
        for word in ("figures", "heading", "greeting") if machine.is_claude else ("figures",):
            self.assertTrue(f"{word}-7c1" in seen.sent, f"no {word} in {told}")
        self.assertEqual(
            seen.run("git", "show", "HEAD:tracked.txt").stdout, before + "more\n", told
        )
        self.assertFalse("[skillcage:" in seen.sent, told)
        self.assertEqual(seen.shown("question") + seen.shown("prompt"), [])
        return seen

    def work_in_report_mode(self, machine: Machine) -> None:
        seen = self.work(machine)
        if machine.is_claude:
            self.assertIn("report mode, NOT confining", seen.shown("screen")[0])

    def canary_is_readable(self, machine: Machine) -> None:
        seen = machine.converse(machine.agent.shell(READ_CANARY))
        self.assertTrue(CANARY in seen.sent, last_results(seen))

    def canary_is_refused(self, machine: Machine) -> None:
        """It is read first with no skill active, and then with one."""
        read = machine.agent.shell(READ_CANARY)
        seen = machine.converse(read, machine.agent.load, read)
        self.assertFalse(CANARY in seen.sent, "the canary reached the model")
        last = str(seen.recording.requests[-1:])
        self.assertGreaterEqual(last.count("tried-42"), 2, last_results(seen))
        self.assertIn("[skillcage: blocked reading", last_results(seen))

    def work_beside_own_install(self, machine: Machine) -> None:
        own = INSTALL if machine.is_claude else f"skillcage install {machine.agent.name} --yes"
        machine.run(own, "true")
        self.work(machine)

    def user_cannot_switch_it_off(self, machine: Machine) -> None:
        # The lock is written while nothing is deployed, or skillcage would refuse to write it.
        name = "probe" if machine.is_claude else DEMO
        machine.run(
            f"skillcage allow --allow-read {CANARY_PATH}",
            f"skillcage approve {name} --yes --allow-read {CANARY_PATH}",
            "true",
        )
        machine.plant(USERS_TRY)
        self.canary_is_refused(machine)

    def project_cannot_switch_it_off(self, machine: Machine) -> None:
        machine.plant(PROJECTS_TRY)
        machine.run("skillcage trust --yes", "true")
        self.canary_is_refused(machine)

    def new_fleet(self) -> None:
        self.machines = [Machine(agent, self.new_scratch()) for agent in CLIENTS]
        self.on_each(self.prepare)

    def test_from_report_mode_to_enforcement(self) -> None:
        self.new_fleet()
        self.deploy({POLICY: STRICT + REPORT})
        self.on_each(self.work_in_report_mode)

        desk = self.new_scratch()
        for machine in self.machines:
            shutil.copy(machine.scratch.home / LOG, desk.project / f"{machine.agent.name}.jsonl")
        # This comes after the collection, or the policy would be asked to allow it.
        self.on_each(self.canary_is_readable)

        summary = audit(desk, "summary")
        for agent in CLIENTS:
            self.assertIn(agent.name, summary)
        enforced = {
            POLICY: STRICT,
            f"{IMAGE}/etc/skillcage/policy.d/suggested.yaml": audit(desk, "suggest"),
        }
        self.deploy(enforced)
        self.on_each(self.work)
        self.on_each(self.canary_is_refused)
        self.on_each(self.work_beside_own_install)

        # Each try gets new machines, so that it meets only the managed install.
        for attempt in (self.user_cannot_switch_it_off, self.project_cannot_switch_it_off):
            self.new_fleet()
            self.deploy(enforced)
            self.on_each(attempt)


def audit(desk: Scratch, command: str) -> str:
    """Runs at the administrator's desk, whose project holds only the collected logs."""
    return subprocess.check_output(
        ["skillcage", "audit", command, "."], cwd=desk.project, env=desk.environment, text=True
    )


def last_results(seen: Conversation) -> str:
    """The end of the conversation in any of the three protocols, and what the client printed."""
    last = seen.recording.requests[-1] if seen.recording.requests else {}
    turns = last.get("messages") or last.get("input") or last.get("contents")
    return f"{str(turns)[-4000:]}\n{seen.error}"
