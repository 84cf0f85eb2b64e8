"""LLM-as-judge: asks a model to score an answer on five dimensions, or to say whether a rubric holds."""

from __future__ import annotations

import functools
import json
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mas_runtime.compiler.files import Files
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.proximity import Search
from mas_runtime.compiler.workspace import find_workspace
from mas_runtime.core.errors import MasError, RunError, SetupError
from mas_runtime.core.messages import Json, Message, assistant, digest, system, text_of, user
from mas_runtime.core.models import ModelReply, ModelRequest
from mas_runtime.core.text import read_text
from mas_runtime.engines.resources import Resources
from mas_runtime.evals.fingerprint import model_fingerprint
from mas_runtime.evals.metrics import is_right, text_scores
from mas_runtime.kernel.session import Usage
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.spec.plan import Plan

DIMENSIONS = ("factual_accuracy", "completeness", "clarity", "source_usage", "hallucination_risk")
_Verdicts = dict[str, tuple[float, str]]
_ATTEMPTS = 2
_MAX_OBJECTS_TRIED = 50
_VERDICT = {
    "type": "object",
    "properties": {"feedback": {"type": "string", "maxLength": 200}, "score": {"enum": [0, 0.25, 0.5, 0.75, 1]}},
    "required": ["feedback", "score"],
    "additionalProperties": False,
}
_SCHEMA = {**_VERDICT, "properties": dict.fromkeys(DIMENSIONS, _VERDICT), "required": list(DIMENSIONS)}
_RUBRIC_FIELDS = {"reason": {"type": "string", "maxLength": 200}, "pass": {"type": "boolean"}}
_RUBRIC_SCHEMA = {**_VERDICT, "properties": _RUBRIC_FIELDS, "required": list(_RUBRIC_FIELDS)}
_RUBRIC_WORDS = {"true": True, "pass": True, "yes": True, "false": False, "fail": False, "no": False}


class QuietObserver:
    """An observer for model calls outside a turn: it ignores streamed text and retries, and forwards warnings."""

    streaming = False

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn

    def text(self, delta: str) -> None:
        pass

    def retrying(self, attempt: int, cause: str, wait_s: float) -> None:
        pass

    def warn(self, message: str) -> None:
        self._warn(message)


