"""The compiler's entry point: loads a manifest, merges its overlays, resolves its names, and builds the Plan."""

from __future__ import annotations

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path

from mas_runtime.compiler.agents import bind_listeners, plan_agent
from mas_runtime.compiler.assembly import Assembled, assemble, check_overlay_alone
from mas_runtime.compiler.compilation import AgentContext, Binding, Compilation
from mas_runtime.compiler.file_tools import source_paths
from mas_runtime.compiler.files import Files, absolute, is_file, is_folder, tracking
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.flavour import Flavour, read_flavour
from mas_runtime.compiler.governance import read_budget, read_controls, read_governance, warn_of_rules_without_a_tool
from mas_runtime.compiler.infra import Infra, read_remote
from mas_runtime.compiler.libraries import git_library_around, libraries_in_use
from mas_runtime.compiler.lock import find_lock
from mas_runtime.compiler.lock_check import lock_problems
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.origins import record_origins
from mas_runtime.compiler.overlays import Overlay, find_file, read_overlay
from mas_runtime.compiler.request import Reference, Request, as_node, flag_overlays
from mas_runtime.compiler.requirements import (
    PlannedAgent,
    cost_limit,
    enforce,
    enforce_guard,
    guard_rule,
    require_blocks_for,
)
from mas_runtime.compiler.tool_inventory import tools_of
from mas_runtime.compiler.workflow import read_workflow
from mas_runtime.compiler.workspace import CONFIG, Workspace, find_workspace
from mas_runtime.core.errors import ManifestError
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import Place, Problem, display_path
from mas_runtime.core.secrets import Secrets
from mas_runtime.spec.code import BUILT_IN, Code
from mas_runtime.spec.endpoint import Endpoint
from mas_runtime.spec.plan import AgentPlan, Pattern, Plan
from mas_runtime.spec.teams import MemberMemory, Peer, Remote
from mas_runtime.spec.tool_sources import ToolServer

_PLAIN_FLAGS = ("tools", "skills", "memory", "plugins", "pattern", "model", "context")


@dataclass(frozen=True, slots=True)
class Compiled:
    """A Plan, with the intermediate results that `compile`, `explain` and `diff` show."""

    plan: Plan
    assembled: Assembled
    workspace: Workspace
    overlays: list[Path]
    bindings: list[Binding]
    warnings: list[Problem]
    compilation: Compilation
    flavour: Flavour
    sources: set[Path]
    """The files that the agents are made from. This machine's settings, such as `.env` files, are not among them."""

    @property
    def servers(self) -> dict[str, ToolServer]:
        """Every tool server that infra declares, whether or not an agent uses it."""
        return self.compilation.servers

    def secrets(self) -> Secrets:
        return self.compilation.secrets()

    def lock_problems(self) -> list[Problem]:
        """Where the result differs from mas.lock, if there is one."""
        lock = self.workspace.lock
        return lock_problems(lock, self.plan, self.sources, self.compilation.files) if lock else []


def compile_manifest(request: Request, files: Files | None = None) -> Compiled:
    """Compiles a manifest. If there is any error, raises ManifestError with all errors and warnings."""
    compiled = compile_as_far_as_possible(request, files)
    if compiled.compilation.findings.failed:
        raise ManifestError(compiled.warnings)
    if problems := compiled.lock_problems():
        raise ManifestError([*compiled.warnings, *problems])
    return compiled


def manifest_in(path: Path) -> Path:
    """A folder's agent.yaml or mas.yaml. Any other path is returned unchanged."""
    return next(filter(is_file, (path / "agent.yaml", path / "mas.yaml")), path) if is_folder(path) else path


def compile_as_far_as_possible(request: Request, files: Files | None = None) -> Compiled:
    """Compiles despite errors, for tools that only inspect the result.

    The Plan lacks what was invalid and must not be run, and `warnings` holds the errors too. mas.lock is not enforced.
    """
    files, findings, manifest = files or Files(), Findings(), manifest_in(absolute(request.manifest))
    workspace = find_workspace(manifest.parent, files, findings, request.root)
    lock = request.lock or find_lock(manifest, workspace.root, request.listed_in, files)
    compilation = Compilation(manifest, files, findings, dataclasses.replace(workspace, lock=lock), request.live_tools)
    with tracking() as sources:
        return _compile(request, compilation, sources)


