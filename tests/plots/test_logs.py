"""Logs as people save them, and the command line."""

import gzip
import json

import pytest

from mas_ctl.plots.json_reader import open_log
from mas_ctl.plots.log_index import LogIndex
from mas_runtime import MasError
from tests.plots.runs import SPARSE, as_log, repeated, saying, svg_texts
from tests.support import in_process
from tests.support.provider import call, say

EVENTS = [{"v": 1, "event": event["event"], **event} for event in saying("café\u2028 €5")]
PLAIN = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in EVENTS)
SAVED = {
    "bom": PLAIN.encode("utf-8-sig"),
    "joined with boms": b"".join(f"{line}\n".encode("utf-8-sig") for line in PLAIN.split("\n")),
    "powershell": PLAIN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": PLAIN.encode("utf-16-be"),
    "old mac": PLAIN.replace("\n", "\r").encode(),
    "blank lines, no last line end": ("\n  " + PLAIN.replace("\n", " \n\n").rstrip()).encode(),
    "jq": "\n".join(json.dumps(event, indent=2) for event in EVENTS).encode(),
    "array": json.dumps(EVENTS, indent=2).encode(),
    "array on one line": json.dumps(EVENTS).encode(),
    "rotated": gzip.compress(PLAIN.encode()),
}


def read(tmp_path, data, session=None):
    path, warnings = tmp_path / "events.jsonl", []
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    with open_log(path) as file:
        log = LogIndex(file, "log", warnings.append)
        return list(log.events(log.session(session))), warnings


def plot(p, *arguments, **options):
    return p.run("plot", *arguments, program="mas-lab", **options)


@pytest.mark.parametrize("form", SAVED)
def test_however_it_was_saved(tmp_path, form):
    assert read(tmp_path, SAVED[form]) == (EVENTS, [])


def test_a_windows_code_page_is_read_with_a_warning(tmp_path):
    events, warnings = read(tmp_path, PLAIN.replace("\u2028", "\\u2028").encode("cp1252"))
    assert events == EVENTS and "log:1: read bytes that are not UTF-8" in warnings[0]


def test_torn_lines_cost_only_themselves(tmp_path):
    lines = [json.dumps(event) for event in EVENTS]
    torn = [
        "{",
        lines[0],
        lines[1][:40] + lines[1],
        "\0\0" + lines[2],
        "7",
        "[" * 50 + '{"a":' * 5000,
        *lines[3:],
        lines[0][:-9],
    ]
    assert read(tmp_path, "\n".join(torn)) == (
        EVENTS,
        ["log:1: skipped what is torn or not an event, here and on 4 more lines (3, 5, 6, 10)."],
    )


def test_the_latest_session_is_the_one_that_worked_last(tmp_path):
    def at(session, second, kind):
        return {"event": kind, "session": session, "timestamp": f"2026-01-01T00:00:0{second}Z"}

    slow, quick = (
        [at("slow", 1, "turn_start"), at("slow", 5, "turn_end")],
        [at("quick", 2, "turn_start"), at("quick", 3, "turn_end")],
    )
    log = as_log(
        [slow[0], *quick, slow[1], at("only opened", 6, "session_start"), at("from an older file", 0, "turn_start")]
    )
    assert read(tmp_path, log)[0] == slow and read(tmp_path, log, "quick")[0] == quick
    with pytest.raises(MasError, match=r"no session 'quik'\. Did you mean 'quick'"):
        read(tmp_path, log, "quik")


def test_runs_without_a_name_end_at_session_end(tmp_path):
    both = SPARSE + SPARSE.replace("512", "343")
    assert read(tmp_path, both)[0][1]["args"] == {"query": "cube root of 343"}
    assert read(tmp_path, both, "unnamed-1")[0] == [json.loads(line) for line in SPARSE.splitlines()]


def test_a_newer_version_is_refused_for_its_session_only(tmp_path):
    log = PLAIN + as_log([{"v": 2, "event": "turn_start", "session": "new"}])
    with pytest.raises(MasError, match=r"version 2, and this mas-lab reads version 1\. Upgrade"):
        read(tmp_path, log)
    assert read(tmp_path, log, EVENTS[0]["session"])[0] == EVENTS


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it is empty"),
        (b"kind: Agent\n", "none of its lines"),
        (b"\x89PNG\0\xff", "none of its lines"),
        (SAVED["rotated"][:-20], "cannot read"),
    ],
)
def test_what_is_no_log(tmp_path, data, cause):
    with pytest.raises(MasError, match=cause):
        read(tmp_path, data)


def test_the_commands(inside):
    p = inside
    assert "`mas-ctl chat` writes" in plot(p, "trajectory", code=1).stderr
    p.with_note()
    in_process.ask(p, say("old"), session="first")
    in_process.ask(p, call("note", {"text": "a"}), say("new"), session="second")
    with open("logs/events.jsonl", "a") as log:
        log.write('{"v":1,"event":"tur')
    done = plot(p, "trajectory", "logs/events.jsonl")
    assert (
        done.stdout
        == "sequenceDiagram\n    actor User\n    participant clerk\n    User->>clerk: hi\n    clerk->>clerk: 🔧 note(a) → noted a\n    clerk-->>User: new\n"
    )
    assert "warning: logs/events.jsonl:17: skipped" in done.stderr and "'second', the latest of 2" in done.stderr
    assert not plot(
        p, "multilevel-trajectory", "logs", "--session", "first", "--level", "agent", "-o", "a/b/c.svg"
    ).stdout
    rows = svg_texts((p.root / "a/b/c.svg").read_bytes())
    assert {"Turn 1 · clerk: hi", "clerk", "100 → 10", "$0.000021"} <= set(rows) and "gpt-4o-mini" not in rows
    assert [line.split()[:4] for line in plot(p, "sessions").stdout.splitlines()[1:]] == [
        ["first", "clerk", "1", "6"],
        ["second", "clerk", "1", "10"],
    ]
    before = (p.root / "logs/events.jsonl").read_bytes()
    assert "the log itself" in plot(p, "trajectory", "-o", "logs/../logs/events.jsonl", code=2).stderr
    assert (p.root / "logs/events.jsonl").read_bytes() == before
    assert "Try .svg" in plot(p, "trajectory", "-o", "a.png", code=2).stderr


def test_some_turns_from_stdin(p):
    log = as_log(repeated([each | {"timestamp": "2026-01-01T00:00:00Z"} for each in saying("x")], 5))
    drawn = plot(p, "trajectory", "-", "--turn", "4-", stdin=log).stdout
    assert [number for number in range(1, 6) if f"Turn {number}" in drawn] == [4, 5]
    assert "no turn 9. It has 5 turns" in plot(p, "trajectory", "-", "--turn", "9", stdin=log, code=1).stderr
