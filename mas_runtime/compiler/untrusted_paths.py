"""Finds, without running anything, where untrusted text can reach a call that nobody is asked about.

Text flows between agents along tasks, answers, the shared pool, shared memory stores and the conversation's history.
The analysis errs towards reporting: it takes each flow that the Plan allows, and each effect that a tool may have.
"""

from __future__ import annotations

import functools
import itertools
from collections import deque
from collections.abc import Collection, Iterator
from typing import NamedTuple

from mas_runtime.compiler.compilation import Compilation
from mas_runtime.compiler.tool_effects import possible_effects
from mas_runtime.compiler.tool_inventory import tools_of
from mas_runtime.compiler.workflow import started_by
from mas_runtime.core.problems import Place
from mas_runtime.core.tools import EFFECT_PREFIX
from mas_runtime.spec.plan import AgentPlan, Plan
from mas_runtime.spec.rules import needs_approval
from mas_runtime.spec.trust import REMOTE_TOOL, needs_guard, trust_of


class Exposure(NamedTuple):
    """A tool, context provider or remote member that gives untrusted text, or that such text must not steer."""

    name: str
    place: Place
    is_source: bool
    risk: str = ""
    """`outbound call` or `writing call`. Empty if calling it needs no guard."""
    rule_names: tuple[tuple[str, ...], ...] = ()
    """The names by which rules match it, under each effect that needs a guard."""


class Step(NamedTuple):
    text: str
    place: Place


class OpenPath(NamedTuple):
    """A call that untrusted text can reach with nobody asked, and the shortest way there."""

    key: str
    """The key of the agent that makes the call."""
    call: str
    place: Place
    steps: list[Step]


def exposure_of(compilation: Compilation, plan: Plan, key: str) -> list[Exposure]:
    """The agent's own untrusted sources and guarded calls."""
    agent, found = plan.agents[key], []
    if agent.remote:
        trusted, outbound = trust_of(agent, [REMOTE_TOOL])
        name, names = f"the remote member {agent.name}", ((REMOTE_TOOL, f"{EFFECT_PREFIX}write"),)
        found.append(Exposure(name, plan.origin(key, "remote"), not trusted, "outbound call" * outbound, names))
    for entry in tools_of(key, agent):
        trust = trust_of(agent, entry.names, entry.source)
        effects = [each for each in possible_effects(compilation, entry) if needs_guard(agent, trust, each)]
        risk = "outbound call" if trust.outbound else "writing call" if effects else ""
        rule_names = tuple((*entry.names, EFFECT_PREFIX + each) for each in effects)
        found.append(Exposure(entry.name, plan.origin(entry.origin), not trust.trusted, risk, rule_names))
    for each in agent.context_providers:
        found.append(
            Exposure(f"the context provider {each.name}", plan.origin(key, "provider", each.name), not each.trusted)
        )
    return [each for each in found if each.is_source or each.risk]


def sources_in(compilation: Compilation, plan: Plan) -> set[tuple[str, str]]:
    """The key and the source's name, for each untrusted source of an agent that can get a task."""
    keys = _reached(plan, None)
    return {(key, each.name) for key in keys for each in exposure_of(compilation, plan, key) if each.is_source}


def open_paths(compilation: Compilation, plan: Plan, ignored: Collection[tuple[str, str]] = ()) -> list[OpenPath]:
    """The shortest path to each call that has one. `ignored` sources, named as by `sources_in`, start no path."""
    exposure = {key: exposure_of(compilation, plan, key) for key in _reached(plan, None)}
    sources = {
        key: [each for each in own if each.is_source and (key, each.name) not in ignored]
        for key, own in exposure.items()
    }
    flows_into: dict[str, list[tuple[str, Step]]] = {key: [] for key in exposure}
    for sender, receiver, step in _flows(plan, list(exposure)):
        flows_into[receiver].append((sender, step))
    unguarded, paths = functools.cache(functools.partial(_reached, plan)), []
    for key, own in exposure.items():
        calls = [each for each in own if each.risk and any(key in unguarded(names) for names in each.rule_names)]
        found = ((at, each, way) for at, way in _ways_into(key, flows_into) for each in sources[at])
        nearest = list(itertools.islice(found, 2)) if calls else []
        for call in calls if nearest else ():
            # A tool that writes is often its own source, too. Another source makes the clearer example.
            at, source, way = nearest[-1] if nearest[0][1] is call else nearest[0]
            steps = [_reading(plan.agents[at], source), *way, _calling(plan.agents[key], call)]
            paths.append(OpenPath(key, call.name, call.place, steps))
    return paths


