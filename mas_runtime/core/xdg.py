"""The user's folders, by the XDG base directory convention."""

import functools
import os
from pathlib import Path
from typing import Literal

_DEFAULTS = {"config": ".config", "data": ".local/share", "state": ".local/state", "cache": ".cache"}


def user_folder(kind: Literal["config", "data", "state", "cache"]) -> Path:
    return _user_folder(kind, os.environ.get(f"XDG_{kind.upper()}_HOME"), os.environ.get("HOME")).absolute()


@functools.cache  # The compiler asks several times for each stack.
def _user_folder(kind: str, base: str | None, home: str | None) -> Path:
    return (Path(base) if base else Path.home() / _DEFAULTS[kind]) / "mas"


def library_cache() -> Path:
    """The folder that holds git libraries, each under its commit. Another layout would get another version."""
    return _library_cache(os.environ.get("XDG_CACHE_HOME"), os.environ.get("HOME"))


@functools.cache  # The compiler asks for every path that it meets.
def _library_cache(*variables: str | None) -> Path:
    return Path(os.path.normpath(user_folder("cache") / "libraries/v1"))
