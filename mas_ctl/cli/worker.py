import contextlib
from typing import Annotated

import typer

from mas_ctl.chat.setup import run_and_exit, start_runtime
from mas_ctl.options import Manifest, StackOptions
from mas_ctl.program import switches
from mas_ctl.terminal.output import err, warn
from mas_runtime.core.display import one_line
from mas_runtime.core.errors import import_extra
from mas_runtime.spec.plan import Plan


def command(
    manifest: Manifest = None,
    *,
    stack: StackOptions,
    concurrency: Annotated[int, typer.Option(min=1, help="How many model and tool calls to run at once.")] = 100,
) -> None:
    """Serve the turns that `--flavour distributed` sends to Temporal."""
    plan = stack.compile(manifest).plan
    if stack.plugins:
        warn("--plugin has no effect on a worker. Events are heard by the process that asks, so give it there.")
    run_and_exit(_serve(plan.without_listeners(), concurrency))


async def _serve(plan: Plan, concurrency: int) -> int:
    import_extra("temporalio", "temporal", "Running turns on Temporal")
    from mas_runtime.engines.temporal.worker import serve_turns

    async with contextlib.aclosing(start_runtime(plan)) as runtime:
        await serve_turns(runtime, concurrency=concurrency, announce=err, log=_log)
    return 0


def _log(line: str) -> None:
    if switches.verbose:
        err(one_line(line), style="dim")
