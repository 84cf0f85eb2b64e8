import shutil
import subprocess
import sys

import pytest

from mas_runtime.spec.plan import Plan
from mas_runtime.spec.tool_sources import ServerTools
from tests.compiler.helpers import compiled, function, infra, patch, planned, refused, tool_manifest, warnings


def test_defaults(inside):
    inside.agent()
    agent = planned()
    assert (agent.pattern.name, agent.pattern.max_steps, agent.window.max_turns) == ("react", 25, 20)
    assert (agent.endpoint.wire_name(agent.models["main"].name), agent.models["main"].params) == ("gpt-4o-mini", {})


def test_names_are_found_nearest_first(inside):
    inside.agent("skills: [answer-formatting]", path="a/b/agent.yaml")
    places = ["a/b", "a", ".", "../home/config/mas"]
    for at, place in enumerate(places):
        inside.write(f"{place}/skills/answer_formatting/SKILL.md", f"Rule {at}.")
    for at, place in enumerate(places):
        assert planned(manifest="a/b/agent.yaml").instructions["skill:answer-formatting"] == f"Rule {at}."
        shutil.rmtree(inside.root / place / "skills")
    assert "Rule" not in planned(manifest="a/b/agent.yaml").instructions["skill:answer-formatting"]


def test_the_search_stops_at_the_workspace_root_which_another_programs_config_is_not(inside):
    inside.agent("tools: [note]", path="a/agent.yaml")
    function(inside, "note")
    inside.write("a/config.yaml", "theme: dark\n")
    assert planned(manifest="a").tools[0].code.file == "tools/note.py"
    inside.write("a/config.yaml", "mas_ctl: {flavour: local}\n")
    assert "tools/ has it, but is outside the workspace" in refused(manifest="a")


def test_with_no_workspace_no_parent_is_searched(inside):
    inside.agent("tools: [note]", path="a/agent.yaml")
    function(inside, "note")
    (inside.root / ".git").rmdir()
    assert "unknown tool 'note'" in refused(manifest="a")


def test_a_miss_names_the_closest_match_and_the_places(inside):
    inside.agent("tools: [calculater]\nskills: [answer-formating]", path="a/agent.yaml")
    said = refused("mock-lm", manifest="a", flavour="prd")
    assert all(f"Did you mean '{name}'?" in said for name in ("calculator", "answer-formatting", "mock-llm", "prod"))
    assert "Searched a/tools/, tools/, " in said and "bundled library" in said


def test_installed_plugins_are_searched_and_not_imported(inside, monkeypatch):
    inside.write("site/kit-1.dist-info/entry_points.txt", "[mas.tools]\nping = kit:ping\n[mas.libraries]\nkit = kit\n")
    inside.write("site/kit/__init__.py", "raise SystemExit('imported')")
    inside.write("site/kit/skills/polite/SKILL.md", "Be polite.")
    monkeypatch.syspath_prepend(inside.root / "site")
    inside.agent("tools: [ping]\nskills: [polite]")
    assert (planned().tools[0].code.module, planned().instructions["skill:polite"]) == ("kit", "Be polite.")


def test_context_comes_from_text_files_and_named_prompts_in_order(inside):
    inside.write("prompts/house-style.md", "Short {words}.\n")
    inside.write("overlays/near.md", "Near.")
    inside.agent()
    patch(inside, "context: {z: {ref: house_style}, a: {ref: near.md}}", "overlays/more.yaml")
    assert list(planned("more").instructions.values()) == ["You are clerk.", "Short {words}.\n", "Near."]
    assert "{ref: overlays/near.md}" in warnings(patch(inside, "context: {a: overlays/near.md}"))


def test_one_tool_under_all_its_names_is_bound_once(inside):
    inside.agent("tools: [calc, calculator, {ref: 'samples:tools/calc.tool.yaml'}]")
    assert [(tool.name, tool.aliases) for tool in planned().tools] == [("calculator", ("calc",))]


