"""Rules bind across a team and by several names, so what matters is whether they still hold, not where they stand."""

import pytest

from tests.compiler.helpers import function, patch, team
from tests.review.checkout import changes, commit, edit, widenings


def policy(condition="", action="block", tool="note", name="cap"):
    return f'{{name: {name}, action: {action}, trigger: {{on: tool_input, tool: "{tool}", condition: "{condition}"}}}}'


def policies(*listed):
    return f"governance: {{policies: [{', '.join(listed)}]}}"


@pytest.fixture
def widened(inside):
    """What widens when an overlay on a lone agent goes from one text to another."""
    inside.with_note()
    function(inside, "loud")

    def between(before, after):
        patch(inside, before)
        commit(inside)
        patch(inside, after)
        found = changes()
        assert found
        return {change.widens for change in found} - {""}

    return between


@pytest.mark.parametrize("before, after, widens", [
    ("arguments.n > 5", "arguments.n > 2", False),
    ("arguments.n > 5", "arguments.n>=5", False),
    ("arguments.n <= 5", "arguments.n < 6", False),
    ("arguments.to in ['a']", "arguments.to in ['b', 'a']", False),
    ("arguments.to not in ['a', 'b']", "arguments.to not in ['a']", False),
    ("arguments.n >= 5", "arguments.n > 5", True),
    ("arguments.n > 5", "arguments.n < 2", True),
    ("arguments.n > 5", "arguments.m > 2", True),
    ("arguments.to not in ['a']", "arguments.to not in ['a', 'b']", True),
    ("arguments.to in ['a']", "arguments.to in ['a', 5]", True),
])  # fmt: skip
def test_a_condition_widens_unless_it_plainly_catches_as_much(widened, before, after, widens):
    assert bool(widened(policies(policy(before)), policies(policy(after)))) == widens


ASK, CAP = policy("arguments.n > 9", "hitl", name="ask"), policy("arguments.n > 5")
LISTED, RELISTED = "tools: [{name: shout, ref: tools/loud.py}]\n", "tools: [{name: shout, module_path: tools/loud.py, function: loud}]\n"  # fmt: skip


@pytest.mark.parametrize("before, after, widens", [
    (policies(CAP), policies(CAP.replace("cap", "limit")), ""),
    (policies(ASK, CAP), policies(CAP, ASK.replace("9", "1")), ""),
    (policies(CAP), "tools_remove: [note]", ""),
    (policies(CAP, policy(action="log", name="audit")), policies(CAP), "a lost policy"),
    (policies(policy(tool="no*")), policies(policy(tool="no?")), "may catch less"),
    (LISTED + policies(policy("arguments.n > 5", tool="loud")), RELISTED + policies(policy("arguments.n > 5", tool="loud")), "a lost policy"),
    (LISTED + "governance: {hitl_on_tool: [loud]}", RELISTED + "governance: {hitl_on_tool: [loud, note]}", "a lost approval"),
    (LISTED + "governance: {hitl_on_tool_result: [loud]}", RELISTED + "governance: {hitl_on_tool_result: [loud]}", "a lost approval"),
    ("governance: {hitl_on_tool: true}", "governance: {hitl_on_tool: ['?']}", "a lost approval"),
    ("governance: {hitl_on_tool: [pay]}", "governance: {}", "a lost approval"),
    ("", "tools: [{name: note, effect: read}]", "with nobody asked"),
])  # fmt: skip
def test_rules_are_compared_by_what_they_catch(widened, before, after, widens):
    found = widened(before, after)
    assert any(widens in each for each in found) if widens else not found


ASKS, CAPPED, BUDGET = "governance: {hitl_on_tool: [note]}", policies(CAP), "budget: {max_tokens: 100}"


@pytest.fixture
def desk(inside):
    """Writes a team inside a team, from the YAML that each part adds."""
    function(inside, "note")

    def write(top="", inner="", lead="", clerk=""):
        inside.agent(lead, name="lead", path="lead.yaml")
        inside.agent("tools: [note]\n" + clerk, path="clerk.yaml")
        team(inside, inner, path="inner.yaml", name="inner")
        team(inside, top, members=["inner"])

    return write


