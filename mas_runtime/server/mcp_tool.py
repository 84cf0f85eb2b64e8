"""The agent as an MCP server with one tool, `ask_NAME`, and its stdio transport.

Approvals and questions go to the person at the host as elicitation forms, which the host's model never sees.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import AsyncIterator
from typing import Annotated, Any, BinaryIO, TextIO, cast

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage
from pydantic import Field, ValidationError

from mas_runtime import MasError
from mas_runtime.core.display import asker, question_text
from mas_runtime.core.effects import Answer, Question, decisions_for
from mas_runtime.core.threads import in_thread
from mas_runtime.server.access import CALLER, Caller
from mas_runtime.server.cards import identity
from mas_runtime.server.errors import ApiError
from mas_runtime.server.outcomes import TurnOutcome, TurnRequest
from mas_runtime.server.request_keys import RequestKey, given_key
from mas_runtime.server.runs import LiveRun
from mas_runtime.server.schemas import APPROVAL_DECISIONS, Name, StrictModel, describe_errors, encodable
from mas_runtime.server.service import AgentService
from mas_runtime.server.sessions import read_session, stored_name

_Reply = types.CallToolResult | types.InputRequiredResult
_FORMS_END_CALLS_FROM = "2026-07-28"


class Arguments(StrictModel):
    query: Annotated[str, Field(min_length=1)]
    """The whole task or question."""
    session: Name | None = None
    """A name of your choice. Calls that give the same one are one conversation."""
    user: Name | None = None
    """Whose memories to use."""


def mcp_server(service: AgentService) -> Server[Any]:
    """Builds the MCP server. It has no tool for answering approvals, since tools are called by a model."""
    own = identity(service.runtime)
    name = "ask_" + re.sub(r"[^A-Za-z0-9_-]", "_", own["name"])[:60]
    tool = types.Tool(name=name, description=own["description"], input_schema=Arguments.model_json_schema())

    async def list_tools(context: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tool])

    async def call_tool(context: ServerRequestContext[Any], params: types.CallToolRequestParams) -> _Reply:
        if params.name != name:
            raise MCPError(types.INVALID_PARAMS, f"there is no tool {params.name[:80]!r}. The only one is {name}.")
        try:
            given = Arguments.model_validate(params.arguments or {})
        except ValidationError as error:
            return _result(describe_errors(error.errors()), is_error=True)
        call = _AskCall(service, context, given)
        try:
            return await call.reply(params)
        except (ApiError, MasError) as error:
            return _result(service.error_for(error, call.caller).message, is_error=True)

    return Server(own["name"], version=own["version"], on_list_tools=list_tools, on_call_tool=call_tool)


class _AskCall:
    """Handles one call of the tool, including any approval forms."""

    def __init__(self, service: AgentService, context: ServerRequestContext[Any], given: Arguments) -> None:
        self._service, self._context, self._given, self._steps = service, context, given, 0
        self.caller = (
            context.request.scope[CALLER] if context.request else Caller(may_approve=not service.keys.approver)
        )

    async def reply(self, params: types.CallToolRequestParams) -> _Reply:
        """Runs or resumes the turn. From protocol 2026-07-28 a form ends the call, and the host then calls again."""
        session = self._context.session
        if params.request_state:
            approval, _, name = params.request_state.partition(":")
            outcome = await self._outcome_in(name)
            answer = _answer_from((params.input_responses or {}).get("approval"), outcome.question)
            if answer is None:
                return _as_tool_result(outcome)
            outcome = await self._resume(outcome, approval, answer)
        else:
            outcome = await self._start()
        while outcome.approval_id and (outcome.question or self.caller.may_approve) and _supports_forms(self._context):
            form = _question_form(outcome.question) if outcome.question else _approval_form(outcome)
            if self._context.protocol_version >= _FORMS_END_CALLS_FROM:
                requests: types.InputRequests = {"approval": types.ElicitRequest(params=form)}
                state = f"{outcome.approval_id}:{outcome.session}"
                return types.InputRequiredResult(input_requests=requests, request_state=state)
            try:
                filled = await session.elicit_form(form.message, form.requested_schema, self._context.request_id)
                answer = _answer_from(filled, outcome.question)
            except MCPError:
                answer = None
            if answer is None:
                break
            outcome = await self._resume(outcome, outcome.approval_id, answer)
        return _as_tool_result(outcome)

    async def _start(self) -> TurnOutcome:
        """Runs a new turn, unless the session waits for the answer to `ask_user`, which the query then is."""
        given, waiting = self._given, None
        key = given_key(self._service.agent.name, self.caller, given.user, ["mcp", given.model_dump()])
        with contextlib.suppress(ApiError):
            waiting = await self._outcome_in(given.session) if given.session else None
        if waiting and waiting.approval_id and _model_may_answer(waiting):
            return await self._resume(waiting, waiting.approval_id, {"decision": "answer", "text": given.query}, key)
        ask = TurnRequest(given.query, await stored_name(self._service.runtime, given.session, self.caller), given.user)
        return await self._report_progress(self._service.start(ask, self.caller, "mcp", LiveRun(key=key)))

    async def _outcome_in(self, name: str) -> TurnOutcome:
        return (await read_session(self._service.runtime, name, self._given.user, self.caller)).outcome()

    async def _resume(
        self, waiting: TurnOutcome, approval: str, answer: Answer, key: RequestKey | None = None
    ) -> TurnOutcome:
        name, only = waiting.session or "", waiting.question["id"] if waiting.question else None
        run = LiveRun(key=key)
        run = self._service.resume(name, self._given.user, (approval, answer), self.caller, "mcp", run, only)
        return await self._report_progress(run)

    async def _report_progress(self, run: LiveRun) -> TurnOutcome:
        """Waits for the run's outcome, and sends progress notifications meanwhile."""
        run.cancel_on_disconnect(self.caller)
        try:
            # Hosts give up on a call that stays silent.
            async for updates in run.updates():
                doing = [each.get("tool") or each["member"] for each in updates if each.get("status") == "started"]
                if doing or not updates:
                    self._steps += 1
                    await self._context.session.report_progress(self._steps, message=", ".join(doing) or None)
            return await run.outcome()
        finally:
            run.abandon()