def test_a_tool_manifest_gives_the_schema(inside):
    inside.write("tools/s.py", "class Shout:\n    def execute(self, text): ...\n")
    tool_manifest(
        inside,
        "shout",
        "{module_path: s.py, class_name: Shout}",
        "parameters: [{name: text, required: true, enum: [no, 1.10]}]",
    )
    inside.agent("tools: [shout]")
    schema = planned().tools[0].parameters
    assert (schema["properties"], schema["required"]) == (
        {"text": {"type": "string", "enum": ["no", "1.10"]}},
        ["text"],
    )


@pytest.mark.parametrize("source, expected", [
    ("def other(): ...", "does not define 'shout'"),
    ("def shout(:", "tools/shout.py:1:"),
    ("from mas.runtime.contracts import ToolContract, Other\ndef shout(): ...", "mas.runtime.contracts.Other is part of"),
    ("import mas.library.standard\ndef shout(): ...", "MAS-Lab's own Python API"),
])  # fmt: skip
def test_tool_code_is_checked_by_reading_it(inside, source, expected):
    inside.write("tools/shout.py", source)
    inside.agent("tools: [shout]")
    assert expected in refused()


def test_a_registry_takes_globs_and_passes_over_helpers(inside):
    function(inside, "crm_find")
    function(inside, "crm_add")
    inside.write("tools/crm_shared.py", "LIMIT = 3\n")
    inside.agent("tools: [crm_add]\ntool_registry: ['crm*']")
    assert [(tool.name, tool.options.hidden) for tool in planned().tools] == [("crm_add", False), ("crm_find", True)]


def test_a_declared_server_tool_wins_only_where_the_flavour_says(inside):
    inside.with_note("infra_refs: [infra.yaml]")
    infra(inside, "ToolServerRegistry", "{tool_servers: [{id: s, command: serve, tools: [note]}]}")
    assert not isinstance(planned().tools[0], ServerTools)
    assert planned(flavour="prod").tools[0].server.id == "s"
    assert "does not declare 'nota'" in refused(tools=["mcp:s/nota"])
    assert "unknown tool server 't'" in refused(tools=["mcp:t"])


def test_skills_load_always_or_on_demand(inside):
    inside.write("skills/tides/SKILL.md", "---\nname: tides\ndescription:\u00a0Use for: tide's tables\n---\nNoon.\n")
    inside.write("skills/plain/SKILL.md", "# Plain\nBe plain.\n")
    inside.agent("skills: [{name: tides, load: on-demand}]\ncontext_manager: {skills: [plain]}")
    agent = planned()
    assert [(skill.description, skill.body) for skill in agent.skills] == [("Use for: tide's tables", "Noon.")]
    assert list(agent.instructions) == ["role", "skill:plain"]


@pytest.mark.parametrize("spec, expected", [
    ("skils: []", "agent.yaml:9:3: error: unknown key 'skils' in spec. Did you mean 'skills'?"),
    ("model: big", "Write `models: [{model: NAME}]`"),
    ("api_key: sk-pasted-here-123", "belong in an infra file"),
    ("max_cost_usd: 1", "Indent it under 'budget'"),
    ("models: [{temperature: '0.2'}]", "Remove the quotes"),
    ("models: [{params: {api_base: x}}]", "cannot be set in params"),
    ("budget: {max_seconds: 0}", "must be more than 0"),
    ("design_pattern: reakt", "Did you mean 'react'?"),
    ("design_pattern: {params: {max_step: 3}}", "Did you mean 'max_steps'?"),
    ("output_schema: {type: objekt}", "not a valid JSON Schema"),
    ("plugins: ['nowhere.at_all:Listener']", "there is no module"),
    ("governance: {policies: [{name: p, action: block, trigger: {on: tool_input, condition: 'eur >'}}]}", "cannot read the condition"),
])  # fmt: skip
def test_errors_give_place_cause_and_remedy(inside, spec, expected):
    inside.agent(spec)
    said = refused()
    assert expected in said and said.startswith("agent.yaml:9:") and "sk-pasted" not in said


