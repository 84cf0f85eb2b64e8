"""What fuzz.py feeds. A target may return or raise one of its `refusals`; what it asserts must hold either way."""

import contextlib
import json
import math
import runpy
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.merge import Merger
from mas_runtime.compiler.yaml_loader import parse_yaml
from mas_runtime.core.errors import ManifestError, SetupError
from mas_runtime.core.secrets import Secrets
from mas_runtime.engines.replay.recording import read_recording
from mas_runtime.llm.direct_channel import _add_events, _read_whole
from mas_runtime.llm.failures import AttemptError
from mas_runtime.llm.replies import ReplyBuilder
from mas_runtime.llm.reply_size import StreamSizeCounter
from mas_runtime.llm.request_body import encode
from mas_runtime.llm.text_protocol.parse import Action, FinalAnswer, parse
from mas_runtime.llm.text_protocol.stream import AnswerStream
from mas_runtime.llm.wire_format import WireFormat
from mas_runtime.net.sse import EventReader
from mas_runtime.patterns import parsing, rewoo_plan, text_guards, verify, vote
from mas_runtime.sessions.journal import read_journal
from mas_runtime.spec.conditions import UndecidableError, parse_condition

REPOSITORY = Path(__file__).resolve().parents[2]
_SCRATCH = tempfile.TemporaryDirectory(prefix="fuzz-files-")
_calculator = runpy.run_path(str(REPOSITORY / "library/tools/calculator.py"))["calculator"]


class Target(NamedTuple):
    run: Callable[[str], None]
    refusals: tuple[type[Exception], ...]
    samples: list[str]
    words: list[str]
    json_share: float = 0.0
    """Of the mutations, how many keep a line's JSON well formed."""
    pumped: int = 0
    """For a parser that takes less text than the others, or costs more for each character."""


class Watcher:
    streaming = True

    def __init__(self):
        self.shown = []

    def text(self, delta):
        self.shown.append(delta)

    def retrying(self, *_):
        self.shown.clear()

    def warn(self, _message):
        pass


def pieces(whole):
    size = 1 + len(whole) % 5 if len(whole) < 1000 else 9
    return [whole[at : at + size] for at in range(0, len(whole), size)]


def storable(value):
    """It can be journalled, redacted and sent back to a model."""
    encode({"value": Secrets().restore(value, "seal")})


def manifest(text):
    document = parse_yaml(text, "a.json" if text.startswith(("{", "//")) else "a.yaml", Findings())
    json.dumps(document.plain(), allow_nan=False)


def merge(text):
    """The first line is the base, and each other an overlay. The base is never changed."""
    base, *overlays = (parse_yaml(line, "a.yaml", Findings()) for line in text.split("\n"))
    before, result = base.plain(), base
    for overlay in overlays:
        result = Merger(Findings()).merge(result, overlay)
    json.dumps(result.plain())
    assert base.plain() == before


def condition(text):
    try:
        parsed = parse_condition(text)
    except ValueError:
        return
    for value in (5, "5", None, True, math.nan, 10**400, [1, "x", [2]], {"b": [0]}):
        with contextlib.suppress(UndecidableError):
            assert isinstance(parsed.holds({"arguments": {"a": value}}), bool)


def stream(text):
    """Where a stream is cut into pieces makes no difference."""
    data, whole, cut = text.encode(), EventReader(), EventReader()
    assert (
        whole.feed(data) + whole.finish() == [each for part in pieces(data) for each in cut.feed(part)] + cut.finish()
    )


def _finished(builder, watcher):
    built = builder.build({"messages": [], "tools": []}, "m")
    storable(built)
    ids = [call["id"] for call in built["message"].get("tool_calls", ())]
    assert all(ids) and len(set(ids)) == len(ids)
    assert "".join(watcher.shown) == (built["message"]["content"] or "")


def reply(text):
    """What was streamed is the answer, and each call has an id of its own."""
    builder, reader = ReplyBuilder(watcher := Watcher(), starts_in_thought=False), EventReader()
    if text.startswith("data:"):
        _add_events(reader.feed(text.encode()) + reader.finish(), WireFormat(), builder, StreamSizeCounter())
    else:
        _read_whole(text.encode(), WireFormat(), builder)
    _finished(builder, watcher)


def thinking(text):
    builder = ReplyBuilder(watcher := Watcher(), starts_in_thought=len(text) % 3 == 0)
    for piece in pieces(text):
        builder.add({"choices": [{"delta": {"content": piece}}]})
    _finished(builder, watcher)


