import asyncio
import gzip
import json
import shutil
import threading

import pytest
import redis
from prompt_toolkit.history import FileHistory

from mas_runtime import Agent, StoppedError
from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.runtime.forgetting import Forgetting
from mas_runtime.server.tables import SCHEMA
from mas_runtime.sessions.store import open_store
from mas_runtime.telemetry.event_log import EventLog
from mas_runtime.telemetry.log_erasure import remove_lines
from tests.server.served import Served, echo
from tests.support.in_process import ask
from tests.support.project import REPOSITORY
from tests.support.provider import call, say
from tests.support.redis import redis_server
from tests.usage.parts import capped, totals, usage_log

WORDS = {"ana": "marzipan", "bob": "liquorice"}
LOOK = '''
    from mas_runtime import tool

    @tool(effect="read")
    def look(word: str) -> str:
        """Look a word up."""
        return f"{word} is sweet"
'''


def forget(p, user="ana"):
    forgetting = Forgetting(compile_manifest(Request(p.root / "agent.yaml")).plan, user)
    forgetting.run()
    return forgetting


def talk(p, *tools):
    for user, word in WORDS.items():
        replies = [call(name, {key: word}) for name, key in tools]
        ask(p, *replies, say(f"{word}!"), query=f"I like {word}", session=user, user=user)


def has_only_bob(stored):
    return b"marzipan" not in stored and b"liquorice" in stored


@pytest.mark.parametrize("memory", ["semantic-persistent", "qdrant"])
def test_nothing_of_the_user_is_left_in_any_file_and_others_keep_everything(inside, memory):
    p = inside
    p.write("tools/look.py", LOOK)
    p.agent(f"memory: {{type: {memory}, embedder: {{type: none}}}}\ntools: [memory-search, {{name: look, cache: {{ttl_seconds: 600}}}}]")  # fmt: skip
    talk(p, ("memory_store", "content"), ("look", "word"))
    ask(p, say("ok"), query="more marzipan", session="ana", user="ana")
    history = FileHistory(p.home / "state/mas/history")
    for entry in ("I like marzipan", "I like liquorice", "more marzipan "):
        history.store_string(entry)
    assert len(open_store(p.root).page({}).sessions) == 2
    bobs = [event for event in p.events() if event["session"] == "bob"]

    done = forget(p)
    assert has_only_bob(p.stored()) and p.events() == bobs and not done.failures
    assert list(history.load_history_strings()) == ["I like liquorice"]
    assert [done.removed[each] for each in ("sessions", "memories", "cached tool results")] == [1, 1, 1]
    assert totals(p) == {"(forgotten)": 4, "bob": 3}
    ask(p, call("look", {"word": "liquorice"}), call("memory_search", {"query": "liquorice"}), say("ok"), user="bob")
    cached, found = p.events("tool_call_end")[-2:]
    assert cached["cached"] and "liquorice" in found["result"]
    assert not any(forget(p).removed.values())


def test_the_ledger_loses_the_id_and_keeps_the_totals_and_the_budget(inside):
    p = inside
    p.agent(capped(2))
    for user in ("zelda@example.com", "bob", "zelda@example.com"):
        ask(p, say("ok"), user=user)
    assert forget(p, "zelda@example.com").removed["ids in the usage ledger"] == 2 and b"zelda" not in p.stored()
    assert totals(p) == {"(forgotten)": 2, "bob": 1}
    usage_log(p).with_name("store.db").unlink()  # The log alone, as `sessions migrate` reads it.
    assert totals(p) == {"(forgotten)": 2, "bob": 1}
    with pytest.raises(StoppedError, match="per_user"):
        ask(p, user="zelda@example.com")


def test_memories_go_from_a_large_store_that_another_agent_has_open(inside):
    inside.agent("memory: {type: semantic-persistent, embedder: {type: none}, dedup: none}")

    async def fill_and_forget():
        async with Agent.load("agent.yaml") as agent:
            for number in range(150):
                for user, word in WORDS.items():
                    await agent.memory.save(" ".join(f"{word}{number}x{each}" for each in range(8)), user=user)
            assert forget(inside).removed["memories"] == 150
            assert has_only_bob(inside.stored())
            assert await agent.memory.search("liquorice7x1", user="bob")

    asyncio.run(fill_and_forget())


