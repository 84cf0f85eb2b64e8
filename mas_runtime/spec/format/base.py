"""The types and helpers that every file format shares."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

Count = Annotated[int, Field(ge=1)]
CountOrZero = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Text = Annotated[str, Field(min_length=1)]
Anything = dict[str, Any]


def matching(pattern: str, means: str) -> Any:
    """A field that must match a regular expression. `means` completes "must be ..." in the error."""
    return Field(pattern=pattern, json_schema_extra={"x-means": means})


def ignored(advice: str, alias: str | None = None) -> Any:
    """A key that other runtimes define. It is accepted, with a warning that ends in `advice`."""
    extra: Anything = {"x-ignored": advice, "deprecated": True}
    return Field(None, alias=alias, description=f"Has no effect. {advice}", json_schema_extra=extra)


VariableName = Annotated[
    str, matching(r"^[A-Za-z_][A-Za-z0-9_]*$", "the name of an environment variable, not its value")
]
REMOVE_IT = "It can be removed."


def published_name(class_name: str) -> str:
    """A model's name in the JSON Schemas. `Block` ends a class name only to tell it from a class of the runtime."""
    return class_name.removesuffix("Block")


class Block(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        use_attribute_docstrings=True,
        protected_namespaces=(),
        json_schema_extra={"patternProperties": {"^x-": {}}},
    )


class OptionalMetadata(Block):
    model_config = ConfigDict(extra="allow", json_schema_extra={"x-warn-of-extras": True})

    name: Text | None = None
    """The name, as it appears in events and errors."""
    description: str | None = None
    """A note for readers. It is not part of any prompt."""
    version: str | None = None
    """Free text."""
    tags: list[str] | None = None
    """Free labels."""


class Metadata(OptionalMetadata):
    name: Text
    """The name, as it appears in events and errors."""


class FileReference(Block):
    ref: Text
    """A text file, relative to the file that names it."""
