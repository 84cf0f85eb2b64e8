"""Runs context providers: users' functions whose result is added to the prompt."""

from __future__ import annotations

import asyncio
import functools
import inspect
import threading
from collections.abc import Callable, Mapping
from typing import Any

from mas_runtime.core.errors import SetupError
from mas_runtime.core.tools import ToolContext
from mas_runtime.spec.code import PASSED_FUNCTION
from mas_runtime.spec.plan import Plan
from mas_runtime.spec.resources import ContextProvider
from mas_runtime.tools.calling import cut
from mas_runtime.tools.python import call_function, context_parameters
from mas_runtime.tools.results import as_text
from mas_runtime.user_code.loader import load_code


class LoadedContextProvider:
    def __init__(self, plan: Plan, key: str, declared: ContextProvider, live: Mapping[str, Any]) -> None:
        self._declared, self._max_words = declared, plan.agents[key].max_tool_output_words
        code = declared.code
        self._function: Any = (
            load_code(plan, code) if code.file or code.module else live.get(PASSED_FUNCTION + code.attribute)
        )
        if self._function is None:
            raise SetupError(
                f"the provider {declared.name} came from Agent.load(context_providers=...). Pass it there again."
            )
        try:
            self._context_names = context_parameters(self._function)
            inspect.signature(self._function).bind("", **declared.params, **dict.fromkeys(self._context_names))
        except (TypeError, ValueError) as error:
            raise SetupError(
                f"{plan.origin(key, 'provider', declared.name)}: cannot call the context provider {declared.name} "
                f"({error}). It must take the query first, and then its params."
            ) from error

    async def provide(self, query: str, context: ToolContext, warn: Callable[[str], None]) -> str:
        """Returns the provider's text for this query. If it fails or times out, warns and returns ""."""
        declared, timer = self._declared, asyncio.timeout(self._declared.timeout)
        try:
            async with timer:
                named = declared.params | dict.fromkeys(self._context_names, context)
                value = await call_function(functools.partial(self._function, query, **named), threading.Lock())
            return "" if value is None else cut(as_text(value), self._max_words).strip()
        except (Exception, SystemExit) as error:
            cause = f"took over {declared.timeout:g} seconds" if timer.expired() else f"failed with {error!r}"
            warn(f"the context provider {declared.name} {cause}, so the turn goes on without it.")
            return ""