@pytest.mark.parametrize("spec, expected", [
    ("behavior: {share_reasoning: true}", "spec.behavior has no effect"),
    ("tools: [{name: calc, priority: 1}]", "priority has no effect"),
    ("memory: {type: semantic, url: 'redis://h'}", "memory.url has no effect"),
    ("tools: [calculator]\ngovernance: {hitl_on_tool: [calculater]}", "Did you mean 'calculator'?"),
])  # fmt: skip
def test_what_has_no_effect_warns(inside, spec, expected):
    inside.agent(spec)
    assert expected in warnings()


def test_free_keys_and_rules_on_memory_tools_do_not_warn(inside):
    inside.agent("x-team: {a: 1}\ntools: [memory-search]\ngovernance: {hitl_on_tool: [memory_store], x-why: audit}")
    assert not warnings()


def test_a_broken_manifest_does_not_hide_an_overlays_errors(inside):
    inside.write("agent.yaml", "spec: [")
    said = refused(patch(inside, "skils: []"))
    assert "agent.yaml:" in said and "a.yaml:2:3" in said


def test_the_plan_survives_json_comments_and_a_move(inside):
    inside.with_note("skills: [answer-formatting]\nmemory: semantic")
    plan = compiled().plan
    assert Plan.from_json(plan.as_json).digest == plan.digest
    shutil.copytree(inside.root, inside.root / "../moved")
    inside.write("../moved/agent.yaml", "# A comment.\n" + (inside.root / "agent.yaml").read_text())
    assert compiled(manifest="../moved").plan.digest == plan.digest


def test_an_installed_tool_wins_over_a_bundled_one_and_loses_to_the_workspace(inside, monkeypatch):
    inside.write("site/kit-1.dist-info/entry_points.txt", "[mas.tools]\ncalculator = kit:add [extra]\n")
    monkeypatch.syspath_prepend(inside.root / "site")
    inside.agent("tools: [calculator]")
    assert (planned().tools[0].code.module, planned().tools[0].code.attribute) == ("kit", "add")
    function(inside, "calculator")
    assert planned().tools[0].code.file == "tools/calculator.py"


def test_with_no_plugin_installed_the_metadata_library_is_not_imported(p):
    p.agent("tools: [calculator]\nplugins: [event-log]\ndesign_pattern: cot")
    program = "import sys, mas_runtime; mas_runtime.Agent.load('agent.yaml'); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], cwd=p.root, env=p.env, capture_output=True, text=True)
    assert "mas_runtime.core.entry_points" in done.stdout and "importlib.metadata" not in done.stdout


@pytest.mark.parametrize("rule, meant", [
    ("ntoe", "note"), ("ntoe*", "note*"), ("Note*", "note*"), ("write_note", "note"), ("write_note*", "note"),
    ("close", "close_ticket"), ("mcp:tikcets/*", "mcp:tickets/*"), ("mcp:tickets/clsoe*", "mcp:tickets/close*"),
    ("no*", None), ("mcp:tickets/*", None), ("*", None),
    ("deploy*", None), ("delete_*", None), ("mcp:files/*", None), ("mcp:tickets/delete_*", None),
])  # fmt: skip
def test_a_rule_that_just_misses_a_tool_gets_a_warning(inside, rule, meant):
    function(inside, "note")
    function(inside, "delegate_task")
    inside.write("servers.json", '{"mcpServers": {"tickets": {"command": "serve", "tools": ["close_ticket"]}}}')
    inside.agent(f"tools: [note, delegate_task, 'mcp:tickets']\ngovernance: {{hitl_on_tool: ['{rule}']}}")
    said = warnings(infra_refs=["servers.json"])
    assert f"this rule names '{rule}'" in said and f"Did you mean '{meant}'?" in said if meant else not said
