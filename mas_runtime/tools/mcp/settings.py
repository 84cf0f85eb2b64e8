"""Expands the variables in an MCP server's settings, giving the program to start or the URL to connect to."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json, digest
from mas_runtime.core.xdg import user_folder
from mas_runtime.net.address import Url, parse_url
from mas_runtime.spec.endpoint import expand, referenced_variable
from mas_runtime.spec.plan import Plan
from mas_runtime.spec.tool_sources import OAuthClient, ToolServer

if TYPE_CHECKING:
    from mas_runtime.tools.shell.sandbox import Sandbox

# The only variables that a server inherits: those that a launcher such as npx, uvx or docker needs.
_INHERITED = re.compile(
    r"HOME|LOGNAME|USER|PATH|SHELL|TERM|TZ|TMPDIR|LANG|LANGUAGE|LC_[A-Z]+|LD_LIBRARY_PATH"
    r"|XDG_(CACHE|CONFIG|DATA|STATE)_HOME|XDG_RUNTIME_DIR|(?i:(https?|all|no)_proxy)"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
)
_WITHOUT_FALLBACK = re.compile(r"\$\{(?:env:)?(\w+|input:[^}]*)\}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class StdioTarget(NamedTuple):
    """The command line, environment and working folder of a server that runs as a child process."""

    arguments: list[str]
    env: dict[str, str]
    folder: Path
    sandbox: Sandbox | None = None


class HttpTarget(NamedTuple):
    """The URL and request headers of a remote server."""

    url: Url
    headers: dict[str, str]
    oauth: OAuthClient | None = None

    @property
    def address(self) -> str:
        """The URL without its login."""
        return f"{self.url.scheme}://{self.url.authority}{self.url.target}"

    @property
    def login_folder(self) -> Path:
        """Where the user's login is stored. It goes by the URL, so no other server is sent it, whatever its name."""
        return user_folder("state") / "mcp-logins" / digest(self.address)[:32]

    @property
    def uses_oauth(self) -> bool:
        return bool(self.oauth) or ("authorization" not in self.headers and self.login_folder.exists())


def resolve(
    server: ToolServer, plan: Plan, env: Mapping[str, str], warn: Callable[[str], None]
) -> StdioTarget | HttpTarget:
    """How to reach the server. Raises SetupError if a required variable is unset or a value is invalid."""
    # Editors define these two for their `mcp.json` files.
    settings = _TargetResolver(server, {"workspaceFolder": plan.root, "userHome": os.path.expanduser("~"), **env}, warn)
    return settings.program(plan) if server.transport == "stdio" else settings.address()


class _TargetResolver:
    def __init__(self, server: ToolServer, env: Mapping[str, str], warn: Callable[[str], None]) -> None:
        self._server, self._env, self._warn = server, env, warn
        self._owner = f"the tool server '{server.id}'"

    def program(self, plan: Plan) -> StdioTarget:
        command = os.path.expanduser(self._required(self._server.command, "the command"))
        arguments = [self._required(each, "an argument") for each in self._server.args]
        inherited = {
            name: value
            for name, value in self._env.items()
            if _INHERITED.fullmatch(name) and name not in plan.credentials and not _has_login(name, value)
        }
        target = StdioTarget(
            [command, *arguments], inherited | self._expand_optional(self._server.env, "variable"), self._cwd(plan)
        )
        if not self._server.sandbox:
            return target
        from mas_runtime.tools.shell.server import server_sandbox

        return target._replace(sandbox=server_sandbox(plan, self._server, command, str(target.folder), target.env))

    def address(self) -> HttpTarget:
        url = parse_url(self._required(self._server.url, "the url"))
        if url is None:
            # The value stays out of the message: a key pasted into the wrong variable is a common cause.
            raise SetupError(f"the url of {self._owner} is not one such as https://example.com/path. Correct it.")
        headers = {"authorization": url.basic_auth} if url.basic_auth else {}
        for name, written in self._expand_optional(self._server.headers, "header").items():
            value = written.strip()
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                raise SetupError(
                    f"the header {name!r} of {self._owner} cannot be sent. Its name must be one word, and its value "
                    "one line of ASCII."
                )
            headers[name.lower()] = value
        if self._server.oauth and "authorization" in headers:
            raise SetupError(f"{self._owner} has both oauth and an Authorization header or login. Remove one of them.")
        return HttpTarget(url, headers, self._server.oauth and self._oauth(self._server.oauth))

    def _oauth(self, client: OAuthClient) -> OAuthClient:
        texts = ("issuer", "client_id", "client_secret", "redirect_uri")
        values: Json = {name: self._required(getattr(client, name), f"oauth.{name}").strip() for name in texts}
        scopes = tuple(word for each in client.scopes for word in self._required(each, "a scope").split())
        return OAuthClient(client.grant, scopes=scopes, **values)

    def _cwd(self, plan: Plan) -> Path:
        """The working folder. The compiler prefixed the manifest's folder, which an absolute path overrides."""
        folder, *rest = re.split(r"(?:^|/)(?=\$\{|env:|~(?:/|$))", self._server.cwd, maxsplit=1)
        return Path(plan.path(folder), *(os.path.expanduser(self._required(each, "the cwd")) for each in rest))

    def _required(self, written: str, what: str) -> str:
        if variable := self._unset_variable(written):
            remedy = self._remedy(variable)
            raise SetupError(f"{what} of {self._owner} comes from {variable}, which is not set. {remedy}")
        return expand(written, self._env)

    def _expand_optional(self, values: Mapping[str, str], what: str) -> dict[str, str]:
        """Expands each value. One that refers to an unset variable is left out, with a warning."""
        found = {}
        for name, written in values.items():
            if variable := self._unset_variable(written):
                remedy = self._remedy(variable)
                self._warn(f"{variable} is not set, so {self._owner} gets no {what} {name}. {remedy}")
            else:
                found[name] = expand(written, self._env)
        return found

    def _unset_variable(self, written: str) -> str | None:
        whole = referenced_variable(written)
        names = _WITHOUT_FALLBACK.findall(written) if whole is None else [] if "|" in written else [whole]
        return next((name for name in names if not self._env.get(name)), None)

    @staticmethod
    def _remedy(variable: str) -> str:
        if variable.startswith("input:"):
            return "Only an editor can ask for an input: write ${VAR} in its place."
        return "Set it in the environment or in .env."


def _has_login(name: str, value: str) -> bool:
    return name.lower().endswith("_proxy") and "@" in value
