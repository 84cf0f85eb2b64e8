"""Runs a case against its recording, with no model, key or tool server."""

from __future__ import annotations

from mas_runtime.compiler.cases import Case
from mas_runtime.core.errors import ManifestError, MasError
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import Place, Problem
from mas_runtime.engines.replay.difference import RECORD_IF_MEANT
from mas_runtime.engines.replay.recording import Recording, read_recording
from mas_runtime.engines.replay.run import Replay
from mas_runtime.evals.assertions import rubrics_in
from mas_runtime.evals.cases.outcome import NOTES_FORMAT, errors_of, notes_for
from mas_runtime.evals.cases.stubs import Stubs
from mas_runtime.evals.cases.suite import Suite
from mas_runtime.evals.observed import observe


async def replay_case(suite: Suite, case: Case) -> list[Problem]:
    """Holds the recorded run to today's assertions, if today's agent would still make the recorded requests."""
    try:
        problems = await _problems(suite, case)
    except ManifestError as error:
        problems = list(error.problems)
    except MasError as error:  # The agent's code cannot be loaded.
        problems = [Problem(case.place, str(error).removesuffix("."))]
    return suite.labelled(case, problems)


async def _problems(suite: Suite, case: Case) -> list[Problem]:
    path, command = suite.existing_recording(case), f"`{suite.record_command(case)}`"
    if path is None:
        remedy = f"Make one with {command}."
        if not suite.request.stack and suite.is_recorded_for_a_stack(case):
            remedy += " To replay the one that it has for a stack, add --stack NAME."
        return [Problem(case.place, "it has no recording", remedy)]
    recording = read_recording(path, f"Record it again with {command}.")
    notes = _notes_in(recording, command)
    if changed := _changed_inputs(suite, case, notes):
        return [Problem(case.place, f"its {changed} changed since it was recorded", f"Record it again with {command}.")]
    replay = Replay(recording, suite.compiled.plan)
    if problem := await replay.first_difference():
        remedy = problem.remedy.replace(RECORD_IF_MEANT, f"If the change is meant, record it again with {command}.", 1)
        return [problem._replace(remedy=remedy)]
    assert replay.program
    stubs = Stubs(case, replay.program)
    seen = observe(replay.events, stubs.names)
    seen.verdicts = notes["verdicts"]
    return [*stubs.warnings(), *errors_of(case, seen, stubs)]


def _notes_in(recording: Recording, command: str) -> Json:
    notes, place = recording.notes, Place(str(recording.path), 1, 1)
    if isinstance(version := notes.get("case"), int) and version > NOTES_FORMAT:
        cause = f"this recorded case has format {version}, and this mas-ctl reads up to {NOTES_FORMAT}"
        raise ManifestError([Problem(place, cause, "Upgrade mas-ctl.")])
    if not all(isinstance(notes.get(key), dict) for key in ("inputs", "verdicts")):
        raise ManifestError([Problem(place, "this is not the recording of a case", f"Make one with {command}.")])
    return notes


def _changed_inputs(suite: Suite, case: Case, notes: Json) -> str:
    """The keys of the case that differ from those with which it was recorded. A rubric may be dropped, not added."""
    then, now = notes["inputs"], notes_for(case, suite.test.spec["judge_model"].text, {})["inputs"]
    changed = [name for name in {**then, **now} if then.get(name) != now.get(name)]
    if not (rubrics := rubrics_in(case.expect)):
        changed = [name for name in changed if name != "judge_model"]
    return " and ".join([*changed, *["rubric"] * any(each not in notes["verdicts"] for each in rubrics)])
