"""A watchdog script that kills an MCP server's process group when the runtime exits, even by SIGKILL.

It reads the group's id from stdin, then waits for stdin to close. It imports nothing of ours, so that it starts in a
few milliseconds.
"""

import contextlib
import os
import select
import signal
import sys
import time

_GRACE_S = 2.0


def _reap(parent: int) -> None:
    if not (group := int(os.read(0, 32) or 0)):
        return
    # A forked copy of the runtime can hold the pipe open after the runtime itself has gone.
    while not select.select([0], [], [], 1)[0] and os.getppid() == parent:
        pass
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGTERM)
        deadline = time.monotonic() + _GRACE_S
        while time.monotonic() < deadline:
            os.killpg(group, 0)
            time.sleep(0.01)
        os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    _reap(int(sys.argv[1]))
