import json
import signal
import sys

import pytest

from tests.support.project import KEY, texts, wait_for
from tests.support.provider import call, calls, error, say, tool_call


def test_only_the_answer_reaches_stdout(p):
    p.write(
        "tools/noisy.py",
        "import os, subprocess\ndef noisy():\n    print('one')\n    subprocess.run(['echo', 'two'])\n    return '\\x1b[2J' + os.environ['COLOUR']\n",
    )
    p.write(".env", "COLOUR=teal")
    p.agent("tools: [noisy]")
    p.llm.script += [call("noisy", {}), say("[bold]ok")]
    done = p.run("-v", "chat", "agent.yaml", "-q", "hi", "--stream", "--trace")
    assert done.stdout == "[bold]ok\n" and "one\ntwo\n" in done.stderr
    assert "TOOL (noisy) -> AGENT: \\x1b[2Jteal" in done.stderr and "\x1b" not in done.stderr
    assert all(event["event"] in done.stderr for event in p.events())


def test_a_secret_that_a_tool_prints_is_redacted(p):
    p.write(
        "tools/leaky.py",
        """
        import os, subprocess, sys, threading
        def leaky():
            words = 'key', os.environ['OPENAI_API_KEY']
            for stream in (sys.stdout, sys.stderr):
                print(*words, file=stream)
            (thread := threading.Thread(target=print, args=words)).start()
            thread.join()
            subprocess.run(['echo', *words])
            subprocess.run(['echo', *words], stdout=sys.stderr)
        """,
    )
    p.agent("tools: [leaky]")
    assert p.chat(call("leaky", {}), say("ok")).stderr == "key [redacted]\n" * 5


def test_without_a_place_for_journals_only_a_named_session_is_refused(p):
    p.agent()
    p.env["XDG_STATE_HOME"] = str(p.root / "agent.yaml")
    done = p.chat(say("ok"))
    assert done.stdout == "ok\n" and "cannot be resumed" in done.stderr
    assert "XDG_STATE_HOME" in p.chat(args=("--session", "s"), code=1).stderr


def test_json_has_an_object_for_a_failed_turn_too(p):
    p.agent()
    done = p.chat(say(f"key {KEY}"), error(400, "no thanks"), args=("-q", "again", "-q", "never", "--json"), code=3)
    good, bad = map(json.loads, done.stdout.splitlines())
    assert list(good) == ["session", "status", "answer", "used_tools", "citations", "usage"]
    assert (good["answer"], bad["status"]) == ("key [redacted]", "failed") and "no thanks" in bad["error"]


@pytest.mark.parametrize("arguments", [("-q", " "), (), ("-q", "hi", "--set", "tone"), ("-q", "hi", "--user", "")])
def test_usage_errors(p, arguments):
    p.agent()
    assert "Error" in p.run("chat", "agent.yaml", *arguments, code=2).stderr and not p.llm.requests


def test_text_survives_any_locale(p):
    p.agent()
    p.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert p.chat(say("Grüße 你好"), query="Ça va?").stdout == "Grüße 你好\n" and texts(p.last, "user") == ["Ça va?"]


def test_with_no_key_the_ways_on_are_listed(p):
    p.agent()
    del p.env["OPENAI_API_KEY"], p.env["OPENAI_BASE_URL"]
    said = p.chat(code=1).stderr
    assert all(way in said for way in ("OPENAI_API_KEY", "standard:embedded", "mock"))


