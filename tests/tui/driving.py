"""The real screen over a real runtime, at 80 by 24, under Textual's pilot."""

import asyncio
import contextlib
import time
from pathlib import Path

from mas_ctl.chat.reloading import Reloader
from mas_ctl.tui.app import Tui
from mas_ctl.tui.approval import ApprovalDialog
from mas_ctl.tui.controller import TuiController
from mas_ctl.tui.terminal import CapturedOutput
from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.request import Request
from mas_runtime.runtime.runtime import Runtime


class User:
    def __init__(self, pilot):
        self.pilot, self.app, self.press = pilot, pilot.app, pilot.press

    def screen(self):
        """The characters that are drawn."""
        with self.app._context():
            return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert self.app.failure is None, repr(self.app.failure)
            assert time.monotonic() < deadline, self.screen()
            await asyncio.sleep(0.1)

    async def sees(self, *texts):
        await self.until(lambda: (screen := self.screen()) and all(text in screen for text in texts))
        return self.screen()

    async def says(self, text):
        self.app.prompt.insert(text)
        await self.press("enter")

    async def is_asked(self):
        await self.until(lambda: isinstance(self.app.screen, ApprovalDialog) and self.app.screen.accepts_keys_since)


@contextlib.asynccontextmanager
async def tui(*, session=None, user=None, overlays=(), size=(80, 24), attachments=(), **options):
    request = Request(Path("agent.yaml"), overlays)
    compiled = compile_manifest(request)
    output = CapturedOutput(compiled.secrets().redact)
    output.on_screen = True
    async with (
        contextlib.aclosing(Runtime(compiled.plan, warn=output.warn)) as runtime,
        contextlib.AsyncExitStack() as closing,
    ):
        reloader = Reloader(request, compiled, closing, is_recording=False)
        controller = TuiController(runtime, {"streaming": True, "user": user}, list(attachments), reloader)
        await controller.open(session)
        app = Tui(controller, output, **options)
        async with contextlib.aclosing(controller), app.run_test(size=size) as pilot:
            yield User(pilot)
        if app.failure:
            raise app.failure
