"""The Textual app: its layout, key bindings and slash commands."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.content import Content
from textual.widgets import Footer, Static, Tree

from mas_ctl.chat import event_text
from mas_ctl.chat.keyboard import COMMAND, TO_LEAVE
from mas_ctl.tui.approval import ApprovalDialog
from mas_ctl.tui.controller import TuiController
from mas_ctl.tui.output_pane import OutputPane
from mas_ctl.tui.pages import ManifestPage, ModalPage, SessionsPage, help_page
from mas_ctl.tui.prompt import PromptInput
from mas_ctl.tui.question import QuestionDialog
from mas_ctl.tui.status import StatusLine
from mas_ctl.tui.step_tree import StepData, StepTree
from mas_ctl.tui.terminal import CapturedOutput
from mas_ctl.tui.text import as_json, line, plain
from mas_ctl.tui.transcript import TRUNCATED_NOTICE, CallEntry, Transcript
from mas_runtime import MasError, Result, SetupError
from mas_runtime.compiler.explanation import explain
from mas_runtime.core.effects import Answer, Question
from mas_runtime.core.events import Event

_COMMANDS = ("help", "steps", "sessions", "manifest", "output", "calls", "new", "resume", "reset", "quit")
_EVENTS_TO_SHOW = 400
_FRAME_S = 0.05


class Tui(App[None]):
    """Shows the controller's conversation.

    `queries` are asked in order at the start. `opened` is called once Textual has taken over the terminal.
    """

    CSS_PATH = "tui.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "PromptInput, Input, VerticalScroll"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (70, "-usual"), (110, "-wide")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("f1", "help", "Help"),
        Binding("f2", "steps", "Steps"),
        Binding("f3", "sessions", "Sessions"),
        Binding("f4", "manifest", "Manifest"),
        Binding("f5", "output", "Output"),
        Binding("escape", "escape", "Cancel"),
        Binding("ctrl+q", "quit", "Quit", priority=True, key_display="ctrl+q"),
        Binding("ctrl+c", "interrupt", show=False, priority=True),
        Binding("ctrl+n", "new", show=False),
        Binding("ctrl+r", "resume", show=False),
        Binding("ctrl+o", "calls", show=False),
        Binding("pageup", "page(-1)", show=False, priority=True),
        Binding("pagedown", "page(1)", show=False, priority=True),
    ]

    def __init__(
        self,
        controller: TuiController,
        output: CapturedOutput,
        *,
        queries: Sequence[str] = (),
        verbose: bool = False,
        trace: bool = False,
        opened: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__()
        self.controller, self._output = controller, output
        self._queries, self._verbose, self._trace, self._opened = deque(queries), verbose, trace, opened
        self.failure: Exception | None = None
        self._busy = False
        self._deferred: list[Callable[[], object]] = []
        self._dialog: ApprovalDialog | None = None
        plan = controller.runtime.plan
        self._agent = plan.agents[plan.entry]
        self.transcript = Transcript(
            names_agents=len(plan.agents) > 1, answers_in_json=self._agent.output_schema is not None
        )
        self.steps, self.status, self.prompt = StepTree(), StatusLine(), PromptInput()
        self._title, self._pane = Static(id="title"), OutputPane(is_open=verbose or trace)

    def compose(self) -> ComposeResult:
        yield self._title
        with Horizontal(id="main"):
            yield self.transcript
            yield self.steps
        yield self._pane
        yield self.status
        yield self.prompt
        yield Footer(compact=True)

    def on_mount(self) -> None:
        self._opened()
        # On Python 3.12, Textual starts tasks eagerly. A turn must be scheduled here as it is everywhere else.
        asyncio.get_running_loop().set_task_factory(None)
        self.controller.watch, self.controller.approve = self._on_runtime_event, self._approve
        self.controller.on_reload = partial(self._defer, self._show_reload)
        self.set_interval(0.2, self._show_output)
        self._show_session()
        self._show_output()
        self._set_busy(False)
        if self._queries:
            self._ask(self._queries.popleft())

    def _handle_exception(self, error: Exception) -> None:
        """Stores the error and exits. Textual would print a traceback with every local variable, including API keys."""
        self.failure = self.failure or error
        self.exit()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action in ("quit", "interrupt", "focus_next", "focus_previous") or len(self.screen_stack) == 1

    def on_key(self, event: events.Key) -> None:
        if event.character and event.character.strip() and event.is_printable and len(self.screen_stack) == 1:
            self.set_focus(self.prompt)
            self.prompt.insert(event.character)

    async def on_prompt_input_sent(self, message: PromptInput.Sent) -> None:
        text = "/quit" if message.text.lower() in TO_LEAVE else message.text
        command = COMMAND.match(text)
        rest = text[command.end() :].strip() if command else text
        if command is None and not self._busy:
            self._ask(text)
        elif command is None or (command[1] == "steer" and rest):
            self._steer(rest)
        elif command[1] in _COMMANDS and not rest:
            await self.run_action(command[1])
        else:
            self.transcript.note("That is not a command. /help lists them.", "warning")
            self.prompt.restore_text(text)

    def on_tree_node_selected(self, event: Tree.NodeSelected[StepData]) -> None:
        if (step := event.node.data) and step.events:
            texts = [as_json(each, 2) for each in step.events]
            if step.events[0]["event"] == "llm_call_start":
                texts += ["\nThe request:", self.controller.request_text(step.events[0]["id"])]
            self.push_screen(ModalPage(step.title, plain("\n".join(texts))))

    def action_help(self) -> None:
        self.push_screen(help_page())

    def action_manifest(self) -> None:
        self.push_screen(ManifestPage(explain(self.controller.reloader.compiled)))

    def action_steps(self) -> None:
        self.steps.display = not self.steps.display

    def action_output(self) -> None:
        self._pane.toggle_class("open")

    def action_calls(self) -> None:
        self.transcript.toggle_all_calls()

    def action_latest_call(self) -> None:
        self.set_focus(next(reversed(self.transcript.query(CallEntry)), self.prompt))

    def action_latest_step(self) -> None:
        self.steps.display, self.steps.cursor_line = True, self.steps.last_line
        self.steps.focus()

    def action_page(self, way: int) -> None:
        view = self.focused if self.focused in (self.steps, self._pane.log_view) and self.focused else self.transcript
        (view.scroll_page_down if way > 0 else view.scroll_page_up)(animate=False)

    def action_escape(self) -> None:
        if self.focused is not self.prompt:
            self.prompt.focus()
        else:
            self._cancel()

    def action_interrupt(self) -> None:
        if selected := self.screen.get_selected_text() or self.prompt.selected_text:
            self.copy_to_clipboard(selected)
            self.clear_selection()
        elif self._busy:
            self._cancel()
        elif isinstance(self.screen, ModalPage):
            self.screen.dismiss(None)
        elif self.prompt.text:
            self.prompt.clear()
        else:
            self.notify("Ctrl-Q leaves.", timeout=2)

    async def action_quit(self) -> None:
        self._queries.clear()
        if self._dialog and self.controller.turn:
            # Suspend the turn instead of cancelling it, so that `resume` can ask the question again.
            self.controller.approve = None
            self._dialog.settle(None)
            await asyncio.wait([self.controller.turn], timeout=1)
        self.exit()

    async def action_sessions(self) -> None:
        if self._when_idle(lambda: self.controller.refuse_while_recording("open another")):
            overviews, problems = await self.controller.other_sessions()
            for problem in problems:
                self.transcript.note(problem, "warning")
            self.push_screen(SessionsPage(overviews), self._on_session_chosen)

    async def action_new(self) -> None:
        if self._when_idle(lambda: self.controller.refuse_while_recording("start another")):
            await self._open(None)

    def action_reset(self) -> None:
        self._when_idle(self.controller.conversation.reset)

    def action_resume(self) -> None:
        def resume() -> None:
            if not self.controller.unfinished:
                raise SetupError("there is no unfinished turn to resume.")
            self._follow(self.controller.resume(), "")

        self._when_idle(resume)

    def _when_idle(self, act: Callable[[], None]) -> bool:
        """Runs `act` if no turn is running. Otherwise, or if it raises MasError, shows why and returns False."""
        try:
            if self._busy:
                raise SetupError("a turn is running. Wait for it, or cancel it with Esc.")
            act()
        except MasError as error:
            self.transcript.note(f"Not now: {error}", "warning")
            return False
        return True

    async def _on_session_chosen(self, name: str | None) -> None:
        if name is not None:
            await self._open(name)

    async def _open(self, name: str | None) -> None:
        try:
            await self.controller.open(name)
            self._show_session()
        except MasError as error:
            self.transcript.note(f"error: {error}", "error")

    def _show_reload(self, notice: str) -> None:
        self.transcript.note(notice, "warning")
        self._show_agent()

    def _show_agent(self) -> None:
        plan = self.controller.runtime.plan
        self._agent = plan.agents[plan.entry]
        self.transcript.names_agents = len(plan.agents) > 1
        self.transcript.answers_in_json = self._agent.output_schema is not None
        model = "" if self._agent.is_team else self._agent.endpoint.wire_name(self._agent.models["main"].name)
        model = "cached replies" if self._agent.endpoint.client == "mock" else model
        about = " · ".join(filter(None, (model, plan.flavour, f"session {self.controller.conversation.name}")))
        self._title.update(Content("  ").join([line(self._agent.name, "bold"), line(about, "dim")]))

    def _show_session(self) -> None:
        """Redraws everything for the open session. Only its last turns are shown, but the totals count all."""
        history = self.controller.history()
        self._show_agent()
        self.transcript.clear()
        self.steps.clear_turns()
        self.status.reset_totals()
        starts = [at for at, event in enumerate(history) if event["event"] == "turn_start"] or [0]
        first = next((at for at in starts if len(history) - at <= _EVENTS_TO_SHOW), starts[-1])
        self.transcript.note(
            TRUNCATED_NOTICE if first > starts[0] else self._agent.description.strip() or self._agent.name
        )
        for event in history[:first]:
            self.status.show_event(event)
        for event in history[first:]:
            self._show_event(event)
        if (latest := self.controller.conversation.state.latest) and latest.status == "running":
            self._mark_interrupted()
            self.transcript.note("The last turn never finished. /resume goes on from there.", "warning")

    def _ask(self, query: str) -> None:
        self._follow(self.controller.ask(query), query)

    def _follow(self, turn: asyncio.Future[Result], query: str) -> None:
        """Shows the app as busy until the turn ends, and then reports any error."""
        self._set_busy(True)
        number = self.controller.conversation.state.turn_count

        def ended(error: BaseException | None) -> None:
            if isinstance(error, Exception) and not isinstance(error, MasError):
                raise error
            if error and not self.controller.saw_turn_end:
                self.transcript.note(f"error: {error}", "error")
            self._mark_interrupted()
            self._set_busy(False)
            never_began = query and self.controller.conversation.state.turn_count == number
            self._after_turn(None if error or turn.cancelled() else turn.result(), [query] if never_began else [])

        turn.add_done_callback(lambda _: self._defer(ended, None if turn.cancelled() else turn.exception()))

    def _after_turn(self, result: Result | None, unsent: list[str]) -> None:
        """Asks the next queued query, or puts text that never reached the agent back into the prompt."""
        if result and result.status == "ok" and self._queries:
            self._ask(self._queries.popleft())
            return
        unsent += self._queries
        self._queries.clear()
        if not (result and result.status == "suspended"):
            unsent += self.controller.conversation.steering
            self.controller.conversation.steering.clear()
        if unsent:
            self.transcript.note("Not heard, so it is back in the prompt.")
            self.prompt.restore_text(self.controller.runtime.secrets.redact("\n".join(unsent)))

    def _steer(self, text: str) -> None:
        self.controller.conversation.steer(text)
        self.status.pending_steering += 1
        if not self._busy:
            self.transcript.note("The agent will hear that before its next model call.")

    def _cancel(self) -> None:
        if self.controller.turn:
            self.controller.turn.cancel()

    def _set_busy(self, busy: bool) -> None:
        self._busy = busy
        self.status.set_running(busy)
        self.prompt.placeholder = "Type to steer. Esc cancels." if busy else "Ask something. /help lists the keys."

    def _mark_interrupted(self) -> None:
        """Stops showing work as running if the latest turn has no end, as after a kill."""
        if (latest := self.controller.conversation.state.latest) and latest.status == "running":
            self.transcript.mark_interrupted()
            self.steps.mark_interrupted()

    def _on_runtime_event(self, event: Event) -> None:
        if event["event"] != "text_delta":
            for each in event_text.lines_for(event, verbose=self._verbose, trace=self._trace):
                self._output.add(each)
        self._defer(self._show_event, event)

    def _defer(self, act: Callable[..., object], *arguments: object) -> None:
        """Queues a screen update. Updates run in order and in batches, since drawing blocks the run's event loop."""
        if not self._deferred:
            asyncio.get_running_loop().call_later(_FRAME_S, self.call_later, self._run_deferred)
        self._deferred.append(partial(act, *arguments))

    def _run_deferred(self) -> None:
        deferred, self._deferred = self._deferred, []
        for act in deferred if self.transcript.is_attached else ():
            act()

    def _show_event(self, event: Event) -> None:
        for view in (self.transcript, self.steps, self.status):
            view.show_event(event)

    def _show_output(self) -> None:
        if not self.transcript.is_attached:
            return
        while self._output.warnings:
            self.transcript.note(self._output.warnings.popleft(), "warning")
        self._pane.add([self._output.lines.popleft() for _ in range(len(self._output.lines))])

    async def _approve(self, question: Question) -> Answer | None:
        self._dialog = dialog = (QuestionDialog if question["about"] == "question" else ApprovalDialog)(question)
        self.status.asking = True
        placeholder, self.prompt.placeholder = self.prompt.placeholder, ""  # In the dialog, Esc does not cancel.
        self._defer(lambda: dialog.answer.done() or self.push_screen(dialog))
        try:
            return await dialog.answer
        finally:
            self._dialog, self.status.asking, self.prompt.placeholder = None, False, placeholder
            self._defer(self._close_dialog, dialog)

    def _close_dialog(self, dialog: ApprovalDialog) -> None:
        if self.screen is dialog:
            self.pop_screen()
