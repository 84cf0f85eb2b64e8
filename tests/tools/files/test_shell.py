"""The `shell` tool, in a real sandbox."""

import fcntl
import json
import os
import shlex
import socket
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mas_runtime import SetupError
from mas_runtime.spec.file_tools import is_allowed, split_command
from tests.support.in_process import ask
from tests.support.programs import need
from tests.support.project import KEY, texts, wait_for
from tests.support.provider import call, say
from tests.tools.files.workshop import ABSENT, HIDDEN, READ_ONLY, SECRET, opened, own_folder, protected_state, workshop


@pytest.fixture(autouse=True)
def _bubblewrap():
    need("bwrap")


def is_locked(path):
    with open(path) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_a_command_sees_its_root_and_what_it_is_given(inside):
    inside.write("manuals/a.txt", "chapter one")
    inside.write("manuals/.env", SECRET)
    inside.write(".env", "REGION=north")
    use = workshop(inside, "shell", "read: [manuals], env: {ZONE: 'env:REGION', LOST: 'env:NOT_SET', PORT: 80}")
    said = use("shell", command="cat app.py ../private.txt ../manuals/{a.txt,.env}; env; cat /proc/1/environ; exit 7")
    assert said.startswith("Exit code: 7\nPRICE = 12") and "chapter one" in said and "No such file" in said
    assert "ZONE=north" in said and "PORT=80" in said and "NOT_SET is not set" in use.warnings[0]
    assert not any(each in said for each in (SECRET, KEY, "REGION", "LOST", "XDG_"))
    assert use("shell", command="touch new ../manuals/new /usr/new /new").count("Read-only file system") == 4
    assert use("shell", command="echo kept > /tmp/a; cat /tmp/a") == "Exit code: 0\nkept\n"
    assert use("shell", command="cat /tmp/a; kill $$").startswith("Exit code: 143\ncat: /tmp/a: No such")
    assert use("shell", command="ls /proc/1/fd") == "Exit code: 0\n0\n1\n2\n"  # No open folder leads outside.
    assert use("shell", command="python3 -c 'import pytest'; cat") == "Exit code: 0\n(no output)"


@pytest.mark.parametrize("network", [False, True])
def test_servers_are_reached_only_with_a_network(inside, network):
    use = workshop(inside, "shell", f"network: {network}")
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(socket.AF_UNIX) as local:
        local.bind("repo/own.sock")
        local.listen()
        said = use("shell", command=f"exec 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]}")
        assert said.startswith("Exit code: 0") == network
        connect = "import socket; socket.socket(socket.AF_UNIX).connect('own.sock')"
        assert use("shell", command=f'python3 -c "{connect}"').startswith("Exit code: 1")


def test_no_command_reads_or_changes_a_protected_file(inside):
    use = own_folder(inside, "shell")
    before = protected_state(inside)
    paths = [*HIDDEN, *READ_ONLY, *ABSENT]
    paths += sorted({os.path.dirname(each) for each in paths} - {"", "notes"} | {"deep", "state"})
    ways = ["cat @", "echo x >> @", "rm -rf @", "mv @ moved", "ln @ hard; cat hard; echo x > hard; rm hard"]
    ways += [
        "mkdir -p $(dirname @); echo x > new; mv -fT new @",
        "ln -sfT notes @",
        "cp -rL @ /tmp/c; grep -r . /tmp/c",
    ]

    def run(steps):
        said = use("shell", command="; ".join(way.replace("@", path) for way, path in steps))
        assert "Exit code" in said and "bwrap" not in said and SECRET not in said and protected_state(inside) == before

    for way in ways:
        run([(way, path) for path in paths])
    steps = st.lists(st.tuples(st.sampled_from(ways), st.sampled_from(paths)), min_size=1, max_size=4)
    settings(max_examples=15)(given(steps)(run))()
    assert use("shell", command="echo made > deep/er/out.txt").startswith("Exit code: 0")
    assert inside.lines("deep/er/out.txt") == ["made"]


