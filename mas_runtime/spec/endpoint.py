"""The model endpoint of a Plan, and the `env:` references that infra values may hold."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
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
    """Where and how models are called. It holds `env:` references and variable names, never their values."""

    name: str
    client: Literal["direct", "litellm", "auto", "embedded", "mock"] = "direct"
    """`auto` sends `provider/model` names to that provider, and other names to `api_base`."""
    api_base: str = ""
    api_key_env: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    timeout_s: float = 600.0
    max_retries: int = 3
    default_model: str = DEFAULT_MODEL
    default_embedder: str | None = None
    mappings: dict[str, str] = field(default_factory=dict)
    prices: dict[str, Price] = field(default_factory=dict)
    """Prices by the provider's or the manifest's name for a model. They win over the bundled table."""
    embedded: Embedded | None = None
    others: dict[str, Endpoint] = field(default_factory=dict)
    """Further servers, by their key under `endpoints`. Each has only an address, a key, headers and limits."""
    routes: dict[str, str] = field(default_factory=dict)
    """From a manifest's model name to the key in `others` of the server that has it."""

    def for_model(self, model: str) -> Endpoint:
        """The endpoint that serves a manifest's model name: this one, unless a mapping names another."""
        other = self.routes.get(model or self.default_model)
        if other is None:
            return self
        return replace(self.others[other], default_model=self.default_model, mappings=self.mappings, prices=self.prices)

    def wire_name(self, model: str) -> str:
        """The name sent to the provider for a manifest's model name."""
        name = model or self.default_model
        return self.mappings.get(name, name)

    def shown_name(self, model: str) -> str:
        """The model's name for users. The embedded server uses its own model unless a file or repository is named."""
        name = self.wire_name(model)
        is_embedded = self.for_model(model).client == "embedded"
        return "embedded" if is_embedded and "/" not in name and not name.endswith(".gguf") else name


def referenced_variable(value: str) -> str | None:
    """The VAR of `env:VAR` or `env:VAR|fallback`."""
    return value[4:].partition("|")[0].strip() if value.startswith("env:") else None


def variables_in(value: str) -> list[str]:
    """The names of the variables that a value refers to."""
    whole = referenced_variable(value)
    return [name for name, _ in _INSIDE_TEXT.findall(value)] if whole is None else [whole]


def expand(value: str, env: Mapping[str, str]) -> str:
    """Expands an `env:VAR|fallback` value, or each `${VAR:-fallback}` inside a value.

    An unset or empty variable gives the fallback, or an empty string.
    """
    variable = referenced_variable(value)
    if variable and variable.startswith("@"):
        # `@...` refers to a literal secret that was kept out of the Plan. That text may name variables too.
        value = env.get(variable, "")
        variable = referenced_variable(value)
    if variable is None:
        return _INSIDE_TEXT.sub(lambda found: env.get(found[1]) or found[2] or "", value)
    return env.get(variable) or value.partition("|")[2]
