"""What tests/benchmarks/fuzz.py, and reading the parsers, turned up.

Nothing here is timed. The long inputs once took minutes or more, and now take a fraction of a second.
"""

import itertools
import json
import math
import random

import pytest

from mas_runtime import ManifestError, RunError, SetupError
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.merge import Merger
from mas_runtime.compiler.yaml_loader import parse_yaml
from mas_runtime.core.action_input import read_arguments
from mas_runtime.patterns.parsing import ParseError, json_list
from mas_runtime.patterns.rewoo_plan import parse_plan
from mas_runtime.sessions.journal import read_journal
from mas_runtime.spec.conditions import UndecidableError, parse_condition
from tests.benchmarks import fuzz, fuzz_targets
from tests.compiler.helpers import patch, refused
from tests.support.in_process import ask
from tests.support.project import REPOSITORY, texts
from tests.support.provider import Reply, call, calls, say, tool_call

LONG = 200_000


def nested(depth):
    return "[" * depth + "]" * depth


def loaded(text, name="a.yaml"):
    return parse_yaml(text, name, Findings())


@pytest.mark.parametrize("name", fuzz_targets.TARGETS)
def test_the_samples_are_valid_and_short_mutations_keep_the_promises(name):
    target = fuzz_targets.TARGETS[name]
    for sample in target.samples:
        target.run(sample)
    short = (text for text in fuzz.inputs(target, random.Random(name)) if len(text) < 2000 + len(target.samples[0]))
    for text in itertools.islice(short, 25):
        try:
            target.run(text)
        except target.refusals as refusal:
            assert str(refusal)


def test_the_limits_of_a_file_are_exact_and_count_what_aliases_bring():
    assert loaded(nested(100)).is_list
    assert loaded(f"- &a {nested(60)}\n- {'[' * 39}*a{']' * 39}").is_list
    thousand = f"- &a [{'0,' * 999}]\n" + "- *a\n" * 998
    assert loaded(thousand + "- 0\n" * 999).is_list
    for text, words in (
        (nested(101), "1:101: .*100 levels"),
        (f"- &a {nested(60)}\n- {'[' * 40}*a{']' * 40}", "2:43: .*100 levels"),
        (thousand + "- 0\n" * 1000, "1999:3: .*million"),
        (f"- &a {'a' * 100_000}\n" + "- *a\n" * 500, "501:3: .*50 MB"),
    ):
        with pytest.raises(ManifestError, match=words):
            loaded(text)


def test_long_faulty_lines_and_many_inherited_maps():
    for name, text in (("a.json", '{"a": "' + '\\"' * LONG), ("a.yaml", "a: b\n" + "-" * LONG + "\nc: d")):
        with pytest.raises(ManifestError, match="invalid YAML"):
            loaded(text, name)
    parents = ", ".join(f"{{k{n}: 1}}" for n in range(5000))
    assert loaded(f"k0: 0\n<<: [{parents}]").plain() == {f"k{n}": min(n, 1) for n in range(5000)}


def test_removing_many_entries_and_many_that_are_not_there():
    findings, names = Findings(), [f"t{n}" for n in range(3000)]
    removal = loaded(json.dumps({"$op": {"remove": names[1000:] + [f"{n}x" for n in range(1000)]}}))
    assert Merger(findings).merge(loaded(json.dumps(names)), removal, ("tools",)).plain() == names[:1000]
    assert len(findings.problems) == 1000


@pytest.mark.parametrize(
    ("text", "depth"), [("a." + "9" * 5000 + " > 1", 1), ("a contains 'x'", 900)], ids=["index", "deep"]
)
def test_a_condition_that_cannot_be_judged_says_so(text, depth):
    with pytest.raises(UndecidableError):
        parse_condition(text).holds({"a": json.loads(nested(depth))})


@pytest.mark.parametrize("field", ["content", "extra_content", "reasoning_details"])
def test_a_reply_that_nests_too_deep_fails_the_run(inside, field):
    inside.agent()
    inside.llm.script.append(Reply(body=f'{{"choices": [{{"message": {{"{field}": {nested(700)}}}}}]}}'))
    with pytest.raises(RunError, match="100 levels"):
        ask(inside)


def test_a_number_that_json_lacks_is_not_sent_back(inside):
    inside.with_note()
    inside.llm.script += [calls(tool_call("note", {"text": "a"}) | {"extra_content": {"p": math.nan}}), say("ok")]
    assert ask(inside).answer == "ok"
    assert inside.llm.requests[1]["messages"][-2]["tool_calls"][0]["extra_content"] == {"p": None}


