"""`files` and `shell` in `validate`, `diff`, rules, approvals and recordings."""

import json
import shutil

import pytest

from mas_runtime import Agent
from mas_runtime.compiler.explanation import explain
from tests.compiler.helpers import compiled, function, patch, planned, refused, warnings
from tests.review.checkout import changes, commit, widenings
from tests.support.in_process import ask, resume
from tests.support.programs import need
from tests.support.project import REPOSITORY, offered, texts
from tests.support.provider import call, say
from tests.tools.files.workshop import workshop

EDIT = call("edit_file", {"path": "app.py", "old": "PRICE = 12\nTAX = 12\n", "new": "PRICE = 12\nTAX = 7\x1b[2K\n"})


@pytest.mark.parametrize("tool, setting, words", [
    ("files", "root: ./rpeo", "there is no folder at rpeo. Did you mean 'repo'?"),
    ("files", "root: agent.yaml", "the folder that holds this file"),
    ("files", "root: env:ROOT", "takes no variables"),
    ("files", "write: 'yes'", "files.params.write must be true or false"),
    ("files", "network: true", "unknown key 'network'"),
    ("shell", "alowed: [ls]", "Did you mean 'allowed'?"),
    ("shell", "allowed: ls", "must be a list"),
    ("shell", "allowed: ['ls | wc']", "unquoted '|'"),
    ("shell", "allowed: [\"echo 'a\"]", "unclosed quote"),
    ("shell", "read: [gone]", "there is no folder at gone"),
    ("shell", "env: {'A=B': c}", "cannot be a variable's name"),
])  # fmt: skip
def test_a_bad_setting_is_refused_at_its_line(inside, tool, setting, words):
    inside.write("repo/a", "")
    inside.agent(f"tools:\n  - name: {tool}\n    params:\n      {setting}")
    assert refused().startswith("agent.yaml:12:") and words in refused()


def test_explain_gives_the_default_of_a_setting(inside):
    inside.agent("tools: [shell]")
    assert explain(compiled(), "tools.shell.params.sandbox")["values"][0]["value"] is True


def test_bounds_without_a_sandbox_warn(inside):
    inside.agent("tools: [{name: shell, params: {sandbox: false, write: true, network: false}}]")
    assert "network has no effect" in warnings() and "write" not in warnings()


def test_paths_start_from_the_file_that_names_them_and_keys_stay_out_of_the_plan(inside):
    inside.write("more/repo/a", "")
    inside.agent("tools: [shell]")
    patch(inside, "tools: [{name: shell, params: {root: repo, env: {A_TOKEN: written-out-1}}}]", "more/a.yaml")
    assert planned("more/a.yaml").tools[0].root == "more/repo"
    assert "written-out-1" not in compiled("more/a.yaml").plan.as_text


@pytest.mark.parametrize("name, entry", [("read_file", "files"), ("sql_schema", "{name: sql, params: {path: env:DB}}")])
def test_a_tool_of_ones_own_with_a_name_that_an_entry_gives_fails_validation(inside, name, entry):
    function(inside, name)
    inside.agent(f"tools:\n  - {entry}\n  - {name}")
    assert f"agent.yaml:11:7: error: two different tools are named '{name}'" in refused()


def test_other_tools_with_these_names_keep_them(inside):
    function(inside, "files")
    inside.write("mcp.json", json.dumps({"mcpServers": {"a": {"command": "a", "tools": ["shell"], "sandbox": {"network": {}}}}}))  # fmt: skip
    inside.agent("tools: [files, shell]\ninfra_refs: [mcp.json]")
    assert [tool.listed_name for tool in planned().tools] == ["files", "mcp:a/shell"]
    assert "'sandbox' has no effect" in warnings()  # It is VS Code's.
    function(inside, "edit_file")
    inside.agent("tools: [edit_file]\ntool_registry: ['*']\ngovernance: {hitl_on_tool: true}")
    assert not compiled().plan.sources and "shell" not in [tool.listed_name for tool in planned().tools]
    assert "diff" not in ask(inside, call("edit_file", {"text": "a"})).pending[0]


