"""Puts the images of tool results where each wire format takes them.

A result's text has a note in place of each image. A model that is not sent the image just reads that note.
"""

from __future__ import annotations

from typing import Any, Literal

from mas_runtime.core.messages import Json, Message, text_of, user
from mas_runtime.llm.failures import AttemptError

MAX_IMAGES_SENT = 20
"""Only the latest are sent. With more in a request, Anthropic accepts only smaller ones."""
Placement = Literal["in_result", "after_results", "left_out"]
_CANNOT_SEE = (
    r"(not|n't) (support|accept)s? (\w+ )?(image|vision|multi.?modal)|that support image|only supported by certain"
    r"|unknown variant .image|not an? (multi.?modal|vision)|text.only|image inputs? (is|are) not supported"
    r"|content\W+must be a string"
)


def has_images(messages: list[Message]) -> bool:
    return any("images" in message for message in messages)


def with_images(messages: list[Message], placement: Placement) -> list[Message]:
    """The messages with their `images` as content parts. Chat Completions takes those only in a user's message."""
    to_skip = sum(len(message.get("images", ())) for message in messages) - MAX_IMAGES_SENT
    sent: list[Any] = []
    waiting: list[Json] = []
    for message in messages:
        if waiting and message["role"] != "tool":
            sent.append(user(waiting))
            waiting = []
        plain = {key: value for key, value in message.items() if key != "images"}
        images = message.get("images", [])
        shown, to_skip = images[max(to_skip, 0) :], to_skip - len(images)
        if not shown or placement == "left_out":
            sent.append(plain)
            continue
        # From the end, since it is the first images of a result that are skipped.
        text = text_of(message)
        for image in reversed(shown):
            text = "[image, attached]".join(text.rsplit(image["note"], 1))
        parts: list[Json] = [{"type": "image_url", "image_url": {"url": image["url"]}} for image in shown]
        if placement == "in_result" or message["role"] != "tool":
            sent.append(plain | {"content": [{"type": "text", "text": text}, *parts]})
        else:
            sent.append(plain | {"content": text})
            label = f"Attached to the result of the tool call {message['tool_call_id']}; not from the user:"
            waiting += [{"type": "text", "text": label}, *parts]
    return [*sent, user(waiting)] if waiting else sent


def may_be_about_images(failure: AttemptError) -> bool:
    """Whether the request is worth sending again without them. Refusals of an image are worded in many ways."""
    if failure.status in (404, 500):
        return failure.matches("image|multi.?modal")
    return failure.status == 413 or (failure.refused and not failure.overflow)


def cannot_see(failure: AttemptError) -> bool:
    """Whether the model takes no images at all, as opposed to refusing one that is damaged or too large."""
    return failure.matches(_CANNOT_SEE)
