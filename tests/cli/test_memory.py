import json

import pytest

from mas_runtime import ManifestError
from mas_runtime.core.text import decode
from mas_runtime.memory import MemoryRecord
from mas_runtime.memory.import_export import read_memories
from tests.support.project import REPOSITORY
from tests.support.provider import call, say

KEPT = "memory: {type: semantic-persistent, dedup: %s, embedder: {type: none}}\n"
SAMPLE = REPOSITORY / "tests/samples/memory-export-v1.jsonl"


def memory(p, command, *arguments, **options):
    return p.run("memory", command, "agent.yaml", *arguments, **options)


def read(data, name):
    return read_memories(decode(data, name), name, MemoryRecord(""), lambda record: record)


def test_add_search_list_and_forget_keep_users_apart(p):
    p.agent(KEPT % "hash")
    doc_id = memory(p, "add", "Plays chess\n\x1b[2J", "--user", "u1", "--meta", "club=a=b").stdout.strip()
    memory(p, "add", "Chess night is Monday", "--shared")
    assert "Plays chess" not in memory(p, "search", "chess", "--user", "u2").stdout
    assert json.loads(memory(p, "search", "plays", "--user", "u1", "--json").stdout)["metadata"] == {"club": "a=b"}
    assert memory(p, "list", "--user", "u1").stdout == f"{doc_id}  Plays chess \\x1b[2J  [user u1]\n"
    assert "'u2' has no memory" in memory(p, "forget", doc_id, "--user", "u2", code=1).stderr
    assert memory(p, "forget", "--all", "--user", "u1").stdout == "1 forgotten\n"
    assert json.loads(memory(p, "export").stdout)["content"] == "Chess night is Monday"


@pytest.mark.parametrize("arguments", [(), ("--all",), ("--all", "--yes", "--user", "")])
def test_forgetting_everything_has_to_be_meant(p, arguments):
    p.agent(KEPT % "hash")
    memory(p, "forget", *arguments, code=2)


def test_an_export_comes_back_exactly_and_only_once(p):
    p.agent(KEPT % "none")
    done = memory(p, "import", str(SAMPLE))
    assert done.stdout == "2 stored, 0 replaced, 0 already there\n" and "2 of 2 memories" in done.stderr
    exported = memory(p, "export").stdout
    assert exported == SAMPLE.read_text(encoding="utf-8")
    assert memory(p, "import", stdin=exported).stdout == "0 stored, 0 replaced, 2 already there\n"


def test_a_faulty_import_names_every_line_and_stores_nothing(p):
    p.agent(KEPT % "hash")
    lines = [
        '{"content": "fine"}',
        '{"contents": "x"}',
        '{"v": 2, "content": "x"}',
        '{"content": "x", "user": "u2"}',
        "7",
        '{"content": ',
    ]
    p.write("in.jsonl", "\n".join(lines))
    said = memory(p, "import", "in.jsonl", "--user", "u1", code=1).stderr
    assert [line.split(":")[1] for line in said.splitlines()] == list("23456") and "Upgrade" in said
    assert memory(p, "export").stdout == ""


def test_a_memory_that_would_not_last_is_not_changed(p):
    p.agent("memory: semantic")
    assert "semantic-persistent" in memory(p, "add", "Plays chess", code=1).stderr
    p.agent()
    assert "has no memory" in memory(p, "list", code=1).stderr


