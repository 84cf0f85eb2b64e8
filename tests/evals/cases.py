"""Test files in a scratch project, and a model that does what each message tells it to."""

import json

from tests.support.project import text_of
from tests.support.provider import calls, say, tool_call

TEST = "tests/notes.test.yaml"


def cases(p, *entries, head="manifest: ../agent.yaml", path=TEST):
    """Each entry is the inside of a YAML map. The first is on line 7."""
    start = f"apiVersion: mas/v1\nkind: Test\nmetadata: {{name: notes}}\nspec:\n  {head}\n  cases:\n"
    p.write(path, start + "".join(f"    - {{{entry}}}\n" for entry in entries))


def obedient(request):
    """Calls the tool for a message such as `note text=milk`, and then answers with its result. Otherwise it echoes."""
    last = request["messages"][-1]
    if last["role"] == "tool":
        return say(f"Done: {text_of(last)}")
    if "rubric" in text_of(request["messages"][0]):
        case = json.loads(text_of(last))
        return say(json.dumps({"reason": "I looked.", "pass": case["rubric"].split()[-1] in case["answer"]}))
    name, *pairs = text_of(last).splitlines()[-1].split()
    if pairs and all("=" in each for each in pairs):
        arguments = (each.split("=", 1) for each in pairs)
        return calls(tool_call(name, {key: value.replace("+", " ") for key, value in arguments}))
    return say(text_of(last))


def outcomes(p, *arguments, code=1):
    """What `mas-ctl test` says of each case, by name. Empty for one that passes without a warning."""
    report = json.loads(p.run("test", "--format", "json", *arguments, code=code).stdout)
    return {
        each["name"]: "\n".join(f"{it['line']} {it['severity']} {it['message']}" for it in each["problems"])
        for each in report["results"]
    }
