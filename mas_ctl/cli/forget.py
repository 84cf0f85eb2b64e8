"""`mas-ctl forget`."""

from functools import partial
from typing import Annotated

import typer

from mas_ctl.options import Manifest, StackOptions
from mas_ctl.terminal.output import err, out, printable
from mas_runtime import RunError
from mas_runtime.runtime.forgetting import Forgetting
from mas_runtime.server.cache import forget_answers
from mas_runtime.server.tables import forget_records


def command(
    manifest: Manifest = None,
    *,
    user: Annotated[str, typer.Option(metavar="ID", help="The user to forget.")],
    stack: StackOptions,
    redis_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The Redis of `serve --cache-ttl`. By default, MAS_REDIS_URL.")
    ] = None,
) -> None:
    """Delete one user's sessions, memories, cached results and logged text for good."""
    if not user.strip():
        raise typer.BadParameter("it is empty.", param_hint="--user")
    forgetting = Forgetting(stack.compile(manifest).plan, user)
    if url := redis_url or forgetting.env.get("MAS_REDIS_URL"):
        forgetting.remove("cached answers", partial(forget_answers, url, user))
    else:
        forgetting.beyond_reach.append(
            "the answers of `serve --cache-ttl`, until they expire. For Redis, add --redis-url"
        )
    forgetting.run()
    for store in forgetting.stores:
        forgetting.remove("server records", partial(forget_records, store, user, forgetting.deleted_sessions))
    out(printable(f"Removed for {user}:"), style="bold")
    for what, count in forgetting.removed.items():
        out(f"  {what}: {count:,}")
    out("Not reached:", style="bold")
    for place in dict.fromkeys(forgetting.beyond_reach):
        out(printable(f"  {place}"))
    for failure in forgetting.failures:
        err(f"not removed: {failure}", style="error")
    if forgetting.failures:
        raise RunError("some of this user's data is still stored. Run this again once the causes above are gone.")
