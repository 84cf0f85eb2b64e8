"""`init`, `validate`, `compile` and `explain`."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from mas_runtime import SetupError
from mas_runtime.compiler.explanation import explain
from mas_runtime.compiler.request import Request
from mas_runtime.compiler.validate_files import validate_paths
from tests.compiler.helpers import compiled, infra, patch, team
from tests.support.project import KEY, REPOSITORY, offered
from tests.support.provider import say


def verdicts(*paths):
    return {each.name: each for each in validate_paths([Path(path) for path in paths], Request(""))}


def test_init_writes_an_agent_that_runs_and_that_an_editor_can_check(p):
    said = p.run("init", "My Helper").stdout
    assert "mas-ctl chat 'My Helper/agent.yaml' --infra-ref standard:embedded" in said
    text = (p.root / "My Helper/agent.yaml").read_text()
    schema = re.match(r"# yaml-language-server: \$schema=(.*)", text)[1]
    assert not Path(schema).is_absolute() and "://" not in schema
    jsonschema.validate(yaml.safe_load(text), json.loads((p.root / "My Helper" / schema).read_text()))
    p.chat(say("ok"), manifest="My Helper")
    assert offered(p.last) == ["calculator"]


def test_init_overwrites_nothing(p):
    p.write(".gitignore", "mine\n")
    p.run("init")
    p.write("agent.yaml", "mine\n")
    assert "already exists" in p.run("init", code=1).stderr
    p.run("init", "--schemas")
    assert p.lines("agent.yaml") == p.lines(".gitignore") == ["mine"]
    assert (p.root / ".mas/schemas/overlay.schema.json").exists()


def test_validate_reports_everything_once_and_warnings_pass(p):
    p.agent("behavior: {a: b}")
    assert "agent.yaml:9:3: warning" in p.run("validate", "agent.yaml").stdout
    p.agent("tools: [nope]\nskils: []")
    said = p.run("validate", ".", "agent.yaml", "missing.yaml", code=1).stdout
    assert said.count("unknown tool") == said.count("unknown key") == said.count("no file missing.yaml") == 1
    assert said.endswith("2 files: 3 errors, 0 warnings.\n")


def test_validate_in_json_and_for_github(p):
    p.agent('"a,b\\n::x 100%": 1', path="a:b/agent.yaml")
    report = json.loads(p.run("validate", "a:b", "--format", "json", code=1).stdout)
    problem = report["results"][0]["problems"][0]
    assert (report["ok"], problem["file"], problem["line"], problem["column"]) == (False, "a:b/agent.yaml", 9, 3)
    (line,) = p.run("validate", "a:b", "--format", "github", code=1).stdout.splitlines()
    assert line.startswith("::error file=a%3Ab/agent.yaml,line=9,col=3,") and "a,b%0A::x 100%25" in line


def test_reading_commands_run_no_code_print_no_secret_and_stay_light(p):
    p.write("tools/note.py", "open('ran.txt', 'w').write('x')\ndef note(text: str): ...\n")
    p.write(".env", "OTHER_TOKEN=from-the-env-file\n")
    p.agent(f"tools: [note]\nx-a: [{KEY}, from-the-env-file]\nmemory: {{type: redis, url: 'redis://u:written-out@h'}}")
    p.env["PYTHONPROFILEIMPORTTIME"] = "1"
    for command in ("validate", "compile", "explain"):
        done = p.run(command, "agent.yaml")
        assert not re.search(f"{KEY}|from-the-env-file|written-out", done.both)
        assert "mas_runtime.compiler" in done.stderr and not re.search(r"\| +(litellm|textual)\b", done.stderr)
    assert not p.lines("ran.txt")


def test_compiled_yaml_compiles_to_itself(p):
    p.agent("models: [{temperature: 2e-1, params: {user: '2e-1'}}]")
    patch(p, "context:\n  on: NO\n  rules: |\n    One. \n    Zwei 😀")
    first = p.run("compile", "agent.yaml", "-o", "a.yaml").stdout
    assert "rules: |\n      One. \n      Zwei 😀\n" in first and "max_steps" not in first
    p.write("flat.yaml", first)
    assert p.run("compile", "flat.yaml").stdout == first


def test_explain_shows_lines_overridden_values_and_bindings(p):
    p.with_note()
    patch(p, "context: {role: Second.}\ntools: [calc]")
    said = p.run("explain", "agent.yaml", "-o", "a.yaml", "--set", "role=Third.").stdout
    assert 'spec.context.role = "Third."\n    set by --set role\n    overrode "Second." from a.yaml:2\n    overrode "You are clerk." from agent.yaml:8\n' in said  # fmt: skip
    assert "tool note -> tools/note.py:note (from agent.yaml:9)" in said
    assert "tool calculator -> the bundled tools/calculator.py (from a.yaml:3)" in said


@pytest.mark.parametrize("field, value, source", [
    ("context.role", None, "a.yaml:2"),
    ("spec.tools.note", None, "a.yaml:3"),
    ("spec.models[0].model", "small", "a.yaml:4"),
    ("models.main.model", "small", "a.yaml:4"),
    ("budget.max_tokens", None, "a.yaml:5"),
    ("spec.design_pattern.type", "react", "default"),
    ("design_pattern.params.max_steps", 25, "default"),
    ("max_tool_output_words", 3000, "default"),
])  # fmt: skip
def test_explain_one_field(inside, field, value, source):
    inside.with_note("models: [{model: big}]\nbudget: {max_tokens: 5}")
    patch(inside, "context: {role: null}\ntools_remove: [note]\nmodels: [{model: small}]\nbudget: null")
    (entry,) = explain(compiled("a.yaml"), field)["values"]
    assert entry["value"] == value and source in entry["source"]


def test_explain_follows_a_team_to_a_member_and_suggests_fields(inside):
    inside.agent(name="lead", path="lead.yaml")
    inside.agent(path="clerk.yaml")
    desk = compiled(manifest=team(inside))
    assert explain(desk, "agents.clerk.context.role")["values"][0]["source"] == "clerk.yaml:8"
    with pytest.raises(SetupError, match="Did you mean 'role'"):
        explain(desk, "agents.clerk.context.rol")


def test_a_folder_is_searched_for_our_files_only(inside):
    inside.with_note()
    patch(inside, "context: {a: b}", "overlays/dry.yaml")
    patch(inside, "tools: {allowed: [note]}", "flavours/strict.yaml")
    infra(inside, "LLMProxy", "{proxy: {api_base: 'http://h'}}")
    inside.write("config.yaml", "mas_ctl: {flavour: local}")
    inside.write("mcp.json", '{"mcpServers": {"s": {"command": "x"}}}')
    inside.write("skills/a/SKILL.md", "A rule.")
    inside.write("k8s/deployment.yaml", "apiVersion: apps/v1\nkind: Deployment\nspec: {}")
    inside.write("k8s/chart.yaml", "apiVersion: v1\nspec:\n  {{- if x }}")
    inside.write("site/config.yaml", "theme: dark")
    inside.write("node_modules/x/agent.yaml", "nonsense")
    found = verdicts(".")
    assert sorted(each.kind for each in found.values()) == [
        "Agent",
        "Config",
        "Flavour",
        "LLMProxy",
        "Overlay",
        "Skill",
        "mcpServers",
    ]
    assert not any(each.problems for each in found.values())


@pytest.mark.parametrize("name, content, expected", [
    ("agent.yaml", "", "empty"),
    ("agent.yaml", "metadata: {name: a}\nspec: {description: d}", "needs 'apiVersion'"),
    ("x.yaml", "apiVersion: mas/v1\nkind: Agnet", "Did you mean 'Agent'?"),
    ("x.yaml", "apiVersion: v1\nkind: Agent\nmetadata: {name: a}\nspec: {description: d}", "Write `mas/v1`"),
    ("x.yaml", "apiVersion: mas/v1\nspec: [", "invalid YAML"),
    ("overlays/x.yaml", "spce: {}", "Did you mean 'spec'?"),
    ("overlays/x.yaml", "spec: {design_pattern: {type: react, params: {max_step: 1}}}", "Did you mean 'max_steps'?"),
    ("overlays/x.yaml", "spec: {agents: {a: {skils: []}}}", "Did you mean 'skills'?"),
    ("flavours/x.yaml", "spec: {llm: {}}", "unknown key 'llm'"),
    ("config.yaml", "stacks: {a: {overlays: []}}", "needs 'manifest'"),
    ("mcp.json", '{"mcpServers": {"s": {"comand": "x"}}}', "Did you mean 'command'?"),
    ("notes.txt", "", "holds no manifest"),
])  # fmt: skip
def test_a_faulty_file_in_a_folder_is_not_passed_over(inside, name, content, expected):
    inside.write(name, content)
    (verdict,) = verdicts(".").values()
    assert not verdict.ok and expected in "\n".join(map(str, verdict.problems))


def test_a_member_in_a_folder_is_judged_with_its_team(inside):
    inside.agent(name="lead", path="lead.yaml")
    inside.agent("tools: ['mcp:s']", path="clerk.yaml")
    team(inside, f"infra_refs: [{infra(inside, 'ToolServerRegistry', '{tool_servers: [{id: s, command: x}]}')}]")
    assert all(each.ok for each in verdicts(".").values())
    assert not verdicts("clerk.yaml")["clerk.yaml"].ok


def test_a_python_tool_and_an_env_file_can_be_named_too(inside):
    inside.write("tools/note.py", "def nota(text): ...")
    inside.write(".env", "A=1\nsk-pasted-without-a-name\n")
    tool, env = (str(each.problems[0]) for each in verdicts("tools/note.py", ".env").values())
    assert "does not define 'note'" in tool and env.startswith(".env:2:1: warning") and "sk-" not in env


def test_flags_with_nothing_to_apply_to_are_refused(inside):
    with pytest.raises(SetupError, match="Agent or a MAS"):
        validate_paths([Path(patch(inside, "context: {a: b}"))], Request("", tools=["calc"]))


def test_every_bundled_file_is_valid(inside):
    found = verdicts(*(REPOSITORY / folder for folder in ("flavours", "overlays", "library")))
    assert len(found) > 10 and [str(problem) for each in found.values() for problem in each.problems] == []
