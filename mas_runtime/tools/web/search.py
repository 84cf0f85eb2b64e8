"""The `web_search` tool: tries the configured search services in turn until one answers."""

from __future__ import annotations

import asyncio
import html
import itertools
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote_plus, urlencode

from mas_runtime.core.errors import SetupError, import_extra
from mas_runtime.core.messages import Json
from mas_runtime.core.secrets import shorten
from mas_runtime.core.threads import in_thread
from mas_runtime.core.tools import Cited
from mas_runtime.net.address import parse_url
from mas_runtime.net.client import HttpClient, HttpError
from mas_runtime.tools.web.address_guard import WebError
from mas_runtime.tools.web.fetch import USER_AGENT
from mas_runtime.tools.web.search_services import SERVICES, Query, SearchService
from mas_runtime.tools.web.settings import choice, warn_misconfigured

KEYLESS = "ddgs"
MAX_QUERY_LENGTH = 400
_MAX_RETRIES = 3
_MAX_REPLY_BYTES = 8 << 20
_LONGEST_URL = 2000
_HIGHLIGHT = re.compile(r"</?(strong|b|em|mark)>")
_QUOTA_EXHAUSTED = re.compile(r"run out of searches|quota|usage limit", re.I)


class _SearchReply(NamedTuple):
    status: int
    data: Any
    retry_after: str


class _ServiceError(Exception):
    def __init__(self, cause: str, *, retryable: bool = False, retry_after: str = "") -> None:
        super().__init__(cause)
        self.retryable, self.wait_s = retryable, float(retry_after) if retry_after.isdecimal() else None


async def search(query: Query, provider: object, timeout: float, env: Mapping[str, str]) -> Cited:
    """Returns the first service's results, noting any that failed before it. `timeout` is for each service."""
    query = query._replace(text=" ".join(query.text.split())[:MAX_QUERY_LENGTH])
    if not query.text:
        raise ValueError("the query is empty; give the words to search for")
    names, failures = _providers(provider, env), []
    for name in names:
        try:
            async with asyncio.timeout(timeout):
                # Only the last service is retried: until then, the next one is more likely to answer.
                results = await _search_with(name, query, env, timeout, _MAX_RETRIES if name == names[-1] else 0)
        except (_ServiceError, SetupError) as error:
            failures.append(f"{name}: {str(error).rstrip('.')}")
            if isinstance(error, SetupError):
                warn_misconfigured(failures[-1])
        except TimeoutError:
            failures.append(f"{name}: no answer within {timeout:g} seconds")
        else:
            value: Json = {"provider": name, **({"failed": failures} if failures else {}), "results": results}
            if not results:
                value["note"] = "Nothing was found. Try other or fewer words."
            return Cited(value, [{"title": each["title"], "url": each["url"]} for each in results])
    raise WebError(f"the search failed. {'. '.join(failures)}.")


def _providers(provider: object, env: Mapping[str, str]) -> list[str]:
    """The services to try, in order. The keyless engines are used only if chosen, or if nothing else is set up."""
    known = [*SERVICES, KEYLESS]
    if provider:
        return [
            choice("params.provider", each, known) for each in (provider if isinstance(provider, list) else [provider])
        ]
    first = [choice("SEARCH_PROVIDER", env["SEARCH_PROVIDER"], known)] if env.get("SEARCH_PROVIDER") else []
    set_up = [name for name, service in SERVICES.items() if env.get(service.enabled_by, "").strip()]
    return list(dict.fromkeys(first + set_up)) or [KEYLESS]


async def _search_with(
    name: str, query: Query, env: Mapping[str, str], timeout: float, retries: int
) -> list[dict[str, str]]:
    """Searches with one service, retrying temporary failures with backoff."""
    if name == KEYLESS:
        return _normalize_results(
            await in_thread(lambda: _search_ddgs(query, env, timeout)), "href", "body", query.limit
        )
    service, clock = SERVICES[name], asyncio.get_running_loop().time
    deadline, attempts = clock() + timeout, itertools.count()
    while True:
        try:
            found = _results(name, await _send(service, query, env), env.get(service.key_variable, "").strip())
            return _normalize_results(found, service.link_field, service.snippet_field, query.limit)
        except _ServiceError as error:
            attempt = next(attempts)
            wait_s = 0.5 * 2**attempt if error.wait_s is None else error.wait_s
            if not error.retryable or attempt >= retries or clock() + wait_s >= deadline:
                raise
        await asyncio.sleep(wait_s)