@pytest.mark.parametrize("tool, narrow, wide, reason", [
    ("files", "root: repo/src", "root: repo", "a wider root"),
    ("files", "root: repo", "root: repo/up", "a wider root"),
    ("shell", "root: .", "root: ..", "a wider root"),
    ("shell", "", "write: true", "files can be written"),
    ("shell", "", "network: true", "access to the network"),
    ("shell", "read: [repo/src]", "read: [repo]", "more folders can be read"),
    ("shell", "", "env: {A: b}", "other variables for commands"),
    ("shell", "allowed: [ls]", "allowed: [ls, rm]", "a new allowed command"),
    ("shell", "allowed: [git status, 'git log *']", "allowed: ['git *']", "a new allowed command"),
    ("shell", "allowed: [ls]", "", "any command is allowed"),
    ("shell", "", "sandbox: false", "a lost sandbox"),
    ("server", "true", "false", "a lost sandbox"),
    ("server", "true", '{"write": ["repo"]}', "files can be written"),
])  # fmt: skip
def test_diff_marks_each_widening_once_and_not_its_reverse(inside, tool, narrow, wide, reason):
    def choose(params):
        server = f'{{"mcpServers": {{"a": {{"command": "a", "sandbox": {params if tool == "server" else "false"}}}}}}}'
        inside.write("mcp.json", server)
        patch(inside, "tools: ['mcp:a']" if tool == "server" else f"tools: [{{name: {tool}, params: {{{params}}}}}]")

    inside.write("repo/src/a", "")
    (inside.root / "repo/up").symlink_to("..")
    inside.agent("infra_refs: [mcp.json]")
    choose(narrow)
    commit(inside)
    choose(wide)
    assert [(each.widens, each.source.partition(":")[0]) for each in changes()] == [
        (reason, "mcp.json" if tool == "server" else "a.yaml")
    ]
    commit(inside)
    choose(narrow)
    assert not widenings()


def test_diff_finds_no_change_in_a_root_that_git_does_not_have(inside):
    inside.write(".gitignore", "repo/")
    inside.write("a.yaml", "")
    workshop(inside, "files")
    commit(inside)
    assert not changes()
    workshop(inside, "files", "write: true")
    assert widenings() == {"a new tool", "files can be written"}


@pytest.mark.parametrize("tool, params, writes", [
    ("files", "", False), ("files", "write: true", True),
    ("shell", "", False), ("shell", "write: true", True), ("shell", "network: true", True), ("shell", "sandbox: false", True),
])  # fmt: skip
def test_rules_about_writes_cover_them(inside, tool, params, writes):
    need("bwrap")
    workshop(inside, tool, params, "governance: {hitl_on_tool: ['effect:write']}")
    replies = [call("shell", {"command": "true"}) if tool == "shell" else EDIT, say("ok")]
    assert (ask(inside, *replies).status == "suspended") == writes
    inside.write("config.yaml", "require: {forbid_tools: ['effect:write']}")
    assert "require.forbid_tools" in refused() if writes else compiled()


def test_an_approval_for_an_edit_shows_a_diff(inside):
    workshop(inside, "files", "write: true", "governance: {hitl_on_tool: [files]}")
    shown = inside.chat(EDIT, args=("--session", "s"), code=5).stderr
    diff = "--- app.py\n+++ app.py\n PRICE = 12\n-TAX = 12\n+TAX = 7\x1b[2K"
    assert "".join(f"  | {line}\n" for line in diff.replace("\x1b", r"\x1b").split("\n")) in shown
    assert inside.events("approval_request")[0]["diff"] == diff
    inside.llm.script += [call("write_file", {"path": "b.py", "content": "A\nB\n"})]
    (question,) = resume(inside, "s", "approve").pending
    assert question["diff"].endswith("\n+++ b.py\n+A\n+B") and inside.lines("repo/app.py")[1].startswith("TAX = 7")


def test_the_coding_example_fixes_its_project_and_replays_without_a_sandbox(inside):
    need("bwrap")
    shutil.copytree(REPOSITORY / "library/examples/coding", inside.root, dirs_exist_ok=True)
    run_tests = call("shell", {"command": "sh test.sh"})
    fix = call("edit_file", {"path": "slug.sh", "old": "tr -c ", "new": "tr -cs "})
    inside.llm.script += [run_tests, fix, run_tests, say("Fixed.")]
    with Agent.load("agent.yaml", approve=lambda question: "diff" in question) as agent:
        assert agent.run_sync("Fix it").answer == "Fixed."
    first, _, second = texts(inside.last, "tool")
    assert first.startswith("Exit code: 1") and second.startswith("Exit code: 0") and "shell" in offered(inside.last)
    inside.env["PATH"] = inside.env["PATH"].partition(":")[0]
    inside.run("replay", "recordings/fix-the-test.jsonl")
