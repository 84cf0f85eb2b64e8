"""Resolves an endpoint's `env:` references into the address, the key and the headers of a call."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from mas_runtime.core.errors import SetupError
from mas_runtime.net.address import Url, parse_url
from mas_runtime.spec.endpoint import Endpoint, expand, referenced_variable

_REMEDIES = """Ways on:
  set OPENAI_API_KEY, in the environment or in a .env file
  set OPENAI_BASE_URL to any OpenAI-compatible server
  --infra-ref standard:embedded   a small model on this machine, with no key
  --infra-ref standard:ollama     a running Ollama
  --flavour mock                  the answers cached from an earlier run
A stack takes these as `infra_refs` and `flavour` in the workspace file."""
# These choose the account that OpenAI's key bills, so they go wherever that key goes.
_OPENAI_ACCOUNT_HEADERS = {"OPENAI_ORG_ID": "openai-organization", "OPENAI_PROJECT_ID": "openai-project"}
_SET_BY_CLIENT = ("host", "content-length", "transfer-encoding")


class ResolvedEndpoint(NamedTuple):
    base: Url
    key: str | None
    headers: dict[str, str]
    """The headers that infra sets, by lower-case name."""


def resolve_target(endpoint: Endpoint, env: Mapping[str, str]) -> ResolvedEndpoint:
    """Raises SetupError, with the remedy, if the address or a required key is missing."""
    base, key, headers = _base(endpoint, env), read_key(endpoint.api_key_env, env), read_headers(endpoint, env)
    if base.host == "api.openai.com" and key is None and "authorization" not in headers:
        cause = f"{endpoint.api_key_env} is not set" if endpoint.api_key_env else "infra names no api_key_env"
        raise SetupError(f"no model to reach: {base.host} needs a key, and {cause}. {_REMEDIES}")
    if endpoint.api_key_env == "OPENAI_API_KEY":
        account = {name: read_key(variable, env) for variable, name in _OPENAI_ACCOUNT_HEADERS.items()}
        headers = {name: value for name, value in account.items() if value} | headers
    return ResolvedEndpoint(base, key, headers)


def _base(endpoint: Endpoint, env: Mapping[str, str]) -> Url:
    text, variable = expand(endpoint.api_base, env).strip(), referenced_variable(endpoint.api_base)
    if url := parse_url(text):
        return url._replace(path=url.path.rstrip("/").removesuffix("/chat/completions"))
    # The value stays out of the message: a key pasted into the wrong variable is a common cause.
    cause = "is not a URL such as http://localhost:8000/v1" if text else "is not set"
    source = f"{variable}, the api_base" if variable else "the api_base"
    remedy = _REMEDIES if endpoint.api_key_env == "OPENAI_API_KEY" else "Set it to the server's URL."
    raise SetupError(f"no model to reach: {source} of '{endpoint.name}'{',' if variable else ''} {cause}. {remedy}")


def read_key(variable: str | None, env: Mapping[str, str]) -> str | None:
    """The API key in a variable, or None if it is unset. Raises SetupError if it cannot go in a header."""
    key = env.get(variable, "").strip() if variable else ""
    if " " in key or not (key.isascii() and key.isprintable()):
        raise SetupError(
            f"the key in {variable} holds a space, a line break or a character outside ASCII, so it cannot be sent. "
            "Copy the key again, and nothing else."
        )
    return key or None


def read_headers(endpoint: Endpoint, env: Mapping[str, str]) -> dict[str, str]:
    headers = {}
    for name, written in endpoint.headers.items():
        value, variable = expand(written, env).strip(), referenced_variable(written)
        place = f"the header {name!r} of '{endpoint.name}'"
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or name.lower() in _SET_BY_CLIENT:
            raise SetupError(f"{place} is not one that infra can set. Rename or remove it.")
        if variable and not value and "|" not in written:
            raise SetupError(f"{place} comes from {variable}, which is not set. Set it in the environment or in .env.")
        if not (value.isascii() and value.isprintable()):
            raise SetupError(f"{place} holds a line break or a character outside ASCII. Correct {variable or 'it'}.")
        if value:
            headers[name.lower()] = value
    return headers