def _compile(request: Request, compilation: Compilation, sources: set[Path]) -> Compiled:
    files, findings, manifest = compilation.files, compilation.findings, compilation.manifest
    if request.document is not None:
        files.supply(manifest, request.document)
    elif not is_file(manifest):
        raise ManifestError([Problem(Place(str(manifest)), *compilation.search().missing_file(manifest))])
    files.yaml(manifest, Findings())  # So that `check` knows of its stack, even if a library then fails to load.
    paths = [path for each in request.overlays if (path := find_file(compilation, "overlays", as_node(each, "-o")))]
    overlays = [*filter(None, (read_overlay(compilation, path) for path in paths)), *flag_overlays(request)]
    assembled = assemble(compilation, manifest, overlays, Node(None, Place(str(manifest))))
    if assembled is None:
        for overlay in overlays:
            check_overlay_alone(compilation, overlay)
        raise ManifestError(compilation.problems())
    planner = _Planner(compilation, request, overlays, assembled)
    plan = planner.plan(sources)
    for reference in compilation.written_credentials if request.document is not None else ():
        # A Plan stores a secret as its position in a file, from which it is read again. A dict cannot be.
        if reference.startswith(f"@{plan.manifest}"):
            place = Place(reference[1:].rpartition("#")[0])
            findings.error(Node(None, place), "a dict cannot hold a secret", "Put it in a variable, and write ${NAME}.")
    for overlay in overlays:
        overlay.report_if_missed(findings)
    workspace, bindings, problems = compilation.workspace, compilation.bindings, compilation.problems()
    return Compiled(plan, assembled, workspace, paths, bindings, problems, compilation, planner.flavour, sources)


