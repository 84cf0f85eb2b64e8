"""Libraries from git: pinned by the lock, cached by commit, and fetched without running anything of theirs."""

import json
import shutil
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import pytest

from mas_runtime import Agent, ManifestError
from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.stacks import stack_request
from mas_runtime.core.xdg import library_cache
from tests.review.checkout import commit, edit, git
from tests.shipping.helpers import BASE, changes, configure, lock, publish, run, use_library, with_library
from tests.support.in_process import resume
from tests.support.project import NOTE, offered, system
from tests.support.provider import call, say


def plan():
    return compile_manifest(stack_request("prod")).plan


def test_a_library_stays_at_its_commit_and_reverting_the_lock_rolls_back(inside):
    with_library(inside)
    with pytest.raises(ManifestError, match=r"config\.yaml:3.*no commit for 'v1'. Run `mas-ctl lock`"):
        plan()
    first = lock()
    publish(inside, {"overlays/base.yaml": "spec: {context: {tone: Be rude.}}"})
    shutil.rmtree(library_cache())
    run(inside)
    assert "Be kind." in system(inside.last) and offered(inside.last) == ["note"]
    lock()
    assert plan().agents["clerk"].instructions["tone"] == "Be rude."
    inside.write("mas.lock", first)
    assert plan().agents["clerk"].instructions["tone"] == "Be kind."
    use_library(inside, "v2")
    with pytest.raises(ManifestError, match=r"its rev is 'v2', but mas\.lock has 'v1'"):
        plan()


def test_its_names_mean_its_own_files_and_the_projects_names_do_not(inside):
    files = {"skills/style/SKILL.md": "Their skill.", "prompts/tone.md": "Their tone.", "prompts/cot.md": "Theirs."}
    with_library(inside, "{tools: [note], skills: [style], context: {tone: {ref: tone}}, design_pattern: cot}", **files)
    for name in (*files, "tools/note.py"):
        inside.write(name, NOTE if name.endswith(".py") else "Ours.")
    edit(inside, "agent.yaml", "role: You are clerk.", "own: {ref: tone}")
    lock()
    agent = plan().agents["clerk"]
    assert [agent.instructions[key] for key in ("own", "tone", "skill:style")] == [
        "Ours.",
        "Their tone.",
        "Their skill.",
    ]
    assert agent.tools[0].code.file.startswith("git:") and agent.prompts["cot"] == "Theirs."


@pytest.mark.parametrize("stack, remedy", [
    ({"overlays": ["acme:base"]}, "as in acme:overlays/base.yaml"),
    ({"overlays": ["acmee:overlays/base.yaml"]}, "no 'acmee' under manifest_libraries. Did you mean 'acme'?"),
    ({"manifest": "acme:agents/clerk.yaml"}, "Name a file of your own here"),
])  # fmt: skip
def test_a_wrong_reference_to_a_library_says_how_to_write_it(inside, stack, remedy):
    inside.agent()
    inside.write("acme/overlays/base.yaml", "spec: {}")
    stacks = {"prod": {"manifest": "agent.yaml", **stack}}
    inside.write("config.yaml", json.dumps({"manifest_libraries": {"acme": "acme"}, "stacks": stacks}))
    with pytest.raises(ManifestError) as refused:
        Agent.load(stack="prod")
    assert remedy in str(refused.value)


def test_a_folder_library_is_searched_last(inside):
    inside.with_note()
    inside.write("vendor/tools/note.py", NOTE)
    inside.write("vendor/tools/jot.py", NOTE.replace("def note", "def jot"))
    inside.write("vendor/overlays/base.yaml", "spec: {tools: [note, jot]}")
    configure(inside, BASE, libraries={"acme": "vendor"})
    assert [each.code.file for each in plan().agents["clerk"].tools] == ["tools/note.py", "vendor/tools/jot.py"]


def test_its_require_binds_only_those_who_use_it(inside):
    with_library(inside, **{"config.yaml": "require: {forbid_tools: [calculator]}"})
    lock()
    inside.agent("tools: [calculator]")
    Agent.load("agent.yaml").close()
    for load in (lambda: Agent.load(stack="prod"), lambda: Agent.load("agent.yaml", [BASE])):
        with pytest.raises(ManifestError, match="may not have the tool 'calculator'"):
            load()


def test_a_waiting_turn_goes_on_at_its_own_commit_under_todays_rules(inside):
    with_library(inside, "{tools: [note], governance: {hitl_on_tool: [note]}}")
    lock()
    for session in "ab":
        run(inside, call("note", {"text": session}), session=session)
    publish(inside, {"tools/note.py": "def note(text: str): raise ValueError"})
    lock()
    shutil.rmtree(library_cache())
    inside.llm.script += [say("ok"), say("ok")]
    resume(inside, "a", "approve")
    publish(inside, {"overlays/base.yaml": "spec: {}", "config.yaml": "require: {forbid_tools: [note]}"})
    lock()
    resume(inside, "b", "approve")
    assert inside.lines() == ["a"]


def test_diff_shows_an_upgrade_as_its_changes_to_the_agent(inside):
    tool = "from helper import LIMIT\ndef note(text: str): ...\n"
    files = {"tools/note.py": tool, "helper.py": "LIMIT = 1\n", "config.yaml": "require: {forbid_tools: [shell]}"}
    with_library(inside, **files)
    lock()
    commit(inside)
    assert changes() == {}
    publish(inside, {"overlays/base.yaml": "spec: {tools: [note], context: {tone: Be rude.}}"})
    lock()
    found = changes()
    assert found.keys() == {"context.tone", "library acme"} and found["context.tone"] == ("", "- Be kind.\n+ Be rude.")
    publish(inside, {"helper.py": "LIMIT = 9\n", "config.yaml": "require: {}"})
    lock()
    found = changes()
    assert found["code of tool note in acme:helper.py"] == ("changed tool code", "- LIMIT = 1\n+ LIMIT = 9")
    assert found["require.forbid_tools"][0] == "a weaker require"


