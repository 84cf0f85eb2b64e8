"""`search_knowledge` in a turn, and `knowledge` in validate, explain and diff."""

import json
import shutil

import pytest

from mas_runtime import assert_replays
from mas_runtime.compiler.explanation import explain
from mas_runtime.spec.plan import Plan
from tests.compiler.helpers import compiled, function, patch, refused, team
from tests.knowledge.parts import MANUALS, agent, search, shop
from tests.review.checkout import changes, commit, widenings
from tests.support.in_process import ask, resume
from tests.support.project import offered, texts
from tests.support.provider import call, say

TOP_ONE = MANUALS.replace("}", ", top_k: 1}")


def look(query):
    return call("search_knowledge", {"query": query})


def test_passages_carry_the_numbers_of_their_citations_across_searches(inside):
    shop(inside, TOP_ONE)
    result = ask(inside, look("crumbs in the tray"), look("guaranteed"), look("toaster"), look(" "), say("See [2]."))
    first, second, third, empty = texts(inside.last, "tool")
    assert second.startswith("[2] docs/kettle.md: Kettle > Warranty\nCovered for 24 months.\n")
    assert first.startswith("[1] docs/toaster.md: Toaster\n") and third == first and "empty" in empty
    place = {"source": "docs/kettle.md", "heading": "Kettle > Warranty"}
    assert result.citations[1:] == [{"n": 2, "title": "docs/kettle.md: Kettle > Warranty", "url": "", **place}]
    assert offered(inside.last) == ["search_knowledge"]
    assert inside.last["tools"][0]["function"]["description"].endswith("\n- manuals: Product manuals.")


@pytest.mark.parametrize("query", ['"open', "a OR NOT b*", "terms: (x", "the", "\0\ud800"])
def test_a_query_is_only_text(inside, query):
    shop(inside, embedder="{type: none}")
    assert search(query) == [] and search(f"{query} vinegar")[0].heading == "Kettle > Descaling"


def test_each_entry_gives_at_most_its_top_k(inside):
    inside.write("faq/a.md", "# One\nKettle.\n# Two\nKettle lid.\n# Three\nKettle base.\n# Four\nKettle cord.")
    shop(inside, "{name: faq, paths: [faq], top_k: 1}", "{name: manuals, paths: [docs], top_k: 3}")
    assert sorted(each.source for each in search("kettle")) == ["docs/kettle.md", "docs/kettle.md", "faq/a.md"]


def test_a_search_waits_for_approval_and_is_resumed(inside):
    shop(inside, TOP_ONE, spec="governance: {hitl_on_tool: [search_knowledge]}")
    assert ask(inside, look("guaranteed"), say("ok"), session="s").status == "suspended"
    assert resume(inside, "s", "approve").citations[0]["source"] == "docs/kettle.md"


def test_a_replay_opens_no_index_and_notices_another_description(inside):
    shop(inside)
    inside.chat(look("guaranteed"), say("Two years [1]."), args=("--record", "run.jsonl"))
    shutil.rmtree(inside.home / "cache")
    assert_replays("run.jsonl")
    assert not (inside.home / "cache/mas/knowledge").exists()
    with pytest.raises(AssertionError, match="search_knowledge"):
        assert_replays("run.jsonl", overlays=[patch(inside, "knowledge: [{name: manuals, description: Recipes.}]")])


def test_a_member_has_its_own_documents(inside):
    shop(inside, TOP_ONE, path="clerk.yaml")
    inside.agent(name="lead", path="lead.yaml")
    replies = call("delegate_to_clerk", {"task": "go"}), look("guaranteed"), say("24 [1]"), say("24 [1]")
    assert ask(inside, *replies, manifest=team(inside)).citations[0]["source"] == "docs/kettle.md"
    assert "search_knowledge" not in offered(inside.last)


@pytest.mark.parametrize("entries, words", [
    (["{name: a, paths: [doc]}"], "Did you mean 'docs'?"),
    (["{name: a, paths: ['nowhere/*.md']}"], "there is no file or folder nowhere"),
    (["{name: a, paths: []}"], "has no paths"),
    (["{name: a}"], "'paths'"),
    (["{paths: [docs]}"], "'name'"),
    (["{name: a, paths: ['https://example.com/faq']}"], "no URLs"),
    (["{name: a, paths: [.env]}"], "never indexed"),
    (["{name: a, paths: [docs], exclude: ['!']}"], "not a valid pattern"),
    (["{name: a, paths: ['docs/[z-a].md']}"], "not a valid pattern"),
    (["{name: a, paths: [docs], top_k: 0}"], "top_k"),
    ([MANUALS, MANUALS], "two knowledge entries"),
])  # fmt: skip
def test_a_bad_setting_is_refused_at_its_line(inside, entries, words):
    inside.write(".env", "")
    shop(inside, *entries)
    assert words in (message := refused()) and "agent.yaml:9:" in message


def test_rules_and_flavours_can_refuse_the_tool_and_its_name_is_taken(inside):
    shop(inside)
    inside.write("strict.yaml", "spec: {tools: {allowed: [other]}}")
    assert "does not allow the tool 'search_knowledge'" in refused(flavour="strict.yaml")
    function(inside, "search_knowledge")
    assert "two different tools" in refused(patch(inside, "tools: [search_knowledge]"))
    inside.write("config.yaml", "require: {forbid_tools: ['effect:write', 'effect:idempotent']}")
    assert not compiled().warnings
    inside.write("config.yaml", "require: {forbid_tools: [search_knowledge]}")
    assert "agent.yaml:9:" in refused()


def test_an_overlay_s_path_starts_from_the_overlay_and_explain_shows_it(inside):
    shop(inside)
    inside.write("extra/faq/a.md", "Tea.")
    result = compiled(patch(inside, "knowledge: [{name: manuals, paths: [faq]}]", "extra/a.yaml"))
    report = explain(result, "knowledge.manuals.paths")
    bound = [(each["target"], each["source"]) for each in report["bindings"]]
    assert bound == [("docs", "agent.yaml:9"), ("extra/faq", "extra/a.yaml:2")]
    assert explain(result, "knowledge.manuals.top_k")["values"][0]["value"] == 5
    assert Plan.from_json(json.loads(result.plan.as_text)).agents == result.plan.agents


def test_diff_marks_more_documents_and_not_fewer(inside):
    for name in ("docs/sub/a.md", "docs/.old/a.md", "docs/keys", "faq/a.md", "synced/a.md", "staff/a.md", "a.yaml"):
        inside.write(name, "")
    inside.write(".gitignore", "synced/")
    others = "{name: faq, paths: [faq], exclude: [drafts/]}", "{name: synced, paths: [synced]}"
    shop(inside, MANUALS, *others)
    commit(inside)
    assert not changes()
    more = {"more documents can be searched"}
    for settings, expected in {
        "paths: [docs/sub, docs/kettle.md, 'docs/*.md'], description: Other., top_k: 9": set(),
        "paths: [faq], exclude: [drafts/, '*.txt']": set(),
        "paths: [docs, staff]": more,
        "paths: [docs/.old]": more,
        "paths: [docs/keys]": more,
        "paths: [faq]": more,
        "paths: [faq], exclude: [drafts/, '!drafts/']": more,
    }.items():
        agent(inside, f"{{name: manuals, {settings}}}", *others)
        assert changes() and widenings() == expected, settings
    agent(inside, MANUALS, *others)
    patch(inside, "knowledge: [{name: manuals, paths: [staff]}]")
    assert [(each.subject, each.source) for each in changes()] == [("knowledge manuals", "a.yaml:2")]
