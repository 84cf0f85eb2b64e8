"""Rewrites older forms of manifest keys into the current ones, before anything is merged."""

from __future__ import annotations

from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.merge import Merger
from mas_runtime.compiler.nodes import Node
from mas_runtime.core.problems import suggest

_GOVERNANCE_ID = "sample_governance"
_BUILT_IN_BEHAVIOUR = {
    "gov_no_undeclared_tool": "A call of an undeclared tool is always refused.",
    "retry_on_error": "Model calls are retried as infra says, and a tool's error goes back to the model.",
}


def upgrade_legacy_keys(spec: Node, findings: Findings) -> list[Node]:
    """Returns the spec in its current form, followed by any patch that its `tools_remove` stands for."""
    if spec["governance"].is_list:
        spec = spec.with_key("governance", _governance_map(spec["governance"], findings))
    if spec["governance"].is_map and spec["governance"]["policies"].is_list:
        _reject_duplicate_policies(spec["governance"]["policies"], findings)
    follow_ups = []
    if spec["tools_remove"]:
        follow_ups.append(Node.of({"tools": {"$op": {"remove": spec["tools_remove"]}}}, spec["tools_remove"].place))
    return [spec.without("tools_remove"), *follow_ups]


def _governance_map(entries: Node, findings: Findings) -> Node:
    """Converts MAS-Lab's list of governance plugins into one map of settings."""
    merged = Node({}, entries.place)
    for entry in entries:
        for name, settings in entry.items() if entry.is_map else [(entry.text, Node(None, entry.place))]:
            plugin = name.removesuffix("@v1")
            if plugin in _BUILT_IN_BEHAVIOUR:
                findings.warn(settings, f"'{plugin}' has no effect", _BUILT_IN_BEHAVIOUR[plugin])
            elif plugin != _GOVERNANCE_ID:
                remedy = f"{suggest(plugin, [_GOVERNANCE_ID])} Or write governance as a map, with no list."
                findings.error(settings, f"unknown governance plugin '{name}'", remedy)
            elif settings and not settings.is_map:
                findings.error(settings, f"{_GOVERNANCE_ID} must hold a map of settings", "")
            elif settings:
                # The first is kept as written, so that its `null` and `$op` still reach the manifest below.
                merged = Merger(findings).merge(merged, settings) if merged.value else settings.at(entries.place)
    return merged


def _reject_duplicate_policies(policies: Node, findings: Findings) -> None:
    """Reports two policies with one name. The merge would combine them, and one rule would be lost."""
    seen: dict[str, Node] = {}
    for name in (policy["name"] for policy in policies if policy["name"].text):
        if name.text in seen:
            remedy = f"Rename it, or the one on line {seen[name.text].place.line}."
            findings.error(name, f"two policies are named '{name.text}'", remedy)
        seen.setdefault(name.text, name)
