"""Where models are served, as infra says it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

DEFAULT_MODEL = "gpt-4o-mini"
_INSIDE_TEXT = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


@dataclass(frozen=True, slots=True)
class Price:
    """US dollars for a million tokens."""

    input: float
    output: float
    cached_input: float | None = None


@dataclass(frozen=True, slots=True)
class Embedded:
    """A model that runs on this machine."""

    model: str
    """A GGUF file, or a hub repository. May be an `env:` reference."""
    file: str | None = None
    """The GGUF file to take from a repository that has several."""
    context_window: int = 4096
    threads: int | None = None


@dataclass(frozen=True, slots=True)
class Endpoint:
    """Holds `env:` references and the names of variables, never their values."""

    name: str
    client: Literal["direct", "litellm", "auto", "embedded", "mock"] = "direct"
    """`auto` sends `provider/model` names through litellm to that provider, and other names to `api_base`."""
    api_base: str = ""
    api_key_env: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    timeout_s: float = 120.0
    max_retries: int = 3
    default_model: str = DEFAULT_MODEL
    default_embedder: str | None = None
    mappings: dict[str, str] = field(default_factory=dict)
    prices: dict[str, Price] = field(default_factory=dict)
    """By wire name or manifest name; they win over the bundled table."""
    embedded: Embedded | None = None

    def wire_name(self, model: str) -> str:
        name = model or self.default_model
        return self.mappings.get(name, name)

    def shown_name(self, model: str) -> str:
        """The embedded server answers with its own model, unless the name is that of a file or a repository."""
        name = self.wire_name(model)
        return "embedded" if self.client == "embedded" and "/" not in name and not name.endswith(".gguf") else name


def referenced_variable(value: str) -> str | None:
    """The VAR of `env:VAR` or `env:VAR|fallback`."""
    return value[4:].partition("|")[0].strip() if value.startswith("env:") else None


def variables_in(value: str) -> list[str]:
    whole = referenced_variable(value)
    return [name for name, _ in _INSIDE_TEXT.findall(value)] if whole is None else [whole]


def expand(value: str, env: Mapping[str, str]) -> str:
    """Follow an `env:VAR|fallback` value, or each `${VAR:-fallback}` inside one.

    An unset or empty variable gives the fallback, or an empty string.
    """
    variable = referenced_variable(value)
    if variable and variable.startswith("@"):
        # A value that was kept out of the Plan for the key written in it may name variables too.
        value = env.get(variable, "")
        variable = referenced_variable(value)
    if variable is None:
        return _INSIDE_TEXT.sub(lambda found: env.get(found[1]) or found[2] or "", value)
    return env.get(variable) or value.partition("|")[2]