class Judge:
    """Scores answers on the endpoint of the Plan's first agent that has a model, by default with that model."""

    def __init__(self, plan: Plan, resources: Resources, model: str = "") -> None:
        key = next((key for key, agent in plan.agents.items() if not (agent.is_team or agent.remote)), plan.entry)
        agent, self._key, self._resources = plan.agents[key], key, resources
        if agent.endpoint.client == "mock":
            raise SetupError("the judge needs a live model, but this run is mocked. Drop the mock, or the judge.")
        self._model = model or agent.models["main"].name
        self._prompt, self._retry_prompt = (_prompt(plan, name) for name in ("judge", "judge-again"))
        self._rubric_prompt, self._takes_schemas = _prompt(plan, "judge-rubric"), agent.endpoint.client == "embedded"
        self.identity = digest([agent.endpoint.name, agent.endpoint.wire_name(self._model), self._prompt])[:16]
        self.rubric_identity = digest([self.identity, self._rubric_prompt])[:16]
        self.server = model_fingerprint(agent.endpoint, self._model, resources.variables.env)
        self.model = agent.endpoint.shown_name(self._model)

    async def score(
        self, query: str, answer: str, sources: Sequence[Json], truths: Sequence[str], usage: Usage
    ) -> Json:
        """Returns `scores`, `feedback`, `model` and `usage`, and a `problem` if some scores are missing.

        Raises MasError. `usage` is updated as calls are made, so that a failed judgement's cost is still known.
        """
        secrets = self._resources.variables.secrets
        case = {
            "question": query,
            "answer": answer,
            "sources": list(sources),
            "ground_truth": " or ".join(truths) or None,
        }
        messages = self._messages(self._prompt, case)
        verdicts: _Verdicts = {}
        for _ in range(_ATTEMPTS):
            reply = await self._complete(messages, _SCHEMA, usage)
            verdicts = max(_parse_verdicts(reply_text := text_of(reply["message"]), answer), verdicts, key=len)
            if len(verdicts) == len(DIMENSIONS):
                break
            messages = [*messages, assistant(reply_text or "(nothing)"), user(self._retry_prompt)]
        judgement: Json = {
            "scores": {name: score for name, (score, _) in verdicts.items()},
            "feedback": {name: feedback for name, (_, feedback) in verdicts.items() if feedback},
            "model": reply["model"],
            "usage": usage.as_usage(),
        }
        if missing := [name for name in DIMENSIONS if name not in verdicts]:
            last = secrets.redact(reply_text)[:200]
            judgement["problem"] = f"the judge gave no score from 0 to 1 for {', '.join(missing)}. It said: {last!r}"
        return secrets.redact(judgement)

    async def grade(self, rubric: str, said: Sequence[str], calls: Sequence[Json], answer: str, usage: Usage) -> Json:
        """Returns whether the rubric holds for a run, as `passed` and `reason`. Raises MasError if it cannot tell."""
        secrets = self._resources.variables.secrets
        case = {"rubric": rubric, "user_messages": list(said), "tool_calls": list(calls), "answer": answer}
        for _ in range(_ATTEMPTS):
            reply = await self._complete(self._messages(self._rubric_prompt, case), _RUBRIC_SCHEMA, usage)
            if verdict := _parse_rubric_verdict(text := text_of(reply["message"]), answer):
                return secrets.redact(verdict)
        raise RunError(f"the judge gave no verdict. It said: {secrets.redact(text)[:200]!r}")

    def _messages(self, prompt: str, case: Json) -> list[Message]:
        # As JSON, so that an answer cannot fake its own end and add instructions.
        text = json.dumps(self._resources.variables.secrets.redact(case), ensure_ascii=False, indent=1)
        return [system(prompt), user(text.encode("utf-8", "replace").decode())]

    async def _complete(self, messages: list[Message], schema: Json, usage: Usage) -> ModelReply:
        # Hosted providers each refuse some schemas. The embedded server takes any, and its small models need the help.
        enforced = {"response_format": {"type": "json_schema", "json_schema": {"name": "scores", "schema": schema}}}
        params: Json = enforced if self._takes_schemas else {}
        request = ModelRequest(model=self._model, messages=messages, tools=[], params=params, tool_calling="native")
        try:
            reply = await self._call(request)
        except MasError as error:
            raise type(error)(self._resources.variables.secrets.redact(str(error))) from None
        usage.llm_calls += 1
        usage.add_reply(reply)
        return reply

    async def _call(self, request: ModelRequest) -> ModelReply:
        return await self._resources.model(self._key).complete(request, QuietObserver(lambda _: None))


class _MeteredJudge(Judge):
    """Judges for a user of the server, who could otherwise spend here what `budget.per_user` refuses elsewhere."""

    def __init__(self, runtime: Runtime, user_id: str | None) -> None:
        super().__init__(runtime.plan, runtime.resources)
        self._plan, self._user_id = runtime.plan, user_id

    async def _call(self, request: ModelRequest) -> ModelReply:
        plan, call = self._plan, functools.partial(super()._call, request)
        owners = [key for key in dict.fromkeys([plan.entry, self._key]) if plan.agents[key].budget.per_user]
        limited = {**request, "per_user": owners}
        return await self._resources.meter.metered(call, os.urandom(12).hex(), self._user_id, self._key, limited)


