"""`serve --notify`, checked with the reference library of Standard Webhooks."""

import base64
import contextlib
import sqlite3
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from mas_runtime import SetupError
from mas_runtime.server.webhooks import Receiver
from mas_runtime.sessions.file_store import FileStore
from tests.server.clerk import prepare
from tests.server.served import ASKS_FIRST, Served
from tests.support.project import REPOSITORY, wait_for

SECRET = "whsec_" + base64.b64encode(b"a key for the tests, and no more").decode()


@pytest.fixture
def receiver():
    """Keeps what is posted to it, and answers with its `status`."""
    own = SimpleNamespace(posts=[], status=204)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status = own.status
            own.posts.append((self.rfile.read(int(self.headers["Content-Length"])), dict(self.headers), status))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        own.url = f"http://127.0.0.1:{server.server_port}/hooks/private-path"
        own.taken = lambda: [Webhook(SECRET).verify(*post[:2]) for post in own.posts if post[2] == 204]
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield own
        server.shutdown()


def test_messages_are_signed_and_retried_across_a_restart(p, receiver):
    prepare(p, ASKS_FIRST)
    p.env["MAS_WEBHOOK_SECRET"], receiver.status = SECRET, 500
    server = Served(p, "--notify", receiver.url)
    name = server.ask("marzipan", user="ana", background=True).json["session"]
    wait_for(lambda: len(server.logged("webhook_failed")) == 2)
    assert "private-path" not in server.stderr()
    server.child.terminate()
    assert server.child.wait(30) == 0

    receiver.status = 204
    server = Served(p, "--notify", receiver.url)
    wait_for(receiver.taken)
    assert len({headers["webhook-id"] for _, headers, _ in receiver.posts}) == 1
    [waiting] = receiver.taken()
    assert (waiting["type"], waiting["data"]["user"], waiting["data"]["session"]) == ("turn.waiting", "ana", name)
    assert waiting["data"]["pending"] == [{"about": "tool_call", "agent": "clerk", "tool": "note"}]

    def answer(message):
        body = {"approval_id": message["data"]["approval_id"], "decision": "approve", "user": "ana"}
        assert server.http(f"/v1/sessions/{message['data']['session']}/approval", body).status == 200

    answer(waiting)
    wait_for(lambda: len(receiver.taken()) == 2)
    server.ask("attended", user="ana")
    wait_for(lambda: len(receiver.taken()) == 3)
    answer(receiver.taken()[-1])
    server.ask("cancelled", session="c", background=True)
    wait_for(lambda: len(receiver.taken()) == 4)
    server.http("/v1/sessions/c/cancel", {})
    wait_for(lambda: len(receiver.taken()) == 5)
    assert [(each["type"], each["data"]["status"]) for each in receiver.taken()[1:]] == [
        ("turn.ended", "ok"),
        ("turn.waiting", "suspended"),
        ("turn.waiting", "suspended"),
        ("turn.ended", "interrupted"),
    ]
    assert not any(b"marzipan" in body for body, *_ in receiver.posts) and SECRET.encode() not in p.stored()
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(receiver.posts[-1][0] + b" ", receiver.posts[-1][1])


def test_the_tables_of_version_1_are_used_and_newer_ones_refused(inside, receiver):
    prepare(inside)
    inside.env["MAS_WEBHOOK_SECRET"] = SECRET
    folder = FileStore.for_workspace(inside.root).folder
    folder.mkdir(parents=True)
    with contextlib.closing(sqlite3.connect(folder / "store.db", isolation_level=None)) as database:
        database.executescript((REPOSITORY / "tests/samples/server-tables-1.sql").read_text("utf-8"))
        server = Served(inside, "--notify", receiver.url)
        wait_for(receiver.taken)
        assert receiver.taken()[0]["data"]["session"] == "earlier" and not server.logged("bug")
        inside.kill(server.child)
        database.execute("UPDATE mas_schemas SET version = 99 WHERE name = 'server'")
    assert "Upgrade mas-ctl" in inside.run("serve", "agent.yaml", "--port", "0", code=1).stderr


@pytest.mark.parametrize("written", [SECRET, SECRET[6:], SECRET.rstrip("="), f" {SECRET}\r"])
def test_the_secret_is_read_as_receivers_read_it(written):
    headers = Receiver.read("https://example.com", {"MAS_WEBHOOK_SECRET": written}).headers("msg_1", b"{}")
    assert Webhook(SECRET).verify(b"{}", dict(headers)) == {}


@pytest.mark.parametrize(
    ("url", "secret", "remedy"),
    [("https://example.com", "", "openssl"), ("https://example.com", "not base64!", "openssl"), ("x", SECRET, "https")],
)
def test_a_bad_setting_is_refused(url, secret, remedy):
    with pytest.raises(SetupError, match=remedy):
        Receiver.read(url, {"MAS_WEBHOOK_SECRET": secret})
