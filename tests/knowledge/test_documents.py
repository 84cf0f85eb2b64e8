"""How files become passages."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mas_runtime.documents.sections import read_sections
from mas_runtime.knowledge.passages import MAX_PASSAGE, spans
from tests.knowledge.parts import agent, embedded, search, shop, sources, update
from tests.support.project import KEY
from tests.support.web import pdf


def outline(text, suffix=".md", encoding="utf-8"):
    return [(each.heading, each.text) for each in read_sections(text.encode(encoding), suffix)]


def test_markdown_is_split_at_headings_and_not_inside_code():
    text = """---
title: "Handbook"
draft: false
---
Welcome.
<!-- ask legal
about this -->

Returns
=======
## **Within 30 days** ##
Free. ![logo](data:image/png;base64,AAAA)
```sh
# not a heading
```
### Closed on Sundays
# Delivery
Two days.
"""
    assert outline(text) == [
        ("Handbook", "Welcome."),
        ("Handbook > Returns > Within 30 days", "Free. ![logo]()\n```sh\n# not a heading\n```"),
        ("Handbook > Returns > Within 30 days > Closed on Sundays", "Closed on Sundays"),
        ("Handbook > Delivery", "Two days."),
    ]
    assert outline("---\n\nBetween two rules.\n\n---\n") == [("", "---\n\nBetween two rules.\n\n---")]


def test_html_keeps_its_headings_and_visible_text():
    page = """<html><head><meta charset="iso-8859-2"><title>Help</title><style>p {}</style></head><body>
    <nav><h2>Menu</h2><a>Home</a></nav><h1>Help<a>&para;</a></h1><h2>Fees &amp; <em>rates</em></h2>
    <p>To Łódź   it is
    <b>f</b>ree.<script>track("<p>")</script><p>Else:<table><tr><th>Zone<th>Fee<tr><td>EU<td>9</table><pre>a
  b</pre>"""
    body = "To Łódź it is free.\n\nElse:\n\n| Zone | Fee\n| EU | 9\n\na\n  b"
    assert outline(page, ".html", "iso-8859-2") == [("Help > Fees & rates", body)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_reads_the_same_however_it_was_saved(encoding):
    text = "# Café\n\nThe crème brûlée costs 5 € – it’s served à la carte.\n"
    assert outline(text.replace("\n", "\r\n"), encoding=encoding) == outline(text)


@given(st.text("ab .\n。", max_size=300), st.integers(4, 60))
def test_spans_cover_the_text_within_the_limit(text, limit):
    found = list(spans(text, limit))
    assert "".join(text[start:end] for start, end in found) == text
    assert all(end - start <= limit for start, end in found)


def test_a_long_section_is_cut_between_paragraphs_and_all_of_it_is_embedded(inside):
    paragraphs = [f"Rule {n}. " + "Keep the lid shut. " * 15 + "End." for n in range(20)]
    inside.write("docs/rules.md", "# Rules\n\n" + "\n\n".join([*paragraphs, "There is a warranty."]))
    agent(inside)
    found = search("guaranteed", top_k=100)
    assert found[0].text.endswith("There is a warranty.") and {each.heading for each in found} == {"Rules"}
    assert all(len(each.text) <= MAX_PASSAGE for each in found)
    assert set(paragraphs) < set(itertools.chain(*(each.text.split("\n\n") for each in found)))


def test_each_kind_is_cited_by_its_heading_or_page(inside):
    inside.write("docs/faq.HTML", "<h1>FAQ</h1><h2>Parking</h2><p>Behind the bakery.</p>")
    inside.write("docs/deep/hours.txt", "# 1 rule: open at nine.")
    inside.write("docs/法.md", "# 退货\n\n三十天内可以退货。")
    (inside.root / "docs/terms.pdf").write_bytes(pdf("Preamble", None, "Refunds take ten days"))
    agent(inside)
    titles = [search(query)[0].title for query in ("bakery", "nine", "refund", "退货")]
    assert titles == [
        "docs/faq.HTML: FAQ > Parking",
        "docs/deep/hours.txt",
        "docs/terms.pdf, page 3",
        "docs/法.md: 退货",
    ]


def test_each_unreadable_file_is_named_and_the_rest_are_indexed(inside):
    shop(inside)
    inside.write("private.md", "Salaries.")
    files = {
        "scan.pdf": (pdf(None), "no text"),
        "locked.pdf": (pdf("x", password="word"), "password"),
        "broken.pdf": (b"%PDF-1.7\nbroken", "cannot be read"),
        "login.pdf": (b"<html>Sign in</html>", "is not a PDF"),
        "noise.txt": (bytes(range(256)) * 4, "is not text"),
        "empty.md": (b"", "has no text"),
        "huge.txt": (b"a" * 10_000_001, "over the limit of 10 MB"),
        "plan.docx": (b"PK\x03\x04", "Export it"),
    }
    for name, (data, _) in files.items():
        (inside.root / "docs" / name).write_bytes(data)
    for name, target in {
        "out.md": "../private.md",
        "loop": ".",
        "lost.md": "nowhere.md",
        "alias.md": "toaster.md",
    }.items():
        (inside.root / "docs" / name).symlink_to(target)
    (inside.root / "docs/caf\udce9.md").write_text("Coffee.")
    expected = {name: words for name, (_, words) in files.items()}
    expected |= {"out.md": "outside", "loop": "link", "lost.md": "No such file", "caf\\xe9.md": "not UTF-8"}
    for indexed in (3, 0):  # They are named again when nothing has changed.
        result = update()
        assert result.indexed == indexed and set(result.unread) == {f"docs/{name}" for name in expected}
        assert all(words in result.unread[f"docs/{name}"] for name, words in expected.items())
    (inside.root / "docs/logo.png").write_bytes(b"")
    warnings = []
    assert sources("salaries", warn=warnings.append) == ["docs/alias.md", "docs/kettle.md", "docs/toaster.md"]
    assert warnings[0].startswith("docs/broken.pdf is a PDF") and warnings[10].startswith("2 more files")


def test_globs_exclusions_and_single_files_choose_the_documents(inside):
    for name in ("a.md", "b.txt", "sub/c.md", "drafts/d.md", "drafts/ok.md", ".hidden/e.md", "[old]/f.md", "FAQ"):
        inside.write(f"docs/{name}", "Tea.")
    for entry, names in {
        "paths: 'docs/*.md'": "a.md",
        "paths: ['docs/**/*.md'], exclude: [drafts/, 'f.*']": "a.md sub/c.md",
        "paths: [docs], exclude: ['*.md', '!ok.md']": "b.txt drafts/ok.md",
        "paths: ['docs/[old]', docs/FAQ]": "FAQ [old]/f.md",
    }.items():
        agent(inside, f"{{name: n, {entry}}}")
        assert sources("tea") == [f"docs/{name}" for name in names.split()]


def test_secrets_are_neither_embedded_nor_stored(inside):
    inside.write("docs/setup.md", f"# Setup {KEY}\n\nExport the key {KEY} first.")
    agent(inside)
    assert search(f"key {KEY}")[0].text == "Export the key [redacted] first."
    assert KEY not in str(embedded(inside)) and KEY.encode() not in inside.stored()
