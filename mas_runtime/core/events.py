"""A type for each event. They are flat JSON objects, told apart by `event`; docs/events.md describes them for users.

To narrow an `Event`, compare `event["event"]` itself, in an `if` or a `match`. The type checker loses track of a copy
in a variable. Fields marked "journal only" are needed to resume, and are left out of every other view.
"""

from typing import Literal, NotRequired, TypedDict, final

from mas_runtime.core.effects import Question, QuestionTopic
from mas_runtime.core.messages import Json, Message, ResultImage
from mas_runtime.core.models import Tokens
from mas_runtime.core.tools import Ask, ToolEffect, ToolStatus, UserReply

EVENT_FORMAT = 1
RESETS_STREAMED_TEXT = ("llm_call_start", "llm_retry", "model_fallback", "tool_call_start", "approval_request")
"""After one of these events, the text that was streamed so far is not part of the answer."""

TurnStatus = Literal["ok", "suspended", "stopped", "failed", "interrupted"]


class Envelope(TypedDict, total=False):
    """The fields that all events share. Whoever makes an event may leave them out: they are filled in on the way."""

    v: int
    timestamp: str
    agent: str
    session: str
    trace_id: str
    seq: int
    id: str
    """The id of the effect that it belongs to, such as `turn1/2.1/1`. Events outside a turn have none."""
    relayed: bool
    """Journal only: it came from a Temporal workflow."""


class PatternState(TypedDict):
    pattern: str
    iteration: int
    phase: str


class StepFields(TypedDict, total=False):
    """What a pattern's `Context` adds to the end event of a model call or a tool call."""

    dp_state: PatternState
    kept: bool
    """The call is part of the conversation that later turns remember."""
    call_id: str
    """The model's own id for a tool call."""
    held: bool
    """Governance has yet to review the message or result. What it lets through comes in a `Review` with the same id."""


class Citation(TypedDict):
    n: int
    title: str
    url: str


@final
class SessionStart(Envelope):
    event: Literal["session_start"]


@final
class SessionReset(Envelope):
    event: Literal["session_reset"]


@final
class SessionEnd(Envelope):
    event: Literal["session_end"]
    total_tokens: int


@final
class TurnStart(Envelope):
    """`folder`, `plan`, `attachments`, `history` and those from `layout` on are journal only."""

    event: Literal["turn_start"]
    turn: int
    query: str
    plan_digest: str
    user: NotRequired[str]
    traceparent: NotRequired[str]
    folder: NotRequired[str]
    plan: NotRequired[Json]
    """Left out if the journal already holds this Plan."""
    forked_writes: NotRequired[list[str]]
    """Journal only: the writes that a fork's original made after the step at which it was forked."""
    attachments: NotRequired[list[Json]]
    history: NotRequired[list[Message]]
    layout: NotRequired[int]
    """How the turn's requests are arranged: see `kernel/layouts.py`."""
    keeps_marks: NotRequired[bool]
    """The turn marks untrusted text. Without this, what it read is unknown."""
    pools: NotRequired[dict[str, dict[str, str]]]
    """The values that the caller adds to each team's shared pool."""
    member_memories: NotRequired[dict[str, list[Json]]]
    """The entries with which the caller replaces these members' memories."""
    origin: NotRequired[Json]
    """Journal only: what a server needs to recognise the request that began the turn."""


@final
class TurnResume(Envelope):
    event: Literal["turn_resume"]
    turn: int
    traceparent: NotRequired[str]
    require: NotRequired[Json]
    """Journal only: what today's `require` blocks demand, by the agent's key."""
    origin: NotRequired[Json]
    """Journal only: as in `TurnStart`."""


@final
class TurnEnd(Envelope):
    event: Literal["turn_end"]
    turn: int
    status: TurnStatus
    answer: str
    usage: Json
    duration_ms: int
    error: NotRequired[str]
    error_type: NotRequired[str]
    pending: NotRequired[list[Question]]
    refused: NotRequired[bool]
    """Journal only: the provider refused what the last request held, so later turns must not send that again."""
    partial_answer: NotRequired[str]
    """Journal only: the text that had been streamed to the user when the turn was interrupted."""
    cancelled: NotRequired[bool]
    """Journal only: the turn was interrupted on request, so a server must not resume it by itself."""


@final
class LlmCallStart(Envelope):
    event: Literal["llm_call_start"]
    model: str
    messages: int
    dp_state: PatternState
    request: NotRequired[Json]
    """Journal only: what was sent, as kernel/requests.py stores it."""
    untrusted: NotRequired[list[str]]
    """Where the untrusted text in the request came in. On other events, the same for their own text."""


@final
class LlmCallEnd(Envelope, StepFields):
    """If `status` is ok, it has the fields of a `ModelReply`."""

    event: Literal["llm_call_end"]
    status: Literal["ok", "error"]
    model: str
    tokens: Tokens
    duration_ms: int
    message: NotRequired[Message]
    finish: NotRequired[str]
    cost_usd: NotRequired[float | None]
    reasoning: NotRequired[str]
    text_protocol: NotRequired[bool]
    malformed: NotRequired[str]
    error: NotRequired[str]
    cached: NotRequired[bool]


@final
class LlmRetry(Envelope):
    event: Literal["llm_retry"]
    attempt: int
    error: str
    wait_s: float


_FromTo = TypedDict("_FromTo", {"from": str, "to": str})


@final
class ModelFallback(Envelope, _FromTo):
    event: Literal["model_fallback"]
    cause: str


@final
class ToolCallStart(Envelope):
    event: Literal["tool_call_start"]
    tool: str
    args: Json
    dp_state: PatternState
    effect: NotRequired[ToolEffect]
    """Set only if the call passed the gate and really starts. A write with such a start and no end is in doubt."""