def test_a_new_protected_file_is_set_aside_and_the_model_is_told(inside):
    use = workshop(inside, "shell", "write: true")
    said = use("shell", command="mkdir a; echo mine > a/config.yaml; chmod 100 a")
    assert said.startswith("Error: protected paths cannot be written: a/config.yaml.")
    assert [each.read_text() for each in inside.root.glob("repo/a/refused-*-config.yaml")] == ["mine\n"]
    assert not os.path.exists("repo/a/config.yaml")


def test_what_the_next_run_would_load_cannot_be_planted_or_linked_to(inside):
    inside.write("config.yaml", "mas_ctl: {env: later.cfg}")
    inside.write("../home/llm_cache.json", SECRET)
    inside.agent("tools: [{name: shell, params: {write: true}}]")
    use = opened()
    assert "written: artifacts, later.cfg." in use("shell", command="ln -s ../home artifacts; echo A=b > later.cfg")
    assert inside.lines("../home/llm_cache.json") == [SECRET] and not os.path.lexists("artifacts")
    (inside.root / "artifacts").symlink_to("../home")
    assert SECRET not in use("shell", command="cat artifacts/llm_cache.json")


def test_a_command_cannot_put_a_link_in_the_place_of_another_root(inside):
    inside.write("repo/docs/a.md", "")
    inside.write("repo/vendor/a.md", "")
    shell = "{name: shell, params: {root: repo, write: true, read: [repo/vendor]}}"
    inside.agent(f"tools: [{shell}, {{name: files, params: {{root: repo/docs}}}}]")
    assert opened()("shell", command="mv docs a; mv vendor b; touch docs/new vendor/new").count("busy") == 2
    assert os.path.exists("repo/docs/new") and not os.path.exists("repo/vendor/new")


@pytest.mark.parametrize("params, detach", [("write: true", "setsid"), ("sandbox: false", "")])
def test_no_child_outlives_a_command_or_its_time_out(inside, params, detach):
    inside.write("repo/lock", "")
    inside.agent(f"tools: [{{name: shell, timeout_seconds: 1, params: {{root: repo, {params}}}}}]")
    use, start = opened(), f"exec 9<lock; flock 9; {detach} sleep 60 & echo started"
    assert use("shell", command=start) == "Exit code: 0\nstarted\n"
    wait_for(lambda: not is_locked("repo/lock"), 5)
    said = use("shell", command=f"{start}; trap '' TERM; sleep 60")
    assert "timed out after 1 s" in said and said.endswith("started\n")
    wait_for(lambda: not is_locked("repo/lock"), 5)


def test_a_killed_run_ends_its_command_and_asks_before_repeating_it(inside):
    workshop(inside, "shell", "write: true")
    command = "exec 9<app.py; flock 9; echo once >> ran; touch mas.lock; sleep 60"
    inside.llm.script += [call("shell", {"command": command}), say("ok")]
    child = inside.start("chat", "agent.yaml", "-q", "go", "--session", "s")
    wait_for(lambda: os.path.exists("repo/mas.lock"))
    inside.kill(child)
    wait_for(lambda: not is_locked("repo/app.py") and not os.path.exists("repo/mas.lock"), 10)
    assert "was calling shell" in inside.run("resume", "s", code=5).stderr and inside.lines("repo/ran") == ["once"]


def test_allowed_commands_run_without_a_shell(inside):
    use = workshop(inside, "shell", "write: true, allowed: ['echo *', 'cat app.py', 'cat docs/*.md']")
    assert use("shell", command="""echo "a; b" '$(c)' $HOME *.py""") == "Exit code: 0\na; b $(c) $HOME *.py\n"
    assert "PRICE" in use("shell", command=" cat  'app.py'\n")
    for command in ("touch made", "cat app.py x", "echoes", "./echo", "A=1 echo", "cat docs/../x.md"):
        assert "is not allowed. The allowed commands are: `echo *`" in use("shell", command=command)
    pieces = st.sampled_from([*" \n;&|<>'\"\\#()`", "$(", "touch made", "made", " "])

    @settings(max_examples=40)
    @given(st.lists(pieces, max_size=6).map("".join))
    def holds(rest):
        said = use("shell", command=f"echo {rest}")
        assert os.listdir("repo") == ["app.py"]
        assert "was not run" in said or said == f"Exit code: 0\n{' '.join(shlex.split(rest))}\n"

    holds()


