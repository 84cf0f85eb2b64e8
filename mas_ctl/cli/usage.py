"""`mas-ctl usage`."""

import json
from datetime import date
from typing import Annotated

import typer

from mas_ctl.options import Workspace
from mas_ctl.terminal.output import aligned, err, out, printable
from mas_runtime.core.display import one_line
from mas_runtime.core.messages import Json
from mas_runtime.sessions.file_store import workspace_root
from mas_runtime.sessions.ledger import Grouping, Ledger
from mas_runtime.sessions.store import open_store

_COUNTS = {"CALLS": "llm_calls", "INPUT": "input_tokens", "OUTPUT": "output_tokens", "TOKENS": "total_tokens"}


def _date(text: str) -> date:
    try:
        return date.fromisoformat(text.strip())
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a date. Write it as YYYY-MM-DD, such as 2026-03-01.") from None


def command(
    by: Annotated[Grouping, typer.Option(help="What a row stands for.")] = "user",
    since: Annotated[
        date | None, typer.Option(metavar="DATE", parser=_date, help="Count from this day on, as YYYY-MM-DD in UTC.")
    ] = None,
    workspace: Workspace = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the rows as one JSON list.")] = False,
) -> None:
    """Show the tokens and money that this workspace's agents have spent."""
    rows = Ledger(open_store(workspace_root(workspace))).totals(by, since)
    if as_json:
        out(json.dumps(rows))
    elif not rows:
        err(f"No model calls are counted in this workspace{f' since {since}' if since else ''}.")
    else:
        total = {key: sum(row[key] for row in rows) for key in (*_COUNTS.values(), "known_cost_usd", "unpriced_calls")}
        table = [_cells("(no user)" if row[by] is None else row[by], row) for row in rows]
        for line in aligned([[by.upper(), *_COUNTS, "COST"], *table, _cells("(total)", total)]):
            out(line)
        if total["unpriced_calls"]:
            err(f"+ leaves out calls of models with no known price: {total['unpriced_calls']:,} in all.", style="dim")


def _cells(name: str, row: Json) -> list[str]:
    cost = f"${row['known_cost_usd']:,.4f}" + "+" * bool(row["unpriced_calls"])
    return [printable(one_line(name)), *(f"{row[key]:,}" for key in _COUNTS.values()), cost]
