"""Reads Plans that earlier releases stored, and keeps their digests.

The tables describe the past: never update them.
"""

from __future__ import annotations

import dataclasses
from typing import Any, TypeVar, cast

from mas_runtime.spec.code import BUILT_IN, Code
from mas_runtime.spec.endpoint import Endpoint

_T = TypeVar("_T")

# The first release named its built-ins by module, in journals. Manifests may do so too.
_FIRST_MODULES = {
    **{
        name: f"mas_runtime.patterns.{name}"
        for name in (
            *("auto", "chain", "cot", "orchestrator", "plan_execute", "react", "reflection", "reflexion", "rewoo"),
            *("route", "router_evaluator_reflector", "sections", "single_pass", "tree_search", "verify", "vote"),
        )
    },
    **dict.fromkeys(("lead", "pipeline", "remote"), "mas_runtime.patterns.topologies"),
    "EventLogPlugin": "mas_runtime.adapters.event_printer",
}

# The fields that each part of a Plan had in the first release. If a class is renamed, rename its key.
_FIRST_FIELDS = {
    "ModelChoice": "name params tool_calling context_window",
    "Pattern": "name code params max_steps",
    "Window": "max_turns max_messages token_budget reserve_tokens summary_threshold keep_turns",
    "AgentPlan": (
        "name description pattern endpoint version instructions models tools skills context_providers "
        "memory embedder output_schema prompts window max_tool_output_words governance budget controls "
        "peers is_team remote pool member_memory"
    ),
    "Telemetry": "events_file trace_content journal otlp",
    "Plan": "entry agents manifest root flavour engine telemetry listeners env_files credentials origins",
    "Code": "attribute file module sha256",
    "ToolOptions": "effect timeout hidden cache_ttl cache_url",
    "PythonTool": "name code aliases params description parameters options",
    "ToolServer": "id transport url headers command args env cwd timeout tools",
    "ServerTools": "server select options",
    "Skill": "name description body folder",
    "ContextProvider": "name code phases timeout params",
    "Embedder": "type model code",
    "MemorySeed": "content id source user category metadata",
    "MemorySpec": ("type path url api_key_env collection top_k min_score dedup dedup_threshold categories seeds tools"),
    "Listener": "code params",
    "Policy": "name hook action tools condition threshold message",
    "Governance": "hitl_on_tool hitl_on_tool_result hitl_once_per_turn hitl_mode policies",
    "Budget": "max_llm_calls max_tool_calls max_tokens max_cost_usd max_seconds",
    "Controls": "requests_per_minute failure_threshold reset_timeout_s",
    "Peer": "id key description tool takes_over",
    "Remote": "url api_key_env timeout",
    "MemberMemory": "working_max_entries long_term_max_entries context_limit",
    "Price": "input output cached_input",
    "Embedded": "model file context_window threads",
    "Endpoint": (
        "name client api_base api_key_env headers timeout_s max_retries default_model default_embedder "
        "mappings prices embedded"
    ),
}


_FIRST_HASHES = {
    "calculator.py": "f743c783f6e520e0cae40889898f81ed4e255a1c5537fcad9a9fabf6f72ec5d7",
    "scrape_webpage.py": "2c0998770d097983122d1d1fe8031345331c37e1c1cf037a6e8cef1ca742c1dc",
    "summarize_text.py": "0ac288c384e6d1f28c3d2ff6f5d3137240ae63ec624de087a3687c6421f1396b",
    "web_search.py": "79d4ff449b552bcb9b822b3ec2cbef5508ab91453c7b8341c844a1f12ef892f3",
}


def built_in_at(module: str, attribute: str) -> Code | None:
    """The built-in that an earlier release kept in this module, if any."""
    return Code(attribute, module=BUILT_IN) if _FIRST_MODULES.get(attribute) == module else None


def upgraded(part: _T) -> _T:
    """A stored Plan, or a part of one, as this release would have written it."""
    value: Any = part
    if isinstance(value, Code):
        value = built_in_at(value.module, value.attribute) or value
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {each.name: upgraded(getattr(value, each.name)) for each in dataclasses.fields(value)}
        value = dataclasses.replace(value, **fields)
    elif isinstance(value, dict):
        value = {key: upgraded(each) for key, each in value.items()}
    elif type(value) is tuple:  # A named one, such as a Place, holds no Code.
        value = tuple(map(upgraded, value))
    return cast(_T, value)


def in_first_form(part: Any) -> Any:
    """A Plan, or a part of one, as the JSON that its digest is computed from.

    Stored turns, caches and experiments are keyed by that digest. So built-ins keep the module names of the first
    release, and a field added since is left out while it has its default.
    """
    if isinstance(part, dict):
        return {key: in_first_form(each) for key, each in part.items()}
    if isinstance(part, tuple | list):
        return [in_first_form(each) for each in part]
    if not dataclasses.is_dataclass(part):
        return part
    if isinstance(part, Code) and part.module == BUILT_IN:
        part = dataclasses.replace(part, module=_FIRST_MODULES.get(part.attribute, BUILT_IN))
    if isinstance(part, Code) and part.file.startswith("@"):  # A bundled tool's code changes with any release.
        part = dataclasses.replace(part, sha256=_FIRST_HASHES.get(part.file.rpartition("/")[2], ""))
    # The default time-out was 120.0. A `timeout_seconds: 600` from an infra file is an int, and stays as it is.
    if isinstance(part, Endpoint) and type(part.timeout_s) is float and part.timeout_s == 600:
        part = dataclasses.replace(part, timeout_s=120.0)
    first = _FIRST_FIELDS.get(type(part).__name__, "").split()
    return {
        each.name: in_first_form(getattr(part, each.name))
        for each in dataclasses.fields(part)
        if each.name in first or getattr(part, each.name) != _default_of(each)
    }


def _default_of(field: dataclasses.Field[Any]) -> Any:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
