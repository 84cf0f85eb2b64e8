import json
import re
import shutil

import pytest

from mas_runtime import assert_replays
from tests.kernel.test_teams import team, who
from tests.support.project import KEY, NOTE, REPOSITORY, Project, texts, wait_for
from tests.support.provider import call, calls, error, say, tool_call

RECORDING = "recordings/a.jsonl"


def record(p, *replies, args=(), **options):
    p.chat(*replies, args=("--record", RECORDING, *args), **options)
    p.llm.requests.clear()


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("recorded"))
    project.with_note("skills: [tides]")
    project.write("skills/tides/SKILL.md", "High water is at noon.")
    both = calls(tool_call("note", {"text": KEY}), tool_call("calculator", {"expression": "6*7"}))
    record(project, both, say("42"), say("still 42"), args=("--tool", "calculator", "-q", "and now?"))
    project.close()
    return project.root


@pytest.fixture
def copy(inside, recorded, monkeypatch):
    shutil.copytree(recorded, inside.root, dirs_exist_ok=True)
    monkeypatch.delenv("OPENAI_API_KEY")
    return inside


def test_it_replays_elsewhere_with_no_key_and_no_tool_call(copy, recorded):
    assert_replays(RECORDING)
    text = (copy.root / RECORDING).read_text()
    assert len(copy.lines()) == 1 and not copy.llm.requests
    assert (
        KEY not in text and str(recorded) not in text and "timestamp" not in text and text.count("You are clerk.") == 1
    )


@pytest.mark.parametrize(
    "patch, said",
    [
        ("context: {role: You are a pirate.}", "pirate"),
        ("context: {tone: Dry.}", "Dry."),
        ("context: {role: null}", "You are clerk"),
        ("models: [{model: other}]", "other"),
        ("models: [{temperature: 0.5}]", "temperature"),
        ("tools: [summarize_text]", "summarize_text"),
        ("tools: {$op: {remove: [note]}}", "no longer offered"),
        ("governance: {hitl_on_tool: [note]}", "asks a person"),
        ("governance: {policies: [{name: never, trigger: {on: tool_input}, action: block}]}", "never"),
        ("budget: {max_llm_calls: 1}", "max_llm_calls"),
        ("design_pattern: {params: {max_steps: 1}}", "max_steps"),
        ("context_manager: {params: {max_turns: 0}}", "messages"),
        ("output_schema: {type: integer}", "system prompt"),
    ],
)
def test_a_change_is_traced_to_its_line(copy, patch, said):
    copy.write("change.yaml", f"spec:\n  {patch}\n")
    with pytest.raises(AssertionError, match=rf"(?s)^change\.yaml:2:.*{re.escape(said)}"):
        assert_replays(RECORDING, ["change.yaml"])


@pytest.mark.parametrize(
    "path, text, place",
    [
        ("skills/tides/SKILL.md", "Low water.", "SKILL.md:1"),
        ("tools/note.py", NOTE.replace("a line", "a page"), "note.py:1"),
    ],
)
def test_a_changed_file_is_named(copy, path, text, place):
    copy.write(path, text)
    with pytest.raises(AssertionError, match=place):
        assert_replays(RECORDING)


def test_a_change_that_makes_no_difference_passes(copy):
    copy.write("change.yaml", "spec: {budget: {max_llm_calls: 9}, description: New words.}")
    path = copy.root / RECORDING
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert_replays(RECORDING, ["change.yaml"])


@pytest.mark.parametrize(
    "spoil, said",
    [
        (lambda text: text.replace('"recording": 2', '"recording": 3'), "format 3.*Upgrade"),
        (lambda text: text[: text.rindex('{"end"')], "cut off"),
        (lambda text: text.replace('"outcome"', "outcome", 1), r"a\.jsonl:\d+.*damaged"),
        (lambda text: "", "empty"),
    ],
)
def test_a_spoilt_recording_never_passes(copy, spoil, said):
    path = copy.root / RECORDING
    path.write_text(spoil(path.read_text()))
    with pytest.raises(AssertionError, match=said):
        assert_replays(RECORDING)


def test_approvals_steering_failures_and_a_reset_replay(inside):
    inside.with_note("governance: {hitl_on_tool: true}")
    inside.chat(say("earlier"), args=("--session", "s"))
    inside.llm.script += [call("note", {"text": "a"}), say("one"), error(400, "no"), call("note", {"text": "b"})]
    typed = "/steer be brief\nfirst\ny\nsecond\n/reset\nthird\n"
    inside.run("chat", "agent.yaml", "-i", "--session", "s", "--record", RECORDING, stdin=typed, code=5)
    assert_replays(RECORDING)
    inside.write("change.yaml", "spec:\n  governance: {hitl_on_tool: false}\n")
    with pytest.raises(AssertionError, match=r"change\.yaml:2.*asks a person.*now it does not"):
        assert_replays(RECORDING, ["change.yaml"])


def test_record_overwrites_nothing_else(p):
    p.agent()
    assert "not a recording" in p.chat(args=("--record", "agent.yaml"), code=1).stderr
    assert "kind: Agent" in p.lines("agent.yaml")


def test_the_recording_of_format_1_still_replays(p):
    p.with_note()
    p.write(RECORDING, (REPOSITORY / "tests/samples/recording-1.jsonl").read_text())
    assert "the same" in p.run("replay", RECORDING).stdout


