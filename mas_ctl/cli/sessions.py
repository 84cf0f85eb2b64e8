"""List, read, copy, compare and remove stored sessions."""

import asyncio
import itertools
import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

from mas_ctl.chat import event_text
from mas_ctl.chat.screen import resume_command
from mas_ctl.options import AsJson, SessionName, StackOptions, Workspace
from mas_ctl.terminal.output import aligned, err, out, warn
from mas_runtime import SetupError
from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.core.display import one_line, question_text, strip_control
from mas_runtime.core.errors import StoreUnavailableError
from mas_runtime.sessions.file_store import FileStore, find_session, store_holding, visible_sessions, workspace_root
from mas_runtime.sessions.store import SessionStore, fork_session, open_store, overview_of, store_copy, summaries
from mas_runtime.sessions.stored import StoredSession
from mas_runtime.sessions.summary import SessionSummary


def list_sessions(
    limit: Annotated[int, typer.Option(min=0, help="How many of the unnamed ones to show; 0 for all.")] = 20,
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> None:
    """List this workspace's sessions, newest first."""
    rows, unnamed, left_out = [], 0, 0
    known: dict[SessionStore, dict[str, SessionSummary]] = {}
    for store, info in visible_sessions(workspace):
        unnamed += not info.is_named
        if not info.is_named and 0 < limit < unnamed:
            left_out += 1
            continue
        try:
            if store not in known:
                known[store] = _summaries_by_name(store, limit)
            if row := overview_of(store, info.name, known[store].get(info.name)):
                rows.append(row)
        except (SetupError, OSError) as error:
            warn(str(error))
    if as_json:
        for row in rows:
            out(json.dumps(row, ensure_ascii=False))
    elif rows:
        table = [
            [name.upper() for name in rows[0]],
            *([one_line(str(cell), 60 * (name == "query")) for name, cell in row.items()] for row in rows),
        ]
        for line in aligned(table):
            out(line)
    else:
        err("There are no sessions in this workspace.")
    if left_out:
        err(f"{left_out} older unnamed sessions are left out. --limit 0 shows all.", style="dim")


def _summaries_by_name(store: SessionStore, limit: int) -> dict[str, SessionSummary]:
    unnamed = itertools.islice(summaries(store, {"is_named": False}), limit or None)
    try:
        return {each.name: each for each in (*summaries(store, {"is_named": True}), *unnamed)}
    except (StoreUnavailableError, SetupError):  # The folder is read-only, or its index a newer release's.
        return {}


def show(
    name: SessionName,
    request: Annotated[
        str | None, typer.Option(metavar="ID", help="Print what the model was sent in this call, as JSON.")
    ] = None,
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> None:
    """Print a session's conversation, or with --json its events."""
    stored = find_session(name, workspace)
    if request is not None:
        from mas_runtime.sessions.requests import request_as_sent

        out(json.dumps(request_as_sent(stored, request), indent=None if as_json else 2, ensure_ascii=False))
        return
    for event in stored.events():
        if as_json:
            out(json.dumps(event, ensure_ascii=False))
        elif event["event"] == "turn_start":
            out(strip_control(f"Turn {event['turn']}. You: {event['query']}"), style="bold")
        elif event["event"] == "turn_end":
            ending = event["answer"] if event["status"] == "ok" else f"({event['status']}) {event.get('error', '')}"
            out(strip_control(f"{event['agent']}: {ending}\n"))
        elif event["event"] == "llm_call_start":
            out(one_line(f"  {event['id']} [{event['agent']}] AGENT -> LLM ({event['model']})"), style="dim")
        elif line := "(reset)" if event["event"] == "session_reset" else event_text.exchange(event):
            out(f"  {event['id']} {line}" if event["event"] == "tool_call_start" else f"  {line}", style="dim")
    if not as_json:
        _show_state(stored)


def _show_state(stored: StoredSession) -> None:
    state = stored.state()
    for key, value in (item for pool in state.pools.values() for item in pool.items()):
        out(one_line(f"Shared: {key} = {value}"))
    for member, entries in state.member_memories.items():
        for entry in entries:
            out(one_line(f"Memory of {member.partition('/')[2]}: {entry['kind']}: {entry['text']}"))
    if state.latest and state.latest.status not in ("ok", "stopped"):
        for question in state.latest.pending.values():
            out(strip_control(question_text(question)), style="warning")
        out(f"The last turn is unfinished: {resume_command(stored.name)}", style="warning")


def fork(
    name: SessionName,
    new_name: Annotated[str, typer.Argument(help="The name of the copy.")],
    turns: Annotated[int | None, typer.Option(min=1, help="Copy only this many turns, from the first.")] = None,
    at: Annotated[
        str | None, typer.Option(metavar="ID", help="Copy what came before this call, to go on with today's files.")
    ] = None,
    manifest: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With --at: another manifest than the session's own.")
    ] = None,
    workspace: Workspace = None,
    *,
    stack: StackOptions,
) -> None:
    """Copy a session's finished turns, or all up to one step, to take the conversation another way."""
    store, source = store_holding(name, workspace), find_session(name, workspace)
    names_files = manifest is not None or stack != StackOptions()
    if (at is not None and turns) or (at is None and names_files):
        raise typer.BadParameter("give either --turns, or --at and any manifest and flags.")
    if at is None:
        asyncio.run(fork_session(store, source, new_name, turns))
        err(f"Go on with: mas-ctl chat MANIFEST --session {shlex.quote(new_name)}")
        return
    from mas_runtime.sessions.fork_at import original_request, under_plan, until_step

    cut = until_step(source, at)
    compiled = compile_manifest(stack.request(manifest) if names_files else original_request(cut))
    for warning in compiled.warnings:
        err(str(warning), style="warning")
    asyncio.run(store_copy(store, source, new_name, under_plan(cut, source, compiled.plan)))
    err(f"Go on with: {resume_command(new_name)}")


def diff(
    first: SessionName,
    second: Annotated[str, typer.Argument(help="The session to compare it with.")],
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> None:
    """Show where two sessions part."""
    from mas_runtime.sessions.comparison import partings

    found = partings(find_session(first, workspace), find_session(second, workspace))
    if not found and not as_json:
        out("The sessions are alike: the same queries, requests, replies, calls, results and answers.")
    for parting in found:
        sides = ((first, parting.first), (second, parting.second))
        if as_json:
            steps = [{"session": name, "id": step and step.id, "what": step and step.what} for name, step in sides]
            out(json.dumps({"steps": steps, "diff": parting.diff()}, ensure_ascii=False))
            continue
        out("They part here:" if parting is found[0] else "\nThey first act differently here:", style="bold")
        for mark, (name, step) in zip(("---", "+++"), sides, strict=True):
            out(one_line(f"{mark} {name}: " + (f"the {step.what} of {step.id}" if step else "has ended")))
        for line in parting.diff():
            out(strip_control(line))


def remove(names: Annotated[list[str], typer.Argument(help="The sessions.")], workspace: Workspace = None) -> None:
    """Delete sessions for good."""
    stores = {name: store_holding(name, workspace) for name in names}  # A wrong name fails before anything is deleted.
    for name, store in stores.items():
        store.delete(name)


def migrate(workspace: Workspace = None) -> None:
    """Copy this workspace's sessions from its files to the database in MAS_DATABASE_URL."""
    root = workspace_root(workspace)
    source, target = FileStore.for_workspace(root), open_store(root)
    if not target.is_remote:
        raise SetupError("MAS_DATABASE_URL is not set. Set it to the database, such as postgresql://user@host/name.")
    from mas_runtime.server.tables import copy_records
    from mas_runtime.sessions.copying import copy_workspace
    from mas_runtime.sessions.ledger import Ledger

    copied, unchanged, refused = copy_workspace(source, target, warn)
    err(f"Copied {copied} sessions to {target.location}. {unchanged} were there already.")
    Ledger(target).import_folder(source.folder)
    copy_records(source, target)
    if copied:
        err(f"The files in {source.location} are unchanged. Delete them once you no longer need them.", style="dim")
    if refused:
        raise SetupError(f"{refused} sessions were not copied. Put right what the warnings say, and run this again.")


SUBCOMMANDS = {"list": list_sessions, "show": show, "fork": fork, "diff": diff, "rm": remove, "migrate": migrate}
