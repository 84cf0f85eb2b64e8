"""Plots, and the TUI on a pseudo-terminal."""

import contextlib
import re
import time

import pexpect

from tests.benchmarks.limits.caps import cap, case, expect, patience, reap
from tests.benchmarks.limits.parts import chat, own_pattern, queries, sparse
from tests.support.provider import call, say

_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]")
_CLICK_ON_THE_OUTPUT, _HOME = "\x1b[<0;40;170M\x1b[<0;40;170m", "\x1b[H"


def plot(p, kind, form, *arguments):
    return expect(p, ("plot", kind, "logs/events.jsonl", "--format", form, *arguments), program="mas-lab")


@contextlib.contextmanager
def tui(p, *arguments, rows=24):
    options = {"cwd": p.root, "env": p.env | {"TERM": "xterm"}, "encoding": "utf-8", "timeout": patience()}
    child = pexpect.spawn(
        "mas-ctl", ["tui", "agent.yaml", *arguments], preexec_fn=cap, dimensions=(rows, 80), **options
    )
    with child:
        yield child
        child.send("\x11")
        child.expect_exact("\x1b[?1049l")
        assert reap(child.pid) == 0
        child.ptyproc.terminated = True  # Or else pexpect would wait for it too.


def drawn(child):
    """What is drawn until the screen comes to rest."""
    pieces = []
    with contextlib.suppress(pexpect.TIMEOUT):
        deadline = time.monotonic() + patience()
        while time.monotonic() < deadline:
            pieces.append(child.read_nonblocking(1 << 20, 5))
    return _ESCAPE.sub("", "".join(pieces))


@case
def plot_size(p):
    chat(p, [say("word " * 1_000_000)])
    assert "4,980,000 more characters" in plot(p, "trajectory", "html")


@case
def log_line(p):
    sparse(p, "a")
    expect(p, ("plot", "trajectory", "a"), 1, "100,000,000 characters", program="mas-lab")


@case
def mermaid_size(p):
    p.llm.policy = lambda _: say("word " * 50)
    expect(p, ("chat", "agent.yaml", *queries(500)))
    for kind, arguments in (("trajectory", ()), ("multilevel-trajectory", ("--level", "call"))):
        assert "the middle is left out" in plot(p, kind, "mermaid", "-o", "a.mmd", *arguments)
        text = (p.root / "a.mmd").read_text("utf-8")
        assert 49_000 < len(text.encode("utf-16-le")) // 2 <= 50_000 and "q000" in text and "q499" in text


@case
def timeline_rows(p):
    """A turn of one step has two rows, and one for each call. Ten turns are enough to look at."""
    coarser = {"svg": "rows stop at the", "html": '"level":2', "mermaid": "chart stops at the"}
    for form, rows in {"svg": 400, "html": 300, "mermaid": 200}.items():
        for calls, fits in ((rows // 10 - 3, True), (rows // 10, False)):
            own_pattern(p, f"for _ in range({calls}): await ctx.tool('page', {{'size': 1}})")
            expect(p, ("chat", "agent.yaml", *queries(10)))
            assert (coarser[form] not in plot(p, "multilevel-trajectory", form)) == fits, (form, calls)


@case(cpu=90)
def tui_turns(p):
    """A turn makes three entries: the query, the answer and the totals."""
    p.llm.policy = lambda _: say("ok")
    with tui(p, *queries(120)) as child:
        child.expect_exact("q119.")
        drawn(child)
        child.setwinsize(1000, 80)  # It is drawn anew, with all that could be scrolled to.
        screen = drawn(child)
    asked, in_the_tree = set(re.findall(r"q\d{3}\.", screen)), set(map(int, re.findall(r"(\d+) clerk", screen)))
    assert "Earlier turns are not shown" in screen and "q119." in asked and 80 <= len(asked) <= 100, len(asked)
    assert in_the_tree == set(range(21, 121)), sorted(in_the_tree)


@case(cpu=30)
def tui_output(p):
    printing = "for n in range(50_000): print(f'<{n}>')\n    print('z' * 1_000_000)\n    print('<end>')"
    p.write("tools/noisy.py", f'def noisy() -> str:\n    """Prints."""\n    {printing}\n')
    p.agent("tools: [noisy]")
    p.llm.script += [call("noisy", {}), say("finished")]
    with tui(p, "-q", "hi", rows=200) as child:
        child.expect_exact("finished")
        drawn(child)
        child.send("/output\r")
        end = drawn(child)
        child.send(_CLICK_ON_THE_OUTPUT + _HOME)
        start = drawn(child)
    assert (letters := end.rpartition("<49999>")[2].partition("<end>")[0].count("z")) == 4000, letters
    # The long line takes 51 rows, and <end> one.
    assert (oldest := min(map(int, re.findall(r"<(\d+)>", start)))) == 50_000 - (2000 - 52), oldest
