from pathlib import Path
from typing import Annotated

import typer

from mas_ctl.options import StackOptions
from mas_ctl.terminal.output import err, out, reserve_stdout
from mas_runtime.engines.replay import replay_recording


def command(
    recordings: Annotated[list[Path], typer.Argument(help="Files that `chat --record` wrote.")], stack: StackOptions
) -> None:
    """Check that the agent still does what a recording shows, with no model, key or tool call."""
    reserve_stdout()
    failed, request = False, stack.request(Path() if stack.stack_name is None else None)
    for path in recordings:
        problems = replay_recording(path, request) if request.stack else replay_recording(path, more=request)
        for problem in problems:
            err(str(problem), style=problem.severity)
        if problems:
            failed = True
        else:
            out(f"{path}: the agent does the same", style="good")
    raise typer.Exit(int(failed))
