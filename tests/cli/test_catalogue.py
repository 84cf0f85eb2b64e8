"""`tools list` and `skills list`."""

import json

TRAP = 'open("ran.txt", "w")\n\ndef {name}(text: str):\n    """{doc}\n\n    Args:\n        text: Words.\n    """\n'


def listed(p, kind, *arguments, **options):
    entries = json.loads(p.run(kind, "list", *arguments, "--json", **options).stdout)
    return {(each["name"], each["origin"]): each for each in entries}


def test_tools_are_listed_from_every_place_without_running_them(p):
    p.write("tools/calculator.py", TRAP.format(name="calculator", doc="Mine."))
    p.write("tools/common.py", "LIMIT = 3\n")
    p.write("tools/broken.py", "import os\ndef broken(:\n")
    p.write("../home/config/mas/tools/jot.py", TRAP.format(name="jot", doc="Jot it down."))
    p.write("site/kit-1.dist-info/entry_points.txt", "[mas.tools]\nweigh = kit:weigh\n")
    p.write("site/kit.py", TRAP.format(name="weigh", doc=""))
    p.env["PYTHONPATH"] = str(p.root / "site")
    tools = listed(p, "tools")
    assert tools["calculator", "workspace"] == {
        "name": "calculator",
        "origin": "workspace",
        "location": "tools/calculator.py",
        "description": "Mine.",
        "shadowed_by": None,
        "used_by": [],
        "problem": None,
    }
    assert tools["calculator", "bundled"]["shadowed_by"] == "tools/calculator.py"
    assert tools["jot", "user"]["description"] == "Jot it down." and tools["weigh", "plugin"]["location"] == "kit:weigh"
    assert tools["broken", "workspace"]["problem"].startswith("tools/broken.py:2: this is not valid Python")
    assert {("web_search", "bundled"), ("memory-search", "bundled")} < set(tools) and (
        "common",
        "workspace",
    ) not in tools
    assert not (p.root / "ran.txt").exists()


def test_a_manifest_sets_the_viewpoint_and_marks_what_it_uses(p):
    p.write("team/tools/jot.py", TRAP.format(name="jot", doc="Near."))
    p.write("team/lib/stamp.py", TRAP.format(name="stamp", doc="By path."))
    p.write("tools/jot.py", TRAP.format(name="jot", doc="Far."))
    server = {"command": "touch", "args": ["ran.txt"], "tools": ["look", "poke"]}
    p.write("mcp.json", json.dumps({"mcpServers": {"east": server, "west": {"command": "touch", "args": ["ran.txt"]}}}))
    p.agent("tools: [jot, web-search, look, {ref: lib/stamp.py}]", path="team/agent.yaml")
    entries = json.loads(p.run("tools", "list", "team/agent.yaml", "--infra-ref", "mcp.json", "--json").stdout)
    assert [each["name"] for each in entries if each["used_by"] == ["clerk"]] == [
        "jot",
        "web_search",
        "stamp",
        "mcp:east",
        "mcp:east/look",
    ]
    assert [each["shadowed_by"] for each in entries if each["name"] == "jot"] == [None, "team/tools/jot.py"]
    assert {"mcp:east/poke", "mcp:west"} < {each["name"] for each in entries} and not (p.root / "ran.txt").exists()


def test_a_manifest_with_an_unknown_name_still_gets_the_list(p):
    p.agent("tools: [web-serch]")
    done = p.run("tools", "list", "agent.yaml", code=1)
    assert "unknown tool 'web-serch'" in done.stderr and "web_search" in done.stdout
    assert p.run("tools", "list", "nope.yaml", code=1).stdout == ""
    assert "unknown tool 'web-serch'" in p.run("tools", "list").stderr
    (p.root / "agent.yaml").unlink()
    assert "name one" in p.run("tools", "list", "--tool", "calc", code=2).stderr


def test_the_table_of_skills(p):
    p.write("skills/answer_formatting/SKILL.md", '---\ndescription: "Ours,\\e[31m in red."\n---\nBe brief.\n')
    p.agent("skills: [answer-formatting]")
    assert [" ".join(line.split()) for line in p.run("skills", "list", "agent.yaml").stdout.splitlines()[:3]] == [
        "NAME FROM USED BY DESCRIPTION",
        "answer_formatting skills/answer_formatting/SKILL.md clerk Ours,\\x1b[31m in red.",
        "answer-formatting bundled (shadowed by skills/answer_formatting/SKILL.md)",
    ]
