"""Gathers what goes into an agent's prompt besides its instructions: history, memories, skills and providers' text."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from typing import TypeVar, cast

from mas_runtime.core.effects import EffectKind
from mas_runtime.core.events import (
    ContextProvided,
    MemberMemoryWrite,
    MemoryRecall,
    MemoryWrite,
    Summary,
    WarningEvent,
)
from mas_runtime.core.messages import Json, Message, estimate_tokens, system, text_of, user
from mas_runtime.kernel.context_window import recent_history
from mas_runtime.kernel.task import Task, render_prompt
from mas_runtime.kernel.turn import EVENT_NAMES, Scope

Summarise = Callable[[list[Message]], Awaitable[str]]
_RESULT_IN_SUMMARY = 1000
_E = TypeVar("_E", MemoryRecall, MemoryWrite, ContextProvided)


async def prepare_task(scope: Scope, task: Task, summarise: Summarise) -> None:
    """Fills in the task's history, the runtime's parts of the system prompt, and the recalled memories."""
    agent, session = scope.agent, scope.turn.session
    if task.sees_history:
        summary, folded = await _update_summary(scope, summarise) if agent.window.summary_threshold else ("", 0)
        task.history = recent_history(session.turns[folded:], agent.window)
        if summary:
            task.system_parts["summary"] = render_prompt(agent, "runtime-summary", summary=summary)
    if agent.skills:
        listed = "\n".join(f"- {skill.name}: {skill.description}" for skill in agent.skills)
        task.system_parts["skills"] = render_prompt(agent, "runtime-skills", skills=listed)
    if agent.output_schema is not None:
        schema = json.dumps(agent.output_schema, ensure_ascii=False)
        task.system_parts["output"] = render_prompt(agent, "runtime-output", schema=schema)
    if agent.memory:
        recall = await _run_context_effect(scope, f"{scope.path}/recall", "recall", {"query": task.text}, MemoryRecall)
        if memories := "\n".join(f"- {each}" for each in recall["memories"]):
            task.preamble.append(render_prompt(agent, "runtime-memories", memories=memories))
    if agent.member_memory and (limit := agent.member_memory.context_limit):
        entries = session.member_memories.get(scope.key, [])[-limit:]
        if lines := "\n".join(f"- {entry['kind']}: {entry['text']}" for entry in entries):
            task.preamble.append(render_prompt(agent, "runtime-member-memory", entries=lines))


def remember_task(scope: Scope, task: Task, answer: str) -> None:
    """Adds the task and its answer to a team member's own memory, if it has one."""
    if settings := scope.agent.member_memory:
        entries = [{"kind": "task", "text": task.text}, {"kind": "answer", "text": answer}]
        limits = {"working": settings.working_max_entries, "long_term": settings.long_term_max_entries}
        event = MemberMemoryWrite(event="member_memory", member=scope.key, entries=entries, limits=limits)
        scope.emit_once(f"{scope.path}/memory", event)


async def with_provided_context(scope: Scope, task: Task, phase: str, messages: list[Message]) -> list[Message]:
    """A copy of `messages` with the context providers' text. Each is called once a task, when first needed."""
    parts = []
    for number, provider in enumerate(scope.agent.context_providers if task.from_user else (), 1):
        if provider.phases and phase not in provider.phases:
            continue
        async with scope.provider_lock:
            if number not in scope.provided_text:
                request = {"provider": provider.name, "number": number, "query": task.text}
                provided = await _run_context_effect(
                    scope, f"{scope.path}/context{number}", "provide", request, ContextProvided
                )
                scope.provided_text[number] = provided["text"]
        if scope.provided_text[number]:
            parts.append(f"[{provider.name}] {scope.provided_text[number]}")
    if not parts:
        return list(messages)
    if messages and messages[0]["role"] == "system":
        return [system("\n\n".join([text_of(messages[0]), *parts])), *messages[1:]]
    return [system("\n\n".join(parts)), *messages]


async def _run_context_effect(
    scope: Scope, effect_id: str, kind: EffectKind, request: Json, event_type: type[_E]
) -> _E:
    """Calls memory or a context provider. That needs no budget or approval, but is recorded like any other effect."""
    if recorded := scope.turn.recorded(event_type, effect_id):
        return recorded
    started = scope.turn.executor.now()
    outcome = await scope.execute(kind, effect_id, request)
    head = {"event": EVENT_NAMES[event_type], "duration_ms": scope.milliseconds_since(started)}
    named = {"provider": request["provider"]} if kind == "provide" else {}
    return scope.emit(effect_id, cast(_E, head | named | outcome))


async def _update_summary(scope: Scope, summarise: Summarise) -> tuple[str, int]:
    """Summarises the older turns once they are over the threshold. Returns the summary and the turns it covers."""
    agent, session = scope.agent, scope.turn.session
    summary, folded = session.summary, session.folded
    cut = len(session.turns) - agent.window.keep_turns
    size = sum(estimate_tokens(message) for turn in session.turns[folded:] for message in turn)
    if cut <= folded or size <= (agent.window.summary_threshold or 0):
        return summary, folded
    old = session.turns[folded:cut]
    conversation = "\n".join(_transcript(turn, with_tools=True) for turn in old)
    prompt = render_prompt(agent, "runtime-summarise", summary=summary or "(none)", conversation=conversation)
    written = (await summarise([user(prompt)])).strip()
    if not written:
        warning = WarningEvent(event="warning", message="The summary was empty, so no turn was folded.")
        scope.emit_once(f"{scope.path}/summary", warning)
        return summary, folded
    if agent.memory:
        texts = [_transcript(turn, with_tools=False) for turn in old]
        await _run_context_effect(scope, f"{scope.path}/remember", "remember", {"texts": texts}, MemoryWrite)
    scope.emit_once(f"{scope.path}/summary", Summary(event="summary", text=written, count=cut))
    return written, cut


def _transcript(turn: list[Message], *, with_tools: bool) -> str:
    lines = []
    for message in turn:
        text = text_of(message)
        if message["role"] != "tool" and text:
            lines.append(f"{message['role'].capitalize()}: {text}")
        elif with_tools and text:
            lines.append(f"Tool result: {text[:_RESULT_IN_SUMMARY]}")
    return "\n".join(lines)
