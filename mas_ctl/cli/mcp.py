"""Log in to a remote MCP server with OAuth, and out again."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mas_ctl.options import Manifest, StackOptions
from mas_ctl.terminal.output import err, out, warn
from mas_runtime.compiler.planning import compile_as_far_as_possible
from mas_runtime.core.errors import ManifestError, import_extra

if TYPE_CHECKING:
    from mas_runtime.tools.mcp.login import Login

Server = Annotated[str, typer.Argument(help="The server's name, as in mcp:SERVER.")]
NoBrowser = Annotated[bool, typer.Option("--no-browser", help="Only print the address to open.")]


def login(server: Server, manifest: Manifest = None, *, stack: StackOptions, no_browser: NoBrowser = False) -> None:
    """Log in through a browser. Every later run of yours uses the login, and refreshes it."""

    async def show(url: str) -> None:
        err(f"Open this address in a browser on this machine: {url}")

    asyncio.run(_stored_login(server, manifest, stack).log_in(show if no_browser else None))
    out(f"Logged in to {server}.")


def logout(server: Server, manifest: Manifest = None, *, stack: StackOptions) -> None:
    """Delete a stored login, and ask the server to revoke it."""
    stored = _stored_login(server, manifest, stack)
    if not stored.is_stored:
        out(f"You are not logged in to {server}.")
        return
    if not asyncio.run(stored.log_out()):
        warn("the server did not revoke the tokens, so a copy of them would work until it expires.")
    out(f"Logged out of {server}.")


def _stored_login(server: str, manifest: Path | None, stack: StackOptions) -> "Login":
    import_extra("mcp", "mcp", "Logging in to an MCP server")
    from mas_runtime.tools.mcp.login import Login

    # Not held to mas.lock, since a server that needs a login cannot be locked before it.
    compiled = compile_as_far_as_possible(stack.request(manifest))
    if compiled.compilation.findings.failed:
        raise ManifestError(compiled.warnings)
    return Login(compiled.plan, server, warn)


SUBCOMMANDS = {"login": login, "logout": logout}
