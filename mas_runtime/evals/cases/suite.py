"""A test file together with the compiled agent that it tests, and the places of its recordings."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mas_runtime.compiler.cases import CASE, Case, CaseFile
from mas_runtime.compiler.compilation import without_secrets
from mas_runtime.compiler.planning import Compiled
from mas_runtime.compiler.request import Request
from mas_runtime.core.messages import digest
from mas_runtime.core.problems import Problem, display_path


@dataclass(frozen=True, slots=True)
class Suite:
    test: CaseFile
    request: Request
    compiled: Compiled

    @property
    def stack(self) -> str:
        """The stack that takes the place of the test's manifest, if it changes anything. It has its own recordings."""
        request, spec = self.request, self.test.spec
        differs = request.overlays or request.flavour or request.infra_refs or not spec["manifest"]
        return request.stack if differs and not spec["stack"] else ""

    def recording(self, case: Case) -> Path:
        """Where `--record` writes."""
        return self._recordings(case)[0]

    def existing_recording(self, case: Case) -> Path | None:
        """The stack's own recording, or else the one that was made with the manifest alone."""
        return next((path for path in self._recordings(case) if path.is_file()), None)

    def is_recorded_for_a_stack(self, case: Case) -> bool:
        plain = self._recordings(case)[-1]
        return any(plain.parent.glob(f"{plain.stem}.*.jsonl"))

    def record_command(self, case: Case) -> str:
        words = [display_path(self.test.path), *(["--stack", self.stack] if self.stack else []), "--case", case.name]
        return f"mas-ctl test {shlex.join(words)} --record"

    def shown_name(self, case: Case) -> str:
        return self.compiled.secrets().redact(case.name)

    def labelled(self, case: Case, problems: Sequence[Problem]) -> list[Problem]:
        """The problems, each with the case's name in front, and without secrets."""
        named = [each._replace(cause=f"{CASE}{case.name}': {each.cause}") for each in problems]
        return without_secrets(named, self.compiled.secrets)

    def _recordings(self, case: Case) -> list[Path]:
        folder, stem = self.test.path.with_suffix(".recordings"), _file_stem(case.name)
        own = [folder / f"{stem}.{_file_stem(self.stack)}.jsonl"] if self.stack else []
        return [*own, folder / f"{stem}.jsonl"]


def _file_stem(name: str) -> str:
    """A digest is added where the stem alone could stand for another name, also on a file system that ignores case."""
    stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[:60].strip("-")
    return stem if stem.replace("-", " ") == name else f"{stem or 'case'}_{digest(name)[:6]}"
