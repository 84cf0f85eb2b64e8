"""The request and response bodies. Their class names and docstrings are published in the OpenAPI document."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from mas_runtime import SetupError
from mas_runtime.core.effects import Decision
from mas_runtime.core.messages import Json, Message, checked_history
from mas_runtime.core.problems import suggest
from mas_runtime.core.threads import in_thread
from mas_runtime.server.errors import invalid
from mas_runtime.server.request_keys import MAX_KEY_CHARS

MAX_NAME, MAX_REASON, MAX_FILES = 200, 2000, 20
APPROVAL_DECISIONS: tuple[Decision, ...] = ("approve", "always", "deny", "retry", "skip")
_T = TypeVar("_T")
Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME)]
# Bounded, since the text metrics run on the event loop.
_ScoredText = Annotated[str, Field(max_length=100_000)]
Many = Annotated[list[_T], Field(fail_fast=True)]
"""A list whose validation stops at the first error: an error for each of a million entries would take gigabytes."""


class StrictModel(BaseModel):
    """A request body that coerces no types, and refuses an unknown field with a suggestion."""

    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _only_known_fields(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, dict) else ():
            if key not in known:
                raise ValueError(f"unknown field {key[:80]!a}. {suggest(key[:80], known)}")
        return given


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class Image(BaseModel):
    # Some model servers would read a file: URL from their own disk.
    url: Annotated[str, Field(pattern=r"^(data:image/|https://)")]
    detail: str | None = None


class ImagePart(BaseModel):
    type: Literal["image_url"]
    image_url: Image


class File(BaseModel):
    """An inline file. `file_id` is not accepted, since it would name one of the operator's files at the provider."""

    filename: str = "file"
    file_data: Annotated[str, Field(pattern=r"^data:")]


class FilePart(BaseModel):
    type: Literal["file"]
    file: File


class Function(BaseModel):
    name: str
    arguments: str


class ChatToolCall(BaseModel):
    __qualname__ = "ToolCall"  # Its name in the OpenAPI document, on which generated clients depend.
    model_config = ConfigDict(title=__qualname__)

    id: str
    type: Literal["function"] = "function"
    function: Function


class ChatMessage(BaseModel):
    """A message, as in the Chat Completions API."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | Many[Annotated[TextPart | ImagePart | FilePart, Field(discriminator="type")]] | None = None
    tool_calls: Many[ChatToolCall] | None = None
    tool_call_id: str | None = None
    refusal: str | None = Field(None, exclude=True)


class Attachment(StrictModel):
    name: Name
    data: str
    """The file's bytes in base64: text, a PDF or an image."""


class AskBody(StrictModel):
    query: Annotated[str, Field(min_length=1, examples=["What is 17 times 23?"])]
    """Up to 2000 characters, unless the server was given another limit."""
    agent_type: Name | None = None
    """A pattern from `/v1/models`. By default, the manifest's."""
    model: Name | None = None
    """A model from `/v1/models`. By default, the manifest's."""
    max_iterations: Annotated[int, Field(ge=1, le=20)] | None = None
    """Model calls. It can lower the manifest's `max_steps`, and never raises it."""
    stream: bool = False
    background: bool = False
    """The turn goes on without its client. Unless it is streamed, the reply is 202 and comes at once."""
    session: Name | None = None
    """Starts or continues a stored conversation."""
    user: Name | None = None
    """Whose memories and sessions to use. It is trusted as given, unless `--jwks` has the token say that."""
    history: Many[ChatMessage] | None = None
    """Takes the place of the earlier turns."""
    attachments: Many[Attachment] = Field(default_factory=list, max_length=MAX_FILES)


class CancelBody(StrictModel):
    user: Name | None = None


class ResumeBody(CancelBody):
    stream: bool = False
    background: bool = False
    """As for `/v1/ask`."""


class DecisionBody(ResumeBody):
    decision: Decision
    reason: Annotated[str, Field(max_length=MAX_REASON)] = ""
    """With `deny`, the model is told."""
    text: str | None = None
    """With `answer`, the user's answer to a tool's question. It has the same limit as a query."""
    only: Annotated[str, Field(max_length=MAX_REASON)] | None = None
    """The `id` of one question in `pending`. The others go on waiting."""

    @model_validator(mode="after")
    def _text_goes_with_answer(self) -> DecisionBody:
        if (self.decision == "answer") != (self.text is not None):
            raise ValueError("the decision 'answer' needs `text`, and no other decision takes it")
        return self


