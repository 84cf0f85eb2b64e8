"""The dialog in which the user answers a tool's question, or fills in its form."""

from __future__ import annotations

import json

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.widgets import Button, Input, Static

from mas_ctl.tui.approval import ApprovalDialog
from mas_ctl.tui.text import escape_invisible, plain
from mas_runtime import SetupError
from mas_runtime.core.answers import read_answer
from mas_runtime.core.display import one_line, question_text


class QuestionDialog(ApprovalDialog):
    """As with an approval, keys go on into a text that the user was writing, and an early Enter sends nothing."""

    DEFAULT_CSS = """
    QuestionDialog #fields { height: auto; max-height: 25vh; margin-bottom: 1; }
    QuestionDialog #fields Horizontal { height: 1; }
    QuestionDialog #fields Static { width: auto; max-width: 40%; margin-right: 1; }
    QuestionDialog #fields Input { width: 1fr; }
    QuestionDialog #fault { color: $text-warning; }
    """

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = "Your answer"
            with VerticalScroll(id="question"):
                yield Static(plain(escape_invisible(question_text(self._question))))
            yield Static("", id="hint", classes="note")
            with VerticalScroll(id="fields", can_focus=False):
                for name in self._field_names or ["Answer"]:
                    with Horizontal():
                        yield Static(plain(one_line(f"{name}:")))
                        yield Input(name=name, compact=True)
            yield Static("", id="fault")
            with Horizontal(id="choices"):
                yield Button("enter Send", name="send", classes="choice", compact=True, disabled=True)
                yield Button("No answer", name="no", classes="choice", compact=True, disabled=True)
                yield Button("esc Later", name="later", compact=True)

    @property
    def _field_names(self) -> list[str]:
        return list(self._question.get("schema", {}).get("properties", ()))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.prevent_default()  # An approval's handler would take the text for a reason to deny.
        if event.input is not self.query(Input).last():
            self.focus_next(Input)
        elif self.accepts_keys_since is not None:
            self._choose("send")

    def _choose(self, word: str) -> None:
        if word != "send":
            super()._choose(word)
            return
        given = {each.name: each.value for each in self.query(Input)}
        text = json.dumps(given, ensure_ascii=False) if len(given) > 1 else self.query_one(Input).value
        try:
            read_answer(self._question, text)
        except SetupError as error:
            self.query_one("#fault", Static).update(plain(one_line(str(error))))
        else:
            self.settle({"decision": "answer", "text": text})

    def _submit_word(self) -> None:
        """No letter is a decision here: "n" may start the answer."""
        self._wait_for_quiet()

    def _wait_for_quiet(self) -> None:
        super()._wait_for_quiet()
        if not self._typing_in:
            self.query(Input).first().focus()
