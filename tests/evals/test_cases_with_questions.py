"""A stub for `ask_user` is the user's answer."""

from mas_runtime import Agent
from mas_runtime.evals.cases.from_session import write_case
from mas_runtime.sessions.file_store import find_session
from tests.evals.cases import TEST, cases, obedient, outcomes

ASK = "say: 'ask_user question=Which?'"


def test_a_question_is_answered_by_its_stub_and_otherwise_suspends(inside):
    inside.agent("tools: [ask_user]")
    inside.llm.policy = obedient
    cases(
        inside,
        f"name: answered, {ASK}, stubs: {{ask_user: 17}}, expect: {{contains: 'The user answered: 17'}}",
        f"name: unanswered, {ASK}, approve: true, expect: {{status: suspended, calls: [ask_user]}}",
    )
    with Agent.load("agent.yaml") as agent:
        agent.run_sync("ask_user question=Which?", "s")
    inside.run("resume", "s", "--answer", "The blue one")
    assert "ask_user: The blue one" in write_case(find_session("s"), inside.root / TEST, print).read_text()
    passed = dict.fromkeys(("answered", "unanswered", "s"), "")
    assert outcomes(inside, "--record", code=0) == outcomes(inside, "--offline", code=0) == passed
