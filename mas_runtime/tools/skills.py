"""The tools with which a model loads a skill and its files on demand."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mas_runtime.core.messages import Json
from mas_runtime.core.problems import suggest
from mas_runtime.core.text import MAX_FILE_BYTES
from mas_runtime.core.threads import in_thread
from mas_runtime.core.tools import DEFAULT_TIMEOUT_S, Tool, ToolContext, ToolResult, ToolSpec, normalize_name
from mas_runtime.documents.extraction import DocumentError, decode_text, is_pdf, pdf_text
from mas_runtime.kernel.toolset import RewordedSpec
from mas_runtime.spec.file_tools import ShellTool
from mas_runtime.spec.plan import AgentPlan, Plan
from mas_runtime.spec.resources import Skill
from mas_runtime.tools.calling import cut

MAX_LISTED_FILES = 100
_NOT_LISTED = ("__pycache__", "node_modules")
_OFFSET = {
    "type": "integer",
    "minimum": 0,
    "description": "Characters to skip. If a result was cut after the first N characters, give N to read on.",
}


class _SkillError(Exception):
    pass


def skill_tools(plan: Plan, key: str) -> list[Tool]:
    """Returns `activate_skill` and `read_skill_file`, or nothing if the agent has no on-demand skills."""
    if not (skills := plan.agents[key].skills):
        return []
    reader = _SkillReader(plan, plan.agents[key])
    name = {"name": f"The skill's name: {', '.join(skill.name for skill in skills)}."}
    path = {"path": "The file's path inside the skill's folder, such as references/guide.md."}
    read = _spec("read_skill_file", "Read a file that comes with a skill.", name | path)
    read["first_release"] = {"parameters": (schema := read["parameters"])}
    read["parameters"] = schema | {"properties": schema["properties"] | {"offset": _OFFSET}}
    return [
        _SkillTool(
            _spec("activate_skill", "Load a skill's instructions. Do so before a task that it fits.", name),
            reader.activate,
        ),
        _SkillTool(read, reader.read),
    ]


def skill_mounts(plan: Plan, key: str) -> dict[str, str]:
    """The real folder of each on-demand skill, by its place in the shell's sandbox."""
    skills = (skill for skill in plan.agents[key].skills if skill.folder)
    return {_place_in_sandbox(skill): os.path.realpath(plan.path(skill.folder)) for skill in skills}


def _place_in_sandbox(skill: Skill) -> str:
    """The same on every machine, so that `allowed` and recordings can name it."""
    return "/skills/" + re.sub(r"[^\w-]+", "-", skill.name).strip("-")


def _spec(name: str, description: str, parameters: dict[str, str]) -> RewordedSpec:
    schema = {
        "type": "object",
        "properties": {key: {"type": "string", "description": text} for key, text in parameters.items()},
        "required": list(parameters),
        "additionalProperties": False,
    }
    return RewordedSpec(
        name=name, description=description, parameters=schema, effect="read", timeout=DEFAULT_TIMEOUT_S, aliases=[]
    )


@dataclass(frozen=True, slots=True)
class _SkillTool:
    spec: ToolSpec
    work: Callable[..., str]

    async def call(self, arguments: Json, context: ToolContext) -> ToolResult:
        try:
            return {"status": "ok", "content": await in_thread(lambda: self.work(**arguments))}
        except _SkillError as error:
            return {"status": "error", "content": str(error)}


class _SkillReader:
    def __init__(self, plan: Plan, agent: AgentPlan) -> None:
        self._max_words = agent.max_tool_output_words
        self._plan, self._skills = plan, {normalize_name(skill.name): skill for skill in agent.skills}
        self._shell = next((tool for tool in agent.tools if isinstance(tool, ShellTool)), None)

    def activate(self, name: str) -> str:
        skill = self._skill(name)
        files = self._files(skill)
        if not files:
            return skill.body
        listed = [*files[:MAX_LISTED_FILES], *(["(and more)"] if len(files) > MAX_LISTED_FILES else [])]
        text = f"{skill.body}\n\nThis skill's files, for read_skill_file:\n" + "\n".join(listed)
        if not self._shell:
            return text
        nearby = os.path.relpath(self._folder(skill), os.path.realpath(self._plan.path(self._shell.root)))
        place = _place_in_sandbox(skill) if self._shell.sandbox else nearby
        return f"{text}\n\nFor the shell tool, these files are in {place}/. Run the skill's scripts from there."

    def read(self, name: str, path: str, offset: float = 0) -> str:
        skill = self._skill(name)
        if not skill.folder:
            raise _SkillError(f"The skill '{skill.name}' has no files. activate_skill gives all of it.")
        folder = self._folder(skill)
        file = _resolve_inside(folder, path.replace("\\", "/"))
        if file is None:
            rule = "Give a path inside the skill's folder; hidden files and links that lead out are not read."
            raise _SkillError(f"'{path}' is not part of the skill '{skill.name}'. {rule}")
        if not os.path.isfile(file):
            hint = suggest(path, self._files(skill), label="Its files are") or "It has none."
            raise _SkillError(f"The skill '{skill.name}' has no file '{path}'. {hint}")
        try:
            text = _text_of(file) or "(This file has no text.)"
        except DocumentError as error:
            raise _SkillError(f"'{path}' {error}.") from error
        except OSError as error:
            raise _SkillError(f"'{path}' cannot be read ({error.strerror}).") from error
        return cut(text, self._max_words, int(offset)) or f"(The file ends after {len(text):,} characters.)"

    def _skill(self, name: str) -> Skill:
        if skill := self._skills.get(normalize_name(name.strip())):
            return skill
        hint = suggest(name, [skill.name for skill in self._skills.values()], label="The skills are")
        raise _SkillError(f"There is no skill '{name}' to load. {hint}")

    def _folder(self, skill: Skill) -> Path:
        return Path(os.path.realpath(self._plan.path(skill.folder)))

    def _files(self, skill: Skill) -> list[str]:
        return list(itertools.islice(_walk(self._folder(skill)), MAX_LISTED_FILES + 1)) if skill.folder else []


def _resolve_inside(folder: Path, path: str) -> Path | None:
    """Resolves `path` and its symlinks.

    Returns None if it leads outside `folder`, or to a hidden file such as `.env`.
    """
    try:
        file = Path(os.path.realpath(folder / path))
        # After a loop of links, realpath leaves the rest of the path unresolved.
        if file != Path(os.path.realpath(file)):
            return None
        parts = file.relative_to(folder).parts
    except ValueError:
        return None
    return None if os.path.isabs(path) or any(part.startswith(".") for part in parts) else file


def _walk(folder: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _NOT_LISTED)
        for name in sorted(names):
            path = Path(parent, name).relative_to(folder).as_posix()
            if path.lower() != "skill.md" and (file := _resolve_inside(folder, path)) and os.path.isfile(file):
                yield path


def _text_of(file: Path) -> str:
    with file.open("rb") as opened:
        data = opened.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise DocumentError(f"is over the limit of {MAX_FILE_BYTES // 10**6} MB")
    return pdf_text(data) if is_pdf(data) else decode_text(data).text
