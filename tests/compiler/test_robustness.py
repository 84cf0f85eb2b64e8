"""Whatever stands at any place in any kind of file, the compiler answers with problems and never with a crash."""

import copy
import json
import random

import pytest

from mas_runtime.compiler.explanation import explain
from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.compiler.validate_files import validate_paths
from mas_runtime.core.errors import ManifestError
from tests.compiler.helpers import function

POLICY = {
    "name": "p",
    "action": "block",
    "trigger": {"on": "tool_input", "tool": "note", "condition": "arguments.a > 1"},
}
SPEC = {
    "description": "d",
    "context": {"a": "b", "c": {"ref": "c.md"}, "d": ["e"]},
    "models": [{"model": "m", "params": {"a": 1}}],
    "llm": {"temperature": 0},
    "design_pattern": {"type": "chain", "params": {"steps": [{"name": "a", "prompt": "{task}", "use_tools": True}]}},
    "tools": ["note", {"ref": "tools/t.tool.yaml", "cache": {"ttl_seconds": 1}}, {"module_path": "tools/note.py", "function": "note"}, "mcp:s"],
    "tool_registry": ["calc*"],
    "skills": [{"name": "answer-formatting", "load": "on-demand"}],
    "context_manager": {"type": "summarising", "params": {"keep_turns": 1}},
    "context_providers": [{"ref": "tools/note.py:note"}],
    "plugins": [{"module_path": "tools/note.py", "class_name": "note", "priority": 1}],
    "memory": {"path": "m.db", "embedder": {"model": "m"}},
    "memory_seed": [{"content": "c"}],
    "governance": {"hitl_on_tool": ["note", "tool"], "policies": [POLICY]},
    "budget": {"max_cost_usd": 1},
    "control": {"rate_limiter": {"requests_per_minute": 1}},
    "output_schema": {"type": "object"},
}  # fmt: skip
MEMBERS = [{"id": "a", "ref": "agent.yaml"}, {"id": "b", "spec": {"description": "d"}}, {"id": "c", "url": "http://c"}]
WORKFLOW = {"entry": "a", "nodes": [{"id": "a", "delegates_to": ["b"]}, {"id": "b"}]}


def document(version, kind, spec):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": kind.lower()}, "spec": spec}


FILES = {
    "agent.yaml": document("mas/v1", "Agent", SPEC),
    "mas.yaml": document("mas/v1", "MAS", {"agency": {"agents": MEMBERS}, "workflow": WORKFLOW, "budget": {"max_cost_usd": 1}, "member_memory": {"context_limit": 1}}),
    "o.yaml": {"spec": {"target": {"kind": "MAS"}, "patch": {"agents": {"a": {"tools": {"$op": {"add": ["calc"], "remove": ["x"]}}, "governance": [{"sample_governance": {"policies": [POLICY]}}]}}, "agents_remove": ["c"], "workflow": {"edges": [{"from": "a", "to": ["b"]}]}}}},
    "tools/t.tool.yaml": document("mas/v1", "Tool", {"parameters": [{"name": "a", "enum": [1]}], "impl": {"module_path": "note.py", "function": "note"}}),
    "flavour.yaml": {"spec": {"tools": {"allowed": ["*"]}, "telemetry": {"path": "l"}, "observability": {"trace_content": False}}},
    "llm.yaml": document("infra/v1", "LLMProxy", {"proxy": {"api_base": "http://h", "api_key_env": "K", "headers": {"a": "b"}}, "models": {"mappings": {"a": "env:B|c"}, "prices": {"m": {"input": 1, "output": 1}}}}),
    "mcp.json": {"mcpServers": {"s": {"command": "c", "args": ["a"], "env": {"A": "b"}, "cwd": ".", "tools": ["u"], "type": "stdio"}}},
    "config.yaml": {"infra_refs": ["llm.yaml", "mcp.json"], "mas_ctl": {"flavour": "flavour.yaml", "env": "e"}, "defaults": {"model": "m"}, "require": {"approval_for": ["pay"], "forbid_tools": ["sh*"], "max_cost_usd": 2}},
}  # fmt: skip
ODD = [None, "", " ", "x", "x" * 300, "x" * 5000 + ".py", "~\0", ".", "/", "a:b", "[", "*", "mcp:", "env:", "pkg://", "a.b:c", True, False, 0, -1, 1.5,
       [], [None], ["x"], [[]], [{}], [1, True], {}, {"x": None}, {"ref": 1}, {"name": []}, {"$op": None}, {"$op": {"clear": True}}, {"$op": {"replace": [[]]}},
       {"$op": {"add": [{}], "remove": [{}]}}, {"$op": {"merge": {"x": 1}}}]  # fmt: skip


def places(value, path=()):
    yield path
    for key, each in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from places(each, (*path, key))


def with_value(value, path, odd):
    if not path:
        return odd
    value = copy.copy(value)
    value[path[0]] = with_value(value[path[0]], path[1:], odd)
    return value


def lay_out(p):
    function(p, "note")
    p.write("c.md", "c")
    for name, content in FILES.items():
        p.write(name, json.dumps(content))


def survive(p, name, content, as_overlay=False):
    p.write("odd.yaml" if as_overlay else name, json.dumps({"spec": content["spec"]} if as_overlay else content))
    request = Request("agent.yaml", ["odd.yaml"]) if as_overlay else Request("mas.yaml", ["o.yaml"])
    try:
        explain(compile_manifest(request))
    except ManifestError as error:
        assert any(problem.severity == "error" for problem in error.problems)
    if name != "mas.yaml" and (as_overlay or name != "agent.yaml"):
        validate_paths([p.root / ("odd.yaml" if as_overlay else name)], Request(""))


def test_the_files_are_valid_as_they_stand(inside):
    lay_out(inside)
    assert list(compile_manifest(Request("mas.yaml", ["o.yaml"])).plan.agents) == ["mas", "mas/a", "mas/b"]


@pytest.mark.parametrize("name", FILES)
def test_an_odd_value_anywhere_gives_problems_and_no_crash(inside, name):
    lay_out(inside)
    chance, spots = random.Random(name), list(places(FILES[name]))
    for _ in range(12):
        path = chance.choice(spots)
        as_overlay = name == "agent.yaml" and path[:1] == ("spec",) and chance.random() < 0.5
        survive(inside, name, with_value(FILES[name], path, chance.choice(ODD)), as_overlay)
