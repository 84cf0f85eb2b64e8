"""The format of a recording, and reading one."""

from __future__ import annotations

import dataclasses
import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from mas_runtime.compiler.files import absolute, is_file
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.request import Request
from mas_runtime.core.bundled import LIBRARY
from mas_runtime.core.effects import Effect, EffectKind
from mas_runtime.core.errors import ManifestError
from mas_runtime.core.messages import Json, digest
from mas_runtime.core.problems import Place, Problem
from mas_runtime.core.text import decode
from mas_runtime.core.tools import ToolSpec
from mas_runtime.spec.plan import Plan

RECORDING_FORMAT = 2
"""Format 1 is the first release's. Format 2 adds each turn's `user` and `layout`, and the bundled prompts' text."""
SESSION_FIELDS = (
    *("turns", "summary", "folded", "pools", "member_memories"),
    *("always_approved", "writes_in_doubt", "revealed_tools", "caller_instructions"),
    "long_results",
    *("untrusted", "pool_marks", "unchecked"),
)
_OUTCOME_FIELDS = {
    "llm": ("message", "tokens", "cost_usd"),
    "tool": ("status", "content"),
    "list_tools": ("tools",),
    "ask": ("decision",),
    "recall": ("memories",),
    "provide": ("text",),
    "remember": (),
}


@dataclass(slots=True)
class Step:
    """One recorded effect. `ending` has its `outcome` or `error`, or says that it was `suspended` or `cut_short`."""

    place: Place
    agent: str
    kind: EffectKind
    request: Json
    ending: Json


@dataclass(slots=True)
class RecordedTurn:
    place: Place
    start: Json
    steps: dict[str, list[Step]] = field(default_factory=lambda: defaultdict(list))
    """By effect id. A request that was too long is sent again under the same id."""
    steering: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    order: list[str] = field(default_factory=list)
    """The ids of the steps as they finished, if that may have mattered."""
    status: str = ""
    answer: str = ""


@dataclass(slots=True)
class Recording:
    path: Path
    request: Request
    format: int
    prompts: dict[str, str] = field(default_factory=dict)
    """The text that each bundled prompt had when this was recorded."""
    tools: dict[str, list[ToolSpec]] = field(default_factory=lambda: defaultdict(list))
    turns: list[RecordedTurn] = field(default_factory=list)
    notes: Json = field(default_factory=dict)
    """What `mas-ctl test` keeps with a case's recording. A replay does not read it."""


def bundled_prompts(plan: Plan, key: str) -> dict[str, str]:
    """Those prompts of an agent that come with mas-ctl, as opposed to the ones that the user's files override."""
    prompts = plan.agents[key].prompts.items()
    return {name: text for name, text in prompts if Path(plan.origin(key, "prompt", name).file).is_relative_to(LIBRARY)}


def comparable(effect: Effect, plan: Plan) -> Json:
    """The parts of an effect's request that must be unchanged for its recorded outcome to apply."""
    request = effect.request
    if effect.kind == "llm":
        named = {"tools": [offer["function"]["name"] for offer in request["tools"]]}
        return {key: request[key] for key in ("model", "params", "tool_calling", "messages")} | named
    if effect.kind == "recall" and (memory := plan.agents[effect.agent].memory):
        return request | {"seeds": digest([dataclasses.asdict(seed) for seed in memory.seeds])[:12]}
    keys = {"tool": ("name", "arguments"), "ask": ("about", "rule", "tool", "args"), "provide": ("provider", "query")}
    return {key: request[key] for key in keys.get(effect.kind, ()) if key in request}


