import contextlib
import fcntl
import os
import select
import sys
import termios
from pathlib import Path
from typing import Annotated

import typer

from mas_ctl.chat.keyboard import Keyboard
from mas_ctl.chat.reloading import Reloader
from mas_ctl.chat.screen import Screen
from mas_ctl.chat.setup import STDIN, ChatOptions, run_and_exit
from mas_ctl.chat.turns import WAITING_FOR_A_PERSON, at_a_terminal, take_turn
from mas_ctl.options import AsJson, Manifest, StackOptions, Trace
from mas_ctl.program import switches
from mas_ctl.terminal.output import stdout, warn
from mas_runtime import SetupError
from mas_runtime.compiler.planning import Compiled
from mas_runtime.compiler.request import Request
from mas_runtime.core.messages import Json
from mas_runtime.core.text import decode
from mas_runtime.runtime.conversation import Conversation
from mas_runtime.runtime.runtime import Runtime

_MAX_PIPED_BYTES = 20_000_000


def command(
    manifest: Manifest = None,
    *,
    stack: StackOptions,
    chat_options: ChatOptions,
    interactive: Annotated[bool, typer.Option("--interactive", "-i", help="Keep asking for queries.")] = False,
    as_json: AsJson = False,
    trace: Trace = False,
) -> None:
    """Talk to an agent: with -q, from a pipe, or interactively."""
    compiled = stack.compile(manifest)
    queries = list(chat_options.queries or ())
    interactive = interactive or (not queries and sys.stdin is not None and sys.stdin.isatty())
    if STDIN in (chat_options.attach or ()) and (interactive or not queries):
        raise typer.BadParameter("with -, stdin cannot give the queries too. Use -q.", param_hint="--attach")
    if not queries and not interactive:
        queries = [_piped_query()]
    elif not interactive and _stdin_may_have_input() and not any(map(_is_stdin, chat_options.attach or ())):
        warn("with -q, stdin is not read. Send it with --attach -, or pipe in the whole query and drop -q.")
    if not all(query.strip() or chat_options.attach for query in queries):
        raise typer.BadParameter("the query is empty. Give one with -q, pipe one in, or use -i.")
    screen = Screen(as_json=as_json, exchanges=interactive, verbose=switches.verbose, trace=trace)
    run_and_exit(_chat(stack.request(manifest), compiled, chat_options, queries, screen, interactive))


async def _chat(
    request: Request,
    compiled: Compiled,
    chat_options: ChatOptions,
    queries: list[str],
    screen: Screen,
    interactive: bool,
) -> int:
    attachments = chat_options.attachments()
    async with contextlib.AsyncExitStack() as closing:
        runtime, options = await chat_options.start(request, compiled, closing, interactive=interactive)
        reloader = Reloader(request, compiled, closing, is_recording="recorder" in options)
        keyboard = _keyboard(runtime, screen, interactive)
        if keyboard:
            closing.push_async_callback(keyboard.aclose)
        streaming = stdout().isatty() if chat_options.stream is None else chat_options.stream
        options |= {"approve": keyboard and keyboard.approve, "watch": screen.watch, "streaming": streaming}
        conversation = await closing.enter_async_context(
            Conversation(runtime, chat_options.session_name(runtime), **options)
        )
        if interactive and keyboard:
            from mas_ctl.chat.repl import Repl

            code = await Repl(conversation, screen, keyboard, reloader).run(queries, attachments)
            return code if code == WAITING_FOR_A_PERSON or not at_a_terminal() else 0
        return await _ask_each(conversation, screen, queries, attachments)


async def _ask_each(conversation: Conversation, screen: Screen, queries: list[str], attachments: list[Json]) -> int:
    """Runs a turn for each query, and stops at the first that waits for a person. Returns the exit code."""
    for number, query in enumerate(queries, 1):
        if code := await take_turn(conversation, screen, conversation.run(query, attachments=attachments)):
            if number < len(queries):
                warn(f"only {number} of the {len(queries)} queries were asked. Ask the others after resuming.")
            return code
        attachments = []
    return 0


def _piped_query() -> str:
    data = sys.stdin.buffer.read(_MAX_PIPED_BYTES + 1) if sys.stdin else b""
    if len(data) > _MAX_PIPED_BYTES:
        raise SetupError(f"the query on stdin is over the limit of {_MAX_PIPED_BYTES // 10**6} MB. Send a part of it.")
    return decode(data, "stdin").strip()


def _stdin_may_have_input() -> bool:
    """Whether input is waiting, or a pipe is still open, so that its writer may only be slow."""
    with contextlib.suppress(OSError):
        is_waiting = any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
        return not os.isatty(0) and (is_waiting or not select.select([0], [], [], 0)[0])
    return False


def _is_stdin(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return path == STDIN or os.path.samestat(path.stat(), os.fstat(0))
    return False


def _keyboard(runtime: Runtime, screen: Screen, interactive: bool) -> Keyboard | None:
    """The line editor at a terminal, plain stdin for other interactive use, or None if nobody can answer."""
    if interactive and at_a_terminal() and stdout().isatty():
        from mas_ctl.chat.editor import Editor

        return Editor(screen.markdown, runtime.secrets.redact, keeps_history=runtime.plan.telemetry.trace_content)
    return Keyboard() if interactive or at_a_terminal() else None
