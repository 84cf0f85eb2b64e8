"""mas.lock: its form, and the files from outside the repository that it pins."""

import shutil

import pytest

from mas_runtime import Agent, ManifestError
from mas_runtime.compiler.files import Files
from mas_runtime.compiler.lock import read_lock
from mas_runtime.review.diff import diff_stacks
from mas_runtime.review.stacks import check_stacks
from tests.review.checkout import commit
from tests.shipping.helpers import changes, configure, lock, run
from tests.support.in_process import resume
from tests.support.project import KEY, NOTE, REPOSITORY
from tests.support.provider import call

PACK = {
    "base.yaml": "spec: {tools: [./tools/jot.py], skills: [{name: ./tides, load: on-demand}], context: {tone: Kind.}}",
    "tools/jot.py": "import pack_limits\ndef jot(text: str): ...\n",
    "pack_limits.py": "MOST = 1\n",
    "tides/SKILL.md": "Tides.\n",
    "tides/table.csv": "noon\n",
}


@pytest.fixture
def pack(inside):
    inside.agent()
    for name, text in PACK.items():
        inside.write(f"../pack/{name}", text)
    configure(inside, "../pack/base.yaml")
    lock()
    return inside


def load():
    Agent.load(stack="prod").close()


@pytest.mark.parametrize("name", [*PACK, "tides/new.txt"])
def test_a_changed_outside_file_is_refused_until_it_is_locked_again(pack, name):
    pack.write(f"../pack/{name}", PACK.get(name, "") + "\n# edited")
    with pytest.raises(ManifestError, match=rf"pack/{name}: error: .*mas\.lock.*mas-ctl lock"):
        load()
    assert not check_stacks()[0].ok
    lock()
    load()


def test_only_a_stack_may_use_nothing_that_the_lock_lacks(pack):
    pack.write("../new.yaml", "spec: {}")
    Agent.load("agent.yaml", ["../new.yaml"]).close()
    configure(pack, "../new.yaml")
    with pytest.raises(ManifestError, match=r"the stack 'prod' uses this file .* mas\.lock lacks"):
        load()
    pack.write("../pack/base.yaml", "spec: {}")
    assert "differs from mas.lock" in pack.run("chat", "-o", "../pack/base.yaml", "-q", "hi", code=1).stderr


def test_a_link_and_a_users_overlay_are_outside_but_this_machines_settings_are_not(inside):
    inside.agent()
    inside.write("../linked.yaml", "spec: {}")
    (inside.root / "link.yaml").symlink_to("../linked.yaml")
    inside.write("../home/config/mas/overlays/mine.yaml", "spec: {}")
    inside.write("../home/config/mas/config.yaml", "default_infra: mcp.json\nrequire: {forbid_tools: [note]}")
    inside.write("../home/config/mas/mcp.json", '{"mcpServers": {}}')
    inside.write("../home/config/mas/tools/note.py", NOTE)
    inside.write("../home/config/mas/.env", "A=1")
    configure(inside, "link.yaml", "mine")
    lock()
    assert list(read_lock(inside.root / "mas.lock", Files()).files) == ["link.yaml", "user:overlays/mine.yaml"]


def test_a_folder_librarys_rules_cannot_be_deleted_unnoticed(pack):
    pack.write("../pack/config.yaml", "require: {forbid_tools: [shell]}")
    configure(pack, "acme:base.yaml", libraries={"acme": "../pack"})
    lock()
    (pack.root / "../pack/config.yaml").unlink()
    with pytest.raises(ManifestError, match=r"pack/config\.yaml: error: this file is gone"):
        load()


def test_a_resumed_turn_imports_no_code_that_differs(pack):
    pack.agent("governance: {hitl_on_tool: true}")
    run(pack, call("jot", {"text": "x"}), session="s")
    pack.write("../pack/pack_limits.py", "MOST = 9\n")
    with pytest.raises(ManifestError, match=r"pack_limits\.py.*differs"):
        resume(pack, "s", "approve")