@pytest.mark.parametrize("before, after, widens", [
    *(({"clerk": rule}, {"top": rule}, "") for rule in (ASKS, CAPPED)),
    ({"inner": BUDGET}, {"top": BUDGET}, ""),
    ({"top": ASKS}, {"clerk": ASKS}, ""),
    ({}, {"inner": "workflow: {type: sequential}"}, ""),
    ({"top": BUDGET}, {"lead": BUDGET, "clerk": BUDGET}, "a lost budget"),
    ({"clerk": BUDGET}, {"top": BUDGET.replace("100", "200")}, "a lost budget"),
    ({"clerk": ASKS}, {"lead": ASKS}, "a lost approval"),
    ({"lead": "tools: [note]\n" + ASKS}, {}, "a lost approval"),
    ({"clerk": ASKS, "top": "governance: {hitl_once_per_turn: true}"}, {"top": "governance: {hitl_once_per_turn: true, hitl_on_tool: [note]}"}, "a lost approval"),
    ({"clerk": policies(ASK), "top": "governance: {hitl_mode: auto-approve}"}, {"top": policies(ASK).replace("{pol", "{hitl_mode: auto-approve, pol")}, "a lost policy"),
    ({"lead": ASKS}, {"lead": ASKS, "inner": "workflow: {type: sequential}"}, "the rules of lead no longer bind"),
    ({"lead": BUDGET}, {"lead": BUDGET, "inner": "workflow: {type: single, entry: clerk}"}, "the rules of lead no longer bind"),
    ({"inner": "workflow: {type: single}"}, {"inner": "workflow: {type: sequential}"}, "a new delegate"),
    ({"top": "governance: {hitl_on_tool: [delegate_to_clerk]}"}, {"top": "governance: {hitl_on_tool: [delegate_to_clerk]}", "inner": "workflow: {type: sequential}"}, "a lost approval"),
    ({"lead": "governance: {hitl_on_tool: [delegate_to_clerk]}"}, {"lead": "governance: {hitl_on_tool: [delegate_to_clerk]}", "inner": "workflow: {type: peer, nodes: [{id: lead, delegates_to: [clerk]}, {id: clerk}]}"}, "a lost approval"),
    ({}, {"clerk": "tool_registry: [calc]"}, "a new tool"),
])  # fmt: skip
def test_rules_in_a_nested_team(inside, desk, before, after, widens):
    desk(**before)
    commit(inside)
    desk(**after)
    found = widenings(manifest="mas.yaml", overlays=())
    assert any(widens in each for each in found) if widens else not found


def test_a_rule_that_moves_into_one_members_folder_no_longer_binds_the_others(inside):
    inside.agent(name="lead", path="lead.yaml")
    inside.agent(path="sub/clerk.yaml")
    edit(inside, team(inside), "ref: clerk", "ref: sub/clerk")
    inside.write("config.yaml", "require: {forbid_tools: ['shell*']}")
    commit(inside)
    (inside.root / "config.yaml").rename(inside.root / "sub/config.yaml")
    assert widenings(manifest="mas.yaml", overlays=()) == {"a weaker require"}


def test_a_lower_price_matters_under_a_teams_budget_too(inside, desk):
    prices = "apiVersion: infra/v1\nkind: LLMProxy\nmetadata: {name: gw}\nspec: {models: {prices: {m: {input: 1, output: 1}}}}"
    inside.write("gw.yaml", prices)
    desk(top="budget: {max_cost_usd: 1}\ninfra_refs: [gw.yaml]")
    commit(inside)
    edit(inside, "gw.yaml", "output: 1", "output: 1, cached_input: 0")
    assert widenings(manifest="mas.yaml", overlays=()) == {"another price under a cost budget"}


def test_a_range_that_became_a_list_is_a_lost_policy(widened):
    assert widened(policies(policy(tool="[a-z]ote")), policies(policy(tool="[a_z]ote")))
