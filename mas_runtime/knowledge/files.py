"""Lists the files under a knowledge path, and reads each into passages."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mas_runtime.core.errors import SetupError
from mas_runtime.core.problems import display_path
from mas_runtime.core.secrets import Secrets
from mas_runtime.documents.extraction import DocumentError
from mas_runtime.documents.sections import SUFFIXES, Section, read_sections
from mas_runtime.knowledge.passages import passages_of
from mas_runtime.memory.records import short_hash

MAX_BYTES = 100_000_000
MAX_TEXT_BYTES = 10_000_000
"""For files other than PDFs, which are mostly pictures and have limits of their own."""
_OTHER_KIND = "is not Markdown, text, HTML or PDF. Export it as one of those, or add it to `exclude`"
_OUTSIDE = "is a link to a folder, or to a file outside its folder or of another kind. Add its target to `paths`"


class Folder(NamedTuple):
    """One entry of `paths`, with its filters. Agents that have the same one share its part of the index."""

    path: str
    """As the Plan stores it. It may also be a single file."""
    glob: str
    exclude: tuple[str, ...]

    @property
    def owner(self) -> str:
        return short_hash(self.path, self.glob, *self.exclude)


class Listing(NamedTuple):
    """Both maps are keyed by the file's path from the workspace root."""

    stamps: dict[str, str]
    """For each document, a text that changes whenever the file does."""
    skipped: dict[str, str]
    """For each other file, why it is not read."""


class Document(NamedTuple):
    """A file as it was read."""

    owner: str
    path: str
    stamp: str
    checksum: str = ""
    problem: str = ""
    """Why it has no passages, to put after its name."""
    passages: Sequence[Section] | None = ()
    """None if the index already has this content."""


def list_files(folder: Folder, location: Path, root: str) -> Listing:
    """Walks the folder at `location`, leaving out hidden and excluded files. Raises SetupError if it is gone."""
    listing, top = Listing({}, {}), os.path.relpath(location, root)
    if location.is_file():  # A file that is named by itself is read whatever its suffix.
        return Listing({top: _stamp(location.stat())}, {})
    if not location.is_dir():
        raise SetupError(f"there is no file or folder {display_path(location)}. Restore it, or change `knowledge`.")
    prefix, inside = "" if top == "." else f"{top}/", os.path.join(os.path.realpath(location), "")
    for name, entry in _walk(str(location), _filter(folder)):
        path = prefix + name
        try:
            if isinstance(entry, OSError):
                raise entry
            if not path.isascii() and path != (legible := os.fsencode(path).decode(errors="backslashreplace")):
                listing.skipped[legible] = "has a name that is not UTF-8. Rename it"
            elif entry.is_symlink() and (entry.is_dir() or not _is_document(os.path.realpath(entry), inside)):
                listing.skipped[path] = _OUTSIDE
            elif name.lower().endswith(SUFFIXES) and stat.S_ISREG((status := entry.stat()).st_mode):
                listing.stamps[path] = _stamp(status)
            else:
                listing.skipped[path] = _OTHER_KIND
        except OSError as error:
            listing.skipped[path or "."] = _cannot_be_read(error)
    return listing


def _is_document(target: str, folder: str) -> bool:
    """Whether a link's target is a document in `folder`. A link named notes.md must not get `.env` indexed."""
    name = os.path.basename(target).lower()
    return target.startswith(folder) and name.endswith(SUFFIXES) and not name.startswith(".")


def _walk(top: str, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, os.DirEntry[str] | OSError]]:
    """Yields each file by its path from `top`, and an error for each folder that cannot be listed."""
    pending = [""]
    while pending:
        folder = pending.pop()
        try:
            entries = list(os.scandir(os.path.join(top, folder)))
        except OSError as error:
            yield folder, error
            continue
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            name = folder + entry.name + "/" * is_folder
            if entry.name.startswith(".") or not is_wanted(name):
                continue
            if is_folder:
                pending.append(name)
            else:
                yield name, entry


def _filter(folder: Folder) -> Callable[[str], bool]:
    """Returns a test of whether a path is to be indexed. A folder's path ends with a slash."""
    if not (folder.glob or folder.exclude):
        return lambda name: True
    from pathspec import GitIgnoreSpec

    included, excluded = GitIgnoreSpec.from_lines([f"/{folder.glob or '*'}"]), GitIgnoreSpec.from_lines(folder.exclude)
    return lambda name: (name.endswith("/") or included.match_file(name)) and not excluded.match_file(name)


def _stamp(status: os.stat_result) -> str:
    # The change time catches tools that put the modification time back, such as `cp -p` and rsync.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def read_document(known: Document, root: str, secrets: Secrets) -> Document:
    """Reads a file whose stamp has changed. `known` has the new stamp, and what the index has of the old content."""
    path, failed = Path(os.path.normpath(Path(root, known.path))), Document(known.owner, known.path, known.stamp)
    limit = MAX_BYTES if path.suffix.lower() == ".pdf" else MAX_TEXT_BYTES
    try:
        if path.stat().st_size > limit:
            return failed._replace(problem=f"is over the limit of {limit // 10**6} MB. Split it")
        data = path.read_bytes()
        if (checksum := hashlib.sha256(data).hexdigest()) == known.checksum:
            return known._replace(passages=None)
        sections = read_sections(data, path.suffix.lower())
    except DocumentError as error:
        return failed._replace(problem=str(error))
    except (OSError, SetupError) as error:
        # The cause is not in the file, as with a missing extra. With no stamp, it is tried again next time.
        return failed._replace(stamp="", problem=_cannot_be_read(error))
    redacted = [Section(secrets.redact(text), secrets.redact(heading), page) for text, heading, page in sections]
    passages = list(passages_of(redacted))
    return Document(known.owner, known.path, known.stamp, checksum, "" if passages else "has no text", passages)


def _cannot_be_read(error: Exception) -> str:
    return f"cannot be read: {getattr(error, 'strerror', None) or str(error).rstrip('.')}"