def _reading(agent: AgentPlan, source: Exposure) -> Step:
    return Step(f"{source.name} answers" if agent.remote else f"{agent.name} reads from {source.name}", source.place)


def _calling(agent: AgentPlan, call: Exposure) -> Step:
    risk = "is outbound" if call.risk == "outbound call" else "can change something"
    verb = "the task goes to" if agent.remote else f"{agent.name} calls"
    return Step(f"{verb} {call.name}, which {risk}", call.place)


def _members_called_by(agent: AgentPlan) -> list[str]:
    started = set(started_by(agent))
    return [peer.key for peer in agent.peers if not agent.is_team or peer.id in started]


def _reached(plan: Plan, tool: tuple[str, ...] | None) -> dict[str, None]:
    """The agents that can get a task. With `tool`, those that can get one with no rule for that tool in force."""
    found: dict[str, None] = {}
    pending = deque([plan.entry])
    while pending:
        rules = plan.agents[key := pending.popleft()].governance
        if key not in found and not (tool and (rules.guards_untrusted or needs_approval(rules, tool))):
            found[key] = None
            pending += _members_called_by(plan.agents[key])
    return found


def _ways_into(key: str, flows_into: dict[str, list[tuple[str, Step]]]) -> Iterator[tuple[str, list[Step]]]:
    """The shortest way from each agent to this one, nearest first."""
    ways: dict[str, list[Step]] = {key: []}
    pending = deque([key])
    while pending:
        yield (receiver := pending.popleft()), ways[receiver]
        for sender, step in flows_into[receiver]:
            if sender not in ways:
                ways[sender] = [step, *ways[receiver]]
                pending.append(sender)


def _flows(plan: Plan, keys: list[str]) -> Iterator[tuple[str, str, Step]]:
    """Each way in which text passes from one of these agents to another."""
    agents = plan.agents
    for key in keys:
        caller = agents[key]
        # The top team gets its members' answers only as the conversation, which its next turn starts from.
        is_top = key == plan.entry and caller.is_team
        verb = "passes the conversation, in a later turn, to" if is_top else "gives a task to"
        for each in _members_called_by(caller):
            place = plan.origin(each, "member")
            yield key, each, Step(f"{caller.name} {verb} {agents[each].name}", place)
            yield each, key, Step(f"{agents[each].name} answers {caller.name}", place)
        yield from _workflow_flows(plan, caller)
    for sender, receiver in itertools.permutations(keys, 2):
        one, other = agents[sender], agents[receiver]
        if one.pool and one.pool == other.pool:
            text = f"{other.name} reads what {one.name} wrote to the shared pool"
            yield sender, receiver, Step(text, plan.origin(receiver, "shared_memory"))
        if (store := _store_of(one)) and store == _store_of(other):
            text = f"{other.name} recalls what {one.name} stored in memory"
            yield sender, receiver, Step(text, plan.origin(receiver, "memory"))


def _workflow_flows(plan: Plan, team: AgentPlan) -> Iterator[tuple[str, str, Step]]:
    steps = team.pattern.params.get("steps", ()) if team.is_team else ()
    keys, members = {peer.id: peer.key for peer in team.peers}, {step["id"]: step["member"] for step in steps}
    for sender, receiver in ((members[name], step["member"]) for step in steps for name in step["after"]):
        if sender in keys and receiver in keys:  # A member may have failed to load.
            text = f"the workflow passes the answer of {sender} to {receiver}"
            yield keys[sender], keys[receiver], Step(text, plan.origin(keys[receiver], "member"))


def _store_of(agent: AgentPlan) -> tuple[str, ...] | None:
    """Where the agent's long-term memory is kept, if another agent could use it too."""
    memory = agent.memory
    if memory is None or memory.type == "semantic":
        return None
    own_name = memory.path if memory.type == "semantic-persistent" else memory.collection
    return memory.type, memory.url, memory.path, own_name or agent.name
