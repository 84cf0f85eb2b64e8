"""Reads a large YAML document straight into dicts and lists, several times faster than into Nodes with places."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import yaml

from mas_runtime.compiler.yaml_loader import MAX_DEPTH, MAX_NODES, Parser, resolve_scalar


def plain_yaml(text: str) -> Any:
    """The same value as `parse_yaml` gives, or None to leave the text to it: for an alias, a tag, or any mistake."""
    resolve, get_event = functools.cache(resolve_scalar), Parser(text).get_event
    items: list[Any] = []
    """Of the innermost open list, or of a map, its keys and values in turn."""
    is_map, outer = False, list[tuple[list[Any], bool]]()
    try:
        for event in itertools.islice(iter(get_event, None), MAX_NODES):
            kind = type(event)
            if kind is yaml.ScalarEvent and event.tag is None:
                is_text = event.style or (is_map and not len(items) % 2)
                items.append(event.value if is_text else resolve(event.value))
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                value = dict(zip(items[::2], items[1::2], strict=True)) if is_map else items
                if is_map and (2 * len(value) < len(items) or "<<" in value):
                    return None
                items, is_map = outer.pop()
                items.append(value)
            elif (kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent) and event.tag is None:
                outer.append((items, is_map))
                items, is_map = [], kind is yaml.MappingStartEvent
                if len(outer) > MAX_DEPTH:
                    return None
            elif kind is yaml.StreamEndEvent:
                return items[0] if len(items) == 1 else None
            elif isinstance(event, yaml.NodeEvent):
                return None
    except (yaml.YAMLError, TypeError, ValueError):  # TypeError: a key is a list or a map.
        pass
    return None
