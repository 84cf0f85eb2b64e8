"""Runs each tutorial's `demo/scenario.yaml`.

A step has `run`, and may have `stdin`, `exit` (0 by default), `says` (text or a list, on stdout or stderr), `makes` (a
file), `serves` and `online`. `serves` is a path to get from the server that the step starts, which is then stopped.
Online steps run only with TUTORIAL_ONLINE=1, on the model that your environment and settings name.
"""

import json
import os
import shlex
import shutil
from pathlib import Path
from urllib.request import urlopen

import pytest
import yaml

from tests.support.project import REPOSITORY

TUTORIALS = sorted(path.parents[1] for path in (REPOSITORY / "tutorials").glob("*/demo/scenario.yaml"))


def users_environment(p):
    """Their keys, settings and models, but neither their sessions nor their memories."""
    from dotenv import dotenv_values

    env = {**dotenv_values(REPOSITORY / ".env"), **os.environ, "PATH": p.env["PATH"], "NO_COLOR": "1"}
    return env | {name: p.env[name] for name in ("XDG_STATE_HOME", "XDG_DATA_HOME")}


def enter(p, tutorial):
    litter = shutil.ignore_patterns("logs", "output", "__pycache__")
    shutil.copytree(REPOSITORY / "tutorials", p.root / "tutorials", ignore=litter)
    p.root = p.root / "tutorials" / tutorial.name
    del p.env["OPENAI_API_KEY"]
    p.env |= {f"GIT_{who}_{what}": "reader" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    p.env |= {"GIT_CONFIG_GLOBAL": os.devnull, "OTEL_SDK_DISABLED": "true"}


def served(p, arguments, path):
    """Starts a server on a free port, and returns its reply to `path` with all that it printed."""
    server = p.start(*arguments, "--port", "0")
    greeting = server.stdout.readline()
    assert "http://" in greeting, server.communicate()
    with urlopen(greeting.split()[-1] + path, timeout=30) as response:
        reply = response.read().decode()
    server.terminate()
    return "".join([greeting, reply, *server.communicate(timeout=30)])


@pytest.mark.parametrize("tutorial", TUTORIALS, ids=lambda path: f"tuto-{path.name}")
def test_scenario(p, tutorial):
    enter(p, tutorial)
    offline = p.env
    for step in yaml.safe_load((tutorial / "demo/scenario.yaml").read_text("utf-8"))["steps"]:
        assert step.keys() <= {"run", "stdin", "exit", "says", "makes", "serves", "online"}
        if step.get("online") and os.environ.get("TUTORIAL_ONLINE") != "1":
            continue
        p.env = users_environment(p) if step.get("online") else offline
        program, *arguments = shlex.split(step["run"])
        timeout = 1800 if step.get("online") else 120
        options = {"program": program, "code": step.get("exit", 0), "stdin": step.get("stdin"), "timeout": timeout}
        said = served(p, arguments, step["serves"]) if "serves" in step else p.run(*arguments, **options).both
        says = step.get("says", [])
        for text in [says] if isinstance(says, str) else says:
            assert text in said, step["run"]
        assert (p.root / step.get("makes", ".")).exists(), step["run"]
    assert not p.llm.requests


def test_the_final_agent_is_the_first_with_its_overlays(p):
    enter(p, Path("01-building-an-agent"))
    merged = p.compiled(*[f"--overlay={name}" for name in ("tools", "skills", "memory", "memory-seed")])
    assert merged == json.loads(p.run("compile", "agent-final.yaml", "--json").stdout)["spec"]
