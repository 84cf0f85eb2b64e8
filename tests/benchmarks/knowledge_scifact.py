"""Scores `search_knowledge` on SciFact, with the default embedder and settings.

    python -m tests.benchmarks.knowledge_scifact DATA WORK

DATA holds BEIR's SciFact as corpus.jsonl.gz (`_id`, `title`, `text`) and queries.jsonl (`text`, and `relevant`, the ids
judged relevant to it). Each abstract becomes a Markdown file in WORK, where the index is kept for the next run.
"""

import asyncio
import gzip
import json
import math
import os
import statistics
import sys
import time
from pathlib import Path

from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.compiler.variables import variables_for
from mas_runtime.knowledge.search import Knowledge

MANIFEST = "apiVersion: mas/v1\nkind: Agent\nmetadata: {name: reader}\nspec:\n  description: Reads.\n"
KNOWLEDGE = "  knowledge: [{name: papers, paths: [docs]}]\n"


def read_corpus(data):
    return [json.loads(line) for line in gzip.decompress((data / "corpus.jsonl.gz").read_bytes()).splitlines()]


def read_queries(data):
    return [json.loads(line) for line in (data / "queries.jsonl").read_bytes().splitlines()]


def write_once(path, text):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


def open_knowledge(manifest):
    # The index goes beside the documents, and the embedding model stays where it is.
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(manifest.parent / "cache")
    plan = compile_manifest(Request(manifest)).plan
    env, secrets, _ = variables_for(plan)
    return Knowledge(plan, plan.entry, env, secrets, print)


async def time_searches(knowledge, queries):
    times = []
    for query in queries:
        started = time.process_time()
        await knowledge.search(query["text"])
        times.append((time.process_time() - started) * 1000)
    return f"median {statistics.median(times):.1f}, p95 {statistics.quantiles(times, n=20)[-1]:.1f} CPU ms"


def ndcg(ranked, relevant):
    gain = sum(1 / math.log2(rank + 2) for rank, each in enumerate(ranked) if each in relevant)
    return gain / sum(1 / math.log2(rank + 2) for rank in range(min(len(relevant), 10)))


async def score(manifest, queries):
    knowledge, started = open_knowledge(manifest), time.process_time()
    update = await knowledge.indexer.update()
    print(f"{manifest.stem}: {update.indexed} indexed in {time.process_time() - started:.0f} CPU s")
    gains, recalls = [], []
    for query in queries:
        # A file ranks where its best passage does.
        ranked = list(dict.fromkeys(Path(each.source).stem for each in await knowledge.search(query["text"], 50)))[:10]
        gains.append(ndcg(ranked, query["relevant"]))
        recalls.append(len(set(ranked) & set(query["relevant"])) / len(query["relevant"]))
    error = statistics.stdev(gains) / math.sqrt(len(gains))
    print(
        f"  nDCG@10 {statistics.fmean(gains):.4f} (standard error {error:.3f}), recall@10 {statistics.fmean(recalls):.3f}"
    )
    print(f"  a search: {await time_searches(knowledge, queries)}")
    await knowledge.aclose()


def main(data, work):
    for paper in read_corpus(data):
        write_once(work / "docs" / f"{paper['_id']}.md", f"# {paper['title']}\n\n{paper['text']}\n")
    write_once(work / "hybrid.yaml", MANIFEST + KNOWLEDGE)
    write_once(work / "keywords.yaml", MANIFEST + KNOWLEDGE + "  memory: {enabled: false, embedder: {type: none}}\n")
    for name in ("hybrid.yaml", "keywords.yaml"):
        asyncio.run(score(work / name, read_queries(data)))


if __name__ == "__main__":
    main(*(Path(each).absolute() for each in sys.argv[1:3]))
