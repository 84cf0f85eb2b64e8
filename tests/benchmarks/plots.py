"""CPU time, memory and size of `mas-lab plot` on a long session and on a large log.

Run from the repository's root: python -m tests.benchmarks.plots
"""

import json
import os
import re
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.plots.runs import as_log, four_agents, repeated
from tests.support.project import Project

SESSIONS = 10_000


def measure(p, *arguments):
    child = p.start("plot", *arguments, program="mas-lab")
    _, status, used = os.wait4(child.pid, 0)
    child.returncode = status
    assert status == 0, child.stderr.read()
    size = (p.root / arguments[-1]).stat().st_size
    print(
        f"{' '.join(arguments):<75} {used.ru_utime + used.ru_stime:5.1f} CPU s {used.ru_maxrss / 1000:4.0f} MB {size / 1000:6.0f} kB written"
    )


def in_one_turn(events, times):
    """The steps of a turn again and again, all within the first turn."""
    start, *steps, end = repeated(events, times)
    steps = [event for event in steps if not event["event"].startswith("turn_")]
    for event in steps:
        event["id"] = re.sub(r"^turn(\d+)/(\d+)/", r"turn1/\2/\1-", event["id"])
    return [start, *(event | {"trace_id": start["trace_id"], "turn": 1} for event in (*steps, end))]


def open_in_chromium(pages):
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for page in pages:
            tab = browser.new_page()
            meter = tab.context.new_cdp_session(tab)
            meter.send("Performance.enable", {"timeDomain": "threadTicks"})
            tab.goto(page.as_uri())
            opened = busy(meter)
            tab.fill("#find", "boathouse")
            print(f"{page.name:<50} {opened:5.2f} CPU s to open, {busy(meter) - opened:.2f} to search")
        browser.close()


def busy(meter):
    return next(
        each["value"] for each in meter.send("Performance.getMetrics")["metrics"] if each["name"] == "TaskDuration"
    )


def main(folder):
    p = Project(folder)
    os.environ.update(p.env)
    os.chdir(p.root)
    events = four_agents(p)
    with open("many.jsonl", "w") as log:
        for number in range(SESSIONS):
            log.writelines(json.dumps(event | {"session": f"s{number}"}) + "\n" for event in events)
    print(
        f"many.jsonl: {SESSIONS:,} sessions, {SESSIONS * len(events):,} events, {os.path.getsize('many.jsonl') / 1e6:.0f} MB"
    )
    measure(p, "trajectory", "logs/events.jsonl", "-o", "out.html")
    measure(p, "trajectory", "many.jsonl", "-o", "out.html")
    for name, long in (("turns", repeated(events, 240)), ("one-turn", in_one_turn(events, 250))):
        Path(f"{name}.jsonl").write_text(as_log(long))
        print(f"{name}.jsonl: one session, {len(long):,} events")
        for view in ("trajectory", "multilevel-trajectory"):
            for suffix in ("mmd", "svg", "html"):
                measure(p, view, f"{name}.jsonl", "-o", f"{name}-{view}.{suffix}")
    open_in_chromium(sorted(Path.cwd().glob("*-trajectory.html")))
    p.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
