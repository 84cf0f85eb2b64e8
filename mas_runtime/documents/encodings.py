"""Decodes text whose encoding is not known.

Manifests do not go through here: `core.text` refuses an unknown encoding, since a wrong guess would change what a
manifest means.
"""

from __future__ import annotations

# What desktop programs save. Given all the encodings it knows, chardet takes short Western text for rarer ones.
_CANDIDATES = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "mac-roman", "cp850", "koi8-r"),
    *("cp932", "euc_jis_2004", "gb18030", "big5hkscs", "cp949"),
)


def detect_and_decode(data: bytes) -> tuple[str, str] | None:
    """Returns the text and the name of the detected encoding, or None for binary data."""
    import chardet

    # All of the data is examined, since its first accented letter may come late.
    found = chardet.detect(data, include_encodings=_CANDIDATES, compat_names=False, max_bytes=len(data) or 1)
    encoding = found["encoding"]
    return (data.decode(encoding, "replace"), encoding) if encoding else None
