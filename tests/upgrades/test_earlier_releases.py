"""Each earlier release stores something, and today's code goes on with it. Only commands and public names are used."""

import asyncio
import csv
import json

import pytest

from mas_runtime import Agent
from tests.server.served import Served
from tests.support.project import texts, wait_for
from tests.support.provider import call, error, say
from tests.support.temporal import start_worker, temporal_server
from tests.upgrades.releases import RELEASES, install, unpack, using

ASKS_FIRST = "governance: {hitl_on_tool: [note]}"
SESSION = ("--session", "s")
ON_TEMPORAL = (*SESSION, "--flavour", "distributed")
PAY = '''
    import os, time

    def pay() -> str:
        """Pay, and wait for the bank."""
        with open("paid.txt", "a") as log:
            log.write("paid\\n")
        while not os.path.exists("confirmed"):
            time.sleep(0.05)
        return "confirmed"
'''
TEAM = """
    apiVersion: mas/v1
    kind: MAS
    metadata: {name: office}
    spec:
      agency:
        agents: [{id: clerk, ref: clerk.yaml}]
      workflow: {entry: clerk}
"""


@pytest.fixture(scope="session", params=RELEASES)
def earlier(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    unpack(request.param, folder)
    return install(folder)


@pytest.fixture
def p(p, monkeypatch):
    """With this process in the project's folder and environment, for the Python API."""
    monkeypatch.chdir(p.root)
    for name, value in p.env.items():
        monkeypatch.setenv(name, value)
    return p


@pytest.fixture(scope="module")
def temporal():
    with temporal_server() as address:
        yield address


class Commands:
    def __init__(self, p, flavour="local"):
        self.p, self.flavour = p, flavour

    def ask(self, query, user=None):
        whose = ("--user", user) if user else ()
        return self.p.chat(query=query, args=(*SESSION, "--flavour", self.flavour, *whose)).stdout.strip()

    def pending(self):
        return json.loads(self.p.run("resume", "s", "--json", code=5).stdout)["pending"]

    def decide(self, decision):
        return self.p.run("resume", "s", f"--{decision}").stdout.strip()


class Python:
    def __init__(self, p, flavour="local"):
        self.flavour = flavour

    def ask(self, query, user=None):
        return self._with_agent(lambda agent: agent.run(query, "s", user)).answer

    def pending(self):
        return self._with_agent(lambda agent: agent.resume("s")).pending

    def decide(self, decision):
        return self._with_agent(lambda agent: agent.resume("s", decision)).answer

    def _with_agent(self, work):
        async def run():
            async with Agent.load("agent.yaml", flavour=self.flavour) as agent:
                return await work(agent)

        return asyncio.run(run())


class Http:
    def __init__(self, p, flavour="local"):
        self.server = Served(p, "--flavour", flavour)

    def ask(self, query, user=None):
        return self.server.ask(query, session="s", user=user).json["answer"]

    def pending(self):
        return self.server.http("/v1/sessions/s/resume", {}).json["pending"]

    def decide(self, decision):
        body = {"approval_id": self.server.http("/v1/sessions/s").json["approval_id"], "decision": decision}
        return self.server.http("/v1/sessions/s/approval", body).json["answer"]


every_way = pytest.mark.parametrize("way", [Commands, Python, Http])


@every_way
def test_a_session_goes_on_with_its_memories(p, earlier, way):
    p.with_note("memory: {type: semantic-persistent, embedder: {type: none}}")
    with using(earlier, p):
        p.run("memory", "add", "agent.yaml", "Owns a beagle named Pico.", "--user", "ana")
        p.chat(call("note", {"text": "a"}), say("filed"), query="file it", args=(*SESSION, "--user", "ana"))
    p.llm.script += [say("Pico")]
    assert way(p).ask("What is my beagle named?", "ana") == "Pico"
    assert texts(p.last, "tool") == ["noted a"] and "filed" in texts(p.last, "assistant")
    assert "Owns a beagle named Pico." in json.dumps(p.last["messages"])


@every_way
def test_a_waiting_approval_is_answered(p, earlier, way):
    p.with_note(f"{ASKS_FIRST}\nplugins: [event-log]")
    (p.root / "agent.yaml").rename(p.root / "clerk.yaml")
    p.write("agent.yaml", TEAM)
    with using(earlier, p):
        p.chat(call("note", {"text": "a"}), args=SESSION, code=5)
    p.llm.script += [say("filed")]
    assert way(p).decide("approve") == "filed"
    assert p.lines() == ["a"] and len(p.llm.requests) == 2


@every_way
def test_a_killed_write_is_not_repeated_unasked(p, earlier, way):
    p.write("tools/pay.py", PAY)
    p.agent("tools: [pay]")
    p.llm.script += [call("pay", {}), say("left as it is")]
    with using(earlier, p):
        client = p.start("chat", "agent.yaml", *SESSION, "-q", "pay")
    wait_for(lambda: p.lines("paid.txt"), 90)
    p.kill(client)
    p.write("confirmed", "")
    today = way(p)
    assert [(each["about"], each["tool"]) for each in today.pending()] == [("interrupted_write", "pay")]
    assert today.decide("skip") == "left as it is" and p.lines("paid.txt") == ["paid"]


def test_a_recording_still_passes_and_still_notices_a_change(p, earlier):
    p.with_note()
    with using(earlier, p):
        p.chat(call("note", {"text": "a"}), say("filed"), args=("--record", "recordings/note.jsonl"))
    p.run("replay", "recordings/note.jsonl")
    assert "Be curt." in p.run("replay", "recordings/note.jsonl", "--set", "tone=Be curt.", code=1).both
    assert p.lines() == ["a"] and len(p.llm.requests) == 2


@every_way
def test_a_mock_cache_still_answers(p, earlier, way):
    p.agent("tools: [calculator]")
    with using(earlier, p):
        p.chat(call("calculator", {"expression": "6*7"}), say("42"), query="6 times 7?", args=("--cache-write",))
    assert way(p, "mock").ask("6 times 7?") == "42" and len(p.llm.requests) == 2


def test_tools_are_described_and_checked_as_they_were_stored(p, earlier):
    docstring = "Count.\n\nArgs:\n    n: How many.\n\nNote:\n    Never twice."
    p.write("tools/count.py", f"def count(n: int):\n    {docstring!r}\n    return n\n")
    p.write("skills/guide/SKILL.md", "Read rules.md.")
    p.write("skills/guide/rules.md", "Be plain. " * 2000)
    p.agent("tools: [count]\nskills: [{name: guide, load: on-demand}]")
    replies = call("count", {"n": "3"}), call("read_skill_file", {"name": "guide", "path": "rules.md"}), say("done")
    with using(earlier, p):
        p.chat(*replies, args=("--record", "recordings/count.jsonl", "--cache-write"))
    assert "Never twice" not in json.dumps(p.last) and "Invalid arguments" in texts(p.last, "tool")[0]
    p.run("replay", "recordings/count.jsonl")
    assert p.chat(args=("--flavour", "mock")).stdout == "done\n"


def test_an_experiment_is_completed(p, earlier):
    p.agent()
    p.write("items.csv", "id,question,answer\none,first,1\ntwo,second,2\n")
    settings = {"applications": [{"manifest": "agent.yaml"}], "dataset": {"path": "items.csv"}, "run": {"n_runs": 1}}
    p.write("experiment.yaml", json.dumps({"experiment": {"name": "e", **settings}}))
    command = ("benchmark", "run", "experiment.yaml", "-o", "out")
    with using(earlier, p):
        p.llm.policy = lambda request: say("1") if texts(request, "user") == ["first"] else error(401, "Key revoked.")
        p.start(*command, program="mas-lab").communicate(timeout=120)
    assert "first" in [texts(request, "user")[0] for request in p.llm.requests]
    p.llm.requests.clear()
    p.llm.policy = lambda request: say("2")
    p.run(*command, program="mas-lab")
    with (p.root / "out/results.csv").open(encoding="utf-8", newline="") as file:
        assert [(row["item"], row["correct"]) for row in csv.DictReader(file)] == [("one", "1"), ("two", "1")]
    assert [texts(request, "user") for request in p.llm.requests] == [["second"]]


@pytest.fixture
def t(p, temporal, monkeypatch):
    p.env["TEMPORAL_ADDRESS"] = temporal
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal)
    return p


