"""Holds a run to mas.lock: what the lock has must match, and a stack may use nothing that it lacks."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from mas_runtime.compiler.files import Files, absolute, is_file
from mas_runtime.compiler.lock import LOCK, LOCK_AGAIN, Lock
from mas_runtime.compiler.proximity import module_source
from mas_runtime.core.errors import ManifestError
from mas_runtime.core.problems import Place, Problem
from mas_runtime.core.text import MAX_FILE_BYTES, fingerprint
from mas_runtime.core.tools import any_name_matches
from mas_runtime.spec.plan import Plan
from mas_runtime.spec.tool_sources import ServerTools, is_glob


def lock_problems(lock: Lock, plan: Plan, sources: Iterable[Path], files: Files) -> list[Problem]:
    """Where a Plan and the files that it was compiled from differ from the lock. No server is started."""
    problems = list(file_problems(lock, plan, sources, files))
    for name in plan.libraries.keys() - lock.libraries.keys() if plan.stack else ():
        problems.append(_lacking(Place(str(lock.path)), plan, f"the library '{name}'"))
    for key, agent in plan.agents.items() if plan.stack else ():
        for entry in (each for each in agent.tools if isinstance(each, ServerTools)):
            place, listings = plan.origin(key, entry.origin), lock.listings(entry.server.id, plan.stack)
            if not listings:
                problems.append(_lacking(place, plan, f"the tool server '{entry.server.id}'"))
            elif is_glob(entry.select) or entry.server.resources:  # The tools for resources are not in a listing.
                continue
            elif not any(any_name_matches(each, [entry.select]) for each in listings):
                problems.append(_lacking(place, plan, f"the tool '{entry.listed_name}'"))
    return problems


def file_problems(lock: Lock, plan: Plan, sources: Iterable[Path], files: Files) -> Iterator[Problem]:
    for path in outside_files(lock, plan, sources):
        name, place = lock.name_of(path), Place(str(path))
        if name not in lock.files and not plan.stack:
            continue
        found = digest_of(path, files) if is_file(path) else ""
        if name in lock.files and found != lock.files[name]["sha256"]:
            yield Problem(place, f"this file {'differs from' if found else 'is gone, but is in'} {LOCK}", LOCK_AGAIN)
        # A file named by an absolute path has another name wherever the project lies at another depth.
        elif name not in lock.files and all(found != each["sha256"] for each in lock.files.values()):
            yield _lacking(place, plan, "this file from outside the repository")


def outside_files(lock: Lock, plan: Plan, sources: Iterable[Path]) -> list[Path]:
    """Those of `sources` that are outside the repository, with their imports and the files of on-demand skills."""
    paths = {path for path in sources if lock.is_outside(path) and (is_file(path) or lock.name_of(path) in lock.files)}
    skills = {plan.path(skill.folder) for agent in plan.agents.values() for skill in agent.skills if skill.folder}
    for folder in filter(lock.is_outside, skills):
        for parent, folders, names in os.walk(folder):
            folders[:] = [name for name in folders if name[0] != "." and name != "__pycache__"]
            paths |= {path for name in names if name[0] != "." and is_file(path := Path(parent, name))}
    imported = ((path, lock.files.get(lock.name_of(path), {}).get("imports", ())) for path in paths)
    return sorted(paths | {absolute(name, path.parent) for path, names in imported for name in names})


def code_files(plan: Plan) -> list[Path]:
    """The Python files that running a Plan imports. Unlike manifests and prompts, a stored Plan does not hold them."""
    code = [each.code for each in plan.listeners]
    for agent in plan.agents.values():
        code += filter(None, (each.code for each in (*agent.tools, *agent.context_providers, agent.pattern)))
        code += filter(None, [agent.embedder.code])
    paths = (plan.path(each.file) if each.file else module_source(each.module) for each in code if each.sha256)
    return [path for path in paths if isinstance(path, Path)]


def digest_of(path: Path, files: Files) -> str:
    """A file's SHA-256, with CRLF counted as LF unless the file is too large to be a source."""
    if path.stat().st_size <= MAX_FILE_BYTES:
        return fingerprint(files.read(path))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_code(lock: Lock, plan: Plan) -> None:
    """Raises ManifestError if code from outside the repository differs from the lock, just before it is imported."""
    if problems := list(file_problems(lock, plan, code_files(plan), Files())):
        raise ManifestError(problems)


def _lacking(place: Place, plan: Plan, what: str) -> Problem:
    return Problem(place, f"the stack '{plan.stack}' uses {what}, which {LOCK} lacks", LOCK_AGAIN)