def as_ranges(numbers: list[int]) -> str:
    """`1,4-6` for 1, 4, 5 and 6."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][-1] + 1:
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    return ",".join("-".join(map(str, run)) for run in runs)


def looks_like_a_recording(path: Path) -> bool:
    """Checks only the first line, so that a huge file that was named by mistake is not read."""
    with path.open("rb") as file:
        start = file.read(4096).replace(b"\0", b"")
    return bool(re.match(rb'\W*\{(?=.*"manifest":).*"recording":\s*\d', start))


def read_recording(path: Path, remedy: str = "Record it again with chat --record.") -> Recording:
    """Raises ManifestError if the file is missing, of a newer format, or damaged, for which `remedy` is the advice."""
    place = Place(str(path), 1, 1)
    try:
        if path.stat().st_size and not looks_like_a_recording(path):
            raise _refusal(place, "this is not a recording", remedy)
        text = decode(path.read_bytes(), str(path))
    except OSError as error:
        raise _refusal(Place(str(path)), f"cannot read this recording ({error.strerror})", "Check its path.") from None
    reader = None
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        place = Place(str(path), number, 1)
        try:
            record = json.loads(line)
            reader = reader.add(record, place) if reader else _RecordingParser(_from_header(path, record, place))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            cause = "this line is damaged" if reader else "this is not a recording"
            raise _refusal(place, cause, remedy) from None
    if reader is None or not reader.recording.turns or not all(turn.status for turn in reader.recording.turns):
        raise _refusal(place, "the recording is empty or cut off", remedy)
    return reader.recording


def _refusal(place: Place, cause: str, remedy: str) -> ManifestError:
    return ManifestError([Problem(place, cause, remedy)])


def _from_header(path: Path, header: Json, place: Place) -> Recording:
    if header["recording"] > RECORDING_FORMAT:
        cause = f"this recording has format {header['recording']}, and this mas-ctl reads up to {RECORDING_FORMAT}"
        raise _refusal(place, cause, "Upgrade mas-ctl.")
    manifest = absolute(header["manifest"], path.parent)
    if not is_file(manifest):
        raise _refusal(place, f"its manifest {header['manifest']} is not there", "Correct the path in this line.")
    request = Request(
        manifest,
        overlays=[Node(str(each), place) for each in header.get("overlays", ())],
        flavour=Node(str(header["flavour"]), place) if "flavour" in header else None,
        infra_refs=[Node(str(each), place) for each in header.get("infra_refs", ())],
        context=[(key, value) for key, value in header.get("context", ())],
        **{name: header[name] for name in ("tools", "skills", "memory", "pattern", "model") if name in header},
    )
    return Recording(path, request, header["recording"])


class _RecordingParser:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self._messages: dict[int, Json] = {}
        self._results: dict[str, str] = {}

    def add(self, record: Json, place: Place) -> _RecordingParser:
        turns = self.recording.turns
        if "step" in record:
            turns[-1].steps[record["step"]].append(self._step(record, place))
        elif "message" in record:
            number = record.pop("message")
            if "result_of" in record:
                record["content"] = self._results[record.pop("result_of")]
            self._messages[number] = {"role": record["role"], "content": record["content"], **record}
        elif "tool" in record:
            _require(record["tool"], ("name", "description", "parameters", "effect", "aliases"))
            self.recording.tools[record["agent"]].append(record["tool"])
        elif "prompt" in record:
            self.recording.prompts[record["prompt"]] = record["text"] + ""  # Raises TypeError unless it is text.
        elif "turn" in record:
            turns.append(RecordedTurn(place, record | {"query": record["query"] + ""}))
        elif "steer" in record:
            turns[-1].steering[record["steer"]].append(record["text"])
        else:
            turns[-1].status, turns[-1].answer = record["status"], record["answer"]
            turns[-1].order = [str(each) for each in record.get("order", ())]
            self.recording.notes = dict(record.get("notes", ()))
        return self

    def _step(self, record: Json, place: Place) -> Step:
        [kind] = [each for each in get_args(EffectKind) if each in record]
        request, outcome = dict(record[kind]), record.get("outcome")
        if outcome is not None:
            _require(outcome, _OUTCOME_FIELDS[kind])
        if kind == "llm":
            _require(request, ("model", "params", "tool_calling", "tools"))
            spans = [[int(end) for end in span.split("-")] for span in request["messages"].split(",") if span]
            request["messages"] = [self._messages[number] for span in spans for number in range(span[0], span[-1] + 1)]
            if outcome:
                outcome["message"] = self._messages[outcome["message"]]
        elif kind == "tool" and outcome:
            self._results[record["step"]] = outcome["content"]
        return Step(place, record["agent"], kind, request, record)


def _require(record: Json, keys: tuple[str, ...]) -> None:
    if missing := [key for key in keys if key not in record]:
        raise KeyError(missing)
