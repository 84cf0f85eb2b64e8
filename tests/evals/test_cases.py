"""`mas-ctl test` against a model."""

import json
import re
from xml.etree import ElementTree

import pytest
import yaml

from mas_runtime.compiler.request import Request
from mas_runtime.compiler.validate_files import validate_paths
from mas_runtime.core.errors import ManifestError, SetupError
from mas_runtime.evals.cases.from_session import write_case
from mas_runtime.evals.cases.selection import select_suites
from mas_runtime.sessions.file_store import find_session
from tests.evals.cases import TEST, cases, obedient, outcomes
from tests.support.in_process import ask, resume
from tests.support.project import KEY, texts
from tests.support.provider import call, error, say
from tests.tools.mcp.scripted import heard, listed, scripted

MILK = "say: note text=milk, stubs: {note: Stored.}"
PASSING = {
    "calls": f"{MILK}, expect: {{calls: [{{tool: note, args: {{text: milk}}}}], not_called: shell}}",
    "text": "say: Good  MORNING 18, expect: {contains: [good morning, 1], not_contains: night, regex: 'M.*G \\d+$'}",
    "a ground truth": "say: It is 18.00, expect: {ground_truth: 18}",
    "output": """say: '{"a": {"b": 1.0, "c": 2}, "d": [true]}', expect: {output: {a: {b: 1}, d: [true]}}""",
    "turns": "say: [note text=a, calculator expression=6*7], stubs: {'effect:write': ok}, "
    "expect: {calls: [note, calculator], contains: 42, max_llm_calls: 4}",
    "a stub for a read": "say: calculator expression=1, stubs: {'*': no, calculator: {n: 1.10}}, "
    """expect: {contains: '{"n": 1.1}'}""",
    "approved": "say: pay eur=5, stubs: {pay: Paid.}, approve: true, expect: {calls: [pay], contains: paid}",
    "denied": "say: pay eur=5, approve: false, expect: {not_called: pay}",
    "waiting": "say: pay eur=5, expect: {status: suspended, calls: [{tool: pay, args: {eur: '5'}}], not_called: pay}",
    "blocked": "say: note text=x, user: eve, expect: {not_called: '*'}",
    "rubric": "say: Hello there, expect: {rubric: [It says Hello, It says there]}",
}
FAILING = {
    "another argument": (
        f"{MILK}, expect: {{calls: [{{tool: note, args: {{text: silk}}}}]}}",
        'a call of note with {"text": "silk"}. The agent:\n    called note {"text": "milk"}\n    answered "Done: Stored."',
    ),
    "another order": (
        "say: [note text=a, calculator expression=1], stubs: {note: ok}, expect: {calls: [calculator, note]}",
        "a call of note, after the one of calculator",
    ),
    "one call for two": (f"{MILK}, expect: {{calls: [note, note]}}", "after the one of note"),
    "called": (f"{MILK}, expect: {{not_called: ['effect:write']}}", "but clerk called note"),
    "a refused call": ("say: pay eur=5, approve: false, expect: {calls: [pay]}", "which did not run"),
    "missing text": ("say: hi, expect: {contains: [hi, ho]}", 'to contain "ho"'),
    "unwanted text": ("say: hi, expect: {not_contains: HI}", 'not to contain "HI"'),
    "no match": ("say: hi, expect: {regex: ^H}", "to match '^H'"),
    "part of a number": ("say: It is 180, expect: {ground_truth: 18}", 'expected the answer "18"'),
    "true for 1": ("""say: '{"a": true}', expect: {output: {a: 1}}""", "the output to include"),
    "too many calls": (f"{MILK}, expect: {{max_llm_calls: 1}}", "but there were 2"),
    "not approved": ("say: pay eur=5", "the status ok, but it is suspended. `approve: true`"),
    "cut short": ("say: [pay eur=5, hi], expect: {status: suspended}", "turn 1 of 2 ended suspended"),
    "no stub": ("say: note text=milk", "the write tool note has no stub"),
    "approved with no stub": ("say: pay eur=5, approve: true", "the write tool pay has no stub"),
    "a false rubric": ("say: hi, expect: {rubric: It says bye}", 'the judge disagrees: "I looked."'),
}
RULES = """
tools: [note, pay, calculator]
governance:
  hitl_on_tool: [pay]
  policies: [{name: eve, action: block, trigger: {on: tool_input, condition: "user == 'eve'"}}]
"""


