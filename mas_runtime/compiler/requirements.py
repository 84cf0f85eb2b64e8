"""Enforces the `require` blocks of config.yaml on every agent, and finds the line that broke a rule."""

from __future__ import annotations

import dataclasses
import itertools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from mas_runtime.compiler.assembly import Assembled
from mas_runtime.compiler.compilation import AgentContext, Compilation
from mas_runtime.compiler.files import Files, is_file, is_folder
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.governance import check_effect_names, read_governance, tools_named_in
from mas_runtime.compiler.libraries import declared, libraries_in_use, library_folder
from mas_runtime.compiler.lock import lock_of
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.origins import first_changed_place
from mas_runtime.compiler.tool_effects import possible_effects
from mas_runtime.compiler.tool_inventory import InventoryEntry, tools_of
from mas_runtime.compiler.tools import other_names, tools_named
from mas_runtime.compiler.untrusted_paths import open_paths
from mas_runtime.compiler.validation import check
from mas_runtime.compiler.workspace import CONFIG, find_workspace
from mas_runtime.core.errors import ManifestError
from mas_runtime.core.problems import Place, Problem, closest
from mas_runtime.core.tools import EFFECT_PREFIX, any_name_matches
from mas_runtime.spec.plan import AgentPlan, Plan
from mas_runtime.spec.rules import Required, needs_approval
from mas_runtime.spec.tool_sources import PythonTool, is_glob

_RULES = ("approval_for", "forbid_tools", "guard_untrusted", "max_cost_usd")
_APPROVAL_KEYS = ("hitl_mode", "hitl_once_per_turn", "hitl_on_tool", "policies")


class PlannedAgent(NamedTuple):
    """An agent's key in the Plan, its merged manifest, and its AgentPlan."""

    key: str
    unit: Assembled
    agent: AgentPlan


def is_require_violation(problem: Problem) -> bool:
    """Whether a problem is a broken `require` rule. A malformed `require` block is an ordinary format error."""
    return problem.cause.startswith(tuple(f"require.{rule}: " for rule in _RULES))


def require_blocks_for(compilation: Compilation, paths: Sequence[Path]) -> list[Node]:
    """The `require` blocks in every folder above these files, and in the user's and the workspace's config.

    All parents count, so that no nested workspace, symbolic link or variable can hide a rule.
    """
    workspace, files = compilation.workspace, compilation.files
    blocks = [workspace.user_config["require"], workspace.config["require"], *compilation.stack_rules]
    for path in dict.fromkeys([*paths, *(Path(os.path.realpath(each)) for each in paths)]):
        blocks += _rules_from(path.parent, files, compilation.findings)
    return list({block.place: block for block in blocks if block}.values())


def _rules_from(folder: Path, files: Files, findings: Findings) -> list[Node]:
    def work(own: Findings) -> list[Node]:
        above = _rules_from(folder.parent, files, own) if folder.parent != folder else []
        config = files.checked(folder / CONFIG, "config", own) if _has_rules(folder / CONFIG, files) else None
        return [*above, config["require"]] if config else above

    return files.once("rules", folder, findings, work) or []


def _has_rules(path: Path, files: Files) -> bool:
    """Whether a config.yaml seems to hold rules. Misspelt or unreadable ones count, so that they get reported."""
    if not is_file(path):
        return False
    document = files.yaml(path, Findings())
    if document is None:
        return bool(re.search("|".join(_RULES), files.loose_text(path)))
    blocks = [block for key, block in document.items() if closest(key, ["require"])]
    return any(closest(key, _RULES) for block in blocks for key, _ in block.items())


