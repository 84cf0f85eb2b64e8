"""Background turns of `mas-ctl serve` on Temporal, with two replicas."""

import asyncio

from tests.engines.temporal.parts import on_a_loop, run_of, until, worker, write_gate
from tests.server.clerk import STORY
from tests.server.served import Served, read_events, text_in
from tests.support.project import texts
from tests.support.provider import call, say


@on_a_loop
async def test_a_background_turn_outlives_its_replica_with_a_write_under_way(t):
    write_gate(t, "write")
    t.agent("tools: [gate]")
    t.llm.policy = lambda request: say(STORY, pace=0.2) if texts(request, "tool") else call("gate", {})
    flags = "--flavour", "distributed", "--shutdown-timeout", "0"
    t.env["MAS_WORKER_WAIT"] = "0.1"
    killed, stopped, last = await asyncio.gather(*(asyncio.to_thread(Served, t, *flags) for _ in range(3)))
    for server, name in ((killed, "killed"), (stopped, "stopped"), (last, "cancelled")):
        assert server.ask(session=name, background=True).status == 202
    await until(lambda: "waiting for a worker" in last.stderr())
    assert last.session("killed")["status"] == "running"
    async with worker():
        await until(lambda: len(t.lines("gate.txt")) == 3)
        t.kill(killed.child)
        stopped.child.terminate()
        assert await asyncio.to_thread(stopped.child.wait, 30) == 0
        for name in ("killed", "stopped"):
            assert (await asyncio.to_thread(last.session, name))["status"] == "running"

        cancelling = asyncio.create_task(asyncio.to_thread(last.http, "/v1/sessions/cancelled/cancel", {}))
        following = last.send("/v1/sessions/killed/events")
        await asyncio.sleep(0.5)
        t.write("open", "")
        events = await asyncio.to_thread(list, read_events(following))
        assert text_in(events) == STORY and sum(each["type"] == "token" for each in events) > 1
        assert (await asyncio.to_thread(last.wait_for_end, "stopped"))["answer"] == STORY
        assert (await cancelling).json["status"] == "interrupted"
        assert (await (await run_of(t, "cancelled")).describe()).status.name == "TERMINATED"
    assert len(t.lines("gate.txt")) == 3 and not (t.root / "cancelled").exists() and not last.logged("bug")