def test_a_lower_limit_on_tool_output_is_a_difference(copy):
    copy.write("change.yaml", "spec: {max_tool_output_words: 1}")
    with pytest.raises(AssertionError, match="result differs"):
        assert_replays(RECORDING, ["change.yaml"])


def test_a_word_that_is_a_password_on_only_one_machine_is_no_difference(copy, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "notebook")
    assert_replays(RECORDING)
    monkeypatch.setenv("DB_PASSWORD", "High water")
    assert_replays(RECORDING)
    copy.env["DB_PASSWORD"] = "notebook"
    record(copy, say("ok"))
    assert "notebook" not in (copy.root / RECORDING).read_text()
    assert_replays(RECORDING)


@pytest.mark.parametrize("first", ["a", "b"])
def test_members_that_race_for_the_pool_replay_as_they_ran(inside, first):
    team(inside, "{entry: lead}", more="shared_memory: true", lead="", a="", b="")
    moves = {
        "lead": calls(*(tool_call(f"delegate_to_{each}", {"task": "go"}) for each in "ab")),
        "a": call("shared_write", {"key": "k", "value": "v"}),
        "b": call("shared_read", {"key": "k"}),
    }

    def reply(request):
        if texts(request, "tool"):
            return say("ok")
        if who(request) not in ("lead", first):
            wait_for(lambda: any(texts(each, "tool") for each in inside.llm.requests))
        return moves[who(request)]

    inside.llm.policy = reply
    record(inside, manifest="mas.yaml")
    assert_replays(RECORDING)


def test_a_turn_that_ran_out_of_time_is_remembered_as_far_as_it_got(inside):
    team(inside, "{entry: lead}", more="budget: {max_seconds: 2}", lead="", slow="", quick="tools: [note]")
    both = calls(*(tool_call(f"delegate_to_{each}", {"task": "go"}) for each in ("slow", "quick")))
    moves = {"lead": [both, say("two")], "slow": [say("late", delay=9)], "quick": [call("note", {"text": "a"})] * 5}
    moves["quick"].append(say("done"))
    inside.llm.policy = lambda request: moves[who(request)].pop(0)
    inside.run("chat", "mas.yaml", "-i", "--record", RECORDING, stdin="one\nmore\n")
    assert_replays(RECORDING)


def test_a_condition_on_the_user_replays(inside):
    policy = """{name: only-ana, trigger: {on: tool_input, condition: "user != 'ana'"}, action: block}"""
    inside.with_note(f"governance: {{policies: [{policy}]}}")
    record(inside, call("note", {"text": "a"}), say("ok"), args=("--user", "ana"))
    assert inside.lines() == ["a"]
    assert_replays(RECORDING)


def test_the_recording_of_format_2_still_replays(inside):
    inside.with_note()
    inside.write(RECORDING, (REPOSITORY / "tests/samples/recording-2.jsonl").read_text())
    assert_replays(RECORDING)


def test_rewording_by_a_release_is_no_difference_but_the_users_own_is(inside):
    inside.agent("tools: [calculator]\noutput_schema: {type: object}")
    record(inside, say("{}"))
    lines = [json.loads(line) for line in inside.lines(RECORDING)]
    wording = next(line["text"] for line in lines if line.get("prompt") == "runtime_output").split("{")[0]
    next(line for line in lines if "tool" in line)["tool"]["description"] = "As an earlier release put it."
    text = "".join(json.dumps(line) + "\n" for line in lines)
    assert text.count(json.dumps(wording)[1:-1]) == 2  # In the prompt, and in the system message.
    inside.write(RECORDING, text.replace(json.dumps(wording)[1:-1], "Earlier wording: "))
    assert_replays(RECORDING)
    inside.write("prompts/runtime-output.md", "My own wording: {schema}")
    with pytest.raises(AssertionError, match="My own wording"):
        assert_replays(RECORDING)


def test_in_format_1_always_covers_the_tool_for_every_member(inside):
    inside.write("tools/note.py", NOTE)
    for name in "ab":
        inside.agent("tools: [note]\ngovernance: {hitl_on_tool: [note]}", name, f"{name}.yaml")
    inside.agent(name="lead", path="lead.yaml")
    members = ", ".join(f"{{id: {name}, ref: {name}.yaml}}" for name in ("lead", "a", "b"))
    workflow = "{entry: lead, nodes: [{id: lead, delegates_to: [a, b]}]}"
    spec = f"{{agency: {{agents: [{members}]}}, workflow: {workflow}}}"
    inside.write("mas.yaml", f"apiVersion: mas/v1\nkind: MAS\nmetadata: {{name: crew}}\nspec: {spec}\n")
    for name in "ab":
        inside.llm.script += [call(f"delegate_to_{name}", {"task": "x"}), call("note", {"text": name}), say("ok")]
    inside.llm.script += [say("ok")]
    inside.run("chat", "mas.yaml", "-i", "-q", "go", "--record", RECORDING, stdin="a\na\n")
    lines = inside.lines(RECORDING)
    _, second = (line for line in lines if '"ask":' in line)
    asked_once = "".join(f"{line}\n" for line in lines if line != second)
    inside.write(RECORDING, asked_once)
    with pytest.raises(AssertionError, match="asks a person"):
        assert_replays(RECORDING)
    inside.write(RECORDING, asked_once.replace('"recording": 2', '"recording": 1'))
    assert_replays(RECORDING)
