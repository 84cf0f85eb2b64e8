"""No part of a key is printed or stored, however text is cut and wherever the key is written."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.project import texts
from tests.support.provider import call, error, say

TOKEN = "shop-Zq7Lw2Xv9Rt4Bn6Mk1Pj8Hd3Fs5Gc0YaUe4Ti9Ox2Wb7"


def leaked(p, *shown):
    written = p.stored().decode(errors="replace") + "".join(shown)
    return [TOKEN[at : at + 8] for at in range(len(TOKEN) - 7) if TOKEN[at : at + 8] in written]


def with_tool(p, result, spec=""):
    p.env["SHOP_TOKEN"] = TOKEN
    p.write("tools/settings.py", f'import os\n\ndef settings() -> str:\n    """Settings."""\n    token = os.environ["SHOP_TOKEN"]\n    return {result}\n')  # fmt: skip
    p.agent(f"tools: [settings]\n{spec}")


@pytest.mark.parametrize("inside_the_limit", [10, 46])
def test_a_long_result_is_cut_before_a_key(p, inside_the_limit):
    with_tool(p, f'"A" * {15_000 - inside_the_limit} + token + "B" * 30_000')
    done = p.chat(call("settings", {}), say("ok"), args=("--record", "recordings/r.jsonl"))
    assert texts(p.last, "tool")[0].startswith("A" * (15_000 - inside_the_limit) + "\n[Output cut")
    assert not leaked(p, done.both)
    p.run("replay", "recordings/r.jsonl")


def test_a_key_that_a_tool_cut_is_not_stored_and_comes_back_on_resume(p):
    with_tool(p, 'f"{token[:24]}...{token[-20:]}"')
    args = ("--session", "s", "--record", "recordings/r.jsonl")
    first = p.chat(call("settings", {}), error(400, "not now"), args=args, code=3)
    p.llm.script.append(say("ok"))
    second = p.run("resume", "s")
    assert texts(p.last, "tool") == [f"{TOKEN[:24]}...{TOKEN[-20:]}"]
    assert not leaked(p, first.both, second.both)
    del p.env["SHOP_TOKEN"]
    p.run("replay", "recordings/r.jsonl")


def test_a_key_in_an_answer_that_an_error_quotes_in_part(p):
    with_tool(p, '""', "output_schema: {type: object}")
    p.llm.policy = lambda request: say("x " * 230 + TOKEN)
    done = p.run("chat", "agent.yaml", "-q", "hi", code=3)
    assert "x x [redacted]" in done.stderr and not leaked(p, done.both)


class Expired(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(400)
        self.end_headers()
        self.wfile.write(json.dumps({"error": {"message": f"{self.path.partition('=')[2]} has expired"}}).encode())


@pytest.fixture
def url():
    with HTTPServer(("127.0.0.1", 0), Expired) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


@pytest.mark.parametrize("api_base", [
    "{url}?key={key}", "{url}?sig={key}", "env:GATEWAY", "env:UNSET|{url}?key={key}", "${{BASE}}?key={key}",
    "{url}?key=${{UNSET:-{key}}}",
])  # fmt: skip
def test_a_key_in_the_query_of_a_models_endpoint(p, url, api_base):
    p.env |= {"BASE": url} | ({"GATEWAY": f"{url}?key={TOKEN}"} if "GATEWAY" in api_base else {})
    spec = {"proxy": {"api_base": api_base.format(url=url, key=TOKEN)}}
    p.write("gw.yaml", json.dumps({"apiVersion": "infra/v1", "kind": "LLMProxy", "metadata": {"name": "gw"}, "spec": spec}))  # fmt: skip
    p.agent("infra_refs: [gw.yaml]")
    done = p.chat(args=("--session", "s"), code=3)
    assert "[redacted] has expired" in done.stderr and not leaked(p, done.both)


def test_compile_explain_and_diff_show_no_key_of_a_url(p):
    p.agent("memory: {type: qdrant, url: 'http://127.0.0.1:1'}")
    for command in ("init -q", "add .", "-c user.name=t -c user.email=t@example.com commit -qm base"):
        p.run(*command.split(), program="git")
    p.agent(f"memory: {{type: qdrant, url: 'env:UNSET|http://127.0.0.1:2?api_key={TOKEN}'}}")
    p.write("other.yaml", "apiVersion: mas/v1\nkind: Overlay\nmetadata: {name: o}\nspec:\n  patch: {memory: {url: 'http://127.0.0.1:3'}}")  # fmt: skip
    p.write("none.yaml", "spec: {memory: null}")
    for command in ("explain agent.yaml --json -o none.yaml", "compile agent.yaml", "explain agent.yaml --json", "explain agent.yaml --json -o other.yaml", "diff agent.yaml --base HEAD"):  # fmt: skip
        shown = p.run(*command.split()).both
        assert "[redacted]" in shown and not leaked(p, shown), shown