def enforce(compilation: Compilation, chain: list[PlannedAgent], rules: list[Node]) -> None:
    """Reports each rule that an agent breaks. `chain` holds its teams, outermost first, and then the agent."""
    key, unit, agent = chain[-1]
    context = AgentContext(compilation, key, unit.folder)
    forbidden, approved = (
        [glob for block in rules for glob in block[name]] for name in ("forbid_tools", "approval_for")
    )
    if limit := cost_limit(rules):
        _enforce_cost(context, chain, limit)
    if not forbidden and not approved:
        return
    check_effect_names([*forbidden, *approved], context.findings)
    if agent.remote:
        cause = f"require.{'forbid_tools' if forbidden else 'approval_for'}: cannot be checked for '{agent.name}'"
        context.findings.warn(unit.listing, f"{cause}, which runs elsewhere", "Set the same rules where it is served.")
    named = tools_named(context, [glob.text for glob in (*forbidden, *approved)])
    rules_by_effect = (each for link in chain for each in tools_named_in(link.agent.governance))
    by_effect = any(name.startswith(EFFECT_PREFIX) for name in (*rules_by_effect, *_texts(forbidden + approved)))
    for entry in tools_of(key, agent):
        place, names = compilation.origins.get(entry.origin, unit.spec.place), _all_names(entry, named)
        # Finding a tool's effect means parsing its code, so skip that unless a rule names an effect.
        effects = possible_effects(compilation, entry) if by_effect else ("write",)
        for effect in (EFFECT_PREFIX + each for each in effects):
            subject = _CheckedTool(
                entry._replace(names=(*entry.names, effect)), (*names, effect), place, len(effects) > 1
            )
            if not _enforce_on_tool(context, chain, subject, forbidden, approved):
                break
    for rule, globs in (("forbid_tools", forbidden), ("approval_for", approved)):
        _enforce_on_providers(context, agent, named, rule, globs)


def guard_rule(rules: list[Node]) -> Node | None:
    """The first `guard_untrusted: true` in these blocks."""
    return next((block["guard_untrusted"] for block in rules if block.get("guard_untrusted")), None)


def enforce_guard(compilation: Compilation, plan: Plan, rules: dict[str, Node]) -> None:
    """Reports each call that untrusted text can reach with nobody asked. `rules` has the `guard_rule` by agent key."""
    for path in open_paths(compilation, plan) if rules else ():
        if rule := rules.get(path.key):
            steps = "".join(f"\n    {step.text} ({step.place.short})" for step in path.steps)
            cause = f"require.guard_untrusted: untrusted text can reach {path.call} with nobody asked"
            remedy = (
                "Set governance.on_untrusted to block, or to hitl without auto-approve. If a source cannot hold a "
                f"stranger's words, give it `trusted: true`. The rule is at {rule.place.short}. The path:{steps}"
            )
            compilation.findings.error(Node(None, path.place), cause, remedy)


def required_today(plan: Plan) -> dict[str, Required]:
    """What the `require` blocks now on disk demand of a stored Plan's agents. The gate enforces it on resume.

    Raises ManifestError if a block cannot be read, or forbids a context provider, whose calls do not pass the gate.
    """
    files, findings, manifest = Files(), Findings(), plan.path(plan.manifest)
    workspace = find_workspace(
        manifest.parent, files, findings, Path(plan.root) if is_folder(Path(plan.root)) else None
    )
    compilation, required = Compilation(manifest, files, findings, workspace, origins=plan.origins), {}
    compilation.stack_rules = _stack_rules_today(compilation, plan)
    for key, agent in plan.agents.items():
        chain = [each for each in plan.agents if key == each or key.startswith(each + "/")]
        manifests = [manifest, *(_manifest_of(plan, each) for each in chain)]
        rules, context = (
            require_blocks_for(compilation, manifests),
            AgentContext(compilation, key, manifests[-1].parent),
        )
        if not rules or agent.remote:
            continue
        names = {}
        for rule in ("forbid_tools", "approval_for"):
            globs = [glob for block in rules for glob in block[rule]]
            check_effect_names(globs, findings)
            named = tools_named(context, _texts(globs))
            _enforce_on_providers(context, agent, named, rule, globs)
            subjects = (_CheckedTool(each, _all_names(each, named), Place("")) for each in tools_of(key, agent))
            renamed = [each.entry.name for each in subjects if each.matched_by(globs)]
            names[rule] = sorted({name.lower() for name in (*_texts(globs), *renamed)})
        limit = cost_limit(rules)
        required[key] = Required(
            forbid_tools=names["forbid_tools"],
            approval_for=names["approval_for"],
            max_cost_usd=limit.value if limit else None,
        )
        if guard_rule(rules):
            required[key]["guard_untrusted"] = True
    if findings.failed:
        raise ManifestError(compilation.problems())
    return required