def test_it_is_the_same_elsewhere_and_holds_without_git_or_with_other_line_ends(pack, monkeypatch):
    first, copy = lock(), pack.home / "deeper/still"
    for name in ("project", "pack"):
        shutil.copytree(pack.root.parent / name, copy / name, ignore=shutil.ignore_patterns(".git"))
    for path in (copy / "project/mas.lock", copy / "pack/tools/jot.py"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    monkeypatch.chdir(copy / "project")
    load()
    assert lock() == first and str(pack.root.parent) not in first


@pytest.mark.parametrize("text", [KEY, "api_key: written-out-1", "https://me:written-out-1@example.com", "/srv/data/x"])
def test_a_file_that_may_hold_a_secret_or_a_path_is_locked_by_its_hash(pack, text):
    commit(pack)
    pack.write("../pack/pack_limits.py", f"MOST = {text!r}")
    assert text not in lock()
    widens, lines = changes()["file ../pack/pack_limits.py"]
    assert widens and "SHA-256" in lines and text not in lines


def test_diff_compiles_the_base_from_its_locked_text(pack):
    commit(pack)
    assert changes() == {}
    pack.write("../pack/base.yaml", PACK["base.yaml"].replace("Kind.", "Rude."))
    assert "differs from mas.lock" in str(diff_stacks("HEAD")[0].warnings) and "Rude." not in str(changes())
    lock()
    assert changes() == {"context.tone": ("", "- Kind.\n+ Rude.")}
    pack.write("../pack/pack_limits.py", "MOST = 9\n")
    lock()
    assert changes()["file ../pack/pack_limits.py"] == (
        "a changed file from outside the repository",
        "- MOST = 1\n+ MOST = 9",
    )
    (pack.root / "mas.lock").unlink()
    assert "no longer locked" in changes()["lock on ../pack/base.yaml"][0]


def test_a_text_prompt_is_quoted_and_other_files_are_compared_by_their_hash(pack):
    pack.write("../pack/more.yaml", "spec: {context: {voice: {ref: voice.txt}}, output_schema: {ref: answer.json}}")
    for name, text in {"voice.txt": "Soft.", "answer.json": "{}", "tides/login.txt": "written-out-1"}.items():
        pack.write(f"../pack/{name}", text)
    configure(pack, "../pack/base.yaml", "../pack/more.yaml")
    assert "written-out-1" not in lock()
    commit(pack)
    pack.write("../pack/voice.txt", "Loud.")
    pack.write("../pack/answer.json", '{"type": "object"}')
    lock()
    found = changes()
    assert found.pop("context.voice") == ("", "- Soft.\n+ Loud.") and list(found) == ["file ../pack/answer.json"]
    assert not diff_stacks("HEAD")[0].not_compared


@pytest.mark.parametrize("old, new, cause", [
    ('"format": 1', '<<<<<<< ours\n', "merge conflict"),
    ('"libraries": {}', '"libraries": {"a": {"git": "", "rev": "", "commit": "../x"}}', "damaged"),
    ('"servers": {}', '"servers": []', "damaged"),
])  # fmt: skip
def test_a_damaged_lock_is_refused_and_can_be_written_again(pack, old, new, cause):
    good = lock()
    pack.write("mas.lock", good.replace(f"  {old}", new))
    with pytest.raises(ManifestError, match=rf"mas\.lock:\d+.*{cause}"):
        load()
    assert lock() == good


def test_a_newer_lock_is_neither_read_nor_replaced(pack):
    pack.write("mas.lock", '{"format": 2}')
    for action in (load, lock):
        with pytest.raises(ManifestError, match=r"format 2.*Upgrade"):
            action()


def test_the_first_format_opens_whole():
    sample = REPOSITORY / "tests/samples/mas-1.lock"
    read = read_lock(sample, Files())
    assert read.as_text() == sample.read_text("utf-8") and read.libraries and read.files
    assert read.listings("shop", "prod")[0]["stock"]["description"] == "Count the jars."
