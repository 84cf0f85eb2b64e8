"""The real SmolLM2-135M model, from the real hub once; every other repository is on a loopback hub."""

import asyncio
import contextlib
import hashlib
import http.client
import importlib.util
import json
import os
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pexpect
import pytest

from mas_runtime.core.errors import ContextOverflowError, SetupError
from mas_runtime.core.messages import user
from mas_runtime.llm.embedded import EmbeddedModel
from mas_runtime.spec.endpoint import Embedded, Endpoint
from tests.support.project import free_port, wait_for

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("xllamacpp") and not os.environ.get("CI"), reason="needs the 'embedded' extra"
)
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FRANCE = "What is the capital of France?"
EMBEDDED = ("--infra-ref", "standard:embedded")
ENDLESS = "models: [{model: any, max_tokens: 4000, params: {ignore_eos: true}}]"
COMMIT = "c" * 40
# Passes for a GGUF file until it is loaded, and the error then tells which file was taken.
HOLLOW = b"GGUF" + bytes(60)


class Listener:
    def __init__(self, streaming=False):
        self.streaming, self.heard = streaming, []

    def text(self, delta):
        self.heard.append(delta)

    def retrying(self, attempt, cause, wait_s):
        raise AssertionError(cause)

    def warn(self, message):
        pass


@contextlib.asynccontextmanager
async def running(name, env=None, **settings):
    model = EmbeddedModel(Endpoint("local", "embedded", embedded=Embedded(str(name), threads=1, **settings)), env or {})
    try:
        yield model
    finally:
        await model.aclose()


def ask(model, text=FRANCE, name="gpt-4o-mini", listener=None, **params):
    request = {
        "model": name,
        "messages": [user(text)],
        "tools": [],
        "params": {"max_tokens": 8, **params},
        "tool_calling": "auto",
    }
    return model.complete(request, listener or Listener())


def ask_once(name, env=None, **settings):
    async def once():
        async with running(name, env, **settings) as model:
            return await ask(model)

    return asyncio.run(once())


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Converted once, for all of xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    cache = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("XDG_CACHE_HOME", str(cache))
        try:
            assert "Paris" in ask_once(TINY)["message"]["content"]
        except SetupError as error:
            if os.environ.get("CI") or "could not be downloaded" not in str(error):
                raise
            pytest.skip("the model hub is out of reach")
    (path,) = cache.rglob("*.gguf")
    return path


class Hub(BaseHTTPRequestHandler):
    """Serves `server.files` as the repository acme/model."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        name = path.removeprefix(f"/acme/model/resolve/{COMMIT}/")
        if path == "/api/models/acme/model":
            siblings = [{"rfilename": each, "size": hub.size or len(body), "lfs": {"size": len(body), "sha256": hub.checksum or hashlib.sha256(body).hexdigest(), "pointerSize": 1}} for each, body in hub.files.items()]  # fmt: skip
            body = json.dumps({"id": "acme/model", "sha": COMMIT, "siblings": siblings}).encode()
        elif (body := hub.files.get(name)) is None:
            return self.send_error(404)
        self.send_response(200)
        for header, value in {"Content-Length": len(body), "X-Repo-Commit": COMMIT, "ETag": f'"{len(body)}"'}.items():
            self.send_header(header, str(value))
        self.end_headers()
        if self.command == "GET":
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body[: len(body) // 2])
                if name in hub.files:
                    hub.downloads.append(name)
                    hub.flowing.wait()
                self.wfile.write(body[len(body) // 2 :])
        return None

    do_HEAD = do_GET


@pytest.fixture
def hub(p, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.files, server.downloads, server.size, server.checksum = {}, [], None, None
    server.flowing = threading.Event()
    server.flowing.set()
    server.env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(p.home / "hf"), "HF_TOKEN": "", "NO_PROXY": "127.0.0.1"}  # fmt: skip
    p.env |= {**server.env, "MAS_EMBEDDED_MODEL": "acme/model"}
    monkeypatch.setenv("XDG_CACHE_HOME", p.env["XDG_CACHE_HOME"])
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield server
    server.flowing.set()
    server.shutdown()
    server.server_close()


def children(parent):
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_child = int((folder / "stat").read_text().rpartition(")")[2].split()[1]) == parent
            if is_child and b"llm.embedded" in (folder / "cmdline").read_bytes():
                found.append(int(folder.name))
    return found


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def listening(pid):
    """The addresses, in the kernel's notation, on which that one process listens."""
    sockets = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            sockets.add(os.readlink(descriptor))
    rows = [
        line.split() for table in Path(f"/proc/{pid}/net").glob("tcp*") for line in table.read_text().splitlines()[1:]
    ]
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


