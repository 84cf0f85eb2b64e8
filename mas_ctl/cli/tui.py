"""The `mas-ctl tui` command."""

import asyncio
import contextlib
import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from mas_ctl.chat.reloading import Reloader
from mas_ctl.chat.screen import Screen, pending_questions_text
from mas_ctl.chat.setup import ChatOptions, run_and_exit
from mas_ctl.chat.turns import WAITING_FOR_A_PERSON
from mas_ctl.options import Manifest, StackOptions
from mas_ctl.program import switches
from mas_ctl.terminal.output import err
from mas_ctl.tui.controller import TuiController
from mas_ctl.tui.terminal import CapturedOutput, has_terminal, redirect_standard_streams
from mas_runtime import SetupError
from mas_runtime.compiler.planning import Compiled
from mas_runtime.compiler.request import Request

if TYPE_CHECKING:
    from mas_ctl.tui.app import Tui


def command(
    manifest: Manifest = None,
    *,
    stack: StackOptions,
    chat_options: ChatOptions,
    interactive: Annotated[bool, typer.Option("--interactive", "-i", help="It always is.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="On leaving, print one JSON object a turn.")] = False,
    trace: Annotated[bool, typer.Option("--trace", help="Show every event in the output pane.")] = False,
) -> None:
    """Talk to an agent in a full-screen interface."""
    compiled = stack.compile(manifest)
    if not all(query.strip() or chat_options.attach for query in chat_options.queries or ()):
        raise typer.BadParameter("the query is empty.", param_hint="-q")
    if not has_terminal():
        raise SetupError("the TUI needs a terminal. In a script or a pipe, use `mas-ctl chat` with the same options.")
    run_and_exit(_run(stack.request(manifest), compiled, chat_options, as_json, trace))


async def _run(request: Request, compiled: Compiled, chat_options: ChatOptions, as_json: bool, trace: bool) -> int:
    attachments, output = chat_options.attachments(), CapturedOutput(compiled.secrets().redact)
    output.warnings += map(str, compiled.warnings)
    async with contextlib.AsyncExitStack() as closing:
        opened = closing.enter_context(redirect_standard_streams(output))
        runtime, options = await chat_options.start(request, compiled, closing, output.warn, interactive=True)
        reloader = Reloader(request, compiled, closing, is_recording="recorder" in options)
        controller = TuiController(
            runtime, options | {"streaming": chat_options.stream is not False}, attachments, reloader
        )
        await closing.enter_async_context(contextlib.aclosing(controller))
        await controller.open(chat_options.session_name(runtime))

        from mas_ctl.tui.app import Tui

        queries, verbose = chat_options.queries or (), switches.verbose
        await _show(Tui(controller, output, queries=queries, verbose=verbose, trace=trace, opened=opened), output)
        is_stored = controller.conversation.is_stored
    return _print_summary(controller, as_json, is_stored)


async def _show(app: "Tui", output: CapturedOutput) -> None:
    """Runs the app, and raises whatever exception or signal ended it."""
    output.on_screen = True
    try:
        await app.run_async()
    finally:
        output.on_screen = False
    if app.failure:
        raise app.failure
    if (task := asyncio.current_task()) and task.cancelling():  # Textual swallows a signal's cancellation.
        raise asyncio.CancelledError


def _print_summary(controller: TuiController, as_json: bool, is_stored: bool) -> int:
    """Prints the results or how to continue, after the screen has closed. Returns the exit code."""
    conversation = controller.conversation
    if as_json:
        screen = Screen(as_json=True, exchanges=False, verbose=False, trace=False)
        for result, error in controller.outcomes.values():
            screen.finish(result, error)
    if conversation.state.latest and conversation.state.latest.status == "suspended":
        if not as_json:
            err(pending_questions_text(conversation.result()), style="warning")
        return WAITING_FOR_A_PERSON
    if conversation.state.latest and is_stored:
        err(f"To go on later, add --session {shlex.quote(conversation.name)}", style="dim")
    return 0
