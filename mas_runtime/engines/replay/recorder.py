"""Writes a recording: JSON lines with no times in them, each message once, and steps in a fixed order."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from mas_runtime.compiler.compilation import folder_of
from mas_runtime.compiler.files import absolute
from mas_runtime.compiler.libraries import git_library_around
from mas_runtime.compiler.planning import Compiled
from mas_runtime.compiler.request import Reference, Request, as_node
from mas_runtime.core.bundled import BUNDLED
from mas_runtime.core.effects import CancelledAfterWrite, Effect, Executor, Suspension, path_order
from mas_runtime.core.errors import MasError, SetupError
from mas_runtime.core.event_json import as_line
from mas_runtime.core.events import Event
from mas_runtime.core.files import replace_file
from mas_runtime.core.messages import Json, digest
from mas_runtime.core.problems import display_path
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.xdg import user_folder
from mas_runtime.engines.engine import state_field
from mas_runtime.engines.replay.recording import (
    RECORDING_FORMAT,
    SESSION_FIELDS,
    as_ranges,
    bundled_prompts,
    comparable,
    looks_like_a_recording,
)
from mas_runtime.kernel.session import SessionState
from mas_runtime.kernel.turn import LoadedPlan


class Recorder:
    """Records the turns of one conversation. By default it rewrites the file after each turn."""

    def __init__(
        self, path: Path, request: Request, compiled: Compiled, secrets: Secrets, *, saves_each_turn: bool = True
    ) -> None:
        self._path, self._secrets, self._saves_each_turn = path.absolute(), secrets, saves_each_turn
        if saves_each_turn:
            _check_target(self._path)
        self._lines = [_header(self._path.parent, request, compiled)]
        self._numbers: dict[str, int] = {}
        self._results: dict[str, str] = {}
        self._turns_so_far = 0

    @contextlib.contextmanager
    def turn(self, executor: Executor, program: LoadedPlan, state: SessionState) -> Iterator[Executor]:
        """Wraps `executor` for the length of one turn, and then saves what passed through it."""
        log, recorded = state.latest, _RecordingExecutor(executor)
        assert log is not None
        if len(self._lines) == 1:
            self._lines += [{"tool": spec, "agent": key} for key, own in program.toolsets.items() for spec in own.specs]
            prompts = dict(pair for key in program.plan.agents for pair in bundled_prompts(program.plan, key).items())
            self._lines += [{"prompt": name, "text": text} for name, text in prompts.items()]
        start: Json = {
            key: value for key, value in log.start.items() if key in ("turn", "query", "user", "attachments", "layout")
        }
        if len(state.turns) != self._turns_so_far or log.start.keys() & {"history", "pools", "member_memories"}:
            known = {name: getattr(state, state_field(name)) for name in SESSION_FIELDS}
            known["long_results"] = [each | {"text": ""} for each in state.long_results]
            start["earlier"] = json.loads(json.dumps(known, default=sorted))
        try:
            yield recorded
        finally:
            self._turns_so_far = len(state.turns) + 1
            self._lines.append(start)
            self._lines += [
                {"steer": each["id"], "text": each["text"]} for each in log.events if each["event"] == "steer"
            ]
            for effect, ending in sorted(recorded.steps, key=lambda step: path_order(step[0].id)):
                self._add_step(program, effect, ending)
            end = {"end": start["turn"], "status": log.status, "answer": log.answer}
            timed = recorded.overlapped and any(map(_affects_other_branches, log.events))
            self._lines.append(end | {"order": recorded.finished} if timed else end)
            if self._saves_each_turn:
                self.save()

    def save(self, notes: Json | None = None) -> None:
        """Writes the file. `notes` go into its last line, and come back as `Recording.notes`."""
        records = [*self._lines[:-1], self._lines[-1] | {"notes": notes}] if notes else self._lines
        lines = (json.dumps(self._secrets.redact(line), ensure_ascii=False) for line in records)
        replace_file(self._path, b"".join(map(as_line, lines)))

    def _add_step(self, program: LoadedPlan, effect: Effect, ending: Json) -> None:
        if effect.kind == "list_tools" and ending == {"outcome": {}}:  # Nothing changed, as is usual.
            return
        request = comparable(effect, program.plan)
        left_out = ("redo", "cached", "continuation")
        outcome = {key: value for key, value in ending.get("outcome", {}).items() if key not in left_out}
        if effect.kind == "llm":
            request["messages"] = as_ranges([self._number(message) for message in request["messages"]])
            if outcome:
                outcome["message"] = self._number(outcome["message"])
        elif effect.kind == "tool" and outcome:
            self._results[outcome["content"]] = effect.id
            if "uncut" in outcome:  # Whatever the model read of it is in the steps of `read_result`.
                outcome["uncut"] = outcome["uncut"] | {"text": ""}
        ending = ending | {"outcome": outcome} if outcome else ending
        self._lines.append({"step": effect.id, "agent": effect.agent, effect.kind: request, **ending})

    def _number(self, message: Json) -> int:
        """The message's number. The first time it is seen, a line is added for it."""
        key = digest(message)
        if key not in self._numbers:
            self._numbers[key] = len(self._numbers) + 1
            if (
                message["role"] == "tool"
                and isinstance(message["content"], str)
                and message["content"] in self._results
            ):
                step = self._results[message["content"]]
                message = {name: value for name, value in message.items() if name != "content"} | {"result_of": step}
            self._lines.append({"message": self._numbers[key], **message})
        return self._numbers[key]