SCHEMAS = {
    "calc": {"properties": {"expression": {"type": "string"}}, "required": ["expression"]},
    "put": {"properties": {"key": {"type": "string"}, "value": {}}, "required": ["key", "value"]},
}


def react(text):
    """What was streamed is the start of the answer."""
    step = parse(text, {name: {"parameters": schema} for name, schema in SCHEMAS.items()})[1]
    if isinstance(step, Action):
        storable(step.arguments)
    shown = AnswerStream(watcher := Watcher())
    for piece in pieces(text):
        shown.text(piece)
    if isinstance(step, FinalAnswer) and "action" not in text.lower():
        assert step.text.startswith("".join(watcher.shown))
    text_guards._ANNOUNCEMENT.search(text)


def plan(text):
    """A step needs only earlier ones."""
    results = {}
    for step in rewoo_plan.parse_plan(text, SCHEMAS, 10):
        assert set(step.needs) <= results.keys()
        with contextlib.suppress(LookupError):
            storable(rewoo_plan.resolve_arguments(step, SCHEMAS[step.tool], results))
        results[step.number] = '{"result": [1, {"a": "b"}]}'


def verdict(text):
    """Lists, choices, scores and votes."""
    options = ("pass", "needs-work", "fail")
    with contextlib.suppress(parsing.ParseError):
        assert 1 <= len(parsing.parse_list(text, 5)) <= 5
    with contextlib.suppress(parsing.ParseError):
        assert parsing.parse_choice(text, options) in options
    with contextlib.suppress(parsing.ParseError):
        assert 0 <= parsing.parse_score(text) <= 10
    vote._comparable(parsing.split_final(text)[1] or text)
    verify._RULING.sub("", text)


def calculator(text):
    try:
        result = _calculator(text)["result"]
    except ValueError as error:
        assert not any(words in str(error) for words in ("math domain", "Invalid literal", "int(", "convert"))
    else:
        json.dumps(result, allow_nan=False)


def _saved(text):
    path = Path(_SCRATCH.name, "recordings", "s.jsonl")
    path.parent.mkdir(exist_ok=True)
    Path(_SCRATCH.name, "agent.yaml").touch()
    path.write_bytes(text.encode())
    return path


def journal(text):
    stored = read_journal(_saved(text), "s")[0]
    stored.overview(), stored.events(), stored.folder()
    if latest := stored.state().latest:
        latest.messages()
    if len(text) % 40 == 0:  # It takes as long as a hundred other inputs.
        stored.plan()


def recording(text):
    assert read_recording(_saved(text)).turns


def _read(*paths):
    return [(REPOSITORY / path).read_text("utf-8") for path in paths]


def _chunks(*deltas):
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 3, "cost": 0.1}})
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"


_CALL = {"index": 0, "id": "c1", "function": {"name": "put", "arguments": '{"key"'}, "extra_content": {"s": "x"}}
_THOUGHT = {"reasoning_content": "hm", "reasoning_details": [{"type": "t", "text": "hm", "signature": "s"}]}
_REPLIES = [
    _chunks({"content": "<think>a</think>"}, _THOUGHT, {"content": [{"type": "text", "text": "b"}]}),
    _chunks({"tool_calls": [_CALL]}, {"tool_calls": [{"index": 0, "function": {"arguments": ": 1}"}}]}),
    json.dumps({"choices": [{"message": {"content": "a", "tool_calls": [_CALL, _CALL], **_THOUGHT}}], "error": None}),
]
_BASE = (
    '{"tools": ["a", {"ref": "t/b.tool.yaml"}], "models": [{"model": "m"}], "memory": "semantic", "x-a": {"b": [1]}}\n'
)

