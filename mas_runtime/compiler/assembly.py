"""Loads a manifest and, for a team, its members, and merges each overlay into the manifests that it targets."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mas_runtime.compiler.compilation import Compilation, folder_of
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.legacy_keys import upgrade_legacy_keys
from mas_runtime.compiler.merge import Merger
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.overlays import Overlay, apply_patches, check_patch
from mas_runtime.compiler.schemas import load_schema
from mas_runtime.core.errors import ManifestError
from mas_runtime.core.problems import closest, display_path, suggest

MAX_TEAM_NESTING = 8
MAX_MEMBERS = 1000
_GROUPS = ("$all", "$not-entry", "$delegates", "$entry")
_ENVELOPE = ("apiVersion", "kind", "metadata", "spec")


@dataclass(slots=True)
class Assembled:
    """An agent, team or remote member with its overlays merged, before any name in it is resolved."""

    id: str
    kind: Literal["Agent", "MAS", "Remote"]
    document: Node
    folder: Path
    listing: Node
    """This member's entry in its team's `agency.agents`."""
    layers: list[Node] = field(default_factory=list)
    """The spec as written, then the spec after each patch. They are not validated."""
    members: list[Assembled] = field(default_factory=list)

    @property
    def spec(self) -> Node:
        return self.document["spec"]

    @property
    def patched(self) -> bool:
        return len(self.layers) > 1 or any(member.patched for member in self.members)

    def whole(self, *, every_member: bool = False) -> Node:
        """The merged manifest with each member that a patch changed written out in place of its `ref`."""
        if self.kind != "MAS" or not self.spec["agency"]:
            return self.document
        entries = [
            each.listing.with_value(each.listing.without("ref").value | each.whole(every_member=every_member).value)
            if each.kind != "Remote" and (every_member or each.patched)
            else each.listing
            for each in self.members
        ]
        agency = self.spec["agency"].with_key("agents", self.spec["agency"]["agents"].with_value(entries))
        return self.document.with_key("spec", self.spec.with_key("agency", agency))


def assemble(
    compilation: Compilation, path: Path, overlays: list[Overlay], listing: Node, chain: tuple[Path, ...] = ()
) -> Assembled | None:
    """Loads the manifest at `path`, or returns None after reporting why it cannot.

    `chain` holds the files of the enclosing teams, to detect cycles.
    """
    findings = compilation.findings
    if path in chain or len(chain) > MAX_TEAM_NESTING:
        cause = "a team contains itself" if path in chain else f"teams nest past the limit of {MAX_TEAM_NESTING}"
        findings.error(listing, f"{cause}: {' -> '.join(map(display_path, (*chain, path)))}", "Remove one reference.")
        return None
    document = compilation.files.yaml(path, findings)
    if document is None:
        return None
    kind = document["kind"]
    if not document.is_map:
        cause = "this is not a manifest: it must be a map" if document else "this file is empty"
        findings.error(document, cause, "`mas-ctl init` writes a manifest to start from.")
    elif kind.text == "MAS":
        return _assemble_team(compilation, document, overlays, listing, (*chain, path))
    elif not kind.text or closest(kind.text, ["Agent"]):
        return _assemble_agent(findings, document, path.parent, overlays, listing)
    else:
        remedy = "Give an overlay with -o." if kind.text == "Overlay" else suggest(kind.text, ["Agent", "MAS"])
        findings.error(kind, f"this file's kind is {kind.text}, not Agent or MAS", remedy)
    return None


def _assemble_agent(
    findings: Findings, document: Node, folder: Path, overlays: list[Overlay], listing: Node
) -> Assembled:
    names = (listing["id"].text, document["metadata"]["name"].text)
    patches = [overlay.patch for overlay in overlays if overlay.applies_to("Agent", names)]
    merged, layers = apply_patches(document, patches, "agent", findings)
    return Assembled(names[0] or names[1], "Agent", merged, folder, listing, layers)


def _assemble_team(
    compilation: Compilation, document: Node, overlays: list[Overlay], listing: Node, chain: tuple[Path, ...]
) -> Assembled:
    findings = compilation.findings
    names = (listing["id"].text, document["metadata"]["name"].text)
    document = document.with_key("spec", _with_agency(document["spec"], findings))
    patches: list[Node] = []
    for_members: list[Overlay | tuple[str, Node]] = []
    for overlay in overlays:
        if not overlay.applies_to("MAS", names):
            for_members.append(overlay)
            continue
        own, for_all, by_id = _split_team_patch(overlay.patch)
        patches += own
        _check_member_ids(by_id, document["spec"], patches, findings)
        if for_all.value:
            for_members.append(Overlay(for_all, Node(None, for_all.place)))
        for_members += sorted(by_id, key=lambda item: (*_GROUPS, item[0]).index(item[0]))
    merged, layers = apply_patches(document, patches, "mas", findings)
    team = Assembled(names[0] or names[1], "MAS", merged, chain[-1].parent, listing, layers)
    for entry in merged["spec"]["agency"]["agents"]:
        theirs = [
            each if isinstance(each, Overlay) else Overlay(each[1].without("ref"), Node(None, each[1].place))
            for each in for_members
            if isinstance(each, Overlay) or _selects(each[0], member_id(entry), team.spec)
        ]
        for each in for_members if entry["url"] else ():
            if not isinstance(each, Overlay) and each[0] == member_id(entry):
                findings.warn(
                    each[1], f"this has no effect: '{each[0]}' runs elsewhere", "Change it where it is served."
                )
        if member := _assemble_member(compilation, team, entry, theirs, chain):
            team.members.append(member)
    return team


def _assemble_member(
    compilation: Compilation, team: Assembled, entry: Node, overlays: list[Overlay], chain: tuple[Path, ...]
) -> Assembled | None:
    findings, name = compilation.findings, member_id(entry)
    compilation.members += 1
    # Without a limit, eight small files that each list the next ten times would expand to 100 million members.
    if compilation.members > MAX_MEMBERS:
        findings.error(entry, f"with its inner teams, this passes the limit of {MAX_MEMBERS:,} members", "Use fewer.")
        raise ManifestError(compilation.problems())
    if not name or sum(bool(entry[key]) for key in ("ref", "url", "spec")) != 1:
        findings.error(entry, "a member needs an id, and one of ref, url and spec", "Write `{id: NAME, ref: FILE}`.")
        return None
    if any(name == other.id for other in team.members):
        findings.error(entry, f"two members have the id '{name}'", "Rename one.")
        return None
    entry = entry.with_key("id", entry["id"] or Node(name, entry.place))
    if entry["url"]:
        return Assembled(name, "Remote", Node({}, entry.place), team.folder, entry)
    if entry["ref"]:
        path = compilation.existing_file(entry["ref"], team.folder, folder_of(entry["ref"]))
        return assemble(compilation, path, overlays, entry, chain) if path else None
    implied = {"apiVersion": "mas/v1", "kind": "Agent", "metadata": {"name": name}}
    document = Node.of(implied | {key: entry[key] for key in _ENVELOPE if entry[key]}, entry.place)
    return _assemble_agent(findings, document, team.folder, overlays, entry)


def _split_team_patch(patch: Node) -> tuple[list[Node], Node, list[tuple[str, Node]]]:
    """Splits a patch on a MAS into patches for the team, one for all members, and patches by member id or group."""
    agent_keys = load_schema("agent#AgentSpec")["properties"]
    # An overlay that changes the model means the members' model, not only the team's fallback.
    team_keys = set(load_schema("mas#TeamSpec")["properties"]) - {"models"} | {"agents_add", "agents_remove"}

    def for_team(key: str) -> bool:
        return key.startswith("x-") or (closest(key, [*team_keys, *agent_keys]) or "agency") in team_keys

    theirs = [key for key, _ in patch.items() if key not in team_keys and not for_team(key)]
    agents = patch["agents"]
    by_id = agents.items() if "$op" not in agents else []
    changes = [agents] if agents and (not agents.is_map or "$op" in agents) else []
    changes += [
        Node.of({"$op": {operation: patch[key]}}, patch[key].place)
        for key, operation in (("agents_remove", "remove"), ("agents_add", "add"))
        if patch[key]
    ]
    changes += [
        Node.of({"$op": {"add": [{"id": name, "ref": each["ref"]}]}}, each.place) for name, each in by_id if each["ref"]
    ]
    changes += [Node.of({"$op": {"remove": [name]}}, each.place) for name, each in by_id if not each]
    own = [patch.without(*theirs, "agents", "agents_add", "agents_remove")]
    own += [
        Node.of({"agency": {"agents": change if change.is_map else {"$op": {"add": change}}}}, change.place)
        for change in changes
    ]
    return own, patch.with_value({key: patch[key] for key in theirs}), [(name, each) for name, each in by_id if each]


def check_overlay_alone(compilation: Compilation, overlay: Overlay) -> list[Node]:
    """Validates an overlay without a manifest to apply it to, and returns its valid parts as specs."""
    findings = compilation.findings
    if overlay.kind == "Infra":  # Which infra kind it patches shows only when it is applied.
        return []
    if overlay.kind == "Flavour":
        check_patch(overlay.patch, "flavour", findings)
        return []
    if overlay.kind == "Agent":
        return [check_patch(overlay.patch, "agent", findings)]
    for_team, for_all, by_id = _split_team_patch(overlay.patch)
    for_agents = [for_all, *(patch.without("ref") for _, patch in by_id)]
    specs = [check_patch(patch, "mas", findings) for patch in for_team]
    return specs + [check_patch(patch, "agent", findings) for patch in for_agents]


def _with_agency(spec: Node, findings: Findings) -> Node:
    """Moves `spec.agents` to `spec.agency.agents`, its canonical place."""
    if not spec["agents"]:
        return spec
    if spec["agency"]:
        findings.error(spec["agents"], "members are listed under both agents and agency.agents", "Keep one list.")
        return spec.without("agents")
    return spec.without("agents").with_key("agency", Node({"agents": spec["agents"]}, spec["agents"].place))


def _check_member_ids(by_id: list[tuple[str, Node]], spec: Node, patches: list[Node], findings: Findings) -> None:
    """Checks that each patched member exists at this point in the stack. A later overlay may still remove it."""
    quiet = Findings()
    for patch in patches if by_id else ():
        spec = Merger(quiet).merge(spec, upgrade_legacy_keys(patch, quiet)[0])
    known = [member_id(entry) for entry in spec["agency"]["agents"]]
    for name, patch in by_id:
        if name not in known and name not in _GROUPS:
            findings.error(patch, f"the team has no member '{name}'", suggest(name, known))
        elif not patch.is_map:
            findings.error(patch, f"the patch for '{name}' must be a map", "Write the member's fields under it.")


def member_id(entry: Node) -> str:
    return entry["id"].text or entry["metadata"]["name"].text


def entry_id(spec: Node) -> str:
    """The id of the member that gets the user's message."""
    workflow = spec["workflow"]
    first_node = next((node["id"].text for node in workflow["nodes"]), "")
    return workflow["entry"].text or first_node or next(map(member_id, spec["agency"]["agents"]), "")


def _selects(selector: str, member: str, spec: Node) -> bool:
    """Whether a key under an overlay's `agents`, which is an id or a group such as `$all`, covers the member."""
    is_entry = member == entry_id(spec)
    nodes = spec["workflow"]["nodes"]
    delegates = [name.text for node in nodes for name in node["delegates_to"]]
    is_delegate = member in delegates if delegates else not is_entry
    groups = {"$all": True, "$entry": is_entry, "$not-entry": not is_entry, "$delegates": is_delegate}
    return groups.get(selector, selector == member)
