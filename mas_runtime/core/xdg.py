"""The user's folders, by the XDG base directory convention."""

import os
from pathlib import Path
from typing import Literal

_DEFAULTS = {"config": ".config", "data": ".local/share", "state": ".local/state", "cache": ".cache"}


def user_folder(kind: Literal["config", "data", "state", "cache"]) -> Path:
    base = os.environ.get(f"XDG_{kind.upper()}_HOME")
    return (Path(base).absolute() if base else Path.home() / _DEFAULTS[kind]) / "mas"


def library_cache() -> Path:
    """The folder that holds git libraries, each under its commit. Another layout would get another version."""
    return Path(os.path.normpath(user_folder("cache") / "libraries/v1"))
