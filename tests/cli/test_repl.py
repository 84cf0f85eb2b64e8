import contextlib
import subprocess

import pexpect
import pytest

from tests.support.project import KEY, texts, wait_for
from tests.support.provider import call, error, say

GATE = "import os, time\ndef gate() -> str:\n    while not os.path.exists('open'):\n        time.sleep(0.02)\n    return 'through'\n"


@pytest.fixture
def terminal(p):
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            env = p.env | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
            child = pexpect.spawn(
                "mas-ctl", list(arguments), cwd=p.root, env=env, encoding="utf-8", timeout=60, dimensions=(24, 100)
            )
            stack.callback(child.close, force=True)
            return child

        yield start


def exit_code(child):
    child.expect(pexpect.EOF)
    assert "Traceback" not in child.before
    child.close()
    return child.exitstatus


def turn_ends(p, child, count):
    """Keeps reading, so that the child never blocks on a full terminal."""
    wait_for(lambda: child.expect([pexpect.TIMEOUT], timeout=0.05) == 0 and len(p.events("turn_end")) == count)


def test_piped_lines_commands_and_a_failure_that_does_not_end_it(p):
    p.agent()
    p.llm.script += [say("one"), error(400, "no thanks"), say("three")]
    done = p.run(
        "chat",
        "agent.yaml",
        "-i",
        stdin="first\r\n\n/help\n/nope\nsecond\n/reset\n/steer be brief\n/etc/hosts is what?",
    )
    assert done.stdout == "one\nthree\n" and all(
        text in done.stderr for text in ("/reset ", "no command /nope", "no thanks")
    )
    assert texts(p.last, "user") == ["/etc/hosts is what?", "be brief"]


def test_only_a_clear_yes_approves(p):
    p.with_note("governance: {hitl_on_tool: true}")
    p.llm.script += [call("note", {"text": text}) for text in "abc"] + [say("ok")]
    p.run("chat", "agent.yaml", "-i", stdin="go\n\na moment please\nn too long\nalways\nquit\n")
    assert p.lines() == ["b", "c"] and "too long" in texts(p.last, "tool")[0]


def test_markdown_editing_history_and_ctrl_c(p, terminal):
    p.agent()
    p.llm.script += [
        say("Use **walnuts** in a List<int>.\n\n- one\n- two\x1b]0;x\x07"),
        say("late", delay=60),
        say("Back again."),
    ]
    child = terminal("chat", "agent.yaml")
    child.expect("You:")
    child.send(f"irst {KEY}\x01f\r")
    child.expect_exact("two\\x1b]0;x")
    assert "List<int>" in child.before and "**walnuts**" not in child.before
    turn_ends(p, child, 1)
    child.send("slow\r")
    wait_for(lambda: len(p.llm.requests) == 2)
    child.sendintr()
    child.expect("Cancelled")
    child.send("\x1b[A\x1b[A\r")
    child.expect("Back again")
    turn_ends(p, child, 3)
    child.sendeof()
    assert exit_code(child) == 0
    assert texts(p.last, "user") == [f"first {KEY}", "slow", f"first {KEY}"] and KEY.encode() not in p.stored()


def test_steering_during_a_run_and_no_approval_by_typing_ahead(p, terminal):
    p.write("tools/gate.py", GATE)
    p.with_note("governance: {hitl_on_tool: [note]}")
    p.llm.script += [call("gate", {}), call("note", {"text": "a"}), say("Done."), say("What?")]
    child = terminal("chat", "agent.yaml", "--tool", "gate", "-i", "-q", "go")
    child.expect_exact("AGENT -> TOOL (gate)")
    child.send("/steer be brief\r")
    child.expect("will hear")
    child.send("y\r/steer in rhyme\r")
    child.expect("will hear")
    p.write("open", "")
    child.expect_exact("Allow?")
    child.send("n\r")
    child.expect("What")
    child.send("quit\r")
    assert exit_code(child) == 0 and p.lines() == []
    assert texts(p.llm.requests[1], "user") == ["go", "be brief", "in rhyme"]


