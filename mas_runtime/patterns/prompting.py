"""Helpers with which patterns build their prompts, and ask again for a reply that cannot be parsed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from mas_runtime.core.errors import RunError
from mas_runtime.core.messages import Json, Message, assistant, text_of, user
from mas_runtime.kernel.context import Context
from mas_runtime.patterns.parsing import ParseError, parse_choice

_T = TypeVar("_T")
ATTEMPTS = 3


def with_prompt(ctx: Context, prompt: str, task: str, **values: object) -> list[Message]:
    """The conversation, with the named prompt as the user's message. If it has no `{task}`, the task goes first."""
    text = ctx.prompt(prompt, task=task, **values)
    return ctx.conversation(text if "{task}" in ctx.prompt(prompt) else f"{task}\n\n{text}")


async def ask_and_parse(
    ctx: Context,
    what: str,
    messages: list[Message],
    read: Callable[[str], _T],
    *,
    phase: str,
    fallback: _T | None = None,
    **params: Any,
) -> _T:
    """Asks the model, and parses its reply with `read`. On a ParseError, the model is told why and asked again."""
    for attempt in range(1, ATTEMPTS + 1):
        reply = await ctx.llm(messages, phase=phase, **params)
        try:
            return read(reply.text)
        except ParseError as error:
            cause = str(error)
        ctx.note(phase, guard="unreadable", attempt=attempt)
        replies = [assistant(reply.text)] if reply.text.strip() else []
        messages += [*replies, user(ctx.prompt("patterns-unreadable", cause=cause))]
    if fallback is not None:
        return fallback
    raise RunError(
        f"The model gave no usable {what} in {ATTEMPTS} attempts. Its last reply was {reply.text[:500]!r}, "
        f"to which it was told: {cause} Give the phase '{phase}' a stronger model in spec.models, or more max_tokens."
    )


async def ask_for_verdict(
    ctx: Context, messages: list[Message], options: Sequence[str], *, phase: str, **params: Any
) -> tuple[str, str]:
    """Returns the verdict and the text of every attempt, since one that lacks the verdict often holds the reasons."""
    replies: list[str] = []

    def read(text: str) -> str:
        replies.append(text.strip())
        return parse_choice(text, options)

    verdict = await ask_and_parse(ctx, "verdict", messages, read, phase=phase, **params)
    return verdict, "\n".join(dict.fromkeys(replies)).strip()


def sampling_params(temperature: float | None) -> Json:
    return {} if temperature is None else {"temperature": temperature}


def numbered(entries: Iterable[str]) -> str:
    return "\n".join(f"{number}. {entry}" for number, entry in enumerate(entries, 1))


def quote_result(result: str) -> str:
    """Wraps a tool's result for use in a prompt. The tags set it apart from instructions, and allow shortening it."""
    return "<tool_result>\n" + result.replace("</tool_result>", "</ tool_result>") + "\n</tool_result>"


def _evidence(messages: list[Message]) -> str:
    """Tool calls and their results as plain text, for a call that judges them and has no tools of its own."""
    made: dict[str, str] = {}
    found = []
    for message in messages:
        for call in message.get("tool_calls", ()):
            made[call["id"]] = f"{call['function']['name']}({call['function']['arguments']})"
        if message["role"] == "tool":
            found.append(f"{made[message['tool_call_id']]} gave:\n{quote_result(text_of(message))}")
    return "\n".join(found)


def tool_results(ctx: Context, messages: list[Message]) -> str:
    """The tool calls in `messages` and their results, as a paragraph for a prompt. Empty if no tool has run."""
    results = _evidence(messages)
    return ctx.prompt("patterns-evidence", results=results) + "\n\n" if results else ""


def tool_names(ctx: Context) -> str:
    """Each tool's name and the first line of its description, for a planner that makes no calls itself."""
    lines = [f"- {tool['name']}: {''.join(tool['description'].strip().splitlines()[:1])}" for tool in ctx.tools]
    return "\n".join(lines) or "none"
