"""Delegation, hand-offs and the shared pool. The kernel runs these tools itself, with no executor."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import cast

from mas_runtime.core.errors import MemberError
from mas_runtime.core.events import DelegationEnd, DelegationStart
from mas_runtime.core.marks import Mark, merged
from mas_runtime.core.messages import Json, Message
from mas_runtime.core.tools import DEFAULT_TIMEOUT_S, ToolEffect, ToolResult, ToolSpec
from mas_runtime.kernel import policy
from mas_runtime.kernel.task import Task
from mas_runtime.kernel.toolset import Call
from mas_runtime.kernel.turn import Scope
from mas_runtime.spec.plan import AgentPlan
from mas_runtime.spec.teams import Peer

MAX_DELEGATION_DEPTH = 8


class HandOff(BaseException):
    """Ends the pattern of an agent that has handed its task on. As a BaseException, it passes `except Exception`."""

    def __init__(self, peer: Peer, task: str, turn_so_far: Sequence[Message]) -> None:
        super().__init__(peer.id)
        self.peer, self.task, self.turn_so_far = peer, task, turn_so_far


def team_tools(agent: AgentPlan) -> list[ToolSpec]:
    """The tools with which the agent delegates, hands off, and uses its team's shared pool."""
    specs = []
    for peer in (each for each in agent.peers if each.tool):
        verb = "Hand the conversation over to" if peer.takes_over else "Give a task to"
        task = "All that it needs to know to take over." if peer.takes_over else "The whole task: it sees nothing else."
        specs.append(_spec(peer.tool, f"{verb} {peer.id}. {peer.description}".strip(), "read", task=task))
    if agent.pool:
        about = "Store a value that every member of the team can read."
        specs.append(_spec("shared_write", about, "idempotent", key="Its name.", value="The text to store."))
        specs.append(_spec("shared_read", "Read a value that a member of the team stored.", "read", key="Its name."))
    return specs


def kernel_tool(
    scope: Scope, task: Task, effect_id: str, call: Call, read: list[str]
) -> Callable[[], Awaitable[ToolResult]] | None:
    """The function that runs this call, if it is to one of the `team_tools`.

    A member's error may quote what it read. If one is raised, its mark is added to `read`.
    """
    if peer := peer_called_by(scope, call):
        return partial(_call_peer, scope, task, effect_id, peer, call, read)
    if scope.agent.pool and call.name in ("shared_write", "shared_read"):
        return partial(_use_pool, scope, call)
    return None


def peer_called_by(scope: Scope, call: Call) -> Peer | None:
    return next((peer for peer in scope.agent.peers if peer.tool and peer.tool == call.name), None)


def with_one_hand_off(scope: Scope, calls: list[Call]) -> list[Call]:
    """Only one member can take over, so a reply's later hand-offs become errors."""
    hand_offs = [call for call in calls if not call.error and (peer := peer_called_by(scope, call)) and peer.takes_over]
    if len(hand_offs) < 2 or not scope.turn.layout.informs_members:
        return calls
    error = f"This hand-off was not made: only one member can take over, and {hand_offs[0].name} came first."
    return [call._replace(error=error) if any(call is each for each in hand_offs[1:]) else call for call in calls]