TARGETS = {
    "manifest": Target(manifest, (ManifestError,), [
        *_read("tutorials/02-building-a-team/mas.yaml"),
        "a: &a {b: 1, c: [2e-1, 0x1f, ~]}\nd:\n  <<: [*a, *a]\n  e: |\n    text\n  ? f\n  : !!str 'g'\n",
        '// servers\n{"a": {"b": ["\\ud83d\\ude00", 1.5], /* c */ "d": "e\\"f"}}',
    ], ["&a ", "*a", "*a,", "<<: ", "- ", "? ", "---\n", "!!map ", "%YAML 1.1\n", "/*", "<<<<<<< "], pumped=20_000),
    "merge": Target(merge, (ManifestError,), [
        _BASE + '{"tools": {"$op": {"add": ["c", {"name": "a"}], "remove": ["b", "z"]}}, "memory": {"top_k": 1}}',
        _BASE + '{"models": [{"id": "main", "params": {"a": [1]}}], "x-a": {"$op": {"merge": {"b": null}, "remove": ["b"]}}}',
        _BASE + '{"design_pattern": {"type": "cot", "config": {}}, "tools": {"$op": {"clear": true, "replace": [[1]]}}}',
    ], ['"$op": ', '"ref": ', '"id": ', '"a", ', '{"name": "a"}, ', '"workflow"'], 0.7, 10_000),
    "condition": Target(condition, (), [
        "arguments.a > 50", "arguments.a.0 not in [1, 'x', None]", 'arguments.a contains "x"', "arguments.a.b[0] == -1.5",
    ], [" in ", "not ", ">=", "True", "0x", "1j", ".a", "[0]", "lambda:", "f'{"], pumped=9000),
    "stream": Target(stream, (), [
        "\ufeffevent: a\r\ndata: 1\r\ndata:2\r\n\r\n: note\n\nerror: {}\rdata: [DONE]",
    ], ["data:", "event:", "\r\n", "error:"]),
    "reply": Target(reply, (AttemptError,), _REPLIES, ['"error": ', '{"error": ', "data: ", '"index": 1,'], 0.85),
    "thinking": Target(thinking, (AttemptError,), [
        "<think>a b</think>\n\nThe answer.", "So 2.\n</think>\nIt is `</think>`.", " [THINK]a[/THINK]<thought>b</thought>c",
    ], ["<think>", "</think>", "<think></think>", "<thinking>", "</thinking>", "</"]),
    "react": Target(react, (), [
        'Thought: add.\nAction: calc\nAction Input: {"expression": "1+1"}\nObservation: 2',
        "**Action:** put(key='a', value=[1, {'b': None}])", "Action: put\nAction Input: key: a, value=2",
        '```json\n{"action": "calc", "action_input": "2*3"}\n```', "Thought: done.\n**Final Answer:** It is 4.\nThought: so",
        "Now, I will use the calculator.",
    ], ["Thought:", "\nAction: ", "Action Input: ", "Final Answer: ", "calc", "key=", ", I will use", "…", "word "]),
    "plan": Target(plan, (parsing.ParseError,), [
        'Plan: add\n#E1 = calc({"expression": "1+1"})\n#E2 = put({"key": "k #E1", "value": #E1.result[1]["a"]})',
        'Tool: calc\nArgs: {"expression": "2"}\n\n**Tool**: put\nInput: key="a", value=#E1',
        '[{"tool": "calc", "args": {"expression": "1"}}, {"name": "put", "input": {"key": "a", "value": ["#E1"]}}]', "NONE",
    ], ["#E1", "#E3 = calc[", "Tool: ", "Args:", "Tool: calc\nArgs: 1\n", "None", "['"], 0.2),
    "verdict": Target(verdict, (), [
        "Steps:\n1. One\n   - more\n2) Two", 'Here: ["a", {"task": "b"}]', "**Verdict:** needs work, not pass or fail",
        "Score: 7,5 out of 10 (75%)", "So.\n**Final Answer:** The answer is 1,200.50", "Verdict: **true**.",
    ], ["score ", "verdict:", "pass", "final answer:", "1.", "/10", ': ["', "\n- "], 0.1),
    "calculator": Target(calculator, (), [
        "(1,299.5 + 3) * 4^2 / 7", "15% of $80 - 3 million", "round(sqrt(2), 3) + log(8, 2) // 5! mod 3",
        "max(1e300, comb(2000, 900), 2pi) ** -0.5", "tan(90°) + hypot(3, 4) + lcm(4, 6) + exp(1) + mean([1, 2])",
    ], ["^", "9^9", "!", "1e308", "1e-307", "1e999*", "√", "perm(", "sinh(", "sum(", "floor(", "-", "0", "+1/7"], pumped=900),
    "journal": Target(journal, (SetupError,), _read("tests/samples/journal-1.jsonl"), ['"event":', "{}\n"], 0.8),
    "recording": Target(recording, (ManifestError,), _read("tests/samples/recording-1.jsonl"), ["-9", "{}\n"], 0.8),
}  # fmt: skip
