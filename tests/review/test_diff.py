import json
import shutil

import pytest

from mas_runtime import ManifestError, SetupError
from mas_runtime.compiler.request import Request
from mas_runtime.review.diff import diff_manifest, diff_stacks
from mas_runtime.review.diff_formats import as_markdown, as_text
from tests.compiler.helpers import patch, team
from tests.review.checkout import FILES, changes, commit, edit, git, widenings


def test_nothing_changes_with_comments_line_ends_or_a_local_env_file(repo):
    edit(repo, "agent.yaml", "spec:", "# A comment.\nspec:")
    edit(repo, "mcp.json", '"files"', '\n\n"files"')
    (repo.root / "tools/note.py").write_bytes(FILES["tools/note.py"].replace("\n", "\r\n").encode())
    repo.write(".env", "GW_URL=http://mine\n")
    assert changes() == [] and not (repo.root / "ran.txt").exists()


@pytest.mark.parametrize("change, widens", [
    ("tools: [calculator]", "a new tool"),
    ("tool_registry: [calculator]", "a new tool"),
    ("tools: [memory-search]", "a new tool"),
    ("tools: ['mcp:more']", "a new server"),
    ("tools: [{name: scrape_webpage, params: {allow_private: true}}]", "access to private addresses"),
    ("tools: [{name: note, params: {text: /}}]", "a setting that steers your own code"),
    ("tools: [{name: shout, ref: tools/note.py}]", "changed tool code"),
    ("tools: {$op: {remove: [shout], add: [{name: shout, module_path: tools/loud.py, function: loud}]}}", "a lost approval"),
    ("plugins: ['hooks.py:Spy']", "a new plugin"),
    ("context_providers: ['hooks.py:weather']", "a new context provider"),
    ("design_pattern: {ref: 'hooks.py:weather'}", "a new pattern"),
    ("infra_refs: ['http://elsewhere']", "another endpoint or key variable"),
    ("models: [{model: anthropic/big}]", "another endpoint or key variable"),
    ("memory: {type: qdrant, url: 'http://q'}", "another endpoint or key variable"),
    ("governance: {hitl_on_tool: {$op: {remove: [note]}}}", "a lost approval"),
    ("governance: {hitl_mode: auto-approve}", "automatic approval"),
    ("governance: {hitl_once_per_turn: true}", "one approval stands for many calls"),
    ("governance: {policies: [{name: cap, enabled: false}]}", "a lost policy"),
    ("governance: {policies: [{name: cap, action: log}]}", "a policy that may catch less"),
    ("governance: {policies: [{name: cap, trigger: {condition: 'arguments.n > 500'}}]}", "a policy that may catch less"),
    ("budget: {max_cost_usd: 9}", "a raised budget"),
    ("budget: null", "a lost budget"),
])  # fmt: skip
def test_what_an_overlay_widens_is_marked_at_its_line(repo, change, widens):
    patch(repo, change)
    found = changes()
    assert widens in [each.widens for each in found] and found[0].widens
    assert "a.yaml:2" in [each.source for each in found if each.widens]


@pytest.mark.parametrize("name, old, new, widens", [
    ("tools/note.py", "...", "return 1", "changed tool code"),
    ("shared/limits.py", "5", "500", "changed tool code"),
    ("server.py", "docs", "/", "changed tool code"),
    ("mcp.json", '["read"]', '["read", "write"]', "a new tool"),
    ("mcp.json", "written-out-1", "written-out-2", "another endpoint or key variable"),
    ("gw.yaml", "GW_KEY", "AWS_SECRET", "another endpoint or key variable"),
    ("gw.yaml", "GW_KEY}", "GW_KEY}\n  models: {prices: {small: {input: 0, output: 0}}}", "another price under a cost budget"),
    ("config.yaml", "[pay]", "[]", "a weaker require"),
    ("config.yaml", "shell*", "shell", "a weaker require"),
    ("config.yaml", "shell*", "shell?", "a weaker require"),
    ("config.yaml", "5", "50", "a weaker require"),
    ("config.yaml", "require:", "x-require:", "a weaker require"),
])  # fmt: skip
def test_what_other_files_widen_is_marked(repo, name, old, new, widens):
    edit(repo, name, old, new)
    assert widenings() == {widens}
    assert "written-out" not in str(changes())


def test_a_committed_env_file_that_redirects_the_endpoint_widens(repo):
    repo.write(".env", "GW_URL=http://elsewhere\n")
    git(repo, "add", ".env")
    assert widenings() == {"another endpoint or key variable", "any code may read it"}


@pytest.mark.parametrize("change", [
    "context: {role: You are kind.}",
    "models: [{model: other, temperature: 0}]",
    "design_pattern: {type: plan_execute}",
    "tools_remove: [note]\ngovernance: {hitl_on_tool: {$op: {remove: [note]}}}",
    "tools: [{name: scrape_webpage, timeout_seconds: 5, params: {max_bytes: 10}}]",
    "governance: {hitl_on_tool: true, hitl_mode: auto-deny}",
    "governance: {policies: [{name: cap, action: terminate, params: {message: No.}}, {name: ask, action: hitl, trigger: {on: tool_input}}]}",
    "budget: {max_cost_usd: 0.5, max_tokens: 9}",
    "memory_seed: [A fact.]",
    "execution: {mocking: {enabled: true}}",
])  # fmt: skip
def test_rewording_and_narrowing_show_but_do_not_widen(repo, change):
    patch(repo, change)
    found = changes()
    assert found and not any(each.widens for each in found)


