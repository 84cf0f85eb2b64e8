"""A server that answers with exact bytes, and a caller of the model port."""

import asyncio
import contextlib
import json
import socket
import socketserver
import threading
from dataclasses import dataclass, field
from http.client import parse_headers

import pytest

from mas_runtime.llm.factory import open_model
from mas_runtime.spec.endpoint import Endpoint

KEY = "dummy-key-9035-abcdefgh"
HELLO = [{"role": "user", "content": "hello"}]
NOTE = {
    "type": "function",
    "function": {"name": "note", "parameters": {"type": "object", "properties": {"text": {"type": "string"}}}},
}
CLOSE = object()
# The client silences litellm's warnings when it loads it, but pytest resets the filters for each test.
USES_LITELLM = [
    pytest.mark.xdist_group("litellm"),
    pytest.mark.filterwarnings(
        "ignore:Pydantic serializer warnings|.* using the `ReadOnly` qualifier",
        "ignore::pydantic.PydanticDeprecationWarning",
    ),
]


@dataclass
class Observer:
    streaming: bool = False
    shown: str = ""
    retries: list = field(default_factory=list)
    warnings: list = field(default_factory=list)

    def text(self, delta):
        self.shown += delta

    def retrying(self, attempt, cause, wait_s):
        self.shown = ""
        self.retries.append((attempt, cause, wait_s))

    def warn(self, message):
        self.warnings.append(message)


def request(messages=HELLO, *, model="", tools=(), **params):
    return {"model": model, "messages": messages, "tools": list(tools), "params": params, "tool_calling": "auto"}


class Caller:
    """One model client on one event loop, used from plain test code."""

    def __init__(self, url, env=None, *, stream=False, **settings):
        self.stream, self.runner = stream, asyncio.Runner()
        self.endpoint = Endpoint(**{"name": "test", "api_base": url, "api_key_env": "TEST_KEY", **settings})
        self.model = open_model(self.endpoint, {"TEST_KEY": KEY} if env is None else env)

    def ask(self, *args, **options):
        self.seen = Observer(self.stream)
        return self.runner.run(self.model.complete(request(*args, **options), self.seen))

    def answer(self, *args, **options):
        return self.ask(*args, **options)["message"]["content"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.runner:
            self.runner.run(self.model.aclose())


def http(body, status=200, kind="application/json", **headers):
    body = body if isinstance(body, bytes) else (body if isinstance(body, str) else json.dumps(body)).encode()
    lines = [f"HTTP/1.1 {status} X", f"Content-Type: {kind}", f"Content-Length: {len(body)}"]
    lines += [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode() + body


def completion(message, finish="stop", **fields):
    message = {"role": "assistant", **({"content": message} if isinstance(message, str) else message)}
    return {"id": "c", "model": "m", "choices": [{"index": 0, "message": message, "finish_reason": finish}], **fields}


def chunk(delta, finish=None):
    delta = {"content": delta} if isinstance(delta, str) else delta
    return {"id": "c", "model": "m", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def events(*payloads):
    """A payload with a `type` is sent as an event of that name."""
    return "".join(
        f"data: {each}\n\n"
        if isinstance(each, str)
        else (f"event: {each['type']}\n" if "type" in each else "") + f"data: {json.dumps(each)}\n\n"
        for each in payloads
    )


def stream(*payloads):
    return http(events(*payloads), kind="text/event-stream")


@dataclass
class Seen:
    method: str
    target: str
    headers: dict
    body: object


class Server(socketserver.ThreadingTCPServer):
    """Each entry of `script` answers one request: bytes, CLOSE, a function of the socket, or a list of those."""

    daemon_threads, request_queue_size = True, 1024

    def __init__(self, *script, tls=None):
        super().__init__(("127.0.0.1", 0), None)
        self.script, self.requests, self.connections, self.tls = list(script), [], 0, tls
        self.hung_up = threading.Event()
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.url = f"{'https' if tls else 'http'}://{self.address}/v1"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, connection, _):
        self.connections += 1
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if self.tls:
                connection = stack.enter_context(self.tls.wrap_socket(connection, server_side=True))
            reader = stack.enter_context(connection.makefile("rb"))
            while (line := reader.readline()) and self._answer(connection, reader, line):
                pass
        self.hung_up.set()

    def _answer(self, connection, reader, line):
        headers = {name.lower(): value for name, value in parse_headers(reader).items()}
        body = reader.read(int(headers.get("content-length", 0)))
        self.requests.append(Seen(*line.decode().split()[:2], headers, json.loads(body.decode() or "null")))
        steps = self.script.pop(0) if self.script else http("script exhausted", 400)
        for step in steps if isinstance(steps, list) else [steps]:
            if step is CLOSE:
                return False
            if callable(step):
                step(connection)
            else:
                connection.sendall(step)
        return True
