"""Add to, search, list, export, import and forget an agent's long-term memories."""

import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from mas_ctl.options import LeadingManifest, Manifest, Many, StackOptions
from mas_ctl.terminal.agent_data import agent_with, run_redacted
from mas_ctl.terminal.output import err, out, warn
from mas_runtime.compiler.variables import Variables
from mas_runtime.core.display import one_line
from mas_runtime.core.errors import SetupError
from mas_runtime.core.progress_bar import ProgressBar
from mas_runtime.memory import AgentMemory, MemoryRecord, open_memory
from mas_runtime.memory.import_export import decode_import, export_line, read_memories

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object a memory.")]
Shared = Annotated[bool, typer.Option("--shared", help="Let every user recall it.")]
Source = Annotated[str, typer.Option(metavar="TEXT", help="Where it came from.")]
Category = Annotated[str | None, typer.Option(metavar="NAME", help="The category.")]


@dataclass(frozen=True)
class OwnerOptions:
    """The options that select a user's memories, and a team member's store."""

    user: Annotated[str | None, typer.Option(metavar="ID", help="This user's memories.")] = None
    agent: Annotated[str | None, typer.Option(metavar="ID", help="In a team, this member's memory.")] = None

    def __post_init__(self) -> None:
        # Most likely an unset shell variable, which must not select every user.
        if self.user is not None and not self.user.strip():
            raise typer.BadParameter("it is empty.", param_hint="--user")


def add(
    first: LeadingManifest = None,
    content: Annotated[str | None, typer.Argument(help="The text to remember.")] = None,
    *,
    owner_options: OwnerOptions,
    stack: StackOptions,
    shared: Shared = False,
    source: Source = "",
    category: Category = None,
    metadata: Annotated[Many, typer.Option("--meta", metavar="KEY=VALUE", help="A field to keep with it.")] = None,
) -> None:
    """Store one memory, and print its doc_id."""
    manifest, content = stack.split_text(first, content, "CONTENT")
    if malformed := [pair for pair in metadata or () if "=" not in pair[1:]]:
        raise typer.BadParameter(f"{malformed[0]!r} is not KEY=VALUE.", param_hint="--meta")
    fields = dict(pair.split("=", 1) for pair in metadata or ())
    record = MemoryRecord(
        content, "", owner_options.user, _shared(shared, owner_options), source, category or "", fields
    )

    async def work(memory: AgentMemory) -> None:
        (saved,) = await memory.save_all([memory.validate(record)])
        if saved.status == "duplicate":
            err(f"Not added, since this is there already: {one_line(saved.content, 200)}")
        out(saved.doc_id)

    _with_memory(manifest, stack, owner_options, work, changes=True)


