"""`mas-ctl check`: compiles every stack in a config.yaml, enforces `require`, and replays recordings and tests."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mas_runtime.compiler.compilation import Compilation, without_secrets
from mas_runtime.compiler.files import Files, absolute, is_file, is_folder
from mas_runtime.compiler.findings import Findings, Verdict
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.compiler.stacks import Stack, find_config, read_stacks
from mas_runtime.compiler.validate_files import files_matching
from mas_runtime.compiler.workspace import CONFIG, find_workspace
from mas_runtime.core.errors import ManifestError, MasError, SetupError
from mas_runtime.core.problems import Place, Problem, display_path, suggest
from mas_runtime.review.check_formats import REPLAY, STACK

_RUNNABLE_KIND = re.compile(r"kind\W+(Agent|MAS)\b")


def check_stacks(path: Path | None = None, only: Sequence[str] = ()) -> list[Verdict]:
    """Returns a verdict for each stack, or for those named in `only`."""
    files = Files()
    config = find_config(path, files)
    compilation = Compilation(config, files, Findings(), find_workspace(config.parent, files, Findings()))
    stacks = read_stacks(config, files, compilation.findings)
    for name in only:
        if name not in stacks and not compilation.findings.failed:
            raise SetupError(f"{display_path(config)} has no stack '{name}'. {suggest(name, stacks)}")
    verdicts = [_check(name, stack, compilation) for name, stack in stacks.items() if not only or name in only]
    reported = {problem for verdict in verdicts for problem in verdict.problems}
    if not reported.issuperset(problems := compilation.problems()):
        verdicts.insert(0, Verdict(display_path(config), "Config", Place(str(config)), problems))
    if not only and not compilation.findings.failed and (unlisted := list(_in_no_stack(config, files))):
        verdicts.append(Verdict(display_path(config), "Config", Place(str(config)), unlisted))
    return verdicts


def _in_no_stack(config: Path, files: Files) -> Iterator[Problem]:
    """Warns of manifests that no stack uses. Call it after compiling the stacks with these Files."""
    covered = set(map(os.path.realpath, files.take_used()))
    for parent, folders, names in os.walk(config.parent):
        folders[:] = sorted(name for name in folders if not _is_checked_elsewhere(Path(parent, name), files))
        for path in (Path(parent, name) for name in sorted(names) if name.endswith((".yaml", ".yml"))):
            if (
                os.path.realpath(path) in covered
                or not is_file(path)
                or not _RUNNABLE_KIND.search(files.loose_text(path))
            ):
                continue
            document = files.yaml(path, Findings())
            if document and document["kind"].text in ("Agent", "MAS") and document["apiVersion"].text == "mas/v1":
                cause = f"this {document['kind'].text} is in no stack, so check and diff do not cover it"
                yield Problem(document["kind"].place, cause, f"List it under `stacks` in {CONFIG}.", "warning")


def _is_checked_elsewhere(folder: Path, files: Files) -> bool:
    """Hidden and installed folders are not the project's, and one that lists stacks of its own has its own check."""
    if folder.name.startswith(".") or folder.name in ("node_modules", "site-packages"):
        return True
    own = files.yaml(folder / CONFIG, Findings()) if is_file(folder / CONFIG) else None
    return bool(own and own["stacks"])


def _check(name: str, stack: Stack, config: Compilation) -> Verdict:
    findings, manifest = Findings(), Path(stack.request.manifest)
    recordings = [path for pattern in stack.entry["recordings"] for path in _matching(pattern, config, findings)]
    if not is_file(manifest):
        findings.error(stack.entry["manifest"], *config.search().missing_file(manifest))
        return Verdict(name, STACK, stack.entry.place, findings.problems)
    try:
        compiled = compile_manifest(stack.request, config.files)
    except ManifestError as error:
        findings.extend(error.problems)
        return Verdict(name, STACK, stack.entry.place, findings.problems)
    findings.extend(compiled.warnings)
    for recording in dict.fromkeys(recordings):
        findings.extend(without_secrets(_replay(recording, stack.request, config.files), compiled.secrets))
    notes = [f"{len(set(recordings))} replayed"] if recordings else []
    if stack.entry["tests"].children():
        from mas_runtime.review.stack_tests import check_tests

        cases = check_tests(stack, compiled, config.files, findings)
        notes.append(f"{cases} case{'s' * (cases != 1)}")
    return Verdict(name, STACK, stack.entry.place, findings.problems, ", ".join(notes))


def recordings_matching(pattern: Node, folder: Path) -> list[Path]:
    text = pattern.text.replace("\\", "/").replace("\0", "")
    if is_folder(absolute(text, folder)):
        text = f"{glob.escape(text)}/*.jsonl"
    return files_matching(text, folder)


def _matching(pattern: Node, config: Compilation, findings: Findings) -> list[Path]:
    """The recordings that a pattern matches. None is an error, so that deleting them cannot make a check pass."""
    paths = recordings_matching(pattern, config.manifest.parent)
    if not paths:
        remedy = "Make one with `mas-ctl chat --record FILE`, or take the entry out."
        findings.error(pattern, f"{REPLAY}{pattern.text}: no recording matches", remedy)
    return paths


def _replay(recording: Path, request: Request, files: Files) -> list[Problem]:
    from mas_runtime.engines.replay import replay_recording

    try:
        problems = replay_recording(recording, request, files=files)
    except ManifestError as error:
        problems = list(error.problems)
    except MasError as error:
        problems = [Problem(Place(str(recording), 1, 1), str(error).removesuffix("."))]
    return [each._replace(cause=f"{REPLAY}{display_path(recording)}: {each.cause}") for each in problems]
