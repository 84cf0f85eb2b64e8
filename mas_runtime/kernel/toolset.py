"""One agent's tools as the kernel sees them: which are offered to the model, and whether its calls are valid."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, NotRequired, cast

from mas_runtime.core.marks import Mark
from mas_runtime.core.messages import Json, digest
from mas_runtime.core.nesting import MAX_JSON_DEPTH, nests_too_deep
from mas_runtime.core.problems import suggest
from mas_runtime.core.schema_precheck import surely_valid
from mas_runtime.core.tools import EFFECT_PREFIX, MAX_OFFERED_TOOLS, ToolSpec, is_from_mcp, normalize_name
from mas_runtime.kernel.argument_repair import repaired
from mas_runtime.kernel.long_results import READ_RESULT
from mas_runtime.kernel.schemas import STRICT_NUMBERS, schema_faults, validator_for

if TYPE_CHECKING:
    from jsonschema.protocols import Validator


class RewordedSpec(ToolSpec):
    first_release: NotRequired[Json]
    """The fields that the first release gave this tool, where they differ. Its recordings and caches hold those."""


class Call(NamedTuple):
    """A tool call, parsed and checked against the tool's schema. `spec` is None if there is no such tool."""

    name: str
    arguments: Json
    spec: ToolSpec | None
    error: str = ""
    """Why the call cannot run, in words for the model."""
    source: Call | None = None
    """For `read_result`, the call whose result it reads. The rules on that call's result apply to this one's too."""
    untrusted: Mark = ()
    """The mark of what had been read when the call was written."""

    @property
    def names(self) -> list[str]:
        """Every name by which a rule may refer to the tool."""
        return names_in_rules(self.spec) if self.spec else [self.name]

    @property
    def names_of_result(self) -> list[str]:
        """Every name by which a rule on results may refer to the tool."""
        return [*self.names, *self.source.names] if self.source else self.names

    @property
    def writes(self) -> bool:
        return self.spec is not None and self.spec["effect"] == "write"


def names_in_rules(spec: ToolSpec) -> list[str]:
    return [spec["name"], *spec["aliases"], EFFECT_PREFIX + spec["effect"]]


class Toolset:
    """`converters` has, by tool name, a function that gives the arguments as the tool's code will receive them."""

    def __init__(
        self, specs: Iterable[ToolSpec], converters: Mapping[str, Callable[[Json], Json]], *, repairs: bool = True
    ) -> None:
        self.specs, self._converters, self._repairs = list(specs), converters, repairs
        self._exact = {spec["name"]: spec for spec in self.specs}
        self._loose = {normalize_name(alias): spec for spec in reversed(self.specs) for alias in spec["aliases"]}
        self._loose |= {normalize_name(name): spec for name, spec in self._exact.items()}
        self._offers = [(spec, _offer(spec)) for spec in self.specs]
        self._listed = [offer for spec, offer in self._offers if not spec.get("hidden")]
        self._validators: dict[str, Validator] = {}
        # The quick check is skipped for these, since only the full validator matches a pattern under a time limit.
        self._with_patterns = {spec["name"] for spec in self.specs if "'pattern':" in repr(spec["parameters"])}

    @functools.cached_property
    def in_first_release(self) -> Toolset:
        """These tools as the first release described them. It did not repair arguments."""
        specs = [cast(ToolSpec, {**spec, **cast(RewordedSpec, spec).get("first_release", {})}) for spec in self.specs]
        return Toolset(specs, self._converters, repairs=False)

    @functools.cached_property
    def with_read_result(self) -> Toolset:
        """These tools and `read_result`, unless the agent has its own of that name, or providers would take no more."""
        if READ_RESULT["name"] in self._exact or len(self._listed) == MAX_OFFERED_TOOLS:
            return self
        return Toolset([*self.specs, READ_RESULT], self._converters)

    @functools.cached_property
    def mcp_digest(self) -> str:
        return digest([spec for spec in self.specs if is_from_mcp(spec)])

    def with_mcp_tools(self, specs: Sequence[ToolSpec]) -> Toolset:
        """These tools, with `specs` in place of the MCP tools. `specs` may also hold a new `discover_tools`."""
        names = {spec["name"] for spec in specs}
        others = [spec for spec in self.specs if not is_from_mcp(spec) and spec["name"] not in names]
        return Toolset([*others, *specs], self._converters)

    def offers(self, revealed: Sequence[str]) -> list[Json]:
        """The `tools` of a request: the listed ones, and as many `revealed` ones as fit, in the manifest's order."""
        if not revealed:
            return self._listed
        room = MAX_OFFERED_TOOLS - len(self._listed)
        own = [name for name in revealed if name in self._exact and self._exact[name].get("hidden")]
        # If the agent itself lists more than the limit, its provider must take more.
        kept = set(own[: room if room >= 0 else MAX_OFFERED_TOOLS])
        return [offer for spec, offer in self._offers if not spec.get("hidden") or spec["name"] in kept]

    def as_received(self, name: str, arguments: Json) -> Json:
        """The arguments after the tool's type hints have converted them, say to lower case."""
        return self._converters[name](arguments) if name in self._converters else arguments

    def parse_call(self, name: str, arguments: str | Json) -> Call:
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
        if faults and self._repairs and (valid := repaired(self._validators[spec["name"]], parsed)) is not None:
            return Call(spec["name"], valid, spec)
        return Call(spec["name"], parsed, spec, faults and f"Invalid arguments: {faults}. {_expected(spec)}")


def _offer(spec: ToolSpec) -> Json:
    function = {"name": spec["name"], "description": spec["description"], "parameters": spec["parameters"]}
    return {"type": "function", "function": function}


def _expected(spec: ToolSpec) -> str:
    return f"The parameters of {spec['name']} are: {', '.join(spec['parameters'].get('properties', ())) or 'none'}."
