"""YAML values that remember where they were written, and what they overrode."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from mas_runtime.core.problems import Place


class Node:
    """An immutable YAML value with its place in a file. Documents and merged results share subtrees.

    `node["a"]["b"]` never fails. A missing key gives a false Node, placed where it was deleted or else at its parent.
    """

    __slots__ = ("overrode", "place", "raw_text", "removed", "value")

    def __init__(
        self,
        value: Any,
        place: Place,
        raw_text: str | None = None,
        overrode: Node | None = None,
        removed: Mapping[str, Node] | None = None,
    ) -> None:
        self.value = value
        """A scalar, a dict of Nodes or a list of Nodes."""
        self.place = place
        """For an entry of a map, the place of its key."""
        self.raw_text = raw_text
        """An unquoted scalar exactly as written, such as `1.10`. None for any other value."""
        self.overrode = overrode
        self.removed: Mapping[str, Node] = removed or {}
        """For each key or entry that an overlay took out, a null Node at the place that did it."""

    @classmethod
    def of(cls, value: Any, place: Place) -> Node:
        """Converts plain values into Nodes that all have the same place."""
        if isinstance(value, dict):
            return cls({key: cls.of(each, place) for key, each in value.items()}, place)
        if isinstance(value, list | tuple):
            return cls([cls.of(each, place) for each in value], place)
        return value if isinstance(value, Node) else cls(value, place)

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> Node:
        if isinstance(self.value, dict) and key in self.value:  # Not `is_map`: this is the compiler's hottest line.
            found: Node = self.value[key]
            return found
        return self.removed[key] if key in self.removed else Node(None, self.place)

    def __contains__(self, key: str) -> bool:
        return self.is_map and key in self.value

    def __iter__(self) -> Iterator[Node]:
        """Iterates over a list's entries. Any other non-null value is treated as a list of one."""
        return iter(self.value if self.is_list else [self] if self else [])

    def __repr__(self) -> str:
        return f"Node({self.plain()!r}, {self.place})"

    @property
    def is_map(self) -> bool:
        return isinstance(self.value, dict)

    @property
    def is_list(self) -> bool:
        return isinstance(self.value, list)

    @property
    def text(self) -> str:
        """A scalar as it was written. Empty for a map, a list or null."""
        if isinstance(self.value, str):
            return self.value
        return "" if self.value is None or self.is_map or self.is_list else self.raw_text or str(self.value)

    def items(self) -> list[tuple[str, Node]]:
        return list(self.value.items()) if self.is_map else []

    def children(self) -> list[Node]:
        """A list's entries or a map's values. Empty for a scalar."""
        return list(self.value.values() if self.is_map else self.value if self.is_list else ())

    def get(self, key: str, default: Any = None) -> Any:
        return default if (found := self[key]).value is None else found.plain()

    def first(self, *keys: str) -> Node:
        """The value of the first of these keys that is set."""
        return next((self[key] for key in keys if self[key]), self[keys[0]])

    def pick(self, *keys: str) -> dict[str, Any]:
        """The plain values of those keys that are set."""
        return {key: self[key].plain() for key in keys if self[key]}

    def plain(self) -> Any:
        """The value as ordinary dicts, lists and scalars."""
        if isinstance(self.value, dict):
            return {key: each.plain() for key, each in self.value.items()}
        return [each.plain() for each in self.value] if isinstance(self.value, list) else self.value

    def with_value(self, value: Any) -> Node:
        return Node(value, self.place, self.raw_text, self.overrode, self.removed)

    def at(self, place: Place) -> Node:
        return Node(self.value, place, self.raw_text, self.overrode, self.removed)

    def with_key(self, key: str, child: Node) -> Node:
        return self.with_value((self.value if self.is_map else {}) | {key: child})

    def without(self, *keys: str) -> Node:
        return self.with_value({key: each for key, each in self.items() if key not in keys}) if self.is_map else self
