"""Runs one dataset item against one scenario's agent, in a new session."""

from __future__ import annotations

import asyncio
import shlex
import time

from mas_runtime.core.errors import MasError, SetupError, StoppedError
from mas_runtime.core.event_json import trace_view
from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json, checked_history
from mas_runtime.evals.isolation import temporary_user
from mas_runtime.evals.items import DatasetItem
from mas_runtime.evals.judge import QuietObserver
from mas_runtime.evals.observed import observe, tool_names
from mas_runtime.evals.store import StoredRun
from mas_runtime.kernel.session import Usage
from mas_runtime.runtime.conversation import Conversation
from mas_runtime.runtime.result import Result
from mas_runtime.runtime.runtime import Runtime


async def run_item(
    runtime: Runtime, item: DatasetItem, key: str, timeout: float, fills_cache: bool
) -> tuple[StoredRun, list[Event]]:
    """Returns the run's record and its events, whether it succeeded, failed or timed out.

    Only a SetupError is raised, since every other run would hit it too.
    """
    events: list[Event] = []
    results: list[Result] = []
    timer, started, ended = asyncio.timeout(None), 0.0, 0.0
    try:
        await _warm_up(runtime)
        async with (
            temporary_user(runtime, item) as user,
            Conversation(runtime, user=user, watch=events.append, fills_cache=fills_cache) as conversation,
        ):
            started = time.monotonic()
            try:
                async with timer:
                    timer.reschedule(asyncio.get_running_loop().time() + timeout)
                    await _take_turns(conversation, item, results)
            finally:
                ended = time.monotonic()
        status, cause = results[-1].status, _suspension_cause(results[-1])
    except SetupError:
        raise
    except MasError as error:
        status, cause = "stopped" if isinstance(error, StoppedError) else "failed", str(error)
    except Exception as error:
        timeout_cause = (
            f"no answer within {timeout:g} second{'' if timeout == 1 else 's'}. Raise execution.timeout, or --timeout."
        )
        status, cause = (
            ("timeout", timeout_cause) if timer.expired() else ("failed", f"{type(error).__name__}: {error}")
        )
    usage = Usage()
    for event in events:
        usage.count(event)
    run = StoredRun(
        key,
        status,
        results[-1].answer if status == "ok" else "",
        runtime.secrets.redact(cause),
        events[0]["session"] if events else "",
        usage.as_usage(),
        round(ended - started, 3),
        list(dict.fromkeys(each["tool"] for each in events if each["event"] == "tool_call_end" and each.get("ran"))),
        results[-1].citations if status == "ok" else [],
        list(dict.fromkeys(each["message"] for each in events if each["event"] == "warning")),
        observed=await _observed(runtime, events) if item.has_assertions else {},
    )
    return run, [trace_view(event, with_content=runtime.plan.telemetry.trace_content) for event in events]


async def _observed(runtime: Runtime, events: list[Event]) -> Json:
    # On Temporal only the workers have loaded the tools, so a tool goes only by its own name and its effect.
    is_loaded = runtime.plan.engine == "local" and events
    seen = observe(events, tool_names(await runtime.resources.program()) if is_loaded else {})
    return {"calls": seen.calls, "llm_calls": seen.llm_calls}


async def _take_turns(conversation: Conversation, item: DatasetItem, results: list[Result]) -> None:
    history = checked_history(item.history) or None
    for query in item.turns:
        results.append(await conversation.run(query, history=None if results else history))
        if results[-1].status != "ok":
            return


async def _warm_up(runtime: Runtime) -> None:
    """Starts tool servers and loads the embedded model first, so that this is not counted in the run's time."""
    if runtime.plan.engine != "local":
        return
    await runtime.resources.program()
    for key, agent in runtime.plan.agents.items():
        if agent.endpoint.client == "embedded" and not agent.is_team:
            await runtime.resources.model(key).takes_tools(agent.models["main"].name, QuietObserver(runtime.warn))


def _suspension_cause(result: Result) -> str:
    """Explains which approval a suspended run waits for. Empty for a run that is not suspended."""
    if not result.pending:
        return ""
    question = result.pending[0]
    if question["about"] == "question":
        return f"{question['agent']} waits for the user to answer {question['rule']}, and a benchmark has no user."
    about = question.get("tool") or question["about"].replace("_", " ")
    return (
        f"{question['agent']} waits for a person to decide on {about} ({question['rule']}). "
        "Set governance.hitl_mode in an overlay. "
        f"`mas-ctl resume {shlex.quote(result.session)}` goes on outside the benchmark."
    )
