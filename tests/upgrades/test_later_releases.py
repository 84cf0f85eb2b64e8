"""Today's code stores a turn, and a copy that was changed as releases are goes on with it."""

import re
import shutil

import pytest

from tests.server.served import Served
from tests.support.project import REPOSITORY, system
from tests.support.provider import call, say
from tests.upgrades.releases import install, using

NEW_FIELD = '    unused: int = __import__("dataclasses").field(default=7, kw_only=True)\n'


@pytest.fixture
def later(tmp_path):
    folder = tmp_path / "later"
    for name in ("mas_ctl", "mas_runtime", "library", "flavours", "overlays", "schemas"):
        shutil.copytree(REPOSITORY / name, folder / name)
    shutil.copy(REPOSITORY / "pyproject.toml", folder)
    return install(folder)


def suspend(p, spec=""):
    p.with_note(f"governance: {{hitl_on_tool: [note]}}\n{spec}")
    p.write("more.yaml", "spec: {tools: [calculator]}")
    p.chat(call("note", {"text": "a"}), args=("-o", "more.yaml", "--session", "s"), code=5)
    p.llm.script += [say("filed")]


def approve(server):
    body = {"approval_id": server.http("/v1/sessions/s").json["approval_id"], "decision": "approve"}
    return server.http("/v1/sessions/s/approval", body).json["answer"]


def test_a_new_field_with_a_default_changes_no_digest(p, later):
    added = 0
    for path in (later / "mas_runtime/spec").glob("*.py"):
        text, count = re.subn(r"(?m)^class (Plan|AgentPlan|Governance):\n", rf"\g<0>{NEW_FIELD}", path.read_text())
        path.write_text(text)
        added += count
    assert added == 3
    suspend(p)
    with using(later, p):
        assert approve(Served(p, "-o", "more.yaml")) == "filed" and p.lines() == ["a"]
        p.chat(say("ok"), args=("-o", "more.yaml"))
    before, after = p.events("turn_start")
    assert before["plan_digest"] == after["plan_digest"]


def test_a_turn_keeps_its_prompts_gains_new_ones_and_runs_changed_bundled_tools(p, later):
    for path in [*(later / "library/prompts").glob("*.md"), later / "library/tools/calculator.py"]:
        path.write_text(path.read_text(encoding="utf-8") + "\n# Worded otherwise.\n", encoding="utf-8")
    suspend(p, "output_schema: {type: integer}")
    journal = next(p.home.rglob("s.jsonl"))
    # Every model call needs this prompt. Under another name, it is as if the later release had added it.
    assert journal.read_bytes().count(b'"text_tools":') == 1
    journal.write_bytes(journal.read_bytes().replace(b'"text_tools":', b'"text_other":'))
    p.llm.script[:] = [say("7")]
    with using(later, p):
        server = Served(p, "-o", "more.yaml")
        assert approve(server) == "7" and p.lines() == ["a"]
        assert system(p.last) == system(p.llm.requests[0]) and "has changed" not in server.stderr()
        p.llm.script += [say("8")]
        assert server.ask().json["answer"] == "8" and "Worded otherwise." in system(p.last)