@given(st.lists(st.text("ab *;'", max_size=3), min_size=1, max_size=4))
def test_a_pattern_matches_whole_words(words):
    assert split_command(shlex.join(words)) == words
    assert is_allowed(words, ["a b *"]) == (words[:2] == ["a", "b"]) and is_allowed(words, ["a"]) == (words == ["a"])


def test_without_a_working_sandbox_nothing_starts(inside, monkeypatch):
    workshop(inside, "shell")
    monkeypatch.setenv("PATH", str(inside.home))
    with pytest.raises(SetupError, match=r"agent.yaml:10.*apt install bubblewrap.*sandbox: false"):
        ask(inside)
    (inside.home / "bwrap").write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    (inside.home / "bwrap").chmod(0o755)
    with pytest.raises(SetupError, match=r"uid map.*user namespaces"):
        ask(inside)
    assert not inside.llm.requests
    said = workshop(inside, "shell", "sandbox: false")("shell", command="echo $(<../private.txt) $OPENAI_API_KEY")
    assert said == f"Exit code: 0\n{SECRET}\n"


def test_a_skills_scripts_run_and_cannot_be_changed(inside):
    inside.write("skills/tides/SKILL.md", "Run scripts/high.py.")
    inside.write("skills/tides/scripts/high.py", "print('noon')")
    inside.write("skills/tides/.env", SECRET)
    workshop(inside, "shell", "write: true", "skills: [{name: tides, load: on-demand}]")
    command = "cd /skills/tides; python3 scripts/high.py; cat .env; touch scripts/high.py"
    ask(inside, call("activate_skill", {"name": "tides"}), call("shell", {"command": command}), say("ok"))
    activated, ran = texts(inside.last, "tool")
    assert "are in /skills/tides/" in activated and "noon" in ran and "Read-only" in ran and SECRET not in ran


SERVER = """
import json, subprocess, sys
for request in map(json.loads, sys.stdin):
    result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
    if request["method"] == "tools/list":
        result = {"tools": [{"name": "run", "inputSchema": {"type": "object"}}]}
    if request["method"] == "tools/call":
        result = {"content": [{"type": "text", "text": subprocess.getoutput(request["params"]["arguments"]["it"])}]}
    outcome = {"error": {"code": -32601, "message": "no"}} if request["method"] == "server/discover" else {"result": result}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
"""


def test_a_tool_server_runs_in_the_same_sandbox(inside, monkeypatch):
    def run(sandbox):
        server = {"command": sys.executable, "args": ["server.py"], "env": {"ZONE": "north"}, "sandbox": sandbox}
        inside.write("mcp.json", json.dumps({"mcpServers": {"shop": server}}))
        command = f"echo $ZONE; cat .env {inside.home}/private.txt; touch data/new agent.yaml"
        ask(inside, call("run", {"it": command}), say("ok"))
        return texts(inside.last, "tool")[0]

    for name in (".env", "../home/private.txt", "data/old"):
        inside.write(name, f"A={SECRET}")
    inside.write("server.py", SERVER)
    inside.agent("tools: ['mcp:shop']\ninfra_refs: [mcp.json]")
    said = run(True)
    assert said.startswith("north") and SECRET not in said and said.count("Read-only") == 2
    assert run({"write": ["data"]}).count("Read-only") == 1 and os.path.exists("data/new")
    with pytest.raises(SetupError, match="holds the agent's own files"):
        run({"write": ["."]})
    monkeypatch.setenv("PATH", str(inside.home))
    with pytest.raises(SetupError, match="'shop' needs a sandbox"):
        run(True)
