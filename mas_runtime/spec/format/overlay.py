"""`kind: Overlay`. Its patch is checked against the kind that it lands on."""

from __future__ import annotations

from typing import Any, Literal

from mas_runtime.spec.format.base import Anything, Block, OptionalMetadata, Text, ignored


class TargetBlock(Block):
    kind: Literal["Agent", "MAS", "Flavour", "Infra", "any"] = "any"
    """The kind that it patches. On a team, `Agent` reaches the members."""
    name: Text | None = None
    """The one manifest or member that it patches."""


class OverlaySpec(Block):
    target: TargetBlock | None = None
    """What it applies to. A target that matches nothing is an error."""
    patch: Anything | None = None
    """The fields to merge into the target's `spec`."""
    overrides: Any = ignored("Write the values under patch.")
    plugins: Any = ignored("List plugins under patch.")
    tools: Any = ignored("List tools under patch.")


class OverlayBlock(Block):
    """Changes to merge into a manifest. The file may also be a bare `spec:` that holds them."""

    apiVersion: Literal["mas/v1"] | None = None
    """The version of the format."""
    kind: Literal["Overlay"] | None = None
    """The kind of file."""
    metadata: OptionalMetadata | None = None
    """The overlay's name and labels."""
    spec: OverlaySpec | None = None
    """The overlay."""