async def evaluate_answer(
    runtime: Runtime,
    query: str,
    answer: str,
    *,
    sources: Sequence[Json] = (),
    ground_truth: str | None = None,
    judge: bool = True,
    user_id: str | None = None,
) -> Json:
    """Returns `scores` and `feedback` by metric.

    With the judge, also `judge`, and `overall_score` if it gave all five.
    """
    truths = [ground_truth] if ground_truth and ground_truth.strip() else []
    scores = text_scores(answer, sources) | (
        {"correct": float(is_right(answer, truths, sources=sources))} if truths else {}
    )
    if not judge:
        return {"scores": scores, "feedback": {}}
    judgement = await _MeteredJudge(runtime, user_id).score(query, answer, sources, truths, Usage())
    judge_scores, feedback = judgement.pop("scores"), judgement.pop("feedback")
    overall = (
        {} if "problem" in judgement else {"overall_score": round(sum(judge_scores.values()) / len(judge_scores), 3)}
    )
    return {"scores": judge_scores | scores, "feedback": feedback, **overall, "judge": judgement}


def _prompt(plan: Plan, name: str) -> str:
    folder, files = plan.path(plan.manifest).parent, Files()
    found = Search(folder, find_workspace(folder, files, Findings()), files).find("prompts", name)
    assert found and found.path, "the library has it"
    return read_text(found.path).strip()


def _parse_verdicts(reply: str, answer: str) -> _Verdicts:
    """Reads the scores from the last JSON object in the judge's reply that has the most dimensions.

    Objects that also appear in the answer are ignored, so that an answer cannot plant its own scores.
    """
    planted = list(map(_verdicts_in, _json_objects(answer)))
    candidates = [each for each in map(_verdicts_in, _json_objects(reply)) if each not in planted]
    return max(reversed(candidates), key=len, default={})


def _parse_rubric_verdict(reply: str, answer: str) -> Json | None:
    """Reads the last verdict in the reply that the answer did not plant, or a reply that is only `PASS` or `FAIL`."""
    planted = list(_json_objects(answer))
    given = [each for each in _json_objects(reply) if each not in planted] or [{"pass": reply.strip(" \n*.")}]
    for each in reversed(given):
        word = next((str(each[key]).lower() for key in ("pass", "passed", "verdict") if key in each), "")
        if word in _RUBRIC_WORDS:
            return {"passed": _RUBRIC_WORDS[word], "reason": str(each.get("reason", "")).strip()}
    return None


def _json_objects(text: str) -> Iterator[Json]:
    decoder, end = json.JSONDecoder(strict=False, object_hook=_normalize_keys), 0
    for opening in list(re.finditer(r'\{\s*"', text))[:_MAX_OBJECTS_TRIED]:
        if opening.start() >= end:
            try:
                value, end = decoder.raw_decode(text, opening.start())
            except (ValueError, RecursionError):
                continue
            yield value


def _normalize_keys(value: Json) -> Json:
    return {re.sub(r"[\s-]+", "_", key.strip().lower()): each for key, each in value.items()}


def _verdicts_in(value: Json) -> _Verdicts:
    """Reads each dimension's score and feedback from one JSON object, in any of the layouts that models produce."""
    if len(value) == 1 and value.keys().isdisjoint(DIMENSIONS):  # Such as {"evaluation": {...}}.
        value = _nested_or_self(value, next(iter(value)))
    scores, notes = (_nested_or_self(value, key) for key in ("scores", "feedback"))
    verdicts = {}
    for name in DIMENSIONS:
        given = scores.get(name)
        if not isinstance(given, dict):
            given = {"score": given, "feedback": None if notes is scores else notes.get(name)}
        score, note = _number(given.get("score")), given.get("feedback")
        if score > 1:  # On a scale of 5 or 10, a 1 would be the worst mark and not the best.
            return {}
        if score >= 0:
            verdicts[name] = score, note.strip() if isinstance(note, str) else ""
    return verdicts


def _nested_or_self(value: Json, key: str) -> Json:
    return dict(value[key]) if isinstance(value.get(key), dict) else value


def _number(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
