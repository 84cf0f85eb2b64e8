import contextlib
import os
from collections.abc import Iterable
from typing import Annotated

import typer

from mas_ctl.chat.keyboard import Keyboard
from mas_ctl.chat.screen import Screen
from mas_ctl.chat.setup import run_and_exit, start_runtime
from mas_ctl.chat.turns import at_a_terminal, take_turn
from mas_ctl.options import AsJson, SessionName, Trace, Workspace
from mas_ctl.program import switches
from mas_ctl.terminal.output import err, stdout, warn
from mas_runtime.core.effects import Answer, Decision, Question, decisions_for
from mas_runtime.runtime.conversation import Conversation
from mas_runtime.sessions.file_store import find_session
from mas_runtime.sessions.stored import StoredSession


def command(
    name: SessionName,
    approve: Annotated[bool, typer.Option("--approve", help="Say yes to what is waiting.")] = False,
    always: Annotated[bool, typer.Option("--always", help="Say yes for this tool in this session.")] = False,
    deny: Annotated[bool, typer.Option("--deny", help="Say no to what is waiting.")] = False,
    text: Annotated[
        str | None, typer.Option("--answer", metavar="TEXT", help="Answer the question of ask_user or an MCP server.")
    ] = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why. With --deny, the model is told.")] = "",
    retry: Annotated[bool, typer.Option("--retry", help="Run an interrupted write again.")] = False,
    skip: Annotated[bool, typer.Option("--skip", help="Go on without an interrupted write.")] = False,
    only: Annotated[
        str | None, typer.Option(metavar="ID", help="Answer just this one of several open questions.")
    ] = None,
    steer: Annotated[str, typer.Option(metavar="TEXT", help="Tell the agent this before its next model call.")] = "",
    workspace: Workspace = None,
    as_json: AsJson = False,
    trace: Trace = False,
    stream: Annotated[bool | None, typer.Option("--stream/--no-stream", help="Request streamed replies.")] = None,
) -> None:
    """Finish a turn that was killed, failed, or waits for a person."""
    flags: dict[Decision, bool] = {"approve": approve, "always": always, "deny": deny, "retry": retry, "skip": skip}
    flags["answer"] = text is not None
    decisions = [decision for decision, given in flags.items() if given]
    if len(decisions) > 1 or ((reason or only is not None) and not decisions):
        raise typer.BadParameter("give one of --approve, --always, --deny, --answer, --retry and --skip.")
    answer: Answer | None = {"decision": decisions[0], "reason": reason} if decisions else None
    if answer and text is not None:
        answer["text"] = text.encode("utf-8", "replace").decode()
    stored = find_session(name, workspace)
    try:
        os.chdir(stored.folder() or ".")  # The turn's tools, `.env` files and event log are relative to it.
    except OSError:
        warn(f"the turn began in {stored.folder()}, which is gone. It goes on here.")
    screen = Screen(as_json=as_json, exchanges=False, verbose=switches.verbose, trace=trace)
    run_and_exit(_resume(stored, answer, only, steer, screen, stdout().isatty() if stream is None else stream))


async def _resume(
    stored: StoredSession, answer: Answer | None, only: str | None, steer: str, screen: Screen, streaming: bool
) -> int:
    approve = Keyboard().approve if at_a_terminal() else None
    async with (
        contextlib.aclosing(start_runtime(stored.plan_to_resume())) as runtime,
        Conversation(runtime, stored.name, approve=approve, watch=screen.watch, streaming=streaming) as conversation,
    ):
        turn = conversation.state.latest
        if turn and turn.status == "ok":
            err("That turn had finished. This was its answer.", style="dim")
        elif turn and answer and only is None:
            _warn_if_unused(answer["decision"], turn.pending.values())
        if steer:
            conversation.steer(steer)
        return await take_turn(conversation, screen, conversation.resume(answer, only))


def _warn_if_unused(decision: Decision, pending: Iterable[Question]) -> None:
    # A killed process could not ask about its writes, so `retry` and `skip` may apply to what is not pending yet.
    if decision not in ("retry", "skip", *(each for asked in pending for each in decisions_for(asked))):
        wanted = "an answer" if decision == "answer" else "approval"
        warn(f"nothing is waiting for {wanted}, so --{decision} has no effect.")