def test_memories_results_and_answers_go_from_redis(inside, monkeypatch):
    p = inside
    p.write("tools/look.py", LOOK)
    look = "{name: look, cache: {ttl_seconds: 600, redis_url: env:REDIS_URL}}"
    p.agent(f"memory: {{type: redis, embedder: {{type: none}}}}\ntools: [memory-search, {look}]")
    with redis_server("--rdbcompression", "no") as url, redis.Redis.from_url(url) as client:
        monkeypatch.setenv("REDIS_URL", url)
        p.env |= {"REDIS_URL": url, "MAS_REDIS_URL": url}
        talk(p, ("memory_store", "content"), ("look", "word"))
        p.llm.policy, served = echo, Served(p, "--cache-ttl", "600")
        for user, word in WORDS.items():
            served.ask(word, user=user)
        shown = p.run("forget", "--user", "ana").stdout
        assert has_only_bob(b"".join(key + client.dump(key) for key in client.scan_iter())) and has_only_bob(p.stored())
        assert "cached answers: 1" in shown and "snapshots" in shown and "providers" in shown
        assert [served.ask(word, user=user).json["cached"] for user, word in WORDS.items()] == [False, True]
    done = forget(p)
    assert [each.partition(":")[0] for each in done.failures] == ["memories", "cached tool results"]
    assert has_only_bob(p.stored())


def test_cached_results_of_an_earlier_release_name_no_user_and_all_go(inside):
    inside.agent()
    (inside.home / "cache/mas").mkdir(parents=True)
    shutil.copy(REPOSITORY / "tests/samples/tool-results-v1.sqlite", inside.home / "cache/mas/tool-results.sqlite")
    assert forget(inside).removed["cached tool results"] > 0


def test_logs_in_other_folders_rotated_logs_and_damaged_files_are_covered(inside, monkeypatch):
    p = inside
    p.agent()
    talk(p)
    log, store = p.root / "logs/events.jsonl", open_store(p.root)
    assert len(store.page({}).sessions) == 2
    store.path_of("ana").unlink()  # Only the log and the index know of it now.
    answer = next(line for line in log.read_bytes().splitlines() if b'"turn_end"' in line)
    log.rename(log.with_name("events.jsonl.1"))
    log.write_bytes(answer[: answer.index(b"marzipan") + 9])
    log.with_name("events.jsonl.2.gz").write_bytes(gzip.compress(b""))
    (p.root / "elsewhere").mkdir()
    with monkeypatch.context() as moved:
        moved.chdir(p.root / "elsewhere")
        ask(p, say("ok"), query="marzipan", manifest="../agent.yaml", session="torn", user="ana")
    with store.path_of("torn").open("a") as journal:
        journal.write("damage\n{}\n")

    done = forget(p)
    assert has_only_bob(p.stored()) and p.lines("elsewhere/logs/events.jsonl") == []
    assert any("events.jsonl.2.gz" in each for each in done.beyond_reach) and not done.failures


def test_a_session_in_use_is_named_and_the_rest_is_removed(inside):
    p = inside
    p.agent()
    talk(p)
    lease = open_store(p.root).open("ana")
    done = p.run("forget", "agent.yaml", "--user", "ana", code=3)
    lease.close()
    assert "'ana' is in use" in done.stderr and "marzipan" not in json.dumps(p.events())
    assert forget(p).removed["sessions"] == 1 and has_only_bob(p.stored())
    assert "empty" in p.run("forget", "--user", " ", code=2).stderr


def test_lines_that_are_appended_meanwhile_stay_whole_and_in_order(tmp_path):
    path, stop, counts, warnings = tmp_path / "events.jsonl", threading.Event(), {}, []
    path.touch()

    def write(name):
        log, number = EventLog(path, warnings.append), 0
        while not stop.is_set():
            log.append(f"{name} {number}\n".encode())
            log.append(b"gone " + b"x" * 300 + b"\n")
            number += 1
            stop.wait(0.0001)
        counts[name] = number
        log.close()

    writers = [threading.Thread(target=write, args=(name,)) for name in "abc"]
    for writer in writers:
        writer.start()
    removed = 0
    while removed < 3000:
        removed += remove_lines(path, lambda line: line.startswith(b"gone"))
    stop.set()
    for writer in writers:
        writer.join()
    lines = [line.split() for line in path.read_text().splitlines()]
    assert removed + sum(name == "gone" for name, _ in lines) == sum(counts.values()) and not warnings
    for name, count in counts.items():
        assert [int(number) for each, number in lines if each == name] == list(range(count))


def test_the_servers_records_of_the_users_turns_go(inside):
    inside.agent()
    talk(inside)
    database = open_store(inside.root).database(SCHEMA)
    for user, word in WORDS.items():
        database.execute("INSERT INTO mas_background_turns VALUES (?, 'clerk', ?, '', 0, 0, ?)", [user, user, word])
        database.execute("INSERT INTO mas_cancellations VALUES (?, 0)", [user])
        database.execute("INSERT INTO mas_request_keys VALUES (?, ?, '', ?, '', 0)", [user, word, user])
        message = json.dumps({"data": {"user": user, "pending": [word]}})
        database.execute("INSERT INTO mas_webhooks VALUES (?, 'clerk', ?, 0, 0, 0)", [user, message])
    assert "server records: 4" in inside.run("forget", "--user", "ana").stdout and has_only_bob(inside.stored())
