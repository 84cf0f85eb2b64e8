"""The child process that downloads a model from Hugging Face into the cache, and converts it if needed.

All work happens in a staging folder, under a lock. The model's own folder appears whole, by one rename, or not at all.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json
from mas_runtime.core.progress_bar import size_text
from mas_runtime.llm.embedded.child import SendReport, run_as_child
from mas_runtime.llm.embedded.convert import CONFIG_FILES, USE_GGUF, GgufConversion
from mas_runtime.llm.embedded.hub import HubRepository

_PREFERRED = ("Q4_K_M", "Q4_0", "Q5_K_M", "Q8_0")
_PART = re.compile(r"-[0-9]{5}-of-[0-9]{5}(?=\.gguf$)")


def fetch(settings: Json, report: SendReport) -> None:
    folder = Path(settings["folder"])
    staging = folder.with_name(f".{folder.name}.partial")
    try:
        with _locked(folder, report):
            if not any(folder.glob("*.gguf")):
                try:
                    _build(
                        HubRepository(settings["repository"], staging / "download"), settings["choice"], folder, report
                    )
                except SetupError:
                    shutil.rmtree(staging, ignore_errors=True)
                    raise
                shutil.rmtree(staging)
    except OSError as error:
        remedy = "Make room there, or set XDG_CACHE_HOME to another place."
        raise SetupError(
            f"the model cannot be stored in {folder.parent}: {error.strerror or error}. {remedy}"
        ) from error
    report({"ready": True})


@contextlib.contextmanager
def _locked(folder: Path, report: SendReport) -> Iterator[None]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f".{folder.name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            report({"message": "Waiting for another process that is fetching the same model."})
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _build(repository: HubRepository, choice: str, folder: Path, report: SendReport) -> None:
    built = repository.staging.with_name("model")
    shutil.rmtree(built, ignore_errors=True)
    built.mkdir(parents=True)
    # An mmproj file is a vision model's image encoder.
    if ggufs := [name for name in repository.files if name.endswith(".gguf") and "mmproj" not in name.lower()]:
        names = _chosen(repository.name, ggufs, choice)
        _announce(repository, names, folder, report)
        for source in repository.download(names, report):
            with source.open("rb") as model:
                if model.read(4) != b"GGUF":
                    raise SetupError(f"{source.name} in {repository.name} is not a GGUF file. Name another model.")
            place = shutil.move if source.is_relative_to(repository.staging) else shutil.copyfile
            place(source, built / source.name)
    else:
        _convert(repository, choice, built, folder, report)
    for file in built.iterdir():
        with file.open("rb") as written:
            os.fsync(written.fileno())
    shutil.rmtree(folder, ignore_errors=True)
    built.rename(folder)


def _chosen(repository: str, files: list[str], choice: str) -> list[str]:
    """Picks the GGUF file that `choice` names, or the preferred quantisation. A split model gives all its parts."""
    models = sorted({_PART.sub("", name) for name in files})
    for wanted in [_PART.sub("", choice)] if choice else _PREFERRED:
        tag = rf"(?:^|[-._/]){re.escape(wanted)}(?:\.gguf)?$"
        matches = [wanted] if wanted in models else [name for name in models if re.search(tag, name, re.I)]
        if len(matches) == 1:
            break
    else:
        matches = [] if choice else models
    if len(matches) != 1:
        cause = f"has no single GGUF file that matches '{choice}'" if choice else "has several GGUF files"
        raise SetupError(f"{repository} {cause}. Name one as {repository}:FILE, out of: {', '.join(models[:40])}")
    return matches if matches[0] in files else sorted(name for name in files if _PART.sub("", name) == matches[0])


def _convert(repository: HubRepository, choice: str, built: Path, folder: Path, report: SendReport) -> None:
    weights = [name for name in repository.files if re.fullmatch(r"model[-\w]*\.safetensors", name)]
    if not weights or not set(CONFIG_FILES) <= set(repository.files):
        raise SetupError(f"{repository.name} has no GGUF file, nor safetensors with a tokenizer. {USE_GGUF}")
    descriptions = repository.download(CONFIG_FILES, lambda _: None)
    conversion = GgufConversion(repository.name, descriptions, choice, repository.size(weights))
    _announce(repository, weights, folder, report, conversion)
    target = built / f"{repository.name.partition('/')[2]}-{conversion.quantisation}.gguf"
    conversion.write(repository.download(weights, report), target, report)


def _announce(
    repository: HubRepository,
    names: list[str],
    folder: Path,
    report: SendReport,
    conversion: GgufConversion | None = None,
) -> None:
    """Checks that there is enough disk space, then tells the user what will be fetched."""
    size = repository.size(names)
    missing = repository.size([name for name in names if not repository.cached(name)])
    needed, free = missing + conversion.size if conversion else size, shutil.disk_usage(folder.parent).free
    if needed > free:
        raise SetupError(
            f"{repository.name} needs {size_text(needed)} in {folder.parent}, which has {size_text(free)} free. "
            "Make room, set XDG_CACHE_HOME to another disk, or name a smaller model."
        )
    source = "to download" if missing else "found in the Hugging Face cache"
    kept = f"converted to about {size_text(conversion.size)} and kept" if conversion else "kept"
    fetching = f"Fetching {repository.name}, once: {size_text(missing or size)} {source}"
    report({"message": f"{fetching}, {kept} in {folder.parent}"})


if __name__ == "__main__":
    run_as_child(fetch)
