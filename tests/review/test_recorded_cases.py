"""A stack's tests, in `check` and in `diff`."""

import shlex
import shutil

import pytest

from mas_runtime.review.diff import diff_stacks
from mas_runtime.review.stacks import check_stacks
from tests.evals.cases import TEST, cases, obedient
from tests.review.checkout import commit, edit
from tests.support.project import REPOSITORY

CASE = (
    "name: takes a note, say: note text=milk, stubs: {note: Stored.}, "
    "expect: {calls: [{tool: note, args: {text: milk}}], contains: [done], max_llm_calls: 2, rubric: It says Stored}"
)
RECORDING = "tests/notes.test.recordings/takes-a-note.jsonl"
COMMAND = f"`mas-ctl test {TEST} --case 'takes a note' --record`"


@pytest.fixture
def recorded(inside):
    inside.with_note()
    inside.write("config.yaml", "stacks:\n  prod: {manifest: agent.yaml, tests: [tests/*.test.yaml]}\n")
    cases(inside, CASE)
    inside.write(RECORDING, (REPOSITORY / "tests/samples/recorded-case-1.jsonl").read_text())
    return inside


def said():
    return "\n".join(str(problem) for verdict in check_stacks() if not verdict.ok for problem in verdict.problems)


EDITS = [
    (TEST, "[done]", "[done, stored]", ""),
    (TEST, ", rubric: It says Stored", "", ""),
    (TEST, "[done]", "[finished]", "error: case 'takes a note': expected the answer to contain"),
    (TEST, "{text: milk}", "{text: silk}", 'called note {"text": "milk"}'),
    (TEST, "text=milk", "text=tea", f"its say changed since it was recorded. Record it again with {COMMAND}"),
    (TEST, "note: Stored.", "note: Lost.", "its stubs changed"),
    (TEST, "stubs: {note: Stored.}", "approve: true", "its stubs and approve changed"),
    (TEST, "It says Stored", "It rhymes", "its rubric changed"),
    (TEST, "  cases:", "  judge_model: big\n  cases:", "its judge_model changed"),
    (TEST, "takes a note", "Takes a note", "it has no recording"),
    (
        "agent.yaml",
        "You are clerk",
        "You are a pirate",
        "agent.yaml:8:5: error: case 'takes a note': the system prompt",
    ),
    ("agent.yaml", "You are clerk", "You are a pirate", f"If the change is meant, record it again with {COMMAND}"),
    ("tools/note.py", "def note", "import gone\ndef note", "case 'takes a note': tools/note.py:1:1: importing this"),
    (RECORDING, '"passed": true', '"passed": false', "the judge disagrees"),
    (RECORDING, '"case": 1', '"case": 2', "Upgrade mas-ctl"),
    (RECORDING, '"notes":', '"other":', "not the recording of a case"),
    (RECORDING, '{"end"', '<<<<<<< {"end"', f"this line is damaged. Record it again with {COMMAND}"),
    ("config.yaml", "tests/*", "gone/*", "no test matches gone/"),
    ("config.yaml", "tests/*.test.yaml", "tests", ""),
]


@pytest.mark.parametrize("file, old, new, words", EDITS)
def test_check_holds_the_recorded_case_of_format_1_to_todays_files(recorded, file, old, new, words):
    edit(recorded, file, old, new)
    assert words in said() if words else said() == ""
    assert recorded.llm.requests == recorded.lines() == []


def test_a_stack_that_changes_the_prompt_gets_a_recording_of_its_own(recorded):
    recorded.write("overlays/dry.yaml", "spec: {context: {tone: Dry.}}")
    stacks = "{manifest: agent.yaml, tests: [tests]}", "{manifest: agent.yaml, overlays: [dry], tests: [tests]}"
    recorded.write("config.yaml", "stacks:\n  dev: {}\n  prod: {}\n".format(*stacks))
    assert [each.ok for each in check_stacks()] == [True, False] and "overlays/dry.yaml:1" in said()
    recorded.llm.policy = obedient
    recorded.run(*shlex.split(said().split("`")[1])[1:])
    assert [(each.problems, each.note) for each in check_stacks()] == [([], "1 case")] * 2
    own = RECORDING.replace(".jsonl", ".prod.jsonl")
    assert str(recorded.root) not in (recorded.root / own).read_text()
    recorded.run("replay", own)


def test_a_test_of_another_agent_runs_against_that_agent(recorded):
    recorded.agent(name="other", path="other.yaml")
    edit(recorded, "config.yaml", "manifest: agent.yaml", "manifest: other.yaml")
    assert said() == ""
    edit(recorded, "agent.yaml", "You are clerk", "You are a pirate")
    assert "the system prompt differs" in said()


def marks():
    return [change for stack in diff_stacks("HEAD") for change in stack.changes if change.widens]


WEAKER = [
    (TEST, ", args: {text: milk}", "", '+ calls: [{"tool": "note"}]'),
    (TEST, "[done]", "[]", '- contains: ["done"]'),
    (TEST, "max_llm_calls: 2", "max_llm_calls: 3", "+ max_llm_calls: 3"),
    (TEST, ", rubric: It says Stored", "", '- rubric: "It says Stored"'),
    (TEST, "expect: {", "expect: {status: failed, ", '+ status: "failed"'),
    (TEST, "text=milk", "text=tea", '+ say: ["note text=tea"]'),
    (TEST, "note: Stored.", "note: Fine.", '+ stubs: {"note": "Fine."}'),
    (TEST, "../agent.yaml", "../copy.yaml", '+ tests: "copy.yaml"'),
    (TEST, CASE, "name: other, say: hi", None),
    (TEST, "kind: Test", "kind: [", None),
    ("config.yaml", ", tests: [tests/*.test.yaml]", "", None),
]
NO_WEAKER = [
    ("takes a note", "notes milk"),
    ("[done]", "[stored, done], not_called: shell"),
    ("max_llm_calls: 2", "max_llm_calls: 1"),
    ("calls: [", "calls: [look, "),
    ("{text: milk}", "{text: milk, day: 1}"),
    ("note: Stored.", "note: Stored., pay: Paid."),
    ("  cases:\n", "  cases:\n    - {name: new, say: hi}\n"),
]


def test_diff_marks_a_case_that_is_lost_or_weaker_and_no_other(recorded):
    shutil.copy("agent.yaml", "copy.yaml")
    commit(recorded)
    for file, old, new, line in [*WEAKER, *((TEST, old, new, False) for old, new in NO_WEAKER)]:
        before = (recorded.root / file).read_text()
        edit(recorded, file, old, new)
        found = [(each.subject, each.verb, each.widens, line is None or line in each.lines) for each in marks()]
        wanted = ("the case 'takes a note'", "changed" if line else "removed", "check tests less", True)
        assert found == [wanted] * (line is not False), (new, marks())
        recorded.write(file, before)
    (recorded.root / TEST).rename("tests/moved.test.yaml")
    assert marks() == []
