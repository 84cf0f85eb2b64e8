"""`require.guard_untrusted`, `explain` and `diff`."""

import json

import pytest

from mas_runtime.compiler.explanation import explain
from tests.compiler.helpers import compiled, patch, refused, team, warnings
from tests.review.checkout import changes, commit, edit, widenings
from tests.untrusted.desk import GUARD, TOOLS, desk, reader_and_writer

REQUIRE = "require: {guard_untrusted: true}\n"
STORE = "memory: {type: semantic-persistent, path: m.db}"
OPENED = "untrusted text can reach it with nobody asked"
pytestmark = pytest.mark.usefixtures("inside")


def test_check_prints_each_path_with_its_files_and_lines(p):
    desk(p, "")
    p.write("config.yaml", "stacks: {prod: {manifest: agent.yaml}}\n" + REQUIRE)
    (result,) = json.loads(p.run("check", "--format", "json", code=1).stdout)["results"]
    assert [(each["rule"], each["line"]) for each in result["problems"]] == [("require", 9)] * 2
    assert result["problems"][1]["message"].splitlines()[1:] == [
        "    clerk reads from inbox (agent.yaml:9)",
        "    clerk calls note, which can change something (agent.yaml:9)",
    ]


@pytest.mark.parametrize("spec, is_open", [
    (GUARD, False),
    ("governance: {on_untrusted: block, hitl_mode: auto-approve}", False),
    ("governance: {hitl_on_tool: [look_up, 'effect:write']}", False),
    ("governance: {on_untrusted: off}", True),
    ("governance: {on_untrusted: hitl, hitl_mode: auto-approve}", True),
    ("governance: {hitl_on_tool: ['effect:write']}", True),
    ("governance: {hitl_on_tool: true, hitl_once_per_turn: true}", True),
])  # fmt: skip
def test_what_closes_a_path(p, spec, is_open):
    desk(p, spec)
    p.write("config.yaml", REQUIRE)
    assert "require.guard_untrusted" in refused() if is_open else not warnings()


@pytest.mark.parametrize("spec, is_open", [
    ("tools: [calculator, summarize_text, {name: note, trusted: true}]", False),
    ("tools: [inbox, calculator]", False),
    ("tools: [note]", True),
    ("tools: [web_search]", True),
    ("tools: [{name: web_search, outbound: false}]", False),
    ("tools: [inbox, memory-search]", True),
    ("tools: [{name: note, trusted: true}]\ncontext_providers: ['tools/clock.py:clock']", True),
])  # fmt: skip
def test_what_opens_a_path(p, spec, is_open):
    desk(p, spec, tools="")
    p.write("config.yaml", REQUIRE)
    assert "require.guard_untrusted" in refused() if is_open else not warnings()


@pytest.mark.parametrize("members, spec, own, step", [
    (("reader", "writer"), "", "", "reader gives a task to writer (mas.yaml:6)"),
    (("writer", "reader"), "", "", "reader answers writer (mas.yaml:6)"),
    (("reader", "writer"), "workflow: {type: sequential}", "", "passes the answer of reader to writer (mas.yaml:6)"),
    (("writer", "reader"), "workflow: {type: sequential}", "", "in a later turn, to writer (mas.yaml:6)"),
    (("writer", "reader"), "shared_memory: true\nworkflow: {type: sequential}", "", "the shared pool (mas.yaml:7)"),
    (("writer", "reader"), "workflow: {type: sequential}", STORE, "what reader stored in memory (writer.yaml:10)"),
])  # fmt: skip
def test_a_path_through_a_team(p, members, spec, own, step):
    reader_and_writer(p, own, own)
    p.write("config.yaml", REQUIRE)
    said = refused(manifest=team(p, spec, members))
    assert "reader reads from inbox (reader.yaml:9)" in said and step in said and "note, which can change" in said
    assert not warnings(manifest=team(p, GUARD + spec, members))