def test_every_assertion_holds_or_fails_alike_live_and_offline(p):
    p.with_note()
    p.write("tools/pay.py", "def pay(eur: str):\n    open('notes.txt', 'a').write('paid')\n")
    p.agent(RULES)
    p.llm.policy = obedient
    entries = PASSING | {name: entry for name, (entry, _) in FAILING.items()}
    cases(p, *(f"name: {name}, {entry}" for name, entry in entries.items()))
    live = outcomes(p, "--record")
    assert {name: live[name] for name in PASSING} == dict.fromkeys(PASSING, "")
    for line, (name, (_, words)) in enumerate(FAILING.items(), 7 + len(PASSING)):
        assert live[name].startswith(f"{line} error case '{name}': ") and words in live[name], live[name]
    assert p.lines() == [] and not list(p.home.rglob("*.jsonl"))  # No write ran, and no session is left.
    assert len(list((p.root / "tests/notes.test.recordings").iterdir())) == len(PASSING)

    requests = len(p.llm.requests)
    del p.env["OPENAI_API_KEY"]
    offline = outcomes(p, "--offline")
    assert all(offline[name] == "" for name in PASSING) and all("no recording" in offline[name] for name in FAILING)
    assert len(p.llm.requests) == requests


def test_no_write_runs_in_a_member_a_tool_server_or_a_remote_agent(p):
    p.with_note("infra_refs: [mcp.json]")
    p.agent("tools: [note, 'mcp:shop']\ninfra_refs: [mcp.json]", path="clerk.yaml")
    p.agent(name="lead", path="lead.yaml")
    tools = listed("wipe"), listed("env", annotations={"readOnlyHint": True})
    p.write("mcp.json", json.dumps({"mcpServers": {"shop": scripted(p, "shop", *tools)}}))
    members = f"{{id: lead, ref: lead.yaml}}, {{id: clerk, ref: clerk.yaml}}, {{id: far, url: '{p.llm.url}'}}"
    spec = f"{{agency: {{agents: [{members}]}}, workflow: {{entry: lead}}}}"
    p.write("mas.yaml", f"apiVersion: mas/v1\nkind: MAS\nmetadata: {{name: desk}}\nspec: {spec}")
    p.llm.policy = obedient
    cases(
        p,
        "name: member, say: delegate_to_clerk task=note+text=a",
        "name: server, say: delegate_to_clerk task=wipe+all=1",
        "name: remote, say: delegate_to_far task=go",
        "name: stubbed, say: [delegate_to_clerk task=wipe+all=1, delegate_to_far task=go], "
        "stubs: {'mcp:shop/wipe': Wiped., far: Gone.}, "
        "expect: {calls: [delegate_to_clerk, wipe, delegate_to_far], contains: gone}",
        "name: of no use, say: hi, stubs: {clerk: x, ntoe: y}, expect: {not_called: wpie}",
        head="manifest: ../mas.yaml",
    )
    said = outcomes(p, "--record")
    assert "tool note has no stub" in said["member"] and "tool wipe has no stub" in said["server"]
    assert "remote member far has no stub" in said["remote"] and said["stubbed"] == ""
    assert all(words in said["of no use"] for words in ("stub their tools", "mean 'note'?", "mean 'wipe'?"))
    assert p.lines() == heard(p, "shop", "tools/call") == p.llm.fetched == []


