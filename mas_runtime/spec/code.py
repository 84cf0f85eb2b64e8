"""How a Plan refers to Python code: a tool, a pattern, a context provider, an embedder or a listener."""

from __future__ import annotations

from dataclasses import dataclass

PASSED_FUNCTION = "<function>:"
"""Starts the `ref` of a context provider that a program passed as an object. Its Code has only an attribute."""
BUILT_IN = "mas_runtime.built_in"
"""The `module` of every Code that is part of the runtime, so that stored Plans survive a move of the real module."""
TOOL_CONTRACT_MODULES = ("mas.runtime.contracts", "mas.runtime.contracts.tool_contract")
"""Where MAS-Lab's tools import `ToolContract` from. It is the only part of MAS-Lab's Python API that we provide."""


@dataclass(frozen=True, slots=True)
class Code:
    """A Python object in a file or an importable module. With neither, it was passed to `Agent.load(tools=...)`."""

    attribute: str = ""
    """The object's name. If empty, the module's only tool class is used."""
    file: str = ""
    module: str = ""
    sha256: str = ""

    @property
    def is_bundled(self) -> bool:
        """Whether the file is in the library that ships with the runtime."""
        return self.file.startswith("@")
