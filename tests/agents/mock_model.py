"""A model on loopback that plays a script and keeps what it is sent.

It speaks the protocols of Anthropic, OpenAI and Gemini.
"""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import Any
from urllib.parse import urlsplit

Json = dict[str, Any]
# A tool call of the scripted model. None ends the turn.
Step = Mapping[str, object] | None
CLOSING_WORDS = "The turn is over."
# A request with these words is the client's own, and must not use up a step.
HOUSEKEEPING = ("SUGGESTION MODE", "detailed summary of the conversation")


class MockModel(ThreadingHTTPServer):
    """The main agent and its subagents share the script: whichever asks next gets the next step."""

    def __init__(self, steps: Iterable[Step]) -> None:
        super().__init__(("127.0.0.1", 0), Endpoint)
        self.steps = deque(steps)
        self.requests: list[Json] = []
        self.serials = count()
        self.turns_ended = 0

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}"

    def next_step(self, request: Json) -> Step:
        last = json.dumps(request.get("messages", [])[-2:])
        offers_tools = request.get("tools") or "additional_tools" in json.dumps(
            request.get("input")
        )
        if not offers_tools or any(words in last for words in HOUSEKEEPING):
            return None
        step = self.steps.popleft() if self.steps else None
        self.turns_ended += step is None
        return step

    def answer_as_openai(self, request: Json) -> list[Json]:
        step, name = self.next_step(request), f"id_{next(self.serials)}"
        words = [{"type": "output_text", "text": CLOSING_WORDS}]
        item: Json = {"type": "message", "role": "assistant", "id": name, "content": words}
        if step is not None:
            arguments = json.dumps(step["input"])
            item = {
                "type": "function_call",
                "call_id": name,
                "name": step["name"],
                "arguments": arguments,
            }
        return [
            {"type": "response.created", "response": {"id": name}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": name}},
        ]

    def answer_as_gemini(self, request: Json) -> Json:
        part: Json = {"text": CLOSING_WORDS}
        if step := self.next_step(request):
            part = {"functionCall": {"name": step["name"], "args": step["input"]}}
        return {
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]
        }

    def answer(self, request: Json) -> Json:
        step, serial = self.next_step(request), next(self.serials)
        block: Json = {"type": "text", "text": CLOSING_WORDS}
        if step is not None:
            block = {"type": "tool_use", "id": f"toolu_{self.server_port}_{serial}", **step}
        return {
            "type": "message",
            "id": f"msg_{serial}",
            "model": request["model"],
            "role": "assistant",
            "content": [block],
            "stop_reason": "end_turn" if step is None else "tool_use",
            "usage": {"input_tokens": 10, "output_tokens": 10},
        }


class Endpoint(BaseHTTPRequestHandler):
    server: MockModel

    def do_POST(self) -> None:
        request: Json = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        # Kept whatever the path, since a secret in any request has left the machine.
        self.server.requests.append(request)
        path = urlsplit(self.path).path
        if path == "/v1/messages" and request.get("stream"):
            self.send_events(stream(self.server.answer(request)))
        elif path == "/v1/messages":
            self.respond("application/json", json.dumps(self.server.answer(request)))
        elif path == "/v1/responses":
            self.send_events(self.server.answer_as_openai(request))
        elif path.endswith(":streamGenerateContent"):
            self.respond(
                "text/event-stream",
                f"data: {json.dumps(self.server.answer_as_gemini(request))}\n\n",
            )
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def send_events(self, events: Iterable[Json]) -> None:
        frames = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events]
        self.respond("text/event-stream", "".join(frames))

    def respond(self, media_type: str, body: str) -> None:
        # In HTTP/1.0, closing the connection marks the end of the body.
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", media_type)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format: str, *args: object) -> None:
        """An access log would bury the client's errors, which share stderr."""


def stream(message: Json) -> Iterator[Json]:
    """The events that deliver `message`, with each block in one piece."""
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty = block | {"text": ""}
            piece = {"type": "text_delta", "text": block["text"]}
        else:
            empty = block | {"input": {}}
            piece = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield {"type": "content_block_delta", "index": index, "delta": piece}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": message["stop_reason"]}
    yield {"type": "message_delta", "delta": ending, "usage": message["usage"]}
    yield {"type": "message_stop"}
