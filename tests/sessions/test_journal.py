import json
import os
import resource
import shutil
import time

import pytest

from mas_runtime import SetupError
from tests.support.in_process import ask, resume
from tests.support.project import KEY, REPOSITORY, texts
from tests.support.provider import call, error, say

GOVERNED = "governance: {hitl_on_tool: true}"


def journals(p):
    return sorted((p.home / "state/mas/sessions").glob("*/*.jsonl"))


def test_it_is_private_and_grows_linearly(inside):
    def page(n: int) -> str:
        return f"{n} " + "x" * 4096

    inside.agent("design_pattern: {params: {max_steps: 201}}")
    ask(inside, *[call("page", {"n": n}) for n in range(200)], say("ok"), tools=[page])
    [path] = journals(inside)
    assert 200 * 4096 < path.stat().st_size < 2_000_000 and path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("tail", [b'{"event": "tur', b"\0" * 40, b'{"event": "tur\0\0\n'])
def test_a_torn_last_line_is_dropped(inside, tail):
    inside.agent()
    ask(inside, say("one"), query="first", session="s")
    with journals(inside)[0].open("ab") as file:
        file.write(tail)
    for query in ("second", "third"):
        ask(inside, say("ok"), query=query, session="s")
    assert texts(inside.last, "user") == ["first", "second", "third"]


@pytest.mark.parametrize(
    "old, new, said",
    [
        (b'"journal":1', b'"journal":2', "format 2.*Upgrade"),
        (b'"event":"turn_start"', b"garbage", r"s\.jsonl:3.*damaged"),
    ],
)
def test_a_newer_or_damaged_journal_is_refused_and_left_alone(inside, old, new, said):
    inside.agent()
    ask(inside, say("one"), session="s")
    [path] = journals(inside)
    path.write_bytes(changed := path.read_bytes().replace(old, new))
    with pytest.raises(SetupError, match=said):
        ask(inside, session="s")
    assert path.read_bytes() == changed


def test_a_full_disk_stops_the_run_before_an_unrecorded_write(p):
    p.with_note()
    p.write("flavours/local.yaml", "spec: {telemetry: {backend: none}}")
    p.chat(say("one"), args=("--session", "s"))
    room = journals(p)[0].stat().st_size + 12_000
    p.llm.script += [call("note", {"text": "x" * 8000}), say("two")]
    child = p.start(
        "chat",
        "agent.yaml",
        "-q",
        "go",
        "--session",
        "s",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert "mas-ctl resume s" in child.communicate(timeout=60)[1] and child.returncode == 3 and p.lines() == []
    assert p.run("resume", "s").stdout == "two\n" and len(p.lines()) == 1 and len(p.llm.requests) == 3


def test_a_secret_is_not_stored_and_still_reaches_the_resumed_tool(inside):
    inside.with_note(GOVERNED)
    waiting = ask(inside, call("note", {"text": KEY}), say("ok"), query=f"use {KEY}", session="s")
    assert waiting.pending[0]["args"] == {"text": "[redacted]"}
    assert inside.run("resume", "s", "--approve").stdout == "ok\n"
    assert inside.lines() == [KEY] and KEY.encode() not in inside.stored()


def test_without_trace_content_only_a_suspended_turn_is_journalled(inside):
    inside.with_note(GOVERNED)
    inside.write("flavours/local.yaml", "spec: {observability: {trace_content: false}}")
    ask(inside, say("ok"))
    assert journals(inside) == []
    waiting = ask(inside, call("note", {"text": "marzipan"}), say("ok"))
    assert resume(inside, waiting.session, "approve").answer == "ok" and "marzipan" not in json.dumps(inside.events())


def test_a_failed_turn_resumes_with_the_plan_that_it_began_with(p):
    p.with_note()
    p.chat(
        call("note", {"text": "a"}),
        error(400, "not now"),
        say("ok"),
        args=("--session", "s", "--set", "tone=Dry."),
        code=3,
    )
    p.write("agent.yaml", "broken: [")
    assert p.run("resume", "s").stdout == "ok\n" and p.lines() == ["a"] and "Dry." in json.dumps(p.last)


def test_old_unnamed_sessions_are_pruned_unless_they_wait(inside):
    inside.with_note(GOVERNED)
    gone, waiting = ask(inside, say("ok")).session, ask(inside, call("note", {"text": "a"})).session
    ask(inside, say("ok"), session="named")
    for path in journals(inside)[0].parent.iterdir():
        os.utime(path, (time.time() - 31 * 86400,) * 2)
    fresh = ask(inside, say("ok")).session
    assert {path.stem for path in journals(inside)} == {waiting, "named", fresh} and gone != fresh


@pytest.mark.parametrize("name", ["../up", "a/b", "Übung 1", ".hidden", "con:1"])
def test_any_printable_name_stays_in_the_folder(inside, name):
    inside.agent()
    for session in (name, name.upper()):
        ask(inside, say("ok"), session=session)
    assert len(journals(inside)) == 2 and texts(inside.last, "user") == ["hi"]


def test_the_journal_of_format_1_still_resumes(p):
    p.with_note()
    p.chat(say("ok"), args=("--session", "s"))
    [path] = journals(p)
    shutil.copy(REPOSITORY / "tests/samples/journal-1.jsonl", path)
    path.write_text(path.read_text().replace("/project", str(p.root)))
    p.llm.script.append(say("done"))
    assert p.run("resume", "s", "--approve").stdout == "done\n"
    assert p.lines() == ["a"] and texts(p.last, "user") == ["first", "second"]


def test_a_turn_resumes_in_its_folder_even_if_a_password_is_part_of_the_path(p):
    p.env["DB_PASSWORD"] = p.root.parent.name
    p.with_note("governance: {hitl_on_tool: true}")
    p.chat(call("note", {"text": "a"}), say("ok"), args=("--session", "s"), code=5)
    assert p.run("resume", "s", "--approve").both == "ok\n"
