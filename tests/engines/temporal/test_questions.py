from tests.engines.temporal.parts import on_a_loop, served
from tests.support.project import texts
from tests.support.provider import call, calls, say, tool_call
from tests.tools.mcp.scripted import with_registry
from tests.tools.mcp.test_elicitation import over_http


@on_a_loop
async def test_questions_outlive_the_worker_that_asked(t):
    t.llm.script += [calls(tool_call("ask_user", {"question": "Who?"}), tool_call("book", {}))]
    t.llm.script += [call("ask_user", {"question": "More?"}), say("done")]
    with over_http() as url:
        with_registry(t, "infra_refs: [mcp.json]\ntools: [ask_user, 'mcp:inn']", inn={"url": url + "/mcp"})
        async with served() as agent:
            ids = {each["tool"]: each["id"] for each in (await agent.run("go", "s")).pending}
            assert (await agent.resume("s", answer="Ana", only=ids["ask_user"])).status == "suspended"
        async with served(approve=lambda _: "no") as agent:
            assert (await agent.resume("s", answer={"guests": 2})).answer == "done"
    assert texts(t.last, "tool") == ["The user answered: Ana", "booked 2 inside", "The user answered: no"]
    assert t.lines() == ["2 inside"] and len(t.llm.requests) == 3
