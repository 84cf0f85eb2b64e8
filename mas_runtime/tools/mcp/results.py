"""A tool's result as text, which is all that a tool message can hold."""

from __future__ import annotations

import base64
import contextlib
import json
import re
from typing import Any

from mas_runtime.core.messages import Json

_TEXT_TYPE = re.compile(r"text/|application/(.*\+)?(json|xml|yaml)\b")


def render(result: Json) -> str:
    content = result.get("content")
    blocks = content if isinstance(content, list) else [content] if content else []
    parts = [text for block in blocks if (text := _block(block))]
    data = result.get("structuredContent")
    if data is not None and not _is_repeated(data, parts):
        parts.append(_as_json(data))
    nothing = "Error: the tool failed, and gave no reason." if result.get("isError") else "(no output)"
    return "\n".join(parts) or nothing


def _block(block: Any) -> str:
    match block:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
        case {"type": "image" | "audio" as kind, "data": str(data)}:
            return f"[{kind}, {_described(block, data)}]"
        case {"type": "resource", "resource": {"text": str(text)} as resource}:
            return f"[resource {resource.get('uri', '')}]\n{text}"
        case {"type": "resource", "resource": {"blob": str(data)} as resource}:
            if _TEXT_TYPE.match(str(resource.get("mimeType"))):
                with contextlib.suppress(ValueError):
                    return f"[resource {resource.get('uri', '')}]\n{base64.b64decode(data).decode()}"
            return f"[resource {resource.get('uri', '')}, {_described(resource, data)}]"
        case {"type": "resource_link", "uri": str(uri)}:
            about = [str(block[key]) for key in ("title", "name", "description") if block.get(key)]
            return f"[link {uri}] {': '.join(about)}".rstrip()
    return _as_json(block)


def _described(block: Json, data: str) -> str:
    return f"{block.get('mimeType') or 'of unknown type'}, {len(data.rstrip('=')) * 3 // 4} bytes, not shown"


def _is_repeated(data: object, parts: list[str]) -> bool:
    """Servers are asked to send their structured content as text too, and SDKs wrap a plain value in one key."""
    forms = [data, *data.values()] if isinstance(data, dict) and len(data) == 1 else [data]
    parsed = [_parsed(part) for part in parts]
    return any(form in parts or form in parsed or (parts and form in (parts, parsed)) for form in forms)


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
