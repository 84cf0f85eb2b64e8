"""A server's questions reach the user, and no write is repeated to deliver an answer."""

import asyncio
import json
import sys
import time

import pytest
from mcp.server.request_state import RequestStateSecurity

from mas_runtime import Agent, SetupError, assert_replays
from mas_runtime.core.answers import read_answer
from tests.support.asgi import serving
from tests.support.programs import need
from tests.support.project import texts
from tests.support.provider import call, calls, say, tool_call
from tests.tools.mcp import booking
from tests.tools.mcp.scripted import INFRA, heard, scripted, with_registry

ON_STDIO = {"command": sys.executable, "args": [booking.__file__]}


def agent(**options):
    return Agent.load("agent.yaml", infra_refs=["mcp.json"], **options)


def over_http(**options):
    """The SDK's server speaks 2026-07-28 here, and an earlier version on stdio."""
    return serving(lambda _: booking.booking(**options).streamable_http_app())


def test_a_call_that_is_held_open_goes_on_with_the_answer(inside):
    with_registry(inside, "tools: [{name: 'mcp:inn', timeout_seconds: 1}]", inn=ON_STDIO)

    async def main():
        async with agent() as clerk:
            inside.llm.script += [call("order", {}), say("ok")]
            [asked] = (await clerk.run("go", "s")).pending
            assert (asked["text"], asked["rule"], asked["schema"]["required"]) == ("Whose name?", "mcp:inn", ["name"])
            await asyncio.sleep(1.1)  # The time-out does not run meanwhile.
            await clerk.resume("s", answer="Ana")
            assert (texts(inside.last, "tool"), inside.lines()) == (["ordered for Ana"], ["ordered"])

            inside.llm.script += [calls(tool_call("menu", {}), tool_call("greet", {})), say("ok")]
            assert [each["tool"] for each in (await clerk.run("go", "t")).pending] == ["greet"]
            await clerk.resume("t", "deny")
            assert texts(inside.last, "tool") == ["soup", "decline"]

            # Two users' calls overlap on one connection, and neither may be shown the other's question.
            inside.llm.policy = lambda sent: (
                say("ok") if texts(sent, "tool") else call("greet", {"about": texts(sent, "user")[0]})
            )
            results = await asyncio.gather(*(clerk.run(f" of {user}", user, user) for user in ("u1", "u2")))
            asked = {each.session: each.pending[0]["text"] for each in results if each.pending}
            assert asked and all(text == f"Whose name of {user}?" for user, text in asked.items())

    asyncio.run(main())


def test_after_a_restart_a_read_starts_again_and_a_write_waits_for_a_person(inside):
    with_registry(inside, inn=ON_STDIO)
    inside.llm.script += [call("order", {}), call("greet", {}), say("ok")]
    with agent() as clerk:
        clerk.run_sync("go", "s")
    with agent() as clerk:
        [asked] = clerk.resume_sync("s", answer="Ana").pending
        assert (asked["about"], inside.lines()) == ("interrupted_write", ["ordered"])
        assert clerk.resume_sync("s", "retry").pending[0]["tool"] == "greet"
    with agent() as clerk:
        assert clerk.resume_sync("s", answer="Bo").answer == "ok"
    assert (texts(inside.last, "tool"), inside.lines()) == (["ordered for Ana", "hello Bo"], ["ordered"] * 2)


def test_an_input_required_result_is_answered_from_another_process(inside):
    with over_http() as url:
        with_registry(inside, inn={"url": url + "/mcp"})
        shown = inside.chat(call("book", {}), say("ok"), args=(*INFRA, "--session", "s"), code=5).stderr
        assert "The tool server inn" in shown and "guests (a whole number from 1 up to 8)" in shown
        with agent() as clerk:
            with pytest.raises(SetupError, match="guests must be a whole number"):
                clerk.resume_sync("s", answer={"guests": 9})
            assert clerk.resume_sync("s", answer={"guests": 2}).answer == "ok"
    assert (texts(inside.last, "tool"), inside.lines()) == (["booked 2 inside"], ["2 inside"])


