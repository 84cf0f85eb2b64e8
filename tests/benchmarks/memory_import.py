"""Times `mas-ctl memory import` into SQLite under `dedup: hash` and `similarity`, with random 384-dimension vectors.

python -m tests.benchmarks.memory_import 10000 40000
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.knowledge_scifact import MANIFEST

EMBEDDER = """
import numpy

def embed(texts):
    return [numpy.random.default_rng(int(text.split()[-1])).normal(size=384).tolist() for text in texts]
"""


def import_seconds(folder, dedup, count):
    memory = f"  memory: {{path: memory.sqlite, dedup: {dedup}, embedder: {{ref: 'embedder.py:embed'}}}}\n"
    (folder / "agent.yaml").write_text(MANIFEST + memory)
    (folder / "embedder.py").write_text(EMBEDDER)
    facts = "".join(f"Fact {number}\n" for number in range(count)).encode()
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(
        ["mas-ctl", "memory", "import", "agent.yaml"], cwd=folder, input=facts, check=True, capture_output=True
    )
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


if __name__ == "__main__":
    for count in map(int, sys.argv[1:]):
        for dedup in ("hash", "similarity"):
            with tempfile.TemporaryDirectory() as folder:
                print(f"{count} memories, dedup: {dedup}: {import_seconds(Path(folder), dedup, count):.1f} CPU s")
