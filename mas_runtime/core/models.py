"""The interface to language models. Requests and replies are plain JSON, so they can be stored and sent to workers."""

from __future__ import annotations

from typing import Literal, NotRequired, Protocol, TypedDict

from mas_runtime.core.messages import Json, Message

ToolCalling = Literal["auto", "native", "text"]
# `in` includes the tokens read from the provider's cache (`cached`) and written to it (`cache_write`, of which
# `cache_write_long` are kept for an hour or more). `out` includes `reasoning`.
Tokens = TypedDict(
    "Tokens",
    {
        "in": int,
        "out": int,
        "cached": NotRequired[int],
        "cache_write": NotRequired[int],
        "cache_write_long": NotRequired[int],
        "reasoning": NotRequired[int],
    },
)


class ModelRequest(TypedDict):
    """One call to a model, in the shape of the Chat Completions API."""

    model: str
    """The name in the manifest; empty for infra's default. The client maps it to the wire name."""
    messages: list[Message]
    tools: list[Json]
    """Entries of the Chat Completions `tools` array."""
    params: Json
    """`temperature`, `max_tokens`, `response_format` and whatever else goes to the provider. Only what is set."""
    tool_calling: ToolCalling
    fallback: NotRequired[list[str]]
    """The models to try, in order, if `model` is unavailable."""


class ModelReply(TypedDict):
    """A model's complete reply, with its usage and cost."""

    message: Message
    """Ready to append to the history: `content` has no reasoning, call ids are distinct, and arguments are text."""
    model: str
    """The model's name as it was sent to the provider."""
    finish: str
    tokens: Tokens
    cost_usd: float | None
    """None when the model has no known price."""
    reasoning: NotRequired[str]
    text_protocol: NotRequired[bool]
    """True when the tool calls were parsed from Thought/Action text."""
    malformed: NotRequired[str]
    """Why the Thought/Action text could not be parsed, worded as feedback for the model."""


class CallObserver(Protocol):
    """Receives a model call's streamed text, retries and warnings."""

    @property
    def streaming(self) -> bool:
        """Whether to request a stream and report its text as it comes."""

    def text(self, delta: str) -> None:
        """Receives the next piece of the answer. Reasoning is never passed here."""

    def retrying(self, attempt: int, cause: str, wait_s: float) -> None:
        """Reports that an attempt failed and will be retried. Discard the text streamed so far."""

    def warn(self, message: str) -> None: ...


class Model(Protocol):
    """A client for the models of one endpoint."""

    async def complete(self, request: ModelRequest, observer: CallObserver) -> ModelReply:
        """Calls the model; safe to use concurrently. Raises RunError or SetupError, and leaves `request` unchanged."""

    async def takes_tools(self, model: str, observer: CallObserver) -> bool:
        """False for a model that is known to have no function calling, and so needs the text protocol."""

    async def aclose(self) -> None: ...
