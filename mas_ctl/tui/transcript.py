"""The conversation pane: the user's messages, the tool calls and the answers."""

from __future__ import annotations

from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static

from mas_ctl.chat.event_text import dollars, retry_notice
from mas_ctl.tui.markdown import MarkdownText
from mas_ctl.tui.text import as_json, duration, line, plain, status_symbol
from mas_runtime.core.events import (
    RESETS_STREAMED_TEXT,
    Citation,
    DelegationEnd,
    Event,
    GovernanceDecision,
    Review,
    ToolCallEnd,
    TurnEnd,
)
from mas_runtime.telemetry.span_tree import parent_paths

_RESUMABLE_NOTICES = {
    "suspended": "The turn is waiting for you. /resume asks again.",
    "interrupted": "Cancelled. /resume goes on from here.",
}
_MAX_ENTRIES = 300
TRUNCATED_NOTICE = "Earlier turns are not shown. `mas-ctl sessions show` prints a stored session in full."


class CallEntry(Widget, can_focus=True):
    """A tool call or a delegation. It is one line, which opens to show the arguments and the result."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,space", "fold", "Open or close", show=False),
        Binding("up", "app.focus_previous", show=False),
        Binding("down", "app.focus_next", show=False),
    ]

    def __init__(self, title: str, arguments: object, depth: int, *, is_open: bool) -> None:
        super().__init__()
        self.status, self.is_open = "running", is_open
        self._title, self._input, self._result, self._duration = title, arguments, "(no result)", ""
        self._untrusted: list[str] = []
        self.styles.padding = (0, 0, 0, 2 * min(depth, 4))

    def set_status(self, status: str) -> None:
        self.status = status
        self.refresh(layout=self.is_open)

    def finish(self, event: ToolCallEnd | DelegationEnd | Review) -> None:
        self._result = event.get("result", "(under review)" if event.get("held") else self._result)
        self._duration = duration(event["duration_ms"]) if "duration_ms" in event else self._duration
        self._untrusted = event.get("untrusted", [])
        self.set_status(event.get("status", self.status))

    def show_details(self, is_open: bool) -> None:
        self.is_open = is_open
        self.refresh(layout=True)

    def action_fold(self) -> None:
        self.show_details(not self.is_open)

    def on_click(self) -> None:
        if not self.screen.get_selected_text():
            self.action_fold()

    def render(self) -> Content:
        arguments = self._input if isinstance(self._input, str) else as_json(self._input)
        outcome = Content.styled(f" {self._duration if self.status in ('ok', 'running') else self.status}", "dim")
        outcome = Content.styled(" untrusted", "yellow") + outcome if self._untrusted else outcome
        head = Content.assemble(
            "▾ " if self.is_open else "▸ ", status_symbol(self.status), " ", line(self._title, "bold")
        )
        head += Content("") if self.is_open else line(arguments, "dim").pad_left(1)
        head = head.truncate(max(8, self.content_size.width - len(outcome)), ellipsis=True) + outcome
        if not self.is_open:
            return head
        arguments = self._input if isinstance(self._input, str) else as_json(self._input, 2)
        sources = [plain(f"untrusted: {source}", "dim") for source in self._untrusted]
        return Content("\n").join([head, plain(arguments, "dim"), plain(f"→ {self._result}"), *sources])


class Transcript(VerticalScroll, can_focus=False):
    """The scrolling list of entries. Streamed text is a draft until the turn ends with an answer."""

    def __init__(self, *, names_agents: bool, answers_in_json: bool) -> None:
        super().__init__()
        self.names_agents, self.answers_in_json = names_agents, answers_in_json
        self._calls: dict[str, CallEntry] = {}
        self._sources: dict[int, Citation] = {}
        self._draft: MarkdownText | None = None
        self._dimmed_draft: MarkdownText | None = None
        self._entries: list[Widget] = []
        self._all_open = False

    def on_mount(self) -> None:
        self.anchor()

    def clear(self) -> None:
        self.remove_children()
        self._entries = []
        self._calls, self._sources, self._draft, self._dimmed_draft = {}, {}, None, None

    def note(self, text: str, kind: str = "note") -> None:
        """Adds a line of the TUI's own. `kind` is its CSS class: `note`, `warning`, `error` or `totals`."""
        self._add(Static(plain(text), classes=kind))

    def toggle_all_calls(self) -> None:
        self._all_open = not self._all_open
        for call in self.query(CallEntry):
            call.show_details(self._all_open)

    def show_event(self, event: Event) -> None:
        if event["event"] in ("llm_retry", "model_fallback") and self._draft:  # The reply starts again.
            self._draft.remove()
            self._draft = None
        elif event["event"] in RESETS_STREAMED_TEXT:
            self._dim_draft()
        match event["event"]:
            case "text_delta":
                if self._draft is None:
                    self._draft = MarkdownText()
                    self._add(self._draft)
                self._draft.add(event["text"])
            case "turn_start":
                self.mark_interrupted()
                self._calls, self._sources, self._dimmed_draft = {}, {}, None
                self._add(Static(plain(event["query"] or "(attachments)"), classes="user"))
                self.anchor()
            case "turn_end":
                self._end_turn(event)
            case "steer":
                self._add(Static(Content.styled("steering: ", "dim") + plain(event["text"]), classes="user"))
            case "llm_retry" | "model_fallback":
                self.note(retry_notice(event), "warning")
            case "governance_decision":
                self._show_decision(event)
            case "memory_recall" | "context_provided" if "untrusted" in event:
                self.note(f"Untrusted text came in: {'; '.join(event['untrusted'])}.")
            case "session_reset":
                self.note("The conversation so far is forgotten.")
            case "tool_call_start":
                self._start_call(event, event["tool"], event["args"])
            case "delegation_start":
                self._start_call(event, f"→ {event['member']}", event["task"])
            case "tool_call_end" | "delegation_end" | "review":
                self._end_call(event)

    def mark_interrupted(self) -> None:
        """Shows the calls that have not ended as interrupted."""
        self._close_open_calls("interrupted")

    def _show_decision(self, event: GovernanceDecision) -> None:
        if event["decision"] == "withdrawn":
            about = f" about {event['tool']}" if "tool" in event else ""
            self.note(f"The question{about} was withdrawn without an answer.")
            if event["by"] != "rule":  # A new query or a reset, so the suspended turn will never go on.
                self._close_open_calls("withdrawn")
            return
        if "text" in event:
            self.note(f"You answered: {event['text']}")
            return
        who = "You" if event["by"] == "person" else event["rule"]
        decided = " ".join(filter(None, (f"{who}:", event["decision"], event.get("tool"))))
        self.note(f"{decided} ({event['reason']})" if event.get("reason") else decided)

    def _start_call(self, event: Event, title: str, arguments: object) -> None:
        if call := self._calls.get(event["id"]):  # A second attempt, or the delegation that a tool call asked for.
            call.set_status("running")
            return
        title = f"{event['agent']}: {title}" if self.names_agents else title
        depth = sum(path in self._calls for path in parent_paths(event["id"]))
        self._calls[event["id"]] = CallEntry(title, arguments, depth, is_open=self._all_open)
        self._add(self._calls[event["id"]])

    def _end_call(self, event: ToolCallEnd | DelegationEnd | Review) -> None:
        if call := self._calls.get(event["id"]):
            call.finish(event)
            if "sources" in event:
                self._sources |= {source["n"]: source for source in event["sources"]}

    def _end_turn(self, event: TurnEnd) -> None:
        status, usage = event["status"], event["usage"]
        if status == "ok":
            self._answer(event["answer"])
        elif status in _RESUMABLE_NOTICES:
            self.note(_RESUMABLE_NOTICES[status], "warning")
        else:
            self.note(f"error: {event['error']}" + ("\n/resume tries again." if status == "failed" else ""), "error")
        self._close_open_calls("suspended" if status == "suspended" else "interrupted")
        totals = (f"{usage['total_tokens']:,} tokens", dollars(usage["cost_usd"]), duration(event["duration_ms"]))
        self.note(" · ".join(totals), "totals")

    def _answer(self, answer: str) -> None:
        # Often the answer has been streamed already, and a critic or a summary came after it.
        if self._dimmed_draft and self._dimmed_draft.source.strip() == answer.strip():
            self._dimmed_draft.remove()
        if not answer.strip():
            self.note("The answer is empty.")
        elif self._draft:
            self._draft.replace(answer)
            self._draft = None
        else:
            self._add(MarkdownText(answer, is_json=self.answers_in_json))
        if self._sources:
            self.note("\n".join(f"[{n}] {each['title']} {each['url']}" for n, each in sorted(self._sources.items())))

    def _dim_draft(self) -> None:
        """Keeps streamed text that turned out not to be the answer, in a dimmer colour."""
        if self._draft:
            self._dimmed_draft, self._draft = self._draft.add_class("aside"), None

    def _close_open_calls(self, status: str) -> None:
        self._dim_draft()
        for call in self._calls.values():
            if call.status in ("running", "suspended"):
                call.set_status(status)

    def _add(self, entry: Widget) -> None:
        self.mount(entry)
        self._entries.append(entry)
        if len(self._entries) > _MAX_ENTRIES:  # Textual lays out every entry on each refresh.
            old, self._entries = self._entries[: _MAX_ENTRIES // 6], self._entries[_MAX_ENTRIES // 6 :]
            notice = Static(TRUNCATED_NOTICE, classes="note")
            self.mount(notice, before=0)
            self._entries.insert(0, notice)
            self.remove_children([each for each in old if each.is_attached])
