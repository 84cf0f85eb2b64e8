from tests.support.provider import error, say

REFUSAL = error(400, "tiny does not support tools")


def test_a_server_that_refuses_tools_is_asked_again_in_text(p):
    p.agent("tools: [calculator]")
    action = 'Thought: multiply\nAction: calculator\nAction Input: {"expression": "6 * 7"}'
    p.llm.script += [REFUSAL, say(action), say("Final Answer: 42")]
    done = p.run("chat", "agent.yaml", "-q", "6 times 7?")
    assert done.stdout == "42\n" and done.stderr.count("tool_calling: text") == 1
    assert ["tools" in request for request in p.llm.requests] == [True, False, False]
    assert "42" in p.events("tool_call_end")[0]["result"]


def test_native_never_falls_back(p):
    p.agent("tools: [calculator]\nmodels: [{tool_calling: native}]")
    p.llm.script.append(REFUSAL)
    assert "tool_calling: text" in p.run("chat", "agent.yaml", "-q", "6 times 7?", code=3).stderr
    assert len(p.llm.requests) == 1
