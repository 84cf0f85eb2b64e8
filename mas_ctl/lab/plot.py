"""Draw a session from a log of events."""

import contextlib
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

import typer

from mas_ctl.plots import mermaid, svg
from mas_ctl.plots.fields import RawEvent
from mas_ctl.plots.json_reader import open_log
from mas_ctl.plots.labels import counted, short
from mas_ctl.plots.log_index import LogIndex
from mas_ctl.plots.page import page
from mas_ctl.plots.trace import LEVELS, Trace
from mas_ctl.plots.trace_builder import build_trace
from mas_ctl.terminal.output import aligned, err, out, warn
from mas_runtime.core.errors import SetupError
from mas_runtime.core.files import replace_file
from mas_runtime.core.models import ModelRequest
from mas_runtime.sessions.file_store import find_session
from mas_runtime.sessions.requests import requests_in

Events = Annotated[Path, typer.Argument(help="A log of events, its folder, or - for stdin.")]
Format = Literal["mermaid", "svg", "html"]
Level = Literal["team", "agent", "step", "call"]
_DEFAULT_LOG = Path("logs/events.jsonl")
_BY_SUFFIX: dict[str, Format] = {".svg": "svg", ".html": "html", ".htm": "html"}
_UNSUPPORTED_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf")
_TURNS = re.compile(r"(\d{1,9})(?:(-)(\d{0,9}))?")


@dataclass(frozen=True)
class PlotOptions:
    format: Annotated[
        Format | None, typer.Option("--format", "-f", help="By default as the name after -o ends, or else mermaid.")
    ] = None
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write here instead of on stdout.")
    ] = None
    session: Annotated[str | None, typer.Option(metavar="NAME", help="By default, the latest.")] = None
    turn: Annotated[str | None, typer.Option(metavar="N|N-M|N-", help="Only these turns.")] = None

    def chosen_format(self) -> Format:
        suffix = self.output.suffix.lower() if self.output else ""
        if suffix in _UNSUPPORTED_SUFFIXES:
            raise typer.BadParameter(f"plots are Mermaid, SVG or HTML, not {suffix}. Try .svg.", param_hint="-o")
        return self.format or _BY_SUFFIX.get(suffix, "mermaid")


def trajectory(events: Events = _DEFAULT_LOG, *, options: PlotOptions) -> None:
    """Who asked whom, which tools ran, and what came back, in order."""
    kind, (trace, requests) = options.chosen_format(), _read(events, options)
    if kind == "html":
        _write(page(trace, "trajectory", None, requests), options)
    else:
        _write(svg.trajectory(trace) if kind == "svg" else mermaid.trajectory(trace, warn), options)


def multilevel_trajectory(
    events: Events = _DEFAULT_LOG,
    *,
    options: PlotOptions,
    level: Annotated[Level | None, typer.Option(help="The finest rows. By default, the finest that fit.")] = None,
) -> None:
    """A timeline of team, agents, steps and calls, with durations, tokens and cost."""
    kind, (trace, requests) = options.chosen_format(), _read(events, options)
    depth = None if level is None else LEVELS.index(level)
    if kind == "html":
        _write(page(trace, "timeline", depth, requests), options)
    else:
        _write((svg if kind == "svg" else mermaid).timeline(trace, depth, warn), options)


def sessions(events: Events = _DEFAULT_LOG) -> None:
    """List the sessions in a log, the latest last."""
    with _log(_find_log(events)) as log:
        rows = [("SESSION", "AGENT", "TURNS", "EVENTS", "LAST ACTIVE (UTC)", "FIRST QUESTION")]
        for each in log.sessions:
            figures = str(each.turns), str(each.events), _time(each.last_active)
            rows.append((short(each.name, 200), short(each.agent, 30), *figures, short(each.query, 50)))
    out("\n".join(aligned(rows)))


SUBCOMMANDS = {"trajectory": trajectory, "multilevel-trajectory": multilevel_trajectory, "sessions": sessions}


def _find_log(events: Path) -> Path:
    """The log file that the argument means: the file itself, or the usual log in that folder."""
    if str(events) == "-":
        return events
    places = [events / _DEFAULT_LOG.name, events / _DEFAULT_LOG] if events.is_dir() else [events]
    if found := next((place for place in places if place.exists()), None):
        return found
    raise SetupError(f"there is no {places[0]}. `mas-ctl chat` writes {_DEFAULT_LOG} under the folder that it runs in.")


@contextlib.contextmanager
def _log(path: Path) -> Iterator[LogIndex]:
    with open_log(path) as file:
        yield LogIndex(file, "stdin" if str(path) == "-" else str(path), warn)


def _read(events: Path, options: PlotOptions) -> tuple[Trace, dict[str, ModelRequest]]:
    """The trace of the session and the turns that the options select, and for a page, its requests."""
    path, wanted = _find_log(events), options.turn and _TURNS.fullmatch(options.turn)
    if options.turn is not None and not wanted:
        raise typer.BadParameter(f"{options.turn!r} is not like 3, 3-5 or 3-.", param_hint="--turn")
    if options.output and options.output.exists() and path.exists() and options.output.samefile(path):
        raise typer.BadParameter("that is the log itself. Name another file.", param_hint="-o")
    with _log(path) as log:
        session = log.session(options.session)
        trace = build_trace(log.events(session))
        requests = _requests(session.name, log.events(session)) if options.chosen_format() == "html" else {}
    name = short(session.name, 80)
    if options.session is None and len(log.sessions) > 1:
        err(f"Showing '{name}', the latest of {len(log.sessions):,} sessions. --session picks another.", style="dim")
    if not trace.turns:
        warn(f"the session '{name}' has no turns, so the picture is empty.")
    if not wanted:
        return trace, requests
    first, last = int(wanted[1]), int(wanted[3] or sys.maxsize if wanted[2] else wanted[1])
    numerals = {turn: turn.name.removeprefix("Turn ") for turn in trace.turns}
    if turns := [turn for turn, each in numerals.items() if each.isdecimal() and first <= float(each) <= last]:
        return trace.only(turns), requests
    latest = f", the last being {short(numerals[trace.turns[-1]], 20)}" if numerals else ""
    raise SetupError(
        f"the session '{name}' has no turn {options.turn}. It has {counted(len(numerals), 'turn')}{latest}."
    )


def _requests(name: str, logged: Iterable[RawEvent]) -> dict[str, ModelRequest]:
    """The requests from the stored session, if the log was written by that very session, and with its content."""
    first = next((each for each in logged if each.get("event") == "turn_start"), {})
    with contextlib.suppress(SetupError, OSError):
        stored = find_session(name)
        if "query" in first and any(each["trace_id"] == first.get("trace_id") for each in stored.sealed):
            return requests_in(stored)
    return {}


def _write(plot: str, options: PlotOptions) -> None:
    if options.output is None or str(options.output) == "-":
        out(plot, end="")
    else:
        replace_file(options.output, plot.encode())
        err(f"Wrote {options.output}", style="dim")


def _time(milliseconds: float) -> str:
    with contextlib.suppress(ValueError, OverflowError, OSError):
        return f"{datetime.fromtimestamp(milliseconds / 1000, UTC):%Y-%m-%d %H:%M:%S}" if milliseconds else ""
    return ""
