"""MAS-Lab's `mas.runtime.contracts.ToolContract`, which can be imported while a user's file loads."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from mas_runtime.core.messages import Json
from mas_runtime.spec.code import TOOL_CONTRACT_MODULES


class ToolContract:
    """A subclass writes `get_name` and `execute`, or else the two `on_` hooks, which are all that the runtime calls."""

    def get_name(self) -> str:
        return type(self).__name__

    def get_description(self) -> str:
        return ""

    def get_parameters_schema(self) -> Json:
        model = getattr(self, "Input", None)
        return model.model_json_schema() if model else {}

    def execute(self, **arguments: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs an execute or on_execute_tool method")

    def list_tools(self) -> list[Json]:
        description, parameters = self.get_description(), self.get_parameters_schema()
        return [{"name": self.get_name(), "description": description, "parameters": parameters}]

    def call_tool(self, tool_name: str, arguments: Json) -> Any:
        return self.execute(**arguments)

    def on_collect_tools(self, **_: Any) -> list[Json]:
        return self.list_tools()

    def on_execute_tool(self, tool_name: str, arguments: Json, **_: Any) -> Any:
        return self.call_tool(tool_name, arguments)


class _Importer:
    """The finder and loader of those modules and their parents."""

    def __init__(self) -> None:
        self.made: list[str] = []

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name not in ("mas", "mas.runtime", *TOOL_CONTRACT_MODULES):
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        self.made.append(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in TOOL_CONTRACT_MODULES:
            vars(module)["ToolContract"] = ToolContract


@contextlib.contextmanager
def tool_contract_importable() -> Iterator[None]:
    """Our importer comes last, so a real package named `mas` wins. Afterwards the name is free again."""
    sys.meta_path.append(importer := _Importer())
    try:
        yield
    finally:
        sys.meta_path.remove(importer)
        for name in importer.made:
            sys.modules.pop(name, None)