async def _send(service: SearchService, query: Query, env: Mapping[str, str]) -> _SearchReply:
    if not env.get(service.enabled_by, "").strip():
        raise SetupError(f"set {service.enabled_by}, in the environment or in .env")
    key = env.get(service.key_variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise SetupError(f"{service.key_variable} holds characters that no key has; copy it again")
    base = parse_url(env.get(service.url_variable) or service.default_url)
    if base is None:
        raise SetupError(f"{service.url_variable} is not an http:// or https:// URL")
    request = service.request(query, key)
    url = base._replace(path=base.path.rstrip("/").removesuffix(request.path) + request.path)
    headers, body = {"user-agent": USER_AGENT, "accept": "application/json", **request.headers}, b""
    if base.basic_auth:
        headers.setdefault("authorization", base.basic_auth)
    if request.method == "POST":
        headers["content-type"], body = "application/json", json.dumps(request.fields).encode()
    else:
        url = url._replace(query="&".join(filter(None, (base.query, urlencode(request.fields, errors="replace")))))
    client = HttpClient(env, _MAX_REPLY_BYTES)
    try:
        with await client.request(request.method, url, list(headers.items()), body) as response:
            return _SearchReply(response.status, _json(await response.body()), response.headers.get("retry-after", ""))
    except HttpError as error:
        raise _ServiceError(str(error), retryable=error.retryable) from error
    finally:
        await client.aclose()


def _json(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def _results(name: str, reply: _SearchReply, key: str) -> Any:
    """The list of results in a service's reply. Raises if the reply reports a failure."""
    service, message = SERVICES[name], _error_message(reply.data)
    message = shorten(
        message.replace(key, "[redacted]").replace(quote_plus(key), "[redacted]") if key else message, 300
    )
    if reply.status != 200:
        cause = f"HTTP {reply.status}" + (f" ({message})" if message else "")
        if name == "searxng" and reply.status == 403:
            raise SetupError(f"{cause}; add json to search.formats in its settings.yml")
        if reply.status == 401 or 300 <= reply.status < 400 or "SUBSCRIPTION_TOKEN_INVALID" in message:
            raise SetupError(f"{cause}; check {service.url_variable if reply.status < 400 else service.enabled_by}")
        retryable = (reply.status in (408, 409, 429) or reply.status >= 500) and not _QUOTA_EXHAUSTED.search(message)
        raise _ServiceError(cause, retryable=retryable, retry_after=reply.retry_after)
    if not isinstance(reply.data, dict):
        raise _ServiceError(f"the reply is not a JSON object; check {service.url_variable}")
    # SerpAPI reports an empty page as an error of a search that succeeded.
    if message and _lookup(reply.data, "search_metadata", "status") != "Success":
        raise _ServiceError(message)
    found = _lookup(reply.data, *service.results_at)
    if not found and reply.data.get("unresponsive_engines"):
        raise _ServiceError(
            shorten(f"no results, and engines that did not answer: {reply.data['unresponsive_engines']}", 300)
        )
    return found


def _error_message(data: Any) -> str:
    message = _lookup(data, "detail", "error") or _lookup(data, "error") or _lookup(data, "detail") or ""
    if isinstance(message, dict):
        message = ": ".join(str(message[key]) for key in ("code", "detail", "message") if key in message)
    return " ".join(str(message).split())


def _lookup(data: Any, *keys: str) -> Any:
    """The value at a path of keys in nested objects, or None."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def _search_ddgs(query: Query, env: Mapping[str, str], timeout: float) -> Any:
    ddgs = import_extra("ddgs", "web", "Searching with none of TAVILY_API_KEY, SERPAPI_API_KEY or SEARXNG_URL set")
    try:
        # ddgs applies its time-out to each of several engines, so give it a share of ours.
        engines = ddgs.DDGS(proxy=env.get("DDGS_PROXY") or None, timeout=max(1, int(timeout / 3)))
        return engines.text(query.text, max_results=query.limit)
    except ddgs.exceptions.DDGSException as error:
        if str(error).startswith("No results"):
            return []
        remedy = "TAVILY_API_KEY, SERPAPI_API_KEY, BRAVE_API_KEY or SEARXNG_URL gives a steadier search"
        raise _ServiceError(f"{shorten(str(error), 200)}; {remedy}") from error


def _normalize_results(found: Any, link_field: str, snippet_field: str, count: int) -> list[dict[str, str]]:
    """Up to `count` results with distinct, valid URLs, each as a title, a URL and a snippet."""
    results: dict[str, dict[str, str]] = {}
    for each in found if isinstance(found, list) else ():
        url = _lookup(each, link_field)
        if isinstance(url, str) and len(url) <= _LONGEST_URL and url.isprintable() and parse_url(url):
            title, snippet = _plain_text(each.get("title"), 300), _plain_text(each.get(snippet_field), 1500)
            results.setdefault(url, {"title": title or url, "url": url, "snippet": snippet})
    return list(results.values())[:count]


def _plain_text(text: object, limit: int) -> str:
    return shorten(" ".join(html.unescape(_HIGHLIGHT.sub("", str(text or ""))).split()), limit)
