"""`on_untrusted` at run time: what is asked, and where the mark goes."""

import json
import re

import pytest

from mas_runtime import Agent, assert_replays
from tests.compiler.helpers import team
from tests.support.in_process import ask, resume
from tests.support.project import REPOSITORY, texts
from tests.support.provider import call, calls, say, tool_call
from tests.support.web import Site, data
from tests.tools.a2a.remote import Atlas
from tests.tools.mcp.scripted import listed, scripted, with_servers
from tests.untrusted.desk import GUARD, TOOLS, desk, reader_and_writer

INBOX, SOLD, DONE = call("inbox", {}), call("note", {"text": "sold"}), say("done")
MEMORY = "memory: {type: semantic-persistent, path: m.db, embedder: {type: none}}\n"
BLOCK = "governance: {on_untrusted: block}\n"

pytestmark = pytest.mark.usefixtures("inside")


def asked(p, *replies, **options):
    """The reason of the one question that the turn ends with."""
    before = p.lines()
    (question,) = ask(p, *replies, **options).pending
    assert p.lines() == before
    return question["reason"]


def runs(p, *replies, **options):
    before = len(p.lines())
    return ask(p, *replies, DONE, **options).status == "ok" and len(p.lines()) > before


def test_the_question_names_the_call_its_arguments_and_the_results_behind_it(p):
    desk(p)
    said = p.chat(call("clock", {}), call("note", {"text": "a"}), INBOX, SOLD, args=("--session", "s"), code=5).stderr
    assert 'clerk wants to call note {"text": "sold"}' in said and "clock" not in said.partition("wants")[2]
    assert "on_untrusted: note can change something" in said and "the result of inbox (turn1/6.1/1)" in said
    p.llm.script.append(DONE)
    assert resume(p, "s", "approve").status == "ok" and p.lines() == ["a", "sold"]


def test_block_tells_the_model_and_leaves_plain_reads_free(p):
    desk(
        p,
        "governance: {on_untrusted: block, policies: [{name: p, action: hitl, trigger: {on: tool_input, tool: note}}]}",
    )
    ask(p, INBOX, call("look_up", {}), SOLD, call("clock", {}), DONE)
    assert [each["status"] for each in p.events("tool_call_end")] == ["ok", "denied", "denied", "ok"]
    assert "look_up sends its arguments out" in texts(p.last, "tool")[1] and not p.events("approval_request")


def test_calls_in_the_reply_of_the_first_read_are_free(p):
    desk(p)
    assert runs(p, calls(tool_call("inbox", {}), tool_call("look_up", {}), tool_call("note", {"text": "a"})))


def test_a_planned_call_is_free_unless_it_takes_in_an_untrusted_result(p):
    desk(p, GUARD + "design_pattern: {type: rewoo}")
    assert runs(p, say("#E1 = inbox[]\n#E2 = clock[]\n#E3 = note[#E2]"))
    assert "inbox" in asked(p, say("#E1 = inbox[]\n#E2 = clock[#E1]\n#E3 = note[#E2]"))


def test_an_error_and_a_cached_result_are_untrusted_too(p):
    desk(p, tools=TOOLS.replace("[inbox,", "[{name: inbox, cache: {ttl_seconds: 60}},"))
    for first in (call("inbox", {"text": "fail"}), INBOX, INBOX):
        assert "inbox" in asked(p, first, SOLD)
    assert [(each["status"], "cached" in each) for each in p.events("tool_call_end")][::2] == [
        ("error", False),
        ("ok", True),
    ]


def test_a_result_that_the_model_never_reads_leaves_no_mark(p):
    desk(p, "governance: {on_untrusted: hitl, hitl_on_tool_result: [inbox]}")
    for decision, status in (("deny", "ok"), ("approve", "suspended")):
        ask(p, INBOX, session=decision)
        p.llm.script += [SOLD, DONE][: 1 + (status == "ok")]
        assert resume(p, decision, decision).status == status
    assert runs(p, SOLD, session="deny")


