"""Effects are all that the kernel asks of the outside world: a model call, a tool call, a question, a memory lookup.

An `Executor` carries them out: in this process, from a recording, or on Temporal.
"""

from __future__ import annotations

import asyncio
import re
from typing import Literal, NamedTuple, NotRequired, Protocol, TypedDict

from mas_runtime.core.messages import Json

EffectKind = Literal["llm", "tool", "list_tools", "ask", "recall", "remember", "provide"]
QuestionTopic = Literal[
    "tool_call", "tool_result", "interrupted_write", "model_output", "budget", "pattern", "question"
]
Decision = Literal["approve", "always", "deny", "retry", "skip", "answer"]


class Effect(NamedTuple):
    """One request from the kernel to an `Executor`."""

    id: str
    """A path such as `turn2/4.1/2`: the same on every run of a turn, however its branches interleave."""
    kind: EffectKind
    agent: str
    """The agent's key in the Plan."""
    request: Json


def path_order(effect_id: str) -> list[tuple[int, int, str]]:
    """A sort key for effect ids: named steps such as a recall, then numbered ones, then the hand-off and output."""
    return [
        (1, int(part), "") if part.isdecimal() else (2 if part in ("handoff", "output") else 0, 0, part)
        for part in re.split(r"[/.!]", effect_id)
    ] + ([] if "!" in effect_id else [(3, 0, "")])


class Question(TypedDict):
    """What a person is asked to decide, or with `about: question`, what a tool asks the user."""

    id: str
    about: QuestionTopic
    agent: str
    rule: str
    """The setting or policy that asks."""
    reason: str
    digest: str
    """A digest of what is shown, so that an answer cannot be applied to another call."""
    tool: NotRequired[str]
    args: NotRequired[Json]
    text: NotRequired[str]
    """The result or output under review, or the tool's question."""
    options: NotRequired[list[str]]
    schema: NotRequired[Json]
    """The form to fill in, as a flat JSON Schema."""
    diff: NotRequired[str]
    """For a call of `edit_file` or `write_file`: all that its arguments change, as the lines of a diff."""


class Answer(TypedDict):
    """`decisions_for` says which decisions a question takes. `answer` comes with `text`."""

    decision: Decision
    reason: NotRequired[str]
    text: NotRequired[str]
    approver: NotRequired[str]
    """Who decided, if that is known."""


def decisions_for(question: Question) -> tuple[Decision, ...]:
    """The decisions with which this question can be answered."""
    if question["about"] == "question":
        return ("answer", "deny")
    return ("retry", "skip") if question["about"] == "interrupted_write" else ("approve", "always", "deny")


class Suspension(BaseException):
    """Ends a run because nobody is there to answer. As a BaseException, it passes a pattern's `except Exception`."""

    def __init__(self, questions: list[Question]) -> None:
        super().__init__(questions)
        self.questions = questions


class InterruptedWriteError(Exception):
    """A write is in doubt: its Temporal worker died, or it paused and cannot continue. The turn itself goes on."""


class CancelledAfterWrite(asyncio.CancelledError):
    """The turn was cancelled during a write, and the executor let it finish. Record `result`, then stop."""

    def __init__(self, result: Json) -> None:
        super().__init__()
        self.result = result


class Executor(Protocol):
    async def execute(self, effect: Effect) -> Json:
        """`llm` gives a ModelReply, `tool` a ToolResult, and `ask` an Answer or a Suspension.

        `recall` gives `memories`, `remember` a `count`, and `provide` a `text`.
        `list_tools` gives `tools` if the agent's MCP tools differ from the digest `known`, and otherwise nothing.
        """

    def now(self) -> float:
        """Seconds on a clock that only goes forward."""
