"""Memory and discovery as the model meets them."""

import asyncio
import json

import pytest

from mas_runtime import Agent, MasError
from tests.support.project import NOTE, offered, texts
from tests.support.provider import call, calls, say, tool_call

pytestmark = pytest.mark.anyio
BY_KEYWORD = "memory: {type: semantic, dedup: none, embedder: {type: none}}\n"
TOOLS = '''
    def {name}() -> str:
        """{description}"""
        return "ran {name}"
'''
SHELF = {
    "air_index": "Gives the air quality forecast for a town.",
    "bookTable": "Reserves seats at a restaurant.",
    "fx": "Converts an amount between currencies.",
    "rhyme": "Finds words that rhyme.",
}


def results(p):
    return [json.loads(text) if text.startswith("{") else text for text in texts(p.last, "tool")]


async def test_the_three_tools_work_for_the_user_of_the_turn(inside):
    inside.agent("memory: {categories: [home, work]}\ntools: [memory-search]")
    async with Agent.load("agent.yaml") as agent:
        inside.llm.script += [
            call("memory_store", {"content": "Owns a beagle.", "source": "chat", "category": "home"}),
            say("ok"),
        ]
        await agent.run("Remember my dog.", user="u1")
        doc_id = results(inside)[0]["doc_id"]
        asks = [
            ("memory_search", {"query": "pets"}),
            ("memory_search", {"query": "pets", "category": "work"}),
            ("memory_get", {"doc_id": doc_id}),
        ]
        shown = {"doc_id": doc_id, "content": "Owns a beagle.", "source": "chat", "category": "home"}
        inside.llm.script += [calls(*[tool_call(*ask) for ask in asks]), say("ok")] * 2
        await agent.run("Which pet do I have?", user="u1")
        assert results(inside) == [{"results": [shown]}, {"results": []}, shown]
        assert "Owns a beagle." in texts(inside.last, "user")[-1]
        await agent.run("Which pet do I have?", user="u2")
        assert "beagle" not in json.dumps(inside.last) and "no memory with this doc_id" in results(inside)[2]


async def test_bad_input_to_the_api_is_named(inside):
    inside.agent("memory: {categories: [home], embedder: {type: none}}")
    async with Agent.load("agent.yaml") as agent:
        for attempt, cause in (
            (agent.memory.save("  "), "needs content"),
            (agent.memory.save(["a"]), "must be text, not list"),
            (agent.memory.save("a", user=["ana"]), "user must be text"),
            (agent.memory.save("a", category="hmoe"), "Did you mean 'home'"),
            (agent.memory.save("a", metadata={"when": object()}), "JSON values only"),
            (agent.memory.search("a", top_k=0), "top_k"),
        ):
            with pytest.raises(MasError, match=cause):
                await attempt


def test_an_in_process_memory_serves_one_event_loop_after_another(inside):
    inside.agent(BY_KEYWORD)
    agent = Agent.load("agent.yaml")

    async def save_many():
        await asyncio.gather(*(agent.memory.save("Plays chess.") for _ in range(5)))
        return len(await agent.memory.search("chess", top_k=99))

    assert [asyncio.run(save_many()) for _ in range(2)] == [5, 10]
    asyncio.run(agent.aclose())


def test_resume_rebuilds_an_in_process_memory_with_the_same_ids(p):
    p.write("tools/note.py", NOTE)
    p.agent(BY_KEYWORD + "tools: [memory-search, note]\ngovernance: {hitl_on_tool: [note]}")
    stores = [call("memory_store", {"content": "Plays chess."}) for _ in range(2)]
    p.chat(*stores, call("note", {"text": "a"}), args=("--session", "s", "--user", "u1"), code=5)
    ids = [result["doc_id"] for result in results(p)]
    p.llm.script += [call("memory_search", {"query": "chess"}), call("memory_get", {"doc_id": ids[1]}), say("ok")]
    p.run("resume", "s", "--approve")
    assert [each["doc_id"] for each in results(p)[-2]["results"]] == ids and results(p)[-1]["content"] == "Plays chess."


async def test_continuing_a_session_in_one_process_stores_nothing_twice(inside):
    inside.agent(BY_KEYWORD + "tools: [memory-search]")
    inside.llm.script += [call("memory_store", {"content": "Plays chess."}), say("ok"), say("ok")]
    async with Agent.load("agent.yaml") as agent:
        for query in ("Remember.", "Again."):
            await agent.run(query, session="s")
        assert len(await agent.memory.search("chess")) == 1


def test_replay_neither_reads_nor_writes_the_store(p):
    p.agent(
        "memory: {type: semantic-persistent, embedder: {type: none}}\ntools: [memory-search]\nmemory_seed: [{content: Plays chess.}]"
    )
    p.chat(
        call("memory_store", {"content": "Rated 1800 at chess."}),
        say("ok"),
        query="chess?",
        args=("--record", "r.jsonl"),
    )
    assert "Plays chess." in texts(p.last, "user")[-1]
    store = p.home / "data/mas/memory/clerk.sqlite"
    store.unlink()
    p.run("replay", "r.jsonl")
    assert not store.exists()


def shelve(p, spec=""):
    for name, description in SHELF.items():
        p.write(f"tools/{name}.py", TOOLS.format(name=name, description=description))
    p.agent(f"tool_registry: {json.dumps(list(SHELF))}\n{spec}")


async def discovered(p, **arguments):
    p.llm.script += [call("discover_tools", arguments), say("ok")]
    async with Agent.load("agent.yaml") as agent:
        await agent.run("hi")
    return [name for name in offered(p.last) if name != "discover_tools"]


async def test_tools_are_found_by_meaning_or_by_name_and_their_vectors_are_kept(inside):
    shelve(inside)
    assert await discovered(inside, query="smog levels tomorrow", top_k=1) == ["air_index"]
    assert offered(inside.llm.requests[0]) == ["discover_tools"]
    (kept,) = (inside.home / "cache/mas/tool-vectors").iterdir()
    made = kept.stat().st_ino
    assert await discovered(inside, query="dollars to yen", top_k=1) == ["fx"] and kept.stat().st_ino == made
    kept.write_bytes(b"torn")
    assert await discovered(inside, query="Air-Index", top_k=1) == ["air_index"]
    assert len(await discovered(inside, query="anything")) == len(SHELF)


async def test_without_an_embedder_tools_are_found_by_keyword(inside):
    shelve(inside, "memory: {enabled: false, embedder: {type: none}}")
    assert await discovered(inside, query='booking "tables" AND') == ["bookTable"]
    assert await discovered(inside, query="smog") == [] and "No tool matches" in results(inside)[0]
    assert await discovered(inside, query=" ") == [] and "empty" in results(inside)[0]


async def test_the_memory_tools_can_wait_in_the_registry(inside):
    inside.agent(BY_KEYWORD + "tool_registry: [memory-search]")
    assert await discovered(inside, query="save a preference for later", top_k=1) == ["memory_store"]


async def test_a_category_that_was_never_offered_hides_nothing(inside):
    inside.agent(BY_KEYWORD + "tools: [memory-search]\nmemory_seed: [Likes tea.]")
    inside.llm.script += [call("memory_search", {"query": "tea", "category": "preferences"}), say("ok")]
    async with Agent.load("agent.yaml") as agent:
        await agent.run("hi")
    assert [each["content"] for each in results(inside)[0]["results"]] == ["Likes tea."]