class _Planner:
    """Builds the Plan from an assembled manifest, one agent at a time."""

    def __init__(self, compilation: Compilation, request: Request, overlays: list[Overlay], top: Assembled) -> None:
        self._compilation, self._request, self._overlays, self._top = compilation, request, overlays, top
        self._agents: dict[str, AgentPlan] = {}
        self._units: dict[str, tuple[Assembled, list[Assembled]]] = {}
        self._plugins: list[Node] = []
        self._guard_rules: dict[str, Node] = {}
        self.flavour = self._choose_flavour()

    def plan(self, sources: set[Path]) -> Plan:
        """`sources` is where the files that are read get tracked."""
        compilation, top, request = self._compilation, self._top, self._request
        self._add(top, top.id, [])
        listeners = bind_listeners(AgentContext(compilation, top.id, top.folder), self._plugins)
        with tracking():  # Checking rules reads config.yaml files and tools that no agent uses.
            libraries = self._use_libraries(sources)
            self._check_rules()
        plan = Plan(
            entry=top.id,
            agents=self._agents,
            manifest=compilation.stored(compilation.manifest),
            root=str(compilation.workspace.root),
            flavour=self.flavour.name,
            engine=self.flavour.engine,
            telemetry=self.flavour.telemetry,
            listeners=listeners,
            env_files=tuple(map(compilation.stored, compilation.named_env_files)),
            credentials=tuple(sorted(compilation.credentials)),
            stack=request.stack,
            listed_in=compilation.stored(request.listed_in) if request.listed_in else "",
            libraries=libraries,
            origins=compilation.origins,
            sources=source_paths(compilation, self._agents.values(), (unit.folder for unit, _ in self._units.values())),
            flags=self._flags(),
        )
        enforce_guard(compilation, plan, self._guard_rules)
        return plan

    def _flags(self) -> Json:
        """With these, `sessions fork --at` compiles the same stack from today's files."""

        def stored(reference: Reference) -> str:
            node = as_node(reference, "")
            return self._compilation.stored(absolute(node.text)) if os.path.isfile(node.text) else node.text

        request = self._request
        flags = {name: getattr(request, name) for name in _PLAIN_FLAGS} | {
            "overlays": list(map(stored, request.overlays)),
            "infra_refs": list(map(stored, request.infra_refs)),
            "flavour": request.flavour and stored(request.flavour),
        }
        return {name: value for name, value in flags.items() if value and not request.stack}

    def _use_libraries(self, sources: set[Path]) -> dict[str, str]:
        """Takes on the rules of the stack and of each library in use. Returns the git libraries' commits."""
        compilation, top = self._compilation, self._top
        folders = libraries_in_use(compilation.workspace, compilation.files, sources)
        configs = [folder / CONFIG for folder in folders.values()]
        blocks = require_blocks_for(compilation, configs) if configs else []
        compilation.stack_rules = [*filter(None, [self._request.require]), *blocks]
        sources.update(configs)
        commits = {name: folder.name for name, folder in folders.items() if git_library_around(folder)}
        for name, folder in folders.items():
            entry = compilation.workspace.setting("manifest_libraries", name)
            target = f"{entry['rev'].text} at {commits[name]}" if name in commits else display_path(folder)
            AgentContext(compilation, top.id, top.folder).record_binding("library", name, target, entry)
        return commits

    def _check_rules(self) -> None:
        """Enforces `require` on every agent, and warns of governance rules that match no tool."""
        compilation, listed_in = self._compilation, self._request.listed_in
        planned = {id(unit): PlannedAgent(key, unit, self._agents[key]) for key, (unit, _) in self._units.items()}
        for key, (unit, teams) in self._units.items():
            chain = [planned[id(each)] for each in (*teams, unit)]
            within = [each for each in planned.values() if each.key == key or each.key.startswith(f"{key}/")]
            tools = [entry for each in within for entry in tools_of(each.key, each.agent)]
            if not any(entry.unlisted for entry in tools):
                names = [name for entry in tools for name in entry.names]
                warn_of_rules_without_a_tool(
                    AgentContext(compilation, key, unit.folder), unit.spec["governance"], names
                )
            manifests = [Path(each.unit.document.place.file) for each in chain]
            rules = require_blocks_for(compilation, [*manifests, *([listed_in / CONFIG] if listed_in else [])])
            compilation.rules |= {block.place: block for block in rules}
            enforce(compilation, chain, rules)
            if rule := guard_rule(rules):
                # The gate holds to it too, for what no manifest shows, such as attachments.
                self._guard_rules[key] = rule
                governance = dataclasses.replace(self._agents[key].governance, guard_required=True)
                self._agents[key] = dataclasses.replace(self._agents[key], governance=governance)
            agent, limit = self._agents[key], cost_limit(rules)
            if limit and unit.kind == "MAS" and not teams and agent.budget.max_cost_usd is None:
                # Give the team the limit too: members that each stay within it could exceed it together.
                budget = dataclasses.replace(agent.budget, max_cost_usd=limit.value)
                self._agents[key] = dataclasses.replace(agent, budget=budget)
                compilation.origins[f"{key}/budget/max_cost_usd"] = limit.place

    def _choose_flavour(self) -> Flavour:
        chosen = (
            (self._request.flavour is not None and as_node(self._request.flavour, "--flavour"))
            or self._compilation.workspace.setting("mas_ctl", "flavour")
            or self._top.document["metadata"]["default_flavour"]
            or Node("local", Place("the default"))
        )
        flavour = read_flavour(self._compilation, chosen, self._overlays)
        context = AgentContext(self._compilation, self._top.id, self._top.folder)
        context.record_binding("flavour", flavour.name, display_path(flavour.path or ""), chosen)
        return flavour

    def _infra(self, context: AgentContext, specs: list[Node]) -> Infra:
        """Merges an agent's infra from every source. `specs` holds its teams' specs, outermost first, then its own."""
        workspace, named = self._compilation.workspace, os.environ.get("MAS_INFRA_REFS", "")
        infra = Infra(self._compilation, self._overlays)
        infra.add([Node("standard:production", Place("the default"))])
        with tracking():  # The user's config and the environment belong to this machine, and are not locked.
            infra.add([*workspace.user_config["default_infra"], *workspace.user_config["infra_refs"]])
        infra.add([*workspace.config["default_infra"], *([] if named else workspace.config["infra_refs"])])
        with tracking():
            infra.add(Node(each.strip(), Place("MAS_INFRA_REFS")) for each in named.split(",") if each.strip())
        infra.add(reference for spec in specs for reference in spec["infra_refs"])
        infra.add(as_node(each, "--infra-ref") for each in self._request.infra_refs)
        switches = [spec["execution"]["mocking"] for spec in specs]
        asks_for_mock = [each for each in switches if each and each.get("enabled", True)]
        asks_for_mock += [spec["llm"]["provider"] for spec in specs if spec["llm"]["provider"].text == "mock"]
        if self.flavour.mock or asks_for_mock:
            infra.endpoint = Endpoint("standard:mock-llm", "mock")
            infra.endpoint_place = asks_for_mock[0].place if asks_for_mock else Place(str(self.flavour.path))
        context.record_origin(Node(None, infra.endpoint_place), "endpoint")
        self._compilation.servers |= infra.servers
        return infra

    def _add(self, unit: Assembled, key: str, teams: list[Assembled]) -> None:
        context = AgentContext(self._compilation, key, unit.folder)
        infra = self._infra(context, [*(team.spec for team in teams), unit.spec])
        remote = infra.remotes.get(unit.id) if teams and self.flavour.remote_agents else None
        self._plugins += unit.spec["plugins"]
        self._units[key] = unit, teams
        record_origins(context, unit.layers)
        if unit.kind == "Remote" or remote:
            self._add_remote(context, unit, remote or read_remote(self._compilation, unit.listing), infra)
        elif unit.kind == "MAS":
            self._add_team(context, unit, teams, infra)
        else:
            team_models = next(
                filter(None, (team.spec["models"] for team in reversed(teams))), Node(None, unit.spec.place)
            )
            self._agents[key] = plan = plan_agent(context, unit.id, unit.document, team_models, self.flavour, infra)
            for model_id, choice in plan.models.items():
                target = ", then ".join(
                    f"{infra.endpoint.shown_name(name)} at {infra.endpoint.for_model(name).name}"
                    for name in (choice.name, *choice.fallback)
                )
                context.record_binding("model", model_id, target, Node(None, infra.endpoint_place))

    def _add_remote(self, context: AgentContext, unit: Assembled, remote: Remote, infra: Infra) -> None:
        context.record_origin(unit.listing, "remote")
        context.record_binding("member", unit.id, remote.url, unit.listing)
        remote = dataclasses.replace(remote, **unit.listing.pick("trusted", "outbound"))
        description = unit.listing["description"].text or unit.spec["description"].text
        plan = AgentPlan(unit.id, description, _topology("remote", {}), infra.endpoint, remote=remote, is_team=True)
        self._agents[context.key] = _with_rules(plan, context, unit.spec)

    def _add_team(self, context: AgentContext, team: Assembled, around: list[Assembled], infra: Infra) -> None:
        spec, topology = team.spec, read_workflow(team, context.findings)
        description = spec["description"] or spec["intent"]["summary"] or team.document["intent"]["summary"]
        description = description or team.document["metadata"]["description"]
        plan = AgentPlan(
            team.id, description.text.strip(), _topology(topology.pattern, topology.params), infra.endpoint
        )
        self._agents[context.key] = plan
        described = {node["id"].text: node["description"].text for node in spec["workflow"]["nodes"]}
        peers = {}
        for member in team.members:
            key = f"{context.key}/{member.id}"
            self._add(member, key, [*around, team])
            self._compilation.origins[f"{key}/member"] = member.listing.place
            if (unused := member.listing.first("trusted", "outbound")) and not self._agents[key].remote:
                context.findings.warn(unused, "this has no effect on a member that runs here", "Set it on its tools.")
            summary = described.get(member.id) or member.listing["description"].text or self._agents[key].description
            peers[member.id] = Peer(member.id, key, summary.strip())
        verb = "handoff" if topology.hands_off else "delegate"
        remembers = spec["member_memory"].value not in (None, False)
        memory = MemberMemory(**spec["member_memory"].pick(*(each.name for each in dataclasses.fields(MemberMemory))))
        for peer in peers.values():
            member_plan = self._agents[peer.key]
            reached = [peers[name] for name in topology.delegation_targets.get(peer.id, ()) if name in peers]
            if reached and member_plan.is_team:
                cause = f"'{peer.id}' is a team or a remote agent, and cannot be given others to turn to"
                if spec["workflow"]["nodes"] or not topology.hands_off:
                    context.findings.warn(spec["workflow"], cause, "Make an Agent the one that delegates.")
            elif not member_plan.is_team:
                tools = [
                    dataclasses.replace(each, tool=f"{verb}_to_{each.id}", takes_over=topology.hands_off)
                    for each in reached
                ]
                self._compilation.origins[f"{peer.key}/shared_memory"] = spec["shared_memory"].place
                pool = context.key if spec.get("shared_memory") else ""
                member_plan = dataclasses.replace(member_plan, peers=tuple(tools), pool=pool)
            self._agents[peer.key] = dataclasses.replace(member_plan, member_memory=memory if remembers else None)
        version = team.document["metadata"]["version"].text
        plan = dataclasses.replace(plan, peers=tuple(peers.values()), is_team=True, version=version)
        self._agents[context.key] = _with_rules(plan, context, spec)


def _topology(name: str, params: dict[str, object]) -> Pattern:
    return Pattern(name, Code(name, module=BUILT_IN), params)


def _with_rules(plan: AgentPlan, context: AgentContext, spec: Node) -> AgentPlan:
    return dataclasses.replace(
        plan,
        governance=read_governance(context, spec["governance"]),
        budget=read_budget(context, spec),
        controls=read_controls(spec["control"]),
    )
