"""Tool calls, put together from whatever a server sends."""

from __future__ import annotations

import json
from typing import Any, cast

from mas_runtime.core.messages import Json, Message, ToolCall
from mas_runtime.llm.message_repair import is_json_object, short_id
from mas_runtime.llm.request_body import whole_characters

_LONGEST_ID = 40
_STANDARD_FIELDS = ("index", "id", "type", "function")


class _Draft:
    def __init__(self) -> None:
        self.id = self.name = self.arguments = ""
        self.extras: Json = {}
        self.may_be_echo = False
        """It repeats the head of the call before it, as some servers do in their last fragment."""


class CallCollector:
    def __init__(self) -> None:
        self._drafts: list[_Draft] = []
        self._by_index: dict[int, _Draft] = {}

    def __len__(self) -> int:
        return len(self._drafts)

    def add(self, fragment: Json, *, whole: bool) -> None:
        function = fragment.get("function") or {}
        call_id, name, arguments = str(fragment.get("id") or ""), function.get("name") or "", function.get("arguments")
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False) if arguments else ""
        draft = self._start() if whole else self._draft_for(fragment, call_id, name, arguments)
        draft.id = draft.id or call_id
        draft.name += "" if name == draft.name else name
        if draft.arguments == "{}" and arguments.strip():  # A placeholder, ahead of the real arguments.
            draft.arguments = ""
        draft.arguments += arguments
        draft.extras.update((k, v) for k, v in fragment.items() if k not in _STANDARD_FIELDS and v not in (None, {}))

    def _start(self) -> _Draft:
        self._drafts.append(_Draft())
        return self._drafts[-1]

    def _draft_for(self, fragment: Json, call_id: str, name: str, arguments: str) -> _Draft:
        index: Any = fragment.get("index")
        last = self._drafts[-1] if self._drafts else None
        if index is not None and index not in self._by_index:
            continues = last and arguments and not (call_id or name) and not is_json_object(last.arguments)
            draft = last if continues else None
        else:
            draft = last if index is None else self._by_index[index]
            if call_id and draft and call_id != draft.id:
                draft = next((each for each in reversed(self._drafts) if each.id == call_id), draft)
        if draft is None or _opens_another(draft, fragment, call_id, name, arguments):
            echo = bool(draft and draft.name == name and call_id in ("", draft.id))
            draft = self._start()
            draft.may_be_echo = echo
        if index is not None:
            self._by_index[index] = draft
        return draft

    def finish(self, history: list[Message], *, keep_long_ids: bool) -> list[ToolCall]:
        drafts = [d for d in self._drafts if d.arguments or (d.name and not d.may_be_echo)]
        if not drafts:
            return []
        taken = {call["id"] for message in history for call in message.get("tool_calls", ())}
        calls = []
        for draft in drafts:
            arguments = "{}" if draft.arguments.strip() in ("", "null") else whole_characters(draft.arguments)
            call_id = whole_characters(draft.id)
            while not call_id.strip() or call_id in taken or (len(call_id) > _LONGEST_ID and not keep_long_ids):
                call_id = short_id([call_id, len(taken), draft.name, arguments])
            taken.add(call_id)
            function = {"name": whole_characters(draft.name), "arguments": arguments}
            calls.append(cast(ToolCall, {"id": call_id, "type": "function", "function": function, **draft.extras}))
        return calls


def _opens_another(draft: _Draft, fragment: Json, call_id: str, name: str, arguments: str) -> bool:
    """Whether a fragment that seems to belong to `draft` is the head of the next call."""
    if not (name and draft.name):
        return False
    if call_id and draft.id and call_id != draft.id:
        # Some servers repeat the name under a new id in every fragment of one call.
        unfinished = name == draft.name and draft.arguments and not is_json_object(draft.arguments)
        return not (unfinished and arguments and not arguments.startswith("{"))
    if name != draft.name:
        return bool(draft.arguments or call_id or fragment.get("type"))
    return is_json_object(draft.arguments)
