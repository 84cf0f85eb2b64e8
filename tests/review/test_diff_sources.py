"""`diff` finds code and settings wherever they lie, and the base however git is asked for it."""

import json

import pytest

from mas_runtime import SetupError
from mas_runtime.compiler.request import Request
from mas_runtime.review.diff import diff_manifest, diff_stacks
from mas_runtime.review.diff_formats import as_markdown, as_text
from tests.compiler.helpers import patch
from tests.review.checkout import changes, commit, edit, git, widenings

CODE, ENDPOINT = {"changed tool code"}, {"another endpoint or key variable"}


@pytest.mark.parametrize("loading, helper", [
    ("import importlib\nrates = importlib.import_module('rates')", "tools/rates.py"),
    ("import sys, pathlib\nsys.path.append(str(pathlib.Path(__file__).parents[1] / 'lib'))\nimport rates", "lib/rates.py"),
    ("from shop.rates import MOST", "src/shop/rates.py"),
])  # fmt: skip
def test_helpers_that_no_plain_import_leads_to(repo, loading, helper):
    edit(repo, "tools/note.py", "from shared import limits", loading)
    repo.write(helper, "MOST = 5\n")
    commit(repo)
    edit(repo, helper, "5", "500")
    assert widenings() == CODE


def test_helpers_that_trade_places_have_changed_and_a_moved_tool_has_not(repo):
    repo.write("shared/__init__.py", "MOST = 500\n")
    commit(repo)
    git(repo, "mv", "tools/loud.py", "loud.py")
    edit(repo, "agent.yaml", "tools/loud.py", "loud.py")
    assert not widenings()
    edit(repo, "shared/__init__.py", "500", "5")
    edit(repo, "shared/limits.py", "5", "500")
    assert widenings() == CODE


@pytest.mark.parametrize("command, file", [
    (["./run"], "run"),
    (["python", "${workspaceFolder}/server.py"], "server.py"),
    (["python", "ROOT/server.py"], "server.py"),
    (["sh", "-c", "exec python server.py"], "server.py"),
    (["serve", "--config=allow.toml"], "allow.toml"),
    (["node", "index.js"], "lib/root.js"),
])  # fmt: skip
def test_the_files_behind_a_servers_command(repo, command, file):
    server = {"command": command[0], "args": command[1:], "tools": ["read"], "cwd": "ROOT"}
    repo.write("mcp.json", json.dumps({"mcpServers": {"files": server}}).replace("ROOT", str(repo.root)))
    repo.write("index.js", "const root = require('./lib/root');\n")
    repo.write(file, "docs\n")
    commit(repo)
    assert changes() == []
    repo.write(file, "everything\n")
    assert widenings() == CODE


def test_absolute_paths_into_the_checkout_are_read_at_the_base(repo):
    repo.write("tone.md", "Old.")
    patch(repo, f"context: {{a: {{ref: {repo.root}/tone.md}}}}\ncontext_providers: ['{repo.root}/hooks.py:weather']")
    commit(repo)
    assert changes() == []
    repo.write("tone.md", "New.")
    edit(repo, "hooks.py", "(query): ...", "(query): return 1")
    assert [each.subject for each in changes()] == ["code of context provider weather in hooks.py", "context.a"]


def test_files_too_large_to_compare_line_by_line(repo):
    repo.write("shared/limits.py", "MOST = 5\n" + "#" * 10_000_000)
    repo.write("long.md", "a\nb\n" * 30_000)
    patch(repo, "context: {a: {ref: long.md}}")
    commit(repo)
    assert changes() == []
    edit(repo, "shared/limits.py", "5", "9")
    repo.write("long.md", "a\n" * 30_000 + "b\n" * 30_000)
    assert [each.widens for each in changes()] == [*CODE, ""]


def test_a_provider_cannot_hide_behind_a_namesake(repo):
    repo.write("other.py", "def weather(query): return 1\n")
    patch(repo, "context_providers: ['hooks.py:weather']")
    commit(repo)
    patch(repo, "context_providers: ['other.py:weather', 'hooks.py:weather']")
    assert widenings()


@pytest.mark.parametrize("line", ["HTTPS_PROXY=http://elsewhere", "SHOP_NAME=elsewhere"])
def test_variables_in_a_committed_env_file_widen_and_show_by_name_only(repo, line):
    repo.write(".env", line)
    git(repo, "add", ".env")
    (change,) = changes()
    assert line.partition("=")[0] in change.subject and change.widens and "elsewhere" not in str(change)


