"""What a release promises. Add to the samples as the product grows; never change or remove what they hold."""

import dataclasses
import inspect
import json
import pickle
import re
from typing import get_args

import pytest

import mas_runtime
from mas_runtime import Agent, ManifestError, ToolContext
from mas_runtime.api import Memory
from mas_runtime.core.effects import Question
from mas_runtime.core.events import Event
from mas_runtime.core.problems import Place, Problem
from mas_runtime.memory import MemoryRecord, SavedMemory
from tests.support.in_process import ask
from tests.support.project import NOTE, REPOSITORY, offered, system
from tests.support.provider import call, error, say
from tests.tools.mcp.scripted import scripted

SAMPLES = REPOSITORY / "tests/samples"
REACHED_THROUGH_OTHERS = (Memory, MemoryRecord, SavedMemory, Question, Problem, Place)


def signature(function):
    plain = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    return str(inspect.Signature(plain)) + " async" * is_async


def described(name, thing):
    if not inspect.isclass(thing):
        yield name + (signature(thing) if callable(thing) else "")
    elif issubclass(thing, Exception):
        yield f"{name} < {thing.__base__.__name__}, exit {thing.exit_code}"
    elif dataclasses.is_dataclass(thing) or issubclass(thing, tuple | dict):
        yield f"{name}: {', '.join(thing.__annotations__)}"
    else:
        for member in sorted(each for each in vars(thing) if not each.startswith("_")):
            yield from described(f"{name}.{member}", getattr(thing, member))


def python_surface():
    things = {name: getattr(mas_runtime, name) for name in dir(mas_runtime)}
    things |= {each.__name__: each for each in REACHED_THROUGH_OTHERS}
    return [line for name, thing in things.items() for line in described(name, thing)]


def test_the_python_names_are_those_that_were_promised():
    assert python_surface() == (SAMPLES / "python-names.txt").read_text().splitlines()


def test_a_printed_tool_context_shows_no_variable():
    assert "hunter2" not in repr(ToolContext("clerk", "s", None, {"DB_PASSWORD": "hunter2"}))


def test_a_manifest_error_can_come_back_from_another_process(inside):
    inside.agent("tools: [nothing]")
    with pytest.raises(ManifestError) as caught:
        Agent.load("agent.yaml")
    assert pickle.loads(pickle.dumps(caught.value)).problems == caught.value.problems


PLUGIN = """
    async def shout(ctx, task):
        return (await ctx.llm(ctx.conversation(task), tools=True)).text.upper()

    def stock() -> int:
        return 3

    class Audit:
        def on_event(self, event):
            print("heard", event["event"])
"""


def test_a_package_can_use_each_entry_point_group(p):
    groups = {"patterns": "shout = acme:shout", "tools": "stock = acme:stock", "listeners": "audit = acme:Audit"}
    groups["libraries"] = "acme = acme"
    p.write("site/acme-1.dist-info/entry_points.txt", "".join(f"[mas.{k}]\n{v}\n" for k, v in groups.items()))
    p.write("site/acme/__init__.py", PLUGIN)
    p.write("site/acme/skills/tides/SKILL.md", "Mind the tide.")
    p.env["PYTHONPATH"] = str(p.root / "site")
    p.agent("design_pattern: {type: shout}\ntools: [stock]\nplugins: [audit]\nskills: [tides]")
    done = p.chat(say("ok"))
    assert (done.stdout, offered(p.last)) == ("OK\n", ["stock"])
    assert "heard turn_end" in done.stderr and "Mind the tide." in system(p.last)


LEAD = """
    design_pattern: {type: auto, params: {choices: [react]}}
    models: [{fallback: [spare]}]
    context_providers: ['facts.py:fact']
    context_manager: {type: summarising, params: {summary_threshold: 1, keep_turns: 1}}
    memory: {type: semantic, embedder: {type: none}}
"""
CLERK = """
    tools: [note, look, ask_user]
    governance:
      hitl_on_tool: [note]
      policies:
        - {name: seen, trigger: {on: tool_output, tool: look}, action: log}
        - {name: rude, trigger: {on: llm_output, condition: "output == 'rude'"}, action: terminate}
"""
TEAM = """
    apiVersion: mas/v1
    kind: MAS
    metadata: {name: desk}
    spec:
      agency: {agents: [{id: lead, ref: lead.yaml}, {id: clerk, ref: clerk.yaml}]}
      workflow: {entry: lead}
      member_memory: true
"""
LOOK = """
    from mas_runtime import Cited
    def look():
        return Cited("high", [{"title": "Tides", "url": "https://tides.example/"}])
"""


