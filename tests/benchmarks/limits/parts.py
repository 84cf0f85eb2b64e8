"""Commands and inputs that several areas use."""

import contextlib
import json
import socket
import time

from tests.benchmarks.limits.caps import MEMORY, expect, patience
from tests.llm.loopback import CLOSE
from tests.support.project import texts, wait_for
from tests.support.provider import call, say

CHAT = ("chat", "agent.yaml", "-q", "hi")
TEAM_CHAT = ("chat", "mas.yaml", "-q", "hi")
OPEN_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\n"
FOR_EVER = 100_000
_PAGE = '''
    import mas_runtime

    @mas_runtime.tool(effect="read")
    def page(size: int, mark: int = 0) -> str:
        """Reads a page."""
        return "a" * size
'''
_HOLD = '''
    import asyncio, os, mas_runtime

    @mas_runtime.tool(effect="read", timeout=600)
    async def hold() -> str:
        """Waits for the file `go`."""
        with open("holding", "a") as file:
            file.write("x\\n")
        while not os.path.exists("go"):
            await asyncio.sleep(1)
        return "released"
'''


def chat(p, replies, code=0, words="", arguments=()):
    p.llm.script += replies
    return expect(p, (*CHAT, *arguments), code, words)


def told(p, tool, given, words, arguments=()):
    """The run goes on, and the model reads `words` in the call's result."""
    chat(p, [call(tool, given), say("ok")], arguments=arguments)
    result = texts(p.last, "tool")[0]
    assert words in result, result[-300:]
    return result


def queries(count):
    return [word for number in range(count) for word in ("-q", f"q{number:03}.")]


def team(p, members, path="mas.yaml", **spec):
    """A member that is only an id is agent.yaml."""
    agents = [{"id": each, "ref": "agent.yaml"} if isinstance(each, str) else each for each in members]
    head = {"apiVersion": "mas/v1", "kind": "MAS", "metadata": {"name": "t"}}
    p.write(path, json.dumps({**head, "spec": {"agency": {"agents": agents}, **spec}}))


def own_pattern(p, *lines, spec=""):
    """An agent that runs `lines` with no model, and has the tools `page` and `hold`."""
    body = "".join(f"    {line}\n" for line in (*lines, "return 'ok'"))
    p.write("own.py", f"import asyncio\n\nasync def own(ctx, task):\n{body}")
    with_tools(p, f"design_pattern: {{ref: 'own.py:own'}}\n{spec}")


def with_tools(p, spec=""):
    p.write("tools/page.py", _PAGE)
    p.write("tools/hold.py", _HOLD)
    p.agent(f"tools: [page, hold]\n{spec}")


def at_once(p, most):
    """So many calls of `hold` start, and no more until they are released."""
    wait_for(lambda: len(p.lines("holding")) >= most, patience())
    time.sleep(5)
    assert (started := len(p.lines("holding"))) == most, started
    p.write("go", "")


def sparse(p, name):
    """Twice the cap on memory, and no room on disk."""
    (path := p.root / name).parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.truncate(2 * MEMORY)
    return path


def nested(depth):
    return "[" * depth + "]" * depth


def flood(connection, start, piece):
    """Sends until the other end hangs up, or it has had twice the cap on memory. Gives the bytes sent after `start`."""
    sent, piece = 0, piece * (1 + 65_536 // len(piece))
    with contextlib.suppress(ConnectionError):
        connection.sendall(start)
        while sent < 2 * MEMORY:
            connection.sendall(piece)
            sent += len(piece)
    return sent


def endless(start, piece):
    """An entry for the script of a loopback `Server`."""
    return [lambda connection: flood(connection, start, piece), CLOSE]


@contextlib.contextmanager
def silent():
    """The URL of a server that takes connections, and never answers."""
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
