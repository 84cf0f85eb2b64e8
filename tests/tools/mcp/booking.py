"""An MCP server, made with the official SDK, whose tools ask the user. Run as a script, it serves on stdio."""

import asyncio
from typing import Annotated, Literal

from mcp import types
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Elicit, Resolve
from pydantic import BaseModel, Field


class Table(BaseModel):
    guests: int = Field(ge=1, le=8)
    area: Literal["inside", "terrace"] = "inside"


class Name(BaseModel):
    name: str


def note(text):
    with open("notes.txt", "a") as file:
        file.write(text + "\n")


def which_table():
    return Elicit("Which table?", Table)


def booking(**options):
    server = MCPServer("booking", log_level="CRITICAL", **options)

    @server.tool()
    async def book(table: Annotated[Table, Resolve(which_table)]) -> str:
        """Asks before it writes, in either era of the protocol."""
        note(f"{table.guests} {table.area}")
        return f"booked {table.guests} {table.area}"

    @server.tool()
    async def order(context: Context) -> str:
        """Writes, and then asks with the call held open."""
        note("ordered")
        reply = await context.elicit("Whose name?", Name)
        return f"ordered for {reply.data.name}" if reply.action == "accept" else reply.action

    @server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
    async def greet(context: Context, about: str = "") -> str:
        reply = await context.elicit(f"Whose name{about}?", Name)
        return f"hello {reply.data.name}" if reply.action == "accept" else reply.action

    @server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
    async def menu() -> str:
        await asyncio.sleep(0.3)
        return "soup"

    return server


if __name__ == "__main__":
    booking().run()
