"""Attachments, knowledge and memory."""

import contextlib
import json
import sqlite3

from tests.benchmarks.limits.caps import case, expect, lasting
from tests.benchmarks.limits.parts import FOR_EVER, chat, sparse, told
from tests.llm.loopback import Server, http
from tests.support.project import texts
from tests.support.provider import say
from tests.support.redis import redis_server

_EMBEDDERS = f"""
    import random, time

    def scattered(texts):
        with open("lengths.txt", "a") as file:
            file.writelines(f"{{len(text)}}\\n" for text in texts)
        return [list(random.Random(text).randbytes(256)) for text in texts]

    def other(texts):
        return scattered(texts)

    def stuck(texts):
        time.sleep({FOR_EVER})
"""


def remembering(p, embedder="scattered", spec="", **settings):
    p.write("embedders.py", _EMBEDDERS)
    chosen = {"type": embedder} if embedder in ("none", "local") else {"ref": f"embedders.py:{embedder}"}
    p.agent(f"memory: {json.dumps({'type': 'semantic-persistent', 'embedder': chosen, **settings})}\n{spec}")


def store(p, contents):
    p.write("memories.txt", "\n".join(contents))
    expect(p, ("memory", "import", "agent.yaml", "memories.txt"))


def search(p, query="fact", code=0, words=""):
    return expect(p, ("memory", "search", "agent.yaml", query), code, words)


def stored(p, statement):
    with contextlib.closing(sqlite3.connect(p.home / "data/mas/memory/clerk.sqlite")) as database:
        return [row[0] for row in database.execute(statement)]


def write_pdf(p, pages, operators):
    """Every page shares one compressed stream, so the file is small however much it holds."""
    from pypdf import PdfWriter
    from pypdf.generic import DictionaryObject, NameObject, StreamObject

    def dictionary(**fields):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in fields.items()})

    writer, stream = PdfWriter(), StreamObject()
    stream.set_data(operators)
    font = dictionary(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    (first := writer.add_blank_page(300, 300)).replace_contents(stream.flate_encode())
    for sheet in (first, *(writer.add_blank_page(300, 300) for _ in range(pages - 1))):
        sheet.update(dictionary(Contents=first.raw_get("/Contents"), Resources=dictionary(Font=dictionary(F1=font))))
    writer.write(p.root / "a.pdf")


@case
def attachment(p):
    sparse(p, "a.txt")
    chat(p, [], 1, "20 MB", ("--attach", "a.txt"))


@case(cpu=60)
def pdf_text(p):
    write_pdf(p, 2000, b"BT /F1 9 Tf (" + b"word " * 200_000 + b") Tj ET")
    chat(p, [], 1, "10,000,000 characters", ("--attach", "a.pdf"))


@case
def pdf_page(p):
    write_pdf(p, 1, b"BT /F1 9 Tf (a) Tj ET " + b"q Q " * 15_000_000)
    chat(p, [], 1, "5,000,000 bytes", ("--attach", "a.pdf"))


@case(cpu=75)
def pdf_time(p):
    write_pdf(p, 2000, b"BT /F1 9 Tf (a) Tj ET " + b"q Q " * 100_000)
    chat(p, [], 1, "60 s", ("--attach", "a.pdf"))


@case
def embedded_text(p):
    remembering(p)
    store(p, ["tide " * 400_000 + "walrus"])
    assert p.lines("lengths.txt") == ["6000"]
    search(p, "walrus", words="tide")


@case
def embedded_tokens(p):
    remembering(p, "local")
    store(p, ["tide " * count + ending for count in (253, 254) for ending in ("cat", "dog")])
    within, other, beyond, same = stored(p, "select data from vectors order by id")
    assert within != other and beyond == same  # Two of the 256 tokens mark the text's ends.


@case
def embedding_batch(p):
    def vectors(connection):
        asked = server.requests[-1].body["input"]
        connection.sendall(http({"data": [{"embedding": [1, len(text)]} for text in asked]}))

    with Server(vectors, http({"error": "too many inputs"}, 400), *[vectors] * 3) as server:
        p.env["OPENAI_BASE_URL"] = server.url
        p.agent("memory: {type: semantic-persistent, embedder: {type: provider, model: m}}")
        store(p, [f"fact {number}" for number in range(200)])
    assert [len(each.body["input"]) for each in server.requests] == [96, 96, 48, 48, 8]


@case
def keywords(p):
    remembering(p, "none")
    store(p, ["walrus"])
    for before, after, found in ((31, 5000, True), (5000, 31, True), (32, 32, False)):
        words = [*(f"b{n}" for n in range(before)), "walrus", *(f"a{n}" for n in range(after))]
        assert ("walrus" in search(p, " ".join(words))) == found, (before, after)


@case
def memories_recalled(p):
    remembering(p, "none")
    store(p, [f"fact{number} " + "tide " * 20_000 for number in range(50)])
    p.llm.script.append(say("ok"))
    expect(p, ("chat", "agent.yaml", "-q", "tide"))
    recalled = [line for line in texts(p.last, "user")[0].splitlines() if line.startswith("- fact")]
    assert [line.index(" [cut here") - len("- ") for line in recalled] == [4000] * 5


@case
def knowledge_file(p):
    sparse(p, "docs/a.pdf"), sparse(p, "docs/b.txt")
    remembering(p, "none", "knowledge: [{name: docs, paths: [docs]}]")
    for words in ("a.pdf is over the limit of 100 MB", "b.txt is over the limit of 10 MB"):
        expect(p, ("knowledge", "index", "agent.yaml"), 0, words)


@case
def knowledge_passages(p):
    p.write("docs/a.txt", "".join(f"Fact {number}. " for number in range(10_000)))
    remembering(p, "none", "knowledge: [{name: docs, paths: [docs]}]")
    passages = told(p, "search_knowledge", {"query": "fact"}, "Fact").partition("\n\nSources")[0].split("\n\n")
    assert len(passages) == 5 and all(len(each.partition("\n")[2]) <= 2000 for each in passages)


@case(waits=120)
def knowledge_time(p):
    p.write("docs/empty.txt", "")
    remembering(p, "stuck", "knowledge: [{name: docs, paths: [docs]}]")
    with lasting(120):
        told(p, "search_knowledge", {"query": "a"}, "timed out")


@case(waits=120)
def memory_time(p):
    remembering(p, "stuck", "tools: [memory-search]")
    with lasting(120):
        told(p, "memory_store", {"content": "a"}, "timed out")


@case
def memories_reembedded(p):
    remembering(p)
    store(p, [f"fact {number}" for number in range(1000)])
    remembering(p, "other")
    search(p, words="(1000) is embedded again")
    store(p, ["one more"])
    remembering(p)
    search(p, code=1, words="memory reembed")


@case
def exact_in_sqlite(p):
    remembering(p)
    for contents, sketched in (([f"fact {number}" for number in range(2000)], []), (["one more"], [2001])):
        store(p, contents)
        search(p, "fact 7", words="fact 7")
        assert stored(p, "select value from settings where name = 'sketch_rows'") == sketched


@case
def exact_in_redis(p):
    import redis

    with redis_server("--slowlog-log-slower-than", "0") as url, redis.Redis.from_url(url) as client:
        remembering(p, type="redis", url=url)
        for contents, exact in (([f"fact {number}" for number in range(5000)], True), (["one more"], False)):
            store(p, contents)
            client.slowlog_reset()
            search(p, "fact 7", words="fact 7")
            [asked] = [each["command"] for each in client.slowlog_get(128) if each["command"].startswith(b"VSIM")]
            assert asked.endswith(b"TRUTH") == exact