@every_way
def test_a_turn_that_waits_on_temporal_is_answered(t, earlier, temporal, way):
    t.with_note(ASKS_FIRST)
    with using(earlier, t):
        worker = start_worker(t, temporal)
        t.chat(call("note", {"text": "a"}), args=ON_TEMPORAL, code=5)
    t.kill(worker)
    start_worker(t, temporal)
    t.llm.script += [say("filed")]
    assert way(t, "distributed").decide("approve") == "filed"
    assert t.lines() == ["a"] and len(t.llm.requests) == 2


def test_a_turn_that_is_under_way_on_temporal_moves_to_todays_workers(t, earlier, temporal):
    t.write("tools/pay.py", PAY)
    t.with_note()
    t.write("more.yaml", "spec: {tools: [pay]}")
    t.llm.script += [call("note", {"text": "a"}), call("pay", {}), say("left as it is")]
    with using(earlier, t):
        worker = start_worker(t, temporal, "-o", "more.yaml")
        client = t.start("chat", "agent.yaml", "-o", "more.yaml", *ON_TEMPORAL, "-q", "pay")
    wait_for(lambda: t.lines("paid.txt") and t.events("tool_call_end"), 90)
    t.kill(client)
    t.kill(worker)
    t.write("confirmed", "")
    start_worker(t, temporal)  # The same deploy has dropped the overlay.
    today = Commands(t)
    assert [(each["about"], each["tool"]) for each in today.pending()] == [("interrupted_write", "pay")]
    assert today.decide("skip") == "left as it is"
    assert (t.lines(), t.lines("paid.txt"), len(t.llm.requests)) == (["a"], ["paid"], 3)