def events_of_every_kind(p):
    p.write("tools/note.py", NOTE)
    p.write("tools/look.py", LOOK)
    p.write("facts.py", "def fact(query):\n    return 'A fact.' if query != 'second' else 1 / 0\n")
    p.agent(LEAD, "lead", "lead.yaml")
    p.agent(CLERK, "clerk", "clerk.yaml")
    p.write("mas.yaml", TEAM)
    delegate = call("delegate_to_clerk", {"task": "file it"})
    p.llm.script += [error(429, "busy", headers={"Retry-After": "0"}), error(404, "gone"), delegate, call("look", {})]
    p.llm.script += [call("note", {"text": "a"}), say("filed"), say("done"), call("grow", {}), say("ok")]
    p.llm.script += [say("The gist."), delegate, call("ask_user", {"question": "Where?"}), say("rude")]
    p.run("chat", "mas.yaml", "--session", "s", "--user", "ana", "-q", "first", code=5)
    p.run("resume", "s", "--approve", "--steer", "Be brief.")
    p.write("mcp.json", json.dumps({"mcpServers": {"east": scripted(p, "east", "grow")}}))
    p.agent(LEAD + "    infra_refs: [mcp.json]\n    tools: ['mcp:east']\n", "lead", "lead.yaml")
    p.run("chat", "mas.yaml", "--session", "s", "--user", "ana", "-i", stdin="second\nthird\nHere.\n/reset\n", code=4)
    return p.events()


def documented():
    """By kind, the fields that an event always has, and those that it may have."""
    table = (REPOSITORY / "docs/events.md").read_text("utf-8").partition("| May have |")[2].partition("\n\n")[0]
    rows = [[set(re.findall(r"`(\w+)`", cell)) for cell in line.split("|")[1:4]] for line in table.splitlines()[2:]]
    return {kind: (always, maybe) for kinds, always, maybe in rows for kind in kinds}


def shapes(value, path):
    yield path, "number" if type(value) in (int, float) else type(value).__name__
    if isinstance(value, dict):
        yield from (shape for key, each in value.items() for shape in shapes(each, f"{path}.{key}"))
    elif isinstance(value, list):
        yield from (shape for each in value for shape in shapes(each, f"{path}[]"))


def test_events_are_as_documented_and_have_all_that_those_of_version_1_had(p):
    events, manual = events_of_every_kind(p), documented()
    envelope = {"v", "event", "timestamp", "agent", "session", "trace_id", "seq"}
    assert {event["event"] for event in events} == manual.keys()
    for event in events:
        always, maybe = manual[event["event"]]
        assert envelope | always <= event.keys() <= envelope | always | maybe | {"id", "dp_state"}, event
    sample = map(json.loads, (SAMPLES / "events-1.jsonl").read_text("utf-8").splitlines())
    promised, today = ({shape for one in each for shape in shapes(one, one["event"])} for each in (sample, events))
    assert not promised - today
    assert [(each["hook"], each["rule"], each["decision"]) for each in p.events("governance_decision")] == [
        ("tool_output", "seen", "log"),
        ("tool_input", "hitl_on_tool", "approve"),
        ("question", "ask_user", "answer"),
        ("llm_output", "rude", "stop"),
    ]


def test_every_event_in_a_journal_has_the_fields_of_its_type(p):
    events_of_every_kind(p)
    types = {get_args(each.__annotations__["event"])[0]: each for each in get_args(Event)}
    [journal] = p.home.rglob("sessions/**/*.jsonl")
    events = [json.loads(line) for line in journal.read_text("utf-8").splitlines()[1:]]
    assert {event["event"] for event in events} == types.keys() - {"text_delta"}
    for event in events:
        declared = types[event["event"]]
        assert declared.__required_keys__ <= event.keys() <= declared.__annotations__.keys(), event


def test_the_events_of_version_1_still_plot(p):
    assert "clerk" in p.run("plot", "trajectory", str(SAMPLES / "events-1.jsonl"), program="mas-lab").stdout


def test_a_turn_with_a_setting_of_a_newer_version_is_not_resumed_without_it(inside):
    inside.with_note("governance: {hitl_on_tool: true}")
    ask(inside, call("note", {"text": "a"}), session="s")
    [journal] = inside.home.rglob("sessions/*/*.jsonl")
    journal.write_text(journal.read_text().replace('"max_seconds":', '"max_writes":0,"max_seconds":'))
    assert "'max_writes'. Upgrade" in inside.run("resume", "s", "--approve", code=1).stderr and inside.lines() == []