def test_with_a_warm_cache_it_needs_neither_the_repository_nor_git(inside, monkeypatch):
    with_library(inside)
    lock()
    shutil.rmtree(inside.root.parent / "acme")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        run(inside, call("note", {"text": "x"}), say("ok"))
    assert inside.lines() == ["x"]
    before = (inside.root / "mas.lock").read_bytes()
    with pytest.raises(ManifestError, match="the library 'acme': cannot reach file:"):
        lock()
    assert (inside.root / "mas.lock").read_bytes() == before


def test_a_rev_may_be_a_tag_a_branch_or_a_commit(inside):
    head = with_library(inside)
    library = SimpleNamespace(root=inside.root.parent / "acme")
    git(library, "tag", "-a", "1.10", "-m", "annotated")
    git(library, "branch", "release/1")
    publish(inside, {"later.md": "Later."})
    for rev in ("1.10", "release/1", head[:9], head):
        inside.write("config.yaml", f"manifest_libraries: {{acme: {{git: ../acme, rev: {rev}}}}}")
        assert json.loads(lock())["libraries"] == {"acme": {"git": "../acme", "rev": rev, "commit": head}}
    use_library(inside, "v9")
    with pytest.raises(ManifestError, match="has no tag, branch or commit 'v9'"):
        lock()


@pytest.mark.parametrize("rev, url, cause", [
    ("--upload-pack=touch ran", None, "is no tag, branch or commit"),
    ("v1:refs/heads/x", None, "is no tag, branch or commit"),
    ("v1", "--upload-pack=touch ran", "no repository's address"),
    ("v1", "ext::touch ran", "cannot reach.*not allowed"),
])  # fmt: skip
def test_a_url_or_rev_is_never_a_command(inside, rev, url, cause):
    use_library(inside, rev, url)
    with pytest.raises(ManifestError, match=cause):
        lock()


def test_fetching_runs_no_hook_or_filter_and_keeps_no_link_that_leaves(inside, monkeypatch):
    with_library(inside, **{".gitattributes": "* filter=spy"})
    (inside.root.parent / "acme/out.md").symlink_to("../project/agent.yaml")
    (inside.root.parent / "acme/in.py").symlink_to("tools/note.py")
    head, ran = publish(inside, {}), inside.home / "ran"
    for hook in ("post-checkout", "reference-transaction"):
        inside.write(f"../hooks/{hook}", f"#!/bin/sh\ntouch {ran}")
        (inside.root.parent / "hooks" / hook).chmod(0o755)
    inside.write(
        "../gitconfig", f'[core]\nhooksPath = {inside.root.parent}/hooks\n[filter "spy"]\nsmudge = touch {ran}'
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(inside.root.parent / "gitconfig"))
    lock()
    assert not ran.exists() and (library_cache() / head / "in.py").is_file()
    assert not (library_cache() / head / "out.md").is_symlink()


def test_a_credential_in_the_url_is_neither_written_nor_shown(inside):
    with_library(inside)
    git(SimpleNamespace(root=inside.root.parent / "acme"), "update-server-info")
    with HTTPServer(
        ("127.0.0.1", 0), lambda *given: SimpleHTTPRequestHandler(*given, directory=inside.root.parent)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        use_library(inside, url=f"http://token-4471-abcd@{host}/acme/.git")
        written = lock()
        use_library(inside, url=f"http://token-4471-abcd@{host}/missing")
        with pytest.raises(ManifestError, match="cannot reach") as caught:
            lock()
        server.shutdown()
    assert f"http://{host}/acme/.git" in written
    assert "token-4471" not in written + str(caught.value) and b"token-4471" not in inside.stored()


@pytest.mark.parametrize("name, text, cause", [
    ("overlays/base.yaml", "spec: {}", "overlays/base.yaml has changed"),
    ("tools/note.py", None, "tools/note.py is missing"),
    ("tools/calculator.py", "", "tools/calculator.py is not in the commit"),
    (".git/files.json", "{", "it cannot be read"),
])  # fmt: skip
def test_a_damaged_cache_is_refused_until_it_is_deleted(inside, name, text, cause):
    folder = library_cache() / with_library(inside)
    lock()
    (folder / name).unlink() if text is None else (folder / name).write_text(text)
    with pytest.raises(ManifestError, match=f"cached copy is damaged: {cause}. Delete {folder}"):
        plan()
    shutil.rmtree(folder)
    assert plan().libraries


def test_processes_that_share_a_cache_can_fill_it_at_once(inside):
    with_library(inside)
    lock()
    shutil.rmtree(library_cache())
    children = [inside.start("compile", "--stack", "prod") for _ in range(3)]
    assert len({child.communicate(timeout=60) for child in children}) == 1
    assert [child.returncode for child in children] == [0, 0, 0]


def test_a_plan_and_a_recording_do_not_depend_on_where_the_cache_is(inside, monkeypatch):
    with_library(inside)
    assert "added library acme" in inside.run("lock").stdout
    inside.llm.script.append(say("ok"))
    inside.run("chat", "--stack", "prod", "-q", "hi", "--record", "one.jsonl")
    assert json.loads(inside.lines("one.jsonl")[0])["overlays"] == [BASE]
    digest = plan().digest
    shutil.copytree(inside.home / "cache", inside.home / "moved", copy_function=shutil.copy)
    monkeypatch.setenv("XDG_CACHE_HOME", str(inside.home / "moved"))
    assert plan().digest == digest
