import asyncio

import pytest
from textual import events

from mas_ctl.tui.approval import QUIET_S, ApprovalDialog
from tests.support.project import texts
from tests.support.provider import call, say
from tests.tui.driving import tui

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def _asks(p, _inside):
    p.with_note("governance: {hitl_on_tool: true}")


async def test_yes_no_with_a_reason_and_always(p):
    p.llm.script += [*(call("note", {"text": text}) for text in ("a\u200b", "b", "c", "d")), say("done")]
    async with tui(queries=["go"]) as user:
        await user.is_asked()
        await user.sees('clerk wants to call note {"text": "a\\u200b"}', "y Yes", "waiting for you")
        await user.press("y")
        await user.sees('call note {"text": "b"}')
        await user.is_asked()
        await user.press("w")
        await user.sees("The model is told")
        await user.press(*"nay", "enter")
        await user.sees('call note {"text": "c"}')
        await user.is_asked()
        await user.pilot.click(user.app.screen.query(".choice")[2])
        await user.sees("done", "⊘ note")
    assert p.lines() == ["a\u200b", "c", "d"] and texts(p.last, "tool")[1].endswith("nay")


async def test_an_edit_is_shown_as_a_diff(p):
    p.write("app.py", "A = 1\n")
    p.agent("tools: [{name: files, params: {write: true}}]\ngovernance: {hitl_on_tool: true}")
    p.llm.script += [call("edit_file", {"path": "app.py", "old": "A = 1", "new": "A = [b]2"})]
    async with tui(queries=["go"]) as user:
        await user.sees('clerk wants to call edit_file "app.py"', "| -A = 1", "| +A = [b]2")


async def test_keys_that_were_meant_for_something_else_do_not_answer(p):
    p.llm.script += [call("note", {"text": "a"}), say("done")]
    typed_ahead = [events.Key("y", "y"), events.Key("enter", "\r")]
    async with tui(queries=["go"]) as user:
        for keys in (
            lambda: typed_ahead,
            lambda: [events.Key(each, each) for each in "and"],
            lambda: [events.Key("enter", "\r")],
        ):
            await user.is_asked()
            for key in keys():
                user.app.post_message(key)
            await user.until(lambda: user.app.screen.accepts_keys_since is None)
        await user.is_asked()
        assert not p.lines() and not p.events("governance_decision")
        await user.press("n", "enter")
        await user.sees("You: deny note", "done")


async def test_someone_who_was_typing_goes_on_typing(p):
    p.llm.script += [call("note", {"text": "a"}), say("done")]
    async with tui() as user:
        user.app.prompt.insert("oka")
        user.app.prompt.post_message(user.app.prompt.Sent("go"))
        await user.is_asked()
        await user.press("y", "enter")
        await asyncio.sleep(QUIET_S)
        assert user.app.prompt.text == "okay" and not p.lines()
        await user.press("tab")
        await user.is_asked()
        await user.press("y")
        await user.sees("done")
        assert p.lines() == ["a"] and user.app.prompt.text == "okay"


async def test_a_long_question_keeps_its_buttons_and_can_wait(p):
    p.llm.script += [call("note", {"text": "word " * 600 + "END"}), say("done")]
    async with tui(session="s", queries=["go"]) as user:
        await user.sees("There is more", "y Yes")
        await user.press("end")
        await user.sees('END"}')
        await user.press("escape")
        await user.sees("waiting for you. /resume")
    async with tui(session="s") as user:
        await user.sees("waiting for you. /resume")
        await user.says("/resume")
        await user.is_asked()
        await user.press("ctrl+c")
        await user.until(lambda: not isinstance(user.app.screen, ApprovalDialog))
        await user.sees("Cancelled.")
        await user.press("ctrl+r")
        await user.is_asked()
        await user.press("y")
        await user.sees("done")
    assert len(p.lines()) == 1


async def test_an_interrupted_write_is_retried_or_skipped_but_never_just_approved(p):
    p.write(
        "tools/note.py",
        'import asyncio\nasync def note(text: str) -> str:\n    """Note."""\n    await asyncio.sleep(20)',
    )
    p.agent("tools: [note]")
    p.llm.script += [call("note", {"text": "a"}), say("done")]
    async with tui(queries=["go"]) as user:
        await user.sees("◌ note")
        await user.press("ctrl+c")
        await user.sees("stopping once note")  # The first cancellation waits for a write.
        await user.press("ctrl+c")
        await user.sees("Cancelled.")
        await user.press("ctrl+r")
        await user.is_asked()
        assert "Yes" not in await user.sees("was calling note", "r Retry", "s Skip")
        await user.press("y", "enter")
        await user.is_asked()
        await user.press("s")
        await user.sees("You: skip note", "⊘ note", "done")


@pytest.mark.parametrize("instead", ["something else", "/reset"])
async def test_a_question_that_is_left_unanswered_is_shown_as_withdrawn(p, instead):
    p.llm.script += [call("note", {"text": "a"}), say("done")]
    async with tui(queries=["go"]) as user:
        await user.is_asked()
        await user.press("escape")
        await user.sees("? 1 clerk", "Ready")
        await user.says(instead)
        await user.sees("The question about note was withdrawn", "⊘ 1 clerk")
    assert not p.lines()


async def test_an_untrusted_result_is_flagged_and_named_in_the_question(p):
    p.with_note("governance: {on_untrusted: hitl}")
    p.llm.script += [call("note", {"text": "a"}), call("note", {"text": "b"}), say("done")]
    async with tui(queries=["go"]) as user:
        await user.is_asked()
        await user.sees("on_untrusted: note can change something", "(turn1/2.1/1)")
        await user.press("n")
        screen = await user.sees("done")
    assert any('{"text": "a"}' in line and "untrusted" in line for line in screen.splitlines())