def search(
    first: LeadingManifest = None,
    query: Annotated[str | None, typer.Argument(help="What to look for, in plain words.")] = None,
    *,
    owner_options: OwnerOptions,
    stack: StackOptions,
    top_k: Annotated[int | None, typer.Option("--top-k", "-k", min=1, help="The most to show.")] = None,
    category: Annotated[Many, typer.Option(metavar="NAME", help="A category to search. Repeat for several.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what memory_search would find for this user, best first."""
    manifest, text = stack.split_text(first, query, "QUERY")

    async def work(memory: AgentMemory) -> None:
        _show(memory, await memory.search(text, user=owner_options.user, top_k=top_k, category=category), as_json)

    _with_memory(manifest, stack, owner_options, work)


def list_(
    manifest: Manifest = None,
    *,
    owner_options: OwnerOptions,
    stack: StackOptions,
    category: Category = None,
    as_json: AsJson = False,
) -> None:
    """Show every memory, or one user's own, oldest first."""

    async def work(memory: AgentMemory) -> None:
        _show(memory, await memory.records(owner_options.user, category), as_json)

    _with_memory(manifest, stack, owner_options, work)


def export(
    manifest: Manifest = None, *, owner_options: OwnerOptions, stack: StackOptions, category: Category = None
) -> None:
    """Write every memory, or one user's own, to stdout as JSON Lines."""
    list_(manifest, owner_options=owner_options, stack=stack, category=category, as_json=True)


def import_(
    first: LeadingManifest = None,
    *,
    owner_options: OwnerOptions,
    stack: StackOptions,
    file: Annotated[
        str | None,
        typer.Argument(help="An export, a JSON list, a CSV, or text with a memory a line. By default, stdin."),
    ] = None,
    shared: Shared = False,
    source: Source = "",
    category: Category = None,
) -> None:
    """Store the memories in a file. If any of them is invalid, none is stored."""
    manifest, rest = stack.split(first, file)
    file = rest[0] if rest else "-"
    defaults = MemoryRecord("", "", owner_options.user, _shared(shared, owner_options), source, category or "")
    if file == "-" and sys.stdin.isatty():
        raise typer.BadParameter("name a file, or pipe one in.", param_hint="FILE")
    name = "<stdin>" if file == "-" else file
    text = decode_import(sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes(), name)

    async def work(memory: AgentMemory) -> None:
        records = read_memories(text, name, defaults, memory.validate)
        counts = Counter(saved.status for saved in await memory.save_all(records, _progress(len(records))))
        out(f"{counts['stored']} stored, {counts['replaced']} replaced, {counts['duplicate']} already there")

    _with_memory(manifest, stack, owner_options, work, changes=True)


def forget(
    first: LeadingManifest = None,
    *,
    owner_options: OwnerOptions,
    stack: StackOptions,
    doc_ids: Annotated[Many, typer.Argument(metavar="[DOC_ID]...", help="As `memory list` shows them.")] = None,
    category: Category = None,
    everything: Annotated[bool, typer.Option("--all", help="All of --user's, or all in --category.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Confirm --all for every user.")] = False,
) -> None:
    """Delete memories for good."""
    manifest, doc_ids = stack.split(first, *doc_ids or (), None)
    if bool(doc_ids) == everything:
        raise typer.BadParameter("give either the doc_ids to forget, or --all.")
    if everything and owner_options.user is None and not yes:
        raise typer.BadParameter("--all without --user deletes every user's memories. Add --user ID, or --yes.")

    async def work(memory: AgentMemory) -> None:
        records = await memory.records(owner_options.user, category)
        to_delete = records if everything else _with_ids(records, doc_ids or [], owner_options)
        await memory.forget(to_delete)
        if seeds := {seed.doc_id for seed in memory.seeds()} & {record.doc_id for record in to_delete}:
            warn(f"memory_seed brings back {', '.join(sorted(seeds))} at the next start. Remove it there too.")
        out(f"{len(to_delete)} forgotten")

    _with_memory(manifest, stack, owner_options, work, changes=True)


def reembed(
    manifest: Manifest = None,
    *,
    stack: StackOptions,
    agent: Annotated[str | None, typer.Option(metavar="ID", help="In a team, this member's memory.")] = None,
) -> None:
    """Embed every memory again, with the embedder that the manifest names now."""

    async def work(memory: AgentMemory) -> None:
        count = await memory.count()
        await memory.reembed(_progress(count))
        out(f"{count} embedded")

    _with_memory(manifest, stack, OwnerOptions(agent=agent), work, changes=True)


def _shared(shared: bool, owner_options: OwnerOptions) -> bool:
    if shared and owner_options.user:
        raise typer.BadParameter("a memory is one user's or everyone's: give --user or --shared, not both.")
    return shared


def _with_ids(records: list[MemoryRecord], doc_ids: list[str], owner_options: OwnerOptions) -> list[MemoryRecord]:
    """Returns the records with these doc_ids. Raises SetupError if an id is unknown, or several users have it."""
    wanted = set(doc_ids)
    found = [record for record in records if record.doc_id in wanted]
    owners = Counter(record.doc_id for record in found)
    for doc_id in doc_ids:
        if not owners[doc_id]:
            holder = f"'{owner_options.user}' has" if owner_options.user else "there is"
            raise SetupError(f"{holder} no memory '{doc_id}', so nothing was forgotten. See `mas-ctl memory list`.")
        if owners[doc_id] > 1:
            raise SetupError(f"several users have a memory '{doc_id}', so nothing was forgotten. Add --user ID.")
    return found


def _with_memory(
    manifest: Path | None,
    stack: StackOptions,
    owner_options: OwnerOptions,
    work: Callable[[AgentMemory], Awaitable[None]],
    *,
    changes: bool = False,
) -> None:
    """Opens the selected agent's memory, runs `work` on it, and closes it. `changes` says that `work` writes."""
    plan = stack.compile(manifest).plan
    key = agent_with("a memory", plan, [key for key, agent in plan.agents.items() if agent.memory], owner_options.agent)
    settings = plan.agents[key].memory
    if settings and settings.type == "semantic" and changes:
        raise SetupError("`semantic` memory ends with the process, so this would be lost. Use semantic-persistent.")

    async def run(variables: Variables, warn: Callable[[str], None]) -> None:
        async with aclosing(await open_memory(plan, key, variables.env, variables.secrets, warn)) as memory:
            await work(memory)

    run_redacted(plan, run)


def _show(memory: AgentMemory, records: Sequence[MemoryRecord], as_json: bool) -> None:
    if not records:
        err("No memories.")
    for record in map(memory.redacted, records):
        if as_json:
            out(export_line(record))
            continue
        owner = "shared" if record.shared else record.user and f"user {record.user}"
        labels = ", ".join(filter(None, [owner, record.category, record.source]))
        score = "" if record.score is None else f"{record.score:.2f}  "
        out(f"{score}{one_line(record.doc_id)}  {one_line(record.content)}" + (labels and f"  [{one_line(labels)}]"))


def _progress(total: int) -> Callable[[int], None]:
    """Returns a callback that advances a progress bar by a number of memories."""
    done, started, bar = 0, time.monotonic(), ProgressBar()

    def advance(count: int) -> None:
        nonlocal done
        before, done = done, min(done + count, total)
        left = (time.monotonic() - started) / max(done, 1) * (total - done)
        text = f"{done:,} of {total:,} memories" + (f", about {left:.0f} s left" if done < total else "")
        bar.update(before, done, total, text)
        if done == total:
            bar.clear()

    return advance


SUBCOMMANDS = {
    "add": add,
    "search": search,
    "list": list_,
    "export": export,
    "import": import_,
    "forget": forget,
    "reembed": reembed,
}