def test_a_case_sees_only_the_seeds_and_leaves_the_users_memories_alone(inside):
    memory = "{type: semantic-persistent, embedder: {type: none}}"
    inside.agent(f"tools: [memory-search]\nmemory: {memory}\nmemory_seed: [{{content: The tea is green.}}]")
    ask(inside, call("memory_store", {"content": "My tea is private."}), say("ok"))
    stored = {path: path.read_bytes() for path in inside.home.rglob("*") if path.is_file()}
    inside.llm.policy = obedient
    look = "say: memory_search query=tea, expect: {contains: green, not_contains: [private, black]}"
    cases(inside, "name: a, say: [memory_store content=Black+tea., tea], expect: {contains: black}", f"name: b, {look}")
    inside.agent("memory: {type: redis}", name="other", path="other.yaml")  # Its server is neither there nor needed.
    cases(inside, "name: c, say: hi", head="manifest: ../other.yaml", path="tests/other.test.yaml")
    cases(inside, f"name: d, {look}", path="tests/third.test.yaml")
    assert outcomes(inside, code=0) == dict.fromkeys("abcd", "")
    now = {path: path.read_bytes() for path in inside.home.rglob("*") if path.is_file()}
    # A live case's model calls are paid for, so the ledger counts them.
    [ledger] = (path for path in now.keys() | stored.keys() if now.get(path) != stored.get(path))
    assert ledger.name == "usage.log" and now[ledger].startswith(stored[ledger])
    assert now[ledger].count(b"\n") == len(inside.llm.requests)


def test_all_runs_must_pass_and_a_failure_is_only_text(p):
    p.agent()
    cases(p, "name: steady, say: hi, expect: {contains: yes}", "name: shaky, say: hi, expect: {contains: yes}")
    p.llm.script += [*[say("yes")] * 4, say(f"no \x1b[2J\n::error::x {KEY}"), say("yes")]
    said = p.run("test", TEST, "--runs", "3", "--record", code=1).stdout
    assert said.splitlines()[:2] == [f"PASS  steady  ({TEST}:7)", f"FAIL  shaky  ({TEST}:8)"]
    assert "1 of 3 runs failed" in said and said.endswith(f"1 failed, 1 passed and recorded.\nFAILED {TEST}:8 shaky\n")
    assert "\x1b" not in said and "\n::" not in said and KEY not in said
    assert [path.name for path in (p.root / "tests/notes.test.recordings").iterdir()] == ["steady.jsonl"]


def test_junit_has_a_row_for_each_case_even_if_the_model_or_the_judge_fails(p):
    p.agent()
    rubric = "say: hi, expect: {rubric: Kind.}"
    cases(p, "name: a <b>, say: hi", "name: refused, say: hi", f"name: planted, {rubric}", head="judge_model: big")
    p.llm.script += [say("ok"), error(400, "No."), *[say('{"pass": true}')] * 3]
    rows = ElementTree.fromstring(p.run("test", "--format", "junit", code=1).stdout).findall(".//testcase")
    assert [(row.get("classname"), row.get("name"), len(row)) for row in rows] == [
        (TEST, "a <b>", 0), (TEST, "refused", 1), (TEST, "planted", 1)
    ]  # fmt: skip
    assert "ended failed" in rows[1][0].text and "gave no verdict" in rows[2][0].text and p.last["model"] == "big"


def test_init_writes_a_test_that_passes(p):
    assert "mas-ctl test shop/tests --record" in p.run("init", "shop").stdout
    p.llm.script += [call("calculator", {"expression": "17*23"}), say("391")]
    assert p.run("test", "shop/tests").stdout.endswith("1 passed.\n") and "391" in texts(p.last, "tool")[0]


