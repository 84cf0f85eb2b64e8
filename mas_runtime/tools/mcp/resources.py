"""The two tools through which a model reads a server's resources. They exist where its `resources` setting is true."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mas_runtime.core.messages import Json
from mas_runtime.core.tools import ToolResult
from mas_runtime.tools.mcp.listing import McpToolInfo
from mas_runtime.tools.mcp.results import as_result

if TYPE_CHECKING:
    from mcp import Client, types


def resource_tools(server: str) -> dict[str, McpToolInfo]:
    cursor = {"cursor": {"type": "string", "description": "Only for a later page: the cursor from the page before."}}
    uri = {"uri": {"type": "string", "description": "A listed URI, or a template with its {parts} filled in."}}
    tools: tuple[tuple[str, str, Json, list[str]], ...] = (
        ("list_resources", f"List the documents and data that {server} offers to read.", cursor, []),
        ("read_resource", f"Read one of the resources of {server}.", uri, ["uri"]),
    )
    return {
        name: McpToolInfo(name, about, {"type": "object", "properties": fields, "required": required}, True, False)
        for name, about, fields, required in tools
    }


async def call_resource_tool(client: Client, name: str, arguments: Json) -> ToolResult:
    if name == "list_resources":
        return {"status": "ok", "content": await _listed(client, arguments.get("cursor") or None)}
    contents = (await client.read_resource(arguments["uri"])).contents
    blocks = [{"type": "resource", "resource": each.model_dump(mode="json", by_alias=True)} for each in contents]
    return as_result({"content": blocks})


async def _listed(client: Client, cursor: str | None) -> str:
    """One page of resources, a line each. The first page also has the templates."""
    from mcp.shared.exceptions import MCPError
    from mcp.types import METHOD_NOT_FOUND

    page = await client.list_resources(cursor=cursor)
    lines = [_line(str(each.uri), each) for each in page.resources]
    try:
        templates = [] if cursor else (await client.list_resource_templates()).resource_templates
    except MCPError as error:
        if error.code != METHOD_NOT_FOUND:
            raise
        templates = []
    lines += [_line(f"template {each.uri_template}", each) for each in templates]
    if page.next_cursor:
        lines.append(f"[More follow. Go on with the cursor {page.next_cursor}]")
    return "\n".join(lines) or "There are no resources."


def _line(address: str, entry: types.Resource | types.ResourceTemplate) -> str:
    about = ": ".join(filter(None, (entry.title or entry.name, entry.description)))
    return " ".join(f"{address} {about} {f'({entry.mime_type})' if entry.mime_type else ''}".split())
