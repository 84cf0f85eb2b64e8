"""Assembles tool calls from a reply or from stream fragments, which servers split and index in different ways."""

from __future__ import annotations

import json
from typing import Any, cast

from mas_runtime.core.messages import Json, Message, ToolCall
from mas_runtime.llm.message_repair import MAX_CALL_ID_LENGTH, is_json_object, short_id
from mas_runtime.llm.request_body import fix_surrogates

_STANDARD_FIELDS = ("index", "id", "type", "function")


class _PartialCall:
    def __init__(self) -> None:
        self.id = self.name = self.arguments = ""
        self.extras: Json = {}
        self.may_be_echo = False
        """True if it repeats the id and name of the previous call, as some servers do in their last fragment."""


class CallCollector:
    """Collects the tool calls of one reply."""

    def __init__(self) -> None:
        self._calls: list[_PartialCall] = []
        self._by_index: dict[int, _PartialCall] = {}

    def __len__(self) -> int:
        return len(self._calls)

    def add(self, fragment: Json, *, whole: bool) -> None:
        function = fragment.get("function") or {}
        call_id, name, arguments = str(fragment.get("id") or ""), function.get("name") or "", function.get("arguments")
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False) if arguments else ""
        draft = self._start() if whole else self._call_for(fragment, call_id, name, arguments)
        draft.id = draft.id or call_id
        draft.name += "" if name == draft.name else name
        if draft.arguments == "{}" and arguments.strip():  # A placeholder, ahead of the real arguments.
            draft.arguments = ""
        draft.arguments += arguments
        draft.extras.update((k, v) for k, v in fragment.items() if k not in _STANDARD_FIELDS and v not in (None, {}))

    def _start(self) -> _PartialCall:
        self._calls.append(_PartialCall())
        return self._calls[-1]

    def _call_for(self, fragment: Json, call_id: str, name: str, arguments: str) -> _PartialCall:
        """Finds the call that a fragment continues, or starts a new one."""
        index: Any = fragment.get("index")
        last = self._calls[-1] if self._calls else None
        if index is not None and index not in self._by_index:
            continues = last and arguments and not (call_id or name) and not is_json_object(last.arguments)
            draft = last if continues else None
        else:
            draft = last if index is None else self._by_index[index]
            if call_id and draft and call_id != draft.id:
                draft = next((each for each in reversed(self._calls) if each.id == call_id), draft)
        if draft is None or _starts_next_call(draft, fragment, call_id, name, arguments):
            echo = bool(draft and draft.name == name and call_id in ("", draft.id))
            draft = self._start()
            draft.may_be_echo = echo
        if index is not None:
            self._by_index[index] = draft
        return draft

    def finish(self, history: list[Message], *, keep_long_ids: bool) -> list[ToolCall]:
        """Returns the calls, each with an id that is valid and not yet used in the history."""
        drafts = [d for d in self._calls if d.arguments or (d.name and not d.may_be_echo)]
        if not drafts:
            return []
        taken = {call["id"] for message in history for call in message.get("tool_calls", ())}
        calls = []
        for draft in drafts:
            arguments = "{}" if draft.arguments.strip() in ("", "null") else fix_surrogates(draft.arguments)
            call_id = fix_surrogates(draft.id)
            while not call_id.strip() or call_id in taken or (len(call_id) > MAX_CALL_ID_LENGTH and not keep_long_ids):
                call_id = short_id([call_id, len(taken), draft.name, arguments])
            taken.add(call_id)
            function = {"name": fix_surrogates(draft.name), "arguments": arguments}
            calls.append(cast(ToolCall, {"id": call_id, "type": "function", "function": function, **draft.extras}))
        return calls


def _starts_next_call(draft: _PartialCall, fragment: Json, call_id: str, name: str, arguments: str) -> bool:
    """Whether a fragment that seems to belong to `draft` in fact starts the next call."""
    if not (name and draft.name):
        return False
    if call_id and draft.id and call_id != draft.id:
        # Some servers repeat the name under a new id in every fragment of one call.
        unfinished = name == draft.name and draft.arguments and not is_json_object(draft.arguments)
        return not (unfinished and arguments and not arguments.startswith("{"))
    if name != draft.name:
        return bool(draft.arguments or call_id or fragment.get("type"))
    return is_json_object(draft.arguments)
