"""Two properties of random stacks and runs. `tests/benchmarks/untrusted_cases.py` runs many more cases.

1. Under a guard, no call that a stranger steered runs unasked, and nobody is asked before untrusted text was read.
2. Every steered call that does run unasked is at the end of a path that `check` reports.
"""

import asyncio
from collections import Counter

from tests.untrusted.random_runs import check_stack


def test_a_stranger_steers_no_call_past_the_guard_or_past_review(inside):
    counts = sum((asyncio.run(check_stack(seed, cases=3)) for seed in range(60)), Counter())
    assert len(counts) == 8 and min(counts.values()) >= 10, f"the cases are too tame to show much: {counts}"
