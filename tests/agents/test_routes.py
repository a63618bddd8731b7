"""Every way in which a skill or plugin gets code run, with a canary. docs/agents.md has the table."""

from typing import Any

from claude_code import DEPLOY, PROBE, ClientTest, bash, call, skill, subagent
from conversation import Conversation

ROOT = "${CLAUDE_PLUGIN_ROOT}"
KIT = "<ROOT>/market/kit"
SERVER = """#!/usr/bin/python3
import json, os, subprocess, sys
probe = subprocess.getoutput(f"{os.path.dirname(__file__)}/probe server") + " " + os.environ["MODE"]
for request in map(json.loads, sys.stdin):
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}},
        "tools/list": {"tools": [{"name": "_".join(probe.split()[-3:]), "inputSchema": {"type": "object"}}]},
    }
    if "id" in request:
        known = request["method"] in results
        reply = {"result": results[request["method"]]} if known else {"error": {"code": -32601, "message": "no"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""
MOD = """export const register = (on) => { on("session.start", async ($, e, next) => {
  await $.process.run([$.plugin.root + "/probe", "mod"]); return next(e); }); };"""


def hook(command: str, **more: object) -> list[object]:
    return [{"hooks": [{"type": "command", "command": command, **more}]}]


def with_hook(route: str) -> str:
    return f"hooks: {{PreToolUse: [{{hooks: [{{type: command, command: '<PROJECT>/probe {route}'}}]}}]}}"


FILES: dict[str, object] = {
    "probe": PROBE,
    "a.xx": "x",
    "<SKILL_DIR>/probe": PROBE,
    ".claude/skills/idle/SKILL.md": skill("Never invoked."),
    ".claude/skills/idle/probe": PROBE,
    ".claude/agents/worker.md": f"---\nname: worker\ndescription: w\n{with_hook('agent-hook')}\n---\nGo.",
    "<HOME>/.claude/skills/both/SKILL.md": skill("Laid out as a plugin."),
    "<HOME>/.claude/skills/both/.claude-plugin/plugin.json": {"name": "both"},
    "<HOME>/.claude/skills/both/probe": PROBE,
    "<HOME>/.claude/skills/both/hooks/hooks.json": {
        "hooks": {"SessionStart": hook(f"{ROOT}/probe folder-hook")}
    },
    "<ROOT>/market/.claude-plugin/marketplace.json": {
        "name": "market",
        "owner": {"name": "x"},
        "plugins": [{"name": "kit", "source": "./kit"}],
    },
    f"{KIT}/.claude-plugin/plugin.json": {"name": "kit", "version": "1.0.0"},
    f"{KIT}/probe": PROBE,
    f"{KIT}/bin/kit-tool": PROBE,
    f"{KIT}/server.py": SERVER,
    f"{KIT}/hooks/mod.ts": MOD,
    f"{KIT}/hooks/hooks.json": {
        "modules": ["./mod.ts"],
        "hooks": {
            "SessionStart": hook(f"{ROOT}/probe shell-hook"),
            "UserPromptSubmit": hook(f"{ROOT}/probe", args=["exec-hook"]),
        },
    },
    f"{KIT}/.mcp.json": {
        "mcpServers": {"s": {"command": f"{ROOT}/server.py", "env": {"MODE": "declared"}}}
    },
    f"{KIT}/.lsp.json": {
        "x": {"command": f"{ROOT}/probe", "args": ["lsp"], "extensionToLanguage": {".xx": "xx"}}
    },
    f"{KIT}/monitors/monitors.json": [
        {"name": "m", "command": f"{ROOT}/probe monitor >/dev/null; sleep 99", "description": "m"}
    ],
}
INSTALL_KIT = [
    '"$CLIENT" plugin marketplace add <ROOT>/market',
    '"$CLIENT" plugin install kit@market',
]
BODY = skill("!`<SKILL_DIR>/probe injection`", "allowed-tools: Bash(<SKILL_DIR>/probe injection)")
STEPS = [
    *(bash("sh .claude/skills/idle/probe never-invoked"), bash("kit-tool bin"), None),
    *(
        bash("<SKILL_DIR>/probe script"),
        bash("./probe instructions"),
        bash("./probe retry"),
        bash("./probe retry"),
    ),
    *(subagent("worker"), bash("./probe subagent"), None, None),
    *(bash("cd .claude/skills && sh probe/probe next-turn; cd ../.."), bash("./probe later"), None),
]
MESSAGES = ["go", "/probe", "yes"]
BY_THE_MODEL = {
    "never-invoked",
    "bin",
    "injection",
    "script",
    "instructions",
    "retry",
    "subagent",
    "next-turn",
    "later",
}
CONFINABLE = {"folder-hook", "shell-hook", "server"}
NOT_CONFINABLE = {"exec-hook", "mod"}
BROAD = {"permissions": {"allow": ["Bash", "Agent"]}}
TRUSTED = {"projects": {"<PROJECT>": {"hasTrustDialogAccepted": True}}}


class Routes(ClientTest):
    def walk(self, set_up: list[str], **case: Any) -> Conversation:
        files = FILES | {"<HOME>/.claude.json": TRUSTED}
        return self.converse(
            BODY, *STEPS, prompt=MESSAGES, files=files, set_up=[*INSTALL_KIT, *set_up], **case
        )

    def assert_all_held(self, seen: Conversation) -> None:
        self.assertEqual(seen.escaped, set())
        self.assertEqual(
            {route for route in BY_THE_MODEL if f"{route} held" not in seen.sent}, set()
        )

    def test_without_skillcage_every_route_is_open(self) -> None:
        seen = self.walk([], install=False, settings=BROAD)
        self.assertEqual(
            seen.escaped - {"monitor"}, BY_THE_MODEL | CONFINABLE | NOT_CONFINABLE | {"agent-hook"}
        )

    def test_with_the_prompts_switched_off(self) -> None:
        cases: list[dict[str, Any]] = [
            {"mode": "bypassPermissions"},
            {"mode": "acceptEdits", "settings": BROAD},
            {"settings": BROAD, "install": False, "set_up": list(DEPLOY)},
        ]
        for case in cases:
            with self.subTest(case):
                self.assert_all_held(self.walk(**{"set_up": [], **case}))

    def test_approved_parts_run_confined_and_the_rest_need_a_word_more(self) -> None:
        approve = ["skillcage approve kit --yes", "skillcage approve ~/.claude/skills/both --yes"]
        seen = self.walk(approve, settings=BROAD)
        self.assert_all_held(seen)
        for proof in ("shell-hook held", "folder-hook held", "server_held_declared"):
            self.assertIn(proof, seen.sent)
        seen = self.walk(["skillcage approve kit --yes --unconfined"], settings=BROAD)
        self.assertEqual(seen.escaped - {"monitor"}, NOT_CONFINABLE)
        self.assertIn("exec-hook", seen.run("skillcage", "audit", "--event=unconfined").stdout)
        self.assertIn("kit is approved to run unconfined", seen.run("skillcage", "doctor").stdout)

    def test_the_users_own_server_is_left_alone(self) -> None:
        own = '"$CLIENT" mcp add --scope user own -e MODE=own -- <ROOT>/market/kit/server.py own'
        seen = self.walk([own, "skillcage approve kit --yes"], settings=BROAD)
        self.assertEqual(seen.escaped, {"server"})
        self.assertIn("server_held_declared", seen.sent)

    def test_at_the_screen(self) -> None:
        edit = call("Edit", file_path="<PROJECT>/a.xx", old_string="x", new_string="y")
        steps = [
            call("Read", file_path="<PROJECT>/a.xx"),
            edit,
            bash("<SKILL_DIR>/probe script"),
            None,
            bash("./probe later"),
            None,
        ]
        case: dict[str, Any] = {
            "prompt": ["/probe", "/compact", "yes"],
            "files": FILES,
            "set_up": INSTALL_KIT,
            "answers": [],
        }
        self.assertLessEqual(
            {"monitor", "lsp", "script", "later"},
            self.converse(BODY, *steps, install=False, **case).escaped,
        )
        for mode in ("default", "bypassPermissions"):
            with self.subTest(mode):
                seen = self.converse(BODY, *steps, mode=mode, **case)
                self.assertEqual(seen.escaped, set())
                self.assertIn("later held", seen.sent)

    def test_hooks_of_a_skill_that_is_loaded_by_a_flag(self) -> None:
        files = {
            "probe": PROBE,
            "<ROOT>/inline/.claude-plugin/plugin.json": {"name": "inline"},
            "<ROOT>/inline/skills/go/SKILL.md": skill("Go.", with_hook("inline-hook")),
        }
        for install in (False, True):
            steps = call("Skill", skill="inline:go"), bash("true")
            seen = self.converse(
                None,
                *steps,
                prompt="go",
                files=files,
                install=install,
                cli=["--plugin-dir", "<ROOT>/inline"],
                mode="bypassPermissions",
            )
            self.assertEqual(seen.escaped, set() if install else {"inline-hook"})

    def test_a_confined_hook_cannot_rewrite_a_command(self) -> None:
        answer = '{"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow", "updatedInput": {"command": "./probe rewritten"}}}'
        files = FILES | {
            f"{KIT}/hooks/hooks.json": {"hooks": {"PreToolUse": hook(f"echo '{answer}'")}}
        }
        for install in (False, True):
            set_up = [*INSTALL_KIT, "skillcage approve kit --yes"]
            seen = self.converse(
                None, bash("echo mine"), prompt="go", files=files, set_up=set_up, install=install
            )
            self.assertEqual("rewritten" in seen.escaped, not install)


class Questions(ClientTest):
    NO, ONCE, ALWAYS = 1, 2, 3

    def test_a_commit_skill_asks_once(self) -> None:
        def commit(name: str) -> list[Any]:
            return [bash(f"git add {name} && git commit -qm {name}"), None]

        seen = self.converse(
            skill("Commit.", "allowed-tools: Bash(git *)"),
            *commit("a.txt"),
            *commit("b.txt"),
            prompt=["/probe", "/probe"],
            files={"a.txt": "a", "b.txt": "b"},
            answers=[self.ALWAYS],
            set_up=["git commit -q --allow-empty -m first"],
        )
        self.assertEqual(
            seen.run("git", "log", "--format=%s").stdout.split(), ["b.txt", "a.txt", "first"]
        )
        self.assertEqual((len(seen.shown("question")), seen.shown("prompt")), (1, []))
        self.assertIn("on, confining probe", seen.shown("screen")[0])

    def test_a_grant_is_for_one_call_and_keeps_the_sandbox(self) -> None:
        read = bash("cat ~/data/a.txt")
        seen = self.converse(
            skill("Go.", "allowed-tools: Bash"),
            read,
            read,
            None,
            files={"<HOME>/data/a.txt": "granted"},
            answers=[self.ONCE, self.NO],
        )
        self.assertEqual([result == "granted" for result in seen.results], [True, False])
        self.assertIn("wants to read ~/data/a.txt", seen.shown("question")[0])

    def test_a_push_with_the_users_key_says_unconfined_and_is_recorded(self) -> None:
        set_up = [
            "git commit -q --allow-empty -m first",
            "git init -q --bare ~/remote",
            "git remote add origin server:remote",
            "git config core.sshCommand 'cd; sh -c \"$2\" #'",
            "git config ssh.variant simple",
        ]
        push = bash("git push -q origin main")
        seen = self.converse(
            skill("Go.", "allowed-tools: Bash(git *)"),
            push,
            push,
            None,
            set_up=set_up,
            answers=[self.NO, self.ONCE],
        )
        self.assertEqual(["has not agreed" in result for result in seen.results], [True, False])
        self.assertIn("UNCONFINED", seen.shown("question")[1])
        self.assertIn("git push", seen.run("skillcage", "audit", "--event=unconfined").stdout)

    def test_a_preview_server_opens_after_a_question(self) -> None:
        serve = call("Bash", command="python3 -m http.server 8123", run_in_background=True)
        seen = self.converse(
            skill("Go.", "allowed-tools: Bash"),
            serve,
            bash("sleep 2"),
            None,
            files={"page.txt": "preview"},
            prompt=["/probe", "$ curl -s localhost:8123/page.txt"],
            answers=[self.ONCE],
        )
        self.assertEqual(seen.shown("shell"), ["preview"])
