import pytest

from mas_runtime import Agent, ManifestError, tool
from tests.compiler.helpers import compiled, function, infra, patch, planned, refused, team, tool_manifest, warnings

GOVERNED = "tools: [refund]\ngovernance: {hitl_on_tool: [refund]}\nbudget: {max_cost_usd: 1}"
RULES = "require:\n  approval_for: [refund]\n  forbid_tools: ['shell*', calc]\n  max_cost_usd: 2\n"


@pytest.fixture
def ruled(inside):
    for name in ("refund", "shell", "note"):
        function(inside, name)
    inside.write("config.yaml", RULES)
    inside.agent(GOVERNED)
    return inside


def policy(action, condition=""):
    return f"{{name: {action}, action: {action}, trigger: {{on: tool_input, tool: refund, condition: '{condition}'}}}}"


@pytest.mark.parametrize("change, rule", [
    ("governance: null", "approval_for"),
    ("governance: {$op: {clear: true}}", "approval_for"),
    ("governance: {$op: {replace: {hitl_on_tool: [note]}}}", "approval_for"),
    ("governance: {hitl_on_tool: false}", "approval_for"),
    ("governance: {hitl_on_tool: null}", "approval_for"),
    ("governance: {hitl_on_tool: {$op: {remove: [refund]}}}", "approval_for"),
    ("governance: {hitl_mode: auto-approve}", "approval_for"),
    ("governance: {hitl_mode: false}", "approval_for"),
    ("governance: {hitl_once_per_turn: true}", "approval_for"),
    ("governance: [{sample_governance: {hitl_mode: auto-approve}}]", "approval_for"),
    (f"governance: {{hitl_on_tool: null, policies: [{policy('hitl', 'arguments.eur > 5')}]}}", "approval_for"),
    (f"governance: {{hitl_mode: auto-approve, policies: [{policy('hitl')}]}}", "approval_for"),
    ("context_providers: ['tools/refund.py:refund']", "approval_for"),
    ("context_providers: [{name: weather, ref: 'tools/shell.py:shell'}]", "forbid_tools"),
    ("tools: [{name: thanks, module_path: tools/refund.py, function: refund}]", "approval_for"),
    ("tools: [shell]", "forbid_tools"),
    ("tools: [calculator]", "forbid_tools"),
    ("tools: [{ref: 'samples:tools/calculator.tool.yaml'}]", "forbid_tools"),
    ("tools: [{name: helper, ref: tools/shell.py}]", "forbid_tools"),
    ("tools: [{name: helper, module_path: tools.shell, function: shell}]", "forbid_tools"),
    ("tools: [{name: Shell, ref: tools/note.py}]", "forbid_tools"),
    ("tool_registry: ['sh*']", "forbid_tools"),
    ("budget: {max_cost_usd: 2.5}", "max_cost_usd"),
    ("budget: {max_cost_usd: null}", "max_cost_usd"),
    ("budget: null", "max_cost_usd"),
    ("budget: {$op: {replace: {max_tokens: 5}}}", "max_cost_usd"),
])  # fmt: skip
def test_the_line_that_breaks_a_rule_is_named(ruled, change, rule):
    before = patch(ruled, "governance: {hitl_on_tool: [note]}", "before.yaml")
    after = patch(ruled, "governance: {hitl_on_tool_result: [note]}\nbudget: {max_seconds: 9}", "after.yaml")
    (said,) = [
        line
        for line in refused(before, patch(ruled, f"context: {{a: b}}\n{change}"), after).splitlines()
        if "error" in line
    ]
    assert said.startswith("a.yaml:3:") and f"require.{rule}" in said and "config.yaml:" in said


@pytest.mark.parametrize("change", [
    "governance: {hitl_on_tool: true}",
    "governance: {hitl_mode: auto-deny}",
    "governance: {hitl_on_tool: {$op: {replace: ['ref*']}}}",
    f"governance: {{hitl_on_tool: null, policies: [{policy('log')}, {policy('block', 'arguments.eur > 5')}, {policy('hitl')}]}}",
    f"governance: {{hitl_mode: auto-approve, policies: [{policy('hitl')}, {policy('block')}]}}",
    "context_providers: [{name: shell_news, ref: 'tools/note.py:note'}]",
    "governance: null\ntools_remove: [refund]",
    "budget: null\ncontrol: {budget: {max_cost_usd: 2}}",
    "tools: [note, {name: thanks, ref: tools/refund.py}]",
])  # fmt: skip
def test_what_keeps_the_rules_passes(ruled, change):
    assert "require" not in warnings(patch(ruled, change))


