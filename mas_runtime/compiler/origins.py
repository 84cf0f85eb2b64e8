"""Records the line that last changed or removed each setting, for `replay`, `diff` and `require` to point at."""

from __future__ import annotations

import itertools
import posixpath
from collections.abc import Iterator

from mas_runtime.compiler.compilation import AgentContext
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.proximity import BUNDLED_TOOL_ALIASES
from mas_runtime.core.problems import Place
from mas_runtime.core.tools import normalize_name

_SETTINGS = {
    "tools": ("tools",),
    "instructions": ("context",),
    **{
        f"governance/{key}": ("governance", key)
        for key in ("hitl_on_tool", "hitl_on_tool_result", "hitl_mode", "hitl_once_per_turn", "on_untrusted")
    },
}
_COLLECTIONS = (
    (("tools",), "tools/"),
    (("tool_registry",), "tools/"),
    (("context",), "instructions/"),
    (("skills",), "instructions/skill:"),
    (("context_manager", "skills"), "instructions/skill:"),
    (("governance", "policies"), "policy/"),
    (("budget",), "budget/"),
    (("control", "budget"), "budget/"),
)


def record_origins(context: AgentContext, layers: list[Node]) -> None:
    """Fills in `Plan.origins` for one agent. `layers` holds its spec as written, and then after each patch."""
    origins = context.compilation.origins
    for name, path in _SETTINGS.items() if layers else ():
        origins[f"{context.key}/{name}"] = _under(layers[0], path).place
    if layers:
        origins[f"{context.key}/manifest"] = layers[0].place
    for before, after in itertools.pairwise(layers):
        for name, path in _SETTINGS.items():
            old, new = _under(before, path), _under(after, path)
            if old.value is not new.value:
                origins[f"{context.key}/{name}"] = first_changed_place(old, new)
        for path, prefix in _COLLECTIONS:
            old, new = _under(before, path), _under(after, path)
            now = _by_name(new)
            for name, entry in _by_name(old).items() if old.value is not new.value else ():
                if name not in now:
                    gone = new.removed.get(name, new.removed.get(normalize_name(name)))
                    origins[f"{context.key}/removed/{prefix}{name}"] = (
                        first_changed_place(old, new) if gone is None else gone.place
                    )
                elif now[name] is not entry:
                    origins[f"{context.key}/changed/{prefix}{name}"] = first_changed_place(entry, now[name])


def first_changed_place(before: Node, after: Node) -> Place:
    """The place of the first leaf in `after` that `before` does not have."""
    known = set(_leaves(before))
    return next((place for place in _leaves(after) if place not in known), after.place)


def _leaves(node: Node) -> Iterator[Place]:
    children = [*node.removed.values(), *node.children()]
    for child in children:
        yield from _leaves(child)
    if not children:
        yield node.place


def _under(node: Node, path: tuple[str, ...]) -> Node:
    for key in path:
        node = node[key]
    return node


def _by_name(node: Node) -> dict[str, Node]:
    """A collection's entries, both by the name as written and by the name that the model sees."""
    if node.is_map:
        return dict(node.items())
    written = {
        entry["name"].text or entry.text or posixpath.basename(entry["ref"].text).partition(".")[0]: entry
        for entry in node
    }
    return written | {normalize_name(BUNDLED_TOOL_ALIASES.get(name, name)): entry for name, entry in written.items()}
