"""The interface between the kernel and tools, and the names that tool authors import."""

from __future__ import annotations

import fnmatch
import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired, Protocol, TypedDict, TypeVar, get_args, overload

from mas_runtime.core.messages import Json, ResultImage

ToolEffect = Literal["read", "idempotent", "write"]
ToolStatus = Literal["ok", "error", "denied"]
EFFECT_PREFIX = "effect:"
"""In a rule, `effect:write` stands for every tool with that effect."""
DEFAULT_TIMEOUT_S = 30.0
MAX_OFFERED_TOOLS = 128
"""OpenAI refuses a request with more."""
PAUSED = "The call has paused to ask the user."
_Function = TypeVar("_Function", bound=Callable[..., Any])


class ToolSpec(TypedDict):
    """What the kernel knows of a tool: its schema, its effect and its names."""

    name: str
    description: str
    parameters: Json
    effect: ToolEffect
    timeout: float
    aliases: list[str]
    """Its other names, such as the one in the manifest. Rules that use them bind the tool too."""
    hidden: NotRequired[bool]
    """Kept out of the prompt until another tool's result reveals it."""


def is_from_mcp(spec: ToolSpec) -> bool:
    return any(alias.startswith("mcp:") for alias in spec["aliases"])


class Source(TypedDict):
    title: str
    url: str


def source_key(source: Source) -> str:
    """What tells one source from another: its URL, or its title if it has none."""
    return source["url"] or source["title"]


class Ask(TypedDict):
    """A tool's question for the user. The other fields are those of a `Question`."""

    by: str
    """`ask_user`, or `mcp:SERVER`."""
    text: str
    options: NotRequired[list[str]]
    schema: NotRequired[Json]


class UserReply(TypedDict):
    to: str
    """The digest of the `Ask`."""
    value: NotRequired[str | bool | Json]
    declined: NotRequired[str]
    """The reason, if the user would not answer."""


class ToolInput(TypedDict):
    replies: list[UserReply]
    """All that the user has answered during this call, oldest first."""
    continuation: NotRequired[Json]
    """As the tool gave it when it paused. Without it, the call starts from the beginning."""


@dataclass(frozen=True, slots=True)
class NeedsAnswer:
    """A bundled Python tool returns this to pause. It is then called again, and finds the reply with `user_input`."""

    ask: Ask


def source_label(source: Source, number: int | None = None) -> str:
    """The line ahead of a source's text in a result. A tool leaves out the number, and the gate fills it in."""
    return f"[{number or '#'}] {source['title']}\n"


class ToolResult(TypedDict):
    status: ToolStatus
    content: str
    sources: NotRequired[list[Source]]
    reveals: NotRequired[list[str]]
    images: NotRequired[list[ResultImage]]
    uncut: NotRequired[Json]
    """If `content` was cut: the `id` and the `text` for `read_result`."""
    asks: NotRequired[list[Ask]]
    """The call has paused for these questions. See kernel/tool_questions.py, also for the next two fields."""
    continuation: NotRequired[Json]
    cannot_continue: NotRequired[bool]
    timed_out: NotRequired[bool]
    no_reply: NotRequired[bool]
    """The call was sent, but its outcome never came back, as when a tool server dies."""
    cached: NotRequired[bool]
    untrusted: NotRequired[list[str]]
    """The mark that the content had when it was stored or delegated. See core/marks.py."""


@dataclass(frozen=True, slots=True)
class ToolContext:
    """Given to a tool that has a parameter of this type. The model never sees that parameter."""

    agent: str
    session: str
    user: str | None
    env: Mapping[str, str] = field(repr=False)
    """The environment, with the `.env` files behind it. It holds secrets, so a printed context leaves it out."""


@dataclass(frozen=True, slots=True)
class AnsweredContext(ToolContext):
    """The context of a call that has paused for the user. Only the runtime's own tools can pause."""

    input: ToolInput = field(repr=False, kw_only=True)


def user_input(context: ToolContext) -> ToolInput | None:
    """What the user has answered during this call, if anything."""
    return context.input if isinstance(context, AnsweredContext) else None


@dataclass(frozen=True, slots=True)
class Cited:
    """Return this from a tool to name the sources of `value`. They become the turn's numbered citations."""

    value: object
    sources: Sequence[Mapping[str, object] | str]


class Tool(Protocol):
    """A tool that is ready to run. Arguments are checked, and the time-out is kept, by the caller."""

    @property
    def spec(self) -> ToolSpec: ...

    async def call(self, arguments: Json, context: ToolContext) -> ToolResult:
        """Any exception goes back to the model as the call's result."""


@overload
def tool(function: _Function, /) -> _Function: ...
@overload
def tool(*, effect: ToolEffect = ..., timeout: float = ...) -> Callable[[_Function], _Function]: ...
def tool(
    function: _Function | None = None, /, *, effect: ToolEffect = "write", timeout: float = DEFAULT_TIMEOUT_S
) -> _Function | Callable[[_Function], _Function]:
    """Say what a tool does to the world, and how many seconds it may take.

    `read` changes nothing. `idempotent` is safe to run twice. `write` is not: such calls run one at a time, and one
    that a crash interrupted is never repeated unless a person says so.
    """
    if effect not in get_args(ToolEffect):
        raise ValueError(f"effect must be 'read', 'idempotent' or 'write', not {effect!r}")
    if not isinstance(timeout, int | float) or not timeout > 0:
        raise ValueError(f"timeout must be a number of seconds above 0, not {timeout!r}")

    def mark(target: _Function) -> _Function:
        target.__dict__["__mas_tool__"] = {"effect": effect, "timeout": timeout}
        return target

    return mark if function is None else mark(function)


def normalize_name(name: str) -> str:
    """The form in which names are compared: `-` equals `_`."""
    return name.replace("-", "_")


def any_name_matches(names: Iterable[str], globs: Sequence[str]) -> bool:
    """Whether a glob matches one of the names. Only a glob that starts with `effect:` matches `effect:write`."""
    return any(
        _compiled(glob).match(normalize_name(name))
        for name in names
        for glob in globs
        if glob.startswith(EFFECT_PREFIX) or not name.startswith(EFFECT_PREFIX)
    )


@functools.lru_cache(maxsize=1024)
def _compiled(glob: str) -> re.Pattern[str]:
    """The glob as a regular expression in which `-` equals `_`, except in a range such as `[0-9]`."""
    parts = re.split(r"(\[[^\[\]]+\])", glob)
    parts[::2] = map(normalize_name, parts[::2])
    parts[1::2] = [re.sub(r"(?<=[\[!])-|-(?=\])", "_", each) for each in parts[1::2]]
    return re.compile(fnmatch.translate("".join(parts)))
