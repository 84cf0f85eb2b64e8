"""A stack is run by its name, and the working folder's manifest by none."""

import json

import pytest

from mas_runtime import Agent, ManifestError, SetupError
from mas_runtime.review.stacks import check_stacks
from tests.evals.cases import cases, outcomes
from tests.review.checkout import commit
from tests.shipping.helpers import changes, configure, run
from tests.support.in_process import ask, resume
from tests.support.project import system
from tests.support.provider import call, say


@pytest.fixture
def shop(inside):
    inside.with_note("memory: {type: semantic_persistent, embedder: {type: none}}")
    inside.write("overlays/brief.yaml", "spec: {context: {tone: Be brief.}}")
    inside.write("flavours/own.yaml", "spec: {}")
    configure(inside, "brief", flavour="flavours/own.yaml")
    return inside


def test_a_stack_is_run_recorded_and_replayed(shop):
    shop.llm.script.append(say("ok"))
    shop.run("chat", "--stack", "prod", "-q", "hi", "--record", "recordings/one.jsonl")
    assert "Be brief." in system(shop.last)
    shop.run("replay", "recordings/one.jsonl")
    configure(shop)
    assert "Be brief." in shop.run("replay", "recordings/one.jsonl", "--stack", "prod", code=1).stderr


def test_a_case_recorded_with_a_stack_or_a_flag_says_what_its_replay_needs(shop):
    cases(shop, "name: greets, say: hi")
    shop.llm.policy = lambda request: say("ok")
    assert "warning" not in shop.run("test", "--stack", "prod", "--record").stderr
    assert "add --stack NAME" in outcomes(shop, "--offline")["greets"]
    assert "only with the same --model" in shop.run("test", "--model", "other", "--record").stderr


def test_continuing_a_stacks_session_without_the_stack_warns(shop):
    run(shop, session="first")
    assert "ran as the stack 'prod'" in shop.chat(say("ok"), args=("--continue",)).stderr


def test_arguments_after_the_manifest_move_up(shop):
    assert "Be brief." in shop.run("explain", "--stack", "prod", "context.tone").stdout
    assert "You are clerk." in shop.run("explain", "context.role").stdout
    doc_id = shop.run("memory", "add", "See https://example.com//a/").stdout.strip()
    assert json.loads(shop.run("memory", "export", "--stack", "prod").stdout)["content"].endswith("com//a/")
    assert "has no knowledge" in shop.run("knowledge", "search", "jars", "--stack", "prod", code=1).stderr
    assert "CONTENT" in shop.run("memory", "add", "agent.yaml", code=2).stderr
    assert shop.run("memory", "forget", doc_id, "--stack", "prod").stdout == "1 forgotten\n"


def test_a_stack_takes_no_manifest_and_no_flags(shop):
    for more in (["agent.yaml"], ["--tool", "calculator"]):
        assert "takes the place" in shop.run("validate", "--stack", "prod", *more, code=2).stderr
    with pytest.raises(SetupError, match="takes the place"):
        Agent.load(overlays=["brief"], stack="prod")
    with pytest.raises(SetupError, match=r"no stack 'prd'\. Did you mean 'prod'"):
        Agent.load(stack="prd")


def test_with_neither_the_working_folder_is_meant(shop, monkeypatch):
    ask(shop, say("ok"), manifest=None)
    assert "Be brief." not in system(shop.last)
    monkeypatch.chdir(shop.root / "tools")
    run(shop)
    assert "Be brief." in system(shop.last)
    (shop.root / "agent.yaml").rename(shop.root / "other.yaml")
    assert "no agent.yaml or mas.yaml" in shop.run("chat", "-q", "hi", code=2).stderr


def test_diff_takes_one_stack_or_the_working_folder(shop):
    shop.write("config.yaml", "stacks: {a: {manifest: agent.yaml}, b: {manifest: agent.yaml}}")
    commit(shop)
    assert shop.run("diff", "--base", "HEAD", "--stack", "b").stdout == "b: no change since HEAD.\n"
    (shop.root / "config.yaml").unlink()
    assert shop.run("diff", "--base", "HEAD").stdout == "agent.yaml: no change since HEAD.\n"


def test_a_stacks_own_require_binds_that_stack_alone(shop):
    configure(shop, require={"forbid_tools": ["note"]})
    with pytest.raises(ManifestError, match=r"may not have the tool 'note'.*config\.yaml"):
        Agent.load(stack="prod")
    assert not check_stacks()[0].ok
    ask(shop, say("ok"))
    commit(shop)
    configure(shop)
    assert changes()["require.forbid_tools"][0] == "a weaker require"


def test_a_waiting_turn_is_held_to_its_stacks_require_of_today(shop):
    shop.with_note("governance: {hitl_on_tool: [note]}")
    configure(shop)
    assert run(shop, call("note", {"text": "x"}), session="s").status == "suspended"
    configure(shop, require={"forbid_tools": ["note"]})
    shop.llm.script.append(say("ok"))
    resume(shop, "s", "approve")
    assert shop.lines() == []
