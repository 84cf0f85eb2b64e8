"""Times starting and searching with many unchanged files.

    python -m tests.benchmarks.knowledge_scale DATA WORK 5000 50000

DATA is as for knowledge_scifact.py. Each file is a title and sentences drawn from its abstracts. So that the index is
built in minutes, a stand-in embedder sums a random vector for each word. It has the default model's 384 dimensions.
"""

import asyncio
import os
import random
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

from tests.benchmarks.knowledge_scifact import (
    KNOWLEDGE,
    MANIFEST,
    open_knowledge,
    read_corpus,
    read_queries,
    time_searches,
    write_once,
)
from tests.support.provider import Provider, say

STAND_IN = """
import functools, zlib
import numpy

@functools.cache
def table():
    return numpy.random.default_rng(0).standard_normal((4096, 384), dtype="float32")

def embed(texts):
    return [table()[[zlib.crc32(word.encode()) % 4096 for word in set(text.lower().split())]].sum(0).tolist() for text in texts]
"""
EMBEDDER = "  memory: {enabled: false, embedder: {ref: 'stand_in.py:embed'}}\n"


def write_project(folder, corpus, count):
    pick, abstracts = random.Random(0), [paper["text"].split(". ") for paper in corpus]
    for n in range(count):
        text = ". ".join(pick.choice(pick.choice(abstracts)) for _ in abstracts[n % len(corpus)])
        write_once(folder / f"docs/{n // 500}/{n}.md", f"# {corpus[n % len(corpus)]['title']}\n\n{text}\n")
    write_once(folder / "stand_in.py", STAND_IN)
    write_once(folder / "with.yaml", MANIFEST + KNOWLEDGE + EMBEDDER)
    write_once(folder / "without.yaml", MANIFEST)


async def index_and_search(folder, queries):
    knowledge, started = open_knowledge(folder / "with.yaml"), time.process_time()
    update = await knowledge.indexer.update()
    print(f"  {update.indexed} indexed in {time.process_time() - started:.0f} CPU s")
    print(f"  a search: {await time_searches(knowledge, queries)}")
    await knowledge.aclose()
    print(f"  the index: {knowledge.indexer.path.stat().st_size / 1e6:.0f} MB")


def chat_seconds(folder, manifest, provider):
    provider.script.append(say("ok"))
    env = os.environ | {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "unused"}
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(["mas-ctl", "chat", manifest, "-q", "hi"], cwd=folder, env=env, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main(data, work, counts):
    corpus, provider = read_corpus(data), Provider()
    for count in counts:
        print(f"{count} files")
        write_project(folder := work / str(count), corpus, count)
        asyncio.run(index_and_search(folder, read_queries(data)))
        for manifest in ("without.yaml", "with.yaml"):
            seconds = statistics.median(chat_seconds(folder, manifest, provider) for _ in range(5))
            print(f"  `chat -q` {manifest[:-5]} knowledge: {seconds:.2f} CPU s")
    provider.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), Path(sys.argv[2]).absolute(), list(map(int, sys.argv[3:])))
