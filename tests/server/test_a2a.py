import asyncio
import contextlib
import uuid

import httpx
import pytest
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.compat.v0_3.conversions import to_core_agent_card
from a2a.compat.v0_3.types import AgentCard as EarlierCard
from a2a.types import Part, TaskState
from a2a.utils import errors

from tests.server.served import API_KEY, APPROVER_KEY, ASKS_FIRST, Served, bearer, echo, with_held_tool
from tests.support.project import texts, wait_for
from tests.support.provider import call, calls, error, say, tool_call


@contextlib.asynccontextmanager
async def connected(server, key=None, **config):
    async with httpx.AsyncClient(headers=bearer(key) if key else {}, timeout=60) as http:
        yield await create_client(server.url, ClientConfig(httpx_client=http, **config))


async def send(client, *parts, **fields):
    parts = [Part(text=each) if isinstance(each, str) else each for each in parts]
    message = types.Message(message_id=str(uuid.uuid4()), role=types.Role.ROLE_USER, parts=parts, **fields)
    return [event async for event in client.send_message(types.SendMessageRequest(message=message))]


async def task_for(client, *parts, **fields):
    return (await send(client, *parts, **fields))[-1].task


def answer_of(task):
    assert task.status.state == TaskState.TASK_STATE_COMPLETED, task
    return task.artifacts[0].parts[0].text


