"""Runs tool classes that were written for MAS-Lab. One object may offer several tools."""

from __future__ import annotations

import dataclasses
import inspect
from typing import Any

from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json
from mas_runtime.core.tools import ToolContext, ToolResult, normalize_name
from mas_runtime.spec.tool_sources import OFFERED_AS, PythonTool
from mas_runtime.tools.python import FunctionTool
from mas_runtime.user_code.output_capture import prints_to_stderr


def is_mas_lab_class(target: object) -> bool:
    """A class with `execute` is an ordinary tool, unless it is a ToolContract."""
    if not (inspect.isclass(target) and hasattr(target, "on_execute_tool")):
        return False
    return not hasattr(target, "execute") or any(base.__name__ == "ToolContract" for base in target.__mro__)


class MasLabProvider:
    """One object of such a class. Its tools share it, and so its state."""

    def __init__(self, target: Any, params: Json) -> None:
        with prints_to_stderr():
            self._object = target(**params)
            self._offers = {normalize_name(each["name"]): each for each in self._object.on_collect_tools()}
        self.unused = {each["name"] for each in self._offers.values()}
        """The names that `tool` has not been asked for. Empty if the compiler could read the names from the source."""

    def tool(self, declared: PythonTool) -> FunctionTool | None:
        """None if the source names this tool but the object does not offer it, say because of its params."""
        if OFFERED_AS in declared.params:
            self.unused.clear()
            offer = self._offers.get(normalize_name(declared.params[OFFERED_AS]))
            return self._as_tool(declared, offer) if offer else None
        names = map(normalize_name, (declared.name, *declared.aliases))
        offer = next(filter(None, map(self._offers.get, names)), None)
        if offer is None and len(self._offers) != 1:
            raise SetupError(f"its class offers no tool of that name; it offers: {', '.join(self._offers) or 'none'}")
        return self._as_tool(declared, offer or next(iter(self._offers.values())))

    def _as_tool(self, declared: PythonTool, offer: Json) -> FunctionTool:
        name, run = offer["name"], self._object.on_execute_tool
        self.unused.discard(name)
        accepted = inspect.signature(run).parameters
        takes_kwargs = any(each.kind is each.VAR_KEYWORD for each in accepted.values())

        def call(_tool_context: ToolContext, **arguments: Any) -> Any:
            options = {"ctx": _tool_context, "user": _tool_context.user or ""}
            return run(name, arguments, **{key: options[key] for key in options if takes_kwargs or key in accepted})

        description = declared.description or offer.get("description") or inspect.getdoc(self._object)
        parameters = declared.parameters or {"type": "object", "properties": {}} | (offer.get("parameters") or {})
        return _MasLabTool(
            dataclasses.replace(declared, params={}, description=description, parameters=parameters), call
        )


class _MasLabTool(FunctionTool):
    def _result_of(self, value: object) -> ToolResult:
        """These tools report a failure by returning `{"error": ...}`."""
        result = super()._result_of(value)
        return result | {"status": "error"} if isinstance(value, dict) and value.get("error") else result
