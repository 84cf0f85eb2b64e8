"""Separates an answer from the reasoning that some models write into it between `<think>` tags."""

from __future__ import annotations

import re

_OPENINGS = ("<think>", "<thinking>", "<thought>", "[THINK]")
_NEXT_OPENING = re.compile(rf"\s*+({'|'.join(map(re.escape, _OPENINGS))})")
_BARE_CLOSING = "</think>"
# Each scan reads all the text so far, so later scans are spaced out: a model that loops on tags would cost O(n²).
_UNTHROTTLED_SCANS = 100
# These models' templates open the block in the prompt, so that their replies only close it.
_STARTS_INSIDE = r"(?i)(^|[^a-z0-9])r1($|[^a-z0-9])|qwq|thinking"


def starts_in_thought(model: str) -> bool:
    """Whether the model's name says that its replies begin inside a reasoning block."""
    return re.search(_STARTS_INSIDE, model) is not None


def split_thought(text: str) -> tuple[str, str]:
    """Returns the reasoning and the answer."""
    thoughts, at = [], 0
    if (end := _bare_closing(text)) is not None:
        thoughts.append(text[:end])
        at = end + len(_BARE_CLOSING)
    while opening := _NEXT_OPENING.match(text, at):
        closing = _closing(opening[1])
        end = found if (found := text.find(closing, opening.end())) >= 0 else len(text)
        thoughts.append(text[opening.end() : end])
        at = end + len(closing)
    return "\n".join(thoughts).strip(), text[at:].lstrip() if thoughts else text


def is_unclosed_thought(text: str) -> bool:
    """Whether the text opens a reasoning block and never closes it."""
    opening = _opening(text)
    return opening is not None and _closing(opening) not in text


def _opening(text: str) -> str | None:
    return found[1] if (found := _NEXT_OPENING.match(text)) else None


def _closing(opening: str) -> str:
    return f"{opening[0]}/{opening[1:]}"


def _bare_closing(text: str) -> int | None:
    """The position of a `</think>` that has no opening tag. A tag that the answer only mentions does not count."""
    before, found, _ = text.partition(_BARE_CLOSING)
    if not found or "<think>" in before or _opening(before) or before.count("`") % 2:
        return None
    return None if re.search(r"([^\W\d] | [\"'(])\Z", before[-2:]) else len(before)


class AnswerFilter:
    """Filters streamed text down to the answer, as `split_thought` would for the whole text."""

    def __init__(self, *, expect_closing: bool) -> None:
        self.expect_closing = expect_closing
        """Hold everything back until a closing tag, since the text may start inside a block."""
        self.retracted = False
        """True when the latest delta revealed that the text already shown was reasoning."""
        self._parts: list[str] = []
        self._tail = ""
        self._awaited: str | None = None
        self._shown = self._scans = 0
        self._closing_seen = False
        """Only the first closing tag can turn what was passed on into reasoning."""

    def feed(self, delta: str) -> str:
        """Takes the next delta, and returns the text that can be shown now."""
        self._parts.append(delta)
        recent = self._tail + delta
        self._tail = recent[-len("</thinking>") :]
        self.retracted = False
        if self._shown and (self._closing_seen or _BARE_CLOSING not in recent):
            self._shown += len(delta)
            return delta
        if self._awaited and self._awaited not in recent:
            return ""
        self._scans += 1
        if not (self._shown or self._awaited) and self._scans > _UNTHROTTLED_SCANS and self._scans.bit_count() > 1:
            return ""
        return self._rescan(len(delta))

    def _rescan(self, added: int) -> str:
        text = "".join(self._parts)
        answer = split_thought(text)[1]
        self._awaited, self._closing_seen = None, _BARE_CLOSING in text
        if self._shown and len(answer) != self._shown + added:
            self.retracted, self._shown = True, 0
        if not self._shown:
            if self.expect_closing and answer == text and not _opening(text):
                self._awaited = _BARE_CLOSING
                return ""
            if any(tag.startswith(answer.lstrip()) for tag in (*_OPENINGS, _BARE_CLOSING)):
                opening = _opening(text)
                self._awaited = _closing(opening) if opening and _closing(opening) not in text else None
                return ""
        return self.rest(answer)

    def rest(self, answer: str) -> str:
        """Returns the part of the answer that has not been shown yet."""
        shown, self._shown = self._shown, len(answer)
        return answer[shown:]
