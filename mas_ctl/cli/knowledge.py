"""Index and search the documents under an agent's `knowledge`."""

import json
import textwrap
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from pathlib import Path
from typing import Annotated

import typer

from mas_ctl.options import LeadingManifest, Manifest, StackOptions
from mas_ctl.terminal.agent_data import agent_with, run_redacted
from mas_ctl.terminal.output import err, out, warn
from mas_runtime.compiler.variables import Variables
from mas_runtime.core.display import strip_control
from mas_runtime.core.errors import RunError, SetupError
from mas_runtime.knowledge.index import KnowledgeIndex
from mas_runtime.knowledge.search import Knowledge
from mas_runtime.spec.plan import Plan

Member = Annotated[str | None, typer.Option(metavar="ID", help="In a team, only this member's documents.")]


def index(manifest: Manifest = None, *, stack: StackOptions, agent: Member = None) -> None:
    """Index the files that are new or changed, and name each one that cannot be read."""
    plan = stack.compile(manifest).plan
    keys = _keys(plan) if agent is None else [agent_with("knowledge", plan, _keys(plan), agent)]

    async def work(key: str, knowledge: Knowledge) -> None:
        knowledge.indexer.quiet_seconds = 0
        update = await knowledge.indexer.update()
        for warning in knowledge.warnings(update):
            warn(warning)
        is_complete = plan.agents[key].embedder.type == "none" or await knowledge.indexer.embed_missing()
        passages = await knowledge.indexer.run(KnowledgeIndex.count_passages)
        out(
            f"{key}: {update.indexed:,} indexed, {update.unchanged:,} unchanged, {update.removed:,} removed, "
            f"{len(update.unread):,} not read; {passages:,} passage{'s' * (passages != 1)} in {knowledge.indexer.path}"
        )
        if not is_complete:
            raise RunError("the documents are indexed by keyword only. Mend the embedder, and run this again.")

    _with_knowledge(plan, keys, work)


def search(
    first: LeadingManifest = None,
    query: Annotated[str | None, typer.Argument(help="What to look for, in plain words.")] = None,
    *,
    stack: StackOptions,
    top_k: Annotated[int | None, typer.Option("--top-k", "-k", min=1, max=10_000, help="The most to show.")] = None,
    agent: Member = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
) -> None:
    """Show the passages that search_knowledge would find, best first."""
    manifest, text = stack.split_text(first, query, "QUERY")
    if not text.strip():
        raise typer.BadParameter("it is empty.", param_hint="QUERY")
    plan = stack.compile(manifest).plan

    async def work(key: str, knowledge: Knowledge) -> None:
        await knowledge.update_at_start()
        passages = await knowledge.search(text, top_k)
        if as_json:
            out(json.dumps([passage._asdict() for passage in passages], indent=2))
            return
        if not passages:
            err("No passage matches.")
        for passage in passages:
            out(f"{passage.score:.2f}  {passage.title}", style="bold")
            out(textwrap.indent(strip_control(passage.text), "      ") + "\n")

    _with_knowledge(plan, [agent_with("knowledge", plan, _keys(plan), agent)], work)


def _keys(plan: Plan) -> list[str]:
    if keys := [key for key, agent in plan.agents.items() if agent.knowledge]:
        return keys
    remedy = "Add `knowledge: [{name: docs, paths: [docs/]}]` to an agent's spec."
    raise SetupError(f"{Path(plan.manifest).name} has no knowledge. {remedy}")


def _with_knowledge(plan: Plan, keys: list[str], work: Callable[[str, Knowledge], Awaitable[None]]) -> None:
    async def run(variables: Variables, warn: Callable[[str], None]) -> None:
        for key in keys:
            async with aclosing(Knowledge(plan, key, variables.env, variables.secrets, warn)) as knowledge:
                await work(key, knowledge)

    run_redacted(plan, run)


SUBCOMMANDS = {"index": index, "search": search}
