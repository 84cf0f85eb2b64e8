"""Loads the listener plugins of `spec.plugins`, which receive every event."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from typing import Any

from mas_runtime.core.errors import SetupError
from mas_runtime.core.events import Event
from mas_runtime.spec.plan import Plan
from mas_runtime.spec.resources import Listener
from mas_runtime.user_code.loader import load_code
from mas_runtime.user_code.output_capture import prints_to_stderr


class ListenerPlugin:
    """Wraps a user's listener. If the listener raises, there is one warning and the run goes on."""

    def __init__(self, plan: Plan, listener: Listener, warn: Callable[[str], None]) -> None:
        self._name, self._warn, self._failed = listener.code.attribute, warn, False
        target = load_code(plan, listener.code)
        try:
            with prints_to_stderr():
                self._plugin = target(**listener.params)
            if inspect.iscoroutinefunction(self._plugin.on_event):
                raise TypeError("on_event is async")
        except Exception as error:
            raise SetupError(
                f"{plan.origin(plan.entry, 'plugin', self._name)}: cannot load the plugin {self._name}: {error}. "
                "A plugin is a class that takes its config as keywords and has a plain method on_event(event)."
            ) from error

    def on_event(self, event: Event) -> None:
        self._safely(self._plugin.on_event, copy.deepcopy(event))

    def close(self) -> None:
        if hasattr(self._plugin, "close"):
            self._safely(self._plugin.close)

    def _safely(self, method: Callable[..., Any], *arguments: object) -> None:
        try:
            with prints_to_stderr():
                method(*arguments)
        except Exception as error:
            if not self._failed:
                self._failed = True
                self._warn(f"the plugin {self._name} failed: {type(error).__name__}: {error}")
