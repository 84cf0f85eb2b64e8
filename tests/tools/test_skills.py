import json
import os
import re

import pytest

from tests.support.project import offered, system, texts
from tests.support.provider import call, say
from tests.support.web import ask, pdf


@pytest.fixture
def tides(inside):
    inside.agent("skills: [{name: tide-tables, load: on-demand}, {name: brief, load: on-demand}]")
    inside.write(
        "skills/tide-tables/SKILL.md",
        "---\nname: tide-tables\ndescription: When: tides.\n---\nHigh water is at noon.\n",
    )
    inside.write("skills/tide-tables/references/ports.txt", "Falmouth")
    inside.write("skills/brief.md", "Be brief.")
    return inside.root / "skills/tide-tables"


def read(p, *paths, name="tide-tables"):
    return ask(p, *[("read_skill_file", {"name": name, "path": path}) for path in paths])


def test_only_the_description_is_sent_until_the_skill_is_activated(inside, tides):
    inside.chat(call("activate_skill", {"name": "tide_tables"}), say("ok"))
    first = inside.llm.requests[0]
    assert "When: tides." in system(first) and "noon" not in json.dumps(first)
    assert offered(first) == ["activate_skill", "read_skill_file"]
    assert texts(inside.last, "tool") == [
        "High water is at noon.\n\nThis skill's files, for read_skill_file:\nreferences/ports.txt"
    ]


def test_a_skill_that_is_always_loaded_needs_no_tools(inside, tides):
    inside.agent("skills: [tide-tables]")
    inside.chat(say("ok"))
    assert "noon" in system(inside.last) and offered(inside.last) == []


def test_a_long_skill_is_not_cut(inside, tides):
    inside.write("skills/brief.md", "word " * 4000 + "finis")
    assert ask(inside, ("activate_skill", {"name": "brief"}))[0].endswith("finis")


def test_a_long_file_is_read_to_its_end_in_parts(inside, tides):
    (tides / "rules.md").write_text(text := " ".join(f"rule{n}" for n in range(7000)))
    parts, offset = [], 0
    for _ in range(4):
        (result,) = ask(inside, ("read_skill_file", {"name": "tide-tables", "path": "rules.md", "offset": offset}))
        part, _, note = result.partition("\n[Output cut")
        parts.append(part)
        offset = int(re.search(r"first ([\d,]+)", note)[1].replace(",", "")) if note else len(text)
    assert "".join(parts[:3]) == text and parts[3] == f"(The file ends after {len(text):,} characters.)"


def test_files_are_read_as_they_were_saved(inside, tides):
    (tides / "wide.txt").write_bytes("marée\r\nhaute".encode("utf-16"))
    (tides / "old.csv").write_bytes("marée;5 €".encode("cp1252"))
    (tides / "chart.pdf").write_bytes(pdf("Soundings"))
    (tides / "alias.txt").symlink_to("references/ports.txt")
    results = read(
        inside, "wide.txt", "old.csv", "chart.pdf", "alias.txt", "./references/ports.txt", "references\\ports.txt"
    )
    assert results == ["marée\nhaute", "marée;5 €", "[page 1]\nSoundings", *["Falmouth"] * 3]


def test_nothing_outside_the_folder_is_read_or_listed(inside, tides):
    for name in (
        "private.txt",
        "skills/tide-tables-2/x.txt",
        "skills/tide-tables/.env",
        "skills/tide-tables/.git/config",
    ):
        inside.write(name, "A=marzipan")
    links = {"out.txt": "../../private.txt", "up": "../..", "env.txt": ".env", "loop": "loop"}
    for name, target in links.items():
        (tides / name).symlink_to(target)
    paths = ["../../private.txt", "..\\..\\private.txt", str(inside.root / "private.txt"), "../tide-tables-2/x.txt"]
    paths += ["out.txt", "up/private.txt", "loop/../out.txt", "env.txt", ".env", ".git/config", "a\0b"]
    assert [result for result in read(inside, *paths) if "is not part of the skill" not in result] == []
    assert ask(inside, ("activate_skill", {"name": "tide-tables"}))[0].endswith(
        "read_skill_file:\nreferences/ports.txt"
    )
    assert "marzipan" not in json.dumps(inside.llm.requests)


def test_a_skill_whose_folder_is_a_link_works(inside, tides):
    tides.rename(inside.home / "elsewhere")
    tides.symlink_to(inside.home / "elsewhere")
    assert read(inside, "references/ports.txt") == ["Falmouth"]


def test_misses_help_the_model_on(inside, tides):
    (tides / "logo.bin").write_bytes(bytes(range(256)))
    os.mkfifo(tides / "pipe")
    typo, folder, binary, pipe = read(inside, "references/port.txt", "", "logo.bin", "pipe")
    assert "Did you mean 'references/ports.txt'?" in typo and "Its files are: logo.bin, references/ports.txt" in folder
    assert "is not text" in binary and "has no file 'pipe'" in pipe
    assert "has no files" in read(inside, "tide-tables/SKILL.md", name="brief")[0]
    assert "Did you mean 'tide-tables'?" in ask(inside, ("activate_skill", {"name": "tide-table"}))[0]
    assert {event["status"] for event in inside.events("tool_call_end")} == {"error"}
