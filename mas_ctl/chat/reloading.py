"""Lets an interactive conversation follow edits to its manifests."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from mas_runtime import MasError
from mas_runtime.compiler.planning import Compiled, compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.core.threads import in_thread
from mas_runtime.runtime.conversation import Conversation
from mas_runtime.runtime.runtime import Runtime


class Reloader:
    """Compiles the manifests again before a turn. `closing` closes the runtimes that it opens."""

    def __init__(
        self, request: Request, compiled: Compiled, closing: contextlib.AsyncExitStack, *, is_recording: bool
    ) -> None:
        self.compiled = compiled
        self._request, self._is_recording = request, is_recording
        self._opened = closing.push_async_exit(contextlib.AsyncExitStack())

    async def refresh(self, conversation: Conversation, tell: Callable[[str], None]) -> None:
        """Switches the conversation to the edited manifests, or tells the user why it keeps the old ones."""
        old = conversation.runtime
        try:
            compiled = await in_thread(lambda: compile_manifest(self._request))
            if compiled.plan.digest == old.plan.digest:
                return
            if self._is_recording:
                tell("The manifests changed, but a recording holds one version, so the old one stays in use.")
                return
            new = Runtime(compiled.plan, warn=old.warn)
            new.sessions = old.sessions
            new.own_the_process()
            lent = new.resources.share_memories_of(old.resources)
            try:
                if new.plan.engine == "local":
                    await new.resources.program()  # A tool that does not load is an error in the edit too.
            except BaseException:
                await _close(new, keeping=lent)
                raise
        except MasError as error:
            tell(old.secrets.redact(f"{error}\nThe manifests changed and have errors, so the old ones stay in use."))
            return
        self._opened.push_async_callback(new.aclose)
        conversation.switch_to(new)
        self.compiled = compiled
        tell("\n".join([*map(str, compiled.warnings), "The manifests changed, and this turn uses the new ones."]))
        await _close(old, keeping=lent)


async def _close(runtime: Runtime, keeping: list[str]) -> None:
    """Closes a runtime, except for the memories that it shares with another."""
    for key in keeping:
        del runtime.resources.memories[key]
    await runtime.aclose()
