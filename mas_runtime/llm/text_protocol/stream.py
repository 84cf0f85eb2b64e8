"""Streams only the final answer of a Thought/Action reply."""

from __future__ import annotations

import re

from mas_runtime.core.models import CallObserver
from mas_runtime.llm.text_protocol.parse import LABEL, label_of

_LABELS = ("thought", "action input", "observation", "final answer")
_LONGEST_LABEL = 40
# White space ahead of a label is never passed on anyway.
_LABEL_START = re.compile(r"(?<![^\W\d_])[taofTO#]|[AF*]")
_FENCED = re.compile(r"\s{0,100}`")


class AnswerStream:
    """A CallObserver that holds back any text that may not be part of the final answer, until `finish`."""

    def __init__(self, observer: CallObserver) -> None:
        self._observer = observer
        self._text = self._sent = ""
        self._final_from = self._following_from = 0
        """Where to resume searching for the answer's label and the next label, so that no delta rescans the text."""

    @property
    def streaming(self) -> bool:
        return self._observer.streaming

    def text(self, delta: str) -> None:
        self._text += delta
        self._send(self._settled_answer())

    def finish(self, answer: str) -> None:
        if self.streaming:
            self._send(answer)

    def retrying(self, attempt: int, cause: str, wait_s: float) -> None:
        self._text = self._sent = ""
        self._final_from = self._following_from = 0
        self._observer.retrying(attempt, cause, wait_s)

    def warn(self, message: str) -> None:
        self._observer.warn(message)

    def _send(self, answer: str) -> None:
        if len(answer) > len(self._sent) and answer.startswith(self._sent):
            self._observer.text(answer[len(self._sent) :])
            self._sent = answer

    def _settled_answer(self) -> str:
        text = self._text
        unsettled = max(0, len(text) - _LONGEST_LABEL)
        final = next((mark for mark in LABEL.finditer(text, self._final_from) if label_of(mark) != "thought"), None)
        self._final_from = min(final.start(), unsettled) if final else unsettled
        if not final or label_of(final) != "final answer" or _FENCED.match(text):
            return ""
        following = LABEL.search(text, max(final.end(), self._following_from))
        self._following_from = min(following.start(), unsettled) if following else unsettled
        if following:
            return text[final.end() : following.start()].strip()
        starts = _LABEL_START.finditer(text, max(final.end(), unsettled))
        end = next((each.start() for each in starts if _may_become_a_label(text[each.start() :])), len(text))
        return text[final.end() : end].strip()


def _may_become_a_label(tail: str) -> bool:
    words = re.sub(r"[\s*#0-9]+$", "", tail.lstrip(" \t\n*#")).lower().replace("_", " ")
    return any(label.startswith(words) for label in _LABELS) and bool(words or tail.strip(" \t\n*#") == "")
