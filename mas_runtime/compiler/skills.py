"""Finds and parses skills: Markdown files with optional front matter, in the agentskills.io format."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from mas_runtime.compiler.compilation import AgentContext
from mas_runtime.compiler.files import Files, is_file
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.yaml_loader import NO_BREAK_AFTER_KEY, parse_yaml
from mas_runtime.core.errors import ManifestError
from mas_runtime.core.problems import Place, display_path
from mas_runtime.core.text import decode
from mas_runtime.core.tools import normalize_name
from mas_runtime.spec.resources import Skill

# A licence comment may come first.
_FRONT_MATTER = re.compile(r"\s*(?:<!--(?:(?!-->).)*-->\s*)?^---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$\n?", re.S | re.M)
_UNQUOTED_FIELD = re.compile(
    r"^([\w-]+):[ \t]+(?![|>][-+]?[ \t]*$)(?![\"'].*[\"'][ \t]*$)(\S.*(?:\n[ \t]+\S.*)*)", re.M
)
_LOOKS_LIKE_FIELDS = re.compile(r"^[\w-]+:", re.M)


class SkillFile(NamedTuple):
    description: str
    body: str


def bind_skills(context: AgentContext, spec: Node) -> tuple[dict[str, str], list[Skill]]:
    """Returns the text of the always-loaded skills by label, and the skills that load on demand."""
    entries: dict[str, Node] = {}
    for entry in (*spec["skills"], *spec["context_manager"]["skills"]):
        name = normalize_name((entry["name"] or entry).text)
        entries[name] = entry if entry.is_map or name not in entries else entries[name]
    instructions, on_demand = {}, []
    for entry in entries.values():
        named = entry["name"] or entry
        path = _locate(context, named)
        skill = path and read_skill(path, context.compilation.files, context.findings)
        if not path or not skill:
            continue
        context.record_binding("skill", named.text, display_path(path), entry)
        context.record_origin(Node(None, Place(str(path), 1, 1)), "instructions", f"skill:{named.text}")
        if entry.get("load") == "on-demand":
            folder = context.compilation.stored(path.parent) if path.name.lower() == "skill.md" else ""
            context.record_origin(entry, "skills")
            on_demand.append(Skill(named.text, skill.description, skill.body, folder))
        else:
            instructions[f"skill:{named.text}"] = skill.body
    return instructions, on_demand


def _locate(context: AgentContext, name: Node) -> Path | None:
    search = context.search.for_name(name)
    if found := search.find("skills", name.text):
        return found.path
    for candidate in (f"{name.text}/SKILL.md", name.text):
        if is_file(path := search.file(candidate, *context.bases(name, agent_first=True))) and path.suffix == ".md":
            return path
    context.findings.error(name, f"unknown skill '{name.text}'", search.remedy("skills", name.text))
    return None


def read_skill(path: Path, files: Files, findings: Findings) -> SkillFile | None:
    return files.once("skill", path, findings, lambda own: _parse(decode(files.read(path), str(path)), path, own))


def _parse(text: str, path: Path, findings: Findings) -> SkillFile:
    found = _FRONT_MATTER.match(text)
    fields = Node(None, Place(str(path), 1, 1))
    if found and (not found[1].strip() or _LOOKS_LIKE_FIELDS.search(found[1])):
        # Blank lines in place of what comes before keep the line numbers true.
        fields = _fields("\n" * text.count("\n", 0, found.start(1)) + found[1], path, findings)
        text = text[found.end() :]
    elif re.match(r"\s*---[ \t]*\n[\w-]+:", text):
        findings.warn(fields, "the front matter is never closed, so it is read as text", "End it with a `---` line.")
    name, body = fields["name"], text.strip()
    if name and path.name.lower() == "skill.md" and normalize_name(name.text) != normalize_name(path.parent.name):
        findings.warn(name, f"the skill is found as '{path.parent.name}', not '{name.text}'", "Make the two agree.")
    if fields["allowed-tools"]:
        findings.warn(fields["allowed-tools"], "allowed-tools has no effect", "The manifest decides on tools.")
    if not body:
        findings.warn(fields, "this skill is empty", "Write its instructions below the front matter.")
    prose = (line for line in re.sub(r"(?s)\A<!--.*?-->", "", body).splitlines() if line.strip() and line[0] != "#")
    return SkillFile(" ".join((fields["description"].text or next(prose, "")).split()), body)


def _fields(text: str, path: Path, findings: Findings) -> Node:
    """Parses front matter. People often leave `: ` unquoted in a description, so it retries with values quoted."""
    text = NO_BREAK_AFTER_KEY.sub(r"\1 ", text)
    try:
        return parse_yaml(text, str(path), findings)
    except ManifestError:
        quoted = _UNQUOTED_FIELD.sub(lambda field: "{}: '{}'".format(field[1], field[2].replace("'", "''")), text)
        return parse_yaml(quoted, str(path), findings)
