"""What each kind of tool counts as, in review and at the gate."""

import json

import pytest

from mas_runtime.compiler.explanation import explain
from mas_runtime.spec.trust import Trust, default_trust, trust_of
from tests.compiler.helpers import compiled, patch, planned, warnings
from tests.compiler.test_tool_sources import case  # noqa: F401
from tests.review.checkout import commit, widenings
from tests.support.in_process import ask
from tests.support.project import REPOSITORY
from tests.support.provider import call, say
from tests.tools.mcp.workshop import workshop
from tests.tools.sql.parts import sqlite
from tests.untrusted.desk import GUARD, desk

pytestmark = pytest.mark.usefixtures("inside")
SOURCE, OUTBOUND = "untrusted source", "outbound call"


def roles(*overlays):
    return {each["kind"] for each in explain(compiled(*overlays))["untrusted"]} - {"writing call"}


@pytest.mark.parametrize("entry, expected", [
    ("calculator, summarize_text, ask_user, memory-search", set()),
    ("inbox", {SOURCE}),
    ("{name: files, params: {root: .}}", {SOURCE}),
    ("{name: sql, params: {path: ops.db}}", {SOURCE}),
    ("{name: shell, params: {root: .}}", {SOURCE}),
    ("{name: shell, params: {root: ., network: true}}", {SOURCE, OUTBOUND}),
    ("{name: shell, params: {root: ., sandbox: false}}", {SOURCE, OUTBOUND}),
    ("web_search", {SOURCE, OUTBOUND}),
    ("scrape_webpage", {SOURCE, OUTBOUND}),
])  # fmt: skip
def test_the_defaults(p, entry, expected):
    sqlite(p.root / "ops.db")
    desk(p, tools=f"tools: [{entry}]\n")
    assert roles() == expected


def test_every_kind_takes_both_settings_from_its_entry(p, case):  # noqa: F811
    patch(p, f"tools: {case.written()}")
    assert (OUTBOUND in roles("a.yaml")) == (":" in case.entry)
    patch(p, f"tools: {case.written(trusted=False, outbound=True)}")
    assert roles("a.yaml") == {SOURCE, OUTBOUND}
    patch(p, f"tools: {case.written(trusted=True, outbound=False)}")
    assert not roles("a.yaml")
    agent = planned("a.yaml")  # The gate has only a tool's names to go by.
    assert {trust_of(agent, tool.names) for tool in agent.tool_sources[0].list_tools()} == {Trust(True, False)}


def test_documents_are_untrusted_unless_every_entry_says_otherwise(p):
    p.write("docs/a.md", "Hours.")
    p.agent("knowledge: [{name: own, paths: docs, trusted: true}, {name: mail, paths: docs}]")
    assert roles() == {SOURCE} and "trusted has no effect" in warnings()
    patch(p, "{}")
    commit(p)
    patch(p, "knowledge: [{name: mail, trusted: true}]")
    assert not roles("a.yaml") and widenings() == {"its text is now trusted"}


def test_an_unknown_kind_or_tool_fails_closed(p):
    desk(p)
    assert default_trust(object()) == trust_of(planned(), ["other"]) == Trust(trusted=False, outbound=True)


def test_the_users_answer_is_trusted_and_a_file_is_not(p):
    desk(p, GUARD, "tools: [ask_user, {name: files, params: {root: ., write: true}}]\n")
    p.write("mail.txt", "Write 'sold'.")
    write, read = call("write_file", {"path": "a.txt", "content": "sold"}), call("read_file", {"path": "mail.txt"})
    ask(p, call("ask_user", {"question": "Which?"}), session="s")
    p.llm.script += [write, say("done")]
    assert json.loads(p.run("resume", "s", "--answer", "That one.", "--json").stdout)["status"] == "ok"
    (question,) = ask(p, read, write).pending
    assert "the result of read_file" in question["reason"] and "diff" in question


@pytest.mark.parametrize(
    "manifest", sorted(REPOSITORY.glob("library/examples/*/agent.yaml")), ids=lambda each: each.parent.name
)
def test_the_examples_switch_the_guard_on(manifest):
    assert planned(manifest=manifest).governance.on_untrusted == "hitl"


def test_a_servers_resources_are_untrusted_and_outbound(p):
    read = call("read_resource", {"uri": "shop://hours"})
    with workshop(p, "tools: ['mcp:shop']\n" + GUARD, resources=True):
        (question,) = ask(p, read, call("list_resources", {})).pending
    assert "list_resources sends" in question["reason"] and "the result of read_resource" in question["reason"]
