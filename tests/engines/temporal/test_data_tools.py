"""A worker runs SQL statements and OpenAPI operations."""

from tests.engines.temporal.parts import on_a_loop, served
from tests.support.project import texts
from tests.support.provider import call, say
from tests.support.web import Site, data
from tests.tools.openapi.parts import document, with_api
from tests.tools.sql.parts import THREE_ROWS, sqlite


@on_a_loop
async def test_a_query_and_an_approved_operation(t):
    sqlite(t.root / "ops.db")
    document(t)
    scale = call("scale_service", {"service": "web", "body": {"replicas": 3}})
    t.llm.script += [call("sql", {"query": "select * from jars"}), scale, say("ok")]
    with Site({"/services/web/scale": data("scaled")}) as site:
        tools = "tools: [{name: sql, params: {path: ops.db}}, 'openapi:ops']"
        with_api(t, site.url, tools + "\ngovernance: {hitl_on_tool: ['effect:write']}")
        async with served() as agent:
            assert (await agent.run("hi", "s")).status == "suspended" and not site.requests
            await agent.resume("s", "approve")
    assert texts(t.last, "tool") == [THREE_ROWS, '"scaled"'] and len(site.requests) == 1