def _supports_forms(context: ServerRequestContext[Any]) -> bool:
    capabilities = context.session.client_capabilities
    offered = capabilities.elicitation if capabilities else None
    return offered is not None and (offered.form is not None or offered.url is None)


def _approval_form(outcome: TurnOutcome) -> types.ElicitRequestFormParams:
    """The form for the open questions. It has no default, so a host that auto-accepts forms approves nothing."""
    choices = dict.fromkeys(decision for asked in outcome.pending for decision in decisions_for(asked))
    fields = {
        "decision": {"type": "string", "title": "Decision", "enum": list(choices)},
        "reason": {"type": "string", "title": "Reason"},
    }
    return types.ElicitRequestFormParams(
        message=encodable("\n".join(map(question_text, outcome.pending))),
        requested_schema={"type": "object", "properties": fields, "required": ["decision"]},
    )


def _question_form(asked: Question) -> types.ElicitRequestFormParams:
    """A tool server's own form, or one text field for `ask_user`. That has no `enum`: options are only suggestions."""
    if "schema" in asked:
        message, schema = f"{asker(asked)} asks: {asked['text']}", asked["schema"]
    else:
        fields = {"answer": {"type": "string", "title": "Answer"}}
        message, schema = question_text(asked), {"type": "object", "properties": fields, "required": ["answer"]}
    return types.ElicitRequestFormParams(message=encodable(message), requested_schema=schema)


def _model_may_answer(outcome: TurnOutcome) -> bool:
    """The host's model may relay the answer to `ask_user`. A server's form may be a safeguard against that model."""
    return outcome.question is not None and "schema" not in outcome.question


def _answer_from(reply: object, asked: Question | None) -> Answer | None:
    """The answer in a filled form, or None if there is none and the turn keeps waiting.

    `asked` is the tool's question, or None for an approval form.
    """
    if not isinstance(reply, types.ElicitResult) or reply.action == "cancel":
        return None
    if reply.action == "decline":
        return {"decision": "deny"}
    filled = reply.content or {}
    if asked and "schema" in asked:
        return {"decision": "answer", "text": json.dumps(filled) if asked["schema"]["properties"] else "yes"}
    if asked:
        text = str(filled.get("answer") or "").strip()
        return {"decision": "answer", "text": text} if text else None
    decision = next((each for each in APPROVAL_DECISIONS if each == filled.get("decision")), None)
    return {"decision": decision, "reason": str(filled.get("reason") or "")} if decision else None


def _as_tool_result(outcome: TurnOutcome) -> types.CallToolResult:
    if _model_may_answer(outcome):
        how = f"To answer, call this tool again with the session {outcome.session!r}, and the answer as the query."
        return _result(f"{outcome.text}\n\n{how}", is_error=False)
    if outcome.question:
        return _result(f"{outcome.text}\n\nA person must answer this. The session is {outcome.session}.", is_error=True)
    sources = "".join(f"\n[{each['n']}] {each['title']} {each['url']}" for each in outcome.sources)
    return _result(outcome.text + f"\n\nSources:{sources}" * bool(sources), is_error=outcome.status != "ok")


def _result(text: str, *, is_error: bool) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(type="text", text=encodable(text))], is_error=is_error)


async def serve_stdio(service: AgentService, stdin: int, stdout: TextIO) -> None:
    """Serves MCP until the host closes `stdin`."""

    async def lines() -> AsyncIterator[str]:
        # Not the SDK's reader, whose thread would keep the process alive after a signal.
        requests = open(stdin, "rb", closefd=False)  # noqa: SIM115
        while (line := await in_thread(lambda: _next_line(requests, limit))) != b"":
            if line is None:
                cause = f"the request is over the limit of {limit} bytes. Send less, or raise --max-body-bytes."
                error = types.ErrorData(code=types.INVALID_REQUEST, message=cause)
                await replies.send(SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=None, error=error)))
            elif line.strip():
                yield line.decode("utf-8", "replace")

    server, limit = mcp_server(service), service.options.max_body_bytes
    async with stdio_server(cast(Any, lines()), anyio.wrap_file(stdout)) as (requests, replies):
        await server.run(requests, replies, server.create_initialization_options())


def _next_line(stream: BinaryIO, limit: int) -> bytes | None:
    """Reads a line. One that is over `limit` bytes is skipped, and gives None."""
    line = stream.readline(limit + 1)
    if len(line) <= limit or line.endswith(b"\n"):
        return line
    while line and not line.endswith(b"\n"):
        line = stream.readline(1 << 16)
    return None
