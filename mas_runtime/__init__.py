"""A runtime for agents written as YAML."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from mas_runtime.core.errors import ManifestError, MasError, RunError, SetupError, StoppedError
from mas_runtime.core.tools import Cited, ToolContext, tool
from mas_runtime.core.version import __version__

__all__ = [
    "Agent",
    "Cited",
    "Context",
    "ManifestError",
    "MasError",
    "Outcome",
    "Reply",
    "Result",
    "RunError",
    "SetupError",
    "StoppedError",
    "ToolContext",
    "__version__",
    "assert_replays",
    "tool",
]

# Imported on first use, so that a command or a tool that needs none of them starts fast.
_MODULES = {
    "Agent": "api",
    "Context": "kernel.context",
    "Outcome": "kernel.context",
    "Reply": "kernel.context",
    "Result": "runtime.result",
    "assert_replays": "engines.replay",
}

if TYPE_CHECKING:
    from mas_runtime.api import Agent
    from mas_runtime.engines.replay import assert_replays
    from mas_runtime.kernel.context import Context, Outcome, Reply
    from mas_runtime.runtime.result import Result
else:

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'mas_runtime' has no attribute '{name}'")
        return getattr(importlib.import_module(f"mas_runtime.{_MODULES[name]}"), name)

    def __dir__():
        return __all__
