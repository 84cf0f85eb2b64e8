"""Turns an MCP tool's result into text, and the images that go with it."""

from __future__ import annotations

import base64
import contextlib
import itertools
import json
import re
from typing import Any

from mas_runtime.core.messages import Json, ResultImage
from mas_runtime.core.tools import ToolResult
from mas_runtime.documents.attachments import image_type

_TEXT_TYPE = re.compile(r"text/|application/(.*\+)?(json|xml|yaml)\b")
MAX_IMAGES = 10
MAX_IMAGE_BYTES = 3_750_000
"""In base64 that is 5 MB, the most that Anthropic takes."""


def as_result(result: Json) -> ToolResult:
    """The result's content blocks and structured content. In the text, binary data is only described."""
    content = result.get("content")
    blocks = content if isinstance(content, list) else [content] if content else []
    parts = [text for block in blocks if (text := _render_block(block))]
    data = result.get("structuredContent")
    if data is not None and not _is_repeated(data, parts):
        parts.append(_as_json(data))
    nothing = "Error: the tool failed, and gave no reason." if result.get("isError") else "(no output)"
    found: ToolResult = {"status": "error" if result.get("isError") else "ok", "content": "\n".join(parts) or nothing}
    images = list(itertools.islice(filter(None, map(_image_in, blocks)), MAX_IMAGES))
    return found | {"images": images} if images else found


def _image_in(block: Any) -> ResultImage | None:
    """The block's image, if models take it. Its type is read from its bytes, since providers refuse a wrong one."""
    match block:
        case {"type": "image", "data": str(encoded)} | {"type": "resource", "resource": {"blob": str(encoded)}}:
            with contextlib.suppress(ValueError):
                data = base64.b64decode(encoded + "==")
                if len(data) <= MAX_IMAGE_BYTES and (kind := image_type(data)):
                    return {
                        "url": f"data:{kind};base64,{base64.b64encode(data).decode()}",
                        "note": _render_block(block),
                    }
    return None


def _render_block(block: Any) -> str:
    match block:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
        case {"type": "image" | "audio" as kind, "data": str(data)}:
            return f"[{kind}, {_describe_binary(block, data)}]"
        case {"type": "resource", "resource": {"text": str(text)} as resource}:
            return f"[resource {resource.get('uri', '')}]\n{text}"
        case {"type": "resource", "resource": {"blob": str(data)} as resource}:
            if _TEXT_TYPE.match(str(resource.get("mimeType"))):
                with contextlib.suppress(ValueError):
                    return f"[resource {resource.get('uri', '')}]\n{base64.b64decode(data).decode()}"
            return f"[resource {resource.get('uri', '')}, {_describe_binary(resource, data)}]"
        case {"type": "resource_link", "uri": str(uri)}:
            about = [str(block[key]) for key in ("title", "name", "description") if block.get(key)]
            return f"[link {uri}] {': '.join(about)}".rstrip()
    return _as_json(block)


def _describe_binary(block: Json, data: str) -> str:
    return f"{block.get('mimeType') or 'of unknown type'}, {len(data.rstrip('=')) * 3 // 4} bytes, not shown"


def _is_repeated(data: object, parts: list[str]) -> bool:
    """Whether the text parts already hold the structured content, as MCP recommends that they do.

    SDKs wrap a plain value in an object of one key, so that value is looked for too.
    """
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
