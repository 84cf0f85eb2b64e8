"""Draws docs/console.png: the real page, with a scripted model. Run `python -m tests.server.console.screenshot`."""

import contextlib
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.server.console.shop import set_up_shop
from tests.server.served import Served
from tests.support.project import REPOSITORY, Project
from tests.support.provider import call, say

ANSWER = """Yes. Damaged goods are **refunded in full** [1], and so is the delivery [2]. That is €72 for the atlas \
and €12 for delivery, so €84 in all."""


def converse(page, p):
    """Leaves the chat with an answer that cites sources, and a refund that waits for approval."""
    refund = {"order": 1742, "eur": 84, "note": "The atlas arrived with a torn cover."}
    p.llm.script += [call("search_policies", {"query": "damaged goods"}), say(ANSWER), call("refund", refund)]
    for message, awaited in (
        ("The atlas in order 1742 arrived torn. Can we refund it?", "Shipping terms"),
        ("Please do.", "Always approve"),
    ):
        page.get_by_label("Message").fill(message)
        page.keyboard.press("Enter")
        page.locator("main").get_by_text(awaited).wait_for()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Project(Path(folder))) as project:
        set_up_shop(project)
        with sync_playwright() as driver:
            chromium = driver.chromium.launch(executable_path=shutil.which("chromium"))
            tab = chromium.new_page(viewport={"width": 1040, "height": 740})
            tab.goto(Served(project).url + "/console")
            converse(tab, project)
            tab.screenshot(path=REPOSITORY / "docs/console.png")
