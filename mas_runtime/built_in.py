"""The runtime's own patterns, plugins and stand-ins, by name. Plans refer to them here, so their modules can move."""

import importlib
from typing import Any

_MODULES = {
    **{
        name: f"mas_runtime.patterns.{name}"
        for name in (
            *("auto", "chain", "cot", "orchestrator", "plan_execute", "react", "reflection", "reflexion", "rewoo"),
            *("route", "router_evaluator_reflector", "sections", "single_pass", "tree_search", "verify", "vote"),
        )
    },
    **dict.fromkeys(("lead", "pipeline", "remote"), "mas_runtime.patterns.topologies"),
    "EventLogPlugin": "mas_runtime.telemetry.event_printer",
    "removed_tool": "mas_runtime.sessions.stored",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"this version of mas-ctl has no built-in named '{name}'")
    return getattr(importlib.import_module(_MODULES[name]), name)
