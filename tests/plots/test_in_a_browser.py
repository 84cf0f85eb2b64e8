"""Chromium shows the page and the SVG, and Mermaid itself reads and draws the Mermaid."""

import random

import pytest
from playwright.sync_api import sync_playwright

from mas_ctl.plots import mermaid, svg, trajectory_page
from mas_ctl.plots.trace_builder import build_trace
from tests.plots.runs import four_agents, repeated, saying, svg_texts
from tests.support.programs import need, npm_file
from tests.support.provider import say

AWKWARD = [
    "</script><img src=x onerror=alert(1)> <b>&amp;</b> <br> <!--",
    "a; b #35; c %% d %%{init: {}}%% `e` \\n 100%",
    "$$x^2$$ costs $5",
    "wrap: style a:#fff; classDef b:<c>",
    "ﬂ°°60¶ß end",
    ":nowrap:x",
    "مرحبا (1) שלום",
    "東京の天気は？🌧️",
]
NAMES = [
    "end",
    "end-user",
    "User",
    "user",
    "note",
    "Note-taker",
    "a-x",
    "a-xy",
    "a--b",
    "a-",
    "title",
    "titles",
    "loop1",
    "participant",
    "p1",
    "as",
    "box",
    "7up",
    "x->y",
    "a:b",
    "a,b",
    "a@b",
    "é",
    "__proto__",
    "constructor",
    "accTitle",
    "qa-agent",
]
RENDER = """async text => {
    document.body.innerHTML = (await mermaid.render('drawn', text)).svg;
    return [...document.querySelectorAll('text')].map(each => each.textContent.replace(/[\u2068\u2069]/g, '').trim());
}"""
READ = """async text => {
    const {db} = await mermaid.mermaidAPI.getDiagramFromText(text);
    return db.getMessages ? [db.getActors().size, db.getMessages().length] : db.getTasks().length;
}"""


@pytest.fixture(scope="module")
def browser():
    path = need("chromium")
    with sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=path)
        yield chromium
        chromium.close()


@pytest.fixture
def tab(browser):
    page, complaints = browser.new_page(viewport={"width": 1400, "height": 900}, offline=True), []
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    page.on("request", lambda request: request.url.startswith("file:") or complaints.append(request.url))
    yield page
    page.close()
    assert not complaints


@pytest.fixture
def with_mermaid(tab):
    tab.add_script_tag(path=npm_file("mermaid/dist/mermaid.min.js"))
    tab.evaluate("mermaid.initialize({startOnLoad: false})")
    return tab


def show(tab, tmp_path, text, name="page.html"):
    (tmp_path / name).write_text(text, encoding="utf-8")
    tab.goto((tmp_path / name).as_uri())


def test_a_model_call_shows_its_request(tab, p, tmp_path):
    p.agent()
    p.chat(say("one"), say("two"), query=AWKWARD[0], args=("-q", "second"))
    show(tab, tmp_path, p.run("plot", "multilevel-trajectory", "-f", "html", program="mas-lab").stdout)
    tab.locator("#rows").get_by_text("gpt-4o-mini").last.click()
    assert tab.locator("#details dl").last.locator("dd").all_inner_texts()[1:] == [
        *("[role] You are clerk.", AWKWARD[0], "one", "second")
    ]


def test_mermaid_draws_text_as_it_was_typed(with_mermaid):
    trace = build_trace([event for text in AWKWARD for event in saying(text, agent=text[:12].strip())])
    drawn = with_mermaid.evaluate(RENDER, mermaid.trajectory(trace, print))
    for text in AWKWARD:
        assert drawn.count(text) >= 2 and text[:12].strip() in drawn, text
    drawn = with_mermaid.evaluate(RENDER, mermaid.timeline(trace, None, print))
    for text in AWKWARD:
        assert any(f"warning: {text[:30]}" in row for row in drawn), text


def test_mermaid_finds_every_statement_whatever_the_names_and_the_text(with_mermaid, inside):
    dice, pieces = (
        random.Random(1),
        [*"#;:%\n\r\0\x1b<>-+,\"'{}\\\u2028\ud800 ", *NAMES, "style", "%%", "---", "click ", "2026-01-01"],
    )
    noise = ["".join(dice.choices(pieces, k=dice.randint(1, 6))) for _ in range(60)]
    for name, text in zip(NAMES + noise, noise + NAMES, strict=True):
        trace = build_trace(saying(text, agent=name))
        text_of_it = mermaid.trajectory(trace, print)
        assert with_mermaid.evaluate(READ, text_of_it) == [2, len(text_of_it.split("\n")) - 4], text_of_it
        assert with_mermaid.evaluate(READ, mermaid.timeline(trace, None, print)) == 6, (name, text)
    long = build_trace(repeated(four_agents(inside), 240))
    text = mermaid.trajectory(long, print)
    assert with_mermaid.evaluate(READ, text) == [5, len(text.splitlines()) - 6]
    assert with_mermaid.evaluate(READ, mermaid.timeline(long, None, print)) == 240


