"""The server's runs, through `AgentService`, on which every protocol is built."""

import asyncio
import contextlib
from pathlib import Path

from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.server.access import Caller
from mas_runtime.server.logs import JsonLog
from mas_runtime.server.outcomes import TurnRequest
from mas_runtime.server.process import open_server
from mas_runtime.server.runs import LiveRun
from mas_runtime.server.settings import ServerSettings
from tests.server.served import with_held_tool
from tests.support.provider import call, say


def test_a_run_outlives_its_caller_and_every_reader_gets_all_of_it(inside):
    with_held_tool(inside)
    inside.llm.script += [call("hold", {}), say("all done")]
    request = Request(Path("agent.yaml"))
    compiled = compile_manifest(request)

    async def read(run):
        return [update async for batch in run.updates() for update in batch]

    async def main():
        async with (
            contextlib.aclosing(Runtime(compiled.plan)) as runtime,
            open_server(runtime, request, compiled, ServerSettings(port=0), JsonLog()) as server,
        ):
            caller = Caller(disconnected=asyncio.get_running_loop().create_future())
            run = server.service.start(TurnRequest("go"), caller, "rest", LiveRun(streaming=True))
            early = asyncio.create_task(read(run))
            async with contextlib.aclosing(run.updates()) as leaving:
                assert (await anext(leaving))[0]["status"] == "started"
            caller.disconnected.set_result(None)
            late = asyncio.create_task(read(server.service.runs[run.id]))
            inside.write("go", "")
            readers = [await early, await late, await read(run)]
            assert not server.service.runs
            return readers

    early, late, after_the_end = asyncio.run(main())
    assert early == late == after_the_end
    assert [update["status"] for update in early if update["type"] == "tool"] == ["started", "ok"]
    assert "".join(update.get("text", "") for update in early) == "all done"
