"""Gathers what goes into an agent's prompt besides its instructions: history, memories, skills and providers' text."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from typing import TypeVar, cast

from mas_runtime.core.effects import EffectKind
from mas_runtime.core.errors import RunError
from mas_runtime.core.events import (
    ContextProvided,
    MemberMemoryWrite,
    MemoryRecall,
    MemoryWrite,
    Summary,
    WarningEvent,
)
from mas_runtime.core.marks import Mark, as_metadata, merged
from mas_runtime.core.messages import Json, Message, system, text_of, user
from mas_runtime.kernel.task import Task, render_prompt
from mas_runtime.kernel.turn import EVENT_NAMES, Scope
from mas_runtime.spec.plan import AgentPlan

Summarise = Callable[[list[Message]], Awaitable[tuple[str, str]]]
"""Asks the summarising model, and returns its text and its finish reason."""
_RESULT_IN_SUMMARY = 1000
_E = TypeVar("_E", MemoryRecall, MemoryWrite, ContextProvided)


async def prepare_task(scope: Scope, task: Task, summarise: Summarise) -> None:
    """Fills in the task's history, the runtime's parts of the system prompt, and the recalled memories."""
    agent, session = scope.agent, scope.turn.session
    if task.sees_history:
        summary, folded = await _update_summary(scope, summarise) if agent.window.summary_threshold else ("", 0)
        turns = session.turns[folded:]
        seen = turns[scope.turn.layout.first_turn_seen(turns, agent.window) :]
        task.history = [message for turn in seen for message in turn]
        if session.caller_instructions:
            task.system_parts["caller"] = session.caller_instructions
        if summary:
            task.system_parts["summary"] = render_prompt(agent, "runtime-summary", summary=summary)
        if scope.turn.keeps_marks and (task.history or summary):
            task.untrusted = merged(session.untrusted, task.untrusted)
    task.history = [*task.history, *task.turn_so_far]
    if task.attachments and scope.turn.layout.informs_members and any(not each.takes_over for each in agent.peers):
        task.system_parts["attachments"] = "A member of the team sees an attached file only if its task names the file."
    if agent.skills:
        listed = "\n".join(f"- {skill.name}: {skill.description}" for skill in agent.skills)
        task.system_parts["skills"] = render_prompt(agent, "runtime-skills", skills=listed)
    if agent.output_schema is not None:
        schema = json.dumps(agent.output_schema, ensure_ascii=False)
        task.system_parts["output"] = render_prompt(agent, "runtime-output", schema=schema)
    if agent.memory:
        request = {"query": task.text} | ({"with_sources": True} if scope.turn.layout.recalls_sources else {})
        recall = await _run_context_effect(scope, f"{scope.path}/recall", "recall", request, MemoryRecall)
        task.preamble += _memories_text(agent, recall["memories"])
        if scope.turn.keeps_marks:
            task.untrusted = merged(task.untrusted, recall.get("untrusted", ()))
    if agent.member_memory and (limit := agent.member_memory.context_limit):
        entries = session.member_memories.get(scope.key, [])[-limit:]
        if lines := "\n".join(f"- {entry['kind']}: {entry['text']}" for entry in entries):
            task.preamble.append(render_prompt(agent, "runtime-member-memory", entries=lines))
        if scope.turn.keeps_marks:
            task.untrusted = merged(task.untrusted, *(each.get("untrusted", session.unchecked) for each in entries))


def remember_task(scope: Scope, task: Task, answer: str) -> None:
    """Adds the task and its answer to a team member's own memory, if it has one."""
    if settings := scope.agent.member_memory:
        mark = {"untrusted": list(task.untrusted)} if task.untrusted else {}
        entries = [{"kind": "task", "text": task.text, **mark}, {"kind": "answer", "text": answer, **mark}]
        limits = {"working": settings.working_max_entries, "long_term": settings.long_term_max_entries}
        event = MemberMemoryWrite(event="member_memory", member=scope.key, entries=entries, limits=limits)
        scope.emit_once(f"{scope.path}/memory", event)


async def with_context(
    scope: Scope, task: Task, phase: str, messages: list[Message]
) -> tuple[list[Message], Message | None]:
    """The messages as they are sent, with each turn's context in place, and the one with which this turn starts."""
    provided, opening = await _provided_text(scope, task, phase), task.opening_in(messages)
    complete = [_with_earlier_context(scope, phase, each) if "context" in each else each for each in messages]
    if not provided:
        return complete, opening
    if opening and scope.turn.layout.context_stays_in_turn:
        with_text = _with_preamble(opening, provided)
        return [with_text if each is opening else each for each in complete], with_text
    if complete and complete[0]["role"] == "system":
        return [system("\n\n".join([text_of(complete[0]), *provided])), *complete[1:]], opening
    return [system("\n\n".join(provided)), *complete], opening


def provided_mark(scope: Scope, phase: str) -> Mark:
    """The mark of the providers' text that `with_context` has added for this phase."""
    providers = scope.agent.context_providers
    used = (number for number, each in enumerate(providers, 1) if not each.phases or phase in each.phases)
    return merged(*(_provider_mark(scope, number) for number in used if scope.provided_text.get(number)))


