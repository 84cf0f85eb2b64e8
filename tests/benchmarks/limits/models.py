"""What a model's server may send, and how long it may take."""

import json
import os

from tests.benchmarks.limits.caps import case, lasting
from tests.benchmarks.limits.parts import FOR_EVER, OPEN_HEAD, chat, endless, nested
from tests.llm.loopback import Server, chunk, completion, events, http, stream
from tests.support.provider import Reply, error, say

# The limits are the runtime's own, so llama.cpp is replaced by a module that points to the scripted endpoint.
_LLAMA = """
    from types import SimpleNamespace as Fields

    def CommonParams():
        return Fields(model=Fields(), cpuparams=Fields(), cpuparams_batch=Fields())

    def Server(params):
        return Fields(listening_address={address!r})
"""
_EMBEDDED = ("--infra-ref", "standard:embedded")


def embed(p, address):
    p.write("stand-in/xllamacpp.py", _LLAMA.format(address=address))
    p.write("model.gguf", "GGUF")
    path = os.pathsep.join(filter(None, (str(p.root / "stand-in"), p.env.get("PYTHONPATH"))))
    p.env |= {"PYTHONPATH": path, "MAS_EMBEDDED_MODEL": "model.gguf"}


def answered(p, reply, code, words):
    with Server(reply) as server:
        p.env["OPENAI_BASE_URL"] = server.url
        chat(p, [], code, words)


@case(waits=600)
def reply_time(p):
    with lasting(600):
        chat(p, [say("late", delay=FOR_EVER), say("again")], 0, "again")


@case(waits=600)
def stream_time(p):
    start = OPEN_HEAD + f"\r\n{events(chunk('Half'))}".encode()
    with Server(start, http(completion("again"))) as server, lasting(600):
        p.env["OPENAI_BASE_URL"] = server.url
        chat(p, [], 0, "again", ("--stream",))


@case(waits=1800)
def embedded_time(p):
    with Server(http({}), []) as server, lasting(1800):
        embed(p, f"http://{server.address}")
        chat(p, [], 3, "1800", _EMBEDDED)


@case
def embedded_reply(p):
    with Server(http({}), http(completion("Half a", "length"))) as server:
        embed(p, f"http://{server.address}")
        assert "warning" in chat(p, [], 0, "max_tokens", _EMBEDDED)
    assert server.requests[-1].body["max_tokens"] == 1024


@case
def retries(p):
    chat(p, [error(503, "busy", headers={"Retry-After": "0"})] * 4, 3, "4 attempts")
    chat(p, [error(429, "busy", headers={"Retry-After": "121"})], 3, "121 seconds")
    assert 90 < chat(p, [error(400, "wrong " * 1_000_000)], 3).count("wrong") <= 100


@case(cpu=30)
def reply_size(p):
    for start, piece in (
        (b'{"choices": "', b"a"),
        (b"data: ", b"a"),
        (b"", b"data: a\n"),
        (b"", events(chunk("ab " * 300)).encode()),
        (b"", events(chunk({"reasoning_details": [{}] * 300})).encode()),
    ):
        answered(p, endless(OPEN_HEAD + b"\r\n" + start, piece), 3, "10 MB")
    answered(p, http(completion("ab " * 3_300_000 + "fits")), 0, "fits")
    answered(p, http(json.dumps(completion("fits", x=[{}] * 3_300_000), separators=(",", ":"))), 0, "fits")


@case
def stream_size(p):
    answered(p, endless(OPEN_HEAD + b"\r\n", b": " + b"a" * 1000 + b"\n\n"), 3, "128 MB")
    answered(p, stream(*[chunk("word ") | {"padding": "a" * 200}] * 400_000, chunk("fits", "stop")), 0, "fits")


@case
def embeddings_size(p):
    with Server(endless(OPEN_HEAD + b'\r\n{"data": [', b"0.1,"), http(completion("answered"))) as server:
        p.env["OPENAI_BASE_URL"] = server.url
        p.agent("memory: {type: semantic, embedder: {type: provider, model: e}}\nmemory_seed: [{content: A fact.}]")
        chat(p, [], 0, "16 MB")


@case
def reply_head(p):
    chunked = OPEN_HEAD + b"Transfer-Encoding: chunked\r\n\r\n"
    for start, piece in (
        (b"HTTP/1.1 200 ", b"a"),
        (OPEN_HEAD + b"X-Long: ", b"a"),
        (OPEN_HEAD, b"X-Many: a\r\n"),
        (b"", b"HTTP/1.1 100 Continue\r\n\r\n"),
        (chunked + b"1\r\n{\r\n0\r\n", b"X-Trailer: a\r\n"),
    ):
        answered(p, endless(start, piece), 3, "64 KB")
    answered(p, http(completion("fits"), x_long="a" * 60_000), 0, "fits")


@case
def reply_depth(p):
    chat(p, [Reply(body=f'{{"choices": [{{"message": {{"content": {nested(900)}}}}}]}}')], 3, "100 levels")
