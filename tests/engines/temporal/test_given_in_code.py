"""What a program gives a turn reaches the workflow."""

from tests.engines.temporal.parts import on_a_loop, served
from tests.support.project import texts
from tests.support.provider import call, say
from tests.test_api_in_code import Order, remembering_team


@on_a_loop
async def test_team_memory_and_an_output_type_reach_the_workflow(t):
    await remembering_team(t).aclose()
    t.llm.script += [call("shared_read", {"key": "region"}), say("{}"), say('{"count": 2}')]
    async with served(manifest="mas.yaml") as team:
        await team.run("hi", "s", output_type=Order, shared={"region": "north"}, member_memory={"lead": ["Be brief."]})
        result = await team.resume("s", "approve", output_type=Order)
    assert result.output == Order(count=2) and texts(t.llm.requests[1], "tool") == ["north"]
    assert "note: Be brief." in texts(t.llm.requests[1], "user")[0]
