"""`dedup: similarity` compares a large batch all at once, with the results of saving each memory by itself."""

import random

import pytest

from mas_runtime.memory import MemoryRecord

pytestmark = pytest.mark.anyio


async def test_a_batch_finds_the_duplicates_that_single_saves_find(opened):
    pick = random.Random(1)
    words = ["walks", "beagle", "park", "near", "home", "green", "maps", "coffee", "daily", "never"]
    records = [
        MemoryRecord(
            " ".join(pick.sample(words, 4)) + pick.choice(["", "", " 7", " 8"]),
            doc_id=pick.choice(["", "", "", "", "", "a", "b"]),
            **pick.choice([{"user": "ana"}, {"user": "bo"}, {"shared": True}]),
        )
        for _ in range(240)
    ]
    outcomes = []
    for size in (1, 80):
        async with opened(dedup="similarity", path=f"{size}.sqlite") as memory:
            saved = [each for at in range(0, 240, size) for each in await memory.save_all(records[at : at + size])]
            outcomes.append([each.status for each in saved])
    assert outcomes[0] == outcomes[1] and outcomes[0].count("duplicate") > 10 and "replaced" in outcomes[0]
