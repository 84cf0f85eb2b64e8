"""The conversation: what the user said, the calls that were made, and the answers."""

from __future__ import annotations

from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static

from mas_ctl.chat.event_text import dollars, retrying
from mas_ctl.tui.markdown import Prose
from mas_ctl.tui.text import as_json, duration, line, mark, plain
from mas_runtime.core.events import RESETS_STREAMED_TEXT, Event
from mas_runtime.core.messages import Json

_ENDINGS = {
    "suspended": "The turn is waiting for you. /resume asks again.",
    "interrupted": "Cancelled. /resume goes on from here.",
}
_MAX_ENTRIES = 300
LEFT_OUT = "Earlier turns are not shown. `mas-ctl sessions show` prints a stored session in full."


class Fold(Widget, can_focus=True):
    """A tool call or a delegation: one line, which opens on what went in and what came out."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,space", "fold", "Open or close", show=False),
        Binding("up", "app.focus_previous", show=False),
        Binding("down", "app.focus_next", show=False),
    ]

    def __init__(self, title: str, given: object, depth: int, *, is_open: bool) -> None:
        super().__init__()
        self.status, self.is_open, self.depth = "running", is_open, depth
        self._title, self._given, self._end = title, given, Event()
        self.styles.padding = (0, 0, 0, 2 * min(depth, 4))

    def end(self, event: Event) -> None:
        self._end |= event
        self.status = self._end["status"]
        self.refresh(layout=self.is_open)

    def show_details(self, is_open: bool) -> None:
        self.is_open = is_open
        self.refresh(layout=True)

    def action_fold(self) -> None:
        self.show_details(not self.is_open)

    def on_click(self) -> None:
        if not self.screen.get_selected_text():
            self.action_fold()

    def render(self) -> Content:
        given = self._given if isinstance(self._given, str) else as_json(self._given)
        took = duration(self._end["duration_ms"]) if "duration_ms" in self._end else ""
        outcome = Content.styled(f" {took if self.status in ('ok', 'running') else self.status}", "dim")
        head = Content.assemble("▾ " if self.is_open else "▸ ", mark(self.status), " ", line(self._title, "bold"))
        head += Content("") if self.is_open else line(given, "dim").pad_left(1)
        head = head.truncate(max(8, self.content_size.width - len(outcome)), ellipsis=True) + outcome
        if not self.is_open:
            return head
        given = self._given if isinstance(self._given, str) else as_json(self._given, 2)
        result = self._end.get("result", "(under review)" if self._end.get("held") else "(no result)")
        return Content("\n").join([head, plain(given, "dim"), plain(f"→ {result}")])


class Transcript(VerticalScroll, can_focus=False):
    def __init__(self, *, names_agents: bool, answers_in_json: bool) -> None:
        super().__init__()
        self._names_agents, self._answers_in_json = names_agents, answers_in_json
        self._folds: dict[str, Fold] = {}
        self._sources: dict[int, Json] = {}
        self._draft: Prose | None = None
        self._set_aside: Prose | None = None
        self._entries: list[Widget] = []
        self._all_open = False

    def on_mount(self) -> None:
        self.anchor()

    def clear(self) -> None:
        self.remove_children()
        self._entries = []
        self._folds, self._sources, self._draft, self._set_aside = {}, {}, None, None

    def note(self, text: str, kind: str = "note") -> None:
        """`kind` is `note`, `warning` or `error`."""
        self._add(Static(plain(text), classes=kind))

    def fold_all(self) -> None:
        self._all_open = not self._all_open
        for fold in self.query(Fold):
            fold.show_details(self._all_open)

    def hear(self, event: Event) -> None:
        kind = event["event"]
        if kind == "llm_retry" and self._draft:  # The same reply starts again, so its first part is no remark to keep.
            self._draft.remove()
            self._draft = None
        elif kind in RESETS_STREAMED_TEXT:
            self._put_draft_aside()
        if kind == "text_delta":
            if self._draft is None:
                self._draft = Prose()
                self._add(self._draft)
            self._draft.add(event["text"])
        elif kind == "turn_start":
            self._cut_short("interrupted")
            self._folds, self._sources, self._set_aside = {}, {}, None
            self._add(Static(plain(event["query"] or "(attachments)"), classes="user"))
            self.anchor()
        elif kind == "turn_end":
            self._end_turn(event)
        elif kind == "steer":
            self._add(Static(Content.styled("steering: ", "dim") + plain(event["text"]), classes="user"))
        elif kind == "llm_retry":
            self.note(retrying(event), "warning")
        elif kind == "governance_decision":
            who = "You" if event["by"] == "person" else event["rule"]
            decided = " ".join(filter(None, (f"{who}:", event["decision"], event.get("tool"))))
            self.note(f"{decided} ({event['reason']})" if event.get("reason") else decided)
        elif kind == "session_reset":
            self.note("The conversation so far is forgotten.")
        else:
            self._hear_of_calls(event)

    def stop_clocks(self) -> None:
        """For a turn that was killed, and so has no end."""
        self._cut_short("interrupted")

    def _hear_of_calls(self, event: Event) -> None:
        kind, fold = event["event"], self._folds.get(event.get("id", ""))
        if kind in ("tool_call_start", "delegation_start") and fold:
            fold.end({"status": "running"})
        elif kind in ("tool_call_start", "delegation_start"):
            title = event["tool"] if kind == "tool_call_start" else f"→ {event['member']}"
            title = f"{event['agent']}: {title}" if self._names_agents else title
            depth = sum(event["id"].startswith(path + "/") for path in self._folds)
            fold = Fold(title, event.get("args", event.get("task")), depth, is_open=self._all_open)
            self._folds[event["id"]] = fold
            self._add(fold)
        elif kind in ("tool_call_end", "delegation_end", "review") and fold:
            fold.end(event)
            self._sources |= {source["n"]: source for source in event.get("sources", ())}

    def _end_turn(self, event: Event) -> None:
        status, usage = event["status"], event["usage"]
        if status == "ok":
            self._answer(event["answer"])
        elif status in _ENDINGS:
            self.note(_ENDINGS[status], "warning")
        else:
            self.note(f"error: {event['error']}" + ("\n/resume tries again." if status == "failed" else ""), "error")
        self._cut_short("suspended" if status == "suspended" else "interrupted")
        spent = (f"{usage['total_tokens']:,} tokens", dollars(usage["cost_usd"]), duration(event["duration_ms"]))
        self.note(" · ".join(spent), "totals")

    def _answer(self, answer: str) -> None:
        # Often the answer has been streamed already, and a critic or a summary came after it.
        if self._set_aside and self._set_aside.source.strip() == answer.strip():
            self._set_aside.remove()
        if not answer.strip():
            self.note("The answer is empty.")
        elif self._draft:
            self._draft.replace(answer)
            self._draft = None
        else:
            self._add(Prose(answer, is_json=self._answers_in_json))
        if self._sources:
            self.note("\n".join(f"[{n}] {each['title']} {each['url']}" for n, each in sorted(self._sources.items())))

    def _put_draft_aside(self) -> None:
        if self._draft:
            self._set_aside, self._draft = self._draft.add_class("aside"), None

    def _cut_short(self, status: str) -> None:
        self._put_draft_aside()
        for fold in self._folds.values():
            if fold.status in ("running", "suspended"):
                fold.end({"status": status})

    def _add(self, entry: Widget) -> None:
        self.mount(entry)
        self._entries.append(entry)
        if len(self._entries) > _MAX_ENTRIES:  # Every layout visits them all.
            old, self._entries = self._entries[: _MAX_ENTRIES // 6], self._entries[_MAX_ENTRIES // 6 :]
            notice = Static(LEFT_OUT, classes="note")
            self.mount(notice, before=0)
            self._entries.insert(0, notice)
            self.remove_children([each for each in old if each.is_attached])