def test_a_delegators_guard_closes_a_path_only_if_it_cannot_be_bypassed(p):
    reader_and_writer(p, GUARD)
    p.write("config.yaml", REQUIRE)
    assert not warnings(manifest=team(p, members=("reader", "writer")))
    assert "note" in refused(manifest=team(p, "workflow: {type: sequential}", ("reader", "writer")))


def test_trust_on_a_local_member_warns(p):
    reader_and_writer(p)
    team(p, members=("reader", "writer"))
    edit(p, "mas.yaml", "ref: reader.yaml", "ref: reader.yaml, trusted: true")
    assert "no effect on a member that runs here" in warnings(manifest="mas.yaml")


def test_explain_lists_sources_and_guarded_calls(p):
    desk(p)
    assert [(each["kind"], each["name"]) for each in explain(compiled())["untrusted"]] == [
        ("untrusted source", "inbox"),
        ("untrusted source", "look_up"),
        ("outbound call", "look_up"),
        ("writing call", "note"),
    ]
    assert "outbound call look_up (from agent.yaml:9)" in p.run("explain", "agent.yaml").stdout


@pytest.mark.parametrize("before, after, expected", [
    ("", "tools: [{name: inbox, trusted: true}]", {"its text is now trusted"}),
    ("", "tools: [{name: look_up, outbound: false}]", {"it no longer counts as outbound"}),
    ("tools: [{name: inbox, outbound: true}]", "", {"it no longer counts as outbound"}),
    ("", "tools: [{name: web_search, outbound: false}]", {"a new tool", "it no longer counts as outbound"}),
    ("", "tools: [{name: clock, trusted: false, outbound: true}]", set()),
    ("tools: [calculator]", "tools: [{name: calculator, trusted: true}]", set()),
    ("", "governance: {on_untrusted: block}", set()),
    ("governance: {on_untrusted: block}", "", {"calls that were blocked can be approved"}),
    ("", "governance: {on_untrusted: null}", {"a lost guard on untrusted text", OPENED}),
    ("", "governance: {hitl_mode: auto-approve}", {"automatic approval", OPENED}),
    ("governance: null", "governance: null\ntools: [{name: clock, trusted: false}]", {OPENED}),
])  # fmt: skip
def test_diff(p, before, after, expected):
    desk(p)
    patch(p, before or "{}")
    commit(p)
    patch(p, after or "{}")
    assert widenings() == expected


def test_diff_prints_a_new_path_and_marks_a_lost_rule(p):
    desk(p, "", TOOLS.replace("inbox, ", "").replace("outbound", "trusted"))
    p.write("config.yaml", REQUIRE)
    commit(p)
    edit(p, "agent.yaml", "tools: [", "tools: [inbox, ")
    p.write("config.yaml", "{}")
    found = {change.widens: change for change in changes(overlays=())}
    assert found.keys() == {"a new tool", OPENED, "a weaker require"}
    assert found[OPENED].lines[0] == "+ clerk reads from inbox (agent.yaml:9)"


def test_diff_marks_a_servers_tool_that_loses_its_stricter_entry(p):
    p.write("mcp.json", json.dumps({"mcpServers": {"shop": {"command": "shop"}}}))
    whole = "{name: 'mcp:shop', trusted: true}"
    p.agent(f"infra_refs: [mcp.json]\ntools: [{whole}, {{name: 'mcp:shop/reviews', trusted: false}}]\n" + GUARD)
    commit(p)
    p.agent(f"infra_refs: [mcp.json]\ntools: [{whole}]\n" + GUARD)
    assert [(each.subject, each.widens) for each in changes(overlays=()) if each.widens] == [
        ("tool reviews", "its text is now trusted")
    ]


def test_a_stacks_own_require_counts(p):
    desk(p, "")
    p.write("config.yaml", "stacks:\n  dev: {manifest: agent.yaml}\n  prod:\n    manifest: agent.yaml\n    " + REQUIRE)
    results = json.loads(p.run("check", "--format", "json", code=1).stdout)["results"]
    assert {each["name"]: each["ok"] for each in results} == {"dev": True, "prod": False}