def _stack_rules_today(compilation: Compilation, plan: Plan) -> list[Node]:
    """The rules of a stored Plan's stack and libraries, as config.yaml and mas.lock now give them."""
    files, findings = compilation.files, compilation.findings
    workspace = dataclasses.replace(compilation.workspace, lock=lock_of(plan) if plan.libraries else None)
    folders = list(libraries_in_use(workspace, files, (Path(each.file) for each in plan.origins.values())).values())
    folders += [library_folder(name, workspace, files) for name in plan.libraries if name in declared(workspace)]
    own = []
    if plan.stack and is_file(config := plan.path(plan.listed_in) / CONFIG):
        folders.append(config.parent)
        own = [each["stacks"][plan.stack]["require"] for each in [files.checked(config, "config", findings)] if each]
    return [*own, *require_blocks_for(compilation, [folder / CONFIG for folder in folders])]


def _manifest_of(plan: Plan, key: str) -> Path:
    """An agent's manifest file. Older Plans do not record it, so the origin of the prompt is used instead."""
    return plan.path((plan.origins.get(f"{key}/manifest") or plan.origin(key, "instructions")).file)


def _texts(globs: list[Node]) -> list[str]:
    return [glob.text for glob in globs]


def _all_names(entry: InventoryEntry, named: list[PythonTool]) -> tuple[str, ...]:
    """A tool's names, plus the other names of its code, so that renaming a tool does not evade a rule."""
    if entry.source and entry.source.code:
        return entry.names + other_names(entry.source.code, entry.source.params, named)
    # Add the sanitised name under which the model sees a server's tool.
    return entry.names if entry.unlisted else (*entry.names, re.sub(r"[^A-Za-z0-9_-]+", "_", entry.name))


def _enforce_on_providers(
    context: AgentContext, agent: AgentPlan, named: list[PythonTool], rule: str, globs: list[Node]
) -> None:
    """Reports a forbidden or approval-only tool that is used as a context provider, which runs without approval."""
    for provider, glob in itertools.product(agent.context_providers, globs):
        code = provider.code
        if code.file or code.module:
            names = [
                each.name for each in named if (each.code.sha256, each.code.attribute) == (code.sha256, code.attribute)
            ]
        else:  # A function that a program passed is known only by its name, as a passed tool is.
            names = [each.name for each in named if each.code.attribute == code.attribute]
            is_a_tool = any(each.name == code.attribute for each in agent.tools if isinstance(each, PythonTool))
            names += [code.attribute] if is_a_tool or glob.text != "*" else []
        for name in [each for each in names if any_name_matches([each], [glob.text])][:1]:
            cause = f"require.{rule}: {agent.name} would run the tool '{name}' as a context provider"
            remedy = f"Remove it: nobody approves a provider's calls. The rule is at {glob.place.short}."
            context.findings.error(
                context.compilation.origins[f"{context.key}/provider/{provider.name}"], cause, remedy
            )


def cost_limit(rules: list[Node]) -> Node | None:
    """The lowest `max_cost_usd` in these blocks."""
    return min(filter(None, (block["max_cost_usd"] for block in rules)), key=lambda each: each.value, default=None)


class _CheckedTool(NamedTuple):
    """A tool as `require` checks it, under one of its possible effects."""

    entry: InventoryEntry
    names: tuple[str, ...]
    """The tool's names, including those of its code and its effect."""
    place: Place
    effect_is_unknown: bool = False
    """True if the effect in `names` is only one of several that the tool may have."""

    def matched_by(self, globs: list[Node]) -> Node | None:
        lower = [name.lower() for name in self.names]
        return next((glob for glob in globs if any_name_matches(lower, [glob.text.lower()])), None)

    def may_match(self, globs: list[Node]) -> Node | None:
        """A glob that could match one of a server's unlisted tools: any that is not about another server."""
        for glob in globs if self.entry.unlisted else ():
            if glob.text.startswith(EFFECT_PREFIX):
                continue
            server = glob.text.partition("/")[0]
            if not server.startswith(("mcp:", "openapi:")) or is_glob(server) or any_name_matches(self.names, [server]):
                return glob
        return None

    def describe_match(self, glob: Node) -> str:
        known_as = next((name for name in self.names if any_name_matches([name.lower()], [glob.text.lower()])), "")
        if known_as.startswith(EFFECT_PREFIX) and self.effect_is_unknown:
            return f"'{self.entry.name}' (which may be {known_as}, since its entry under `tools` sets no `effect`)"
        return f"'{self.entry.name}'" + (f" (that is, {known_as})" if known_as != self.entry.name else "")


