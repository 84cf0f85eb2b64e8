"""Long results, images and changing tool lists, on Temporal."""

from tests.engines.temporal.parts import on_a_loop, served
from tests.support.project import offered, texts
from tests.support.provider import call, say
from tests.tools.mcp.test_features import images
from tests.tools.mcp.workshop import PNG_URL, workshop
from tests.tools.test_long_results import will_read, with_report


@on_a_loop
async def test_a_result_too_large_for_one_payload_is_read_in_this_turn_and_the_next(t):
    with_report(t)
    will_read(t, {"pattern": " 1000 of"})
    t.llm.script.append(call("report", {"lines": 50_000, "word": "行" * 40}))
    async with served() as agent:
        await agent.run("go", "s")
        will_read(t, {"pattern": " 49000 of"})
        await agent.run("more", "s")
    cut, first, second = texts(t.last, "tool")
    assert " 49999 of" in cut and " 1000 of" in first and " 49000 of" in second and t.lines("runs.txt") == ["ran"]


@on_a_loop
async def test_images_and_new_tools(t):
    with workshop(t) as shop:
        t.llm.script += [call("change", {"add": ["saw"]}), call("look", {}), call("look", {"padding": 2_000_000})]
        t.llm.script += [say("ok"), call("saw", {}), say("ok")]
        async with served() as agent:
            await agent.run("go", "s")
            await agent.run("more", "s")
    assert "saw" in offered(t.llm.requests[1]) and shop.ran == ["saw"]
    assert images(t.last) == [PNG_URL] and "not shown" in texts(t.last, "tool")[2]
