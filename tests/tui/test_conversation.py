import asyncio

import pytest
from textual import events

from mas_ctl.tui.markdown import MarkdownText
from mas_runtime import Agent, RunError
from tests.support.project import KEY, texts
from tests.support.provider import call, calls, error, say, tool_call
from tests.tui.driving import tui

pytestmark = pytest.mark.anyio
WAIT = '''
    import asyncio, os

    async def wait() -> str:
        """Wait."""
        while not os.path.exists("go"):
            await asyncio.sleep(0.02)
        return "waited"
'''


async def test_a_turn_shows_markdown_calls_steps_and_totals(p):
    p.llm.script += [
        calls(tool_call("note", {"text": "plums"}), content="One moment."),
        say("**Filed** it:\n\n- one\n- two"),
    ]
    async with tui() as user:
        await user.press(*"hi", "ctrl+j", "x", "enter")
        screen = await user.sees(
            "Filed it:", "• two", '▸ ✓ note {"text": "plums"}', "✓ 1 clerk", "├ ✓ note", "200 in · 20 out", "Ready"
        )
        assert p.last["stream"] and texts(p.last, "user") == ["hi\nx"]
        assert screen.count("Filed") == 1 and "One moment." in screen and "noted plums" not in screen
        await user.press("shift+tab", "enter")
        await user.sees("▾ ✓ note", "→ noted plums")
        await user.press("escape", "tab", "enter")
        await user.sees('"event": "llm_call_start"')
        await user.press("end")
        await user.sees("The request:", "[role] You are clerk.")
        await user.press("escape", "k")
        await user.until(lambda: user.app.prompt.text == "k")
        await user.press("backspace", "up")
        assert user.app.prompt.text == "hi\nx"


async def test_text_is_shown_as_it_streams_and_a_retry_voids_it():
    about = {"agent": "clerk", "id": "turn1/1"}
    async with tui() as user:
        user.app.controller.watch({"event": "text_delta", "text": "*Half* a th", **about})
        await user.sees("Half a th")
        user.app.controller.watch({"event": "llm_retry", "error": "HTTP 500", "wait_s": 1, **about})
        assert "Half" not in await user.sees("HTTP 500. Trying again")


async def test_text_stays_text(p):
    trick = "[/x][b]\x1b[2J"
    p.agent('tools: [note]\nx-note: "[/x][@click=app.quit]"', name="clerk")
    p.llm.script += [call("[/y]", {"text": trick}), say(f"{trick} <i> &#x202e; [go](http://a.test) {KEY}")]
    async with tui(session="[/s]", trace=True, size=(120, 40)) as user:
        user.app.post_message(events.Paste(trick))
        await user.until(lambda: user.app.prompt.text == "[/x][b]\\x1b[2J")
        await user.press("enter")
        screen = await user.sees(
            "[/x][b]\\x1b[2J <i> \\u202e", "go (http://a.test) [redacted]", "✗ [/y]", "session [/s]", "turn_end"
        )
        assert "\x1b" not in screen and KEY not in screen
        spans = user.app.query_one(MarkdownText).render().spans
        assert spans and not any(span.style.link or span.style.meta for span in spans)
        await user.press("ctrl+o", "f4")
        await user.sees("spec.x-note = [/x][@click=app.quit]")


async def test_steering_is_heard_and_a_cancelled_turn_resumes(p):
    p.write(
        "tools/wait.py",
        "from mas_runtime import tool\n"
        + WAIT.replace("    async", "    @tool(effect='read')\n    async").replace("\n    ", "\n"),
    )
    p.agent("tools: [wait]")
    p.llm.script += [call("wait", {}), say("in French")]
    async with tui(queries=["go"]) as user:
        await user.sees("◌ wait", "clerk: wait")
        await user.says("/new")
        await user.says("use French")
        await user.sees("a turn is running", "1 to be heard")
        await user.press("escape")
        await user.sees("Cancelled.", "■ wait", "back in the prompt")
        assert user.app.prompt.text == "use French"
        await user.press("ctrl+r")
        await user.sees("◌ wait")
        await user.press("enter")
        p.write("go", "")
        await user.sees("steering: use French", "in French", "▸ ✓ wait", "└ ✓ think")
    assert texts(p.last, "user") == ["go", "use French"] and len(p.llm.requests) == 2


async def test_queries_run_in_order_and_a_failure_loses_none(p):
    p.llm.script += [say("one"), error(400, "no such model")]
    async with tui(queries=["a", "b", "c"], attachments=[{"type": "text", "text": "+file"}]) as user:
        await user.sees("error: ", "HTTP 400", "/resume tries again", "✗ 2 clerk", "back in the prompt")
        assert user.app.prompt.text == "c" and texts(p.last, "user") == ["a+file", "b"]