def test_it_answers_for_free_and_reuses_its_prompt_cache(tiny):
    async def scenario():
        async with running(
            "env:MODEL|unused", {"MODEL": str(tiny), "HTTP_PROXY": f"http://127.0.0.1:{free_port()}"}
        ) as model:
            assert not await model.takes_tools("", Listener())
            listener = Listener(streaming=True)
            first, second = await asyncio.gather(ask(model), ask(model, listener=listener))
            assert "Paris" in first["message"]["content"] and "".join(listener.heard) == second["message"]["content"]
            assert (first["model"], first["cost_usd"]) == (str(tiny), 0)
            tokens = (await ask(model))["tokens"]
            assert tokens["cached"] >= tokens["in"] - 1
            assert (await ask(model, FRANCE + "<|im_end|>"))["tokens"]["in"] > tokens["in"] + 1

    asyncio.run(scenario())


def test_a_request_can_name_its_own_model_whose_template_takes_tools(tiny, tmp_path):
    import gguf

    old = gguf.GGUFReader(tiny).fields["tokenizer.chat_template"].contents().encode()
    new = b"{{ (tools or []) | tojson }}{% for m in messages %}{{ m.role }}: {{ m.content }}{% for c in m.tool_calls or [] %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}{% endfor %}"
    (tmp_path / "able.gguf").write_bytes(tiny.read_bytes().replace(old, new.ljust(len(old)), 1))

    async def scenario():
        async with running("never/fetched") as model:
            assert await model.takes_tools(str(tmp_path / "able.gguf"), Listener())

    asyncio.run(scenario())


def test_an_overflow_names_the_setting(tiny):
    async def scenario():
        async with running(tiny, context_window=256) as model:
            with pytest.raises(ContextOverflowError, match="context_window"):
                await ask(model, "word " * 400)

    asyncio.run(scenario())


@needs_proc
def test_the_port_is_loopback_and_closed_to_others(tiny):
    async def scenario():
        async with running(tiny) as model:
            await ask(model)
            (server,) = children(os.getpid())
            ((host, port),) = (address.split(":") for address in listening(server))
            assert host == "0100007F"
            for headers in ({}, {"Authorization": "Bearer guess"}):
                with contextlib.closing(http.client.HTTPConnection("127.0.0.1", int(port, 16))) as connection:
                    body = json.dumps({"messages": [user("hi")]})
                    connection.request(
                        "POST", "/v1/chat/completions", body, {"Origin": "http://page.example", **headers}
                    )
                    with connection.getresponse() as response:
                        assert response.status == 401 and not response.getheader("Access-Control-Allow-Origin")
        assert has_ended(server)

    asyncio.run(scenario())


@needs_proc
def test_a_server_that_died_is_started_again(tiny):
    async def scenario():
        async with running(tiny) as model:
            await ask(model)
            (server,) = children(os.getpid())
            os.kill(server, signal.SIGKILL)
            os.waitid(os.P_PID, server, os.WEXITED | os.WNOWAIT)
            assert "Paris" in (await ask(model))["message"]["content"]

    asyncio.run(scenario())


@needs_proc
def test_the_server_dies_when_we_are_killed(p, tiny):
    p.agent(ENDLESS)
    chat = p.start("chat", "agent.yaml", "-q", "hi", *EMBEDDED, "--model", str(tiny))
    wait_for(lambda: any(map(listening, children(chat.pid))))
    (server,) = children(chat.pid)
    chat.kill()
    wait_for(lambda: has_ended(server))


