"""A2A agents as members of a team."""

import json
import os
import re
import signal

import pytest
from starlette.responses import Response

from mas_runtime import Agent
from tests.support.in_process import ask
from tests.support.project import REPOSITORY, texts, wait_for
from tests.support.provider import call, calls, say, tool_call
from tests.tools.a2a.remote import TOKEN, Atlas


def team(p, atlas, **member):
    """The one in the docs."""
    page = (REPOSITORY / "docs/remote-agents.md").read_text(encoding="utf-8")
    for name, text in re.findall(r"```yaml\n# (\S+)\n(.*?)```", page, re.S):
        for key, value in member.items():
            text = re.sub(rf"{key}: .*", f"{key}: {value}", text)
        p.write(name, text)
    p.agent(name="lead", path="lead.yaml")
    p.write(".env", f"ATLAS_URL={atlas.url}\nATLAS_TOKEN={TOKEN}\n")


def test_a_supervisor_gives_out_tasks_side_by_side(p):
    with Atlas(token=TOKEN).served() as atlas:
        team(p, atlas)
        both = calls(*(tool_call("delegate_to_atlas", {"task": f"meet 2 {side}"}) for side in ("east", "west")))
        done = p.chat(both, call("delegate_to_atlas", {"task": "reject Not my map."}), say("ok"), manifest="mas.yaml")
    assert (done.stdout, done.stderr) == ("ok\n", "")
    east, west, rejected = texts(p.last, "tool")
    assert (east, west) == ("Atlas did: meet 2 east", "Atlas did: meet 2 west")
    assert "atlas" in rejected and "rejected the task: Not my map." in rejected
    assert TOKEN.encode() not in p.stored() and TOKEN not in json.dumps(p.llm.requests)


def test_a_task_that_takes_too_long_is_cancelled(inside):
    with Atlas().served() as atlas:
        team(inside, atlas, timeout_seconds=2)
        inside.llm.script += [call("delegate_to_atlas", {"task": "hang"}), say("ok")]
        with Agent.load("mas.yaml") as agent:
            assert agent.run_sync("hi").answer == "ok"
        assert len(atlas.cancelled) == 1 and "2 s" in texts(inside.last, "tool")[0]


@pytest.mark.parametrize("status, in_doubt", [(502, True), (401, False)])
def test_a_task_whose_answer_was_lost_is_not_sent_again_unasked(inside, status, in_doubt):
    with Atlas().served() as atlas:
        team(inside, atlas)
        atlas.answers["/a2a"] = Response(status_code=status)
        result = ask(inside, *[call("delegate_to_atlas", {"task": "book it"})] * 2, say("ok"), manifest="mas.yaml")
    assert [asked["rule"] for asked in result.pending] == ["in_doubt"] * in_doubt


def test_ctrl_c_cancels_the_remote_task(p):
    with Atlas().served() as atlas:
        team(p, atlas)
        p.llm.script.append(call("delegate_to_atlas", {"task": "hang"}))
        chat = p.start("chat", "mas.yaml", "-q", "hi")
        wait_for(lambda: atlas.tasks)
        os.killpg(chat.pid, signal.SIGINT)
        assert "Traceback" not in chat.communicate(timeout=30)[1]
        assert chat.returncode == 130 and len(atlas.cancelled) == 1


def test_a_flavour_moves_a_local_member_to_its_endpoint(inside):
    with Atlas(token=TOKEN).served() as atlas:
        team(inside, atlas)
        inside.agent(name="atlas", path="atlas.yaml")
        members = [{"id": name, "ref": f"{name}.yaml"} for name in ("lead", "atlas")]
        workflow = {"type": "sequential", "edges": [{"from": "lead", "to": "atlas"}]}
        head = {"apiVersion": "mas/v1", "kind": "MAS", "metadata": {"name": "trip"}}
        inside.write("mas.yaml", json.dumps({**head, "spec": {"agency": {"agents": members}, "workflow": workflow}}))
        inside.llm.script += [say("Go north."), say("Answered here."), say("Go north.")]
        answers = []
        for flavour in ("local", "remote"):
            with Agent.load("mas.yaml", flavour=flavour, infra_refs=["endpoints.yaml"]) as agent:
                answers.append(agent.run_sync("hi").answer)
    assert len(atlas.tasks) == 1 and "Go north." in atlas.tasks[0]
    assert answers == ["Answered here.", f"Atlas did: {atlas.tasks[0]}"]
