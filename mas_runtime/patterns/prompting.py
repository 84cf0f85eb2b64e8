"""Putting a pattern's questions to the model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from mas_runtime.core.errors import RunError
from mas_runtime.core.messages import Json, Message, assistant, text_of, user
from mas_runtime.kernel.context import Context
from mas_runtime.patterns.parsing import UnreadableError, read_choice

_T = TypeVar("_T")
ATTEMPTS = 3


def posed(ctx: Context, prompt: str, task: str, **values: object) -> list[Message]:
    """The conversation, with a prompt in the place of the user's message. One that omits `{task}` follows it."""
    text = ctx.prompt(prompt, task=task, **values)
    return ctx.conversation(text if "{task}" in ctx.prompt(prompt) else f"{task}\n\n{text}")


async def ask_for(
    ctx: Context,
    what: str,
    messages: list[Message],
    read: Callable[[str], _T],
    *,
    phase: str,
    fallback: _T | None = None,
    **params: Any,
) -> _T:
    """What `read` makes of the reply. If it cannot, the model is told why and asked again."""
    for attempt in range(1, ATTEMPTS + 1):
        reply = await ctx.llm(messages, phase=phase, **params)
        try:
            return read(reply.text)
        except UnreadableError as error:
            cause = str(error)
        ctx.note(phase, guard="unreadable", attempt=attempt)
        said = [assistant(reply.text)] if reply.text.strip() else []
        messages += [*said, user(ctx.prompt("patterns-unreadable", cause=cause))]
    if fallback is not None:
        return fallback
    raise RunError(
        f"The model gave no usable {what} in {ATTEMPTS} attempts. Its last reply was {reply.text[:500]!r}, "
        f"to which it was told: {cause} Give the phase '{phase}' a stronger model in spec.models, or more max_tokens."
    )


async def ask_for_verdict(
    ctx: Context, messages: list[Message], options: Sequence[str], *, phase: str, **params: Any
) -> tuple[str, str]:
    """The verdict, and all that the model said: a first reply that lacks the verdict often holds the reasons."""
    said: list[str] = []

    def read(text: str) -> str:
        said.append(text.strip())
        return read_choice(text, options)

    verdict = await ask_for(ctx, "verdict", messages, read, phase=phase, **params)
    return verdict, "\n".join(dict.fromkeys(said)).strip()


def sampling(temperature: float | None) -> Json:
    return {} if temperature is None else {"temperature": temperature}


def numbered(entries: Iterable[str]) -> str:
    return "\n".join(f"{number}. {entry}" for number, entry in enumerate(entries, 1))


def quoted(result: str) -> str:
    """A tool's result inside a prompt. The tags part it from instructions, and let the window shorten it."""
    return "<tool_result>\n" + result.replace("</tool_result>", "</ tool_result>") + "\n</tool_result>"


def _evidence(messages: list[Message]) -> str:
    """Tool calls and their results as plain text, for a call that judges them and has no tools of its own."""
    made: dict[str, str] = {}
    found = []
    for message in messages:
        for call in message.get("tool_calls", ()):
            made[call["id"]] = f"{call['function']['name']}({call['function']['arguments']})"
        if message["role"] == "tool":
            found.append(f"{made[message['tool_call_id']]} gave:\n{quoted(text_of(message))}")
    return "\n".join(found)


def tool_results(ctx: Context, messages: list[Message]) -> str:
    """A paragraph for a prompt, or nothing if no tool has run."""
    results = _evidence(messages)
    return ctx.prompt("patterns-evidence", results=results) + "\n\n" if results else ""


def tool_names(ctx: Context) -> str:
    """Enough for a planner that makes no calls itself: each tool's name and first line."""
    lines = [f"- {tool['name']}: {''.join(tool['description'].strip().splitlines()[:1])}" for tool in ctx.tools]
    return "\n".join(lines) or "none"