async def delegate(scope: Scope, effect_id: str, peer: Peer, task: Task, *, streams_answer: bool) -> ToolResult:
    """Runs the peer on the task, and returns its answer as `delegation_output` policies leave it.

    However it ends, `task.untrusted` is then the mark of the answer or the error.
    """
    from mas_runtime.kernel.run import run_agent  # Agents and delegation call each other.

    turn = scope.turn
    if end := turn.recorded(DelegationEnd, effect_id):
        task.untrusted = end.get("untrusted", task.untrusted)
        return _result_of(end)
    agents = [each.agent.name for each in reversed(scope.chain) if not each.agent.is_team]
    if len(agents) > MAX_DELEGATION_DEPTH:
        reason = f"delegation went past depth {MAX_DELEGATION_DEPTH}: {' -> '.join([*agents, peer.id])}."
        raise scope.stop(effect_id, "delegation_depth", reason, label="the delegation limit")
    names = [peer.id, f"delegate_to_{peer.id}", *filter(None, [peer.tool])]
    scope.emit_once(effect_id, DelegationStart(event="delegation_start", member=peer.id, task=task.text))
    inner = Scope(turn, peer.key, effect_id, scope)
    inner.quiet |= policy.has_policy(scope, "delegation_output", names)
    answer = await run_agent(inner, task, streams_answer=streams_answer)
    subject = policy.Subject(peer.tool or names[1], {"task": task.text}, answer, names)
    denial = await policy.enforce(scope, effect_id, ("delegation_output",), subject)
    end = DelegationEnd(
        event="delegation_end",
        member=peer.id,
        duration_ms=scope.milliseconds_since(inner.started),
        status="denied" if denial else "ok",
        result=denial.text if denial else answer,
    )
    return _result_of(_emit_end(scope, effect_id, end, task.untrusted))


def _emit_end(scope: Scope, effect_id: str, end: DelegationEnd, mark: Mark) -> DelegationEnd:
    return scope.emit(effect_id, end | {"untrusted": list(mark)} if mark else end)


def _result_of(end: DelegationEnd) -> ToolResult:
    return _with_mark({"status": end["status"], "content": end["result"]}, end.get("untrusted", ()))


def _with_mark(result: ToolResult, mark: Mark) -> ToolResult:
    return result | {"untrusted": list(mark)} if mark else result


async def _call_peer(
    scope: Scope, own_task: Task, effect_id: str, peer: Peer, call: Call, read: list[str]
) -> ToolResult:
    if peer.takes_over:
        return {"status": "ok", "content": f"{peer.id} takes over."}
    text = call.arguments["task"]
    attachments = own_task.attachments_named_in(text) if scope.turn.layout.informs_members else []
    task = Task(text, attachments, untrusted=call.untrusted)
    try:
        return await delegate(scope, effect_id, peer, task, streams_answer=False)
    except MemberError as error:
        end = DelegationEnd(event="delegation_end", member=peer.id, status="error", result=f"Error: {error}")
        return _result_of(_emit_end(scope, effect_id, end, task.untrusted))
    except Exception:
        read += task.untrusted
        raise


async def _use_pool(scope: Scope, call: Call) -> ToolResult:
    key, session = call.arguments["key"], scope.turn.session
    pool, marks = session.pools.get(scope.agent.pool, {}), session.pool_marks.get(scope.agent.pool, {})
    if call.name == "shared_write":
        written = {"team": scope.agent.pool, "key": key, "value": call.arguments["value"]}
        written |= {"untrusted": list(call.untrusted)} if call.untrusted else {}
        return cast(ToolResult, {"status": "ok", "content": f"Stored '{key}'.", "pool": written})
    result: ToolResult
    if key in pool:
        result, shown = {"status": "ok", "content": pool[key]}, [key]
    else:  # Whoever wrote a value also chose its key.
        error = f"Error: nothing is stored as '{key}'. The keys are: {', '.join(pool) or 'none'}."
        result, shown = {"status": "error", "content": error}, list(pool)
    if not scope.turn.keeps_marks:
        return result
    return _with_mark(result, merged(*(marks.get(each, session.unchecked) for each in shown)))


def _spec(name: str, description: str, effect: ToolEffect, **texts: str) -> ToolSpec:
    properties: Json = {key: {"type": "string", "description": text} for key, text in texts.items()}
    return {
        "name": name,
        "description": description,
        "parameters": {"type": "object", "properties": properties, "required": list(texts)},
        "effect": effect,
        "timeout": DEFAULT_TIMEOUT_S,
        "aliases": [],
    }
