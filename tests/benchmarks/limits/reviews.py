"""Experiments, `diff` and recordings."""

import json
import subprocess

from tests.benchmarks.limits.caps import case, expect, lasting, running
from tests.benchmarks.limits.parts import FOR_EVER, at_once, chat, own_pattern, sparse
from tests.support.provider import say

_RUN = ("benchmark", "run", "experiment.yaml", "-o", "out")


def experiment(p):
    p.write("experiment.yaml", "experiment: {name: e, applications: [{manifest: agent.yaml}], dataset: {path: a.csv}}")
    p.write("a.csv", "question,ground_truth\nWhy?,so\n")


def commit(p):
    for command in ("init", "add .", "-c user.name=a -c user.email=a@example.com -c commit.gpgsign=false commit -m a"):
        subprocess.run(["git", *command.split()], cwd=p.root, check=True, capture_output=True)


def diff(p, form):
    return expect(p, ("diff", "agent.yaml", "--base", "HEAD", "--format", form))


def with_prompts(p, prompts):
    for name, text in prompts.items():
        p.write(f"{name}.md", text)
    for command in (["init"], ["add", *(f"{name}.md" for name in prompts)]):  # `diff` quotes only tracked files.
        subprocess.run(["git", *command], cwd=p.root, check=True, capture_output=True)
    p.agent("  " + "\n  ".join(f"{name}: {{ref: {name}.md}}" for name in prompts) + "\ntools: []")


@case
def experiment_size(p):
    experiment(p)
    p.llm.script += [say("so " * 1_000_000)]
    expect(p, (*_RUN, "--runs", "1"), program="mas-lab")
    assert (p.root / "out/report.html").stat().st_size < 100_000
    sparse(p, "a.csv")
    expect(p, _RUN, 1, "10 MB", program="mas-lab")


@case
def run_count(p):
    experiment(p)
    expect(p, (*_RUN, "--runs", "1000000000"), 1, "1,000,000", program="mas-lab")


@case(waits=300)
def run_time(p):
    experiment(p)
    own_pattern(p, f"await asyncio.sleep({FOR_EVER})")
    with lasting(300):
        expect(p, (*_RUN, "--runs", "1"), 0, "within 300 seconds", program="mas-lab")


@case
def runs_at_once(p):
    experiment(p)
    own_pattern(p, "await ctx.tool('hold', {})")
    with running(p, (*_RUN, "--runs", "50"), program="mas-lab"):
        at_once(p, 4)
    assert len(p.lines("holding")) == 50


@case
def diff_comment(p):
    commit(p)
    with_prompts(p, {"long": ("z" * 1000 + "\n") * 1000})
    shown = [line for line in diff(p, "text").splitlines() if "zzz" in line]
    assert [line.count("z") for line in shown] == [400] * 40
    assert diff(p, "json").count("z" * 1000) == 1000
    p.agent("".join(f"  {'k' * 100}{number}: {'z' * 100}\n" for number in range(2000)) + "tools: []")
    comment = diff(p, "markdown")
    assert 50_000 < len(comment) <= 65_536 and "do not fit" in comment, len(comment)


@case
def diff_work(p):
    with_prompts(p, {"long": "\n".join(f"line {number % 300}" for number in range(900_000))})
    commit(p)
    with_prompts(p, {"long": "\n".join(f"line {number * 7 % 300}" for number in range(900_000))})
    assert "1 change" in diff(p, "text")


@case
def diff_file(p):
    p.write("skills/big/SKILL.md", "---\ndescription: Big.\n---\nRead a.txt.")
    p.agent("skills: [{name: big, load: on-demand}]")
    p.write("skills/big/a.txt", "a" * 10_000_001)
    commit(p)
    p.write("skills/big/a.txt", "b" * 10_000_001)
    [change] = json.loads(diff(p, "json"))["stacks"][0]["changes"]
    assert "10,000,001 bytes" in str(change) and "bbbbb" not in str(change), str(change)[:300]


@case
def not_a_recording(p):
    sparse(p, "a")
    expect(p, ("replay", "a"), 1, "recording")
    chat(p, [], 1, "recording", ("--record", "a"))
