"""The list of cases, and running a command under their caps."""

import contextlib
import functools
import os
import resource
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from tests.server.served import Served

MEMORY, CPU_S, WALL_S = 1_000_000_000, 15, 180
# What starting a command on a busy machine may add to a wait.
_SLACK_S = 14


class Case(NamedTuple):
    name: str
    area: str
    run: Callable
    waits: float
    cpu: int


CASES, USAGE, CURRENT = [], [], None


def case(function=None, *, waits=0, cpu=CPU_S):
    """`waits` is the time that it spends waiting for a limit to pass, and `cpu` its cap for each command."""
    if function is None:
        return functools.partial(case, waits=waits, cpu=cpu)
    CASES.append(Case(function.__name__, function.__module__.rpartition(".")[2], function, waits, cpu))
    return function


def cap():
    # Not the address space, of which threads and libraries reserve gigabytes that they never use.
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    resource.setrlimit(resource.RLIMIT_CPU, (CURRENT.cpu, CURRENT.cpu + 1))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def patience():
    return WALL_S * CURRENT.cpu / CPU_S + CURRENT.waits


def reap(pid):
    """Its exit code."""
    watchdog = threading.Timer(patience(), os.kill, (pid, signal.SIGKILL))
    watchdog.start()
    _, status, usage = os.wait4(pid, 0)
    watchdog.cancel()
    USAGE.append(usage)
    return os.waitstatus_to_exitcode(status)


@contextlib.contextmanager
def running(p, arguments, code=0, words="", **options):
    """After the block, the command must end with `code` and say `words`. All that it said is then in `.said`."""
    with tempfile.TemporaryFile() as output:
        yield (child := p.start(*arguments, stdout=output, stderr=output, preexec_fn=cap, **options))
        child.returncode = reap(child.pid)
        output.seek(0)
        said = child.said = output.read().decode(errors="replace")
    is_clean = "Traceback" not in said and "This is a bug" not in said
    assert child.returncode == code and words in said and is_clean, f"exit {child.returncode}: {said[-300:]}"


def expect(p, arguments, code=0, words="", **options):
    with running(p, arguments, code, words, **options) as child:
        pass
    return child.said


@contextlib.contextmanager
def serving(p, *arguments):
    """A server, which must still stop in good order after the block."""
    yield (served := Served(p, *arguments, preexec_fn=cap))
    os.kill(served.child.pid, signal.SIGTERM)
    served.child.returncode = reap(served.child.pid)
    assert served.child.returncode == 0, f"exit {served.child.returncode}: {served.stderr()[-300:]}"


@contextlib.contextmanager
def lasting(seconds):
    began = time.monotonic()
    yield
    assert seconds <= (took := time.monotonic() - began) < seconds + _SLACK_S, f"took {took:.0f} s, not {seconds}"
