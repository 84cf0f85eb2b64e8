"""A turn from its first event to its last."""

from __future__ import annotations

import asyncio
from typing import Any

from mas_runtime.core.effects import Suspension
from mas_runtime.core.errors import MasError, RunError, StoppedError
from mas_runtime.core.messages import Json, Message, assistant, user
from mas_runtime.kernel.budget import OutOfStepsError, time_limit
from mas_runtime.kernel.context import Context
from mas_runtime.kernel.delegation import HandOff, delegate
from mas_runtime.kernel.output import fitted
from mas_runtime.kernel.prompt_context import prepare_task, remember_task
from mas_runtime.kernel.task import Task
from mas_runtime.kernel.turn import Scope, Turn

_OUTPUT_RETRIES = 2


async def run_turn(turn: Turn) -> None:
    """Ends with a `turn_end` event, however it goes. Returns if there is an answer, or a question for a person."""
    start = turn.log.start
    scope = Scope(turn, turn.program.plan.entry, f"turn{start['turn']}")
    task = Task(start["query"], start.get("attachments", ()), from_user=True, continues=True)

    def end(status: str, answer: str = "", **fields: Any) -> None:
        if status in ("ok", "stopped", "suspended"):  # A failed or interrupted turn may yet come back to them.
            for event in turn.log.withdrawals("rule", kept=[asked["id"] for asked in fields.get("pending", ())]):
                turn.publish(event)
        totals: Json = {"usage": turn.log.spending.as_usage(), "duration_ms": scope.milliseconds_since(scope.started)}
        scope.emit("turn_end", scope.path, turn=start["turn"], status=status, answer=answer, **totals, **fields)

    try:
        answer = await run_agent(scope, task, streams_answer=True)
    except Suspension as suspension:
        end("suspended", pending=suspension.questions)
    except asyncio.CancelledError:
        end("interrupted")
        raise
    except MasError as error:
        status = "stopped" if isinstance(error, StoppedError) else "failed"
        end(status, error=str(error), error_type=type(error).__name__)
        raise
    else:
        end("ok", answer)


async def run_agent(scope: Scope, task: Task, *, streams_answer: bool) -> str:
    async def summarise(messages: list[Message]) -> str:
        scope.extra_steps += 1
        aside = Context(scope, Task(task.text), f"{scope.path}/summary", streams_answer=False)
        return (await aside.llm(messages, phase="summarise")).text

    async with time_limit(scope):
        if not scope.agent.is_team:
            await prepare_task(scope, task, summarise)
        try:
            answer = await _run_pattern(scope, task, streams_answer)
        except HandOff as handed:
            passed = Task(handed.task, task.attachments, continues=task.continues)
            answer = (
                await delegate(scope, f"{scope.path}/handoff", handed.peer, passed, streams_answer=streams_answer)
            )["content"]
        if scope.agent.output_schema is not None:
            answer = await _fit_to_schema(scope, task, answer, scope.agent.output_schema)
    remember_task(scope, task, answer)
    return answer


async def _run_pattern(scope: Scope, task: Task, streams_answer: bool) -> str:
    pattern = scope.agent.pattern
    context = Context(scope, task, scope.path, streams_answer=streams_answer)
    try:
        answer = await scope.turn.program.patterns[scope.key](context, task.text, **pattern.params)
    except OutOfStepsError as error:
        scope.emit_once("warning", f"{scope.path}/steps", message=str(error))
        answer = scope.fallback
    except MasError:
        raise
    except Exception as error:
        raise RunError(f"The pattern '{pattern.name}' failed: {type(error).__name__}: {error}") from error
    finally:
        scope.fallback = ""  # What follows the pattern has no way to fall back.
    if scope.turn.halt:  # A pattern cannot lift a limit by catching its error.
        raise scope.turn.halt
    if not isinstance(answer, str):
        raise RunError(f"The pattern '{pattern.name}' must return text, but returned {type(answer).__name__}.")
    return answer


async def _fit_to_schema(scope: Scope, task: Task, answer: str, schema: Json) -> str:
    context = Context(scope, task, f"{scope.path}/output", streams_answer=False)
    messages = context.conversation()
    # Hosted providers each refuse some schemas. The embedded server takes any, and its small models need the help.
    enforced: Json = {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}
    params = enforced if scope.agent.endpoint.client == "embedded" else {}
    as_json, faults = fitted(answer, schema)
    for _ in range(_OUTPUT_RETRIES):
        if not faults:
            break
        messages += [assistant(answer or "(nothing)"), user(context.prompt("runtime-output-again", faults=faults))]
        scope.extra_steps += 1
        answer = (await context.llm(messages, phase="output", **params)).text
        as_json, faults = fitted(answer, schema)
    if faults:
        raise RunError(
            f"After {1 + _OUTPUT_RETRIES} attempts, the answer of {scope.agent.name} does not fit output_schema: "
            f"{faults}. The last was: {answer[:500]!r}"
        )
    return as_json
