"""The dialog that asks a person to approve a call. Keys that were typed for something else must never answer it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.message import Message
from textual.screen import ModalScreen
from textual.timer import Timer
from textual.widgets import Button, Input, Static, TextArea

from mas_ctl.tui.text import escape_invisible, plain
from mas_runtime.core.display import question_text
from mas_runtime.core.effects import Answer, Decision, Question, decisions_for

# Longer than the delay before a held key repeats.
QUIET_S = 0.7
_BETWEEN_LETTERS_S = 0.4
_WORDS: dict[Decision, str] = {"approve": "yes", "deny": "no", "always": "always", "retry": "retry", "skip": "skip"}


class ApprovalDialog(ModalScreen[None]):
    """Accepts keys only after it has been on screen, with no typing, for QUIET_S.

    A letter counts only if it does not turn out to start another word. A user who was in the middle of a text may only
    be pausing, so their keys go on into that text until they press Tab.
    """

    AUTO_FOCUS = "#question"

    def __init__(self, question: Question) -> None:
        super().__init__()
        self.answer: asyncio.Future[Answer | None] = asyncio.get_running_loop().create_future()
        self.accepts_keys_since: float | None = None
        self._question = question
        self._decisions = {word: decision for decision, word in _WORDS.items() if decision in decisions_for(question)}
        self._choices = [*self._decisions, *(["why not"] if "no" in self._decisions else [])]
        self._typing_in: Input | TextArea | None = None
        self._word = ""
        self._timer: Timer | None = None

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = "Your decision"
            with VerticalScroll(id="question"):
                yield Static(plain(escape_invisible(question_text(self._question))))
            yield Static("", id="hint", classes="note")
            yield Input(placeholder="The model is told this. Enter sends it.", id="reason", compact=True)
            with Horizontal(id="choices"):
                for word in self._choices:
                    label = f"{word[0]} {word.capitalize()}"
                    yield Button(label, name=word, classes="choice", compact=True, disabled=True)
                yield Button("esc Later", name="later", compact=True)

    def on_mount(self) -> None:
        below = self.app.screen_stack[-2].focused
        if (isinstance(below, Input) and below.value) or (isinstance(below, TextArea) and below.text):
            self._typing_in = below
        self.call_after_refresh(self._wait_for_quiet)

    def settle(self, answer: Answer | None) -> None:
        """Gives the answer, unless there already is one. None means later, and suspends the turn."""
        if not self.answer.done():
            self.answer.set_result(answer)

    def on_key(self, event: events.Key) -> None:
        # The key's own time counts: it may have waited in a queue while the program was busy.
        accepted = self.accepts_keys_since is not None and event.time >= self.accepts_keys_since and not self._typing_in
        letter = event.character if event.is_printable else None
        if event.key == "escape":
            self.settle(None)
        elif isinstance(self.focused, Input):
            return
        elif self._typing_in and event.key == "tab":
            self._typing_in = None
            self._wait_for_quiet()
        elif accepted and letter:
            self._word += letter.lower()
            self._after(_BETWEEN_LETTERS_S, self._submit_word)
        elif accepted and event.key == "enter" and self._word:
            self._submit_word()
        elif accepted and event.key == "enter" and isinstance(self.focused, Button):
            return
        elif letter or event.key in ("enter", "backspace"):
            self._forward_key(event.key, letter)
            self._wait_for_quiet()
        else:
            return
        event.stop()
        event.prevent_default()

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self._choose(event.button.name or "")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.settle({"decision": "deny", "reason": event.value.strip()})

    def _submit_word(self) -> None:
        meant = [word for word in self._choices if self._word in (word[0], word.split()[0])]
        self._wait_for_quiet()
        if meant:
            self._choose(meant[0])

    def _choose(self, word: str) -> None:
        if word == "why not":
            self.query_one(Input).add_class("asked").focus()
        else:
            self.settle({"decision": self._decisions[word]} if word in self._decisions else None)

    def _forward_key(self, key: str, letter: str | None) -> None:
        if self._typing_in and key == "backspace":
            self._typing_in.action_delete_left()
        elif isinstance(self._typing_in, TextArea) and letter:
            self._typing_in.insert(letter)
        elif isinstance(self._typing_in, Input) and letter:
            self._typing_in.insert_text_at_cursor(letter)

    def _wait_for_quiet(self) -> None:
        self.accepts_keys_since, self._word = None, ""
        self._after(QUIET_S, self._accept_keys)
        self._show_state()

    def _accept_keys(self) -> None:
        self.accepts_keys_since = Message().time
        self._show_state()

    def _after(self, seconds: float, act: Callable[[], None]) -> None:
        """Runs `act` after a delay, replacing any action that is still pending."""

        def unless_replaced() -> None:
            if self._timer is timer:
                act()

        self._timer = timer = self.set_timer(seconds, unless_replaced)

    def _show_state(self) -> None:
        self.query(".choice").set(disabled=self.accepts_keys_since is None)
        hints = ["You were typing, so keys go on into your text. Tab comes here."] if self._typing_in else []
        hints += ["There is more: scroll with ↑ and ↓."] if self.query_one("#question").max_scroll_y else []
        self.query_one("#hint", Static).update("\n".join(hints))
