"""A Messages API server on loopback that plays a script and keeps what it is sent."""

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


class MockModel(ThreadingHTTPServer):
    """The main agent and its subagents share the script: whichever asks next gets the next step."""

    def __init__(self, steps: Iterable[Step]) -> None:
        super().__init__(("127.0.0.1", 0), Endpoint)
        self.steps = deque(steps)
        self.requests: list[Json] = []
        self.serials = count()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}"

    def answer(self, request: Json) -> Json:
        # A request that offers no tools is the client's housekeeping, and must not use up a step.
        step = self.steps.popleft() if self.steps and request.get("tools") else None
        serial = next(self.serials)
        block: Json = {"type": "text", "text": CLOSING_WORDS}
        if step is not None:
            block = {"type": "tool_use", "id": f"toolu_{serial}", **step}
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
        if urlsplit(self.path).path != "/v1/messages":
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        message = self.server.answer(request)
        if request.get("stream"):
            frames = [f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in stream(message)]
            self.respond("text/event-stream", "".join(frames))
        else:
            self.respond("application/json", json.dumps(message))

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
