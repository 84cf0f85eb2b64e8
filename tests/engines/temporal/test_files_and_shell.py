"""`files` and `shell` run on the worker."""

from tests.engines.temporal.parts import on_a_loop, served
from tests.support.programs import need
from tests.support.project import texts
from tests.support.provider import call, say


@on_a_loop
async def test_an_approved_edit_and_a_command_run_on_the_worker(t):
    need("bwrap")
    t.write("app.py", "A = 1\n")
    t.agent("tools: [{name: files, params: {write: true}}, shell]\ngovernance: {hitl_on_tool: ['effect:write']}")
    t.llm.script += [call("edit_file", {"path": "app.py", "old": "1", "new": "2"})]
    t.llm.script += [call("write_file", {"path": "agent.yaml", "content": ""})]
    t.llm.script += [call("shell", {"command": "cat app.py"}), say("done")]
    async with served() as agent:
        assert (await agent.run("go", "s")).pending[0]["diff"].endswith("-1\n+2")
        await agent.resume("s", "approve")
        assert (await agent.resume("s", "approve")).answer == "done"
    _, refused, ran = texts(t.last, "tool")
    assert "is protected" in refused and ran == "Exit code: 0\nA = 2\n"
