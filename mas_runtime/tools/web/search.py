"""Asks the search services that are set up, one after another, until one answers."""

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
from mas_runtime.tools.web.search_services import SERVICES, Query, Service
from mas_runtime.tools.web.settings import choice, tell_author

KEYLESS = "ddgs"
MAX_QUERY_LENGTH = 400
_MAX_RETRIES = 3
_MAX_REPLY_BYTES = 8 << 20
_LONGEST_URL = 2000
_HIGHLIGHT = re.compile(r"</?(strong|b|em|mark)>")
_USED_UP = re.compile(r"run out of searches|quota|usage limit", re.I)


class _Reply(NamedTuple):
    status: int
    data: Any
    retry_after: str


class _ServiceError(Exception):
    def __init__(self, cause: str, *, passing: bool = False, retry_after: str = "") -> None:
        super().__init__(cause)
        self.passing, self.wait_s = passing, float(retry_after) if retry_after.isdecimal() else None


async def search(query: Query, provider: object, timeout: float, env: Mapping[str, str]) -> Cited:
    query = query._replace(text=" ".join(query.text.split())[:MAX_QUERY_LENGTH])
    if not query.text:
        raise ValueError("the query is empty; give the words to search for")
    names, failures = _providers(provider, env), []
    for name in names:
        try:
            async with asyncio.timeout(timeout):
                # Another service is a better bet than the same one again.
                results = await _ask(name, query, env, timeout, _MAX_RETRIES if name == names[-1] else 0)
        except (_ServiceError, SetupError) as error:
            failures.append(f"{name}: {str(error).rstrip('.')}")
            if isinstance(error, SetupError):
                tell_author(failures[-1])
        except TimeoutError:
            failures.append(f"{name}: no answer within {timeout:g} seconds")
        else:
            value: Json = {"provider": name, **({"failed": failures} if failures else {}), "results": results}
            if not results:
                value["note"] = "Nothing was found. Try other or fewer words."
            return Cited(value, [{"title": each["title"], "url": each["url"]} for each in results])
    raise WebError(f"the search failed. {'. '.join(failures)}.")


def _providers(provider: object, env: Mapping[str, str]) -> list[str]:
    """A query reaches the keyless engines only if they were chosen, or if nothing else is set up."""
    known = [*SERVICES, KEYLESS]
    if provider:
        return [
            choice("params.provider", each, known) for each in (provider if isinstance(provider, list) else [provider])
        ]
    first = [choice("SEARCH_PROVIDER", env["SEARCH_PROVIDER"], known)] if env.get("SEARCH_PROVIDER") else []
    set_up = [name for name, service in SERVICES.items() if env.get(service.enabled_by, "").strip()]
    return list(dict.fromkeys(first + set_up)) or [KEYLESS]


async def _ask(name: str, query: Query, env: Mapping[str, str], timeout: float, retries: int) -> list[dict[str, str]]:
    if name == KEYLESS:
        return _cleaned(await in_thread(lambda: _keyless(query, env, timeout)), "href", "body", query.limit)
    service, clock = SERVICES[name], asyncio.get_running_loop().time
    deadline, attempts = clock() + timeout, itertools.count()
    while True:
        try:
            found = _results(name, await _send(service, query, env), env.get(service.key_variable, "").strip())
            return _cleaned(found, service.link_field, service.snippet_field, query.limit)
        except _ServiceError as error:
            attempt = next(attempts)
            wait_s = 0.5 * 2**attempt if error.wait_s is None else error.wait_s
            if not error.passing or attempt >= retries or clock() + wait_s >= deadline:
                raise
        await asyncio.sleep(wait_s)


async def _send(service: Service, query: Query, env: Mapping[str, str]) -> _Reply:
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
            return _Reply(response.status, _json(await response.body()), response.headers.get("retry-after", ""))
    except HttpError as error:
        raise _ServiceError(str(error), passing=error.retryable) from error
    finally:
        await client.aclose()


def _json(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def _results(name: str, reply: _Reply, key: str) -> Any:
    service, said = SERVICES[name], _complaint(reply.data)
    said = shorten(said.replace(key, "[redacted]").replace(quote_plus(key), "[redacted]") if key else said, 300)
    if reply.status != 200:
        cause = f"HTTP {reply.status}" + (f" ({said})" if said else "")
        if name == "searxng" and reply.status == 403:
            raise SetupError(f"{cause}; add json to search.formats in its settings.yml")
        if reply.status == 401 or 300 <= reply.status < 400 or "SUBSCRIPTION_TOKEN_INVALID" in said:
            raise SetupError(f"{cause}; check {service.url_variable if reply.status < 400 else service.enabled_by}")
        passing = (reply.status in (408, 409, 429) or reply.status >= 500) and not _USED_UP.search(said)
        raise _ServiceError(cause, passing=passing, retry_after=reply.retry_after)
    if not isinstance(reply.data, dict):
        raise _ServiceError(f"the reply is not a JSON object; check {service.url_variable}")
    # SerpAPI reports an empty page as an error of a search that succeeded.
    if said and _at(reply.data, "search_metadata", "status") != "Success":
        raise _ServiceError(said)
    found = _at(reply.data, *service.results_at)
    if not found and reply.data.get("unresponsive_engines"):
        raise _ServiceError(
            shorten(f"no results, and engines that did not answer: {reply.data['unresponsive_engines']}", 300)
        )
    return found


def _complaint(data: Any) -> str:
    said = _at(data, "detail", "error") or _at(data, "error") or _at(data, "detail") or ""
    if isinstance(said, dict):
        said = ": ".join(str(said[key]) for key in ("code", "detail", "message") if key in said)
    return " ".join(str(said).split())


def _at(data: Any, *keys: str) -> Any:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def _keyless(query: Query, env: Mapping[str, str], timeout: float) -> Any:
    ddgs = import_extra("ddgs", "web", "Searching with none of TAVILY_API_KEY, SERPAPI_API_KEY or SEARXNG_URL set")
    try:
        # It waits this long for each of several engines.
        engines = ddgs.DDGS(proxy=env.get("DDGS_PROXY") or None, timeout=max(1, int(timeout / 3)))
        return engines.text(query.text, max_results=query.limit)
    except ddgs.exceptions.DDGSException as error:
        if str(error).startswith("No results"):
            return []
        remedy = "TAVILY_API_KEY, SERPAPI_API_KEY, BRAVE_API_KEY or SEARXNG_URL gives a steadier search"
        raise _ServiceError(f"{shorten(str(error), 200)}; {remedy}") from error


def _cleaned(found: Any, link_field: str, snippet_field: str, count: int) -> list[dict[str, str]]:
    results: dict[str, dict[str, str]] = {}
    for each in found if isinstance(found, list) else ():
        url = _at(each, link_field)
        if isinstance(url, str) and len(url) <= _LONGEST_URL and url.isprintable() and parse_url(url):
            title, snippet = _plain(each.get("title"), 300), _plain(each.get(snippet_field), 1500)
            results.setdefault(url, {"title": title or url, "url": url, "snippet": snippet})
    return list(results.values())[:count]


def _plain(text: object, limit: int) -> str:
    return shorten(" ".join(html.unescape(_HIGHLIGHT.sub("", str(text or ""))).split()), limit)