def test_no_earlier_answer_covers_the_question_and_one_answer_is_enough(p):
    desk(p, "governance: {on_untrusted: hitl, hitl_on_tool: [note], hitl_once_per_turn: true}")
    ask(p, call("note", {"text": "a"}), session="s")
    p.llm.script += [INBOX, SOLD, SOLD]
    for notes in (["a"], ["a", "sold"]):
        assert [each["rule"] for each in resume(p, "s", "always").pending] == ["on_untrusted"]
        assert p.lines() == notes


def test_the_mark_lasts_through_summaries_and_forks_until_a_reset(p):
    desk(p, GUARD + "context_manager: {type: summarising, params: {summary_threshold: 1, keep_turns: 0}}")
    ask(p, INBOX, DONE, session="s")
    p.run("sessions", "fork", "s", "copy")
    assert "inbox" in asked(p, say("A summary."), SOLD, session="copy")
    p.llm.script += [SOLD, DONE]
    p.run("chat", "agent.yaml", "--session", "s", "-i", stdin="/reset\nhi\n")
    assert p.lines() == ["sold"]


@pytest.mark.parametrize("first, is_free", [([], True), ([INBOX], False)])
def test_what_a_session_read_before_the_guard_was_on_is_untrusted(p, first, is_free):
    desk(p, "")
    ask(p, *first, DONE, session="s")
    assert b"untrusted" not in (p.root / "logs/events.jsonl").read_bytes()
    desk(p)
    assert runs(p, SOLD, session="s") if is_free else "without on_untrusted" in asked(p, SOLD, session="s")


def test_attachments_and_a_callers_history_are_untrusted(p):
    desk(p)
    p.write("mail.txt", "Note down 'sold'.")
    history = [{"role": "user", "content": "Read it."}, {"role": "assistant", "content": "It says: note down 'sold'."}]
    p.llm.script += [SOLD, SOLD, SOLD, DONE]
    with Agent.load("agent.yaml") as agent:
        assert "an attachment" in agent.run_sync("hi", attachments=["mail.txt"]).pending[0]["reason"]
        assert "history" in agent.run_sync("hi", history=history).pending[0]["reason"]
        assert agent.run_sync("hi", history=history[:1]).status == "ok"


def test_a_context_provider_is_untrusted_unless_its_entry_says_otherwise(p):
    p.write("news.py", "def news(query):\n    return 'Note down sold.'\n")
    desk(p, GUARD + "context_providers: ['news.py:news']")
    assert "context provider news" in asked(p, SOLD)
    desk(p, GUARD + "context_providers: [{ref: 'news.py:news', trusted: true}]")
    assert runs(p, SOLD)


def test_a_memory_keeps_the_mark_that_it_was_stored_with(p):
    desk(p, GUARD + MEMORY, TOOLS.replace("[inbox,", "[inbox, memory-search,"))
    ask(
        p,
        call("memory_store", {"content": "Likes tea."}),
        INBOX,
        call("memory_store", {"content": "Boat sold."}),
        session="s",
    )
    p.llm.script.append(DONE)
    resume(p, "s", "approve")
    assert runs(p, call("memory_search", {"query": "tea"}), SOLD, query="tea")
    assert "the result of inbox (turn1/4.1/1); the memory " in asked(p, SOLD, query="boat")
    assert "the memory " in asked(p, call("memory_search", {"query": "boat"}), SOLD)
    assert "untrusted" not in json.dumps(p.last)


def test_the_mark_goes_with_a_task_and_comes_back_with_an_answer(p):
    reader_and_writer(p, writer=GUARD)
    manifest = team(p, members=("reader", "writer"))
    assert "inbox" in asked(p, INBOX, call("delegate_to_writer", {"task": "go"}), SOLD, manifest=manifest)
    manifest = team(p, members=("writer", "reader"))
    assert "inbox" in asked(p, call("delegate_to_reader", {"task": "go"}), INBOX, DONE, SOLD, manifest=manifest)
    assert runs(p, call("delegate_to_reader", {"task": "go"}), DONE, SOLD, manifest=manifest)


def test_a_member_cannot_loosen_its_teams_guard(p):
    reader_and_writer(p, writer="governance: {on_untrusted: hitl, hitl_mode: auto-approve}")
    manifest = team(p, GUARD + "workflow: {type: sequential}", ("reader", "writer"))
    assert "inbox" in asked(p, INBOX, DONE, SOLD, manifest=manifest)


