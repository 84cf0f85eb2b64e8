"""Draws docs/tui.svg: the real screen, with a scripted model. Run `python -m tests.tui.screenshot`."""

import asyncio
import contextlib
import os
import re
import tempfile
from pathlib import Path

from mas_ctl.tui.transcript import CallEntry
from tests.support.project import REPOSITORY, Project
from tests.support.provider import call, say
from tests.tui.driving import tui

TEAM = """
    apiVersion: mas/v1
    kind: MAS
    metadata: {name: trip-desk}
    spec:
      description: Plans trips and works out what they cost.
      agency:
        agents: [{id: planner, ref: planner.yaml}, {id: accountant, ref: accountant.yaml}]
      workflow: {entry: planner, nodes: [{id: planner, delegates_to: [accountant]}, {id: accountant}]}
"""
ANSWER = """The weekend comes to **€598** for two.

| Item | Each | Total |
|---|--:|--:|
| Train, 2 returns | €89 | €178 |
| Hotel, 3 nights | €140 | €420 |"""


async def draw():
    query = "Lyon for two: trains at €89 each, 3 nights at €140. What is the total?"
    async with tui(session="lyon", size=(104, 24), queries=[query]) as user:
        await user.sees("€420", "Ready", "f1 Help")
        user.app.query(CallEntry).last().show_details(True)
        await user.sees('"result"')
        await user.pilot.pause(0.5)
        return user.app.export_screenshot(title="mas-ctl tui", simplify=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Project(Path(folder))) as project:
        project.write("agent.yaml", TEAM)
        project.agent(name="planner", path="planner.yaml")
        project.agent("tools: [calculator]", name="accountant", path="accountant.yaml")
        project.llm.script += [
            call("delegate_to_accountant", {"task": "Add up 2 fares of 89 and 3 nights of 140."}),
            call("calculator", {"expression": "2*89 + 3*140"}),
            say("598"),
            say(ANSWER),
        ]
        os.environ.update(project.env)
        del os.environ["NO_COLOR"]
        with contextlib.chdir(project.root):
            picture = asyncio.run(draw())
    # Rich's template fetches its font from the web.
    picture = re.sub(r"@font-face \{.*?\}|<!--.*?-->", "", picture, flags=re.DOTALL)
    picture = picture.replace("Fira Code, monospace", "Menlo, Consolas, DejaVu Sans Mono, monospace")
    (REPOSITORY / "docs/tui.svg").write_text(picture, encoding="utf-8")
