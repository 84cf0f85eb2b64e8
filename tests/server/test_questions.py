"""A tool's question reaches the user in every protocol, and its answer continues the same turn."""

import asyncio

import httpx2
import mcp
import openai
import pytest
from a2a.types import Part, TaskState
from google.protobuf.json_format import ParseDict
from mcp.client.streamable_http import streamable_http_client

from tests.server.served import API_KEY, APPROVER_KEY, Served, bearer
from tests.server.test_a2a import answer_of, connected, task_for
from tests.server.test_approvals import answer
from tests.server.test_mcp import over_stdio
from tests.support.project import Project, texts
from tests.support.provider import call, calls, error, say, tool_call
from tests.tools.mcp.scripted import with_registry
from tests.tools.mcp.test_elicitation import ON_STDIO

WHICH = {"question": "Which size?", "options": ["Small", "Large"]}
USER = bearer(API_KEY)


@pytest.fixture(scope="module")
def _asking(tmp_path_factory):
    p = Project(tmp_path_factory.mktemp("asking"))
    p.with_note(
        "governance: {policies: [{name: big, action: hitl, trigger: {on: tool_input, tool: note, condition: \"arguments.text == 'held'\"}}]}"
    )
    p.env |= {"MAS_API_KEY": API_KEY, "MAS_APPROVER_KEY": APPROVER_KEY}
    try:
        yield p, Served(p, "--tool", "ask_user")
    finally:
        p.close()


@pytest.fixture
def asking(_asking):
    _asking[0].llm.script = []
    _asking[0].write("notes.txt", "")
    return _asking


def two_questions():
    return calls(tool_call("ask_user", WHICH), tool_call("ask_user", {"question": "Who?"}))


def test_rest_lets_the_user_answer_and_not_approve(asking):
    p, server = asking
    p.llm.script += [calls(tool_call("ask_user", WHICH), tool_call("note", {"text": "held"})), say("ok")]
    waiting = server.ask(headers=USER).json
    question, approval = waiting["pending"]
    assert (question["text"], question["options"], question["decisions"]) == (*WHICH.values(), ["answer", "deny"])
    assert "args" not in approval
    assert [answer(server, waiting, each, USER).status for each in ("approve", "deny", "answer")] == [403, 403, 422]
    assert [answer(server, waiting, "answer", USER, text=each).status for each in (" ", "x" * 2001)] == [422, 422]
    assert answer(server, waiting, "answer", USER, text="x", user="other").status == 404
    after = answer(server, waiting, "answer", USER, text="2").json
    assert (after["status"], after["approval_id"], p.lines()) == ("suspended", None, [])
    assert answer(server, waiting, "answer", USER, text="1").status == 409
    approver = bearer(APPROVER_KEY)
    held = server.http(f"/v1/sessions/{waiting['session']}", headers=approver).json
    assert answer(server, held, "approve", approver).json["answer"] == "ok"
    assert texts(p.last, "tool") == ["The user answered: Large", "noted held"]


def test_rest_takes_one_answer_for_each_question(asking):
    p, server = asking
    p.llm.script += [two_questions(), say("ok")]
    waiting = server.ask(headers=USER).json
    assert answer(server, waiting, "answer", USER, text="Ana").status == 422
    waiting = answer(server, waiting, "answer", USER, text="Ana", only=waiting["pending"][1]["id"]).json
    assert answer(server, waiting, "deny", USER).json["answer"] == "ok"
    assert texts(p.last, "tool") == ["The user declined to answer.", "The user answered: Ana"]


def test_a_chat_clients_next_message_is_the_answer(asking):
    p, server = asking
    p.llm.script += [call("note", {"text": "once"}), two_questions(), error(400, "hiccup"), say("ok"), say("later")]
    messages = []
    with openai.OpenAI(base_url=server.url + "/v1", api_key=API_KEY, max_retries=0) as client:

        def chat(text):
            sent = [*messages, {"role": "user", "content": text}]
            chunks = client.chat.completions.create(model="clerk", messages=sent, stream=True)
            reply = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
            messages[:] = [*sent, {"role": "assistant", "content": reply}]
            return reply

        assert chat("go").startswith("Which size?\n1. Small\n2. Large\n\n(Session ")
        assert chat("1").startswith("Who?")
        with pytest.raises(openai.APIError, match="hiccup"):
            chat("Ana")
        assert chat("Ana") == "ok"
        assert texts(p.last, "tool") == ["noted once", "The user answered: Small", "The user answered: Ana"]
        assert chat("thanks") == "later"
    assert texts(p.last, "assistant")[1] == "Who?" and p.lines() == ["once"]


def test_an_a2a_task_takes_any_text_as_the_answer(asking):
    p, server = asking
    p.llm.script += [two_questions(), say("ok")]

    async def main():
        async with connected(server, API_KEY, streaming=False) as client:
            task = await task_for(client, "go")
            assert task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
            assert task.status.message.parts[0].text.startswith("Which size?")
            assert (await task_for(client, "deny", task_id=task.id)).status.message.parts[0].text == "Who?"
            declining = ParseDict({"data": {"decision": "deny"}}, Part())
            assert answer_of(await task_for(client, declining, task_id=task.id)) == "ok"

    asyncio.run(main())
    assert texts(p.last, "tool") == ["The user answered: deny", "The user declined to answer."]


def test_an_mcp_host_shows_a_form_or_relays_the_answer(asking):
    p, server = asking

    async def fill(context, form):
        return mcp.types.ElicitResult(action="accept", content={"answer": "2" if "2. Large" in form.message else "Ana"})

    async def main():
        async with httpx2.AsyncClient(headers=USER, timeout=60) as http:
            p.llm.script += [two_questions(), say("ok")]
            transport = streamable_http_client(server.url + "/mcp", http_client=http)
            async with mcp.Client(transport, elicitation_callback=fill) as client:
                assert (await client.call_tool("ask_clerk", {"query": "go"})).content[0].text == "ok"
            assert texts(p.last, "tool") == ["The user answered: Large", "The user answered: Ana"]

            p.llm.script += [call("ask_user", WHICH), say("ok")]
            async with mcp.Client(streamable_http_client(server.url + "/mcp", http_client=http)) as client:
                asked = (await client.call_tool("ask_clerk", {"query": "go", "session": "m"})).content[0].text
                assert "Which size?" in asked and "session 'm'" in asked
                assert (await client.call_tool("ask_clerk", {"query": "1", "session": "m"})).content[0].text == "ok"
            assert texts(p.last, "tool") == ["The user answered: Small"]

    asyncio.run(main())


def test_a_tool_servers_form_is_passed_on_to_an_mcp_host(p):
    async def fill(context, form):
        assert "The tool server inn" in form.message and form.requested_schema["properties"]["guests"]["maximum"] == 8
        return mcp.types.ElicitResult(action="accept", content={"guests": 3, "area": "terrace"})

    async def main():
        async with mcp.Client(over_stdio(p), mode="legacy", elicitation_callback=fill) as client:
            return (await client.call_tool("ask_clerk", {"query": "go"})).content[0].text

    with_registry(p, "infra_refs: [mcp.json]\ntools: ['mcp:inn']", inn=ON_STDIO)
    p.llm.script += [call("book", {}), say("ok")]
    assert (asyncio.run(main()), p.lines()) == ("ok", ["3 terrace"])