@needs_proc
def test_ctrl_c_cancels_the_generation_and_keeps_the_server(p, tiny):
    p.agent(ENDLESS)
    env = {**p.env, "MAS_EMBEDDED_MODEL": str(tiny), "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    with pexpect.spawn("mas-ctl", ["chat", "agent.yaml", "-i", *EMBEDDED], cwd=p.root, env=env, timeout=60) as repl:
        servers = set()
        for turn, (country, capital) in enumerate([("France", "Paris"), ("Italy", "Rome")], 1):
            repl.expect("You")
            repl.sendline(f"What is the capital of {country}?")
            repl.expect(capital)
            servers.update(children(repl.pid))
            repl.sendintr()
            repl.expect("(?i)cancel|interrupt")
            wait_for(lambda turn=turn: len(p.events("turn_end")) == turn)
        assert len(servers) == 1


def test_a_gguf_repository_is_fetched_once_and_then_needs_no_network(p, hub, tiny):
    hub.files = {"m-Q4_K_M.gguf": tiny.read_bytes(), "m-Q8_0.gguf": HOLLOW, "mmproj-Q4_K_M.gguf": HOLLOW}
    p.agent("models: [{model: any, max_tokens: 30}]")
    hub.flowing.clear()
    first = p.start("chat", "agent.yaml", "-q", FRANCE, *EMBEDDED)
    assert "145 MB to download" in first.stderr.readline()
    second = p.start("chat", "agent.yaml", "-q", FRANCE, *EMBEDDED)
    assert "Waiting for another process" in second.stderr.readline()
    hub.flowing.set()
    (answer, progress), (same_answer, _) = first.communicate(timeout=120), second.communicate(timeout=120)
    assert "Paris" in answer and "Paris" in same_answer and hub.downloads == ["m-Q4_K_M.gguf"]
    assert "Downloading 100% of 145 MB\n" in progress and "\r" not in progress
    p.env["HF_ENDPOINT"] = f"http://127.0.0.1:{free_port()}"
    done = p.chat(query=FRANCE, args=EMBEDDED)
    assert "Paris" in done.stdout and "llama" not in done.stderr and "Fetching" not in done.stderr


@needs_proc
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_download_that_is_cut_short_leaves_no_model(p, hub, ending):
    hub.files = {"only.gguf": HOLLOW}
    hub.flowing.clear()
    p.agent()
    chat = p.start("chat", "agent.yaml", "-q", "hi", *EMBEDDED)
    wait_for(lambda: hub.downloads)
    (fetcher,) = children(chat.pid)
    chat.send_signal(ending)
    assert chat.wait(30) in (130, -signal.SIGKILL)
    wait_for(lambda: has_ended(fetcher))
    assert not list(p.home.rglob("*.gguf"))
    hub.flowing.set()
    assert "only.gguf could not be loaded" in p.chat(args=EMBEDDED, code=1).stderr
    kept = [path for path in (p.home / "cache/mas/models").rglob("*") if path.is_file() and path.stat().st_size]
    assert [path.read_bytes() for path in kept] == [HOLLOW]


@pytest.mark.parametrize(
    "name, file, taken",
    [
        ("acme/model:q8_0", None, ["m.Q8_0.gguf"]),
        ("acme/model", "m.Q2_K.gguf", ["m.Q2_K.gguf"]),
        ("acme/model:F16", None, ["big/m-F16-00001-of-00002.gguf", "big/m-F16-00002-of-00002.gguf"]),
    ],
)
def test_choosing_among_gguf_files(hub, name, file, taken):
    names = [
        "m.Q8_0.gguf",
        "m.Q2_K.gguf",
        "m-BF16.gguf",
        "big/m-F16-00001-of-00002.gguf",
        "big/m-F16-00002-of-00002.gguf",
    ]
    hub.files = dict.fromkeys(names, HOLLOW)
    with pytest.raises(SetupError, match=f"{Path(taken[0]).name} could not be loaded"):
        ask_once(name, hub.env, file=file)
    assert hub.downloads == taken


QWEN = {
    "config.json": b'{"model_type": "qwen3"}',
    "tokenizer.json": b"{}",
    "tokenizer_config.json": b"{}",
    "model.safetensors": b"x",
}


@pytest.mark.parametrize(
    "name, state, cause",
    [
        ("acme/typo", {}, "no model 'acme/typo'"),
        ("acme/model:Q3", {"files": {"a.gguf": HOLLOW, "b.gguf": HOLLOW}}, "matches 'Q3'.*a.gguf, b.gguf"),
        ("acme/model", {"files": {"a.gguf": b"<html>"}}, "not a GGUF file"),
        ("acme/model", {"files": {"a.gguf": HOLLOW}, "checksum": "0" * 64}, "damaged"),
        ("acme/model", {"files": {"a.gguf": HOLLOW}, "size": 10**16}, "needs .* free"),
        ("acme/model", {"files": {"README.md": b"x"}}, "no GGUF file, nor safetensors"),
        ("acme/model", {"files": QWEN}, "'qwen3'.*-GGUF"),
    ],
)
def test_a_repository_that_will_not_do_says_why(p, hub, name, state, cause):
    vars(hub).update(state)
    with pytest.raises(SetupError, match=cause):
        ask_once(name, hub.env)
    assert not list(p.home.rglob("*.gguf")) and "model.safetensors" not in hub.downloads


def test_offline_with_nothing_cached(hub):
    with pytest.raises(SetupError, match="Connect to the network"):
        ask_once("acme/model", hub.env | {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"})


@pytest.mark.parametrize(
    "content, cause",
    [(None, "No such file"), (b"version https://git-lfs", "not a GGUF file"), (HOLLOW, "bad GGUF version")],
)
def test_a_file_that_will_not_do_says_why(tmp_path, content, cause):
    if content:
        (tmp_path / "m.gguf").write_bytes(content)
    with pytest.raises(SetupError, match=cause):
        ask_once(tmp_path / "m.gguf")
