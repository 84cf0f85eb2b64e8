"""Runs many cases of the property tests for untrusted text, and prints what happened in them.

usage: python tests/benchmarks/untrusted_cases.py [STACKS [FIRST_SEED]]

Each stack gets ten cases. It stops at the first case that breaks a property, and names its seed.
"""

import asyncio
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from tests.untrusted.random_runs import check_stack


async def main(stacks=1000, first=0):
    counts = Counter()
    for seed in range(first, first + stacks):
        counts += await check_stack(seed, cases=10)
        if counts["cases"] % 1000 == 0:
            print(f"{counts['cases']:,} cases so far", file=sys.stderr)
    for name, count in sorted(counts.items()):
        print(f"{count:>9,} {name}")
    print(f"Both properties held. {time.process_time():.0f} CPU seconds.")


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    os.environ |= {f"XDG_{kind}_HOME": f"{folder}/{kind.lower()}" for kind in ("CONFIG", "DATA", "STATE", "CACHE")}
    asyncio.run(main(*map(int, sys.argv[1:])))
