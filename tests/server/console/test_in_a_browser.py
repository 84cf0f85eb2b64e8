"""People use the console in Chromium, against a real `mas-ctl serve`."""

import contextlib
import json
import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server.console.shop import EDIT, set_up_shop
from tests.server.issuer import Issuer
from tests.server.served import API_KEY, APPROVER_KEY, Served, bearer
from tests.support.programs import need
from tests.support.project import Project, texts, wait_for
from tests.support.provider import call, calls, error, say, tool_call
from tests.tools.mcp.scripted import with_registry
from tests.tools.mcp.test_elicitation import ON_STDIO

DESKTOP, PHONE = {"width": 900, "height": 600}, {"width": 360, "height": 700}
MARKUP = "<img src=x onerror=alert(1)></p><script>alert(2)</script>"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = need("chromium")
    with sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=path, args=["--disable-gpu"])
        yield chromium
        chromium.close()


@pytest.fixture(scope="module")
def _tabs(browser):
    """Two tabs that all tests share, since a new one is costly, and what has gone wrong in them."""
    tabs, complaints = [browser.new_page(reduced_motion="reduce") for _ in range(2)], []

    def on_message(said):
        if said.type == "error" and "Failed to load resource" not in said.text:
            complaints.append(said.text)

    for page in tabs:
        page.on("pageerror", lambda problem: complaints.append(problem))
        page.on("console", on_message)
        page.clock.install()
    return tabs, complaints


@pytest.fixture
def visit(_tabs):
    """Opens the console. No page may raise an error or break its policy, as by asking another server for anything."""
    (tabs, complaints), used = _tabs, []

    def open_page(server, place="", headers=None, viewport=DESKTOP):
        page = tabs[len(used)]
        used.append((page, server))
        page.set_extra_http_headers(headers or {})
        page.set_viewport_size(viewport)
        page.goto(f"{server.url}/console{place}")
        return page

    complaints.clear()
    yield open_page
    for page, server in used:
        page.unroute_all()
        page.goto(f"{server.url}/console/icon.svg")
        page.evaluate("sessionStorage.clear()")
    assert not complaints


@pytest.fixture(scope="module")
def _company(tmp_path_factory):
    with contextlib.closing(Project(tmp_path_factory.mktemp("company"))) as p:
        set_up_shop(p)
        issuer = Issuer()
        yield p, Served(p, *issuer.flags(p)), issuer


@pytest.fixture
def company(_company, visit):
    """A server with sign-in. The browser adds the token to every request, as a proxy would. Each test has its users."""
    p, server, issuer = _company
    p.llm.script, p.llm.policy = [], None
    p.write("notes.txt", "")

    def token(user):
        return issuer.manager(user) if user.startswith("manager") else issuer.user(user)

    def page_of(user, place="", **options):
        return visit(server, place, token(user), **options)

    return SimpleNamespace(p=p, server=server, token=token, page_of=page_of)


def send(page, text):
    expect(button(page, "Send")).to_be_visible()
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def shows(page, *expected):
    for text in expected:
        expect(page.locator("main")).to_contain_text(text)


