"""A turn that waits for approval can be answered over A2A and MCP by a server that never saw it begin."""

import asyncio
import uuid

import mcp
import pytest

from tests.server.served import API_KEY, APPROVER_KEY, ASKS_FIRST, Served, bearer
from tests.server.test_a2a_users import INVALID, NOT_FOUND, message, rpc
from tests.support.project import system
from tests.support.provider import call, say

WAITING, COMPLETED, UNSUPPORTED = "TASK_STATE_INPUT_REQUIRED", "TASK_STATE_COMPLETED", -32004


def deploy(p, server):
    server.child.terminate()
    assert server.child.wait(30) == 0
    p.agent()
    p.write("agent.yaml", (p.root / "agent.yaml").read_text().replace("You are clerk.", "You are new."))
    return Served(p)


def begin(p, server, context, headers=()):
    p.llm.script += [call("note", {"text": context})]
    task = rpc(server, "SendMessage", message("write", "ana", contextId=context), headers=headers)["result"]["task"]
    assert task["status"]["state"] == WAITING
    return {"taskId": task["id"], "contextId": context}


def test_an_a2a_task_is_answered_after_a_deploy_by_those_who_may(p):
    p.with_note(ASKS_FIRST)
    p.env |= {"MAS_API_KEY": API_KEY, "MAS_APPROVER_KEY": APPROVER_KEY}
    server = Served(p)
    ids = begin(p, server, "order", bearer(API_KEY))
    server = deploy(p, server)
    for code, params in (
        (NOT_FOUND, message("approve", "bob", **ids)),
        (NOT_FOUND, message("approve", **ids)),
        (NOT_FOUND, message("approve", "ana", taskId=ids["taskId"])),
        (NOT_FOUND, message("approve", "ana", **ids | {"contextId": "other"})),
        (INVALID, message("approve", "ana", **ids)),
    ):
        assert rpc(server, "SendMessage", params, headers=bearer(API_KEY))["error"]["code"] == code, params
    assert p.lines() == []
    p.llm.script += [say("filed")]
    task = rpc(server, "SendMessage", message("approve", **ids), headers=bearer(APPROVER_KEY))["result"]["task"]
    assert (task["id"], task["artifacts"][0]["parts"][0]["text"]) == (ids["taskId"], "filed")
    assert p.lines() == ["order"] and "You are clerk." in system(p.last)


def test_after_a_deploy_an_a2a_answer_lands_only_on_the_question_that_was_shown(p):
    p.with_note(ASKS_FIRST)
    server = Served(p)

    def deny_over_rest(context, *replies):
        p.llm.script += replies
        approval = server.http(f"/v1/sessions/{context}?user=ana").json["approval_id"]
        server.http(f"/v1/sessions/{context}/approval", {"approval_id": approval, "decision": "deny", "user": "ana"})

    def approve(ids):
        return rpc(server, "SendMessage", message("approve", "ana", **ids))

    same, next_question, next_turn, ended = (begin(p, server, name) for name in ("same", "question", "turn", "ended"))
    deny_over_rest("question", call("note", {"text": "second question"}))
    deny_over_rest("turn", say("no"))
    begin(p, server, "turn")
    deny_over_rest("ended", say("no"))
    of_an_earlier_release = begin(p, server, "earlier") | {"taskId": str(uuid.uuid4())}
    server = deploy(p, server)

    assert approve(ended)["error"]["code"] == UNSUPPORTED
    for ids, text in ((next_question, "second question"), (next_turn, "turn"), (of_an_earlier_release, "earlier")):
        before, status = p.lines(), approve(ids)["result"]["task"]["status"]
        words, data = status["message"]["parts"]
        assert status["state"] == WAITING and "not applied" in words["text"] and p.lines() == before
        assert data["data"]["pending"][0]["args"] == {"text": text}
        p.llm.script += [say("filed")]
        assert approve(ids)["result"]["task"]["status"]["state"] == COMPLETED and p.lines() == [*before, text]
    p.llm.script += [say("filed")]
    assert approve(same)["result"]["task"]["status"]["state"] == COMPLETED and p.lines()[-1] == "same"


@pytest.mark.parametrize(("decision", "written"), [("approve", ["a"]), ("deny", [])])
def test_an_mcp_form_is_answered_after_a_deploy(p, decision, written):
    p.with_note(ASKS_FIRST)
    p.llm.script += [call("note", {"text": "a"}), say("finished")]

    async def unused(context, form):
        raise AssertionError("the test fills in the form itself")

    async def call_tool(server, user, **answer):
        async with mcp.Client(f"{server.url}/mcp", elicitation_callback=unused) as client:
            arguments = {"query": "write", "user": user}
            return await client.session.call_tool("ask_clerk", arguments, allow_input_required=True, **answer)

    server = Served(p)
    form = asyncio.run(call_tool(server, "ana"))
    filled = mcp.types.ElicitResult(action="accept", content={"decision": decision})
    answer = {"request_state": form.request_state, "input_responses": {"approval": filled}}
    server = deploy(p, server)
    assert asyncio.run(call_tool(server, "bob", **answer)).is_error and p.lines() == []
    assert asyncio.run(call_tool(server, "ana", **answer)).content[0].text == "finished"
    assert "You are clerk." in system(p.last)
    assert "not open" in asyncio.run(call_tool(server, "ana", **answer)).content[0].text
    assert p.lines() == written
