"""`mas-ctl validate`: validates files of any kind, and finds them in folders."""

from __future__ import annotations

import dataclasses
import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from mas_runtime.compiler.assembly import check_overlay_alone
from mas_runtime.compiler.cases import TEST_ENDINGS, check_assertions, read_test, request_for
from mas_runtime.compiler.code import code_in_file
from mas_runtime.compiler.compilation import AgentContext, Compilation
from mas_runtime.compiler.files import Files, absolute, is_file, is_folder
from mas_runtime.compiler.findings import Findings, Verdict
from mas_runtime.compiler.flavour import read_telemetry
from mas_runtime.compiler.governance import check_condition
from mas_runtime.compiler.infra import INFRA_SCHEMAS, KINDS_WITHOUT_EFFECT, Infra, is_mcp_servers_file
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.overlays import read_overlay
from mas_runtime.compiler.patterns import check_pattern_alone
from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.proximity import ResourceKind
from mas_runtime.compiler.request import Request
from mas_runtime.compiler.schemas import load_schema
from mas_runtime.compiler.skills import read_skill
from mas_runtime.compiler.tools import tool_from_manifest
from mas_runtime.compiler.workspace import CONFIG, find_workspace, is_mas_config
from mas_runtime.core.errors import ManifestError, SetupError
from mas_runtime.core.problems import Place, Problem, closest, display_path, suggest
from mas_runtime.core.tools import normalize_name

_SHAPE_ONLY = {"Deployment": "deployment", "Experiment": "experiment", "Config": "config"}
_KINDS = ("Agent", "MAS", "Overlay", "Tool", "Flavour", "Deployment", "Dataset", "Test", *INFRA_SCHEMAS)
_RUNNABLE = ("Agent", "MAS")
_OUR_VERSION = re.compile(r"(mas|infra|flavour|deployment|lab|mas\.config)/")
_VERSION_LINE = re.compile(r"^[^\w\n]*apiVersion[^\w\n]+(.*)", re.MULTILINE)
_OUR_TOP_KEY = re.compile(r"^\ufeff?(spec|experiment) *:", re.MULTILINE)
_TEST_KIND = re.compile(r"^\W*kind\W+Test\b", re.MULTILINE)
_OUR_FILE_NAME = re.compile(r".*\.ya?ml|SKILL\.md|.*mcp.*\.json")
_SKIPPED_FOLDERS = ("node_modules", "__pycache__", "site-packages")


def validate_paths(paths: Sequence[Path], request: Request) -> list[Verdict]:
    """Returns a verdict for each file. The overlays and flags in `request` apply to each Agent or MAS."""
    files, named = Files(), [absolute(path) for path in paths]
    found = {path: _files_in(path, files) if is_folder(path) else [path] for path in named}
    every = list(dict.fromkeys(each for those in found.values() for each in those))
    # A member may rely on its team for tool servers and approvals, so one found in a folder is validated with its team.
    team_of = {member: path for path in every for member in _members(path, files) if member not in named}
    team_of = {member: team for member, team in team_of.items() if team not in team_of}
    judged = {path: _validate_file(path, request, files) for path in every if path not in team_of}
    if request.adds_anything and all(each.kind not in (*_RUNNABLE, "") for each in judged.values()):
        raise SetupError("Overlays and flags apply to an Agent or a MAS, and none of these files is one.")
    verdicts = [judged.get(path) or _as_member(path, judged[team_of[path]], files) for path in every]
    for folder in (path for path, those in found.items() if not those):
        problem = Problem(Place(str(folder)), "this folder holds no manifest", "`mas-ctl init` writes one.")
        verdicts.append(Verdict(display_path(folder), "", problem.place, [problem]))
    return verdicts


def tests_in(folder: Path, files: Files) -> list[Path]:
    """The tests under a folder. One that cannot be parsed counts too, so that it fails and is not just left out."""
    paths = _files_in(folder, files)
    return [path for path in paths if path.name.endswith(TEST_ENDINGS) or _TEST_KIND.search(files.loose_text(path))]