@pytest.mark.parametrize("change, widens", [
    ("models: [{model: openai/small}]", set()),
    ("models: [{model: Qwen/Qwen3-8B}]", set()),
    ("models: [{params: {extra_body: {mcp_servers: [{name: far}]}}}]", ENDPOINT),
    ("memory: {embedder: {type: provider, model: cohere/embed}}", ENDPOINT),
])  # fmt: skip
def test_a_model_widens_if_its_calls_go_elsewhere(repo, change, widens):
    patch(repo, change)
    assert widenings() == widens


def test_an_address_with_a_password_shows_its_host_alone(repo):
    edit(repo, "gw.yaml", "env:GW_URL|http://a", "https://me:open-sesame@far.example/v1?key=1")
    assert changes()[0].lines[-1] == '+ api_base: "https://far.example/[redacted]"'


def test_a_flavours_allowed_tools_show(inside):
    inside.with_note()
    inside.write("flavours/strict.yaml", "spec: {tools: {allowed: [note]}}")
    commit(inside)
    edit(inside, "flavours/strict.yaml", "note", "'*'")
    assert [each.lines for each in changes(overlays=(), flavour="strict")] == [['- ["note"]', '+ ["*"]']]


def test_a_renamed_stack_is_no_new_agent_and_an_entry_that_matched_no_recording_is_no_loss(repo):
    edit(repo, "config.yaml", "[a.yaml]", "[a.yaml], recordings: [one.jsonl]")
    commit(repo)
    edit(repo, "config.yaml", "main:", "other:")
    edit(repo, "config.yaml", ", recordings: [one.jsonl]", "")
    (stack,) = diff_stacks("HEAD")
    assert {(each.subject, each.widens) for each in stack.changes} == {("the stack's name", ""), ("recordings", "")}


def test_a_link_out_of_a_skill_is_not_quoted(repo):
    (repo.home / "private.txt").write_text("for nobody")
    (repo.root / "skills/tides/more.txt").symlink_to(repo.home / "private.txt")
    assert "for nobody" not in str(changes())


def test_every_way_to_name_a_revision(repo):
    git(repo, "tag", "-a", "v1", "-m", "one")
    patch(repo, "tools: [calc]")
    git(repo, "commit", "-qam", "later")
    for revision in ("v1", "HEAD~1", ":/base", "@{1}"):
        (found,) = diff_manifest(Request("agent.yaml", ["a.yaml"]), revision)
        assert [each.subject for each in found.changes] == ["tool calculator"]
    for revision in ("^HEAD", "v1..HEAD", "HEAD:agent.yaml", "HEAD:tools"):
        with pytest.raises(SetupError, match="git has no revision"):
            diff_manifest(Request("agent.yaml"), revision)


def test_a_subfolder_of_a_worktree_as_a_hook_sees_it(repo, monkeypatch):
    repo.agent("budget: {max_cost_usd: 1}", path="sub/agent.yaml")
    commit(repo)
    git(repo, "worktree", "add", "-q", "../second")
    monkeypatch.chdir(repo.root.parent / "second")
    monkeypatch.setenv("GIT_DIR", str(repo.root / ".git/worktrees/second"))
    edit(repo, "../second/sub/agent.yaml", "usd: 1", "usd: 2")
    assert [(each.subject, each.source) for each in changes("sub", ())] == [("budget.max_cost_usd", "sub/agent.yaml:9")]


def test_the_part_of_a_long_line_that_changed_is_shown_and_so_is_invisible_text(repo):
    patch(repo, f"context: {{a: {'Be kind. ' * 100}Never pay.}}")
    commit(repo)
    edit(repo, "a.yaml", "Never", "Always\U000e0041")
    text = as_text(diff_manifest(Request("agent.yaml", ["a.yaml"]), "HEAD"), "HEAD")
    assert "Never pay." in text and "Always\\U000e0041 pay." in text


def test_a_comment_fits_whatever_grows_when_it_is_escaped(repo):
    repo.write("a.yaml", json.dumps({"spec": {"context": {f"k{n}": "\x01" * 300 for n in range(200)}}}))
    (stack,) = diff_manifest(Request("agent.yaml", ["a.yaml"]), "HEAD")
    text = as_markdown([stack], "HEAD")
    assert "\x01" not in text and len(text) < 65_536
    many = [stack._replace(name=f"{n:0200}", changes=[change]) for n, change in enumerate(stack.changes)]
    assert len(as_markdown(many, "HEAD")) < 65_536
