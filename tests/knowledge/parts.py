"""A project with documents, and an embedder whose every cosine is known and whose every text is logged."""

import asyncio
import contextlib

from mas_runtime.compiler.variables import variables_for
from mas_runtime.knowledge.search import Knowledge
from tests.compiler.helpers import compiled

# The sample index names its embedder by the hash of this text, so it must not change.
EMBEDDER = '''
    import os, re, time, zlib

    def embed(texts):
        """Each word lights one number. `guaranteed` and `warranty` mean the same."""
        while "stall" in " ".join(texts) and os.path.exists("stall"):
            open("stalled", "w").close()
            time.sleep(0.02)
        with open("embedded.txt", "a", encoding="utf-8") as log:
            log.writelines(" ".join(text.split()) + "\\n" for text in texts if text != "example")
        vectors = [[0.0] * 256 for _ in texts]
        for vector, text in zip(vectors, texts):
            for word in re.findall(r"[a-z]{4,}", text.lower().replace("guaranteed", "warranty")):
                vector[zlib.crc32(word.encode()) % 256] += 1
        return vectors
'''
KETTLE = "# Kettle\n\n## Warranty\n\nCovered for 24 months.\n\n## Descaling\n\nBoil vinegar once a month.\n"
TOASTER = "# Toaster\n\nEmpty the crumb tray every week.\n"
MANUALS = "{name: manuals, description: Product manuals., paths: [docs/]}"


def agent(p, *entries, embedder="{ref: 'embedder.py:embed'}", spec="", **options):
    """`knowledge` is on line 9."""
    p.write("embedder.py", EMBEDDER)
    memory = f"memory: {{enabled: false, embedder: {embedder}}}"
    p.agent(f"knowledge: [{', '.join(entries or [MANUALS])}]\n{memory}\n{spec}", **options)


def shop(p, *entries, **options):
    p.write("docs/kettle.md", KETTLE)
    p.write("docs/toaster.md", TOASTER)
    agent(p, *entries, **options)


def opened(*overlays, warn=print, **flags):
    plan = compiled(*overlays, **flags).plan
    env, secrets, _ = variables_for(plan)
    return contextlib.aclosing(Knowledge(plan, plan.entry, env, secrets, warn))


def update(*overlays, **flags):
    async def run():
        async with opened(*overlays, **flags) as knowledge:
            return await knowledge.indexer.update()

    return asyncio.run(run())


def search(query, *overlays, top_k=None, **flags):
    async def run():
        async with opened(*overlays, **flags) as knowledge:
            await knowledge.update_at_start()
            return await knowledge.search(query, top_k)

    return asyncio.run(run())


def sources(query, *overlays, **flags):
    return sorted({each.source for each in search(query, *overlays, top_k=100, **flags)})


def embedded(p):
    """The texts that were embedded since the last call."""
    lines = p.lines("embedded.txt")
    p.write("embedded.txt", "")
    return lines
