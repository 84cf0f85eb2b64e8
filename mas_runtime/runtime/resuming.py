"""The former name of `Runtime.for_stored_turn`."""

import contextlib

from mas_runtime.runtime.runtime import Runtime
from mas_runtime.sessions.stored import StoredSession


def runtime_to_resume(stored: StoredSession, current: Runtime) -> contextlib.AbstractAsyncContextManager[Runtime]:
    return current.for_stored_turn(stored)
