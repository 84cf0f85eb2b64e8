"""What an agent learns before it starts: earlier turns, memories, skills, and the text of its context providers."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable

from mas_runtime.core.messages import Message, estimate_tokens, system, text_of, user
from mas_runtime.kernel import gate
from mas_runtime.kernel.context_window import recent_history
from mas_runtime.kernel.task import Task, prompt_of
from mas_runtime.kernel.turn import Scope

_RESULT_IN_SUMMARY = 1000


async def prepare_task(scope: Scope, task: Task, summarise: Callable[[list[Message]], Awaitable[str]]) -> None:
    agent, session = scope.agent, scope.turn.session
    if task.continues:
        summary, folded = await _fold(scope, summarise) if agent.window.summary_threshold else ("", 0)
        task.history = recent_history(session.turns[folded:], agent.window)
        if summary:
            task.notes["summary"] = prompt_of(agent, "runtime-summary", summary=summary)
    if agent.skills:
        listed = "\n".join(f"- {skill.name}: {skill.description}" for skill in agent.skills)
        task.notes["skills"] = prompt_of(agent, "runtime-skills", skills=listed)
    if agent.output_schema is not None:
        schema = json.dumps(agent.output_schema, ensure_ascii=False)
        task.notes["output"] = prompt_of(agent, "runtime-output", schema=schema)
    if agent.memory:
        recalled = await gate.run_context_effect(scope, f"{scope.path}/recall", "recall", {"query": task.text})
        if memories := "\n".join(f"- {each}" for each in recalled["memories"]):
            task.ahead.append(prompt_of(agent, "runtime-memories", memories=memories))
    if agent.member_memory and (limit := agent.member_memory.context_limit):
        entries = session.member_memories.get(scope.key, [])[-limit:]
        if lines := "\n".join(f"- {entry['kind']}: {entry['text']}" for entry in entries):
            task.ahead.append(prompt_of(agent, "runtime-member-memory", entries=lines))


def remember_task(scope: Scope, task: Task, answer: str) -> None:
    if limits := scope.agent.member_memory:
        entries = [{"kind": "task", "text": task.text}, {"kind": "answer", "text": answer}]
        kept = {"working": limits.working_max_entries, "long_term": limits.long_term_max_entries}
        scope.emit_once("member_memory", f"{scope.path}/memory", member=scope.key, entries=entries, limits=kept)


async def with_provided_context(scope: Scope, task: Task, phase: str, messages: list[Message]) -> list[Message]:
    """A copy of `messages`. Each provider is called once for a task, when a phase first needs it."""
    parts = []
    for number, provider in enumerate(scope.agent.context_providers if task.from_user else (), 1):
        if provider.phases and phase not in provider.phases:
            continue
        async with scope.providing:
            if number not in scope.provided:
                request = {"provider": provider.name, "number": number, "query": task.text}
                provided = await gate.run_context_effect(scope, f"{scope.path}/context{number}", "provide", request)
                scope.provided[number] = provided["text"]
        if scope.provided[number]:
            parts.append(f"[{provider.name}] {scope.provided[number]}")
    if not parts:
        return list(messages)
    if messages and messages[0]["role"] == "system":
        return [system("\n\n".join([text_of(messages[0]), *parts])), *messages[1:]]
    return [system("\n\n".join(parts)), *messages]


async def _fold(scope: Scope, summarise: Callable[[list[Message]], Awaitable[str]]) -> tuple[str, int]:
    """The summary, and how many turns it stands for."""
    agent, session = scope.agent, scope.turn.session
    summary, folded = session.summary, session.folded
    cut = len(session.turns) - agent.window.keep_turns
    size = sum(estimate_tokens(message) for turn in session.turns[folded:] for message in turn)
    if cut <= folded or size <= (agent.window.summary_threshold or 0):
        return summary, folded
    old = session.turns[folded:cut]
    conversation = "\n".join(_transcript(turn, with_tools=True) for turn in old)
    asked = prompt_of(agent, "runtime-summarise", summary=summary or "(none)", conversation=conversation)
    written = (await summarise([user(asked)])).strip()
    if not written:
        scope.emit_once("warning", f"{scope.path}/summary", message="The summary was empty, so no turn was folded.")
        return summary, folded
    if agent.memory:
        texts = [_transcript(turn, with_tools=False) for turn in old]
        await gate.run_context_effect(scope, f"{scope.path}/remember", "remember", {"texts": texts})
    scope.emit_once("summary", f"{scope.path}/summary", text=written, count=cut)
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