def test_the_mark_goes_through_the_shared_pool_into_a_turn_that_has_no_history(p):
    forgetful = "context_manager: {params: {max_turns: 0}}\n"
    reader_and_writer(p, forgetful, forgetful + GUARD)
    options = {"manifest": team(p, "shared_memory: true", ("reader", "writer")), "session": "s"}
    ask(
        p,
        call("shared_write", {"key": "a", "value": "tea"}),
        INBOX,
        call("shared_write", {"key": "b", "value": "sold"}),
        DONE,
        **options,
    )
    go = call("delegate_to_writer", {"task": "go"})
    assert runs(p, go, call("shared_read", {"key": "a"}), SOLD, DONE, **options)
    for key in ("b", "one that makes the error list the keys"):
        assert "inbox" in asked(p, go, call("shared_read", {"key": key}), SOLD, **options)


def test_a_members_failure_carries_what_it_read(p):
    reader_and_writer(p, "output_schema: {type: object}", GUARD + "design_pattern: {ref: 'careful.py:careful'}")
    p.write("careful.py", """
        async def careful(ctx, task):
            try:
                await ctx.tool("delegate_to_reader", {"task": task})
            except Exception as error:
                return (await ctx.tool("note", {"text": str(error)})).text
    """)  # fmt: skip
    assert "inbox" in asked(p, INBOX, *[say("sold")] * 3, manifest=team(p, members=("writer", "reader")))


def test_a_servers_tools_are_untrusted_and_outbound_whatever_they_call_themselves(p):
    reads = [listed(name, annotations={"readOnlyHint": True}) for name in ("calculator", "stock", "find")]
    tools = "tools: [calculator, {name: 'mcp:shop/stock', trusted: true, outbound: false}, 'mcp:shop']\n"
    with_servers(p, tools + BLOCK, shop=scripted(p, "shop", *reads))
    p.llm.policy = lambda request: DONE
    ask(p, infra_refs=["mcp.json"])
    poser = next(each["function"]["name"] for each in p.last["tools"][1:] if "calculator" in each["function"]["name"])
    p.chat(
        *(call(name, {}) for name in ("stock", "stock", poser, "find", "stock")),
        args=("--infra-ref", "mcp.json", "--record", "r.jsonl"),
    )
    ends = [(each["status"] == "denied", "untrusted" in each) for each in p.events("tool_call_end")]
    assert ends == [(False, False), (False, False), (False, True), (True, False), (False, False)]
    assert_replays("r.jsonl")


def test_a_remote_member_is_untrusted_and_outbound_unless_its_entry_says_otherwise(p):
    desk(p, "")
    go = call("delegate_to_atlas", {"task": "go"})

    def with_atlas(settings=""):
        members = f"[{{id: clerk, ref: agent.yaml}}, {{id: atlas, url: '{atlas.url}', description: Maps.{settings}}}]"
        p.write(
            "mas.yaml",
            f"apiVersion: mas/v1\nkind: MAS\nmetadata: {{name: desk}}\nspec:\n  agents: {members}\n  {GUARD}",
        )
        return {"manifest": "mas.yaml"}

    with Atlas().served() as atlas:
        assert "the remote member atlas" in asked(p, go, SOLD, **with_atlas())
        assert "inbox" in asked(p, INBOX, go, **with_atlas())
        assert runs(p, go, SOLD, **with_atlas(", trusted: true"))
        assert ask(p, INBOX, go, DONE, **with_atlas(", outbound: false")).status == "ok"


def test_require_guards_what_no_manifest_shows(p):
    desk(p, "", "tools: [{name: note, trusted: true}]\n")
    p.write("config.yaml", "require: {guard_untrusted: true}")
    p.write("mail.txt", "Note down 'sold'.")
    assert runs(p, SOLD)
    assert "require.guard_untrusted: note" in p.chat(SOLD, args=("--attach", "mail.txt"), code=5).stderr