def test_a_write_whose_state_has_expired_waits_for_a_person(inside):
    inside.llm.script += [call("book", {}), say("ok")]
    with over_http(request_state_security=RequestStateSecurity.ephemeral(ttl=1)) as url:
        with_registry(inside, inn={"url": url + "/mcp"})
        with agent() as clerk:
            clerk.run_sync("go", "s")
            time.sleep(1.1)
            assert clerk.resume_sync("s", answer={"guests": 2}).pending[0]["about"] == "interrupted_write"
            assert inside.lines() == []
            assert clerk.resume_sync("s", "retry").answer == "ok" and inside.lines() == ["2 inside"]


def test_a_form_is_filled_in_field_by_field_and_replays_without_its_server(inside):
    inside.llm.script += [call("book", {}), say("ok")]
    with over_http() as url:
        with_registry(inside, inn={"url": url + "/mcp"})
        done = inside.run("chat", "agent.yaml", *INFRA, "-i", "--record", "r.jsonl", stdin="go\nmany\n4\n2\n")
    assert "guests must be" in done.stderr and inside.lines() == ["4 terrace"]
    assert "requestState" not in (inside.root / "r.jsonl").read_text()
    assert_replays("r.jsonl")


def test_the_reference_servers_form(inside):
    with_registry(inside, all={"command": need("mcp-server-everything"), "args": ["stdio"], "timeout": 90})
    inside.llm.script += [call("trigger-elicitation-request", {}), say("ok")]
    with agent(approve=lambda _: {"name": "Ana", "check": "yes", "integer": "7"}) as clerk:
        assert clerk.run_sync("go").answer == "ok"
    [result] = texts(inside.last, "tool")
    assert all(part in result for part in ('"name": "Ana"', '"check": true', '"integer": 7'))


@pytest.mark.parametrize(
    ("field", "text", "value"),
    [
        ({"type": "string"}, '{"other": 1}', '{"other": 1}'),
        ({"type": "string"}, '{"x": 17}', "17"),
        ({"type": "boolean"}, "No", False),
        ({"type": "integer"}, '{"x": 3.0}', 3),
        ({"type": "number"}, "-2.5", -2.5),
        ({"type": "array", "items": {"type": "string", "enum": ["a", "b"]}}, "2, A", ["b", "a"]),
        ({"type": "string", "default": "d"}, "", "d"),
        ({"type": "string"}, "", SetupError),
        ({"type": "boolean"}, "maybe", SetupError),
        ({"type": "number"}, "nan", SetupError),
        ({"type": "integer"}, "2.5", SetupError),
        ({"type": "string", "enum": ["a"]}, "c", SetupError),
    ],
)
def test_text_is_read_as_the_fields_type(field, text, value):
    asked = {"schema": {"properties": {"x": field}, "required": ["x"]}}
    if value is SetupError:
        with pytest.raises(SetupError, match=r"^x "):
            read_answer(asked, text)
    else:
        assert read_answer(asked, text) == {"x": value}


@pytest.mark.parametrize(("given", "action"), [("yes", "accept"), ("no", "decline")])
def test_a_form_without_fields_is_a_confirmation(inside, given, action):
    with_registry(inside, east=scripted(inside, "east", "confirm"))
    inside.llm.script += [call("confirm", {}), say("ok")]
    with agent(approve=lambda _: given) as clerk:
        clerk.run_sync("go")
    assert texts(inside.last, "tool") == [action] and len(heard(inside, "east", "tools/call")) == 1


def test_the_question_of_a_call_that_timed_out_goes_to_no_other_call(inside):
    tools = [
        {"name": f"mcp:east/{name}", "timeout_seconds": limit, "effect": "read"}
        for name, limit in (("confirm", 0.5), ("hang", 1))
    ]
    with_registry(inside, f"tools: {json.dumps(tools)}", east=scripted(inside, "east", "confirm", "hang"))
    inside.llm.script += [calls(tool_call("hang", {}), tool_call("confirm", {})), say("ok")]
    with agent() as clerk:
        assert clerk.run_sync("go").status == "ok"
    assert [each["result"] for each in heard(inside, "east") if "result" in each] == [{"action": "cancel"}]


def test_a_call_cannot_ask_without_end(inside):
    with_registry(inside, east=scripted(inside, "east", "confirm"))
    inside.llm.script += [call("confirm", {"times": 25}), say("ok")]
    with agent(approve=lambda _: "yes") as clerk:
        clerk.run_sync("go")
    assert "limit of 20 questions" in texts(inside.last, "tool")[0] and len(inside.events("approval_request")) == 20
