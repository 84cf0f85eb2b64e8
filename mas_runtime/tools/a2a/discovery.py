"""Connects to a remote A2A agent: fetches its agent card, picks an interface, and sends the key only to its origin."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Mapping

import httpx
from a2a.client import Client, ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from a2a.types import AgentCard
from google.protobuf.json_format import ParseError

from mas_runtime.core.errors import RunError
from mas_runtime.core.hosts import is_loopback
from mas_runtime.net.address import Url, parse_url
from mas_runtime.net.for_httpx import httpx_transport

_BINDINGS = ["JSONRPC", "HTTP+JSON"]
_CARD_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json")
_CONNECT_S = 10.0
_CARD_S = 30.0
_MAX_REPLY_BYTES = 64_000_000
_TOO_LARGE = f"it sent a reply over the limit of {_MAX_REPLY_BYTES // 1_000_000} MB"


class RemoteAgent:
    """The HTTP connection to one remote agent, and the A2A client that is built from its card."""

    def __init__(self, url: Url, key: str | None, key_variable: str, env: Mapping[str, str]) -> None:
        self.url, self._key_variable = url, key_variable
        self._key, self._authorization = key, f"Bearer {key}" if key else url.basic_auth
        self._key_header = ""
        """The header in which the card asks for the key. Empty means a bearer token."""
        self._http = httpx.AsyncClient(
            timeout=httpx.Timeout(None, connect=_CONNECT_S),
            headers={"accept-encoding": "identity"},
            follow_redirects=True,
            event_hooks={"request": [self._authorize]},
            transport=httpx_transport(httpx, url, env, _MAX_REPLY_BYTES, _TOO_LARGE),
            trust_env=False,
        )
        config = ClientConfig(httpx_client=self._http, polling=True, supported_protocol_bindings=_BINDINGS)
        self._factory = ClientFactory(config)
        self._client: Client | None = None
        self._discovering = asyncio.Lock()

    async def client(self) -> Client:
        async with self._discovering:
            self._client = self._client or self._client_for(await self._card())
            return self._client

    def forget_card(self) -> None:
        """Makes the next call fetch the card again. Use it after a failure, since the agent may have moved."""
        self._client = None

    def explain(self, error: BaseException) -> str:
        """The cause of a failed request, for the user, with a remedy where there is one."""
        cause = _http_error_behind(error)
        if isinstance(cause, httpx.HTTPStatusError):
            return self._explain_status(cause.response)
        if isinstance(cause, httpx.RequestError):
            return (
                f"the connection to {_without_secrets(cause.request.url)} failed: {str(cause) or type(cause).__name__}"
            )
        return str(error) or type(error).__name__

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _authorize(self, request: httpx.Request) -> None:
        """Adds the key only for the configured origin, so that no card or redirect can send it elsewhere."""
        name, value = (self._key_header, self._key) if self._key_header else ("authorization", self._authorization)
        for each in (name, "authorization"):
            request.headers.pop(each, None)
        if value and self._is_same_origin(parse_url(str(request.url))):
            request.headers[name] = value

    def _is_same_origin(self, url: Url | None) -> bool:
        return url is not None and url.origin == self.url.origin

    def _explain_status(self, response: httpx.Response) -> str:
        url = _without_secrets(response.request.url)
        message = f"{url} answered HTTP {response.status_code} {response.reason_phrase}".strip()
        if response.status_code not in (401, 403):
            return message
        if not self._authorization:
            remedy = f"{self._key_variable} is not set" if self._key_variable else "Name its key with api_key_env"
        elif self._is_same_origin(url):
            remedy = f"Check {self._key_variable or 'the login in its url'}"
        else:
            remedy = f"The key goes only to {self.url.scheme}://{self.url.authority}. If you trust both, change the url"
        return f"{message}. {remedy}"

    async def _card(self) -> AgentCard:
        base = self.url.path.rstrip("/")
        # The url may be the card itself, the agent's base path, or an endpoint whose card is at the site's root.
        paths = [base] if base.endswith(".json") else [folder + path for folder in (base, "") for path in _CARD_PATHS]
        errors: list[Exception] = []
        for path in dict.fromkeys(paths):
            response = await self._http.get(self.url._replace(path=path).with_query, timeout=_CARD_S)
            # Keep trying after an error: some servers answer an unknown path with a 401 or with their front page.
            try:
                if response.status_code not in (404, 405):
                    return parse_agent_card(response.raise_for_status().json())
            except httpx.HTTPStatusError as error:
                errors.append(error)
            except (ValueError, ParseError, RecursionError):
                errors.append(RunError(f"{_without_secrets(response.url)} is not an agent card. Check the url"))
        missing = RunError(f"there is no agent card at {self.url._replace(path=paths[0])}. Check the url")
        raise errors[0] if errors else missing

    def _client_for(self, card: AgentCard) -> Client:
        usable = []
        for interface in card.supported_interfaces:
            if interface.protocol_binding in _BINDINGS and (url := self._reachable_url(interface.url)):
                interface.url = url.with_query
                usable.append((interface, self._is_same_origin(url)))
        if not usable:
            offered = ", ".join(each.protocol_binding for each in card.supported_interfaces) or "no interface"
            raise RunError(f"its card offers {offered}, and {' or '.join(_BINDINGS)} at an HTTP address is needed")
        chosen = [interface for interface, same_origin in usable if same_origin] or [
            interface for interface, _ in usable
        ]
        # Never changed once set: `_authorize` must know which header to strip from a redirect that is under way.
        self._key_header = self._key_header or (_key_header(card) if self._key else "")
        return self._factory.create(AgentCard(capabilities=card.capabilities, supported_interfaces=chosen))

    def _reachable_url(self, written: str) -> Url | None:
        """An interface's URL, with the configured host in place of a local one.

        A server in a container or behind a proxy often advertises the address that it listens on.
        """
        url = parse_url(f"{self.url.scheme}://{self.url.authority}{written}" if written.startswith("/") else written)
        if url is None:
            return None
        is_another_local_port = is_loopback(self.url.host) and url.port != self.url.port
        if url.host in ("0.0.0.0", "::") or (is_loopback(url.host) and not is_another_local_port):
            return self.url._replace(path=url.path, query=url.query)
        return url


def _key_header(card: AgentCard) -> str:
    """The header that the card names for an API key, or "" if the key is to be a bearer token."""
    schemes = card.security_schemes.values()
    if not all(each.WhichOneof("scheme") in ("api_key_security_scheme", "mtls_security_scheme") for each in schemes):
        return ""
    keys = [each.api_key_security_scheme for each in schemes]
    names = sorted(each.name.lower() for each in keys if each.location == "header")
    # Accept only names that look like a key's, so that a card cannot choose a header such as Host.
    return next((name for name in names if re.fullmatch(r"x-[a-z0-9_-]+|[a-z0-9_-]*(key|token)", name)), "")


def _without_secrets(url: httpx.URL) -> Url | None:
    return parse_url(str(url))


def may_have_arrived(error: BaseException) -> bool:
    """Whether the agent may have acted on the request that failed with this error."""
    cause = _http_error_behind(error)
    if isinstance(cause, httpx.HTTPStatusError):
        return cause.response.status_code in (500, 502, 504)
    return cause is not None and not isinstance(cause, httpx.ConnectError)


def _http_error_behind(error: BaseException | None) -> httpx.HTTPError | None:
    return error if error is None or isinstance(error, httpx.HTTPError) else _http_error_behind(error.__cause__)
