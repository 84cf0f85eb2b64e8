"""Compares which documents an agent can search between two revisions. Their content is not compared."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from mas_runtime.documents.sections import SUFFIXES
from mas_runtime.review.changes import ChangeRecorder, paired
from mas_runtime.review.snapshot import StackSnapshot
from mas_runtime.spec.knowledge import KnowledgeBase
from mas_runtime.spec.plan import AgentPlan

_MORE = "more documents can be searched"


class _Selection(NamedTuple):
    """The files that one entry of `paths` selects."""

    path: Path
    """From the top of the repository, with links resolved, since indexing follows one that is named."""
    glob: str
    exclude: tuple[str, ...]
    is_usual_kind: bool
    """False for a file that is read only because it is named, and would be passed over in a folder."""

    def includes(self, other: _Selection) -> bool:
        if other.path == self.path:
            kept, added = other.exclude[: len(self.exclude)], other.exclude[len(self.exclude) :]
            # A later pattern that starts with `!` takes an exclusion back.
            keeps_out = kept == self.exclude and not any(each.startswith("!") for each in added)
            return keeps_out and self.glob in ("", other.glob)
        if self.glob or self.exclude or not other.path.is_relative_to(self.path):
            return False
        return other.is_usual_kind and not any(part.startswith(".") for part in other.path.relative_to(self.path).parts)


def compare_knowledge(recorder: ChangeRecorder, old: AgentPlan, new: AgentPlan) -> None:
    """A change widens unless each of its paths lies in one that the agent had, with no exclusion lost."""
    had = [each for base in old.knowledge for each in _selections(recorder.base, base)]
    for name, was, now in paired(*({base.name: base for base in agent.knowledge} for agent in (old, new))):
        before, after = _selections(recorder.base, was), _selections(recorder.head, now)
        widens = "" if all(any(outer.includes(inner) for outer in had) for inner in after) else _MORE
        shown = [
            base and {"paths": [str(each.path / each.glob) for each in selections], "exclude": list(base.exclude)}
            for base, selections in ((was, before), (now, after))
        ]
        changed = "" if not (was and now) else "/paths" if was.exclude == now.exclude else "/exclude"
        recorder.value(f"knowledge {name}", shown[0], shown[1], f"knowledge/{name}{changed}", widens)
        if was and now:
            recorder.settings(f"knowledge {name}", was, now, f"knowledge/{name}")


def _selections(snapshot: StackSnapshot, base: KnowledgeBase | None) -> list[_Selection]:
    if base is None:
        return []
    located = [(snapshot.plan.path(each.path).resolve(), each.glob) for each in base.paths]
    return [
        _Selection(Path(snapshot.label(path)), glob, base.exclude, path.is_dir() or path.suffix.lower() in SUFFIXES)
        for path, glob in located
    ]