def _enforce_on_tool(
    context: AgentContext, chain: list[PlannedAgent], tool: _CheckedTool, forbidden: list[Node], approved: list[Node]
) -> bool:
    """Reports the first rule that the tool breaks. Returns True if it breaks none."""
    who, entry = chain[-1].agent.name, tool.entry
    guarded = any(needs_approval(each.agent.governance, entry.names) for each in chain)
    if glob := tool.matched_by(forbidden):
        cause = f"require.forbid_tools: {who} may not have the tool {tool.describe_match(glob)}"
        context.findings.error(tool.place, cause, f"Remove it; '{glob.text}' is forbidden at {glob.place.short}.")
    elif not guarded and (glob := tool.matched_by(approved)):
        cause = f"require.approval_for: {who} could call {tool.describe_match(glob)} with no person's approval"
        remedy = (
            f"List {entry.name} under governance.hitl_on_tool, with neither auto-approve nor hitl_once_per_turn; "
            f"it is required at {glob.place.short}."
        )
        context.findings.error(_where_approval_was_lost(context, chain, entry.names) or tool.place, cause, remedy)
    elif glob := tool.may_match(forbidden) or ((not guarded and tool.may_match(approved)) or None):
        rule = "forbid_tools" if glob in forbidden else "approval_for"
        cause = f"require.{rule}: cannot be checked, as {entry.name} gives {who} tools that no file lists by name"
        remedy = (
            f"Name them in the server's `tools:`, or list each as mcp:SERVER/TOOL; the rule is at {glob.place.short}."
        )
        context.findings.error(tool.place, cause, remedy)
    return not glob


def _where_approval_was_lost(context: AgentContext, chain: list[PlannedAgent], names: tuple[str, ...]) -> Place | None:
    """The overlay line or setting that removed a tool's approval, if there is one."""
    quiet = dataclasses.replace(context, compilation=context.compilation.scratch_copy())

    def holds(block: Node) -> bool:
        valid = check(block, "agent#Governance", Findings()) if block.is_map else block.with_value({})
        return needs_approval(read_governance(quiet, valid), names)

    for _, unit, _ in reversed(chain):
        if step := _breaking_step(unit, lambda spec: holds(spec["governance"])):
            before, after = (spec["governance"] for spec in step)
            restoring_keys = (key for key in _APPROVAL_KEYS if holds(after.with_key(key, before[key])))
            key = next(restoring_keys, None)
            return first_changed_place(before[key], after[key]) if key else first_changed_place(before, after)
    for _, unit, _ in reversed(chain):
        block = unit.spec["governance"]
        if holds(block.without(*_APPROVAL_KEYS[:2])):
            return block["hitl_once_per_turn" if block.get("hitl_once_per_turn") else "hitl_mode"].place
    return None


def _enforce_cost(context: AgentContext, chain: list[PlannedAgent], limit: Node) -> None:
    key, unit, agent = chain[-1]
    remedy = f"Set budget.max_cost_usd to {limit.text} or less, as {limit.place.short} requires."
    if (own := agent.budget.max_cost_usd) is not None and own > limit.value:
        cause = f"require.max_cost_usd: {agent.name} may spend ${own:g} a turn"
        context.findings.error(context.compilation.origins[f"{key}/budget/max_cost_usd"], cause, remedy)
    elif not agent.is_team and all(each.agent.budget.max_cost_usd is None for each in chain):
        steps = (_breaking_step(each.unit, lambda spec: any(_costs(spec))) for each in reversed(chain))
        place = unit.spec["budget"].place
        if step := next(filter(None, steps), None):
            place = next(after.place for before, after in zip(*map(_costs, step), strict=True) if before)
        context.findings.error(place, f"require.max_cost_usd: {agent.name} has no limit on its cost", remedy)


def _costs(spec: Node) -> tuple[Node, Node]:
    return spec["budget"]["max_cost_usd"], spec["control"]["budget"]["max_cost_usd"]


def _breaking_step(unit: Assembled, holds: Callable[[Node], bool]) -> tuple[Node, Node] | None:
    """The spec when a rule last held, and the spec after the next patch."""
    steps = reversed(list(zip(unit.layers, unit.layers[1:], strict=False)))
    return next((step for step in steps if holds(step[0])), None)
