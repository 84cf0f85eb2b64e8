import asyncio
import contextlib
import os
from typing import Annotated

import typer

from mas_ctl.options import SessionName, Workspace
from mas_ctl.terminal.output import err
from mas_runtime import SetupError
from mas_runtime.core.errors import import_extra
from mas_runtime.sessions.file_store import find_session


def command(
    name: SessionName,
    text: Annotated[str, typer.Argument(help="What to tell the agent.")],
    workspace: Workspace = None,
) -> None:
    """Tell a turn that is running on Temporal something before its next model call."""
    if not text.strip():
        raise typer.BadParameter("the text is empty.")
    stored = find_session(name, workspace)
    if stored.plan().engine != "temporal":
        raise SetupError(
            f"the turns of '{name}' do not run on Temporal, so only their own process can steer them. "
            "Type /steer TEXT there, or give the text to `resume --steer`."
        )
    import_extra("temporalio", "temporal", "Running turns on Temporal")
    from mas_runtime.engines.temporal.steering import steer_on_temporal

    with contextlib.suppress(OSError):
        os.chdir(stored.folder() or ".")  # Its `.env` files may name the server.
    asyncio.run(steer_on_temporal(stored, text))
    err("The agent will hear that before its next model call.", style="dim")