async def test_delegates_nest(p):
    p.agent("tools: [note]", path="clerk.yaml")
    p.agent(name="lead", path="lead.yaml")
    members = "{agents: [{id: lead, ref: lead.yaml}, {id: clerk, ref: clerk.yaml}]}"
    workflow = "{entry: lead, nodes: [{id: lead, delegates_to: [clerk]}, {id: clerk}]}"
    p.write(
        "agent.yaml",
        f"{{apiVersion: mas/v1, kind: MAS, metadata: {{name: desk}}, spec: {{agency: {members}, workflow: {workflow}}}}}",
    )
    p.llm.script += [
        call("delegate_to_clerk", {"task": "file"}),
        call("note", {"text": "a"}),
        say("filed"),
        say("done"),
    ]
    async with tui(queries=["go"]) as user:
        await user.sees("✓ 1 desk", "└ ▼ ✓ lead", "  ├ ▼ ✓ clerk", "  │ ├ ✓ note", "   ▸ ✓ clerk: note", "400 in")


async def test_the_manifest_says_where_values_came_from(p):
    p.write("overlays/terse.yaml", "spec:\n  context:\n    role: Be terse.")
    async with tui(overlays=["overlays/terse.yaml"]) as user:
        await user.press("f4", *"role")
        await user.until(lambda: "apiVersion" not in user.screen())
        await user.sees(
            "spec.context.role = Be terse.", "set by overlays/terse.yaml:3", "overrode You are clerk. from agent.yaml:8"
        )
        await user.press("escape")
        await user.says("/help")
        await user.sees("Keys and commands", "/steer TEXT", "Ctrl-Q")
        await user.press("escape")
        await user.says("/nope")
        await user.sees("not a command")
        assert not p.llm.requests


async def test_an_earlier_session_reopens(p):
    p.llm.script += [
        call("note", {"text": "a"}),
        say("first answer"),
        say("private"),
        say("late", delay=3),
        say("second answer"),
    ]
    async with Agent.load("agent.yaml") as agent:
        await agent.run("first question", session="monday")
        await agent.run("hers", session="hers", user="ann")
        held = asyncio.create_task(agent.run("slow", session="held"))
        async with tui() as user:
            await user.until(lambda: len(p.llm.requests) == 4)
            await user.press("f3")
            assert "hers" not in await user.sees("monday  clerk · 1 turn", "first question", "held")
            await user.press(*"mon", "enter")
            await user.sees("session monday", "▸ ✓ note", "first answer", "200 in")
            await user.says("again")
            await user.sees("second answer", "300 in")
            assert texts(p.last, "user") == ["first question", "again"]
            await user.press("ctrl+n")
            assert "answer" not in await user.sees(" 0 in")
        await held


async def test_a_session_that_is_in_use_is_refused(p):
    p.llm.script += [say("a"), say("b")]
    async with tui(session="busy", queries=["q"]) as first:
        await first.sees("✓ 1 clerk")
        async with tui(session="mine") as user:
            await user.press("f3")
            await user.sees("busy")
            await user.press("enter")
            await user.sees("error:", "session mine")
            await user.says("still here")
            await user.sees("✓ 1 clerk")


async def test_a_long_session_shows_its_end_and_says_so(p):
    p.llm.policy = lambda request: say(f"answer to {texts(request, 'user')[-1]}")
    async with Agent.load("agent.yaml") as agent:
        for number in range(70):
            await agent.run(f"q{number}", session="long")
    async with tui(session="long") as user:
        await user.sees("answer to q69", "7,000 in", "f1 Help")
        user.app.transcript.scroll_home(animate=False)
        await user.sees("Earlier turns are not shown")


async def test_a_mocked_run_names_no_model(p):
    async with tui(overlays=["mock-llm"]) as user:
        assert "gpt-4o-mini" not in await user.sees("cached replies")


async def test_resume_after_a_manifest_change_finishes_the_turn_as_it_began(p):
    p.llm.script += [error(400, "no thanks"), say("Finished.")]
    p.run("chat", "agent.yaml", "--session", "s", "-q", "go", code=RunError.exit_code)
    p.agent("skills: [answer-formatting]")
    async with tui(session="s") as user:
        await user.says("/resume")
        await user.sees("Finished.")
    assert p.last["messages"] == p.llm.requests[0]["messages"]


async def test_an_edited_manifest_is_used_and_a_broken_one_is_not(p):
    p.llm.script += [say("First."), say("Second.")]
    async with tui() as user:
        p.agent("skills: [answer-formatting]")
        await user.says("one")
        await user.sees("this turn uses the new", "First.", "Ask something")
        p.agent("skilz: []")
        await user.says("two")
        await user.sees("skilz", "Second.")
    assert p.last["messages"][0] == p.llm.requests[0]["messages"][0] and not p.last.get("tools")
