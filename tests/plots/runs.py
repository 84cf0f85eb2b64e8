"""Logs to plot, made by real runs, and ways to read the pictures."""

import json
import re
from datetime import datetime, timedelta
from xml.etree import ElementTree

from mas_ctl.plots import mermaid
from mas_ctl.plots.trace_builder import build_trace
from tests.support import in_process
from tests.support.project import NOTE, system, texts
from tests.support.provider import call, calls, say, tool_call

# As another program might log a run: no session, no ids, one timestamp.
SPARSE = """\
{"event": "llm_call_start", "agent": "qa-agent", "timestamp": "2026-04-19T14:22:01Z", "trace_id": "abc123"}
{"event": "tool_call_start", "tool": "web-search", "args": {"query": "cube root of 512"}, "agent": "qa-agent"}
{"event": "tool_call_end", "tool": "web-search", "duration_ms": 140}
{"event": "llm_call_end", "agent": "qa-agent", "tokens": {"in": 300, "out": 45}}
{"event": "session_end", "agent": "qa-agent", "total_tokens": 345}
"""


def team(p, workflow, **members):
    p.write("tools/note.py", NOTE)
    for member, spec in members.items():
        p.agent(spec, name=member, path=f"agents/{member}.yaml")
    refs = ", ".join(f"{{id: {each}, ref: agents/{each}.yaml}}" for each in members)
    p.write(
        "mas.yaml",
        f"apiVersion: mas/v1\nkind: MAS\nmetadata: {{name: desk}}\nspec:\n  agency: {{agents: [{refs}]}}\n  workflow: {workflow}\n",
    )


def four_agents(p, delay=0.0):
    """An organiser asks a scout and a caterer at once, and then a treasurer, whose first sum fails."""
    team(
        p,
        "{entry: organiser}",
        organiser="",
        scout="tools: [note]",
        caterer="tools: [note]",
        treasurer="tools: [calculator]",
    )
    both = [
        tool_call(f"delegate_to_{who}", {"task": f"Find a {what} for 40 vegan guests."})
        for who, what in (("scout", "venue"), ("caterer", "menu"))
    ]
    script = {
        "organiser": {
            0: calls(*both),
            2: call("delegate_to_treasurer", {"task": "Add the hall at 240 to 40 dinners at 16."}),
            3: say("The Old Boathouse with the harvest menu comes to 880 euros. " * 3),
        },
        "scout": {0: call("note", {"text": "Old Boathouse, 60 seats, 240"}), 1: say("The Old Boathouse, at 240.")},
        "caterer": {0: call("note", {"text": "harvest menu, 16 a head"}), 1: say("The harvest menu, at 16 a head.")},
        "treasurer": {
            0: call("calculator", {"expression": "240 + 40 *"}),
            1: call("calculator", {"expression": "240 + 40 * 16"}),
            2: say("880"),
        },
    }

    def reply(request):
        found = script[re.search(r"You are (\w+)\.", system(request))[1]][len(texts(request, "tool"))]
        found.delay = delay
        return found

    p.llm.policy = reply
    in_process.ask(p, manifest="mas.yaml", query="Plan a vegan party for 40 guests.")
    return p.events()


def repeated(events, times):
    """One session, in which the turn of `events` happens again and again."""
    turn, made = [event for event in events if not event["event"].startswith("session_")], []
    for number in range(1, times + 1):
        for event in turn:
            at = datetime.fromisoformat(event["timestamp"]) + timedelta(minutes=number)
            again = {
                "timestamp": at.isoformat(timespec="milliseconds"),
                "seq": len(made) + 1,
                "trace_id": f"{number:032x}",
            }
            again |= {"turn": number} if "turn" in event else {}
            again |= {"id": event["id"].replace("turn1", f"turn{number}")} if "id" in event else {}
            made.append(event | again)
    return made


def saying(text, agent="clerk"):
    """A turn with `text` in every place that a user, a model or a tool can fill."""
    events = [
        {"event": "turn_start", "turn": 1, "query": text},
        {
            "event": "llm_call_end",
            "id": "turn1/1",
            "model": text,
            "message": {"content": text},
            "dp_state": {"phase": text},
        },
        {"event": "tool_call_start", "id": "turn1/2", "tool": text, "args": {"text": text}},
        {"event": "tool_call_end", "id": "turn1/2", "tool": text, "status": "error", "result": text},
        {"event": "warning", "id": "turn1/3", "message": text},
        {"event": "turn_end", "turn": 1, "status": "ok", "answer": text},
    ]
    return [{"agent": agent, "session": text, **event} for event in events]


def as_log(events):
    return "".join(json.dumps(event) + "\n" for event in events)


def statements_of(events):
    """The statements of the Mermaid trajectory."""
    lines = map(str.strip, mermaid.trajectory(build_trace(events), print).replace("<br/>", " ").splitlines())
    return [line for line in lines if not line.startswith(("sequenceDiagram", "actor ", "participant "))]


def svg_texts(picture):
    return [each.text for each in ElementTree.fromstring(picture).iter("{http://www.w3.org/2000/svg}text")]