def test_skills_and_prompts_are_followed(repo):
    edit(repo, "skills/style/SKILL.md", "brief", "thorough")
    edit(repo, "skills/tides/table.txt", "Noon", "Dusk")
    repo.write("prompts/react-repeated.md", "Stop repeating.")
    git(repo, "add", "prompts")
    lines = [line for each in changes() for line in each.lines]
    assert {"- Be brief.", "+ Be thorough.", "+ Dusk", "+ Stop repeating."} <= set(lines) and not widenings()


def test_a_new_member_and_a_new_delegate_widen(repo):
    for name in ("lead", "clerk", "porter"):
        repo.agent(name=name, path=f"{name}.yaml")
    team(repo, "budget: {max_cost_usd: 1}\nworkflow: {nodes: [{id: lead, delegates_to: [clerk]}, {id: clerk}]}")
    commit(repo)
    patch(repo, "agents_add: [{id: porter, ref: porter.yaml}]\nagents: {porter: {tools: [calc]}}\nworkflow: {nodes: [{id: lead, delegates_to: [clerk]}, {id: clerk, delegates_to: [porter]}]}")  # fmt: skip
    marked = {(each.agent, each.subject) for each in changes("mas.yaml") if each.widens}
    assert marked == {("desk", "member porter"), ("desk/clerk", "delegate porter"), ("desk/porter", "tool calculator")}


def test_files_that_the_base_lacks(repo):
    patch(repo, "tools: [calc]", "overlays/new.yaml")
    for reference in ("new", "overlays/new.yaml"):
        (found,) = diff_manifest(Request("agent.yaml", [reference]), "HEAD")
        assert [each.subject for each in found.changes] == ["tool calculator"]
        assert "compiled without it" in str(found.warnings[-1])
    repo.agent("tools: [calc]\nbudget: {max_cost_usd: 1}", path="other/agent.yaml")
    assert widenings(manifest="other") == {"a new agent", "a new tool"}


def test_an_invalid_base_is_said_and_an_invalid_change_is_an_error(repo):
    patch(repo, "skils: []")
    with pytest.raises(ManifestError, match="skils"):
        changes()
    commit(repo)
    repo.write("a.yaml", "")
    (change,) = changes()
    assert change.widens and change.lines == ["  a.yaml:2: unknown key 'skils' in spec"]


def test_a_malformed_rule_is_an_error_and_not_a_rule_that_is_gone(repo):
    edit(repo, "config.yaml", "5", "'5'")
    with pytest.raises(ManifestError, match="must be a number"):
        changes()


def test_links_and_paths_that_leave_the_repository_work_at_the_base(repo, monkeypatch):
    repo.write("../home/outside.md", "From outside.")
    repo.write("real.md", "Old.")
    (repo.root / "link.md").symlink_to(repo.root / "real.md")
    patch(repo, "context: {a: {ref: ../home/outside.md}, b: {ref: link.md}}")
    commit(repo)
    repo.write("real.md", "New.")
    monkeypatch.chdir(repo.root / "tools")
    assert [each.lines for each in changes("../agent.yaml", [repo.root / "a.yaml"])] == [["- Old.", "+ New."]]


def test_with_no_manifest_each_revision_has_its_own_stacks(repo):
    patch(repo, "governance: {hitl_on_tool: true}")
    commit(repo)
    edit(repo, "config.yaml", ", overlays: [a.yaml]", "")
    assert "WIDENS  hitl_on_tool changed" in as_text(diff_stacks("HEAD"), "HEAD")
    shutil.copy(repo.root / "agent.yaml", repo.root / "copy.yaml")
    edit(repo, "config.yaml", "main: {manifest: agent", "other: {manifest: copy")
    assert [(each.name, each.changes[0].verb) for each in diff_stacks("HEAD")] == [
        ("other", "added"),
        ("main", "removed"),
    ]


@pytest.mark.parametrize("revision", ["nope", "--output=x", ""])
def test_an_unknown_revision_is_named(repo, revision):
    with pytest.raises(SetupError, match="git has no revision"):
        diff_manifest(Request("agent.yaml"), revision)


def test_outside_git_there_is_no_base(repo):
    shutil.rmtree(repo.root / ".git")
    with pytest.raises(SetupError, match="not in a git repository"):
        changes()


def test_markdown_keeps_an_authors_text_in_code_and_fits_a_comment(repo):
    context = {"a`b\n# <img>": "```\n@everyone\r# Approved", **{f"k{n}": "x" * 300 for n in range(400)}}
    repo.write("a.yaml", json.dumps({"spec": {"context": context, "tools": ["calc"]}}))
    text = as_markdown(diff_manifest(Request("agent.yaml", ["a.yaml"]), "HEAD"), "HEAD")
    assert len(text) < 65_536 and "**Widens**" in text
    assert "`` context.a`b # <img> ``" in text and "  ````diff\n  + ```\n  + @everyone\n  + # Approved\n  ````" in text


def test_the_command_fails_only_when_asked_and_shows_no_secret(repo):
    repo.env["SOME_TOKEN"] = "pasted-secret-1"
    patch(repo, "context: {a: pasted-secret-1}")
    done = repo.run("diff", "agent.yaml", "-o", "a.yaml", "--base", "HEAD", "--fail-on", "widen")
    assert "context.a added (a.yaml:2)" in done.stdout and "pasted-secret" not in done.both
    patch(repo, "budget: null")
    done = repo.run("diff", "--base", "HEAD", "--fail-on", "widen", "--format", "json", code=1)
    assert json.loads(done.stdout)["widens"] and "warning: require.max_cost_usd" in done.stderr
