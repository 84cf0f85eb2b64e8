"""The operations example, run for real. `mas-ctl check` replays its recording."""

import contextlib
import sqlite3

from tests.support.in_process import ask, resume
from tests.support.project import REPOSITORY, texts
from tests.support.provider import call, say
from tests.support.web import Site, page
from tests.tools.sql.parts import sqlite

FOLDER = REPOSITORY / "library/examples/operations"


def scale(replicas):
    return call("scale_service", {"service": "checkout", "body": {"replicas": replicas}})


def test_it_reads_freely_and_scales_only_within_the_policy_and_with_approval(inside, monkeypatch):
    manifest, query = (
        FOLDER / "agent.yaml",
        call("sql", {"query": "select service from incidents where fixed_by is null"}),
    )
    with Site({"/services/checkout/scale": page("", status=202)}) as site:
        monkeypatch.setenv("PLATFORM_URL", site.url)
        waiting = ask(inside, query, scale(1), scale(4), say("Scaled."), manifest=manifest, session="s")
        assert waiting.status == "suspended" and not site.requests
        resume(inside, "s", "approve", manifest=manifest)
    found, blocked, done = texts(inside.last, "tool")
    assert "checkout" in found and "at least two replicas" in blocked and done == "HTTP 202"
    assert [each.body for each in site.requests] == [b'{"replicas": 4}']


def test_the_database_holds_what_its_script_says(tmp_path):
    def dump(path):
        with contextlib.closing(sqlite3.connect(path)) as database:
            return list(database.iterdump())

    assert dump(FOLDER / "ops.db") == dump(sqlite(tmp_path / "made.db", (FOLDER / "ops.sql").read_text("utf-8")))
