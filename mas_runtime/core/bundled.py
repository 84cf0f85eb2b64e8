"""The paths of the data that ships with the runtime: the library, flavours, overlays and schemas."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries the top-level data folders inside the package; a checkout has them beside it.
BUNDLED = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent
LIBRARY = BUNDLED / "library"
SCHEMAS = BUNDLED / "schemas"
