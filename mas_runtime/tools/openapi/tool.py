"""Sends an operation's request, and words the reply for the model."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from typing import cast
from urllib.parse import unquote, urljoin

from mas_runtime.core.messages import Json
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.threads import in_thread
from mas_runtime.core.tools import Tool, ToolResult
from mas_runtime.llm.tool_schemas import portable
from mas_runtime.net.address import Url, parse_url
from mas_runtime.net.client import ConnectError, HttpClient, HttpError
from mas_runtime.spec.openapi_tools import ApiOperation, ApiServer
from mas_runtime.spec.plan import Plan
from mas_runtime.spec.tool_sources import ToolServer
from mas_runtime.tools.builtin import BuiltinTool, spec_of
from mas_runtime.tools.mcp.settings import HttpTarget, resolve
from mas_runtime.tools.openapi.request import BadArgumentError, Request, build_request
from mas_runtime.tools.results import bytes_as_text

MAX_REPLY_BYTES = 10 << 20
MAX_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
_FROM_A_GATEWAY = (502, 504)
_MAY_HAVE_ACTED = " It may have taken effect, so do not assume that it failed."
_USEFUL_HEADERS = ("location", "link", "retry-after")


class ApiClient:
    """The connections to one API, which all of an agent's operations on it share."""

    def __init__(
        self, api: ApiServer, plan: Plan, env: Mapping[str, str], secrets: Secrets, warn: Callable[[str], None]
    ) -> None:
        self._api, self._plan, self._secrets, self._warn = api, plan, secrets, warn
        self._http = HttpClient(env, MAX_REPLY_BYTES)
        self._target: HttpTarget | None = None

    def tool(self, operation: ApiOperation) -> Tool:
        (listed,), options = operation.list_tools(), operation.options
        parameters, timeout = portable(operation.parameters), options.timeout or self._api.timeout
        spec = spec_of(listed, options, operation.description, parameters, timeout)
        return BuiltinTool(spec, functools.partial(self.call, operation))

    def prepare(self) -> HttpTarget:
        """Expands the URL and the headers, by the same rules as for an MCP server. Raises SetupError."""
        if self._target is None:
            server = ToolServer(self._api.id, "streamable-http", self._api.url, self._api.headers)
            self._target = cast(HttpTarget, resolve(server, self._plan, self._http.env, self._warn))
        return self._target

    async def call(self, operation: ApiOperation, arguments: Json) -> ToolResult:
        result: ToolResult
        target = self.prepare()
        try:
            result = await self._send(operation, build_request(operation, arguments, target.url, target.headers))
        except BadArgumentError as error:
            result = {"status": "error", "content": f"Error: the request was not sent: {error}."}
        except HttpError as error:
            result = {"status": "error", "content": f"Error: the API '{self._api.id}' gave no answer: {error}."}
            result = result if isinstance(error, ConnectError) else _in_doubt(operation, result)
        # Some APIs quote the request's key in an error or a link.
        return result | {"content": self._secrets.redact(result["content"])}

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _send(self, operation: ApiOperation, request: Request) -> ToolResult:
        url, is_read, headers = request.url, operation.method_effect == "read", list(request.headers.items())
        for _ in range(MAX_REDIRECTS + 1):
            with await self._http.request(operation.method, url, headers, request.body, resend=is_read) as reply:
                status, fields, body = reply.status, reply.headers, await reply.body()
            moved = _redirect(url, fields) if status in _REDIRECTS else None
            # Following a write could repeat it, and following anything elsewhere would hand over the headers.
            if not (moved and is_read and _is_under(moved, self.prepare().url)):
                result = await in_thread(functools.partial(_as_result, status, fields, body, moved))
                return _in_doubt(operation, result) if status in _FROM_A_GATEWAY else result
            url = moved
        return {"status": "error", "content": f"Error: the API redirected more than {MAX_REDIRECTS} times."}


def _redirect(url: Url, headers: Mapping[str, str]) -> Url | None:
    try:
        return parse_url(urljoin(url.with_query, headers["location"]))
    except (KeyError, ValueError):
        return None


def _is_under(url: Url, base: Url) -> bool:
    inside = f"{url.path}/".startswith(f"{base.path.rstrip('/')}/") and ".." not in unquote(url.path).split("/")
    return url.origin == base.origin and inside


def _in_doubt(operation: ApiOperation, result: ToolResult) -> ToolResult:
    """Marks a write whose outcome is unknown, so that the gate does not let the model repeat it unasked."""
    if (operation.options.effect or operation.method_effect) != "write":
        return result
    return {"status": "error", "content": result["content"] + _MAY_HAVE_ACTED, "no_reply": True}


def _as_result(status: int, headers: Mapping[str, str], body: bytes, moved: Url | None) -> ToolResult:
    charset = re.search(r"charset=\"?([\w-]+)", headers.get("content-type", ""), re.IGNORECASE)
    text = bytes_as_text(body, charset[1] if charset else "").strip() if body else ""
    if moved:  # Without its query, which is often a signature.
        notes = [f"The redirect to {moved} was not followed."]
    else:
        notes = [f"{name}: {headers[name]}" for name in _USEFUL_HEADERS if name in headers]
    is_bare = status == 200 and text and not notes
    content = text if is_bare else "\n".join(filter(None, (f"HTTP {status}", *notes, text)))
    # 303 is how some servers report a write that succeeded.
    if status < 300 or status == 303:
        return {"status": "ok", "content": content}
    return {"status": "error", "content": f"Error: {content}"}