def go_to(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def tab_to(page, locator):
    for _ in range(40):
        page.keyboard.press("Tab")
        if locator.evaluate("node => node === document.activeElement"):
            return
    pytest.fail(f"the keyboard does not reach {locator}")


def test_a_chat_has_attachments_citations_and_questions_and_opens_again(company):
    p, page = company.p, company.page_of("ana")
    shows(page, "Ask help-desk")
    files = [{"name": name, "mimeType": "text/plain", "buffer": f"{name}: 雪".encode()} for name in ("a.txt", "b.txt")]
    page.locator("[type=file]").set_input_files(files)
    button(page, "Remove a.txt").click()
    p.llm.script += [call("search_policies", {"query": "torn"}), say("In **full** [1], but see [7].")]
    send(page, "Refund?")
    button(page, "Source 1").click()
    expect(page.locator(".sources li:focus a")).to_have_attribute("href", "https://example.com/returns")
    expect(page.locator(".prose")).to_have_text("In full 1, but see [7].")
    expect(page.locator(".reply .chip.ok")).to_have_text("search_policies")
    assert "b.txt: 雪" in texts(p.last, "user")[0] and "a.txt" not in texts(p.last, "user")[0]

    two = [tool_call("ask_user", {"question": "Which size?", "options": ["S", "L"]})]
    p.llm.script += [calls(*two, tool_call("ask_user", {"question": "Whose name?"})), say("Ordered.")]
    send(page, "Order another")
    button(page, "L").click()
    expect(page.locator(".pending")).to_have_count(1)
    page.reload()
    shows(page, "Refund?", "Attachments", "In full [1]", "Whose name?")
    send(page, "Ana")
    shows(page, "Ordered.")
    assert texts(p.last, "tool")[-2:] == ["The user answered: L", "The user answered: Ana"]


def test_a_turn_streams_outlives_the_page_and_can_be_stopped_and_continued(company):
    p, page = company.p, company.page_of("bo")
    p.llm.script += [call("hold", {}), say("Released.")]
    send(page, "Wait")
    running = page.locator(".chip:has(.spinner)")
    expect(running).to_have_text("hold")
    page.route("**/events", lambda route: route.abort(), times=1)
    page.reload()
    shows(page, "Reconnecting")
    page.clock.fast_forward(2000)
    expect(running).to_have_text("hold")
    assert not p.lines("cancelled")
    page.keyboard.press("Escape")
    shows(page, "This turn was interrupted.")
    assert p.lines("cancelled")
    p.write("go", "")
    button(page, "Continue").click()
    shows(page, "Released.")


def test_text_is_shown_as_it_arrives(company):
    page = company.page_of("cy")
    frames = 'data: {"type":"token","text":"Draft"}\n\ndata: {"type":"reset"}\n\ndata: {"type":"token","text":"**So** far"}\n\n'
    page.route("**/v1/ask", lambda route: route.fulfill(body=frames))
    page.route("**/events", lambda route: route.abort())
    send(page, "Go")
    expect(page.locator(".prose")).to_have_text("So far")


@pytest.mark.parametrize("code", ["interrupted", "store_unavailable"])
def test_a_chat_rejoins_a_turn_that_a_deploy_or_an_outage_cut_off(company, code):
    page, failure = company.page_of("cy"), {"error": {"code": code, "message": "cut off."}}
    company.p.llm.script += [say("Taken up.")]
    ending = f"data: {json.dumps({'type': 'error', **failure})}\n\n"
    page.route("**/v1/ask", lambda route: (route.fetch(), route.fulfill(body=ending)))
    down = {"error": {"code": "store_unavailable", "message": "down."}}
    page.route("**/events", lambda route: route.fulfill(status=503, json=down), times=1)
    send(page, "Go")
    shows(page, "Reconnecting")
    page.clock.fast_forward(2000)
    shows(page, "Taken up.")


def test_errors_lose_no_message_and_repeat_no_turn(company):
    p, page = company.p, company.page_of("di")
    send(page, "x" * 2001)
    expect(page.get_by_role("alert")).to_contain_text("over the limit of 2000 characters")
    expect(page.get_by_label("Message")).to_have_value("x" * 2001)

    p.llm.script += [call("refund", {"order": 1, "eur": 5}), say("Paid.")]
    page.route("**/v1/ask", lambda route: (route.fetch(), route.abort()), times=1)
    send(page, "Pay")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.keyboard.press("Enter")
    shows(page, "Paid.")
    assert p.lines() == ["1 5"]

    p.llm.script += [error(400, "no such model"), say("Better.")]
    send(page, "Again")
    expect(page.get_by_role("alert")).to_contain_text("no such model")
    button(page, "Try again").click()
    shows(page, "Better.")

    page.route("**/v1/sessions", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway"), times=1)
    go_to(page, "Sessions")
    shows(page, "status 502")
    button(page, "Try again").click()
    shows(page, "Pay")
    page.route("**/v1/ask", lambda route: route.fulfill(status=302, headers={"location": "/sign-in"}))
    go_to(page, "Chat")
    shows(page, "Better.")
    send(page, "After my sign-in expired")
    button(page, "Sign in again").click()
    expect(page.get_by_label("Message")).to_have_value("After my sign-in expired")


def test_a_models_text_stays_text(company):
    p, page = company.p, company.page_of("eve")
    answer = f"""{MARKUP}

![secret]({company.server.url}/leak.png) [a](javascript:alert(3)) [b](JaVaScRiPt:alert(4)) [c](data:text/html,x) \
[d](/v1/me) [e](//example.com) [f](https://example.com/a_(b)) snake_case_name 2 * 3 * 4 *it* `<b>`

## Steps
1. one
   - inner
2. two

> quoted

| Item | Total |
|---|--:|
| a \\| b | 5 |

```html
{MARKUP}
```
{">" * 5000} {"**a [b](" * 50}"""
    p.llm.script += [call("search_policies", {"query": MARKUP, "second_url": "javascript:alert(5)"}), say(answer)]
    send(page, MARKUP)
    shows(page, "Shipping terms", "snake_case_name 2 * 3 * 4 it <b>")
    links = page.locator(".transcript a").evaluate_all("links => links.map(link => [link.text, link.href])")
    assert links == [
        ["Image: secret", f"{company.server.url}/leak.png"],
        ["f", "https://example.com/a_(b)"],
        ["Returns policy: damaged goods", "https://example.com/returns"],
    ]
    parts = {"h3": "Steps", "ol ul li": "inner", "td:first-child": "a | b", "td.number": "5", "pre": MARKUP, "em": "it"}
    assert {part: page.locator(f".prose {part}").inner_text() for part in parts} == parts
    assert page.locator("main :is(img, script)").count() == 0
    go_to(page, "Sessions")
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator(".turn header h2")).to_have_text(MARKUP)
    assert page.locator("main :is(img, script)").count() == 0
    assert not [line for line in company.server.logged("request") if "leak" in line["path"]]


def test_a_manager_answers_approvals_by_keyboard_and_the_asker_sees_the_turn_go_on(company):
    p, inbox = company.p, company.page_of("manager-mia", "#/approvals")
    shows(inbox, "Nothing is waiting")
    asker = company.page_of("fay")
    p.llm.script += [
        call("refund", {"order": 2**53 + 1, "eur": 84, "note": f"{MARKUP}\u202e"}),
        call("edit_file", EDIT),
    ]
    send(asker, "Refund the atlas")
    shows(asker, "wants to call refund", "Waiting for an approver")
    assert button(asker, "Approve").count() == asker.get_by_role("link", name="Approvals").count() == 0
    assert company.server.ask("Stay open later. " * 20, company.token("gil")).status == 202

    inbox.clock.fast_forward(5000)
    refund, edit = inbox.locator(".approval").first, inbox.locator(".approval").last
    shows(inbox, "fay asked", "Refund the atlas", "A manager approves refunds over 50 euros.", "gil asked")
    expect(refund.locator("dd")).to_have_text(["9007199254740993", "84", MARKUP + "\\u{202e}"])
    expect(edit.locator("del, ins")).to_have_text(["-9:00 to 17:00", "+9:00 to 19:00"])
    expect(edit.locator("q")).to_contain_text("Stay open lat…")
    expect(inbox.locator("#waiting")).to_have_text("2")

    p.llm.policy = lambda request: say("Result: " + texts(request, "tool")[-1])
    tab_to(inbox, button(refund, "Approve"))
    inbox.keyboard.press("Enter")
    expect(refund.locator(".badge")).to_have_text("Approved")
    wait_for(lambda: p.lines() == ["9007199254740993 84"])
    asker.clock.fast_forward(3000)
    shows(asker, "Result: Refunded.")
    tab_to(inbox, edit.get_by_role("textbox"))
    inbox.keyboard.type("Not in winter")
    tab_to(inbox, button(edit, "Deny"))
    inbox.keyboard.press("Enter")
    wait_for(lambda: "Not in winter" in "".join(texts(p.last, "tool")))
    assert p.lines("pages/hours.md")[-1] == "9:00 to 17:00"
    expect(inbox.locator("#waiting")).to_be_empty()

    p.llm.script += [calls(*(tool_call("search_policies", {"query": "salaries"}) for _ in range(2)))]
    company.server.ask("Search twice", company.token("gil"))
    inbox.clock.fast_forward(5000)
    button(inbox.locator(".approval").nth(2), "Deny").first.click()
    shows(inbox, "Denied 1 of 2")
    button(inbox.locator(".approval").nth(3), "Approve").click()
    wait_for(lambda: ["refunded in full" in each for each in texts(p.last, "tool")] == [False, True])
    inbox.route("**/v1/approvals*", lambda route: route.abort())
    inbox.clock.fast_forward(5000)
    shows(inbox, "cannot be reached")


def test_a_user_sees_only_their_own_sessions_and_usage_on_a_phone(company):
    p, page = company.p, company.page_of("hal", "#/sessions", viewport=PHONE)
    shows(page, "No sessions yet")
    go_to(page, "Usage")
    shows(page, "No usage yet")
    p.llm.script += [say("Private."), call("search_policies", {"query": "hidden words"}), say("w" * 300)]
    company.server.ask("Mine alone", company.token("ida"), session="theirs")
    company.server.ask("W" * 300, company.token("hal"), session="a/b c+d&é%")
    for place, text in (
        ("approvals", "This page is for approvers"),
        ("usage", "Tokens220Calls2"),
        ("sessions/theirs", "There is no session"),
        ("chat/theirs", "This chat is gone"),
        ("sessions/%", "There is no session"),
        ("sessions", "1 turn"),
    ):
        page.goto(f"{company.server.url}/console#/{place}")
        shows(page, text)
        assert_fits(page)
    page.locator("a.row").click()
    shows(page, "Its name is a/b c+d&é%")
    page.locator(".step.tool summary").click()
    shows(page, "but not its arguments", "effect")
    expect(page.locator("main")).not_to_contain_text("hidden words")
    assert_fits(page)
    page.get_by_role("link", name="Open in chat").click()
    shows(page, "w" * 300)
    assert_fits(page)


def assert_fits(page):
    assert page.locator("html, .page-body").evaluate_all("all => all.every(n => n.scrollWidth <= n.clientWidth)")


def test_on_loopback_it_needs_no_key_and_shows_forms_trajectories_requests_and_usage(p, visit):
    with_registry(p, "infra_refs: [mcp.json]\ntools: ['mcp:inn']", inn=ON_STDIO)
    server = Served(p)
    page = visit(server, "/")
    p.llm.script += [call("book", {}), say("Booked.")]
    send(page, "A table, please")
    shows(page, "The tool server inn asks", "Which table?")
    page.get_by_label("Guests").fill("3")
    page.get_by_label("Area").select_option("terrace")
    button(page, "Answer").click()
    shows(page, "Booked.")
    assert p.lines() == ["3 terrace"]

    go_to(page, "Usage")
    expect(page.locator(".totals dd")).to_have_text([re.compile(r"^\$"), "220", "2"])
    page.get_by_label("Measure").select_option("Tokens")
    expect(page.get_by_role("img", name="Tokens per day. The highest is 220")).to_be_visible()
    heights = page.locator(".bars > span > span").evaluate_all("bars => bars.map(bar => bar.style.height)")
    assert heights == ["0%"] * 29 + ["73.3333%"]  # The scale ends at 300.
    page.get_by_label("Group by").select_option("agent")
    expect(page.locator("tbody th")).to_have_text("clerk")

    go_to(page, "Sessions")
    page.get_by_label("Status").select_option("Failed")
    shows(page, "No such sessions")
    page.get_by_label("Status").select_option("Done")
    page.get_by_role("link", name="A table, please").click()
    expect(page.locator(".kind")).to_have_text(["Model", "Tool", "Asks", "Decision", "Model"])
    page.locator(".step.model summary").last.click()
    button(page, "Show the request").click()
    expect(page.locator(".request")).to_contain_text(re.compile("You are clerk.*booked 3 terrace", re.DOTALL))
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Delete").click()
    shows(page, "No sessions yet")


def test_a_typed_key_signs_in_below_a_proxys_prefix(p, visit):
    set_up_shop(p)
    p.env |= {"MAS_API_KEY": API_KEY, "MAS_APPROVER_KEY": APPROVER_KEY}
    server = Served(p)
    p.llm.policy = lambda request: say("Hello.")
    for number in range(2):
        server.ask(f"Question {number}", bearer(API_KEY))
    page = visit(server)
    page.route("**/*", lambda route: route.abort())
    page.route("**/desk/**", lambda route: route.continue_(url=route.request.url.replace("/desk/", "/")))
    page.route("**/desk/v1/sessions", lambda route: route.continue_(url=f"{server.url}/v1/sessions?limit=1"))
    page.goto(f"{server.url}/desk/console#/sessions")

    def enter(key):
        page.get_by_label("Key").fill(key)
        page.keyboard.press("Enter")

    enter("wrong")
    shows(page, "That key was not accepted.")
    enter(f" {API_KEY} ")
    button(page, "Show older sessions").click()
    expect(page.locator("a.row:focus")).to_contain_text("Question 0")
    assert page.get_by_role("link", name="Approvals").count() == 0
    button(page, "Sign out").click()
    enter(APPROVER_KEY)
    go_to(page, "Approvals")
    page.reload()
    shows(page, "Nothing is waiting")
    assert page.evaluate("localStorage.length") == 0 and not page.context.cookies()
    assert APPROVER_KEY not in server.stderr()


def test_another_site_can_neither_frame_the_console_nor_act_with_the_proxys_token(company, browser):
    p, server = company.p, company.server
    p.llm.script += [call("refund", {"order": 3, "eur": 99})]
    server.ask("Refund", company.token("jo"), session="s")
    with browser.new_context(extra_http_headers=company.token("jo")) as context:
        page = context.new_page()
        page.goto(f"{server.url.replace('127.0.0.1', 'localhost')}/v1/health")  # Another origin.
        cancel = f"{server.url}/v1/sessions/s/cancel"
        with page.expect_response(cancel) as sent:
            page.evaluate("url => fetch(url, {method: 'POST', mode: 'no-cors'})", cancel)
        assert sent.value.status == 403
        with page.expect_console_message(lambda said: "frame-ancestors" in said.text):
            page.set_content(f'<iframe src="{server.url}/console"></iframe>')
    assert server.http("/v1/sessions/s", headers=company.token("jo")).json["status"] == "suspended"
    assert server.http("/v1/sessions/s/cancel", {}, company.token("jo")).status == 200
