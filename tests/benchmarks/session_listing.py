"""Times pages of sessions and approvals from a store with many sessions, on files and on Postgres.

    python -m tests.benchmarks.session_listing [--sessions 100000]

Two real sessions, one finished and one waiting, are copied under other names and 50 users; one in a hundred waits.
Before each page a session is written, as on a server in use. It needs Postgres's `initdb` on PATH.
"""

import argparse
import asyncio
import contextlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from mas_runtime.core.event_json import as_line
from mas_runtime.sessions.file_store import FileStore
from mas_runtime.sessions.postgres_store import PostgresStore
from tests.support.postgres import postgres_server
from tests.support.project import Project
from tests.support.provider import call, say

MAX_MS, ROUNDS, BATCH = 100, 30, 500


def real_sessions(folder):
    with contextlib.closing(Project(folder)) as p:
        p.with_note("governance: {hitl_on_tool: [note]}")
        p.chat(say("ok"), args=("--session", "done", "--user", "USER"))
        p.chat(call("note", {"text": "a"}), args=("--session", "waits", "--user", "USER"), code=5)
        source = FileStore(next(p.home.rglob("done.jsonl")).parent)
        return [source.read("done"), source.read("waits")]


def write(store, samples, numbers):
    with contextlib.ExitStack() as stack:
        for number in numbers:
            header, trace_id, lines = samples[number % 100 == 0]
            lease = stack.enter_context(contextlib.closing(store.open(f"s{number}")))
            lease.create(header)
            lease.append(lines.replace(b"USER", b"user%d" % (number % 50)).replace(trace_id, b"%032x" % number))
        asyncio.run(lease.flush())


def measure(store, samples, count):
    """Prints the times, and returns the slowest kind of page's 95th percentile."""
    for start in range(0, count, BATCH):
        write(store, samples, range(start, min(start + BATCH, count)))
    began = time.perf_counter()
    waiting = store.page({"status": "suspended"}).sessions
    print(f"  the first page (on files it builds the index): {time.perf_counter() - began:.2f} s")
    pages = {
        "all sessions": ({}, None),
        "from the middle": ({}, store.page({}, limit=count // 2).cursor),
        "one user's": ({"user": "user7"}, None),
        "approvals": ({"status": "suspended"}, None),
        "a user's approvals, of which there are none": ({"user": "user7", "status": "suspended"}, None),
        "one approval by id": ({"approval_id": waiting[-1].approval_id}, None),
        "an agent without sessions": ({"agent": "nobody"}, None),
    }
    worst = 0
    for what, (where, cursor) in pages.items():
        times = []
        for _ in range(ROUNDS):
            write(store, samples, [count := count + 1])
            began = time.perf_counter()
            found = store.page({"agent": "clerk"} | where, cursor).sessions
            times.append((time.perf_counter() - began) * 1000)
        worst = max(worst, p95 := statistics.quantiles(times, n=20)[-1])
        print(f"  {what} ({len(found)} rows): median {statistics.median(times):.1f} ms, p95 {p95:.1f} ms")
    return worst


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=100_000)
    count = parser.parse_args().sessions
    with tempfile.TemporaryDirectory() as folder, postgres_server() as url:
        samples = []
        for stored in real_sessions(Path(folder, "project")):
            # Without the Plan, which no page reads, the copies take a tenth of the disk.
            events = [{key: value for key, value in event.items() if key != "plan"} for event in stored.sealed]
            samples.append((stored.header, events[0]["trace_id"].encode(), b"".join(map(as_line, events))))
        worst = 0
        for name, store in {"Files": FileStore(Path(folder, "sessions")), "Postgres": PostgresStore(url)}.items():
            print(f"{name}, {count:,} sessions, load {os.getloadavg()[0]:.1f}")
            worst = max(worst, measure(store, samples, count))
    sys.exit(f"A page took {worst:.0f} ms, and may take {MAX_MS}." if worst > MAX_MS else 0)


if __name__ == "__main__":
    main()
