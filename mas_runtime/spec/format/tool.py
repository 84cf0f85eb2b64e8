"""`kind: Tool`."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from mas_runtime.core.tools import ToolEffect
from mas_runtime.spec.format.base import Anything, Block, Metadata, Positive, Text, matching


class Parameter(Block):
    name: Text
    """The argument's name."""
    type: Literal["string", "integer", "number", "boolean", "array", "object"] = "string"
    """Its JSON type."""
    description: str | None = None
    """What the model is told of it."""
    required: bool = False
    """Whether a call without it is refused."""
    default: Any = None
    """What the tool gets when the model leaves it out."""
    enum: list[Any] | None = None
    """The only values that it may have."""
    examples: list[Any] | None = None
    """Values to show the model."""
    items: Anything | None = None
    """For an array: the JSON Schema of its items."""


class Returns(Block):
    type: str | None = None
    """The result's type."""
    description: str | None = None
    """What the result means."""


class Implementation(Block):
    kind: Literal["python", "memory"] = "python"
    """`memory` stands for the runtime's own memory tools."""
    module_path: Text | None = None
    """A Python file, relative to this one, or an importable module."""
    function: Text | None = None
    """A function in it, sync or async, or a LangChain tool object."""
    class_name: Text | None = None
    """A class in it, built with `params` and called as `execute(**arguments)`."""
    params: Anything | None = None
    """Keywords for the class, or fixed arguments of the function."""


class ToolSpecBlock(Block):
    description: str | None = None
    """What the model is told. By default, the docstring."""
    parameters: list[Parameter] | None = None
    """The arguments. By default, they come from the type hints."""
    returns: Returns | None = None
    """Added to the description."""
    effect: ToolEffect | None = None
    """What the tool does to the world. By default `write`."""
    idempotent: bool = False
    """`true` is `effect: idempotent`."""
    timeout_seconds: Positive | None = None
    """30 by default."""
    impl: Implementation
    """The code."""


class ToolMetadata(Metadata):
    name: Annotated[str, matching(r"^[A-Za-z0-9_-]{1,64}$", "up to 64 letters, digits, `_` and `-`")]
    """The name that the model calls."""


class ToolBlock(Block):
    """A tool's description and its code, in a file named NAME.tool.yaml."""

    apiVersion: Literal["mas/v1"]
    """The version of the format."""
    kind: Literal["Tool"]
    """The kind of file."""
    metadata: ToolMetadata
    """The tool's name and labels."""
    spec: ToolSpecBlock
    """The tool."""
