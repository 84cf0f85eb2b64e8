from mas_ctl.options import Manifest, StackOptions
from mas_runtime.server.settings import ServeOptions


def command(manifest: Manifest, stack: StackOptions, options: ServeOptions) -> None:
    """Serve an agent: REST, SSE, Chat Completions, A2A and MCP."""
    from mas_runtime.server.process import serve

    options.check()
    serve(stack.request(manifest), stack.compile(manifest), options)