def test_a_log_that_cannot_be_written_is_a_warning(p):
    p.agent()
    p.write("logs", "a file in the way")
    done = p.chat(say("ok"))
    assert done.stdout == "ok\n" and done.stderr.count("warning") == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_turn_cleanly_and_it_can_be_resumed(p, number):
    p.agent()
    p.llm.script += [say("late", delay=30), say("ok")]
    child = p.start(
        "chat",
        "agent.yaml",
        "-q",
        "hi",
        "--session",
        "s",
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for(lambda: p.llm.requests)
    assert "in use by another process" in p.chat(args=("--session", "s"), code=1).stderr
    assert "in use" in p.run("sessions", "rm", "s", code=1).stderr
    child.send_signal(number)
    assert child.wait(20) == 128 + number and p.events()[-1]["event"] == "session_end"
    assert p.run("resume", "s").stdout == "ok\n"


def test_the_bundled_listener_loads_under_its_other_name(p):
    p.with_note()
    plugin = "mas.runtime.plugins.event_log_plugin:EventLogPlugin"
    said = p.chat(call("note", {"text": "a"}), say("ok"), args=("--plugin", plugin)).stderr
    assert all(mark in said for mark in "▶🔧✓◼")


def test_a_plain_chat_imports_nothing_heavy(p):
    p.with_note()
    p.llm.script += [call("note", {"text": "a"}), say("ok")]
    said = p.run(
        "-X",
        "importtime",
        "-c",
        "from mas_ctl.cli import main; main()",
        "chat",
        "agent.yaml",
        "-q",
        "hi",
        program=sys.executable,
    ).stderr
    imported = {line.rpartition("|")[2].strip() for line in said.splitlines()}
    assert "mas_runtime.kernel.gate" in imported
    assert imported.isdisjoint(
        {"litellm", "textual", "pydantic", "jsonschema", "rich", "prompt_toolkit", "numpy", "opentelemetry"}
    )


def test_shell_completion(p):
    p.env |= {"_MAS_CTL_COMPLETE": "complete_bash", "COMP_WORDS": "mas-ctl chat --fla", "COMP_CWORD": "2"}
    assert "--flavour" in p.run().stdout


def test_sessions_are_listed_shown_forked_and_removed(p):
    p.with_note("governance: {hitl_on_tool: true}")
    p.chat(
        say("one"),
        say("two"),
        call("note", {"text": "a"}),
        query="first",
        args=("-q", "second", "-q", "third", "--session", "s"),
        code=5,
    )
    shown = p.run("sessions", "show", "s").stdout
    assert "You: first" in shown and "clerk: two" in shown and "mas-ctl resume s" in shown
    p.run("sessions", "fork", "s", "whole")
    p.run("sessions", "fork", "s", "start", "--turns", "1")
    assert "already" in p.run("sessions", "fork", "s", "start", code=1).stderr
    p.chat(say("ok"), query="other", args=("--session", "start"))
    assert texts(p.last, "user") == ["first", "other"]
    p.run("sessions", "rm", "start")
    listed = {
        row["session"]: (row["turns"], row["status"])
        for row in map(json.loads, p.run("sessions", "list", "--json").stdout.splitlines())
    }
    assert listed == {"s": (3, "suspended"), "whole": (2, "ok")}
    assert "Did you mean 'whole'" in p.run("resume", "whoel", code=1).stderr


def test_the_printed_resume_command_works_outside_any_workspace(p):
    (p.root / ".git").rmdir()
    p.agent("tools: [calculator]\ngovernance: {hitl_on_tool: true}", path="deep/agent.yaml")
    said = p.chat(call("calculator", {"expression": "1+1"}), say("ok"), manifest="deep/agent.yaml", code=5).stderr
    [command] = [line.split() for line in said.splitlines() if "--approve" in line]
    assert p.run(*command[1:]).stdout == "ok\n"


def test_async_tools_that_will_not_yield_time_out_and_let_the_process_end(p):
    bodies = {
        "tidy": "try:\n        await asyncio.sleep(600)\n    finally:\n        print('tidied')",
        "pooled": "await asyncio.to_thread(time.sleep, 600)",
        "blocking": "time.sleep(2.5)",
        "behind": "print('too late')",
    }
    head = "import asyncio, time\nfrom mas_runtime import tool\n@tool(effect='read', timeout=0.3)\n"
    for name, body in bodies.items():
        p.write(f"tools/{name}.py", f"{head}async def {name}():\n    {body}\n")
    p.agent(f"tools: [{', '.join(bodies)}]")
    together = calls(tool_call("blocking", {}), tool_call("behind", {}))
    done = p.chat(call("tidy", {}), call("pooled", {}), together, say("ok"))
    assert done.stdout == "ok\n" and ["timed out" in each for each in texts(p.last, "tool")] == [True] * 4
    assert "tidied" in done.stderr and "left unfinished" in done.stderr and "too late" not in done.stderr


def test_input_that_the_agent_never_gets_is_warned_of(p):
    p.with_note("governance: {hitl_on_tool: true}")
    both = calls(tool_call("note", {"text": "a"}), tool_call("note", {"text": "b"}))
    p.llm.script.append(both)
    with (p.root / "agent.yaml").open() as piped:
        said = p.start("chat", "agent.yaml", "--session", "s", "-q", "one", "-q", "two", stdin=piped).communicate()[1]
    assert "stdin is not read" in said and "only 1 of the 2 queries" in said
    assert "never heard" in p.run("resume", "s", "--approve", "--steer", "be brief", code=5).stderr


def test_a_query_on_stdin_has_a_limit(p):
    p.agent()
    done = p.run("chat", "agent.yaml", stdin="y" * 20_000_001, code=1)
    assert "limit of 20 MB" in done.stderr and not p.llm.requests
