"""Which memories are put ahead of a message: how many of the wanted ones, and how many others.

usage: python tests/benchmarks/memory_relevance.py [MIN_SCORE...]

The memories and the messages are model-written and model-labelled. The default bar was chosen on them.
"""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path

from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.core.secrets import Secrets
from mas_runtime.memory import open_memory

ASKED_BY = {
    "Has a tabby cat called Miso.": ["What's my pet's name?", "Any tips for keeping my animal calm at the vet?"],
    "Allergic to walnuts.": ["Is there any food I must avoid?", "Can I eat this nut cake?"],
    "Lives in Porto.": ["Which city is my home?", "Where do I live?"],
    "Payroll is run on the last Thursday of the month.": ["When do salaries go out?", "When will I get paid?"],
    "Prefers answers in metric units.": ["Convert 5 miles for me.", "Which units do I like?"],
    "Drives a 2019 Skoda Octavia.": ["What car do I have?", "Which tyres fit my vehicle?"],
    "Works as a nurse on night shifts.": ["What is my job?", "How can I sleep better after work?"],
    "Daughter Ines turns seven in May.": ["When is my child's birthday?", "Suggest a present for my kid."],
    "The staging database is on host db-stg-2.": ["Where does staging keep its data?", "What runs on db-stg-2?"],
    "Is training for a half marathon.": ["Plan my running week.", "What sport do I do?"],
    "The user means the planet by 'Mercury', not the metal.": ["How heavy is Mercury?", "Tell me about Mercury."],
    "Vegetarian since 2015.": ["Do I eat meat?", "Suggest a dinner that fits my diet."],
    "Plays the cello in an amateur quartet.": ["Which instrument do I play?", "Recommend some chamber music."],
    "Refunds over 200 euros need a manager's approval.": ["Can I give this customer their money back?"],
    "Is learning Japanese.": ["Which language am I studying?", "Help me practise kanji."],
}
UNRELATED = [
    "hi",
    "Thanks!",
    "What is 17 times 23?",
    "Who won the 1998 World Cup?",
    "Write a haiku about autumn.",
    "Explain how TCP handshakes work.",
    "What is the capital of Australia?",
    "Summarise the French Revolution.",
    "How do volcanoes form?",
    "Fix the grammar: me and him goes there.",
    "What is the price of gold?",
    "Tell me a joke.",
    "How do I reverse a list in Python?",
    "Why is the sky blue?",
    "Will it rain tomorrow?",
]


async def measure(settings):
    spec = {"description": "Remembers.", "memory": settings, "memory_seed": [{"content": text} for text in ASKED_BY]}
    with tempfile.TemporaryDirectory() as folder:
        agent = {"apiVersion": "mas/v1", "kind": "Agent", "metadata": {"name": "bench"}, "spec": spec}
        Path(folder, "agent.yaml").write_text(json.dumps(agent))
        plan = compile_manifest(Request(folder)).plan
    memory = await open_memory(plan, plan.entry, os.environ, Secrets(), print)
    cases = [(query, wanted) for wanted, queries in ASKED_BY.items() for query in queries]
    recalled = [(await memory.recall(query, None), wanted) for query, wanted in cases]
    intruded = [await memory.recall(query, None) for query in UNRELATED]
    await memory.aclose()
    found = sum(wanted in texts for texts, wanted in recalled)
    others = sum(len(texts) for texts, _ in recalled) - found
    return (
        f"the wanted memory for {found} of {len(cases)} messages, with {others} others; "
        f"some memory for {sum(map(bool, intruded))} of {len(UNRELATED)} unrelated messages"
    )


if __name__ == "__main__":
    for settings in [{"min_score": float(each)} for each in sys.argv[1:]] or [{"type": "semantic"}]:
        print(settings, asyncio.run(measure(settings)))
