"""Prints a conversation: answers on stdout, and progress and questions on stderr."""

from __future__ import annotations

import json
import shlex
from typing import TYPE_CHECKING

from mas_ctl.chat import event_text
from mas_ctl.terminal.output import err, out, stdout
from mas_runtime import Result
from mas_runtime.core.display import one_line, question_text
from mas_runtime.core.effects import Question
from mas_runtime.core.events import RESETS_STREAMED_TEXT, Event
from mas_runtime.core.messages import Json

if TYPE_CHECKING:
    from mas_ctl.terminal.markdown import MarkdownStream

_IN_JSON = ("session", "status", "answer", "used_tools", "citations", "usage")


class Screen:
    """Prints events and results. At a terminal, answers are rendered as Markdown while they stream."""

    def __init__(self, *, as_json: bool, exchanges: bool, verbose: bool, trace: bool) -> None:
        self._as_json, self._exchanges, self._verbose, self._trace = as_json, exchanges, verbose, trace
        self.markdown: MarkdownStream | None = None
        if stdout().isatty() and not as_json:
            from mas_ctl.terminal.markdown import MarkdownStream

            self.markdown = MarkdownStream()

    def watch(self, event: Event) -> None:
        """Prints an event of the running turn, as far as the output switches ask for it."""
        if event["event"] == "text_delta":
            if self.markdown:
                self.markdown.add(event["text"])
            return
        failed = event["event"] == "turn_end" and event["status"] != "ok"
        if self.markdown and (failed or event["event"] in RESETS_STREAMED_TEXT):
            self.markdown.restart()
        elif self.markdown and event["event"] == "llm_call_end":
            self.markdown.flush()
        if event["event"] == "llm_retry" or event["event"] == "model_fallback":
            err(one_line(event_text.retry_notice(event)), style="warning")
        line = "\n".join(
            event_text.lines_for(event, exchanges=self._exchanges, verbose=self._verbose, trace=self._trace)
        )
        if line and self.markdown:
            self.markdown.print_note(line)
        elif line:
            err(line, style="dim")

    def finish(self, result: Result, error: Exception | None = None) -> None:
        """Prints a turn's result: the answer, its JSON, or the questions that it waits on."""
        if self._as_json:
            fields: Json = {name: getattr(result, name) for name in _IN_JSON}
            optional = {"output": result.output, "pending": result.pending or None, "error": error and str(error)}
            out(
                json.dumps(
                    fields | {key: value for key, value in optional.items() if value is not None}, ensure_ascii=False
                )
            )
        elif result.status == "ok" and self.markdown:
            self.markdown.finish(result.answer, as_code=result.output is not None)
        elif result.status == "ok":
            out(result.answer)
        if result.status == "ok" and not self._as_json:
            for source in result.citations:
                err(one_line(f"[{source['n']}] {source['title']} {source['url']}"), style="dim")
        if result.status == "suspended":
            err(pending_questions_text(result), style="warning")


def resume_command(session: str) -> str:
    return f"mas-ctl resume {shlex.quote(session)}"


def pending_questions_text(result: Result) -> str:
    """Lists a suspended turn's open questions, with the `resume` commands that answer each one and all at once."""
    command, text = resume_command(result.session), ["Waiting for a person."]
    for asked in result.pending:
        text.append(question_text(asked))
        if len(result.pending) > 1:
            text.append(_commands(f"{command} --only {shlex.quote(asked['id'])}", asked))
    if len(result.pending) > 1 and any(asked["about"] == "question" for asked in result.pending):
        return "\n".join(text)
    text.append("Or give them all the same answer:" if len(result.pending) > 1 else "Go on with:")
    return "\n".join([*text, *sorted({_commands(command, asked) for asked in result.pending})])


def _commands(command: str, asked: Question) -> str:
    if asked["about"] == "question":
        fields = asked.get("schema", {}).get("properties", {})
        answer = shlex.quote(json.dumps(dict.fromkeys(fields, "..."))) if len(fields) > 1 else "TEXT"
        return f"  {command} --answer {answer}\n  {command} --deny    to give no answer"
    if asked["about"] == "interrupted_write":
        return f"  {command} --retry    to run it again\n  {command} --skip     to go on without"
    return f"  {command} --approve\n  {command} --deny [--reason TEXT]"
