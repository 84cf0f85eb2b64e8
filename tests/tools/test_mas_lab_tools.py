"""Tool classes and params that were written for MAS-Lab."""

import json
import sys

import pytest

from mas_runtime import SetupError
from tests.support.in_process import ask
from tests.support.project import offered, texts
from tests.support.provider import call, say

SHELF = """
    from mas.runtime.contracts import ToolContract

    class Shelf(ToolContract):
        def __init__(self, start=0, read_only=False):
            self.count, self.read_only = start, read_only

        def on_collect_tools(self, **_):
            amount = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
            tools = [{"name": "stock", "description": "Count.", "parameters": {}}]
            return tools if self.read_only else [*tools, {"name": "take", "description": "Take.", "parameters": amount}]

        def on_execute_tool(self, tool_name, arguments, *, user=""):
            if arguments.get("n", 0) > self.count:
                return {"error": "too few"}
            self.count -= arguments.get("n", 0)
            return {"left": self.count, "for": user}
"""
FORECAST = """
    from mas.runtime.contracts.tool_contract import ToolContract
    from pydantic import BaseModel

    class ForecastTool(ToolContract):
        class Input(BaseModel):
            context: str
            days: int = 2

        def get_name(self):
            return "weather"

        def get_description(self):
            return "The forecast."

        def execute(self, **arguments):
            given = self.Input(**arguments)
            return f"{given.context}: {given.days} days of rain"
"""


def tool_manifest(p, name, params="{start: 5}", spec=""):
    impl = f"impl: {{module_path: ./shelf.py, params: {params}}}"
    p.write(
        f"tools/{name}.tool.yaml",
        f"apiVersion: mas/v1\nkind: Tool\nmetadata: {{name: {name}}}\nspec: {{{spec}{impl}}}\n",
    )


def descriptions(p):
    return {each["function"]["name"]: each["function"]["description"] for each in p.last["tools"]}


@pytest.mark.parametrize("name, stock", [("stock", "From YAML."), ("shelf", "Count.")])
def test_one_object_offers_all_of_its_tools(inside, name, stock):
    inside.write("tools/shelf.py", SHELF)
    tool_manifest(inside, name, spec="description: From YAML., ")
    inside.agent(f"tools: [{{ref: tools/{name}.tool.yaml}}]")
    ask(inside, call("take", {"n": 2}), call("take", {"n": 9}), call("stock", {}), say("ok"), user="ana")
    left = {"left": 3, "for": "ana"}
    assert list(map(json.loads, texts(inside.last, "tool"))) == [left, {"error": "too few"}, left]
    assert [each["status"] for each in inside.events("tool_call_end")] == ["ok", "error", "ok"]
    assert descriptions(inside) == {"stock": stock, "take": "Take."} and "mas" not in sys.modules


def test_each_tool_of_a_class_has_its_own_manifest_and_rules(inside):
    inside.write("tools/shelf.py", SHELF)
    tool_manifest(inside, "stock")
    tool_manifest(inside, "take", spec="description: Mine., ")
    policy = "{name: hands-off, trigger: {on: tool_input, tool: take}, action: block}"
    inside.agent(f"tools: [stock, take]\ngovernance: {{policies: [{policy}]}}")
    ask(inside, call("take", {"n": 2}), call("stock", {}), say("ok"))
    assert [each["status"] for each in inside.events("tool_call_end")] == ["denied", "ok"]
    assert descriptions(inside) == {"stock": "Count.", "take": "Mine."}


def test_require_sees_every_tool_of_a_class(p):
    p.write("tools/shelf.py", SHELF)
    tool_manifest(p, "stock")
    p.agent("tools: [stock]")
    p.write("config.yaml", "require: {forbid_tools: [take]}")
    assert "'take'" in p.run("validate", "agent.yaml", code=1).both


@pytest.mark.parametrize("more", ["params: {read_only: true}", "name: stock"])
def test_the_object_or_the_entry_may_narrow_the_tools(inside, more):
    inside.write("tools/shelf.py", SHELF)
    inside.agent(f"tools: [{{module_path: tools/shelf.py, class_name: Shelf, {more}}}]")
    assert "also offers" not in inside.chat(say("ok")).stderr
    assert offered(inside.last) == ["stock"]


def test_a_contract_with_an_input_model_runs_under_its_own_name(inside):
    inside.write("forecast.py", FORECAST)
    inside.agent("tools: [{module_path: forecast.py, class_name: ForecastTool}]")
    ask(inside, call("weather", {"context": "Oban"}), call("weather", {}), say("ok"))
    good, bad = texts(inside.last, "tool")
    assert good == "Oban: 2 days of rain" and "'context' is a required property" in bad
    assert descriptions(inside) == {"weather": "The forecast."}


def test_tools_whose_names_are_computed_must_be_listed(inside):
    source = """
        class Many:
            def on_collect_tools(self): return [{"name": name} for name in ("up", "down")]
            def on_execute_tool(self, name, arguments): return name
    """
    inside.write("many.py", source)
    inside.agent("tools: [{module_path: many.py, name: up}]")
    assert "also offers 'down'" in inside.chat(call("up", {}), say("ok")).stderr
    assert texts(inside.last, "tool") == ["up"]
    inside.agent("tools: [{module_path: many.py}]")
    with pytest.raises(SetupError, match="it offers: up, down"):
        ask(inside)


@pytest.mark.parametrize(
    "spec",
    [
        "design_pattern: {type: react, params: {%s: 3}}",
        "governance: [{sample_governance: {policies: [{name: a, trigger: {on: tool_input}, action: log, params: {%s: 3}}]}}]",
    ],
)
def test_an_unknown_param_is_a_warning_unless_it_looks_misspelt(p, spec):
    keys = ["resolution_mode", "synthetic_result", "hide_from_llm", "allow_replan"]
    p.agent(spec % ": 1, ".join(keys))
    said = p.run("validate", "agent.yaml").both
    assert [said.count(f"warning: '{key}' has no effect") for key in keys] == [1] * 4
    assert p.chat(say("ok")).stdout == "ok\n"
    p.agent(spec % ("max_step" if "pattern" in spec else "mesage"))
    assert "Did you mean" in p.run("validate", "agent.yaml", code=1).both
