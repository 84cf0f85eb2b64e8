"""Python tools, the bundled ones that need no network, and their cache."""

import contextlib
import json
import sqlite3
import time

from tests.benchmarks.limits.caps import case, lasting
from tests.benchmarks.limits.parts import FOR_EVER, chat, nested, sparse, told, with_tools
from tests.support.project import offered, texts
from tests.support.provider import call, calls, say, tool_call
from tests.support.redis import redis_server
from tests.tools.test_long_results import will_read, with_report


def with_registry(p, names, embedding="return [[1.0] for _ in texts]"):
    for name in names:
        p.write(f"tools/{name}.py", f'def {name}() -> str:\n    """{"Long. " * 1000}"""\n')
    p.write("embedder.py", f"import time\ndef embed(texts):\n    {embedding}\n")
    p.agent("tool_registry: ['*_[0-9]*']\nmemory: {enabled: false, embedder: {ref: 'embedder.py:embed'}}")


def read_pages(p, sizes, cache="ttl_seconds: 3600"):
    """Whether each came from the cache."""
    with_tools(p)
    p.agent(f"tools: [{{name: page, cache: {{{cache}}}}}]\ndesign_pattern: {{params: {{max_steps: 200}}}}")
    chat(p, [*(call("page", {"size": size}) for size in sizes), say("ok")])
    return [event.get("cached", False) for event in p.events("tool_call_end")[-len(sizes) :]]


@contextlib.contextmanager
def disk_cache(p):
    with contextlib.closing(sqlite3.connect(p.home / "cache/mas/tool-results.sqlite")) as database, database:
        yield database


@case(waits=30)
def tool_time(p):
    p.write("tools/nap.py", f'import time\ndef nap() -> str:\n    """Naps."""\n    time.sleep({FOR_EVER})\n')
    p.agent("tools: [nap]")
    with lasting(30):
        told(p, "nap", {}, "timed out")


@case
def busy_tool(p):
    source = '@mas_runtime.tool(timeout=0.5)\ndef spin() -> str:\n    """Spins."""\n    while True:\n        pass\n'
    p.write("tools/spin.py", "import mas_runtime\n" + source)
    p.agent("tools: [spin]")
    told(p, "spin", {}, "timed out")


@case
def argument_depth(p):
    p.write("tools/keep.py", 'def keep(value: list) -> str:\n    """Keeps it."""\n    return "kept"\n')
    p.agent("tools: [keep]")
    told(p, "keep", f'{{"value": {nested(700)}}}', "100 levels", ("--session", "s"))
    chat(p, [say("ok")], arguments=("--session", "s"))
    p.agent("output_schema: {type: array}")
    chat(p, [say(nested(101)), say(nested(100))], 0, nested(100))
    assert "nested too deeply" in texts(p.last, "user")[-1]


@case
def pattern_time(p):
    p.agent("output_schema: {type: string, pattern: '^(a|aa)+$'}")
    chat(p, [say(f'"{"a" * 90}!"'), say('"aaa"')], 0, "aaa")
    assert "0.5 seconds" in texts(p.last, "user")[-1]


@case
def tool_output(p):
    p.write("tools/flood.py", 'def flood(word: str) -> str:\n    """Floods."""\n    return word * 30_000_000\n')
    p.agent("tools: [flood]")
    assert told(p, "flood", {"word": "zq "}, "cut").count("zq") == 3000
    assert told(p, "flood", {"word": "zq"}, "cut").count("zq") == 15_000


@case
def kept_results(p):
    with_report(p)
    will_read(p, {"offset": 0})
    chat(p, [call("report", {"lines": 1_000_000, "word": word}) for word in "abcde"])
    assert "no longer kept" in texts(p.last, "tool")[-1] and len(p.stored()) < 6_000_000
    will_read(p, {"pattern": r"(\w+\s?)+!"})
    with lasting(2):
        chat(p, [call("report", {})])
    assert "in 2 seconds" in texts(p.last, "tool")[-1]


@case
def calculator(p):
    p.agent("tools: [calculator]")
    wanted = {"1+" * 500_000: "1000 characters", "(" * 900: "50 deep", "9^9^9^9": "too large", "99999!": "too large"}
    chat(p, [calls(*(tool_call("calculator", {"expression": each}) for each in wanted)), say("ok")])
    assert all(words in result for words, result in zip(wanted.values(), texts(p.last, "tool"), strict=True))


@case
def summary_length(p):
    p.agent("tools: [summarize_text]")
    told(p, "summarize_text", {"text": "A b. " * 1_000_000}, "1,000,000")
    told(p, "summarize_text", {"text": "A b. " * 1000, "max_sentences": 51}, "50")


@case
def found_tools(p):
    groups = ["apple", "birch", "cedar", "daisy", "elder", "fern", "gorse"]
    with_registry(p, [f"{group}_{number}" for group in groups for number in range(40)])
    chat(p, [*(call("discover_tools", {"query": group, "top_k": 1000}) for group in groups), say("ok")])
    found = json.loads(texts(p.last, "tool")[0])["tools"]
    assert [len(tool["description"]) for tool in found] == [300] * 25 and len(offered(p.last)) == 128


@case(waits=180)
def discovery_time(p):
    with_registry(p, ["apple_1"], f"time.sleep({FOR_EVER})")
    with lasting(180):
        told(p, "discover_tools", {"query": "apple"}, "timed out")


@case
def skill_file(p):
    p.write("skills/big/SKILL.md", "---\ndescription: Big.\n---\nRead a.txt.")
    sparse(p, "skills/big/a.txt")
    p.agent("skills: [{name: big, load: on-demand}]")
    told(p, "read_skill_file", {"name": "big", "path": "a.txt"}, "10 MB")
    for number in range(2000):
        p.write(f"skills/big/{number}.csv", "")
    assert told(p, "activate_skill", {"name": "big"}, "(and more)").count(".csv") == 100


@case
def cached_result(p):
    assert read_pages(p, [999_000, 999_000, 1_000_000, 1_000_000]) == [False, True, False, False]


@case
def cache_on_disk(p):
    assert read_pages(p, [*range(900_000, 900_080), 900_020, 900_000])[-2:] == [True, False]
    with disk_cache(p) as database:
        assert 60e6 < database.execute("select sum(length(entry)) from results").fetchone()[0] <= 64e6
        database.execute("delete from results")
        database.executemany("insert into results values (?, 1e12, '')", ((str(n),) for n in range(10_000)))
    assert read_pages(p, [1, 2, 1]) == [False, False, True]
    with disk_cache(p) as database:
        assert database.execute("select count(*) from results").fetchone()[0] == 10_000


@case
def cache_in_redis(p):
    import redis

    index = "mas:tool-cache:1:index"
    with redis_server() as url, redis.Redis.from_url(url) as client:
        client.zadd(index, {str(n): time.time() + 3600 for n in range(10_000)})
        assert read_pages(p, [1, 1], f"ttl_seconds: 1e30, redis_url: '{url}'") == [False, True]
        [newest] = client.zrange(index, -1, -1)
        assert client.zcard(index) == 10_000 and round(client.ttl(newest) / 86_400) == 3650
