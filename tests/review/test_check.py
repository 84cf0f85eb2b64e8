import json
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest

from mas_runtime import SetupError
from mas_runtime.review.check_formats import as_github, as_junit, as_sarif
from mas_runtime.review.stacks import check_stacks
from tests.compiler.helpers import patch, team
from tests.support.programs import npm_file
from tests.support.provider import call, say

CONFIG = """
    stacks:
      dev: {manifest: agent.yaml}
      prod: {manifest: agent.yaml, overlays: [prod], flavour: prod}
    require: {approval_for: [note]}
"""


@pytest.fixture
def workspace(inside):
    inside.with_note("governance: {hitl_on_tool: [note]}")
    patch(inside, "context: {tone: dry}", "overlays/prod.yaml")
    inside.write("config.yaml", CONFIG)
    return inside


def said(*arguments):
    verdicts = check_stacks(*arguments)
    return "\n".join(f"{each.name} {problem}" for each in verdicts for problem in each.problems if not each.ok)


def test_check_names_the_stack_and_the_line_and_needs_no_key(workspace):
    del workspace.env["OPENAI_API_KEY"]
    assert workspace.run("check").stdout.endswith("2 stacks: 0 errors, 0 warnings.\n")
    patch(workspace, "governance: null", "overlays/prod.yaml")
    lines = workspace.run("check", code=1).stdout.splitlines()
    assert lines[:2] == ["OK    dev  (stack)", "FAIL  prod  (stack)"]
    assert lines[2].startswith("overlays/prod.yaml:2:3: error: require.approval_for")


def test_recordings_are_replayed_against_each_stack(workspace):
    workspace.write("tools/note.py", "print('noise on import')\ndef note(text: str) -> str:\n    return text\n")
    workspace.agent("tools: [note]")
    workspace.write("config.yaml", """
        stacks:
          dev: {manifest: agent.yaml, recordings: [recordings/*.jsonl]}
          dry: {manifest: agent.yaml, overlays: [prod], recordings: [recordings]}
    """)  # fmt: skip
    workspace.chat(call("note", {"text": "a"}), say("ok"), args=("--record", "recordings/one.jsonl"))
    del workspace.env["OPENAI_API_KEY"]
    dev, dry = json.loads(workspace.run("check", "--format", "json", code=1).stdout)["results"]
    (problem,) = dry["problems"]
    assert dev["ok"] and (problem["rule"], problem["file"], problem["line"]) == ("replay", "overlays/prod.yaml", 2)
    assert "recordings/one.jsonl" in problem["message"] and len(workspace.llm.requests) == 2


@pytest.mark.parametrize("config, expected", [
    ("require: {approval_for: [note]}", "no stacks are listed"),
    ("stacks:\n  a: {manifest: agnet.yaml}", "a config.yaml:2:7: error: there is no file agnet.yaml. Did you mean 'agent.yaml'?"),
    ("stacks:\n  a: {manifest: agent.yaml, overlays: [prd]}", "a config.yaml:2:40: error: unknown overlay 'prd'"),
    ("stacks:\n  a: {manifest: agent.yaml, overlay: [prod]}", "Did you mean 'overlays'?"),
    ("stacks:\n  a: {manifest: agent.yaml, recordings: [gone/*.jsonl]}", "no recording matches"),
    ("stacks:\n  a: {manifest: agent.yaml, recordings: [agent.yaml]}", "replay of agent.yaml"),
    ("stacks: [", "invalid YAML"),
    ("{apiVersion: mas/v1, kind: Agent, spec: {}}", "Run `mas-ctl validate` on it"),
])  # fmt: skip
def test_a_config_that_would_check_less_than_it_seems_fails(workspace, config, expected):
    workspace.write("config.yaml", config)
    assert expected in said()


def test_with_no_config_there_is_nothing_to_pass(inside):
    assert "there are no stacks" in said()


def test_a_stack_outside_the_workspace_is_held_to_its_rules(workspace):
    workspace.agent("tools: [calc]", path="../home/agent.yaml")
    workspace.write("config.yaml", "stacks: {far: {manifest: ../home}}\nrequire: {forbid_tools: [calc]}")
    assert "require.forbid_tools" in said()


