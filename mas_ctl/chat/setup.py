"""The options that `chat` and `tui` share, and the process set-up for every command that runs an agent."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from mas_ctl.terminal.output import err, reserve_stdout, warn
from mas_runtime import SetupError
from mas_runtime.compiler.planning import Compiled
from mas_runtime.compiler.request import Request
from mas_runtime.core.messages import Json
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.sessions.store import summaries
from mas_runtime.sessions.stored import StoredSession
from mas_runtime.spec.plan import Plan

STDIN = Path("-")


@dataclass(frozen=True)
class ChatOptions:
    """The options that `chat` and `tui` share."""

    queries: Annotated[
        list[str] | None, typer.Option("--query", "-q", metavar="TEXT", help="Ask this. Repeat it for more turns.")
    ] = None
    session: Annotated[str | None, typer.Option(metavar="NAME", help="Start or continue a stored session.")] = None
    go_on: Annotated[bool, typer.Option("--continue", help="Continue this agent's latest session.")] = False
    user: Annotated[str | None, typer.Option(metavar="ID", help="Whose memories to use.")] = None
    attach: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Send a text, image or PDF with the first query. - is stdin."),
    ] = None
    record: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a recording for `replay`.")] = None
    cache_write: Annotated[
        bool, typer.Option("--cache-write", help="Add the replies to artifacts/llm_cache.json, for the mock flavour.")
    ] = False
    stream: Annotated[
        bool | None, typer.Option("--stream/--no-stream", help="Request streamed replies. On at a terminal.")
    ] = None
    serve_oasf: Annotated[bool, typer.Option("--serve-oasf", help="Serve the agent's cards meanwhile.")] = False
    oasf_port: Annotated[int, typer.Option(min=0, max=65535, help="Their port. By default, a free one.")] = 0

    def attachments(self) -> list[Json]:
        """Reads the `--attach` files as the content parts of a message."""
        if not self.attach:
            return []
        from mas_runtime.documents.attachments import MAX_BYTES, read_attachment

        sources = [
            ("stdin", sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b"") if path == STDIN else path
            for path in dict.fromkeys(self.attach)
        ]
        return [part for source in sources for part in read_attachment(source)]

    def session_name(self, runtime: Runtime) -> str | None:
        """The session to open, or None for a new one."""
        if not self.go_on:
            return self.session
        if self.session is not None:
            raise typer.BadParameter("give either it or --session.", param_hint="--continue")
        agent = runtime.plan.agents[runtime.plan.entry].name
        for info in summaries(runtime.store, {"agent": agent, "user": self.user}):
            with contextlib.suppress(SetupError):  # Its journal is damaged.
                if (stored := runtime.store.read(info.name)) and (stored.agent, stored.user) == (agent, self.user):
                    _warn_of_another_stack(stored, runtime.plan)
                    return stored.name
        whose = "" if self.user is None else " and this user"
        raise SetupError(f"there is no session of '{agent}'{whose} to continue. Start one without --continue.")

    async def start(
        self,
        request: Request,
        compiled: Compiled,
        closing: contextlib.AsyncExitStack,
        on_warning: Callable[[str], None] = warn,
        *,
        interactive: bool,
    ) -> tuple[Runtime, dict[str, Any]]:
        """Opens the runtime, which `closing` closes. Returns it with the keyword arguments for `Conversation`."""
        runtime = await closing.enter_async_context(contextlib.aclosing(start_runtime(compiled.plan, on_warning)))
        options = self._for_conversation(runtime, request, compiled)
        if self.serve_oasf or self.oasf_port:
            from mas_runtime.server.cards import AGENT_CARD, OASF_RECORD, serving_cards

            url = await closing.enter_async_context(serving_cards(runtime, self.oasf_port))
            err(f"Cards: {url}{OASF_RECORD} and {url}{AGENT_CARD}", style="dim")
        if interactive and runtime.plan.engine == "local":
            await runtime.resources.program()  # Report a broken tool before the user types a query.
        return runtime, options

    def _for_conversation(self, runtime: Runtime, request: Request, compiled: Compiled) -> dict[str, Any]:
        if runtime.plan.engine != "local" and (self.record or self.cache_write):
            raise SetupError("--record and --cache-write need the turns to run here. Use --flavour local for that run.")
        if self.cache_write and all(agent.endpoint.client == "mock" for agent in runtime.plan.agents.values()):
            raise SetupError(
                "--cache-write needs a live model, but this run is mocked. Drop the mock flavour or overlay."
            )
        if self.user is not None and not self.user.strip():  # As from a shell variable that is not set.
            raise typer.BadParameter("it is empty. Give an id, or leave the option out.", param_hint="--user")
        options: dict[str, Any] = {"user": self.user, "fills_cache": self.cache_write}
        if self.record:
            from mas_runtime.engines.replay.recorder import Recorder

            options["recorder"] = Recorder(self.record, request, compiled, runtime.secrets)
        return options


def _warn_of_another_stack(stored: StoredSession, plan: Plan) -> None:
    """Leaving `--stack` out would otherwise drop the stack's tools and rules unnoticed."""
    with contextlib.suppress(SetupError):
        if (stack := stored.plan().stack) and stack != plan.stack:
            warn(
                f"the session '{stored.name}' ran as the stack '{stack}', and goes on without it. Add --stack {stack}."
            )


def start_runtime(plan: Plan, on_warning: Callable[[str], None] = warn) -> Runtime:
    """Opens a runtime that owns this process: tools see the `.env` files, and what they print goes to stderr."""
    reserve_stdout()
    runtime = Runtime(plan, warn=on_warning)
    runtime.own_the_process()
    return runtime


def run_and_exit(work: Coroutine[Any, Any, int]) -> None:
    """Runs `work`, and exits with the code that it returns. SIGTERM and SIGHUP cancel it, so that it can clean up."""
    stopped_by: list[int] = []

    async def main() -> int:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task is not None

        def stop(number: int) -> None:
            if stopped_by:  # A second signal means that the clean-up hangs.
                os._exit(128 + number)
            stopped_by.append(number)
            task.cancel()

        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                loop.add_signal_handler(number, stop, number)
        return await work

    try:
        code = asyncio.run(main())
    except asyncio.CancelledError:
        code = 128 + (stopped_by[0] if stopped_by else signal.SIGINT)
    raise typer.Exit(code)
