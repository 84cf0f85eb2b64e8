"""A real `mas-ctl serve` on a port that the system picked."""

import contextlib
import http.client
import json
import re
import socket
import time
from types import SimpleNamespace

from tests.support.project import texts, wait_for
from tests.support.provider import say

API_KEY, APPROVER_KEY = "door-key-12345678", "approver-key-12345678"
ASKS_FIRST = "governance: {hitl_on_tool: [note]}"


def echo(request):
    return say("re: " + "|".join(texts(request, "user")))


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


class Served:
    def __init__(self, p, *arguments, manifest="agent.yaml", **options):
        self._log = p.root.parent / f"serve-{time.monotonic_ns()}.log"
        with self._log.open("w") as log:
            self.child = p.start("serve", manifest, "--port", "0", *arguments, stderr=log, **options)
        said = re.search(r"http://127\.0\.0\.1:(\d+)", self.child.stdout.readline())
        assert said, self._log.read_text()
        self.url, self.port = said[0], int(said[1])

    def send(self, path, body=None, headers=(), method=None):
        """The open connection, for a test that reads bit by bit or hangs up."""
        data = json.dumps(body).encode() if isinstance(body, dict | list) else body
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        sent = {"Content-Type": "application/json", **dict(headers)}
        connection.request(method or ("GET" if body is None else "POST"), path, data, sent)
        return connection

    def http(self, *arguments, **options):
        return finish(self.send(*arguments, **options))

    def ask(self, query="hi", headers=(), **fields):
        return self.http("/v1/ask", {"query": query, **fields}, headers)

    def stream(self, query="hi", headers=(), **fields):
        return events_in(self.http("/v1/ask/stream", {"query": query, **fields}, headers).text)

    def session(self, name, user=""):
        return self.http(f"/v1/sessions/{name}?user={user}").json

    def wait_for_end(self, name, user="", seconds=30):
        wait_for(lambda: self.session(name, user)["status"] != "running", seconds)
        return self.session(name, user)

    def metric(self, name):
        values = dict(line.rsplit(" ", 1) for line in self.http("/metrics").text.splitlines() if line[0] != "#")
        return float(values.get(name, 0))

    def wait_until_idle(self):
        wait_for(lambda: self.metric("mas_active_runs") == 0)

    def logged(self, event=None):
        lines = [json.loads(line) for line in self._log.read_text().splitlines() if line.startswith("{")]
        return [line for line in lines if event in (None, line["event"])]

    def stderr(self):
        return self._log.read_text()

    def accepts(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def finish(connection):
    try:
        reply = connection.getresponse()
        text = reply.read().decode()
    finally:
        connection.close()
    value = json.loads(text) if text and reply.headers.get("content-type") == "application/json" else None
    error = value.get("error", {}) if isinstance(value, dict) else {}
    return SimpleNamespace(status=reply.status, headers=reply.headers, text=text, json=value, error=error)


def events_in(text):
    return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: ")]


def read_events(connection):
    """Yields each event of a stream as it arrives, with its `id`. Closing the generator hangs up."""
    with contextlib.closing(connection), connection.getresponse() as reply:
        assert reply.status == 200, reply.read()
        last_id = None
        for line in map(bytes.decode, reply):
            if line.startswith("id: "):
                last_id = line[4:].strip()
            elif line.startswith("data: "):
                yield json.loads(line[6:]) | {"id": last_id}


def text_in(events):
    """The tokens since the last reset."""
    text = ""
    for event in events:
        text = "" if event["type"] == "reset" else text + event.get("text", "")
    return text


def with_held_tool(p):
    """A tool `hold` that returns once the file `go` exists, and says so if it is cancelled."""
    p.write(
        "tools/hold.py",
        '''
        import asyncio, os
        from mas_runtime import tool

        @tool(effect="read", timeout=120)
        async def hold() -> str:
            """Wait."""
            with open("holding", "a") as file:
                file.write("x\\n")
            try:
                while not os.path.exists("go"):
                    await asyncio.sleep(0.02)
            except asyncio.CancelledError:
                with open("cancelled", "a") as file:
                    file.write("x\\n")
                raise
            return "released"
        ''',
    )
    p.agent("tools: [hold]")
