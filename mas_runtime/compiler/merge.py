"""Merges a patch into a document. Every overlay and flag goes through this one generic merge."""

from __future__ import annotations

import posixpath
from collections.abc import Callable

from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.nodes import Node
from mas_runtime.core.problems import suggest
from mas_runtime.core.tools import normalize_name

Keys = tuple[str, ...]

_SINGLE_VALUE_LISTS = ("args", "allowed")
_FREE_FORM = ("params", "config", "output_schema")
_REPLACED_WHOLE = (("agency",), ("workflow",))
_LISTS_OF_NAMES = ("tools", "tool_registry", "skills", "hitl_on_tool", "hitl_on_tool_result")
# `memory: semantic` is short for `memory: {type: semantic}`.
_SHORT_FOR_TYPE = (("design_pattern",), ("context_manager",), ("memory",))
_SYNONYMS = {
    "design_pattern": [("params", "config")],
    "context_manager": [("params", "config")],
    "plugins": [("params", "config")],
    "context_manager.params": [("max_turns", "window_size"), ("token_budget", "max_tokens")],
    "context_manager.config": [("max_turns", "window_size"), ("token_budget", "max_tokens")],
    "governance.policies.params": [("message", "reason")],
    "memory_seed": [("content", "text")],
}
_CALCULATOR = ("calc", "calculator")
_MAX_SUGGESTIONS = 10  # Each searches the whole list.
_OPERATIONS = ("clear", "replace", "remove", "add", "merge")


class Merger:
    """Merges maps by key and lists by each entry's name, and applies `$op` operations.

    `pattern_name` maps a pattern's aliases to one name, since switching patterns drops the old one's params.
    """

    def __init__(self, findings: Findings, pattern_name: Callable[[str], str] = normalize_name) -> None:
        self._findings, self._pattern_name = findings, pattern_name

    def merge(self, base: Node, patch: Node, path: Keys = ()) -> Node:
        """Returns `base` with `patch` applied; a null Node means that the key is deleted.

        `path` holds the keys from `spec` down to this value.
        """
        if "$op" in patch:
            return self._operate(base, patch, path)
        if patch.is_map:
            return self._merge_maps(base, patch, path)
        if patch.is_list and not _is_one_value(path):
            return self._append(base if base.is_list else _emptied(base, patch, []), patch, path)
        return _replacing(base, patch)

    def _merge_maps(self, base: Node, patch: Node, path: Keys) -> Node:
        if not patch.place.line and not base.is_map and path in (("memory",), ("llm",)):
            # For a flag, produce what a person would have written: the short form, and no empty map.
            return _replacing(base, patch["type"]) if patch["type"] else base
        if path in _SHORT_FOR_TYPE and base.text:
            base = Node({"type": base}, base.place)
        if not base.is_map or self._replaces_whole(base, patch, path):
            base = _emptied(base, patch, {})
        return self._merge_keys(base, patch, path)

    def _merge_keys(self, base: Node, patch: Node, path: Keys) -> Node:
        entries, removed = dict(base.value), dict(base.removed)
        for written, change in patch.items():
            key = _as_spelled_in(base, patch, written, path)
            merged = self.merge(base[key], change, (*path, key))
            if merged:
                entries[key] = merged
                removed.pop(key, None)
            elif entries.pop(key, None) is not None:
                removed[key] = merged
        return Node(entries, base.place, overrode=base.overrode, removed=removed)

    def _replaces_whole(self, base: Node, patch: Node, path: Keys) -> bool:
        if path == ("design_pattern",) and (chosen := patch.first("type", "ref")):
            return self._pattern_name(chosen.text) != self._pattern_name(base.first("type", "ref").text or "react")
        return path in _REPLACED_WHOLE and not any("$op" in change for _, change in patch.items())

    def _append(self, base: Node, additions: Node, path: Keys) -> Node:
        """Appends entries to a list. One with the same identity as an existing entry is merged into it."""
        entries: list[Node] = list(base.value)
        positions: dict[str, int] = {}
        for at, entry in enumerate(entries):
            positions.setdefault(_identity(entry, path), at)
        for at, entry in enumerate(entries):
            if entry["ref"].text:
                positions.setdefault(posixpath.normpath(entry["ref"].text), at)
        for addition in additions:
            at = positions.setdefault(_identity(addition, path), len(entries))
            if at == len(entries):
                entries.append(self.merge(Node(None, addition.place), addition, path))
            elif addition.is_map:
                entries[at] = self.merge(entries[at], addition, path)
        removed = {name: gone for name, gone in base.removed.items() if name not in positions}
        return Node(entries, base.place, overrode=base.overrode, removed=removed)

    def _operate(self, base: Node, patch: Node, path: Keys) -> Node:
        """Applies an `$op`, in the order clear, replace, remove, add, merge."""
        operations, name = patch["$op"], ".".join(path) or "spec"
        if not self._well_formed(patch):
            return base
        if operations["clear"].value is True:
            base = _emptied(base, operations["clear"], {} if base.is_map else [] if base.is_list else None)
        if "replace" in operations:
            base = _replacing(base, operations["replace"])
        if operations["remove"]:
            base = self._remove(base, operations["remove"], path)
        if operations["add"] and base and not base.is_list:
            self._findings.error(operations["add"], f"`add` needs a list, and {name} is none", "Use `replace`.")
        elif operations["add"]:
            base = self._append(base or _emptied(base, patch, []), operations["add"], path)
        if operations["merge"]:
            base = self._merge_keys(base if base.is_map else _emptied(base, patch, {}), operations["merge"], path)
        return base

    def _well_formed(self, patch: Node) -> bool:
        operations = patch["$op"]
        faults = [
            (each, f"'{key}' stands beside `$op`", "Move it under `$op: {merge: ...}`.")
            for key, each in patch.without("$op").items()
        ]
        faults += [
            (each, f"unknown operation '{key}'", suggest(key, _OPERATIONS))
            for key, each in operations.without(*_OPERATIONS).items()
        ]
        if not operations.is_map:
            faults.append((operations, "`$op` must be a map", "Write, for example, `$op: {remove: [NAME]}`."))
        if operations["clear"] and not isinstance(operations["clear"].value, bool):
            faults.append((operations["clear"], "`clear` must be true or false", ""))
        if operations["merge"] and not operations["merge"].is_map:
            faults.append((operations["merge"], "`merge` must be a map", "For a list, use `add`."))
        for fault in faults:
            self._findings.error(*fault)
        return not faults

    def _remove(self, base: Node, unwanted: Node, path: Keys) -> Node:
        kept = base.items() if base.is_map else [(_identity(entry, path), entry) for entry in base if base.is_list]
        called: dict[str | None, dict[str, Node]] = {}
        for name, entry in kept:
            for spelling in (name, _stem(entry)):
                called.setdefault(spelling, {})[name] = entry
        taken: dict[str, Node] = {}
        misses = 0
        for each in unwanted:
            wanted_gone = each.text if base.is_map else _identity(each, path)
            gone = [pair for pair in called.pop(wanted_gone, {}).items() if pair[0] not in taken]
            if not gone and path[-1:] in (("tools",), ("tool_registry",)) and wanted_gone in _CALCULATOR:
                gone = [pair for name in _CALCULATOR for pair in called.pop(name, {}).items() if pair[0] not in taken]
            if not gone:
                misses += 1
                left = (_stem(entry) or name for name, entry in kept if name not in taken)
                remedy = suggest(wanted_gone, left, label="It holds") if misses <= _MAX_SUGGESTIONS else ""
                self._findings.warn(
                    each, f"there is no '{each.text or wanted_gone}' in {'.'.join(path)} to remove", remedy
                )
            taken |= {name: Node(None, each.place, overrode=entry) for name, entry in gone}
        kept = [(name, entry) for name, entry in kept if name not in taken]
        if not base.is_map and not base.is_list:
            return base
        value = dict(kept) if base.is_map else [entry for _, entry in kept]
        return Node(value, base.place, overrode=base.overrode, removed={**base.removed, **taken})