def test_one_query_at_a_terminal_streams_and_asks(p, terminal):
    p.with_note("governance: {hitl_on_tool: true}")
    p.llm.script += [call("note", {"text": "a"}), say("All *done*.")]
    child = terminal("chat", "agent.yaml", "-q", "go")
    child.expect_exact('clerk wants to call note {"text": "a"}')
    child.expect_exact("Allow?")
    child.sendline("y")
    child.expect("done")
    assert exit_code(child) == 0 and p.lines() == ["a"] and p.last["stream"]


def test_a_terminal_shows_all_of_an_answer_and_a_cost_too_small_to_round(p, terminal):
    p.agent()
    table = f"| id |\n|---|\n| {'x' * 150}END |"
    p.llm.script += [say(f"Dear Ana,\nBye\n\n{table}\n\n![map](http://a.test/map.png)")]
    child = terminal("chat", "agent.yaml", "-v", "--no-stream", "-q", "go")
    assert exit_code(child) == 0
    assert all(text in child.before for text in ("Dear Ana,\r\nBye", "END", "a.test/map.png", "<$0.0001"))


def test_a_reopened_session_shows_its_turns_and_ctrl_c_leaves_the_search(p, terminal):
    p.agent()
    p.llm.script += [say("Lisbon."), say("It is 2*3*4 or (a+b)*(c+d)*2 or 2*π*r, in __init__.py, **really**.")]
    p.run("chat", "agent.yaml", "--session", "trip", "-q", "Where to?")
    child = terminal("chat", "agent.yaml", "--session", "trip", "--no-stream")
    for text in ("You: Where to?", "Agent: Lisbon.", "You:"):
        child.expect_exact(text)
    child.send("\x12abc")
    child.expect("reverse-i-search")
    child.send("\x03volume?\r")
    child.expect("really")
    assert "2*3*4 or (a+b)*(c+d)*2 or 2*π*r, in __init__.py" in child.before and "**" not in child.before
    assert texts(p.last, "user") == ["Where to?", "volume?"]
    child.send("quit\r")
    child.expect_exact("--session trip")
    assert exit_code(child) == 0


def test_an_open_pipe_is_warned_of_unless_it_is_attached(p):
    p.agent()
    p.llm.script += [say("one"), say("two")]
    child = p.start("chat", "agent.yaml", "-q", "Classify", stdin=subprocess.PIPE)
    child.wait(60)
    assert "stdin is not read" in child.communicate()[1]
    done = p.run("chat", "agent.yaml", "-q", "Classify", "--attach", "/dev/stdin", stdin="the ticket")
    assert "not read" not in done.stderr and "the ticket" in str(p.last)


def test_an_edited_manifest_is_used_and_a_broken_one_is_not(p, terminal):
    p.agent()
    p.llm.policy = lambda request: say("fine")
    child = terminal("chat", "agent.yaml")
    child.expect("You:")
    child.send("one\r")
    turn_ends(p, child, 1)
    for count, (edit, notice) in enumerate(
        [("skills: [answer-formatting]", "the new ones"), ("skilz: []", "skilz")], 2
    ):
        p.agent(edit)
        child.send("more\r")
        child.expect(notice)
        turn_ends(p, child, count)
    first, second, third = (request["messages"][0] for request in p.llm.requests)
    assert first != second == third and texts(p.last, "user") == ["one", "more", "more"]
    child.send("quit\r")
    assert exit_code(child) == 0


def test_an_answer_that_is_cut_stays_in_the_history(p, terminal):
    p.agent()
    p.llm.script += [say("", deltas=[{"content": "word "}] * 200_000), say("ok")]
    child = terminal("chat", "agent.yaml")
    child.expect("You:")
    child.send("talk\r")
    child.expect("word word")
    child.send("\x03")
    child.expect("Cancelled")
    child.send("go on\r")
    turn_ends(p, child, 2)
    assert texts(p.last, "assistant")[0].startswith("word word")
