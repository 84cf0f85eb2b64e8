import asyncio
import socket

import pytest
import uvicorn

from mas_runtime.server.connections import HeadTimeoutProtocol

REQUEST = b"GET / HTTP/1.1\r\nhost: x\r\n\r\n"


async def slower_than_the_limit(scope, receive, send):
    await asyncio.sleep(0.6)
    await send({"type": "http.response.start", "status": 204, "headers": []})
    await send({"type": "http.response.body"})


@pytest.mark.parametrize(("whole", "half"), [(b"", b""), (b"", REQUEST[:-2]), (REQUEST, REQUEST[:-2])])
def test_a_head_that_never_comes_closes_the_connection_and_a_slow_reply_does_not(whole, half):
    async def main(listener):
        options = {
            "http": HeadTimeoutProtocol,
            "timeout_keep_alive": 0.3,
            "lifespan": "off",
            "ws": "none",
            "log_config": None,
        }
        server = uvicorn.Server(uvicorn.Config(slower_than_the_limit, **options))
        serving = asyncio.create_task(server.serve([listener]))
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        try:
            if whole:
                writer.write(whole)
                assert b" 204 " in await reader.readuntil(b"\r\n\r\n")
            writer.write(half)
            assert await asyncio.wait_for(reader.read(), 20) == b""
        finally:
            writer.close()
            server.should_exit = True
            await serving

    with socket.create_server(("127.0.0.1", 0)) as listener:
        asyncio.run(main(listener))