def test_no_text_in_an_svg_overlaps_another_or_leaves_the_picture(tab, inside, tmp_path):
    events = (
        four_agents(inside)
        + saying("W" * 500, agent="an agent with a name that goes on and on")
        + saying("東京 " * 200)
    )
    boxes = "[...document.querySelectorAll('text')].map(e => e.getBBox()).map(b => [b.x, b.y, b.x + b.width, b.y + b.height])"
    for picture in (svg.trajectory(build_trace(events)), svg.timeline(build_trace(events), None, print)):
        show(tab, tmp_path, picture, "picture.svg")
        found, width = tab.evaluate(boxes), tab.evaluate("document.documentElement.width.baseVal.value")
        assert len(found) > 50 and all(box[0] >= 0 and box[2] <= width for box in found)
        assert not [
            (a, b) for a in found for b in found if a < b and b[0] < a[2] - 1 and a[1] < b[3] - 1 and b[1] < a[3] - 1
        ]


@pytest.mark.parametrize("took, tick", [(40, "20 ms"), (4_000, "2 s"), (2_400_000, "20 min"), (144_000_000, "20 h")])
def test_the_axis_counts_in_a_unit_that_suits_the_turn(tab, tmp_path, took, tick):
    events = [{"event": "turn_start"}, {"event": "turn_end", "duration_ms": took}]
    assert tick in svg_texts(svg.timeline(build_trace(events), None, print))
    show(tab, tmp_path, trajectory_page(events))
    tab.click("#timeline")
    assert tick in tab.locator(".tick").all_inner_texts() and "approval" in tab.inner_text("#legend")


def test_the_page_shows_text_as_text(tab, tmp_path):
    show(tab, tmp_path, trajectory_page([event for text in AWKWARD for event in saying(text, agent=text)]))
    assert set(AWKWARD) <= set(tab.locator(".ask bdi").all_inner_texts()) and AWKWARD[0][:30] in tab.title()
    tab.locator(".action.tool").first.click()
    assert AWKWARD[0] in tab.locator("dd").all_inner_texts()
    tab.click("#timeline")
    assert not tab.locator("img, b, br").count()


def test_finding_folding_and_zooming(tab, inside, tmp_path):
    show(tab, tmp_path, trajectory_page(four_agents(inside, delay=0.02)))
    rows = tab.locator(".row")
    assert tab.locator(".name").all_inner_texts() == ["User", "organiser", "scout", "caterer", "treasurer"]
    tab.select_option("#lane", label="scout")
    assert rows.count() == 5
    tab.select_option("#lane", label="All agents")
    tab.check("#trouble")
    rows.click()
    assert "expected a number" in tab.inner_text("#details") and tab.inner_text("#count") == "1 of 23 rows"
    tab.click("#timeline")
    assert rows.count() == 6 and "calculator [error]" in tab.inner_text(".chosen")
    tab.uncheck("#trouble")
    tab.select_option("#level", "Team")
    assert rows.count() == 1 and tab.locator(".inner.model").count() >= 8
    tab.click(".fold")
    rows.nth(1).click()
    tab.keyboard.press("ArrowRight")
    tab.keyboard.press("ArrowDown")
    assert rows.count() == 5 and tab.inner_text("h2") == "Step 1 · think"
    narrow = tab.locator(".chosen .bar.step").bounding_box()["width"]
    tab.click("#zoom")
    assert (
        narrow
        < tab.locator(".chosen .bar.step").bounding_box()["width"]
        == pytest.approx(tab.locator(".chosen .track").bounding_box()["width"], abs=1)
    )


def test_ten_thousand_events_scroll_and_can_be_searched(tab, inside, tmp_path):
    events = repeated(four_agents(inside), 240)
    next(each for each in events if each["event"] == "tool_call_end" and each["id"].startswith("turn200/"))[
        "result"
    ] = "x " * 900 + "Needle"
    show(tab, tmp_path, trajectory_page(events))
    tab.evaluate("document.getElementById('view').scrollTop = 1e9")
    tab.wait_for_selector("text=Turn 240")
    assert len(events) > 10_000 and tab.locator(".row").count() < 300
    tab.fill("#find", "needle")
    assert tab.locator(".row").count() == 1
    tab.click(".row")
    assert "turn200/" in tab.inner_text("#details")
    tab.fill("#find", "")
    assert 0 < tab.locator(".chosen").bounding_box()["y"] < 900