def _replacing(base: Node, patch: Node) -> Node:
    """The patch's value, with a record of the value that it overrode."""
    if not base and not patch:
        return base
    was_there = bool(base) or base.overrode is not None
    return Node(patch.value, patch.place, patch.raw_text, overrode=base if was_there else None)


def _emptied(base: Node, patch: Node, empty: object) -> Node:
    return _replacing(base, Node(empty, patch.place))


def _is_one_value(path: Keys) -> bool:
    """Whether a list at this path is replaced whole, as a command's `args` are, instead of appended to."""
    return bool(path) and (
        path[-1] in _SINGLE_VALUE_LISTS or any(key in _FREE_FORM or key.startswith("x-") for key in path)
    )


def _as_spelled_in(base: Node, patch: Node, key: str, path: Keys) -> str:
    """The key to merge under: its synonym if the base uses that, as with `config` for `params`."""
    for pair in _SYNONYMS.get(".".join(path), ()):
        if key in pair and key not in base and (other := pair[pair[0] == key]) in base and other not in patch:
            return other
    return key


def _identity(entry: Node, path: Keys) -> str:
    """The name by which a list entry is matched in a merge or a removal."""
    field = path[-1] if path else ""
    if field == "models" and entry.is_map:
        return entry["id"].text or "main"
    name = entry.first("id", "name").text if entry.is_map else entry.text
    if name:
        return normalize_name(name) if field in _LISTS_OF_NAMES else name
    return posixpath.normpath(entry["ref"].text) if entry["ref"].text else repr(_sorted(entry.plain()))


def _sorted(value: object) -> object:
    if isinstance(value, dict):
        return sorted((key, _sorted(each)) for key, each in value.items())
    return [_sorted(each) for each in value] if isinstance(value, list) else value


def _stem(entry: Node) -> str | None:
    """The file or function name of an entry, so that `remove: [calc]` finds `{ref: tools/calc.tool.yaml}`."""
    reference = entry.first("ref", "function", "class_name").text
    return normalize_name(posixpath.basename(reference).partition(".")[0]) if reference else None