class ApprovalBody(DecisionBody):
    approval_id: Name
    """As the suspended reply or the session gave it."""


class CitedSource(BaseModel):
    __qualname__ = "Source"  # Its name in the OpenAPI document.
    model_config = ConfigDict(title=__qualname__)

    title: str = ""
    url: str
    n: int | None = None


class EvaluateBody(StrictModel):
    query: Annotated[_ScoredText, Field(min_length=1)]
    answer: _ScoredText
    sources: list[CitedSource] = Field(default_factory=list, max_length=200)
    ground_truth: Annotated[str, Field(max_length=10_000)] | None = None
    judge: bool = True
    """Whether the agent's model scores it too. The text metrics alone cost nothing."""


class TurnReply(BaseModel):
    __qualname__ = "Reply"  # Its name in the OpenAPI document.
    model_config = ConfigDict(title=__qualname__, use_attribute_docstrings=True)

    request_id: str
    query: str
    status: str
    """`ok`, or `suspended` while a person has yet to answer what is `pending`, or `running` in the background."""
    session: str | None
    """Give it with the next query to go on. Null if nothing was stored."""
    answer: str
    output: Any
    """With `output_schema`, the answer as a value."""
    sources: list[CitedSource]
    agent_type: str
    iterations: int
    tools_called: list[str]
    model: str
    cached: bool
    pending: list[Json]
    approval_id: str | None
    metadata: Json


class Cause(BaseModel):
    message: str
    type: str
    code: str
    param: None


class SessionReply(TurnReply):
    """The latest turn, whose `status` may also be `running`, `interrupted`, `failed` or `stopped`."""

    model_config = ConfigDict(title="SessionReply")

    messages: list[ChatMessage]
    error: Cause | None = None
    """Why the turn failed, was stopped or was interrupted."""


class Failure(BaseModel):
    error: Cause
    request_id: str
    session: str | None = None


ERROR_RESPONSES: dict[int | str, Json] = {
    "4XX": {"model": Failure, "description": "The request was refused, or a limit or a policy stopped the turn."},
    "5XX": {"model": Failure, "description": "The run failed, or the server is busy."},
}
TAKES_KEY: Json = {
    "parameters": [
        {
            "name": "Idempotency-Key",
            "in": "header",
            "description": "A request that is repeated with its key joins the first one's turn.",
            "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY_CHARS},
        }
    ]
}
STREAMS: Json = {"content": {"text/event-stream": {}}}


def describe_errors(errors: Sequence[Any]) -> str:
    """Pydantic's validation errors as one line, which quotes none of the submitted values."""
    lines = []
    for error in errors[:10]:
        place = ".".join(
            str(step)[:40] for step in error["loc"] if step not in ("body", "str") and "[" not in str(step)
        )
        cause = error["msg"].removeprefix("Value error, ").rstrip(".")
        if error["type"] == "json_invalid":
            place, cause = "", f"the body is not JSON: {error['ctx']['error']} at character {place}"
        elif not place and error["type"] != "value_error":
            cause = "the body must be a JSON object, sent with `Content-Type: application/json`"
        lines.append(f"{place}: " * bool(place) + cause + "." * (not cause.endswith("?")))
    return " ".join(lines)


def encodable(text: str) -> str:
    """Replaces lone surrogates, which the MCP and A2A SDKs refuse."""
    return text.encode("utf-8", "replace").decode()


def as_history(messages: Sequence[ChatMessage]) -> list[Message]:
    try:
        return checked_history([each.model_dump(exclude_none=True) for each in messages])
    except SetupError as error:
        raise invalid(error) from None


def decoded(attachment: Attachment) -> tuple[str, bytes]:
    """An attachment's name and bytes."""
    try:
        return attachment.name, base64.b64decode("".join(attachment.data.split()), validate=True)
    except ValueError:
        raise invalid(f"the data of the attachment {attachment.name!r} is not base64.") from None


async def as_parts(files: Sequence[tuple[str, bytes]]) -> list[Json]:
    """Converts uploaded files, given as names and bytes, to the content parts of a message."""
    if not files:
        return []
    if len(files) > MAX_FILES:
        raise invalid(f"{len(files)} files are over the limit of {MAX_FILES}. Send fewer at a time.")
    from mas_runtime.documents.attachments import read_attachment

    try:
        return await in_thread(lambda: [part for each in files for part in read_attachment(each)])
    except SetupError as error:
        raise invalid(error) from None
