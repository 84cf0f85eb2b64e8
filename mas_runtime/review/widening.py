"""The rules that decide whether a changed setting widens. Each returns the reason, or "" if the change is harmless."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from mas_runtime.review.subsumption import accepts_no_more
from mas_runtime.spec.resources import MemorySpec

ENDPOINT = "another endpoint or key variable"
STORE = "another memory store"
UNKNOWN = "a change that is not known to be harmless"
_EFFECTS_STRICTEST_FIRST = ("write", "idempotent", "read")


class Edit(NamedTuple):
    """One setting that differs between two revisions."""

    old: Any
    new: Any
    before: Any
    """The object that holds the old value, for rules that depend on neighbouring settings."""
    after: Any


WideningRule = Callable[[Edit], str]


def harmless(edit: Edit) -> str:
    return ""


def always(reason: str) -> WideningRule:
    """A rule by which every change widens."""
    return lambda edit: reason


def unless_off(reason: str) -> WideningRule:
    """A rule by which every change widens, except switching the setting off or removing it."""
    return lambda edit: reason if edit.new else ""


def loosened(old: float | None, new: float | None, what: str) -> str:
    """The reason, if a limit was raised or removed. None means no limit."""
    return "" if old is None else f"a lost {what}" if new is None else f"a raised {what}" if new > old else ""


def limit(edit: Edit) -> str:
    return loosened(edit.old, edit.new, "limit")


def pause(edit: Edit) -> str:
    return "a shorter pause after failures" if edit.before.failure_threshold and edit.new < edit.old else ""


def scopes(edit: Edit) -> str:
    """With no scopes named, the server chooses them."""
    return "" if edit.new and set(edit.new) <= set(edit.old) else "other OAuth scopes"


def output_schema(edit: Edit) -> str:
    return "" if accepts_no_more(edit.new or {}, edit.old or {}) else "a looser output schema"


def arguments(edit: Edit) -> str:
    """A tool's parameters widen unless the new schema is stricter. With no schema, the code may accept anything."""
    return "" if edit.old and edit.new and accepts_no_more(edit.new, edit.old) else "other arguments for a tool"


def sent_fields(edit: Edit) -> str:
    """An OpenAPI parameter that is added or removed is judged by `arguments`."""
    same = all(edit.old[name] == edit.new[name] for name in edit.old.keys() & edit.new.keys())
    return "" if same else "arguments are sent in another way"


def other_routes(edit: Edit) -> str:
    return "" if set(edit.old) <= set(edit.new) else "arguments can spell a route that was refused"


def endpoint(edit: Edit) -> str:
    return "" if edit.after.client == "mock" else ENDPOINT


def env_files(edit: Edit) -> str:
    return "" if set(edit.new) <= set(edit.old) else ENDPOINT


def private_addresses(edit: Edit) -> str:
    fewer_hosts = isinstance(edit.old, list) and isinstance(edit.new, list) and all(h in edit.old for h in edit.new)
    return "" if not edit.new or edit.old is True or fewer_hosts else "access to private addresses"


def effect(edit: Edit) -> str:
    """A laxer effect widens. An unset one is up to the tool's code or server, so the worst case is assumed."""
    stricter = _EFFECTS_STRICTEST_FIRST.index(edit.new or "read") <= _EFFECTS_STRICTEST_FIRST.index(edit.old or "write")
    return "" if stricter else "after a crash it may run again with nobody asked"


def cache(edit: Edit) -> str:
    return "results are kept and served again for longer" if (edit.new or 0) > (edit.old or 0) else ""


def memory_store(edit: Edit) -> str:
    return _store_reason(edit.after)


def new_memory(edit: Edit) -> str:
    return _store_reason(edit.after.memory)


def agent_name(edit: Edit) -> str:
    """Renaming an agent widens if its memory store has no path or collection, and so is named after it."""
    memory = edit.after.memory
    own_place = memory and (memory.path if memory.type == "semantic-persistent" else memory.collection)
    return STORE if _store_reason(memory) and not own_place else ""


def _store_reason(memory: MemorySpec | None) -> str:
    if memory is None or memory.type == "semantic":
        return ""
    return ENDPOINT if memory.url or memory.type == "redis" else STORE


def events_file(edit: Edit) -> str:
    if edit.new is None:
        return "lost telemetry"
    leaves_the_folder = os.path.normpath(edit.new).startswith(("/", "..", "~"))
    return "events are written outside the working folder" if leaves_the_folder else ""


def otlp(edit: Edit) -> str:
    if not edit.new:
        return "lost telemetry"
    return "lost privacy: prompts and results are exported" if edit.after.trace_content else ""


def keep_days(edit: Edit) -> str:
    """Either way something is lost: the record of what was done, or the promise to delete it."""
    is_sooner = edit.new and (not edit.old or edit.new < edit.old)
    return "sessions are deleted sooner" if is_sooner else "lost privacy: sessions are kept for longer"


def trace_identity(edit: Edit) -> str:
    return "lost privacy: events name users and approvers" if edit.new and not edit.before.trace_content else ""


def journal(edit: Edit) -> str:
    """A change that only follows `trace_content`, as the default does, is reported under that setting."""
    if edit.old == edit.before.trace_content and edit.new == edit.after.trace_content:
        return ""
    if not edit.new:
        return "a lost journal"
    return "" if edit.after.trace_content else "lost privacy: prompts and results are kept on disk"
