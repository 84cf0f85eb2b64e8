"""Compiles a team's `workflow`: which member starts, and who may delegate or hand off to whom."""

from __future__ import annotations

import graphlib
from typing import NamedTuple

from mas_runtime.compiler.assembly import Assembled, entry_id, member_id
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.nodes import Node
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import suggest
from mas_runtime.spec.plan import AgentPlan


class Topology(NamedTuple):
    """The built-in pattern that runs a team, with its params."""

    pattern: str
    params: Json
    delegation_targets: dict[str, list[str]]
    """For each member, the members that it gets a delegation or hand-off tool for."""
    hands_off: bool = False


def read_workflow(team: Assembled, findings: Findings) -> Topology:
    workflow = team.spec["workflow"]
    kind = workflow.get("type", "sequential" if workflow["edges"] else "dynamic")
    # Count members that failed to load, so that they cause no second error here.
    listed = [member_id(entry) for entry in team.spec["agency"]["agents"]]
    if not listed:
        findings.error(team.spec["agency"], "the team has no members", "List them under spec.agency.agents.")
        return Topology("lead", {}, {})
    member_of = {name: name for name in listed}
    for node in workflow["nodes"]:
        if _known(node.first("agent", "id"), listed, findings):
            member_of[node["id"].text] = node.first("agent", "id").text
    if workflow["entry"]:
        _known(workflow["entry"], list(member_of), findings)
    if kind != "sequential" and workflow["edges"]:
        findings.warn(workflow["edges"], f"edges have no effect on a {kind} workflow", "Set `type: sequential`.")
    for node in workflow["nodes"] if kind in ("sequential", "single") else ():
        if node["delegates_to"].value:
            findings.warn(node["delegates_to"], f"delegates_to has no effect on a {kind} workflow", "Remove it.")
    if kind == "sequential":
        return Topology("pipeline", {"steps": _steps(workflow, member_of, findings)}, {})
    entry = member_of.get(entry_id(team.spec), listed[0])
    delegation_targets = {} if kind == "single" else _delegation_targets(workflow, kind, entry, member_of, findings)
    return Topology("lead", {"entry": entry}, delegation_targets, hands_off=kind == "peer")


def started_by(team: AgentPlan) -> list[str]:
    """The ids of the members that a team's workflow starts without a delegation."""
    params = team.pattern.params if team.is_team else {}
    named = [params["entry"]] if "entry" in params else [step["member"] for step in params.get("steps", ())]
    return list(dict.fromkeys(named))


def _known(name: Node, known: list[str], findings: Findings) -> bool:
    if name.text not in known:
        findings.error(name, f"the team has no member '{name.text}'", suggest(name.text, known))
    return name.text in known


def _delegation_targets(
    workflow: Node, kind: str, entry: str, member_of: dict[str, str], findings: Findings
) -> dict[str, list[str]]:
    nodes = [node for node in workflow["nodes"] if node["id"].text in member_of]
    if not any(node["delegates_to"] for node in nodes):
        members = list(dict.fromkeys([member_of[node["id"].text] for node in nodes] or member_of.values()))
        return {
            each: [other for other in members if other != each] for each in (members if kind == "peer" else [entry])
        }
    return {
        member_of[node["id"].text]: list(
            dict.fromkeys(member_of[to.text] for to in node["delegates_to"] if _known(to, list(member_of), findings))
        )
        for node in nodes
    }


def _steps(workflow: Node, member_of: dict[str, str], findings: Findings) -> list[Json]:
    """The steps of a sequential workflow in topological order. With no edges, the nodes run as listed."""
    names = [node["id"].text for node in workflow["nodes"] if node["id"].text in member_of]
    needs: dict[str, list[str]] = {name: [] for name in names}
    if not workflow["edges"]:
        line = names or list(member_of)
        needs = {name: line[at - 1 : at] if at else [] for at, name in enumerate(line)}
    for edge in workflow["edges"]:
        ends = [each.text for each in (edge["from"], *edge["to"]) if _known(each, list(member_of), findings)]
        for name in ends:
            needs.setdefault(name, [])
        for name in ends[1:]:
            needs[name] += [ends[0]] if ends[0] not in needs[name] else []
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        findings.error(workflow["edges"], f"the edges form a cycle: {' -> '.join(error.args[1])}", "Remove one.")
        return []
    if needs.get(workflow["entry"].text):
        findings.error(
            workflow["entry"], f"the entry '{workflow['entry'].text}' comes after another node", "Correct it."
        )
    return [{"id": name, "member": member_of[name], "after": needs[name]} for name in order]
