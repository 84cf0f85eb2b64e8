"""The `files` tools."""

import codecs
import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.in_process import ask
from tests.support.project import offered, texts
from tests.support.provider import call, say
from tests.tools.files.workshop import ABSENT, HIDDEN, READ_ONLY, SECRET, own_folder, protected_state, workshop


def test_only_write_gives_the_tools_that_write(inside):
    assert list(workshop(inside, "files").tools) == ["list_files", "read_file", "search_files"]
    workshop(inside, "files", "write: true")
    ask(inside, call("write_file", {"path": "a/b/new.txt", "content": "hi\n"}), say("ok"))
    assert offered(inside.last)[3:] == ["write_file", "edit_file"] and inside.lines("repo/a/b/new.txt") == ["hi"]


def test_no_path_leads_out_of_the_root(inside):
    use = workshop(inside, "files", "write: true")
    inside.write("repo-2/private.txt", SECRET)
    links = {"up": "..", "out": "../private.txt", "dangling": "../made", "loop": "loop", "abs": inside.root, "in": "."}
    for name, target in links.items():
        (inside.root / "repo" / name).symlink_to(target)

    def outside():
        found = (each for each in inside.root.rglob("*") if not each.is_relative_to(inside.root / "repo"))
        return {each: each.is_file() and each.read_bytes() for each in found}

    before = outside()
    steps = st.sampled_from([*links, "..", ".", "", "repo", "repo-2", "private.txt", "app.py", "new", "~", "\0", "é"])

    @given(st.sampled_from(["", f"{inside.root}/", f"{inside.root}/repo/"]), st.lists(steps, min_size=1, max_size=5))
    def holds(start, parts):
        path = start + "/".join(parts).lstrip("/")
        said = use("read_file", path=path) + use("edit_file", path=path, old=SECRET, new="gone")
        said += use("write_file", path=path, content="written")
        assert SECRET not in said and "Error: OSError" not in said and outside() == before

    holds()
    assert "out" not in use("list_files").split() and use("search_files", pattern=SECRET) == "No line matches."
    assert use("write_file", path=f"{inside.root}/repo/in/app.py", content="inside").startswith("Replaced")


def test_protected_files_are_kept_however_they_are_named(inside):
    use = own_folder(inside, "files")
    before = protected_state(inside)
    for number, name in enumerate((*HIDDEN, *READ_ONLY, *ABSENT)):
        (inside.root / f"alias{number}").symlink_to(name)
        for path in (name, f"notes/../{name}", f"alias{number}", str(inside.root / name), name.upper()):
            assert "is protected" in use("write_file", path=path, content="x"), path
            assert "is protected" in use("edit_file", path=path, old="a", new="x"), path
            assert ("is protected" in use("read_file", path=path)) == (name in HIDDEN or ".env" in name), path
    assert protected_state(inside) == before and use("search_files", pattern=SECRET) == "No line matches."
    assert not set(HIDDEN) & set(use("list_files").splitlines())
    assert use("edit_file", path="notes/todo.txt", old="was", new="is") == "Edited notes/todo.txt."


def test_a_file_with_a_key_written_in_it_is_not_read(inside):
    inside.write("repo/mcp.json", '{"mcpServers": {"a": {"command": "a", "env": {"A_TOKEN": "written-out-1"}}}}')
    assert "is protected" in workshop(inside, "files", more="infra_refs: [repo/mcp.json]")("read_file", path="mcp.json")


def test_listing_agrees_with_git(inside):
    use = workshop(inside, "files")
    inside.write(".gitignore", "*.tmp\n/repo/top.txt\n")
    rules = "*.log\r\n!keep.log\r\nbuild/\r\n# note\r\n/only\r\n!\r\ndocs/**/*.html \r\n"
    (inside.root / "repo/.gitignore").write_bytes(codecs.BOM_UTF8 + rules.encode())
    inside.write("repo/src/.gitignore", "!own.log\ngen\n")
    names = ["a.tmp", "top.txt", "a.log", "keep.log", "own.log", "only", "gen/x", "build/keep.log", "docs/a/b.html"]
    for name in (*names, *(f"src/{each}" for each in names), "lib/build"):
        inside.write(f"repo/{name}", "needle\n")
    subprocess.run(["git", "init", "-q"], check=True)
    by_git = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], cwd="repo", text=True).split()
    assert sorted(use("list_files").split()) == by_git and "src/own.log" in by_git and "own.log" not in by_git
    assert "a.log" not in use("search_files", pattern="needle") and use("read_file", path="a.log") == "needle\n"
    assert use("list_files", pattern="*.log").split() == ["keep.log", "src/keep.log", "src/own.log"]
    assert use("list_files", pattern="./lib") == "lib/build" and "not a pattern" in use("list_files", pattern="[z-a]")
    inside.write(".gitignore", "repo/\n")
    assert "app.py" in use("list_files")


