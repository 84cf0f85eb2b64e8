"""Finds the GGUF file for an embedded model's name, and downloads it if needed."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from mas_runtime.core.errors import SetupError, import_extra
from mas_runtime.core.progress_bar import ProgressBar, size_text
from mas_runtime.core.xdg import user_folder
from mas_runtime.llm.embedded.child import ChildProcess

_REPOSITORY = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::(.+))?", re.ASCII)
_HOW_TO_NAME = "Name a GGUF file, or a hub repository as owner/repo or owner/repo:QUANT."


def names_a_model(name: str) -> bool:
    """Whether the name is a GGUF file or a hub repository, as opposed to a hosted model's name."""
    return name.lower().endswith(".gguf") or bool(_REPOSITORY.fullmatch(name))


def require_modules(*modules: str) -> None:
    """Raises SetupError if a module is not installed. It imports none, since only the child process needs them."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            import_extra(module, "embedded", "The embedded model")


async def model_file(name: str, file: str | None, env: Mapping[str, str]) -> Path:
    """The path of the model's GGUF file. A repository's model is downloaded unless it is in the cache."""
    found = _REPOSITORY.fullmatch(name)
    path = os.path.expanduser(name)
    if not found or found[1].lower().endswith(".gguf") or os.path.isfile(path):
        return _checked(Path(path).absolute(), name)
    repository, choice = found[1], found[2] or file or ""
    label = repository.replace("/", "--") + (f"@{quote(choice, safe='')}" if choice else "")
    folder = user_folder("cache") / "models" / label
    if not any(folder.glob("*.gguf")):
        await _fetch(repository, choice, folder, env)
    return _checked(min(folder.glob("*.gguf")), name)


def _checked(path: Path, name: str) -> Path:
    try:
        with path.open("rb") as model:
            magic = model.read(4)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SetupError(f"the embedded model {name!r} cannot be read ({path}: {cause}). {_HOW_TO_NAME}") from error
    if magic != b"GGUF":
        raise SetupError(f"{path} is not a GGUF file; perhaps its download failed. {_HOW_TO_NAME}")
    return path


async def _fetch(repository: str, choice: str, folder: Path, env: Mapping[str, str]) -> None:
    require_modules("huggingface_hub", "gguf", "numpy")
    settings = {"repository": repository, "choice": choice, "folder": str(folder)}
    child = ChildProcess("fetch", settings, {**os.environ, **env, "HF_HUB_DISABLE_PROGRESS_BARS": "1"})
    bar = ProgressBar()
    done_in_stage: dict[str, int] = {}
    try:
        while report := await child.next_report():
            if "ready" in report:
                return
            if "message" in report:
                bar.clear()
                print("".join(filter(str.isprintable, report["message"])), file=sys.stderr, flush=True)
            else:
                stage, done, total = report["stage"], report["done"], report["total"]
                text = f"{stage} {done * 100 // max(total, 1):3d}% of {size_text(total)}"
                bar.update(done_in_stage.get(stage, -1), done, total, text)
                done_in_stage[stage] = done
        raise SetupError(f"{repository} could not be fetched: {child.exit_reason()}. Try again, or name another model.")
    finally:
        bar.clear()
        child.stop()
