"""A long result keeps both ends, and the model reads the rest with `read_result`."""

import asyncio
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mas_runtime import Agent
from mas_runtime.engines.replay.run import assert_replays
from mas_runtime.tools.long_results import cut_middle, read_result
from tests.llm.test_contract import Link
from tests.llm.test_native_formats import STALE
from tests.llm.wire_formats import MESSAGES
from tests.support.in_process import ask, resume
from tests.support.project import offered, texts
from tests.support.provider import call, say

REPORT = '''
    import os
    from mas_runtime import tool

    @tool(effect="read")
    def report(lines: int = 9000, word: str = "line") -> str:
        """Report."""
        with open("runs.txt", "a") as runs:
            runs.write("ran\\n")
        return "".join(f"{word} {n} of the report\\n" for n in range(lines)).replace("@", os.environ.get("SHOP_TOKEN", ""))
'''
BLOCKS = "governance: {policies: [{name: quiet, trigger: {on: tool_output, tool: report, condition: \"result contains '%s'\"}, action: block}]}"


def with_report(p, spec=""):
    p.write("tools/report.py", REPORT)
    p.agent(f"tools: [report]\n{spec}")


def ids_in(request):
    return re.findall(r'read_result with id "(\w+)"', "".join(texts(request, "tool")))


def will_read(p, *readings):
    """After the script, the model calls `read_result` on the first cut result with each of these, and then answers."""
    left = list(readings)
    p.llm.policy = lambda request: (
        call("read_result", {"id": ids_in(request)[0], **left.pop(0)}) if left else say("done")
    )


def test_both_ends_are_kept_and_the_rest_is_read_by_offset_and_by_pattern(inside):
    with_report(inside)
    will_read(inside, {"offset": 100_000}, {"pattern": "^LINE 450[01] "}, {"pattern": "line"}, {"pattern": "nothing"})
    ask(inside, call("report", {"lines": 3}), call("report", {}))
    _, cut, page, found, many, none = texts(inside.last, "tool")
    assert cut.startswith("line 0 ") and cut.endswith("line 8999 of the report\n") and "line 4500 " not in cut
    assert ["read_result" in offered(each) for each in inside.llm.requests[:3]] == [False, False, True]
    whole = "".join(f"line {n} of the report\n" for n in range(9000))
    assert whole[100_000:].startswith(page.rpartition("\n[")[0]) and "Go on with offset" in page
    assert found.splitlines() == [f"{whole.index(f'line {n} ')}: line {n} of the report" for n in (4500, 4501)]
    assert many.endswith(f"offset {whole.index('line 100 ')}.]") and none == "Nothing matches."
    assert inside.lines("runs.txt") == ["ran"] * 2 and "line 2000 " not in json.dumps(inside.events())


@given(st.text("ab \né", min_size=1, max_size=300), st.integers(1, 12))
def test_following_the_notes_gives_the_whole_text(text, max_words):
    result = cut_middle({"status": "ok", "content": text}, max_words, readable=True)
    if "uncut" not in result:
        assert result["content"] == text and len(text.split()) <= max_words
        return
    head, offset, tail = re.fullmatch(
        r"(.*)\n\[Output cut: .* offset (\d+) or a pattern.\]\n(.*)", result["content"], re.S
    ).groups()
    assert text.startswith(head) and text.endswith(tail) and len(head + tail) < len(text)
    assert len(head.split()) + len(tail.split()) <= max_words and len(head + tail) <= 10 * max_words
    while offset:
        page = asyncio.run(read_result(result["uncut"]["text"], {"offset": int(offset)}, max_words))["content"]
        part, offset = re.fullmatch(r"(.*?)(?:\n\[.* offset (\d+)\.\])?", page, re.S).groups()
        head += part
    assert head.rstrip() == text.rstrip()


def test_bad_arguments_and_a_pattern_that_would_never_finish_go_back_to_the_model(inside):
    with_report(inside)
    will_read(inside, {"id": "x"}, {"offset": 10**9}, {"offset": -1}, {"pattern": "("}, {"pattern": r"(\w+\s?)+!"})
    assert ask(inside, call("report", {})).answer == "done"
    causes = ("no result has this id", "past the end", "minimum", "not a regular expression", "in 2 seconds")
    assert all(cause in said for cause, said in zip(causes, texts(inside.last, "tool")[1:], strict=True))


