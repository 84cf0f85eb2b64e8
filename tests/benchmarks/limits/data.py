"""The sql tool, and OpenAPI operations."""

import json

from tests.benchmarks.limits.caps import case, expect, lasting
from tests.benchmarks.limits.parts import chat, nested, sparse, told
from tests.support.project import offered
from tests.support.provider import say
from tests.support.web import Site, page, redirect
from tests.tools.openapi.parts import document, operation, with_api
from tests.tools.sql.parts import sqlite

ENDLESS = "with recursive n(i) as (select 1 union all select i + 1 from n) select {} from n"


def with_database(p):
    sqlite(p.root / "ops.db")
    p.agent("tools: [{name: sql, params: {path: ops.db}}]")


@case
def sql_result(p):
    with_database(p)
    assert "[200]\nThese" in told(p, "sql", {"query": ENDLESS.format("i")}, "the first 200 rows")
    told(p, "sql", {"query": "select hex(zeroblob(4000000))"}, "cut; 8,000,002 characters")
    told(p, "sql", {"query": "select zeroblob(900000000)"}, "10 MB")


@case(waits=30, cpu=45)
def sql_time(p):
    with_database(p)
    with lasting(30):
        told(p, "sql", {"query": ENDLESS.format("count(*)")}, "timed out after 30 s")


@case
def openapi_document(p):
    deep = operation("deep", body={"enum": json.loads(nested(101))})
    document(p, {"/a": {"post": deep, "get": operation("wordy", summary="x" * 5000)}})
    with_api(p, "https://ops.example")
    chat(p, [say("ok")], words="100 levels")
    assert offered(p.last) == ["wordy"] and len(p.last["tools"][0]["function"]["description"]) == 1024
    sparse(p, "openapi.json")
    expect(p, ("validate", "agent.yaml"), 1, "50 MB")


@case
def openapi_reply(p):
    with Site({"/services/huge": page(b"x" * (50 << 20)), "/services/loop": redirect("loop")}) as site:
        document(p)
        with_api(p, site.url)
        told(p, "get_service", {"service": "huge"}, "10 MB")
        told(p, "get_service", {"service": "loop"}, "more than 5 times")
