"""The tools of one agent: what the model is offered, and whether a call of its making is well formed."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from mas_runtime.core.messages import Json
from mas_runtime.core.nesting import MAX_JSON_DEPTH, nests_too_deep
from mas_runtime.core.problems import suggest
from mas_runtime.core.schema_precheck import surely_valid
from mas_runtime.core.tools import EFFECT_PREFIX, MAX_OFFERED_TOOLS, ToolSpec, normalize_name
from mas_runtime.kernel.schemas import schema_faults, validator_for

if TYPE_CHECKING:
    from jsonschema.protocols import Validator


class Call(NamedTuple):
    name: str
    arguments: Json
    spec: ToolSpec | None
    fault: str = ""
    """Why it cannot run, in words for the model."""

    @property
    def names(self) -> list[str]:
        """All that a rule can call it."""
        return names_in_rules(self.spec) if self.spec else [self.name]

    @property
    def shown(self) -> Json:
        """What a question for a person shows of it."""
        return {"tool": self.name, "args": self.arguments}

    @property
    def writes(self) -> bool:
        return self.spec is not None and self.spec["effect"] == "write"


def names_in_rules(spec: ToolSpec) -> list[str]:
    return [spec["name"], *spec["aliases"], EFFECT_PREFIX + spec["effect"]]


class Toolset:
    """`converters` give, by a tool's name, its arguments as its code will receive them."""

    def __init__(self, specs: Iterable[ToolSpec], converters: Mapping[str, Callable[[Json], Json]]) -> None:
        self.specs, self._converters = list(specs), converters
        self._exact = {spec["name"]: spec for spec in self.specs}
        self._loose = {normalize_name(alias): spec for spec in reversed(self.specs) for alias in spec["aliases"]}
        self._loose |= {normalize_name(name): spec for name, spec in self._exact.items()}
        self._offers = [(spec, _offer(spec)) for spec in self.specs]
        self._listed = [offer for spec, offer in self._offers if not spec.get("hidden")]
        self._validators: dict[str, Validator] = {}
        # Only the validator matches these under a time limit.
        self._with_patterns = {spec["name"] for spec in self.specs if "'pattern':" in repr(spec["parameters"])}

    def offers(self, revealed: Sequence[str]) -> list[Json]:
        """The listed tools, and the first of `revealed` that there is room for. Their order is the manifest's."""
        if not revealed:
            return self._listed
        room = MAX_OFFERED_TOOLS - len(self._listed)
        own = [name for name in revealed if name in self._exact and self._exact[name].get("hidden")]
        # An agent that lists more than the limit has a provider that takes more.
        kept = set(own[: room if room >= 0 else MAX_OFFERED_TOOLS])
        return [offer for spec, offer in self._offers if not spec.get("hidden") or spec["name"] in kept]

    def as_received(self, name: str, arguments: Json) -> Json:
        """The arguments after the tool's type hints have converted them, say to lower case."""
        return self._converters[name](arguments) if name in self._converters else arguments

    def read_call(self, name: str, arguments: str | Json) -> Call:
        spec = self._exact.get(name) or self._loose.get(normalize_name(name))
        if spec is None:
            visible = [each["name"] for each in self.specs if not each.get("hidden")]
            hint = suggest(name, visible, label="The tools are") or "There are no tools."
            return Call(name, {}, None, f"There is no tool named '{name}'. {hint}")
        try:
            parsed = STRICT_NUMBERS.decode(arguments.strip() or "{}") if isinstance(arguments, str) else arguments
        except (ValueError, RecursionError) as error:
            fault = f"The arguments are not valid JSON ({error}); they may have been cut off. Send the call again."
            return Call(spec["name"], {}, spec, fault)
        if not isinstance(parsed, dict):
            return Call(spec["name"], {}, spec, f"The arguments must be a JSON object. {_expected(spec)}")
        if nests_too_deep(parsed):
            return Call(spec["name"], {}, spec, f"The arguments nest past the limit of {MAX_JSON_DEPTH} levels.")
        if spec["name"] not in self._with_patterns and surely_valid(spec["parameters"], parsed):
            return Call(spec["name"], parsed, spec)
        if spec["name"] not in self._validators:
            self._validators[spec["name"]] = validator_for(spec["parameters"])
        faults = schema_faults(self._validators[spec["name"]], parsed)
        return Call(spec["name"], parsed, spec, faults and f"Invalid arguments: {faults}. {_expected(spec)}")


def _offer(spec: ToolSpec) -> Json:
    function = {"name": spec["name"], "description": spec["description"], "parameters": spec["parameters"]}
    return {"type": "function", "function": function}


def _expected(spec: ToolSpec) -> str:
    return f"The parameters of {spec['name']} are: {', '.join(spec['parameters'].get('properties', ())) or 'none'}."


def _refuse(text: str) -> NoReturn:
    raise ValueError(f"{text} is not a JSON number")


def _finite(text: str) -> float:
    return number if abs(number := float(text)) != float("inf") else _refuse(text)


# NaN is neither above nor below any limit that a policy sets.
STRICT_NUMBERS = json.JSONDecoder(parse_constant=_refuse, parse_float=_finite, strict=False)
