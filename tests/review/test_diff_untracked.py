"""What git does not track is never quoted, and what no revision holds is named."""

import json
import re

import pytest

from mas_runtime import ManifestError
from mas_runtime.compiler.request import Request
from mas_runtime.review.diff import diff_manifest, diff_stacks
from mas_runtime.review.diff_formats import as_json, as_markdown, as_text, widens
from tests.compiler.helpers import patch
from tests.review.checkout import commit, git
from tests.review.pull_requests import document, server

PRIVATE = "only-on-this-machine"
USES = {
    "prompt": ("context: {a: {ref: PATH}}", "x.md", PRIVATE),
    "part of a prompt": ("context: {a: [Read this., {ref: PATH}]}", "x.md", f"One.\n{PRIVATE}"),
    "step": ("design_pattern: {type: chain, params: {steps: [{name: a, prompt: {ref: PATH}}]}}", "x.md", f" {PRIVATE} {{task}}\nTwo."),
    "skill": ("skills: [{name: PATH, load: on-demand}]", "x.md", f"---\ndescription: >\n  a\n  {PRIVATE}\n---\n"),
    "infra": ("infra_refs: [PATH]", "x.yaml", document("infra/v1", "LLMProxy", f"{{proxy: {{api_base: 'http://{PRIVATE}'}}}}")),
    "server": ("infra_refs: [PATH]\ntools: ['mcp:crm']", "x.json", json.dumps({"mcpServers": {"crm": {"command": PRIVATE, f"{PRIVATE}-key": 1}}})),
    "code": ("tools: [{name: note, ref: PATH}]", "note.py", f"def note(text: str):\n    return '{PRIVATE}'\n"),
}  # fmt: skip


def reports(differences):
    warnings = [str(each) for difference in differences for each in difference.warnings]
    return [render(differences, "HEAD") for render in (as_text, as_markdown, as_json)], warnings


def diff():
    return diff_manifest(Request("agent.yaml", ["a.yaml"]), "HEAD")


@pytest.fixture
def base(inside):
    inside.agent()
    inside.write("tools/note.py", "def note(text: str): ...\n")
    patch(inside, "tools: [note]")
    inside.write(".gitignore", "ignored/\n")
    commit(inside)
    return inside


@pytest.mark.parametrize("folder", ["../home", "ignored", "new", "linked", "tracked"])
@pytest.mark.parametrize("use", USES)
def test_only_a_tracked_file_is_quoted(base, use, folder):
    spec, name, text = USES[use]
    base.write(f"{'../home' if folder == 'linked' else folder}/{name}", text)
    if folder == "linked":
        (base.root / "linked").mkdir()
        (base.root / "linked" / name).symlink_to(base.home / name)
    if folder in ("linked", "tracked"):
        git(base, "add", folder)
    patch(base, spec.replace("PATH", f"{folder}/{name}"))
    formats, warnings = reports(differences := diff())
    if folder == "tracked":
        assert all(PRIVATE in each for each in formats)
    else:
        assert PRIVATE not in str((formats, warnings))
        assert all(re.search("git does not track|git ignores", each) for each in formats)
        assert folder == "new" or widens(differences)


def test_a_file_that_only_the_base_read_is_not_quoted(base):
    base.write("../home/x.md", PRIVATE)
    patch(base, "context: {a: {ref: ../home/x.md}}")
    commit(base)
    patch(base, "context: {a: Public.}")
    assert diff()[0].changes and PRIVATE not in str(reports(diff()))


def test_variables_are_not_quoted_from_any_file(base):
    for name, text in server("docker run --env-file crm.env crm", {"crm.env": "MODE=a"}).items():
        base.write(name, text)
    commit(base)
    base.write("crm.env", f"MODE={PRIVATE}")
    base.write("../home/x.env", "PRIVATE_NAME=1")
    base.write("config.yaml", "mas_ctl: {env: ../home/x.env}")
    assert {each.subject for each in diff()[0].changes if each.widens} == {"code of server crm in crm.env", "env_files"}
    assert not re.search(f"{PRIVATE}|PRIVATE_NAME", str(reports(diff())))


def test_an_error_in_an_untracked_file_is_not_quoted(base):
    base.write("../home/x.yaml", document("infra/v1", "LLMProxy", f"{{{PRIVATE}: 1}}"))
    patch(base, "infra_refs: [../home/x.yaml]")
    with pytest.raises(ManifestError, match=r"x\.yaml:4") as caught:
        diff()
    assert PRIVATE not in str(caught.value)
    commit(base)
    base.write("a.yaml", "")
    assert widens(diff()) and PRIVATE not in str(reports(diff()))


def test_a_library_outside_the_repository_is_named_for_each_stack_that_uses_it(base):
    patch(base, "governance: {hitl_on_tool: true}", "../pack/base.yaml")
    stacks = {name: {"manifest": "agent.yaml", "overlays": ["acme:base.yaml"]} for name in ("dev", "prod")}
    stacks["bare"] = {"manifest": "agent.yaml"}
    base.write("config.yaml", json.dumps({"manifest_libraries": {"acme": "../pack"}, "stacks": stacks}))
    commit(base)
    named = "../pack/base.yaml, outside the repository"
    (text, markdown, data), _ = reports(diff_stacks("HEAD"))
    assert [each["not_compared"] for each in json.loads(data)["stacks"]] == [[named], [named], []]
    assert f"prod: no change since HEAD in what can be compared.\n        not compared: {named}\nbare: no change since HEAD." in text  # fmt: skip
    assert markdown.endswith(f"### Not compared\n\n- `{named}`")


def test_ignored_files_belong_to_both_revisions_and_are_named(base):
    base.write("ignored/x.md", PRIVATE)
    base.write("ignored/limits.py", "MOST = 5\n")
    base.write("tools/note.py", "from ignored import limits\ndef note(text: str): ...\n")
    patch(base, "tools: [note]\ncontext: {a: {ref: ignored/x.md}}")
    commit(base)
    (found,) = diff()
    assert found.changes == []
    assert found.not_compared == ["ignored/limits.py, which git ignores", "ignored/x.md, which git ignores"]


def test_installed_code_is_named(base):
    for name, text in server("npx crm").items():
        base.write(name, text)
    patch(base, "context_providers: ['shlex:quote']")
    commit(base)
    assert diff()[0].not_compared == ["the code of the MCP server crm", "the installed module shlex"]
