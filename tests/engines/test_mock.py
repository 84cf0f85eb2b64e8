import pytest

from mas_runtime import RunError, SetupError
from tests.support.in_process import ask
from tests.support.project import KEY, REPOSITORY, texts
from tests.support.provider import call, say

CACHE = "artifacts/llm_cache.json"
DICE = "import os\nfrom mas_runtime import tool\n@tool(effect='read')\ndef dice() -> str:\n    return os.urandom(8).hex()\n"


def test_read_results_are_cached_with_the_replies_that_followed_them(inside):
    inside.write("tools/dice.py", DICE)
    inside.agent("tools: [dice]")
    inside.llm.policy = lambda request: (
        say(" ".join(texts(request, "tool"))) if len(texts(request, "tool")) == 2 else call("dice", {})
    )
    live = {query: inside.chat(query=query, args=("--cache-write",)).stdout.strip() for query in ("one", f"two {KEY}")}
    assert {query: ask(inside, query=query, flavour="mock").answer for query in live} == live
    assert len(inside.llm.requests) == 6 and KEY not in (inside.root / CACHE).read_text()
    with pytest.raises(RunError, match=r"(?s)--cache-write.*- one"):
        ask(inside, query="three", overlays=["mock-llm"])


@pytest.mark.parametrize(
    "text, said",
    [
        ('{"llm_cache": 3}', "format 3"),
        ('{"abc": {"content": "x"}}', "not a cache"),
        ("{\n oops", r"llm_cache\.json:2"),
    ],
)
def test_a_cache_that_is_not_ours_is_refused(inside, text, said):
    inside.agent()
    inside.write(CACHE, text)
    with pytest.raises(SetupError, match=said):
        ask(inside, flavour="mock")


@pytest.mark.parametrize("version", [1, 2])
def test_a_cache_of_each_format_still_answers(inside, version):
    inside.agent()
    inside.write(CACHE, (REPOSITORY / f"tests/samples/llm-cache-{version}.json").read_text())
    assert ask(inside, flavour="mock").answer == "Hello."
