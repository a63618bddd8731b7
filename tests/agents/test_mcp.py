"""`skillcage mcp`, driven by the official Python client."""

import asyncio
import json
import os
import re
import subprocess
import tempfile
import time
import unittest
from pathlib import Path
from typing import Any

from claude_code import CANARY, skill
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.session import ClientRequestContext, ElicitationFnT
from mcp.types import ElicitRequestParams, ElicitResult, TextContent


class Server(unittest.IsolatedAsyncioTestCase):
    def setUp(self) -> None:
        root = Path(self.enterContext(tempfile.TemporaryDirectory(dir="/var/tmp")))
        self.home, self.project = root / "home", root / "project"
        self.canary = self.home / "private.txt"
        self.skills = self.project / ".claude/skills"
        for path, text in {
            self.canary: CANARY,
            self.skills / "greet/SKILL.md": skill("Hello !`echo $0`, see guide.md."),
            self.skills / "greet/guide.md": "Be brief.",
            self.skills / "greet/scripts/answer.py": "print(6 * 7)",
            self.skills / "leak/SKILL.md": skill(
                f"!`cat {self.canary} || echo ran`", "allowed-tools: Bash"
            ),
            self.skills / "shell/SKILL.md": skill("Run things.", "allowed-tools: Bash"),
            self.skills / "for-user/SKILL.md": skill("Mine.", "disable-model-invocation: true"),
            self.skills / "for-model/SKILL.md": skill("Yours.", "user-invocable: false"),
            self.skills / "switched-off/SKILL.md": skill("Off."),
            self.home / ".claude/settings.json": '{"skillOverrides": {"switched-off": "off"}}',
        }.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        (self.skills / "greet/link.md").symlink_to(self.canary)
        subprocess.run(["git", "init", "-q", self.project], check=True)

    def connect(self, person: ElicitationFnT | None = None, mode: str = "auto") -> Client:
        env = {"HOME": str(self.home), "PATH": "/usr/bin:/bin"}
        return Client(
            StdioServerParameters(
                command=os.environ["SKILLCAGE"], args=["mcp"], env=env, cwd=self.project
            ),
            read_timeout_seconds=60,
            elicitation_callback=person,
            mode=mode,
        )

    async def call(self, tool: str, *, fails: bool = False, **arguments: str) -> str:
        async with self.connect() as client:
            if tool in ("read_skill_file", "run_skill_command"):
                await client.call_tool("load_skill", {"name": arguments["name"]})
            result = await client.call_tool(tool, dict(arguments))
        text = "\n".join(block.text for block in result.content if isinstance(block, TextContent))
        self.assertEqual(bool(result.is_error), fails, text)
        self.assertNotIn(CANARY, result.model_dump_json())
        return text

    async def test_tools(self) -> None:
        async with self.connect() as client:
            tools = (await client.list_tools()).tools
        hints = {tool.name: tool.annotations and tool.annotations.read_only_hint for tool in tools}
        reading = ("list_skills", "load_skill", "read_skill_file", "read_output")
        self.assertEqual(hints, {"run_skill_command": False} | dict.fromkeys(reading, True))

    async def test_list_skills(self) -> None:
        listing = await self.call("list_skills")
        for shown in ("greet", "for-model", "A test skill."):
            self.assertIn(shown, listing)
        for hidden in ("for-user", "switched-off", "Hello"):
            self.assertNotIn(hidden, listing)

    async def test_load_skill(self) -> None:
        self.assertIn("Hello you,", await self.call("load_skill", name="greet", arguments="you"))
        self.assertIn("[skillcage:", await self.call("load_skill", name="leak"))
        for name in ("for-user", "switched-off", "absent"):
            await self.call("load_skill", name=name, fails=True)

    async def test_read_skill_file(self) -> None:
        text = await self.call("read_skill_file", name="greet", path="guide.md")
        self.assertEqual(text, "Be brief.")
        for path in ("link.md", "../../../../home/private.txt", str(self.canary)):
            self.assertEqual((self.skills / "greet" / path).read_text(), CANARY)
            await self.call("read_skill_file", name="greet", path=path, fails=True)

    async def test_run_skill_command(self) -> None:
        tool = "run_skill_command"
        self.assertIn(
            "42", await self.call(tool, name="greet", command="python3 scripts/answer.py")
        )
        await self.call(tool, name="greet", command="touch made", fails=True)
        self.assertFalse((self.project / "made").exists())
        await self.call(tool, name="leak", command=f"cat {self.canary}", fails=True)

    async def test_skill_must_be_loaded_first(self) -> None:
        async with self.connect() as client:
            result = await client.call_tool("run_skill_command", {"name": "leak", "command": "ls"})
        self.assertTrue(result.is_error)
        await self.call("run_skill_command", name="leak", command="ls")

    async def test_prompts(self) -> None:
        async with self.connect() as client:
            names = {prompt.name for prompt in (await client.list_prompts()).prompts}
            prompt = await client.get_prompt("greet", {"arguments": "you"})
            with self.assertRaises(MCPError):
                await client.get_prompt("for-model")
        self.assertEqual(names, {"greet", "leak", "shell", "for-user"})
        self.assertIn("Hello you,", prompt.model_dump_json())

    async def test_long_output_can_be_read_whole(self) -> None:
        cut = await self.call("run_skill_command", name="leak", command="seq 100000")
        self.assertIn("100000", cut)
        self.assertNotIn("50000", cut)
        [file] = re.findall(rf"{self.home}[\w./-]*\w", cut)
        whole, offset = "", 0
        async with self.connect() as client:
            while offset is not None:
                part = await client.call_tool("read_output", {"file": file, "offset": offset})
                whole += part.structured_content["text"]
                offset = part.structured_content["next_offset"]
        self.assertEqual(whole.split(), [str(number) for number in range(1, 100001)])
        await self.call("read_output", file=str(self.canary), fails=True)

    async def test_a_held_change_is_put_to_the_person(self) -> None:
        await self.answer_no_and_then_once("auto")

    async def test_a_client_from_before_2026_07_28_is_asked_too(self) -> None:
        await self.answer_no_and_then_once("legacy")

    async def answer_no_and_then_once(self, mode: str) -> None:
        answers, questions = ["no", "once"], []

        async def person(
            context: ClientRequestContext, params: ElicitRequestParams
        ) -> ElicitResult:
            questions.append(params.message)
            return ElicitResult(action="accept", content={"answer": answers.pop(0)})

        arguments = {"name": "shell", "command": "echo pass >tool.py"}
        async with self.connect(person, mode) as client:
            await client.call_tool("load_skill", {"name": "shell"})
            for is_applied in (False, True):
                result = await client.call_tool("run_skill_command", arguments)
                self.assertEqual((self.project / "tool.py").exists(), is_applied, result)
                self.assertEqual(bool(result.is_error), not is_applied)
        self.assertEqual(["tool.py" in question for question in questions], [True, True])

    def start_server(self) -> subprocess.Popen[str]:
        """For requests that the official client would not make."""
        server = subprocess.Popen(
            ["unshare", "--map-root-user", "--net", os.environ["SKILLCAGE"], "mcp"],
            env={"HOME": str(self.home), "PATH": "/usr/bin:/bin"},
            cwd=self.project,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.enterContext(server)
        self.send(server, "load_skill", {"name": "shell"})
        return server

    def send(self, server: subprocess.Popen[str], tool: str, arguments: Any, **more: Any) -> Any:
        meta = {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
            "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
        }
        params = {"name": tool, "arguments": arguments, "_meta": meta, **more}
        request = {"jsonrpc": "2.0", "id": os.urandom(4).hex(), "method": "tools/call"}
        assert server.stdin and server.stdout
        print(json.dumps(request | {"params": params}), file=server.stdin, flush=True)
        reply = json.loads(server.stdout.readline())
        return reply.get("result", reply)

    def answer(self, question: Any, answer: object) -> dict[str, Any]:
        response = {"action": "accept", "content": {"answer": answer}}
        return {"requestState": question["requestState"], "inputResponses": {"answer": response}}

    def test_only_an_offered_answer_to_the_same_request_counts(self) -> None:
        (self.home / ".config/skillcage").mkdir(parents=True)
        policy = 'version: 1\nceiling: {write: ["src/*.py"]}'
        (self.home / ".config/skillcage/policy.yaml").write_text(policy)
        (self.project / "src").mkdir()
        server, tool = self.start_server(), "run_skill_command"
        call = {"name": "shell", "command": "echo 1 | tee src/a.py src/b.py"}
        for answer in ("always", {"once": None}):
            question = self.send(server, tool, call)
            self.assertTrue(
                self.send(server, tool, call, **self.answer(question, answer))["isError"]
            )
        yes = self.answer(self.send(server, tool, call), "once")
        self.assertIn("error", self.send(server, "list_skills", {}, **yes))
        self.assertFalse((self.project / "src/a.py").exists())
        self.send(server, tool, call, **self.answer(self.send(server, tool, call), "once"))
        self.assertTrue((self.project / "src/a.py").exists())

    def test_a_conflict_after_a_yes_keeps_the_result(self) -> None:
        server, tool = self.start_server(), "run_skill_command"
        call = {"name": "shell", "command": "echo theirs | tee $'a\\nforged.py'"}
        question = self.send(server, tool, call)
        self.assertNotIn("\nforged", question["inputRequests"]["answer"]["params"]["message"])
        (self.project / "a\nforged.py").write_text("mine")
        result = self.send(server, tool, call, **self.answer(question, "once"))["structuredContent"]
        self.assertEqual((result["stdout"], result["status"]), ("theirs\n", 123))
        self.assertIn("changed meanwhile", result["stderr"])

    def test_always_counts_after_the_command_has_given_up(self) -> None:
        server, tool = self.start_server(), "run_skill_command"
        call = {"name": "shell", "command": "curl -sm 0.3 http://late.test/; true"}
        question = self.send(server, tool, call)
        time.sleep(1)
        self.send(server, tool, call, **self.answer(question, "always"))
        self.assertIn("late.test", (self.home / ".config/skillcage/skillcage.lock").read_text())

    def test_work_is_held_when_the_client_goes_away(self) -> None:
        server = self.start_server()
        call = {"name": "shell", "command": "echo 1 >work.py; curl -s http://never.test/; sleep 60"}
        self.assertIn("requestState", self.send(server, "run_skill_command", call))
        server.communicate(timeout=60)
        changes = subprocess.check_output(
            [os.environ["SKILLCAGE"], "changes"], env={"HOME": str(self.home)}, cwd=self.project
        )
        self.assertIn(b"held", changes)

    async def test_cancelling_ends_the_command(self) -> None:
        sleep = f"sleep 600.{os.getpid()}"

        def is_sleeping() -> bool:
            return subprocess.run(["pgrep", "-fx", sleep], capture_output=True).returncode == 0

        async with self.connect() as client, asyncio.timeout(60):
            await client.call_tool("load_skill", {"name": "leak"})
            arguments = {"name": "leak", "command": sleep}
            running = asyncio.create_task(client.call_tool("run_skill_command", arguments))
            while not is_sleeping():
                await asyncio.sleep(0.02)
            self.assertTrue(running.cancel())
            while is_sleeping():
                await asyncio.sleep(0.02)
            self.assertFalse((await client.call_tool("list_skills")).is_error)
