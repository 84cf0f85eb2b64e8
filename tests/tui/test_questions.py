import pytest

from tests.support.project import texts
from tests.support.provider import call, say
from tests.tui.driving import tui

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("_inside")]


async def test_a_question_is_answered_put_off_and_declined(p):
    p.agent("tools: [ask_user]")
    first = call("ask_user", {"question": "Which [b]size[/b]?", "options": ["Small", "Large"]})
    p.llm.script += [first, call("ask_user", {"question": "Why?"}), say("done")]
    async with tui(queries=["go"]) as user:
        await user.is_asked()
        await user.press("enter")
        await user.sees("Which [b]size[/b]?", "2. Large", "the answer is empty")
        await user.press("n", "o", "enter")
        await user.sees("| Why?")
        await user.press("escape")
        await user.sees("You answered: no", "/resume asks again")
        user.app.prompt.insert("half a thought")
        await user.press("ctrl+r")
        await user.is_asked()
        await user.press("s", "enter")
        assert user.app.prompt.text == "half a thoughts"
        await user.press("tab")
        await user.is_asked()
        await user.pilot.click(user.app.screen.query(".choice")[1])
        await user.sees("done")
    assert texts(p.last, "tool") == ["The user answered: no", "The user declined to answer."]