def test_a_manifest_that_is_in_no_stack_is_mentioned(workspace):
    workspace.agent(name="lead", path="lead.yaml")
    workspace.agent(path="clerk.yaml")
    team(workspace)
    workspace.write("config.yaml", "stacks: {dev: {manifest: agent.yaml}, desk: {manifest: mas.yaml}}")
    for path in ("shadow/agent.yaml", ".cache/agent.yaml", "other/agent.yaml"):
        workspace.agent(path=path)
    workspace.write("other/config.yaml", "stacks: {own: {manifest: agent.yaml}}")
    workspace.write("cluster.yaml", "apiVersion: example.com/v1\nkind: Agent\n")
    *_, mention, summary = workspace.run("check").stdout.splitlines()
    assert mention.startswith("shadow/agent.yaml:2:1: warning: this Agent is in no stack")
    assert summary == "2 stacks: 0 errors, 1 warning."
    assert [each.problems for each in check_stacks(None, ["dev"])] == [[]]


def test_one_stack_can_be_chosen(workspace):
    assert [each.name for each in check_stacks(Path("."), ["prod"])] == ["prod"]
    with pytest.raises(SetupError, match="Did you mean 'prod'"):
        check_stacks(None, ["prd"])


def test_machine_formats_give_paths_from_the_checkout_and_name_the_stacks(workspace, monkeypatch):
    workspace.write("config.yaml", CONFIG.replace("agent.yaml", "my agent.yaml"))
    (workspace.root / "agent.yaml").unlink()
    workspace.agent('"<a>\\x01[b](c)": 1\nbehavior: {a: b}', path="my agent.yaml")
    monkeypatch.chdir(workspace.root / "overlays")
    verdicts = check_stacks()
    run = json.loads(as_sarif(verdicts))["runs"][0]
    error, warning = run["results"]
    where = {"artifactLocation": {"uri": "my%20agent.yaml"}, "region": {"startLine": 9, "startColumn": 3}}
    assert error["locations"] == [{"physicalLocation": where}] and warning["level"] == "warning"
    assert error["ruleId"] in [rule["id"] for rule in run["tool"]["driver"]["rules"]]
    assert error["message"]["text"].endswith("(stacks dev, prod)") and "\\[b\\](c)" in error["message"]["text"]
    assert as_github(verdicts).startswith("::error file=my agent.yaml,line=9,col=3,")
    cases = ElementTree.fromstring(as_junit(verdicts)).findall(".//testcase")
    assert [(case.get("name"), "<a>" in case.find("failure").text) for case in cases] == [("dev", True), ("prod", True)]


def test_sarif_fits_its_schema(workspace):
    schema = json.loads(npm_file("@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json").read_text("utf-8"))
    patch(workspace, 'governance: null\nbehavior: {a: b}\n"{0} [a [b]](c)": 1', "overlays/é #1.yaml")
    patch(workspace, "skils: []", "../home/far.yaml")
    workspace.write("config.yaml", """
        stacks:
          fine: {manifest: agent.yaml}
          near: {manifest: agent.yaml, overlays: ["overlays/é #1.yaml", ../home/far.yaml]}
          gone: {manifest: agent.yaml, recordings: [agent.yaml]}
        require: {approval_for: [note]}
    """)  # fmt: skip
    reports = [
        json.loads(as_sarif(each)) for each in (check_stacks(), check_stacks(None, ["fine"]), check_stacks(Path("no")))
    ]
    for report in reports:
        jsonschema.validate(report, schema)
    results = reports[0]["runs"][0]["results"]
    assert {each["ruleId"] for each in results} == {"format", "require", "replay"}
    assert any(r"{{0}} \[a \[b\]\](c)" in each["message"]["text"] for each in results)
    results[0]["level"] = "fatal"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(reports[0], schema)


def test_a_key_cannot_forge_a_line_of_the_report(workspace):
    patch(workspace, r'"a\nOK    prod\n  ::error::b": 1', "overlays/prod.yaml")
    assert len(workspace.run("check", code=1).stdout.splitlines()) == 4
    assert len(as_github(check_stacks()).splitlines()) == 1