def tests_listed(pattern: Node, files: Files, findings: Findings) -> list[Path]:
    """The tests that an entry of a stack's `tests` names. None is an error, so that deleting them fails a check."""
    folder = Path(pattern.place.file).parent
    named = absolute(pattern.text.replace("\\", "/"), folder)
    paths = tests_in(named, files) if is_folder(named) else files_matching(pattern.text, folder)
    if not (paths := [path for path in paths if path.suffix in (".yaml", ".yml")]):
        findings.error(pattern, f"no test matches {pattern.text}", "Write one, or take the entry out.")
    return paths


def files_matching(pattern: str, folder: Path) -> list[Path]:
    """The file with this name, or else those that it matches as a glob."""
    text = pattern.replace("\\", "/").replace("\0", "")
    names = [text] if is_file(absolute(text, folder)) else sorted(glob.glob(text, root_dir=folder, recursive=True))
    return [path for name in names if is_file(path := absolute(name, folder))]


def _files_in(folder: Path, files: Files) -> list[Path]:
    """The mas-ctl files under a folder. Other programs' YAML is skipped."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _SKIPPED_FOLDERS)
        paths = [Path(parent, name) for name in sorted(names) if _OUR_FILE_NAME.fullmatch(name)]
        found += [path for path in paths if is_file(path) and _is_mas_file(path, files)]
    return found


def _is_mas_file(path: Path, files: Files) -> bool:
    """Whether a file's name or content shows that it is meant for mas-ctl, even if it does not parse."""
    if path.suffix == ".md" or path.name.endswith((".tool.yaml", ".tool.yml")):
        return True
    if path.name == CONFIG and is_mas_config(path, files):
        return True
    if path.suffix == ".json":
        return '"mcpServers"' in files.loose_text(path)
    by_its_place = path.stem in ("agent", "mas") or path.parent.name in ("overlays", "flavours")
    document = files.yaml(path, Findings())
    if document is None:
        version = _VERSION_LINE.search(text := files.loose_text(path))
        return bool(_OUR_VERSION.match(version[1]) if version else by_its_place or _OUR_TOP_KEY.search(text))
    if document["kind"].text in _KINDS[:5] and "." not in document["apiVersion"].text.partition("/")[0]:
        return True
    if document["apiVersion"]:
        return bool(_OUR_VERSION.match(document["apiVersion"].text))
    return by_its_place or document["kind"].text in _KINDS or "spec" in document or document["experiment"].is_map


def _members(path: Path, files: Files) -> list[Path]:
    """The member manifests that a MAS file refers to. Empty for any other file."""
    document = files.yaml(path, Findings()) if path.suffix in (".yaml", ".yml") and is_file(path) else None
    if document is None or document["kind"].text != "MAS":
        return []
    entries = document["spec"]["agency"]["agents"] or document["spec"]["agents"]
    return [absolute(entry["ref"].text, path.parent) for entry in entries if entry["ref"].text]


def _as_member(path: Path, team: Verdict, files: Files) -> Verdict:
    """A member's verdict: those of its team's problems that are in the member's file."""
    document = files.yaml(path, Findings())
    problems = [problem for problem in team.problems if problem.place.file == str(path)]
    kind = document["kind"].text if document else ""
    return Verdict(display_path(path), kind, Place(str(path)), problems, f"as a member of {team.name}")


def _validate_file(path: Path, request: Request, files: Files) -> Verdict:
    findings = Findings()
    compilation = Compilation(path, files, findings, find_workspace(path.parent, files, Findings()))
    kind = ""
    try:
        if not is_file(path):
            findings.error(Place(str(path)), *compilation.search().missing_file(path))
        elif path.suffix == ".md":
            kind = "Skill"
            read_skill(path, files, findings)
        elif path.suffix == ".py":
            kind = "Tool"
            code_in_file(
                AgentContext(compilation, "", path.parent),
                path,
                normalize_name(path.stem),
                Node(None, Place(str(path), 1, 1)),
            )
        elif path.name.startswith(".env") or path.suffix == ".env":
            kind = "Variables"
            files.env(path, findings)
        elif (document := files.yaml(path, Findings())) is None:
            files.yaml(path, findings)
            if request.overlays:
                compile_manifest(dataclasses.replace(request, manifest=path), files)
        elif (kind := _kind_of(document, path, files)) in _RUNNABLE:
            findings.extend(compile_manifest(dataclasses.replace(request, manifest=path), files).warnings)
        else:
            _validate_part(compilation, document, kind)
    except ManifestError as error:
        findings.extend(error.problems)
    return Verdict(display_path(path), kind, Place(str(path)), compilation.problems())