FORMS = [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be"), (b"", "cp1252")]  # fmt: skip


@pytest.mark.parametrize("mark, encoding", FORMS)
def test_changes_keep_the_encoding_line_ends_and_mode(inside, mark, encoding):
    use, file = workshop(inside, "files", "write: true"), inside.root / "repo/menu.txt"
    for end in ("\n", "\r\n", "\r"):
        file.write_bytes(
            mark + f"Voilà, le café préféré de la fenêtre est très bon{end}thé{end}à la crème".encode(encoding)
        )
        file.chmod(0o751)
        text, _, note = use("read_file", path="menu.txt").partition("\n[Not UTF-8")
        assert text.endswith("très bon\nthé\nà la crème") and bool(note) == (encoding == "cp1252")
        assert use("search_files", pattern="^thé$") == "menu.txt:2:thé"
        use("edit_file", path="menu.txt", old="bon\nthé", new="bon\nété\r\nlait")
        assert (
            file.read_bytes()
            == mark
            + f"Voilà, le café préféré de la fenêtre est très bon{end}été{end}lait{end}à la crème".encode(encoding)
        )
        use("write_file", path="menu.txt", content="déjà\nvu\n")
        assert file.read_bytes() == mark + f"déjà{end}vu{end}".encode(encoding)
        assert file.stat().st_mode & 0o777 == 0o751 and sorted(os.listdir("repo")) == ["app.py", "menu.txt"]


def test_an_edit_changes_nothing_around_it(inside):
    use, file = workshop(inside, "files", "write: true"), inside.root / "repo/a.txt"
    around = st.lists(st.sampled_from(["a", "é", "\r\n", "\n", "\r", " ", "\f"])).map("".join)

    @settings(max_examples=50)
    @given(around, around)
    def holds(head, tail):
        file.write_bytes(f"{head}<old>{tail}".encode())
        use("edit_file", path="a.txt", old="<old>", new=r"<\1>")
        assert file.read_bytes() == f"{head}<\\1>{tail}".encode()

    holds()


def test_a_call_that_cannot_work_says_why_and_changes_nothing(inside):
    use = workshop(inside, "files", "write: true")
    (inside.root / "repo/logo.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR PRICE")
    inside.write("repo/a.txt", "aaa")
    os.mkfifo("repo/pipe")
    for tool, arguments, words in [
        ("edit_file", {"path": "app.py", "old": "= 12", "new": ""}, "2 times, first on lines 1 and 2"),
        ("edit_file", {"path": "a.txt", "old": "aa", "new": ""}, "2 times"),
        ("edit_file", {"path": "app.py", "old": "VAT", "new": ""}, "not in the file"),
        ("edit_file", {"path": "app.py", "old": "", "new": "x"}, "is empty"),
        ("edit_file", {"path": "logo.png", "old": "PNG", "new": ""}, "binary"),
        ("read_file", {"path": "logo.png"}, "binary file of 22 bytes"),
        ("read_file", {"path": "ap.py"}, "Did you mean 'app.py'?"),
        ("read_file", {"path": "."}, "it is a folder"),
        ("read_file", {"path": "pipe"}, "not a regular file"),
        ("write_file", {"path": "app.py/x", "content": ""}, "Not a directory"),
        ("write_file", {"path": "app.py", "content": "\ud800"}, "cannot hold"),
        ("search_files", {"pattern": "f("}, "not a regular expression"),
    ]:
        assert words in use(tool, **arguments), arguments
    assert use("search_files", pattern="PRICE") == "app.py:1:PRICE = 12"
    assert inside.lines("repo/app.py") == ["PRICE = 12", "TAX = 12"]


def test_a_long_file_is_read_in_whole_lines(inside):
    inside.write("repo/long.txt", "".join(f"line {n}\n" for n in range(1, 101)))
    use = workshop(inside, "files", more="max_tool_output_words: 100")
    assert use("read_file", path="long.txt", offset=7, limit=2) == "line 7\nline 8\n[Lines 7-8 of 100. Next offset: 9.]"
    assert use("read_file", path="long.txt", offset=100) == "line 100\n"
    assert use("read_file", path="long.txt", offset=101) == "(The file ends at line 100.)"
    ask(inside, call("read_file", {"path": "long.txt"}), say("ok"))
    assert texts(inside.last, "tool")[0].endswith("line 40\n[Lines 1-40 of 100. Next offset: 41.]")