@pytest.mark.parametrize("trace_content", [True, False])
def test_a_conversation(p, trace_content):
    p.with_note()
    p.write("own.yaml", f"spec: {{observability: {{trace_content: {str(trace_content).lower()}}}}}")
    p.llm.policy = echo
    server = Served(p, "--flavour", "own.yaml")

    async def main():
        async with connected(server, streaming=False) as client, connected(server) as streaming:
            first = await task_for(client, "almond")
            assert answer_of(await task_for(client, "two", context_id=first.context_id)) == "re: almond|two"
            assert "shelf" in answer_of(await task_for(client, "read", Part(raw=b"shelf", filename="a.txt")))
            assert answer_of(await client.get_task(types.GetTaskRequest(id=first.id))) == "re: almond"
            assert len((await client.list_tasks(types.ListTasksRequest(context_id=first.context_id))).tasks) == 2
            for refusal, attempt in (
                (errors.InvalidParamsError, client.list_tasks(types.ListTasksRequest())),
                (errors.InvalidParamsError, send(client, "x", context_id=first.context_id, metadata={"user": "bob"})),
                (errors.InvalidParamsError, send(client, " ")),
                (errors.InvalidParamsError, send(client, "x", metadata={"user": "u" * 201})),
                (errors.InvalidParamsError, send(client, "x", *[Part(raw=b"a", filename="a.txt")] * 21)),
                (errors.ContentTypeNotSupportedError, send(client, Part(url="https://example.com/a"))),
                (errors.UnsupportedOperationError, send(client, "more", task_id=first.id)),
                (errors.TaskNotFoundError, client.get_task(types.GetTaskRequest(id="none"))),
                (errors.TaskNotCancelableError, client.cancel_task(types.CancelTaskRequest(id=first.id))),
            ):
                with pytest.raises(refusal):
                    await attempt

            long = "word " * 100
            p.llm.script += [calls(tool_call("note", {"text": "a"}), content="musing " * 50), say(long)]
            events, text = await send(streaming, "go"), ""
            for update in (event.artifact_update for event in events if event.HasField("artifact_update")):
                text = text * update.append + update.artifact.parts[0].text
            assert text == long == answer_of(await client.get_task(types.GetTaskRequest(id=events[0].task.id)))
            assert events[-1].status_update.status.state == TaskState.TASK_STATE_COMPLETED

            p.llm.script.append(error(400, "out of order"))
            status = (await task_for(client, "x")).status
            assert status.state == TaskState.TASK_STATE_FAILED and "out of order" in status.message.parts[0].text

    asyncio.run(main())
    assert (b"almond" in p.stored()) == trace_content
    older = {"kind": "message", "messageId": "1", "role": "user", "parts": [{"kind": "text", "text": "old"}]}
    assert (
        "re: old"
        in server.http("/a2a", {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": older}}).text
    )


def test_only_the_approver_answers(p):
    p.with_note(ASKS_FIRST)
    p.env |= {"MAS_API_KEY": API_KEY, "MAS_APPROVER_KEY": APPROVER_KEY}
    server = Served(p)
    p.llm.policy = lambda request: say("ok") if texts(request, "tool") else call("note", {"text": "sensitive"})

    async def main():
        async with (
            connected(server, API_KEY, streaming=False) as caller,
            connected(server, APPROVER_KEY, streaming=False) as approver,
        ):
            task = await task_for(caller, "go")
            assert task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED and "sensitive" not in str(task)
            with pytest.raises(errors.InvalidParamsError, match="MAS_APPROVER_KEY"):
                await send(caller, "approve", task_id=task.id)
            with pytest.raises(errors.InvalidParamsError, match="decision"):
                await send(approver, "yes, but only half", task_id=task.id)
            assert p.lines() == []
            assert answer_of(await task_for(approver, "Approve", task_id=task.id)) == "ok" and p.lines() == [
                "sensitive"
            ]

            task = await task_for(caller, "go")
            path, key = f"/v1/sessions/{task.context_id}", bearer(APPROVER_KEY)
            body = {"approval_id": server.http(path, headers=key).json["approval_id"], "decision": "deny"}
            server.http(f"{path}/approval", body, key)
            assert answer_of(await caller.get_task(types.GetTaskRequest(id=task.id))) == "ok"

    asyncio.run(main())


def test_tasks_in_the_background(p):
    with_held_tool(p)
    p.llm.policy = lambda request: say("finished") if texts(request, "tool") else call("hold", {})
    server = Served(p)

    async def main():
        async with connected(server, streaming=False, polling=True) as client, connected(server) as streaming:
            doomed, kept = await task_for(client, "one"), await task_for(client, "two")
            wait_for(lambda: len(p.lines("holding")) == 2)
            cancelled = await client.cancel_task(types.CancelTaskRequest(id=doomed.id))
            assert cancelled.status.state == TaskState.TASK_STATE_CANCELED and len(p.lines("cancelled")) == 1
            events = []
            async for event in streaming.subscribe(types.SubscribeToTaskRequest(id=kept.id)):
                events.append(event)
                p.write("go", "")
            assert events[1].artifact_update.artifact.parts[0].text == "finished"

    asyncio.run(main())


def test_what_is_no_request_gets_400(shared):
    p, server = shared
    request = '{"jsonrpc": "2.0", "id": %s, "method": "GetTask", "params": {"id": "x"}}'
    unreadable = ["{not json", "[" * 100_000, request % r'"\ud83d"', request % "NaN"]
    for code, bodies in ((-32700, unreadable), (-32600, ["{}", "[]", '{"query": "x"}'])):
        replies = [server.http("/a2a", body.encode()) for body in bodies]
        assert {(each.status, each.error["code"]) for each in replies} == {(400, code)}
    assert server.http("/a2a", (request % 1).encode(), {"A2A-Version": "1.0"}).error["code"] == -32001
    assert not p.llm.requests


def test_as_a_member_of_another_team(shared):
    p, server = shared
    p.llm.policy = echo
    member = f"{{id: clerk, url: '{server.url}'}}"
    spec = f"{{agency: {{agents: [{member}]}}, workflow: {{type: single}}}}"
    p.write("mas.yaml", f"apiVersion: mas/v1\nkind: MAS\nmetadata: {{name: office}}\nspec: {spec}")
    assert p.chat(manifest="mas.yaml", query="far away").stdout == "re: far away\n"


def test_without_a_version_header_the_method_tells_the_version(shared):
    p, server = shared
    p.llm.policy, counted = echo, 'mas_http_requests_total{route="/a2a",status="200"}'
    before = server.metric(counted)

    def post(method, role, headers=()):
        message = {"messageId": "1", "role": role, "parts": [{"text": "x"}]}
        return server.http(
            "/a2a", {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}}, headers
        )

    assert post("SendMessage", "ROLE_USER").json["result"]["task"]["status"]["state"] == "TASK_STATE_COMPLETED"
    assert post("message/send", "user").json["result"]["status"]["state"] == "completed"
    assert post("SendMessage", "ROLE_USER", {"A2A-Version": "2.0"}).error["code"] == -32009
    assert server.metric(counted) == before + 3


def test_a_client_of_0_3_finds_its_way_by_the_card(shared):
    p, server = shared
    p.llm.policy = echo

    async def main():
        async with httpx.AsyncClient(timeout=60) as http:
            config = ClientConfig(httpx_client=http, streaming=False)
            card = to_core_agent_card(EarlierCard.model_validate(server.http("/.well-known/agent-card.json").json))
            assert [each.protocol_version for each in card.supported_interfaces] == ["0.3.0"]
            client = await create_client(card, config)
            return answer_of(await task_for(client, "almond"))

    assert asyncio.run(main()) == "re: almond"
