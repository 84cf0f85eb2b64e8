"""Logs a person in to a remote MCP server through a browser, and out again."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Awaitable, Callable, Iterator

from mcp.client import oauth

from mas_runtime.compiler.variables import variables_for
from mas_runtime.core.display import one_line
from mas_runtime.core.errors import RunError, SetupError
from mas_runtime.core.problems import suggest
from mas_runtime.spec.plan import Plan
from mas_runtime.spec.tool_sources import ServerTools
from mas_runtime.tools.mcp.oauth import auth_for, explain
from mas_runtime.tools.mcp.settings import HttpTarget, resolve


class Login:
    """The stored login of one server that a Plan uses. Raises SetupError if that server takes none."""

    def __init__(self, plan: Plan, name: str, warn: Callable[[str], None]) -> None:
        entries = (each for agent in plan.agents.values() for each in agent.tools if isinstance(each, ServerTools))
        servers = {each.server.id: each.server for each in entries}
        if name not in servers:
            remedy = suggest(name, servers, label="It uses") or f"Add mcp:{name} to its tools."
            raise SetupError(f"{plan.entry} uses no MCP server named '{name}'. {remedy}")
        server, (env, self._secrets, _) = servers[name], variables_for(plan)
        if server.transport == "stdio":
            raise SetupError(f"the tool server '{name}' is a local program, which has no login. Give it a key in env.")
        if server.oauth and server.oauth.grant == "client_credentials":
            raise SetupError(f"the tool server '{name}' uses client credentials, so it needs no login.")
        target = resolve(server, plan, env, warn)
        assert isinstance(target, HttpTarget)
        if "authorization" in target.headers and not target.oauth:
            raise SetupError(f"the tool server '{name}' is sent an Authorization header. Remove that to use a login.")
        self._name, self._target, self._auth = name, target, auth_for(name, target, env, self._secrets)

    async def log_in(self, open_url: Callable[[str], Awaitable[object]] | None) -> None:
        """Waits until the person has agreed. With no `open_url`, the SDK prints the address and opens the browser."""
        with self._explained():
            await oauth.authorize_in_browser(self._auth, open_url=open_url)

    @property
    def is_stored(self) -> bool:
        return self._target.login_folder.exists()

    async def log_out(self) -> bool:
        """Deletes the tokens. Returns whether the authorization server has revoked them too."""
        with self._explained():
            revoked = await self._auth.delete_tokens()
        shutil.rmtree(self._target.login_folder)
        return revoked

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except oauth.OAuthError as error:
            cause = one_line(self._secrets.redact(explain(error, self._name)))
            raise RunError(f"the tool server '{self._name}': {cause}.") from error