def test_a_manifest_that_never_kept_a_rule_is_blamed_itself(ruled):
    ruled.agent("tools: [refund]")
    assert "agent.yaml:9:11: error: require.approval_for" in refused()
    assert "agent.yaml:5:1: error: require.max_cost_usd" in refused()
    ruled.agent("tools: [refund]\ngovernance:\n  hitl_on_tool: true\n  hitl_mode: auto-approve")
    assert "agent.yaml:12:5: error: require.approval_for" in refused()


def test_the_same_code_under_another_tool_manifest_is_the_same_tool(ruled):
    ruled.write("tools/impl.py", "def run(command: str): ...\n")
    tool_manifest(ruled, "shell_exec", "{module_path: impl.py, function: run}")
    tool_manifest(ruled, "helper", "{module_path: impl.py, function: run}")
    assert "'helper' (that is, shell_exec)" in refused(tools=["helper"])


def test_neither_a_flag_nor_python_gets_round_the_rules(ruled):
    def shell_now(command: str) -> str:
        return command

    assert refused(tools=["shell"]).startswith("--tool shell: error: require.forbid_tools")
    with pytest.raises(ManifestError, match="forbid_tools"):
        Agent.load("agent.yaml", tools=[shell_now])


def test_chat_refuses_before_any_model_call(ruled):
    assert "a.yaml:2" in ruled.chat(args=("-o", patch(ruled, "governance: null")), code=1).stderr
    assert not ruled.llm.requests


@pytest.mark.parametrize("way", ["variable", "nested config", "nested checkout", "link", "team outside"])
def test_moving_the_root_hides_no_rule(ruled, monkeypatch, way):
    ruled.agent("tools: [calc]\nbudget: {max_cost_usd: 1}", path="sub/clerk.yaml")
    manifest = "sub/clerk.yaml"
    if way == "variable":
        monkeypatch.setenv("MAS_WORKSPACE_ROOT", str(ruled.home))
    elif way == "nested config":
        ruled.write("sub/config.yaml", "require: {forbid_tools: [], max_cost_usd: 99}")
    elif way == "nested checkout":
        (ruled.root / "sub/.git").mkdir()
    elif way == "link":
        (manifest := ruled.home / "agent.yaml").symlink_to(ruled.root / "sub/clerk.yaml")
    else:
        manifest = "../home/mas.yaml"
        ruled.write(
            manifest,
            "{apiVersion: mas/v1, kind: MAS, metadata: {name: t}, spec: {agents: [{id: a, ref: ../project/sub/clerk.yaml}]}}",
        )
    assert "require.forbid_tools" in refused(manifest=manifest)


@pytest.mark.parametrize(
    "config", ["requires: {forbid_tools: [calc]}", "require: {forbid_tool: [calc]}", "require: {forbid_tools: [calc"]
)
@pytest.mark.parametrize("nested", [False, True])
def test_rules_with_a_slip_in_them_stop_the_run(ruled, config, nested):
    ruled.write("config.yaml", config)
    ruled.agent(path="sub/agent.yaml")
    if nested:
        ruled.write("sub/config.yaml", "mas_ctl: {flavour: local}")
    assert refused(manifest="sub").startswith("config.yaml:1:")


def test_another_programs_require_above_the_checkout_is_left_alone(ruled):
    ruled.write("../config.yaml", "require: [json, yaml]\nplugins: 3\n")
    assert not warnings()