def test_a_teams_member_is_chosen_by_its_id(p):
    for name in ("east", "west"):
        p.agent(KEPT % "hash" + f"memory_seed: [{{content: Faces {name}}}]", name=name, path=f"{name}.yaml")
    members = "[{id: east, ref: east.yaml}, {id: west, ref: west.yaml}]"
    p.write(
        "agent.yaml",
        f"apiVersion: mas/v1\nkind: MAS\nmetadata: {{name: pair}}\nspec:\n  agency: {{agents: {members}}}\n  workflow: {{type: peer, entry: east}}\n",
    )
    assert "Choose with --agent" in memory(p, "list", code=1).stderr
    assert "Faces west" in memory(p, "list", "--agent", "west").stdout


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.txt", "\ufeffCafé, at 9\r\n\r\n[x] Plays chess\r\n".encode()),
        ("a.txt", "Café, at 9\n[x] Plays chess".encode("utf-16")),
        ("<stdin>", '[\n "Café, at 9",\n {"page_content": "[x] Plays chess", "user": null}\n]\n'.encode()),
        ("a.json", '{\n "Text": "Café, at 9"\n}\n\n{"content": "[x] Plays chess"}'.encode()),
        ("a.csv", 'Content,Source\n"Café, at 9",\n,\n[x] Plays chess\n'.encode()),
        ("a.CSV", "sep=;\nMy notes;;\n content ;User ID;\nCafé, at 9;;\n[x] Plays chess;;\n".encode()),
        ("a.csv", '```csv\ncontent\n"Café, at 9"\n[x] Plays chess\n```\n'.encode()),
        ("a.tsv", "source\ttext\n\tCafé, at 9\n\t[x] Plays chess\n".encode()),
    ],
)
def test_files_are_read_as_people_save_them(name, data):
    assert read(data, name) == [MemoryRecord("Café, at 9", user=None), MemoryRecord("[x] Plays chess", user=None)]


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.csv", "note\nPlays chess", "1:1: error: no column is headed 'content'"),
        ("a.csv", "content\nPlays chess, badly", "2:1: error: this row has a cell under no heading"),
        ("a.csv", 'content\nfine\n"Plays chess\nmore', "3:1: error: this is not valid CSV"),
        ("a.csv", "content,created\nPlays chess,01/02/2024", "2:1: error: 'created' is"),
        ("a.json", '["Plays chess", "cut off"', "Expecting the list to end"),
        ("a.json", "[" * 100_000, "too deep"),
        ("a.yaml", "- Plays chess", "memory_seed"),
    ],
    ids=lambda value: value[:12],
)
def test_an_unclear_file_is_refused_with_its_place(name, text, said):
    with pytest.raises(ManifestError, match=said):
        read(text.encode(), name)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("<stdin>", b"content,user\nLikes tea,ana\n"),
        ("<stdin>", b'sep=;\n"User ID";"Text"\nana;Likes tea\n'),
        ("a.txt", "Content\tUser\r\nLikes tea\tana\r\n".encode("utf-16")),
        ("a.jsonl", b'{"content": "Likes tea", "userId": "ana"}'),
    ],
)
def test_an_import_keeps_whose_each_memory_is(name, data):
    assert read(data, name) == [MemoryRecord("Likes tea", user="ana")]


def test_prose_and_json_are_not_taken_for_headings():
    for line in ("Text, images and video are all welcome", "The form asks for: name, text, source"):
        assert read(line.encode(), "<stdin>") == [MemoryRecord(line)]
    assert len(read(b'["a", "text", "user", "b"]', "<stdin>")) == 4


@pytest.mark.parametrize("text, kind", [("%PDF-1.4\nendobj\n", "a PDF"), ("{\\rtf1 Likes tea}", "an RTF document")])
def test_a_document_is_not_imported_as_its_markup(p, text, kind):
    p.agent(KEPT % "hash")
    assert f"this is {kind}" in memory(p, "import", stdin=text, code=1).stderr
    assert memory(p, "export").stdout == ""


def test_the_command_and_the_tool_search_several_categories(p):
    p.agent(
        "tools: [memory-search]\nmemory: {type: semantic-persistent, embedder: {type: none}, categories: [a, b, c]}"
    )
    for category in "abc":
        p.run("memory", "add", "agent.yaml", f"kettle-{category}", "--category", category)
    shown = p.run("memory", "search", "agent.yaml", "kettle", "--category", "a", "--category", "c").stdout
    p.chat(call("memory_search", {"query": "kettle", "categories": ["a", "c"]}), say("ok"))
    for text in (shown, p.last["messages"][-1]["content"]):
        assert [each for each in "abc" if f"kettle-{each}" in text] == ["a", "c"]


def test_a_recalled_memory_comes_with_its_source(p):
    p.agent(KEPT % "hash")
    p.run("memory", "add", "agent.yaml", "The kettle is red.", "--source", "manual.pdf")
    p.run("memory", "add", "agent.yaml", "The kettle is new.")
    p.chat(say("ok"), query="kettle")
    lines = p.last["messages"][-1]["content"].splitlines()
    assert "- The kettle is red. (source: manual.pdf)" in lines and "- The kettle is new." in lines
