"""Keeping the index current: changes, kills, several processes and the stored format."""

import asyncio
import contextlib
import json
import os
import shutil
import sqlite3

import pytest

from mas_runtime import SetupError
from mas_runtime.knowledge.indexing import index_path
from tests.compiler.helpers import compiled, patch
from tests.knowledge.parts import EMBEDDER, KETTLE, MANUALS, agent, embedded, opened, search, shop, sources, update
from tests.support.project import REPOSITORY, wait_for


def path_of_index():
    plan = compiled().plan
    return index_path(plan, plan.entry)


def test_only_changed_text_is_embedded_again(inside):
    shop(inside)
    assert update()[:3] == (2, 0, 0) and len(embedded(inside)) == 3
    inside.write("docs/kettle.md", KETTLE)
    assert update()[:3] == (0, 2, 0) and not embedded(inside)
    # The same size and modification time, as `cp -p` can leave them.
    before = os.stat("docs/kettle.md")
    inside.write("docs/kettle.md", KETTLE.replace("24", "36"))
    os.utime("docs/kettle.md", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert update()[:3] == (1, 1, 0) and embedded(inside) == ["Kettle > Warranty Covered for 36 months."]
    assert search("guaranteed")[0].text == "Covered for 36 months." and b"24 months" not in inside.stored()


def test_a_renamed_file_keeps_its_vectors_and_a_deleted_one_leaves_no_text(inside):
    shop(inside)
    update(), embedded(inside)
    os.rename("docs/kettle.md", "docs/boiler.md")
    os.remove("docs/toaster.md")
    assert update()[:3] == (1, 0, 2) and not embedded(inside)
    assert sources("crumb tray") == ["docs/boiler.md"] and b"crumb tray" not in inside.stored()
    os.rename("docs", "manuals")
    agent(inside, "{name: manuals, paths: [manuals]}")
    assert search("guaranteed")[0].source == "manuals/boiler.md" and embedded(inside) == ["crumb tray", "guaranteed"]
    assert b"docs/boiler" not in inside.stored()


def test_a_file_that_can_no_longer_be_read_is_no_longer_found(inside):
    shop(inside)
    update()
    (inside.root / "docs/kettle.md").write_bytes(bytes(range(256)) * 4)
    assert sources("warranty") == ["docs/toaster.md"]


def test_stacks_share_an_index_and_see_only_their_own_documents(inside):
    shop(inside)
    inside.write("staff/pay.md", "Warranty claims earn a bonus.")
    update(), embedded(inside)
    staff = patch(inside, "knowledge: [{name: manuals, paths: [staff, docs/kettle.md]}]")
    found = search("warranty", staff, top_k=9)
    assert sorted(each.source for each in found) == ["docs/kettle.md"] * 2 + ["docs/toaster.md", "staff/pay.md"]
    assert embedded(inside) == ["Warranty claims earn a bonus.", "warranty"]
    assert sources("warranty bonus") == ["docs/kettle.md", "docs/toaster.md"]


def test_a_large_index_finds_by_meaning_within_its_own_documents(inside):
    shop(inside)
    words = [a + b + "xy" for a in "bcdfghjklm" for b in "aeiou"]
    inside.write("docs/filler.md", "".join(f"# {a}\n{b}\n" for a in words for b in words[:42]))
    inside.write("staff/pay.md", query := "Kettle guaranteed, covered for months")
    assert search(query, patch(inside, "knowledge: [{name: staff, paths: [staff]}]"))[0].source == "staff/pay.md"
    best = search(query)[0]
    assert (best.text, best.score) == ("Covered for 24 months.", 1)  # It leads both rankings.
    with contextlib.closing(sqlite3.connect(path_of_index())) as database:
        assert database.execute("select value > 2000 from settings where name = 'sketch_rows'").fetchall() == [(1,)]


def test_another_embedder_embeds_again_and_a_missing_one_leaves_keywords(inside):
    shop(inside)
    update(), embedded(inside)
    inside.write("embedder.py", EMBEDDER.replace("256", "64"))
    warnings = []
    assert search("guaranteed", warn=warnings.append)[0].heading == "Kettle > Warranty" and len(embedded(inside)) == 4
    inside.write("model/README", "")
    agent(inside, embedder="{model: ./model}")
    assert [each.source for each in search("crumbs", warn=warnings.append)] == ["docs/toaster.md"]
    assert "embedded again" in warnings[0] and "by keyword only" in warnings[1] and len(warnings) == 2
    assert "by keyword only. Mend" in inside.run("knowledge", "index", "agent.yaml", code=3).stderr


def start_stalled(p):
    """Starts indexing 200 files, and returns once the embedder hangs on the 151st."""
    for n in range(200):
        p.write(f"docs/{n:03}.md", f"Note {n} {'stall' * (n == 150)}")
    p.write("stall", "")
    agent(p)
    child = p.start("knowledge", "index", "agent.yaml")
    wait_for((p.root / "stalled").exists, 90)
    return child


def test_indexing_shows_progress_and_goes_on_after_a_kill(inside):
    child = start_stalled(inside)
    inside.kill(child)
    progress, done = child.stderr.read(), embedded(inside)
    assert "200 of 200 files" in progress and f"{len(done)} of 200 chunks" in progress
    os.remove("stall")
    assert update()[:3] == (0, 200, 0)
    rest = embedded(inside)
    assert done and len(done + rest) == len(set(done + rest)) == 200


def test_a_second_run_waits_for_the_first_but_a_search_does_not(inside):
    child = start_stalled(inside)

    async def second_run():
        async with opened(warn=lambda text: "waits" in text and os.remove("stall")) as knowledge:
            assert (await knowledge.search("199"))[0].source.startswith("docs/") and os.path.exists("stall")
            await knowledge.update_at_start()

    asyncio.run(asyncio.wait_for(second_run(), 60))
    assert "200 indexed" in child.communicate(timeout=60)[0]
    texts = embedded(inside)
    assert len(texts) == len(set(texts)) == 201


def test_the_commands_report_and_search_from_the_manifest_s_folder(p):
    p.write("docs/kettle.md", KETTLE + "\x1b[2J")
    p.write("docs/logo.png", "")
    agent(p, MANUALS.replace("docs/", "../docs"), embedder="{type: none}", path="desk/agent.yaml")
    done = p.run("knowledge", "index", "desk/agent.yaml")
    assert "1 indexed, 0 unchanged, 0 removed, 1 not read; 2 passages" in done.stdout and "logo.png" in done.stderr
    (hit,) = json.loads(p.run("knowledge", "search", "desk/agent.yaml", "kettle covered", "-k", "1", "--json").stdout)
    assert (hit["source"], hit["text"]) == ("../docs/kettle.md", "Covered for 24 months.") and hit["score"] > 0
    shown = p.run("knowledge", "search", "desk/agent.yaml", "vinegar").stdout
    assert "../docs/kettle.md: Kettle > Descaling" in shown and "\x1b" not in shown


def test_the_first_format_still_opens_and_a_newer_or_damaged_one_is_refused(inside):
    shop(inside)
    (path := path_of_index()).parent.mkdir(parents=True)
    shutil.copy(REPOSITORY / "tests/samples/knowledge-v1.sqlite", path)
    assert update()[:3] == (0, 2, 0)
    assert search("guaranteed")[0].text == "Covered for 24 months." and embedded(inside) == ["guaranteed"]
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("pragma user_version = 2")
    with pytest.raises(SetupError, match=r"knowledge index format 2.*Upgrade"):
        update()
    path.write_bytes(b"damaged" * 1000)
    with pytest.raises(SetupError, match="delete it to have it built again"):
        update()