@final
class ToolCallPause(Envelope):
    """The tool waits for the user to answer. `asks` and `continuation` are journal only."""

    event: Literal["tool_call_pause"]
    tool: str
    asks: list[Ask]
    continuation: Json


@final
class ToolCallResume(Envelope):
    """A paused call goes on. `replies` is journal only."""

    event: Literal["tool_call_resume"]
    tool: str
    replies: list[UserReply]


@final
class ToolCallEnd(Envelope, StepFields):
    """`images`, `uncut`, `doubt`, `pool` and `redo` are journal only."""

    event: Literal["tool_call_end"]
    tool: str
    status: ToolStatus
    result: str
    duration_ms: int
    ran: NotRequired[bool]
    sources: NotRequired[list[Citation]]
    reveals: NotRequired[list[str]]
    images: NotRequired[list[ResultImage]]
    uncut: NotRequired[Json]
    cached: NotRequired[bool]
    timed_out: NotRequired[bool]
    no_reply: NotRequired[bool]
    untrusted: NotRequired[list[str]]
    doubt: NotRequired[str]
    """Set for a write that may or may not have taken effect."""
    pool: NotRequired[Json]
    """What `shared_write` stored: the `team`, `key` and `value`, and the value's mark as `untrusted`."""
    redo: NotRequired[Json]
    """How to repeat this write to an in-process memory in another process."""


@final
class ToolsChanged(Envelope):
    """An agent's MCP tools differ from those that the process started with, or that the task last had."""

    event: Literal["tools_changed"]
    added: list[str]
    removed: list[str]
    changed: list[str]


@final
class Review(Envelope):
    """What governance made of a held reply (`message` or `rejected`) or a held tool result (the other fields)."""

    event: Literal["review"]
    message: NotRequired[Message]
    rejected: NotRequired[str]
    tool: NotRequired[str]
    result: NotRequired[str]
    sources: NotRequired[list[Citation]]
    status: NotRequired[ToolStatus]
    untrusted: NotRequired[list[str]]


@final
class ApprovalRequest(Envelope):
    """A `Question`, as an event."""

    event: Literal["approval_request"]
    about: QuestionTopic
    rule: str
    reason: str
    digest: str
    tool: NotRequired[str]
    args: NotRequired[Json]
    text: NotRequired[str]
    options: NotRequired[list[str]]
    schema: NotRequired[Json]
    diff: NotRequired[str]


@final
class GovernanceDecision(Envelope):
    """`grant`, `settles` and `settles_for` are journal only."""

    event: Literal["governance_decision"]
    hook: str
    rule: str
    decision: str
    by: str
    approver: NotRequired[str]
    """The signed-in user who decided."""
    reason: NotRequired[str]
    text: NotRequired[str]
    """The user's answer to a tool's question."""
    tool: NotRequired[str]
    digest: NotRequired[str]
    wait_s: NotRequired[float]
    grant: NotRequired[str]
    """The key under which an answer of "always" is remembered."""
    settles: NotRequired[str]
    """What is decided for the rest of the turn, such as `blacklist/deploy`, in the scope at `settles_for`."""
    settles_for: NotRequired[str]


@final
class DelegationStart(Envelope):
    event: Literal["delegation_start"]
    member: str
    task: str


@final
class DelegationEnd(Envelope):
    event: Literal["delegation_end"]
    member: str
    status: ToolStatus
    result: str
    duration_ms: NotRequired[int]
    untrusted: NotRequired[list[str]]


@final
class MemoryRecall(Envelope):
    event: Literal["memory_recall"]
    memories: list[str]
    untrusted: NotRequired[list[str]]
    duration_ms: int
    cached: NotRequired[bool]


@final
class MemoryWrite(Envelope):
    event: Literal["memory_write"]
    count: int
    duration_ms: int
    redo: NotRequired[Json]
    """Journal only: as in `ToolCallEnd`."""


@final
class MemberMemoryWrite(Envelope):
    event: Literal["member_memory"]
    member: str
    entries: list[Json]
    limits: dict[str, int]
    """Journal only: how many `working` and `long_term` entries are kept."""


@final
class ContextProvided(Envelope):
    event: Literal["context_provided"]
    provider: str
    text: str
    untrusted: NotRequired[list[str]]
    duration_ms: int
    cached: NotRequired[bool]


@final
class Summary(Envelope):
    event: Literal["summary"]
    text: str
    count: int


@final
class Steer(Envelope):
    event: Literal["steer"]
    text: str
    kept: bool


@final
class PatternNote(Envelope):
    event: Literal["pattern_note"]
    details: Json
    dp_state: PatternState


@final
class WarningEvent(Envelope):
    event: Literal["warning"]
    message: str
    turn: NotRequired[int]
    request: NotRequired[Json]
    """Journal only: the shorter request that is sent after one that was too long."""
    lost: NotRequired[bool]
    """Journal only: Temporal lost the workflow run, so any write may have been among its last steps."""


@final
class TextDelta(Envelope):
    """A piece of a streamed answer. It goes to whoever is watching, and is never stored."""

    event: Literal["text_delta"]
    text: str


Event = (
    SessionStart
    | SessionReset
    | SessionEnd
    | TurnStart
    | TurnResume
    | TurnEnd
    | LlmCallStart
    | LlmCallEnd
    | LlmRetry
    | ModelFallback
    | ToolCallStart
    | ToolCallPause
    | ToolCallResume
    | ToolCallEnd
    | ToolsChanged
    | Review
    | ApprovalRequest
    | GovernanceDecision
    | DelegationStart
    | DelegationEnd
    | MemoryRecall
    | MemoryWrite
    | MemberMemoryWrite
    | ContextProvided
    | Summary
    | Steer
    | PatternNote
    | WarningEvent
    | TextDelta
)
