"""The pages that open over the conversation: help, a step's events, the compiled manifest and the stored sessions."""

from __future__ import annotations

from datetime import datetime
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList, Static
from textual.widgets.option_list import Option

from mas_ctl.tui.text import as_json, line, plain
from mas_runtime.core.messages import Json

_SCROLLING = {"up": "up", "down": "down", "pageup": "page_up", "pagedown": "page_down"}
_HELP = (
    ("Enter", "", "Send. During a turn, this steers the agent"),
    ("Ctrl-J", "", "New line. ↑ and ↓ recall earlier messages"),
    ("", "/steer TEXT", "Tell the agent this before its next model call"),
    ("Esc, Ctrl-C", "", "Cancel the turn. Ctrl-C copies a selection"),
    ("Ctrl-R", "/resume", "Finish a cancelled, failed or waiting turn"),
    ("PgUp, PgDn", "", "Scroll the conversation"),
    ("Shift-Tab", "", "Go to the calls. ↑ and ↓ move, Enter opens"),
    ("Tab", "", "Go to the steps. Esc comes back"),
    ("Ctrl-O", "/calls", "Open or close all calls"),
    ("F2", "/steps", "Show or hide the tree of agents and steps"),
    ("F3", "/sessions", "Reopen an earlier session"),
    ("F4", "/manifest", "Each value, and the line that set it"),
    ("F5", "/output", "What tools print, -v and --trace"),
    ("Ctrl-N", "/new", "Start a new session"),
    ("", "/reset", "Forget the conversation, in the same session"),
    ("F1", "/help", "This page"),
    ("Ctrl-Q", "/quit", "Leave. So does Ctrl-D"),
)


class ModalPage(ModalScreen[str | None]):
    """A titled, scrolling page that Esc closes."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss", "Close")]

    def __init__(self, title: str, body: Content | None = None) -> None:
        super().__init__()
        self._heading, self._body = title, body or Content()

    def compose(self) -> ComposeResult:
        with Vertical(classes="page") as page:
            page.border_title, page.border_subtitle = line(self._heading), "Esc closes"
            yield from self.contents()

    def contents(self) -> ComposeResult:
        yield VerticalScroll(Static(self._body, id="body"))


def help_page() -> ModalPage:
    rows = [Content.assemble((f"{key:16}", "bold"), (f"{word:13}", "$text-accent"), what) for key, word, what in _HELP]
    return ModalPage("Keys and commands", Content("\n").join(rows))


class ManifestPage(ModalPage):
    """Each value of the compiled manifest with its origin, and a filter. `report` is the result of `explain`."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(key, f"move('{way}')", show=False) for key, way in _SCROLLING.items()
    ]

    def __init__(self, report: Json) -> None:
        self._entries = [*map(_value, report["values"]), *map(_binding, report["bindings"])]
        super().__init__("The compiled manifest", Content("\n").join(self._entries))

    def contents(self) -> ComposeResult:
        yield Input(placeholder="Type to filter by field, value or file", compact=True)
        yield from super().contents()

    def on_input_changed(self, event: Input.Changed) -> None:
        found = [entry for entry in self._entries if _matches(event.value, entry.plain)]
        self.query_one("#body", Static).update(Content("\n").join(found) if found else "Nothing matches.")

    def action_move(self, way: str) -> None:
        getattr(self.query_one(VerticalScroll), f"scroll_{way}")(animate=False)


class SessionsPage(ModalPage):
    """A list of stored sessions to choose from. Its result is the chosen session's name."""

    BINDINGS = ManifestPage.BINDINGS

    def __init__(self, overviews: list[Json]) -> None:
        super().__init__("Sessions")
        self._rows = {each["session"]: _session(each) for each in overviews}

    def contents(self) -> ComposeResult:
        yield Input(placeholder="Type to filter. ↑ and ↓ choose, Enter opens", compact=True)
        yield OptionList(compact=True)

    def on_mount(self) -> None:
        self._list("")

    def on_input_changed(self, event: Input.Changed) -> None:
        self._list(event.value)

    def on_input_submitted(self) -> None:
        self.query_one(OptionList).action_select()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        if self.is_current:
            self.dismiss(event.option.id)

    def action_move(self, way: str) -> None:
        getattr(self.query_one(OptionList), f"action_{way if way.startswith('page') else 'cursor_' + way}")()

    def _list(self, wanted: str) -> None:
        found = [Option(row, name) for name, row in self._rows.items() if _matches(wanted, row.plain)]
        nothing = Option("Nothing matches." if self._rows else "There are no other sessions here.", disabled=True)
        self.query_one(OptionList).set_options(found or [nothing]).highlighted = 0 if found else None


def _matches(wanted: str, text: str) -> bool:
    return all(word in text.casefold() for word in wanted.casefold().split())


def _value(entry: Json) -> Content:
    value = "(nothing)" if entry["value"] is None else _format_value(entry["value"])
    sources = [f"{'deleted' if entry.get('deleted') else 'set'} by {entry['source']}"]
    sources += [f"overrode {_format_value(each['value'])} from {each['source']}" for each in entry["overrode"]]
    origin = plain("".join(f"\n    {source}" for source in sources), "dim")
    return Content.assemble(line(entry["field"], "bold $text-primary"), " = ", plain(value), origin)


def _format_value(value: object) -> str:
    return value.rstrip("\n").replace("\n", "\n  │ ") if isinstance(value, str) and value.strip() else as_json(value)


def _binding(entry: Json) -> Content:
    name = line(f"{entry['agent']}: {entry['kind']} {entry['name']}", "bold $text-accent")
    return Content.assemble(name, plain(f" → {entry['target']}"), plain(f"\n    from {entry['source']}", "dim"))


def _session(overview: Json) -> Content:
    when = datetime.fromisoformat(overview["updated"]).astimezone().strftime("%Y-%m-%d %H:%M")
    turns = f"{overview['turns']} turn{'s' * (overview['turns'] != 1)}"
    about = plain(f"  {overview['agent']} · {turns} · {when}", "dim")
    status = plain("" if overview["status"] == "ok" else f"  {overview['status']}", "$text-warning")
    return Content.assemble(line(overview["session"], "bold"), status, about, "\n  ", line(overview["query"]))