def test_it_is_read_after_a_resume_and_in_a_later_turn_but_not_after_a_reset(inside):
    with_report(inside, "governance: {hitl_on_tool: ['read_*']}")
    will_read(inside, {"pattern": "line 4500 "})
    assert ask(inside, call("report", {}), session="s").status == "suspended"
    resume(inside, "s", "always")
    assert "line 4500 " in texts(inside.last, "tool")[-1]
    will_read(inside, {"pattern": "line 4600 "})
    ask(inside, session="s")
    assert "line 4600 " in texts(inside.last, "tool")[-1] and inside.lines("runs.txt") == ["ran"]
    inside.run("chat", "agent.yaml", "--session", "s", "-i", stdin="/reset\nhi\n")
    assert offered(inside.last) == ["report"] and texts(inside.last, "user") == ["hi"]


def test_the_rules_on_a_tool_s_result_bind_what_is_read_of_it(inside):
    with_report(inside, BLOCKS % "line 4500 ")
    will_read(inside, {"pattern": "line 4400 "}, {"pattern": "line 4500 "})
    ask(inside, call("report", {}))
    _, allowed, blocked = texts(inside.last, "tool")
    assert "line 4400 " in allowed and "blocked by policy 'quiet'" in blocked and ": line 4500" not in blocked
    known = ids_in(inside.last)[0]

    with_report(inside, BLOCKS % "line 8999 ")
    ask(inside, call("report", {}), call("read_result", {"id": known}), say("done"))
    assert offered(inside.last) == ["report"] and "no tool named" in texts(inside.last, "tool")[1]


def test_a_session_keeps_a_bounded_amount(inside):
    with_report(inside)
    will_read(inside, {"offset": 0})
    with Agent.load("agent.yaml") as agent:
        inside.llm.script += [call("report", {"lines": 100_000, "word": word}) for word in "abcde"]
        agent.run_sync("hi", "s")
        assert "no longer kept" in texts(inside.last, "tool")[-1]
        inside.llm.script += [call("read_result", {"id": ids_in(inside.last)[-1], "pattern": "not kept|e 99999 "})]
        agent.run_sync("again", "s")
    assert re.fullmatch(r"\d+: \[.* not kept, .*\n\d+: e 99999 of the report", texts(inside.last, "tool")[-1])
    assert len(inside.stored()) < 5 * 1_200_000


def test_no_cut_splits_a_secret_and_none_is_stored(inside, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", token := "sk-Zq81xT0pLm4Vb7Nc2Rw9Yd")
    with_report(inside, "max_tool_output_words: 7")
    will_read(inside, {"offset": 5}, {"offset": 70}, {"pattern": "Nc2Rw", "offset": 300})
    ask(inside, call("report", {"lines": 3, "word": "@" * 20}), session="s")
    results = texts(inside.last, "tool")
    assert all(token in each for each in results) and not re.search("Zq8|9Yd|sk-", "".join(results).replace(token, ""))
    assert b"xT0pLm4" not in inside.stored()


def test_a_tool_of_one_s_own_keeps_the_name(inside):
    with_report(inside)
    inside.write("tools/read_result.py", 'def read_result() -> str:\n    """Mine."""\n    return "mine"\n')
    ask(inside, call("report", {}), call("read_result", {}), say("done"), tools=["read_result"])
    cut, own = texts(inside.last, "tool")
    assert own == "mine" and "line 8999 " in cut and "read_result" not in cut


def test_a_recording_and_a_mock_cache(inside):
    with_report(inside)
    will_read(inside, {"pattern": "line 4500 "}, {"offset": 20_000})
    inside.chat(call("report", {}), args=("--record", "r.jsonl", "--cache-write"))
    assert "line 6000 " not in (inside.root / "r.jsonl").read_text()
    assert_replays("r.jsonl")
    assert ask(inside, flavour="mock").answer == "done" and inside.lines("runs.txt") == ["ran"]
    with_report(inside, "max_tool_output_words: 2000")
    with pytest.raises(AssertionError, match="a tool's result differs"):
        assert_replays("r.jsonl")


def test_claude_goes_on_when_the_longer_tool_list_makes_its_thinking_stale(inside, monkeypatch):
    inside.write("tools/note.py", 'def note() -> str:\n    """Note."""\n    return "word " * 4000\n')
    inside.agent(f"tools: [note]\nmodels: [{{model: {MESSAGES.model}}}]")
    with Link(MESSAGES, "auto", False) as link:
        monkeypatch.setenv("ANTHROPIC_API_BASE", link.server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key-for-claude")
        link.will_answer("", (("call_1", {}),), signature="s")
        link.server.script.append(STALE)
        link.will_answer("ok")
        assert ask(inside).answer == "ok"
    assert [tool["name"] for tool in link.sent.body["tools"]] == ["note", "read_result"]
    assert ("signature", "s") in MESSAGES.read(link.sent.body) and "block_binding" in link.sent.body["thinking"]