def test_every_member_is_held_to_the_rules_unless_its_team_keeps_them(ruled):
    ruled.agent(GOVERNED, name="lead", path="lead.yaml")
    ruled.agent("tools: [refund]", path="clerk.yaml")
    said = refused(manifest=team(ruled))
    assert said.count("clerk.yaml:") == 2 and "lead.yaml" not in said
    team(ruled, "governance: {hitl_on_tool: [refund]}\nbudget: {max_cost_usd: 2}")
    assert not warnings(manifest="mas.yaml")
    assert refused(patch(ruled, "governance: null"), manifest="mas.yaml").startswith("a.yaml:2:3")


def test_members_together_cannot_pass_the_cost_limit(ruled):
    for name in ("lead", "clerk"):
        ruled.agent("budget: {max_cost_usd: 2}", name=name, path=f"{name}.yaml")
    assert planned(manifest=team(ruled, "workflow: {type: sequential}")).budget.max_cost_usd == 2


def test_a_remote_member_is_said_to_be_beyond_the_rules(ruled):
    ruled.agent(GOVERNED, name="lead", path="lead.yaml")
    overlay = patch(ruled, "agents_add: [{id: far, url: 'http://far'}]")
    assert "cannot be checked for 'far'" in warnings(overlay, manifest=team(ruled, members=["lead"]))


def test_the_runtimes_own_tools_count(ruled):
    ruled.write("config.yaml", "require: {approval_for: [memory_store], forbid_tools: ['delegate_to_*']}")
    ruled.agent("tools: [memory-search]", name="lead", path="lead.yaml")
    ruled.agent(path="clerk.yaml")
    said = refused(manifest=team(ruled))
    assert "lead.yaml:9:11: error: require.approval_for" in said and "mas.yaml:6:" in said


@pytest.mark.parametrize("declared, listed, expected", [
    ("[read, shell_run]", "mcp:s", "may not have the tool 'shell_run'"),
    ("[read, shell_run]", "mcp:s/read", None),
    ("[read, refund]", "mcp:s", None),
    ("'*'", "mcp:s/shell_run", "may not have the tool 'shell_run'"),
    ("'*'", "mcp:s/read", None),
    ("'*'", "mcp:s", "cannot be checked"),
    ("'*'", "mcp:s/r*", "cannot be checked"),
    ("['s*']", "mcp:s", "cannot be checked"),
])  # fmt: skip
@pytest.mark.parametrize("field", ["tools", "tool_registry"])
def test_tools_of_servers(ruled, field, declared, listed, expected):
    refs = [infra(ruled, "ToolServerRegistry", f"{{tool_servers: [{{id: s, command: x, tools: {declared}}}]}}")]
    overlay = patch(ruled, f"{field}: ['{listed}']")
    if expected:
        assert expected in refused(overlay, infra_refs=refs)
    else:
        assert compiled(overlay, infra_refs=refs).warnings == []


def test_a_servers_tool_also_goes_by_the_name_that_the_model_gets(ruled):
    ruled.write("config.yaml", "require: {forbid_tools: [run_command]}")
    refs = [infra(ruled, "ToolServerRegistry", "{tool_servers: [{id: s, command: x, tools: [run.command]}]}")]
    assert "'run.command' (that is, run_command)" in refused(tools=["mcp:s"], infra_refs=refs)


def test_an_unlisted_server_is_fine_where_no_rule_depends_on_its_names(ruled):
    ruled.write("config.yaml", "require: {approval_for: [refund], forbid_tools: ['mcp:other']}")
    flags = {
        "tools": ["mcp:s"],
        "infra_refs": [infra(ruled, "ToolServerRegistry", "{tool_servers: [{id: s, command: x}]}")],
    }
    assert "require.approval_for: cannot be checked" in refused(**flags)
    assert not warnings(patch(ruled, "governance: {hitl_on_tool: ['mcp:s']}"), **flags)


def test_a_function_passed_as_an_object_is_judged_by_the_effect_that_it_declares(inside):
    @tool(effect="read")
    def look(): ...

    def change(): ...

    inside.write("config.yaml", "require: {forbid_tools: ['effect:write']}")
    inside.agent("")
    Agent.load("agent.yaml", tools=[look]).close()
    with pytest.raises(ManifestError) as caught:
        Agent.load("agent.yaml", tools=[change])
    said = str(caught.value)
    assert said.startswith("Agent.load(tools=...)") and "'change' (that is, effect:write)" in said