def _provider_mark(scope: Scope, number: int) -> list[str]:
    provider = scope.agent.context_providers[number - 1]
    is_marked = scope.turn.keeps_marks and not provider.trusted
    return [f"the text of the context provider {provider.name} ({scope.path}/context{number})"] if is_marked else []


async def _provided_text(scope: Scope, task: Task, phase: str) -> list[str]:
    """The labelled text of each context provider for this phase. Each is called once a task, when first needed."""
    parts = []
    for number, provider in enumerate(scope.agent.context_providers if task.from_user else (), 1):
        if provider.phases and phase not in provider.phases:
            continue
        async with scope.provider_lock:
            if number not in scope.provided_text:
                effect_id = f"{scope.path}/context{number}"
                request = {"provider": provider.name, "number": number, "query": task.text}
                provided = await _run_context_effect(scope, effect_id, "provide", request, ContextProvided)
                scope.provided_text[number] = provided["text"]
        if scope.provided_text[number]:
            parts.append(f"[{provider.name}] {scope.provided_text[number]}")
    return parts


def _with_earlier_context(scope: Scope, phase: str, message: Message) -> Message:
    """An earlier turn's user message, worded as this agent was sent it then."""
    agent, plain = scope.agent, user(message["content"] or "")
    context = message["context"].get(agent.name)
    if context is None or not scope.turn.layout.context_stays_in_turn:
        return plain
    names = [each.name for each in agent.context_providers if not each.phases or phase in each.phases]
    provided = [f"[{name}] {context['provided'][name]}" for name in names if name in context["provided"]]
    return _with_preamble(plain, [*provided, *_memories_text(agent, context["memories"] if agent.memory else [])])


def _with_preamble(message: Message, parts: list[str]) -> Message:
    content = message["content"] or ""
    if isinstance(content, str):
        return user("\n\n".join([*parts, content]))
    return user([{"type": "text", "text": "\n\n".join([*parts, content[0]["text"]])}, *content[1:]])


def _memories_text(agent: AgentPlan, memories: list[str]) -> list[str]:
    listed = "\n".join(f"- {each}" for each in memories)
    return [render_prompt(agent, "runtime-memories", memories=listed)] if memories else []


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
    if kind == "provide" and outcome["text"] and (mark := _provider_mark(scope, request["number"])):
        named["untrusted"] = mark
    return scope.emit(effect_id, cast(_E, head | named | outcome))


async def _update_summary(scope: Scope, summarise: Summarise) -> tuple[str, int]:
    """Summarises the older turns once they are over the threshold. Returns the summary and the turns it covers."""
    agent, session = scope.agent, scope.turn.session
    summary, folded = session.summary, session.folded
    cut = len(session.turns) - agent.window.keep_turns
    if not scope.turn.layout.needs_summary(session.turns[folded:], agent.window):
        return summary, folded
    old = session.turns[folded:cut]
    conversation = "\n".join(_transcript(turn, with_tools=True) for turn in old)
    prompt = render_prompt(agent, "runtime-summarise", summary=summary or "(none)", conversation=conversation)
    if not (written := await _write_summary(scope, prompt, summarise)):
        return summary, folded
    if agent.memory:
        texts = [_transcript(turn, with_tools=False) for turn in old]
        mark = {"metadata": as_metadata(session.untrusted)} if scope.turn.keeps_marks and session.untrusted else {}
        await _run_context_effect(scope, f"{scope.path}/remember", "remember", {"texts": texts, **mark}, MemoryWrite)
    scope.emit_once(f"{scope.path}/summary", Summary(event="summary", text=written, count=cut))
    return written, cut


async def _write_summary(scope: Scope, prompt: str, summarise: Summarise) -> str:
    """The new summary. If there is no usable one, warns and returns nothing, so that the turns stay as they are."""
    effect_id, is_strict = f"{scope.path}/summary", scope.turn.layout.summarises_rarely
    if is_strict and scope.turn.recorded(WarningEvent, effect_id):  # A resumed turn keeps the history that it had.
        return ""
    try:
        text, finish = await summarise([user(prompt)])
    except RunError as error:
        if not is_strict:
            raise
        problem = f"The summary could not be made, so no turn was folded: {error}"
    else:
        if is_strict and finish in ("length", "content_filter"):
            problem = "The summary was cut off, so no turn was folded. Give the model 'summarise' more max_tokens."
        elif text.strip():
            return text.strip()
        else:
            problem = "The summary was empty, so no turn was folded."
    scope.emit_once(effect_id, WarningEvent(event="warning", message=problem))
    return ""


def _transcript(turn: list[Message], *, with_tools: bool) -> str:
    lines = []
    for message in turn:
        text = text_of(message)
        if message["role"] != "tool" and text:
            lines.append(f"{message['role'].capitalize()}: {text}")
        elif with_tools and text:
            lines.append(f"Tool result: {text[:_RESULT_IN_SUMMARY]}")
    return "\n".join(lines)