class _RecordingExecutor:
    def __init__(self, inner: Executor) -> None:
        self._inner, self.now = inner, inner.now
        self.steps: list[tuple[Effect, Json]] = []
        self.finished: list[str] = []
        self.overlapped = False

    async def execute(self, effect: Effect) -> Json:
        ending: Json = {}
        self.overlapped |= len(self.steps) > len(self.finished)
        self.steps.append((effect, ending))
        try:
            ending["outcome"] = outcome = await self._inner.execute(effect)
        except MasError as error:
            ending["error"] = {"type": type(error).__name__, "message": str(error)}
            raise
        except Suspension:
            ending["suspended"] = True
            raise
        except asyncio.CancelledError as stop:
            ending["cut_short"] = True
            if isinstance(stop, CancelledAfterWrite):
                ending["outcome"] = stop.result
            raise
        finally:
            self.finished.append(effect.id)
        return outcome


def _affects_other_branches(event: Event) -> bool:
    """Whether the event makes the order of parallel branches matter, so that replay must keep that order."""
    kinds = ("steer", "member_memory", "governance_decision", "tools_changed")
    return event["event"] in kinds or any(key in event for key in ("pool", "reveals", "uncut"))


def _check_target(path: Path) -> None:
    if path.is_dir():
        raise SetupError(f"{display_path(path)} is a folder. Give --record the name of a file, such as one in it.")
    if path.is_file() and path.stat().st_size and not looks_like_a_recording(path):
        raise SetupError(f"{display_path(path)} exists and is not a recording. Give --record another name.")
    existing = next(folder for folder in path.parents if folder.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise SetupError(f"cannot write a recording in {display_path(existing)}. Give --record another place.")


def _header(folder: Path, request: Request, compiled: Compiled) -> Json:
    def relative(path: str | os.PathLike[str]) -> str:
        return Path(os.path.relpath(path, folder)).as_posix()

    def file_or_name(reference: Reference) -> str:
        node = as_node(reference, "")  # In a stack, it is relative to config.yaml.
        return relative(path) if os.path.isfile(path := absolute(node.text, folder_of(node))) else node.text

    def overlay(reference: Reference, path: Path) -> str:
        if git_library_around(path):  # Its path is in this machine's cache.
            return file_or_name(reference)
        return path.stem if path.parent in found_by_name else relative(path)

    found_by_name = (BUNDLED / "overlays", user_folder("config") / "overlays")
    plan = compiled.plan
    options: Json = {
        "overlays": list(map(overlay, request.overlays, compiled.overlays)),
        "flavour": request.flavour and file_or_name(request.flavour),
        # URLs are left out: replay calls no model, and an address may be private.
        "infra_refs": [file_or_name(each) for each in request.infra_refs if "://" not in as_node(each, "").text],
        **{name: getattr(request, name) for name in ("tools", "skills", "memory", "pattern", "model", "context")},
    }
    given = {name: value for name, value in options.items() if value}
    return {"recording": RECORDING_FORMAT, "manifest": relative(plan.path(plan.manifest)), **given}