def _kind_of(document: Node, path: Path, files: Files) -> str:
    """The document's `kind`, or if it has none, the kind that its name, folder and keys imply."""
    kind = document["kind"].text
    if kind in ("UserConfig", "WorkspaceConfig") or (not kind and (path.name == CONFIG or is_mas_config(path, files))):
        return "Config"
    if kind:
        return kind
    if "experiment" in document:
        return "Experiment"
    if is_mcp_servers_file(document):
        return "mcpServers"
    if path.name.endswith((".tool.yaml", ".tool.yml")):
        return "Tool"
    if path.name.endswith(TEST_ENDINGS):
        return "Test"
    if by_folder := {"flavours": "Flavour", "overlays": "Overlay"}.get(path.parent.name):
        return by_folder
    keys = {key for key, _ in document["spec"].items()}
    only_a_flavour_has = set(load_schema("flavour#FlavourSpec")["properties"]) - {"tools", "control"}
    tools = document["spec"]["tools"]
    if keys & only_a_flavour_has or (tools.is_map and "$op" not in tools):
        return "Flavour"
    whole = "apiVersion" in document and not keys & {"patch", "target"}
    return "Agent" if whole or path.stem in ("agent", "mas") else "Overlay"


def _validate_part(compilation: Compilation, document: Node, kind: str) -> None:
    """Validates a file that cannot be run by itself, such as an overlay, a tool or infra."""
    path, findings = compilation.manifest, compilation.findings
    compilation.files.yaml(path, findings)
    if kind == "Overlay":
        _validate_overlay(compilation)
    elif kind == "Tool":
        tool_from_manifest(AgentContext(compilation, "", path.parent), path)
    elif kind == "Flavour":
        read_telemetry((compilation.files.checked(path, "flavour", findings) or document)["spec"], findings)
    elif kind == "Test":
        if test := read_test(path, compilation.files, findings):
            request_for(test, compilation.files)
    elif kind == "Dataset":
        for item in (compilation.files.checked(path, "dataset", findings) or document)["spec"]["items"]:
            check_assertions(item["expectations"], findings)
    elif kind in _SHAPE_ONLY:
        compilation.files.checked(path, _SHAPE_ONLY[kind], findings)
    elif kind in (*INFRA_SCHEMAS, *KINDS_WITHOUT_EFFECT, "mcpServers"):
        Infra(compilation, []).add_file(path)
    else:
        findings.error(document["kind"], f"unknown kind '{kind}'", suggest(kind, _KINDS))


def _validate_overlay(compilation: Compilation) -> None:
    findings, overlay = compilation.findings, read_overlay(compilation, compilation.manifest)
    folder = compilation.manifest.parent
    context = AgentContext(compilation, "", folder.parent if folder.name == "overlays" else folder)
    resource_kinds: tuple[ResourceKind, ...] = ("tools", "skills")
    for spec in check_overlay_alone(compilation, overlay) if overlay else ():
        for policy in spec["governance"]["policies"]:
            check_condition(policy["trigger"], findings)
        chosen = spec["design_pattern"]["type"] or spec["design_pattern"]
        if chosen.text and ":" not in chosen.text:
            check_pattern_alone(context, chosen, spec["design_pattern"])
        # What a name binds to depends on the agent that the overlay is applied to, so warn only of likely typos.
        for kind in resource_kinds:
            known = [found.name for found in context.search.visible(kind)]
            for name in spec[kind]:
                if name.text and not context.search.find(kind, name.text) and (match := closest(name.text, known)):
                    findings.warn(name, f"'{name.text}' is not found from here", f"Did you mean '{match}'?")
