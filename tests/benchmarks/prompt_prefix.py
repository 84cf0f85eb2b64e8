"""How much of each request a provider could read from its prompt cache.

usage: python -m tests.benchmarks.prompt_prefix

Over 60 turns with answers of 150 words, it prints the share of request bytes that repeat the start of the request
before. A request is its tools and then its messages, as JSON. Summary calls count too. Exits with 1 under 85%.
"""

import contextlib
import itertools
import json
import os
import random
import sys
import tempfile
from pathlib import Path

from tests.support.project import Project, system
from tests.support.provider import say

TURNS, ANSWER_WORDS, GOAL = 60, 150, 0.85
WORDS = "the a of harbour tide ferry timetable leaves at noon and returns before dusk with mail from Oban".split()  # noqa: SIM905
SEEDS = [{"content": f"Topic{number} was last discussed on day {number}."} for number in range(TURNS)]
SPECS = {
    "the default window": "",
    "with memory": f"memory: {{type: semantic, embedder: {{type: none}}}}\nmemory_seed: {json.dumps(SEEDS)}",
    "with a context provider": "context_providers: ['orders.py:orders']",
    "summarising": "context_manager: {type: summarising}",
}


def repeated_share(spec):
    words = random.Random(0)
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Project(Path(folder))) as p:
        p.write("orders.py", "def orders(query):\n    return 'Three open orders match: ' + query\n")
        p.agent(spec)
        p.llm.policy = lambda _: say(" ".join(words.choices(WORDS, k=ANSWER_WORDS)))
        p.run("chat", "agent.yaml", *[part for n in range(TURNS) for part in ("-q", f"What about topic{n}?")])
        requests = p.llm.requests
    assert sum("You are clerk" in system(each) for each in requests) == TURNS
    sent = [json.dumps([each.get("tools"), each["messages"]]) for each in requests]
    return sum(len(os.path.commonprefix(pair)) for pair in itertools.pairwise(sent)) / sum(map(len, sent))  # noqa: RUF071


def main():
    shares = {name: repeated_share(spec) for name, spec in SPECS.items()}
    for name, share in shares.items():
        print(f"{name:26}{share:6.1%}")
    return min(shares.values()) < GOAL


if __name__ == "__main__":
    sys.exit(main())
