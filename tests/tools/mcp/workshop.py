"""A server made with the official SDK, which changes its tools, reports progress, and has images and resources."""

import asyncio
import base64
import contextlib

from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from mcp.types import ToolAnnotations
from starlette.responses import Response

from tests.support.asgi import serving
from tests.tools.mcp.scripted import with_registry

PNG = b"\x89PNG\r\n\x1a\n" + b"pixels" * 50
PNG_URL = "data:image/png;base64," + base64.b64encode(PNG).decode()


class Workshop:
    """With `legacy`, it speaks the protocol from before 2026, where a session's own stream carries notifications."""

    def __init__(self, legacy=False):
        self.server = server = MCPServer("workshop", log_level="CRITICAL")
        self.legacy, self.ran = legacy, []

        @server.tool()
        async def change(ctx: Context, add: list[str] = (), remove: list[str] = (), reads: bool = False) -> str:
            for name in remove:
                server.remove_tool(name)
            for name in add:
                self.add(name, reads)
            await (ctx.session.send_tool_list_changed() if legacy else ctx.notify_tools_changed())
            await asyncio.sleep(0.2)  # The notification takes another connection, which a busy machine may delay.
            return "changed"

        @server.tool()
        async def work(ctx: Context, steps: int, reports: bool = True) -> str:
            for step in range(steps):
                await asyncio.sleep(0.05)
                if reports:
                    await ctx.report_progress(step)
            return "worked"

        @server.tool()
        def look(padding: int = 0) -> Image:
            return Image(data=PNG + bytes(padding), format="jpeg")  # Not its real type.

        server.resource("shop://hours", name="hours", description="Opening hours.")(lambda: "9 to 5")
        server.resource("shop://logo", name="logo", mime_type="image/png")(lambda: PNG)

        @server.resource("shop://orders/{number}")
        def order(number: str) -> str:
            return f"Order {number} has shipped."

        self.app = server.streamable_http_app()

    def add(self, name, reads=False):
        def tool() -> str:
            self.ran.append(name)
            return f"{name} ran"

        self.server.add_tool(
            tool, name, description=f"Use the {name}.", annotations=ToolAnnotations(read_only_hint=reads)
        )

    async def __call__(self, scope, receive, send):
        refused = self.legacy and (b"mcp-method", b"server/discover") in scope.get("headers", ())
        await (Response(status_code=400) if refused else self.app)(scope, receive, send)


@contextlib.contextmanager
def workshop(p, spec="tools: ['mcp:shop']", legacy=False, **settings):
    shop = Workshop(legacy)
    with serving(lambda _: shop) as url:
        with_registry(p, f"infra_refs: [mcp.json]\n{spec}", shop={"url": f"{url}/mcp", **settings})
        yield shop