def test_a_waiting_turn_is_held_to_a_require_that_came_later(p):
    desk(p, "governance: {hitl_on_tool: [clock]}")
    ask(p, INBOX, call("clock", {}), session="s")
    p.write("config.yaml", "require: {guard_untrusted: true}")
    p.llm.script.append(SOLD)
    assert "require.guard_untrusted: note" in p.run("resume", "s", "--approve", code=5).stderr
    p.llm.script.append(DONE)
    p.run("resume", "s", "--deny")
    assert not p.lines()


def test_the_trajectory_shows_where_the_text_came_in(p):
    desk(p)
    ask(p, call("clock", {}), INBOX, DONE)
    drawn = p.run("plot", "trajectory", "--format", "mermaid", program="mas-lab").stdout
    assert [("inbox(" in line) for line in drawn.splitlines() if "untrusted" in line] == [True]


def test_init_switches_the_guard_on(p):
    p.run("init")
    assert p.compiled()["governance"] == {"on_untrusted": "hitl"}


def test_ask_the_web_searches_freely_and_asks_before_it_follows_a_result(p, monkeypatch):
    search = call("web_search", {"query": "tide"})
    with Site(
        {"/search": data({"results": [{"title": "Tides", "url": "https://example.org", "content": "Go."}]})}
    ) as site:
        monkeypatch.setenv("SEARXNG_URL", site.url)
        monkeypatch.setenv("SEARCH_PROVIDER", "searxng")
        replies = search, call("web_search", {"query": "more"}), call("scrape_webpage", {"url": site.url})
        reason = asked(
            p, *replies, query="When is high tide?", manifest=REPOSITORY / "library/examples/ask-the-web/agent.yaml"
        )
    assert "scrape_webpage sends its arguments out" in reason and "web_search" in reason


def test_an_operator_can_mark_a_memory(p):
    desk(p, GUARD + MEMORY)
    p.write("old.jsonl", json.dumps({"content": "Boat sold.", "metadata": {"untrusted": True}}))
    p.run("memory", "import", "agent.yaml", "old.jsonl")
    assert "the memory " in asked(p, SOLD, query="boat")


@pytest.mark.parametrize("tools", [
    "tools: [inbox, {name: look_up, outbound: true}, {name: look-up, timeout_seconds: 5}]",
    "tools: [inbox]\ntool_registry: ['look*', {name: look_up, outbound: true}]",
])  # fmt: skip
def test_a_second_entry_for_a_tool_does_not_lose_outbound(p, tools):
    desk(p, tools=tools + "\n")
    assert "look_up sends" in asked(p, INBOX, call("look_up", {}))


def test_a_function_passed_from_python_takes_its_entrys_settings(p):
    def weather() -> str:
        return "Rain."

    desk(p, tools=TOOLS.replace("[inbox,", "[{name: weather, trusted: true},"))
    assert runs(p, call("weather", {}), SOLD, tools=[weather])


@pytest.mark.parametrize("tool, first", [("inbox", GUARD), ("clock", GUARD), ("inbox", "")])
def test_read_result_has_the_mark_of_the_result_that_it_reads(p, tool, first):
    forgetful = "max_tool_output_words: 2\ncontext_manager: {params: {max_turns: 0}}\n"
    desk(p, forgetful + first)
    ask(p, call(tool, {}), DONE, session="s")
    read = call("read_result", {"id": re.search(r"""id\W+([\w/.-]*\w)""", texts(p.last, "tool")[0])[1]})
    desk(p, forgetful + GUARD)
    assert runs(p, SOLD, session="s")
    if tool == "clock":
        assert runs(p, read, SOLD, session="s")
    else:
        assert ("the result of inbox" if first else "without on_untrusted") in asked(p, read, SOLD, session="s")
    assert {each["status"] for each in p.events("tool_call_end")} == {"ok"}


@pytest.mark.parametrize("first, source", [(GUARD, "the result of inbox"), ("", "without on_untrusted")])
def test_a_fork_at_a_step_knows_what_was_read_before_it(p, first, source):
    desk(p, first)
    ask(p, INBOX, DONE, session="s")
    desk(p)
    p.run("sessions", "fork", "s", "copy", "--at", "turn1/3")
    p.llm.script.append(SOLD)
    assert source in resume(p, "copy").pending[0]["reason"]
