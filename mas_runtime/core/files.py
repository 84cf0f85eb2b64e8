"""Writes files atomically, so that a crash leaves either the old content or the new."""

from __future__ import annotations

import os
from pathlib import Path

from mas_runtime.core.errors import SetupError
from mas_runtime.core.problems import display_path


def replace_file(path: Path, data: bytes) -> None:
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.name}.{os.urandom(4).hex()}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists() and not target.is_file():
            target.write_bytes(data)  # A pipe or a device, such as /dev/null, must stay what it is.
            return
        try:
            partial.write_bytes(data)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise SetupError(f"cannot write {display_path(path)}: {error.strerror}. Check the path and the disk.") from None