def test_deep_arguments_go_back_to_the_model(inside):
    inside.write("tools/keep.py", 'def keep(value: list) -> str:\n    """Keeps it."""\n    return "kept"\n')
    inside.agent("tools: [keep]")
    inside.llm.script += [call("keep", f'{{"value": {nested(depth)}}}') for depth in (99, 100, 700)] + [say("ok")]
    assert ask(inside).answer == "ok"
    assert [("kept" in each, "100 levels" in each) for each in texts(inside.last, "tool")] == [
        (True, False),
        (False, True),
        (False, True),
    ]
    assert read_arguments(f'{{"a": {nested(700)}}}', fuzz_targets.SCHEMAS["put"]) is None
    assert json_list(f'[{{"a": {nested(700)}}}]') is None


AS_TEXT = "tools: [calculator]\nmodels: [{model: m, tool_calling: text}]"
VOTE = "design_pattern: {type: vote, params: {votes: 1}}"
WORDS = ("word " * 15_000).strip()
# The agent's spec, the model's reply, and the answer. With None, the answer is the whole reply.
LOOPS = {
    "think blocks": ("", "<think></think>" * 5000 + "The answer.", "The answer."),
    "closing tags": ("", "An answer with </think> in it. " * 3000 + "So.", None),
    "a long thought": (AS_TEXT, f"Thought: {WORDS}\nFinal Answer: 4", "4"),
    "a long answer": (AS_TEXT, f"Final Answer: {WORDS}", WORDS),
    "a label inside a word": (AS_TEXT, "Final Answer: It isFinal Answer: so.", "It is"),
    "announcements": (
        AS_TEXT,
        "Final Answer: Well" + ", I will use" * 5000 + "?",
        "Well" + ", I will use" * 5000 + "?",
    ),
    "stars": (VOTE, "*" * LONG + "x", None),
    "zeros": (VOTE, "1." + "0" * LONG + "x", None),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_model_that_loops(inside, name):
    spec, reply, answer = LOOPS[name]
    inside.agent(spec)
    is_right = ask(inside, say(reply)).answer == (answer or reply)  # Apart, or pytest would diff 200,000 characters.
    assert is_right


@pytest.mark.parametrize(("text", "words"), [
    ("\n" * LONG + "x", "write NONE"),
    ("Tool: calc" + "\n" * LONG + "x", "write NONE"),
    ('#E1 = calc("' + '\\"' * (LONG // 2), "no closing bracket"),
    ("Tool: calc\nArgs: 1\n" * 20_000, "at most 10"),
], ids=["blank lines", "no arguments", "quotes", "steps"])  # fmt: skip
def test_a_planner_that_loops(text, words):
    with pytest.raises(ParseError, match=words):
        parse_plan(text, fuzz_targets.SCHEMAS, 10)


@pytest.mark.parametrize(("line", "change", "said"), [
    (5, lambda event: event.pop("tokens"), ":5: .* damaged"),
    (5, lambda event: event.update(message=None), ":3: .* damaged"),
    (6, lambda event: event.pop("status"), ":6: .* damaged"),
    (8, lambda event: event.update(seq="7"), ":8: .* damaged"),
    (8, lambda event: event.update(model=json.loads(nested(600))), ":8: .* damaged"),
    (3, lambda event: event["plan"].update(agents=1), "agent that this journal holds is damaged"),
])  # fmt: skip
def test_a_journal_line_that_is_json_and_still_damaged(tmp_path, line, change, said):
    records = list(map(json.loads, (REPOSITORY / "tests/samples/journal-1.jsonl").read_bytes().splitlines()))
    change(records[line - 1])
    (path := tmp_path / "s.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    with pytest.raises(SetupError, match=said):
        read_journal(path, "s")[0].plan()


def test_teams_that_multiply_are_refused(inside):
    inside.agent()
    for level, member in enumerate([f"team{n}.yaml" for n in range(1, 8)] + ["agent.yaml"]):
        agents = [{"id": f"m{n}", "ref": member} for n in range(10)]
        head = {"apiVersion": "mas/v1", "kind": "MAS", "metadata": {"name": "t"}}
        inside.write(f"team{level}.yaml", json.dumps(head | {"spec": {"agency": {"agents": agents}}}))
    assert refused(manifest="team0.yaml").count("limit of 1,000 members") == 1


@pytest.mark.parametrize(
    "pattern", ["vote, params: {num_votes", "verify, params: {votes", "tree_search, params: {branching"]
)
def test_a_pattern_cannot_fan_out_without_bound(inside, pattern):
    inside.agent()
    assert "limit of 1,000" in refused(patch(inside, f"design_pattern: {{type: {pattern}: 1001}}}}"))
