"""A lock ends with its holder, whatever that has forked."""

import contextlib
import subprocess
import sys

import pytest

from mas_runtime import SetupError
from mas_runtime.evals.store import RunStore
from mas_runtime.sessions.file_store import FileStore

# The child lives until its stdin is closed.
HOLDER = """
import ctypes, os, signal, sys
from pathlib import Path
from mas_runtime.sessions.file_store import FileStore
from mas_runtime.evals.store import RunStore

held = [FileStore(Path()).open("s"), RunStore(Path("out"), print)]
held[0].create({"seal": "x"})
if not (ctypes.PyDLL(None).fork if sys.argv[1] == "c" else os.fork)():
    if sys.argv[1] == "closing":
        for each in held:
            each.close()
    os.write(1, b"forked\\n")
    os.read(0, 1)
    os._exit(0)
signal.signal(signal.SIGTERM, lambda *_: [each.close() for each in held] and os._exit(0))
os.write(1, b"ready\\n")
while True:
    signal.pause()
"""


@pytest.mark.parametrize(("fork", "end"), [("python", "kill"), ("c", "terminate"), ("closing", "kill")])
def test_a_forked_child_neither_keeps_nor_frees_a_lock(p, fork, end):
    takers = [lambda: FileStore(p.root).open("s"), lambda: RunStore(p.root / "out", pytest.fail)]
    holder = p.start("-c", HOLDER, fork, program=sys.executable, stdin=subprocess.PIPE)
    assert {holder.stdout.readline(), holder.stdout.readline()} == {"forked\n", "ready\n"}
    for take in takers:
        with pytest.raises(SetupError, match="another"):
            take()
    getattr(holder, end)()
    holder.wait(30)
    with contextlib.closing(takers[0]()) as journal, contextlib.closing(takers[1]()):
        assert journal.read().header["seal"] == "x"
    holder.communicate(timeout=30)
