"""Searches a large SQLite memory, and compares time and results with a plain sqlite-vec float scan.

usage: python -m tests.benchmarks.memory_search FOLDER [--count 100000] [--texts FILE]

FOLDER keeps the texts, their vectors and both databases for the next run: embedding takes minutes. FILE has a text a
line; by default the texts are sentences from the installed Python code. The 200 queries are texts that are not stored.
Times are medians of CPU time.
"""

import argparse
import asyncio
import multiprocessing
import os
import resource
import statistics
import sys
import time
from pathlib import Path

import apsw
import sqlite_vec

from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.core.secrets import Secrets
from mas_runtime.memory import MemoryRecord, open_memory
from mas_runtime.memory.embedding.local import DEFAULT_MODEL, model_from_hub
from mas_runtime.memory.embedding.vectors import Vector
from mas_runtime.memory.ranking import ranked
from mas_runtime.memory.records import visible_to
from mas_runtime.memory.saving import put_all
from mas_runtime.memory.sqlite_store import SqliteStore
from mas_runtime.memory.store import SearchScope
from mas_runtime.spec.resources import MemorySpec
from tests.benchmarks.memory_corpus import sentences

QUERIES, K, SIZE = 200, 10, 384
AGENT = """\
apiVersion: mas/v1
kind: Agent
metadata: {name: bench}
spec:
  description: Remembers a lot.
  memory: {type: semantic-persistent, path: memory.sqlite}
"""


def connect(path):
    database = apsw.Connection(str(path))
    database.enable_load_extension(True)
    sqlite_vec.load(database)
    return database


def vectors_from(folder, start, stop):
    with (folder / "vectors.f32").open("rb") as file:
        file.seek(start * SIZE * 4)
        for _ in range(start, stop):
            yield file.read(SIZE * 4)


def prepare(folder, count, given):
    if not (folder / "texts.txt").exists():
        texts = list(dict.fromkeys(given.read_text().splitlines())) if given else sentences(count + QUERIES)
        (folder / "texts.txt").write_text("\n".join(texts[: count + QUERIES]))
    texts = (folder / "texts.txt").read_text().split("\n")
    model = model_from_hub(DEFAULT_MODEL, os.environ, print)
    with (folder / "vectors.f32").open("ab") as file:
        for start in range(file.tell() // (SIZE * 4), len(texts), 2000):
            file.write(b"".join(model.embed(texts[start : start + 2000])))
            print(f"embedded {min(start + 2000, len(texts))} of {len(texts)}", file=sys.stderr)
    stored, space = texts[:-QUERIES], f"{model.identity}:{SIZE}"
    if not (folder / "memory.sqlite").exists():
        store, started = SqliteStore(folder / "memory.sqlite"), time.process_time()
        for start in range(0, len(stored), 256):
            with store.transaction(write=True):
                store.set_setting("space", space)
                for text, data in zip(
                    stored[start : start + 256], vectors_from(folder, start, start + 256), strict=False
                ):
                    put_all(store, [MemoryRecord(text)], [Vector(space, data)], MemorySpec())
        store.close()
        print(f"storing, without embedding: {time.process_time() - started:.0f} s")
    if not (folder / "plain.sqlite").exists():
        with connect(folder / "plain.sqlite") as plain:
            plain.execute(f"create virtual table plain using vec0 (vector float[{SIZE}])")
            rows = enumerate(vectors_from(folder, 0, len(stored)))
            plain.executemany("insert into plain (rowid, vector) values (?, ?)", rows)
    (folder / "agent.yaml").write_text(AGENT)


async def as_an_agent(folder, queries):
    memory = await open_memory(plan := compile_manifest(Request(folder)).plan, plan.entry, os.environ, Secrets(), print)
    await memory.search("Loads the model.")
    times = []
    for query in queries:
        started = time.process_time()
        await memory.search(query, top_k=K)
        times.append(time.process_time() - started)
    await memory.aclose()
    return statistics.median(times)


def compare(folder, texts):
    store, scope = SqliteStore(folder / "memory.sqlite"), SearchScope(visible_to(None))
    plain, mapped = connect(folder / "plain.sqlite"), connect(folder / "plain.sqlite")
    mapped.pragma("mmap_size", 2**31)
    scan = f"select rowid from plain where vector match ? and k = {K}"
    ways = {
        "plain scan": lambda _, vector: [texts[row] for (row,) in plain.execute(scan, (vector.data,))],
        "plain scan, memory-mapped": lambda _, vector: mapped.execute(scan, (vector.data,)).fetchall(),
        "ours, by meaning": lambda _, vector: [hit.record.content for hit in store.nearest(vector, scope, K)],
        "ours, hybrid": lambda query, vector: ranked(store, query, vector, scope, K),
    }
    times, recalls = {name: [] for name in ways}, []
    for query, data in zip(texts[-QUERIES:], vectors_from(folder, len(texts) - QUERIES, len(texts)), strict=True):
        results = {}
        for name, way in ways.items():
            started = time.process_time()
            with store.transaction(write=False):
                results[name] = way(query, Vector("", data))
            times[name].append(time.process_time() - started)
        recalls.append(len(set(results["plain scan"]) & set(results["ours, by meaning"])) / K)
    return {name: statistics.median(each) for name, each in times.items()}, statistics.mean(recalls)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--texts", type=Path)
    options = parser.parse_args()
    folder = options.folder
    folder.mkdir(parents=True, exist_ok=True)
    # In another process, so that the peak below is that of searching.
    child = multiprocessing.get_context("spawn").Process(target=prepare, args=(folder, options.count, options.texts))
    child.start()
    child.join()
    if child.exitcode:
        sys.exit(1)
    texts = (folder / "texts.txt").read_text().split("\n")
    whole = asyncio.run(as_an_agent(folder, texts[-QUERIES:]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    times, recall = compare(folder, texts)
    print(f"{len(texts) - QUERIES} memories, {QUERIES} queries")
    for name, seconds in (times | {"ours, hybrid, with embedding the query": whole}).items():
        print(f"{name:<40}{seconds * 1000:6.1f} ms{seconds / times['plain scan']:6.2f} of the plain scan")
    print(f"recall@{K} by meaning, against the plain scan: {recall:.3f}")
    print(f"peak RAM with the model: {peak:.0f} MB; file: {(folder / 'memory.sqlite').stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
