"""What one turn may do, and the sessions that hold turns."""

import json
import os
import time

from tests.benchmarks.limits.caps import case, expect, lasting, running, serving
from tests.benchmarks.limits.parts import CHAT, FOR_EVER, TEAM_CHAT, at_once, chat, queries, sparse, team, with_tools
from tests.support.project import texts, wait_for
from tests.support.provider import call, calls, error, say, tool_call


def never_done(p, spec=""):
    p.agent(f"tools: [calculator]\n{spec}")
    p.llm.requests.clear()
    p.llm.policy = lambda _: call("calculator", {"expression": "1"})


@case
def query_size(p):
    with sparse(p, "a").open() as piped:
        expect(p, ("chat", "agent.yaml"), 1, "20 MB", stdin=piped)


@case
def steps(p):
    never_done(p)
    chat(p, [], 4, "max_steps")
    assert len(p.llm.requests) == 25


@case
def budget(p):
    # A call takes 110 tokens, which cost 0.000021 dollars.
    for name, limit in {"max_llm_calls": 3, "max_tokens": 300, "max_cost_usd": 0.00005}.items():
        never_done(p, f"budget: {{{name}: {limit}}}")
        chat(p, [], 4, name)
        assert len(p.llm.requests) == 3, name
    p.agent("budget: {max_seconds: 1}")
    chat(p, [say("late", delay=FOR_EVER)], 4, "max_seconds")


@case
def calls_in_a_reply(p):
    p.agent("tools: [calculator]\nbudget: {max_tool_calls: 40}")
    chat(p, [calls(*(tool_call("calculator", {"expression": "1"}) for _ in range(10_000)))], 4, "max_tool_calls")


@case
def calls_at_once(p):
    with_tools(p)
    p.llm.script += [calls(*(tool_call("hold", {}) for _ in range(3000))), say("ok")]
    with running(p, CHAT):
        at_once(p, 64)
    assert texts(p.last, "tool") == ["released"] * 3000


@case(waits=60)
def model_rate(p):
    never_done(p, "control: {rate_limiter: {requests_per_minute: 20}}")
    with lasting(60):
        chat(p, [], 4, "max_steps")
    assert p.llm.arrivals[20] - p.llm.arrivals[19] > 45


@case(waits=30)
def circuit_breaker(p):
    p.agent("control: {circuit_breaker: {}}")
    p.llm.policy = lambda _: error(400, "wrong")
    with serving(p) as served, lasting(30):
        refused = ["circuit_breaker is open" in served.ask().text for _ in range(10)]
        assert refused == [False] * 5 + [True] * 5 and len(p.llm.requests) == 5, refused
        wait_for(lambda: served.ask() and len(p.llm.requests) == 6, 60)


@case
def delegation_depth(p):
    team(p, ["a", "b"], workflow={"type": "peer", "entry": "a"})
    p.llm.policy = lambda request: call(request["tools"][0]["function"]["name"], {"task": "you"})
    expect(p, TEAM_CHAT, 4, "depth 8")


@case
def plan_length(p):
    listed = "\n".join(f"{n}. Step {n}" for n in range(1, 10_000))
    planned = "\n".join(f'#E{n} = calculator({{"expression": "1"}})' for n in range(1, 10_000))
    for pattern, plan, most in (("plan_execute", listed, 6), ("orchestrator", listed, 6), ("rewoo", planned, 10)):
        p.agent(f"tools: [calculator]\ndesign_pattern: {{type: {pattern}}}")
        chat(p, [say(plan)] * 3, 3, "3 attempts")
        assert str(most) in texts(p.last, "user")[-1].replace(".", " ").split(), texts(p.last, "user")[-1]
    p.agent("design_pattern: {type: sections}")
    expect(p, ("chat", "agent.yaml", "-q", listed[:100_000]), 4, "the limit is 20")


@case
def unreadable_replies(p):
    for spec, reply in {
        "design_pattern: {type: plan_execute}": "",
        "output_schema: {type: object}": "No JSON.",
        "tools: [calculator]\nmodels: [{model: m, tool_calling: text}]": "Action:",
    }.items():
        p.agent(spec)
        p.llm.requests.clear()
        p.llm.policy = lambda _, reply=reply: say(reply)
        chat(p, [], 3)
        assert len(p.llm.requests) == 3, spec


@case
def earlier_turns(p):
    p.llm.policy = lambda _: say("ok")
    expect(p, ("chat", "agent.yaml", *queries(100)))
    assert texts(p.last, "user") == [f"q{number:03}." for number in range(60, 100)]


@case
def request_tokens(p):
    with_tools(p, "max_tool_output_words: 1000000\ncontext_manager: {params: {token_budget: 4000}}")
    chat(p, [call("page", {"size": 5_000_000}), say("ok")])
    assert 1000 < len(texts(p.last, "tool")[0]) < 3 * 4000
    with_tools(p, "max_tool_output_words: 1000000")
    p.llm.requests.clear()
    p.llm.policy = lambda _: error(400, "This model's maximum context length is 8 tokens.", "context_length_exceeded")
    chat(p, [call("page", {"size": 5_000_000})], 3, "maximum context length")
    assert [round(5_000_000 / len(texts(each, "tool")[0])) for each in p.llm.requests[1:]] == [1, 2, 4, 8]


@case
def member_memory(p):
    team(p, ["a"], member_memory={"context_limit": 1000})
    p.llm.policy = lambda _: say("ok")
    expect(p, ("chat", "mas.yaml", *queries(50)))
    entries = [line for line in texts(p.last, "user")[-1].splitlines() if line.startswith(("- task", "- answer"))]
    assert len(entries) == 60 and entries[0] == "- task: q019.", json.dumps(entries)


@case(waits=10)
def provider_time(p):
    p.write("slow.py", f"import time\ndef slow(query):\n    time.sleep({FOR_EVER})\n")
    p.agent("context_providers: [{ref: 'slow.py:slow'}]")
    with lasting(10):
        chat(p, [say("ok")], 0, "took over 10 seconds")


@case
def session_name(p):
    chat(p, [], 1, "session's name", ("--session", "s" * 100_000))
    chat(p, [], 1, "session's name", ("--session", "S" * 67))
    chat(p, [say("ok")], arguments=("--session", "s" * 200))


@case
def unnamed_sessions(p):
    chat(p, [say("ok")])
    [first] = p.home.rglob("*.jsonl")
    for number in range(6000):
        first.with_name(f"20260101-000000-{number:010x}.jsonl").write_bytes(first.read_bytes())
    first.with_name(".pruned").unlink()
    chat(p, [say("ok")])
    assert (left := len(list(first.parent.glob("*.jsonl")))) == 5000, left


@case
def session_age(p):
    chat(p, [say("ok")])
    [first] = p.home.rglob("*.jsonl")
    aged = {days: first.with_name(f"20260101-000000-{days:010x}.jsonl") for days in (29, 31)}
    for days, path in aged.items():
        path.write_bytes(first.read_bytes())
        os.utime(path, (time.time() - days * 86_400,) * 2)
    first.with_name(".pruned").unlink()
    chat(p, [say("ok")])
    assert [path.exists() for path in aged.values()] == [True, False]
