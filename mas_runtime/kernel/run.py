"""Runs a turn from its first event to its last, and each agent in it from its task to its answer."""

from __future__ import annotations

import asyncio
from functools import partial

from mas_runtime.core.effects import Question, Suspension
from mas_runtime.core.errors import MasError, RequestRefusedError, RunError, StoppedError, error_type
from mas_runtime.core.events import TurnEnd, TurnStatus, WarningEvent
from mas_runtime.core.messages import Json, Message, assistant, user
from mas_runtime.kernel.budget import OutOfStepsError, time_limit
from mas_runtime.kernel.context import Context, mark_of
from mas_runtime.kernel.delegation import HandOff, delegate
from mas_runtime.kernel.prompt_context import prepare_task, remember_task
from mas_runtime.kernel.schemas import parse_output
from mas_runtime.kernel.server_tools import follow_changes
from mas_runtime.kernel.task import Task
from mas_runtime.kernel.turn import Scope, Turn
from mas_runtime.kernel.untrusted import mark_at_start

_OUTPUT_RETRIES = 2


async def run_turn(turn: Turn) -> None:
    """Always ends with a `turn_end` event. Raises unless there is an answer, or a question for a person."""
    start = turn.log.start
    scope = Scope(turn, turn.plan.entry, f"turn{start['turn']}")
    task = Task(
        start["query"], start.get("attachments", ()), from_user=True, sees_history=True, untrusted=mark_at_start(turn)
    )
    try:
        answer = await run_agent(scope, task, streams_answer=True)
    except Suspension as suspension:
        _end_turn(scope, "suspended", pending=suspension.questions)
    except asyncio.CancelledError:
        _end_turn(scope, "interrupted")
        raise
    except MasError as error:
        _end_turn(scope, "stopped" if isinstance(error, StoppedError) else "failed", error=error)
        raise
    else:
        _end_turn(scope, "ok", answer)


def _end_turn(
    scope: Scope,
    status: TurnStatus,
    answer: str = "",
    *,
    pending: list[Question] | None = None,
    error: MasError | None = None,
) -> None:
    log = scope.turn.log
    if status in ("ok", "stopped", "suspended"):  # A failed or interrupted turn may yet come back to its questions.
        for event in log.withdrawals("rule", kept=[question["id"] for question in pending or ()]):
            scope.turn.publish(event)
    end = TurnEnd(
        event="turn_end",
        turn=log.start["turn"],
        status=status,
        answer=answer,
        usage=log.spending.as_usage(),
        duration_ms=scope.milliseconds_since(scope.started),
    )
    if pending is not None:
        end["pending"] = pending
    if error:
        end |= {"error": str(error), "error_type": error_type(error)}
    if isinstance(error, RequestRefusedError):
        end["refused"] = True
    scope.emit(scope.path, end)


async def run_agent(scope: Scope, task: Task, *, streams_answer: bool) -> str:
    """Prepares the prompt, runs the agent's pattern, follows a hand-off, and holds the answer to `output_schema`."""

    async def summarise(messages: list[Message]) -> tuple[str, str]:
        scope.extra_steps += 1
        context = Context(scope, Task(task.text), f"{scope.path}/summary", streams_answer=False)
        reply = await context.llm(messages, phase="summarise")
        return reply.text, reply.finish

    async with time_limit(scope):
        if not scope.agent.is_team:
            await prepare_task(scope, task, summarise)
            await follow_changes(scope, f"{scope.path}/tools")
        try:
            answer = await _run_pattern(scope, task, streams_answer)
        except HandOff as hand_off:
            answer = await _hand_off(scope, task, hand_off, streams_answer)
        if scope.agent.output_schema is not None:
            answer = await _fit_to_schema(scope, task, answer, scope.agent.output_schema)
    remember_task(scope, task, answer)
    return answer


async def _hand_off(scope: Scope, task: Task, hand_off: HandOff, streams_answer: bool) -> str:
    given = Task(hand_off.task, task.attachments, sees_history=task.sees_history, untrusted=task.untrusted)
    given.turn_so_far = hand_off.turn_so_far if scope.turn.layout.informs_members else ()
    try:
        result = await delegate(scope, f"{scope.path}/handoff", hand_off.peer, given, streams_answer=streams_answer)
    finally:
        task.untrusted = given.untrusted
    return result["content"]


async def _run_pattern(scope: Scope, task: Task, streams_answer: bool) -> str:
    pattern = scope.agent.pattern
    context = Context(scope, task, scope.path, streams_answer=streams_answer)
    try:
        answer = await scope.turn.patterns[scope.key](context, task.text, **pattern.params)
    except OutOfStepsError as error:
        scope.emit_once(f"{scope.path}/steps", WarningEvent(event="warning", message=str(error)))
        answer = scope.draft
    except MasError:
        raise
    except Exception as error:
        raise RunError(f"The pattern '{pattern.name}' failed: {type(error).__name__}: {error}") from error
    finally:
        scope.draft = ""  # The model calls that follow the pattern have no draft to fall back on.
        task.untrusted = mark_of(context)
    if scope.turn.halt:  # A pattern cannot lift a limit by catching its error.
        raise scope.turn.halt
    if not isinstance(answer, str):
        raise RunError(f"The pattern '{pattern.name}' must return text, but returned {type(answer).__name__}.")
    return answer


async def _fit_to_schema(scope: Scope, task: Task, answer: str, schema: Json) -> str:
    """Returns the answer as bare JSON. While it does not fit the schema, the model is told why and asked again."""
    context = Context(scope, task, f"{scope.path}/output", streams_answer=False)
    messages = context.conversation()
    # Each hosted provider refuses some schemas. The embedded server takes any, and its small models need the help.
    enforced: Json = {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}
    params = enforced if scope.agent.endpoint.client == "embedded" else {}
    parse = partial(parse_output, schema=schema, thorough=scope.turn.layout.checks_formats)
    as_json, faults = parse(answer)
    for _ in range(_OUTPUT_RETRIES):
        if not faults:
            break
        messages += [assistant(answer or "(nothing)"), user(context.prompt("runtime-output-again", faults=faults))]
        scope.extra_steps += 1
        answer = (await context.llm(messages, phase="output", **params)).text
        task.untrusted = mark_of(context)
        as_json, faults = parse(answer)
    if faults:
        raise RunError(
            f"After {1 + _OUTPUT_RETRIES} attempts, the answer of {scope.agent.name} does not fit output_schema: "
            f"{faults}. The last was: {answer[:500]!r}"
        )
    return as_json
