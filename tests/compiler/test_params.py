import json

import pytest

from tests.compiler.helpers import compiled, refused, tool_manifest
from tests.support.in_process import ask
from tests.support.project import texts
from tests.support.provider import call, say

CODE = """
    import functools

    def plain(query, unit="kg"): ...
    async def pattern(ctx, task, unit="kg"): ...
    def anything(query, **more): ...
    @functools.cache
    def wrapped(query): ...
    def rebound(query): ...
    rebound = anything
    class Made:
        def __init__(self, unit): ...
    class Heir(Made): ...
"""


def test_a_misspelt_param_of_a_bundled_tool_fails_validation(p):
    p.agent("tools:\n  - name: web_search\n    params: {num_result: 3}")
    said = p.run("validate", "agent.yaml", code=1).both
    assert "agent.yaml:11:" in said and "no parameter 'num_result'. Did you mean 'num_results'?" in said


@pytest.mark.parametrize(
    "spec",
    [
        "tools: [{module_path: own.py, function: plain, params: {KEY: g}}]",
        "tools: [{module_path: own.py, class_name: Made, params: {KEY: g}}]",
        "tools: [described]",
        "context_providers: [{ref: 'own.py:plain', params: {KEY: g}}]",
        "plugins: [{module_path: own.py, class_name: Made, config: {KEY: g}}]",
        "design_pattern: {ref: 'own.py:pattern', params: {KEY: g, max_steps: 3}}",
    ],
)
def test_params_are_checked_against_whatever_code_gets_them(inside, spec):
    def write(key):
        tool_manifest(inside, "described", f"{{module_path: ../own.py, class_name: Made, params: {{{key}: g}}}}")
        inside.agent(spec.replace("KEY", key))

    inside.write("own.py", CODE)
    write("unit")
    assert not compiled().warnings
    write("unti")
    assert "no parameter 'unti'. Did you mean 'unit'?" in refused()


@pytest.mark.parametrize("name", ["anything", "wrapped", "rebound", "Heir"])
def test_code_that_may_take_anything_is_not_judged(inside, name):
    inside.write("own.py", CODE)
    inside.agent(f"tools: [{{module_path: own.py, function: {name}, params: {{unit: g}}}}]")
    assert not compiled().warnings


TAKES_MORE = {
    "another decorator called tool": """
        def tool(inner):
            return lambda query, unit: inner(query) + unit
        @tool
        def it(query): return query
    """,
    "a later star import": "def it(query): ...\nfrom real import *",
    "a global that is set": """
        def it(query): ...
        def choose():
            global it
            from real import it
        choose()
    """,
    "a constructor that is replaced": """
        class it:
            def __init__(self): ...
            def execute(self, query): return query + self.unit
        it.__init__ = lambda self, unit: setattr(self, "unit", unit)
    """,
    "a second constructor": """
        class it:
            def __init__(self): ...
            if True:
                def __init__(self, unit): self.unit = unit
            def execute(self, query): return query + self.unit
    """,
    "a factory": """
        class it:
            def __new__(cls, unit): return lambda query: query + unit
            def __init__(self): ...
    """,
    "an inherited metaclass": """
        class Meta(type):
            def __call__(cls, unit): return lambda query: query + unit
        class Base(metaclass=Meta): ...
        class it(Base):
            def __init__(self): ...
    """,
    "no self": """
        class it:
            def __init__(*mine, unit): mine[0].unit = unit
            def execute(self, query): return query + self.unit
    """,
    "a dataclass": """
        import dataclasses
        @dataclasses.dataclass
        class it:
            unit: str
            def execute(self, query): return query + self.unit
    """,
    "a pydantic model": """
        import pydantic
        class it(pydantic.BaseModel):
            unit: str
            def execute(self, query): return query + self.unit
    """,
    "a re-export": "from real import it",
}


@pytest.mark.parametrize("source", TAKES_MORE.values(), ids=TAKES_MORE)
def test_params_that_the_running_code_takes_are_never_refused(inside, source):
    inside.write("real.py", "def it(query, unit): return query + unit")
    inside.write("own.py", source)
    inside.agent("tools: [{module_path: own.py, function: it, params: {unit: g}}]")
    ask(inside, call("it", {"query": "5"}), say("ok"))
    assert texts(inside.last, "tool") == ["5g"]


@pytest.mark.parametrize("listed", ["mcp:east", "mcp:east/peek", "peek"])
def test_a_disabled_server_is_called_so_until_a_later_file_declares_it(inside, listed):
    server = {"command": "east", "tools": ["peek"]}
    inside.write("on.json", json.dumps({"mcpServers": {"east": server}}))
    inside.write("off.json", json.dumps({"mcpServers": {"east": server | {"disabled": True}}}))
    inside.agent(f"tools: ['{listed}']")
    said = refused(infra_refs=["on.json", "off.json"])
    assert "'east' is disabled" in said and "off.json:1" in said and "unknown" not in said
    assert not compiled(infra_refs=["off.json", "on.json"]).warnings
