"""Finds changes to a stack's entry in config.yaml that make `check` and `diff` cover less."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mas_runtime.compiler.files import absolute, is_file
from mas_runtime.compiler.stacks import Stack
from mas_runtime.review.changes import Change, Verb
from mas_runtime.review.snapshot import StackSnapshot
from mas_runtime.review.stacks import recordings_matching


class ListedStack(NamedTuple):
    """A stack in one revision."""

    name: str
    stack: Stack
    snapshot: StackSnapshot

    @property
    def folder(self) -> Path:
        return Path(self.stack.entry.place.file).parent

    def files(self) -> dict[str, set[str]]:
        """The repository's files that the stack's entry names, by key."""
        paths = {
            "manifest": [Path(self.stack.request.manifest)],
            "overlays": self.snapshot.overlays,
            "flavour": [self.snapshot.flavour.path] if self.snapshot.flavour.path else [],
            "infra_refs": [absolute(each.text, self.folder) for each in self.stack.entry["infra_refs"]],
        }
        return {key: {self.snapshot.label(path) for path in each if is_file(path)} for key, each in paths.items()}

    def patterns(self, key: str) -> str:
        return json.dumps([each.text for each in self.stack.entry[key]])

    def recordings(self) -> dict[str, bytes]:
        paths = (path for each in self.stack.entry["recordings"] for path in recordings_matching(each, self.folder))
        return {self.snapshot.label(path): path.read_bytes() for path in paths}


def compare_coverage(old: ListedStack, new: ListedStack) -> Iterator[Change]:
    source = new.snapshot.place(new.stack.entry.place)
    patterns = [(key, old.patterns(key), new.patterns(key)) for key in ("recordings", "tests")]
    for subject, before, after in (("the stack's name", old.name, new.name), *patterns):
        if before != after:
            quoted = new.snapshot.may_quote(source)
            yield Change("", subject, "changed", "", source, [f"- {before}", f"+ {after}"] * quoted)
    kept = new.recordings()
    moved = set(kept.values())
    for name, content in old.recordings().items():
        # Recording again is how a reworded prompt is accepted, so only a loss of turns counts.
        if content not in moved and (name not in kept or _turns(kept[name]) < _turns(content)):
            verb: Verb = "changed" if name in kept else "removed"
            yield Change("", f"recording {name}", verb, "check replays less", source, [])
    if old.stack.entry["tests"]:
        from mas_runtime.review.case_coverage import compare_cases

        yield from compare_cases(old.stack, old.snapshot, new.stack, new.snapshot)
    named = new.files()
    for key, names in old.files().items():
        for name in sorted(names - named[key]):
            was, now = (listed.snapshot.tree.top / name for listed in (old, new))
            # A file that is gone has only moved. One that remains may be what is deployed, while a copy is checked.
            stays = not Path(name).is_absolute() and is_file(now)
            if stays and (named[key] - names or was.read_bytes() != now.read_bytes()):
                lines = [f"- {name}", *(f"+ {each}" for each in sorted(named[key] - names))]
                yield Change("", f"the stack's {key}", "changed", f"check no longer covers {name}", source, lines)


def _turns(recording: bytes) -> int:
    return len(re.findall(rb'^\{\s*"turn"\s*:', recording, re.MULTILINE))
