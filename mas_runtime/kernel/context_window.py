"""Fits a conversation into the context window. A tool call and its results are kept or dropped together."""

from __future__ import annotations

import re

from mas_runtime.core.messages import Message, estimate_tokens, text_of, user

_CUT = "\n[Cut to fit the context window.]"
_SHORTEST_RESULT = 200
# Patterns quote a tool's result in their own prompts between these tags.
_QUOTED = re.compile(r"(?<=<tool_result>\n)(?:(?!<tool_result>\n).)*?(?=\n</tool_result>)", re.S)


def fit_messages(messages: list[Message], budget: int, turn_opening: Message | None) -> list[Message]:
    """Drop earlier turns, then this turn's earlier tool exchanges, and last of all shorten the latest results.

    System messages and this turn's user messages always stay, so the outcome can still be over budget.
    """
    excess = sum(map(estimate_tokens, messages)) - budget
    if excess <= 0:
        return messages
    dropped: set[int] = set()
    for group in _droppable(messages, turn_opening):
        if excess <= 0:
            break
        dropped.update(group)
        excess -= sum(estimate_tokens(messages[at]) for at in group)
    kept = [message for at, message in enumerate(messages) if at not in dropped]
    return _shorten_results(kept, excess) if excess > 0 else kept


def _droppable(messages: list[Message], turn_opening: Message | None) -> list[list[int]]:
    """Groups of positions that can be dropped, oldest first. The latest tool exchange is never among them."""
    users = [at for at, message in enumerate(messages) if message["role"] == "user"]
    start = next((at for at in users if messages[at] is turn_opening), users[-1] if users else 0)
    earlier_turns: list[list[int]] = []
    exchanges: list[list[int]] = []
    for at, message in enumerate(messages):
        role = message["role"]
        if at < start and role != "system":
            if role == "user" or not earlier_turns:
                earlier_turns.append([])
            earlier_turns[-1].append(at)
        elif at > start and message.get("tool_calls"):
            exchanges.append([at])
        elif at > start and role == "tool" and exchanges:
            exchanges[-1].append(at)
    return earlier_turns + exchanges[:-1]


def _shorten_results(messages: list[Message], excess: int) -> list[Message]:
    """Cuts every tool result by the same share, to save about `excess` tokens."""
    quoted = [each for message in messages if message["role"] == "user" for each in _QUOTED.findall(text_of(message))]
    total = sum(estimate_tokens(message) for message in messages if message["role"] == "tool")
    total += sum(estimate_tokens(user(each)) for each in quoted)
    share = max(0.0, 1 - excess / total) if total else 1.0

    def cut(text: str) -> str:
        length = max(_SHORTEST_RESULT, int(len(text) * share) - 2 * len(_CUT))
        return text[:length] + _CUT if len(text) > length else text

    def cut_quoted(text: str) -> str:
        return _QUOTED.sub(lambda found: cut(found[0]), text)

    def shortened(message: Message) -> Message:
        content = message["content"] or ""
        if message["role"] == "tool":
            return message | {"content": cut(text_of(message))}
        if message["role"] != "user" or not quoted:
            return message
        if isinstance(content, str):
            return user(cut_quoted(content))
        return user([part | {"text": cut_quoted(part["text"])} if "text" in part else part for part in content])

    return list(map(shortened, messages))