def test_a_session_becomes_a_case_that_passes(inside):
    inside.with_note()
    inside.write("careful.yaml", "spec: {governance: {hitl_on_tool: [note]}}")
    inside.write("config.yaml", "stacks: {prod: {manifest: agent.yaml, overlays: [careful.yaml]}}")
    inside.llm.policy, stack = obedient, {"manifest": None, "stack": "prod"}
    ask(inside, query=f"yes: {KEY}\n# no", session="s", user="ana", **stack)
    ask(inside, query="note text=milk", session="s", user="ana", **stack)
    resume(inside, "s", "approve", **stack)
    assert "tests/s.test.yaml" in inside.run("test", "--from-session", "s").stdout
    assert yaml.safe_load((inside.root / "tests/s.test.yaml").read_text())["spec"] == {
        "stack": "prod",
        "cases": [
            {
                "name": "s",
                "say": ["yes: [redacted]\n# no", "note text=milk"],
                "user": "ana",
                "stubs": {"note": "noted milk"},
                "approve": True,
                "expect": {"status": "ok", "calls": [{"tool": "note", "args": {"text": "milk"}}]},
            }
        ],
    }
    assert outcomes(inside, code=0) == {"s": ""} and inside.lines() == ["milk"]


def test_a_case_from_a_session_is_added_to_a_test_and_nothing_is_lost(inside):
    inside.agent()
    cases(inside, "name: mine, say: hi", head="manifest: ../agent.yaml  # Mine.")
    before, warnings, path = (inside.root / TEST).read_text(), [], inside.root / TEST
    ask(inside, say("ok"), session="s", tools=["calculator"])
    write_case(find_session("s"), path, warnings.append)
    assert path.read_text().startswith(before) and len(select_suites([], Request(""))[0][0].test.cases) == 2
    with pytest.raises(SetupError, match="already"):
        write_case(find_session("s"), path, warnings.append)
    path.write_text(before + "x-note: last\n")
    with pytest.raises(SetupError, match="does not end with its cases"):
        write_case(find_session("s"), path, warnings.append)
    write_case(find_session("s"), None, warnings.append)
    assert len(warnings) == 1 and "overlays, flags" in warnings[0]


INVALID = [
    (["name: a, say: hi, expect: {contain: x}"], "", ":7:.*unknown key 'contain'.*'contains'"),
    (["name: a, say: hi, expect: {regex: '('}"], "", ":7:.*not a regular expression"),
    (["name: a, say: hi, expect: {contains: ' '}"], "", ":7:.*contains is empty"),
    (["name: a, say: hi", "name: a, say: ho"], "", ":8:.*is taken"),
    (["name: a, say: []"], "", ":7:.*say is empty"),
    (["name: a, say: hi, approve: maybe"], "", ":7:.*true or false"),
    ([], "", "needs 'cases'"),
    (["name: a, say: hi"], "manifest: agent.yaml", ":5:.*no file tests/agent.yaml"),
    (["name: a, say: hi"], "stack: prd", ":5:.*no stack 'prd'.*'prod'"),
    (["name: a, say: hi"], "stack: prod\n  manifest: ../agent.yaml", ":5:.*not both"),
    (["name: a, say: [hi"], "", ":7:"),
]


@pytest.mark.parametrize("entries, head, message", INVALID)
def test_an_invalid_test_is_refused_by_validate_and_before_anything_runs(inside, entries, head, message):
    inside.agent()
    inside.write("config.yaml", "stacks: {prod: {manifest: agent.yaml}}")
    cases(inside, *entries, head=head)
    [verdict] = validate_paths([inside.root / "tests"], Request(""))
    assert not verdict.ok and re.search(message, str(verdict.problems[0]))
    with pytest.raises(ManifestError, match=message):
        select_suites([], Request(""))


def test_running_no_case_is_never_a_pass(inside):
    inside.agent()
    inside.write("charts/web.test.yaml", "suite: another program's\n")
    with pytest.raises(ManifestError, match="holds no test"):
        select_suites([], Request(""))
    with pytest.raises(ManifestError, match="not a Test"):
        select_suites([inside.root / "agent.yaml"], Request(""))
    cases(inside, "name: greets, say: hi")
    with pytest.raises(SetupError, match="Did you mean 'greets'"):
        select_suites([], Request(""), ["greet"])
