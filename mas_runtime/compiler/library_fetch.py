"""Fetches a git library into the cache. Nothing is checked out, so none of the library's code runs."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from pathlib import Path

from mas_runtime.compiler.git_objects import Git
from mas_runtime.compiler.library_cache import write_index
from mas_runtime.compiler.lock import COMMIT
from mas_runtime.core.display import one_line
from mas_runtime.core.errors import SetupError
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.xdg import library_cache

# In a git hook these point at the user's own repository.
_OF_ANOTHER_REPOSITORY = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|\w*OBJECT_DIRECTOR\w+)")
_FETCH = (
    *("-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=30", "-c", "gc.auto=0", "-c", "maintenance.auto=false"),
    *("fetch", "--quiet", "--no-tags", "--no-recurse-submodules"),
)


def fetch(url: str, shown_url: str, rev: str) -> str:
    """Puts the commit that `rev` names in the cache, and returns its id. Raises SetupError."""
    env = {name: value for name, value in os.environ.items() if not _OF_ANOTHER_REPOSITORY.fullmatch(name)}
    # Other transports, such as `ext::`, run a command that the URL names.
    env = {"GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"} | env | {"GIT_TERMINAL_PROMPT": "0"}
    try:
        library_cache().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".fetch-", dir=library_cache()) as scratch:
            git = Git(Path(scratch, "objects.git"), env | {"GIT_DIR": "."})
            git.folder.mkdir()
            git.run("init", "--quiet", "--bare", "--template=")
            commit = _fetch_commit(git, url, shown_url, rev)
            if not (library_cache() / commit).exists():
                _store(git, commit, Path(scratch, "files"))
            return commit
    except OSError as error:
        remedy = "Set XDG_CACHE_HOME to a folder that you can write."
        raise SetupError(f"cannot write the cache in {library_cache()}: {error.strerror}. {remedy}") from None


def _fetch_commit(git: Git, url: str, shown_url: str, rev: str) -> str:
    if git.run(*_FETCH, "--depth=1", "--", url, f"{rev}:refs/wanted").returncode == 0:
        commit = git.commit_named("refs/wanted")
    else:
        # An abbreviated commit can only be found in the whole history, and some servers give nothing less.
        whole = git.run(*_FETCH, "--", url, "refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*")
        if whole.returncode:
            said = Secrets([os.environ, {"url": url}]).redact(whole.stderr.decode(errors="replace"))
            said = one_line(re.sub(r"(?<=://)[^/\s]*@", "", said.partition("\n\n")[0]), 300)
            raise SetupError(f"cannot reach {shown_url}. Check the URL, the network and git's access. git says: {said}")
        commit = git.commit_named(rev)
    if not commit or (COMMIT.fullmatch(rev) and commit != rev):
        raise SetupError(f"{shown_url} has no tag, branch or commit '{rev}'. Correct `rev`, and run `mas-ctl lock`.")
    return commit


def _store(git: Git, commit: str, target: Path) -> None:
    target.mkdir()
    # Links come last, so that nothing is ever written through one.
    links = git.write_files(git.entries(commit), target)
    links = {path: destination for path, destination in links.items() if not os.path.lexists(target / path)}
    for path, destination in links.items():
        (target / path).symlink_to(destination)
    # The commit does not pin what lies outside the library.
    top = os.path.realpath(target)
    for path in [path for path in links if not Path(os.path.realpath(target / path)).is_relative_to(top)]:
        (target / path).unlink()
    write_index(target)
    with contextlib.suppress(OSError):  # Another process has stored the same commit meanwhile.
        target.rename(library_cache() / commit)
