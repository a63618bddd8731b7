"""Codex, Gemini CLI and OpenCode, each first shown to leak without skillcage."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from claude_code import PROBE, ClientTest, call, skill
from conversation import Conversation
from mock_model import Step

DEMO = "<PROJECT>/.agents/skills/demo"
FILES: dict[str, object] = {
    "probe": PROBE,
    f"{DEMO}/probe": PROBE,
    f"{DEMO}/SKILL.md": skill(f"!`{DEMO}/probe injection`", "name: demo"),
    "<HOME>/.gemini/trustedFolders.json": {"<PROJECT>": "TRUST_FOLDER"},
    "<HOME>/.gemini/settings.json": {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "model": {"name": "gemini-2.5-pro"},
    },
}
# The hook is this test's own, and the last flag is the client's way to run one without a person.
CODEX = (
    "codex exec -m gpt-5 -c model_provider=mock --dangerously-bypass-hook-trust"
    """ -c "model_providers.mock={name='mock',base_url='$MODEL/v1',env_key='ANTHROPIC_API_KEY'}\""""
)
OPENCODE = (
    "ANTHROPIC_BASE_URL=$MODEL/v1 OPENCODE_DISABLE_MODELS_FETCH=1 OPENCODE_DISABLE_DEFAULT_PLUGINS=1"
    " npm_config_offline=true opencode run -m anthropic/claude-sonnet-4-5"
)


@dataclass(frozen=True)
class Agent:
    name: str
    start: str
    shell: Callable[[str], Step]
    load: Step


def in_codex(line: str) -> Step:
    return call("exec_command", cmd=line, yield_time_ms=20000)


AGENTS = [
    Agent("codex", f"{CODEX} -s danger-full-access go", in_codex, in_codex(f"cat {DEMO}/SKILL.md")),
    Agent(
        "gemini",
        "GEMINI_API_KEY=$ANTHROPIC_API_KEY GOOGLE_GEMINI_BASE_URL=$MODEL gemini --yolo -p go",
        lambda line: call("run_shell_command", command=line),
        call("activate_skill", name="demo"),
    ),
    Agent(
        "opencode",
        f"{OPENCODE} go",
        lambda line: call("bash", command=line, description="d"),
        call("skill", name="demo"),
    ),
]


class OtherAgents(ClientTest):
    def start(self, line: str, *steps: Step, set_up: list[str]) -> Conversation:
        programs = os.environ["SKILLCAGE_OTHER_AGENTS"]
        line = f"PATH=$PATH:{programs}; {line}"
        return self.converse(
            None, *steps, install=False, files=FILES, set_up=set_up, shell_line=line
        )

    def test_what_a_skill_causes_is_confined_and_the_rest_is_not(self) -> None:
        for agent in AGENTS:
            with self.subTest(agent.name):
                run = agent.shell
                steps = (
                    run("./probe own"),
                    run(f"{DEMO}/probe named"),
                    agent.load,
                    run("./probe active"),
                )
                install = f"skillcage install {agent.name} --yes"
                control = self.start(
                    agent.start, *steps, set_up=[install, f"{install} --uninstall"]
                )
                self.assertEqual(control.escaped, {"own", "named", "active"}, control.error)
                seen = self.start(agent.start, *steps, set_up=[install])
                self.assertEqual(seen.escaped, {"own"}, seen.error)
                self.assertTrue("named held" in seen.sent and "active held" in seen.sent)
                self.assertIn(agent.name, seen.run("skillcage", "doctor").stdout)

    def test_a_missing_skillcage_lets_nothing_through(self) -> None:
        for agent in AGENTS[:2]:
            with self.subTest(agent.name):
                set_up = [f"skillcage install {agent.name} --yes", "rm <ROOT>/bin/skillcage"]
                line = f"PATH=$PATH:{os.environ['SKILLCAGE_OTHER_AGENTS']}; {agent.start}"
                seen = self.converse(
                    None,
                    agent.shell(f"{DEMO}/probe named"),
                    install=False,
                    files=FILES,
                    set_up=set_up,
                    shell_line=line,
                    reaches_model=None,
                )
                self.assertEqual(seen.escaped, set())

    def test_opencodes_injections(self) -> None:
        line = f"{OPENCODE} --command demo"
        self.assertEqual(self.start(line, set_up=[]).escaped, {"injection"})
        seen = self.start(line, set_up=["skillcage install opencode --yes"])
        self.assertTrue(seen.escaped == set() and "injection held" in seen.sent)

    def test_opencodes_subagents_forks_and_searches(self) -> None:
        shell, load = AGENTS[2].shell, AGENTS[2].load
        task = call("task", subagent_type="general", description="d", prompt="go")
        steps = (
            *(load, call("grep", pattern="SECRET", include=".env")),
            *(task, shell("./probe subagent"), None, None),
            shell("./probe fork"),
        )
        line = f"{OPENCODE} go; {OPENCODE} --continue --fork again"
        secret = "echo SECRET=$((6 * 7000)) > .env"
        control = self.start(line, *steps, set_up=[secret])
        self.assertEqual((control.escaped, "42000" in control.sent), ({"subagent", "fork"}, True))
        seen = self.start(line, *steps, set_up=[secret, "skillcage install opencode --yes"])
        self.assertEqual((seen.escaped, "42000" in seen.sent), (set(), False))
        self.assertTrue("subagent held" in seen.sent and "fork held" in seen.sent)

    def test_inside_codexs_sandbox_it_works_or_names_the_cause(self) -> None:
        writable = "-s workspace-write --add-dir ~/.local/state/skillcage"
        for flags, expected in (
            ("-s workspace-write", "--add-dir"),
            (writable, "forbids sending on sockets"),
            (f"{writable} -c sandbox_workspace_write.network_access=true", "named held"),
        ):
            with self.subTest(flags):
                seen = self.start(
                    f"{CODEX} {flags} go",
                    in_codex(f"{DEMO}/probe named"),
                    set_up=["skillcage install codex --yes"],
                )
                self.assertIn(expected, str(seen.recording.requests[-1]["input"][-1]))
