"""Manifests, and the files that they name."""

import json

from tests.benchmarks.limits.caps import case, expect
from tests.benchmarks.limits.parts import chat, nested, sparse, team


def overlay(p, text, code, words=""):
    p.write("a.yaml", text)
    expect(p, ("validate", "agent.yaml", "-o", "a.yaml"), code, words)


def teams(p, depth, width):
    for level in range(depth):
        member = f"team{level + 1}.yaml" if level + 1 < depth else "agent.yaml"
        team(p, ["lead", *({"id": f"m{n}", "ref": member} for n in range(width))], f"team{level}.yaml")


@case
def file_size(p):
    sparse(p, "a.yaml")
    expect(p, ("validate", "a.yaml"), 1, "10 MB")
    overlay_of = {"a.md": "context: {a: {ref: a.md}}", "skills/a/SKILL.md": "skills: [a]"}
    for name, spec in overlay_of.items():
        sparse(p, name)
        overlay(p, f"spec: {{{spec}}}", 1, "10 MB")
    sparse(p, ".env")
    chat(p, [], 1, "10 MB")


@case
def code_size(p):
    sparse(p, "tools/a.py")
    overlay(p, "spec: {tools: [a]}", 1, "10 MB")


@case
def yaml_depth(p):
    overlay(p, "spec: " + "[" * 9_000_000, 1, "100 levels")
    overlay(p, f"spec: {{x-a: {nested(98)}}}", 0)


@case
def yaml_nodes(p):
    overlay(p, "x-a: [" + "0," * 4_900_000 + "]", 1, "million")


@case
def yaml_aliases(p):
    overlay(p, "x-0: &0 [a]\n" + "".join(f"x-{n + 1}: &{n + 1} [*{n}, *{n}]\n" for n in range(60)), 1, "million")
    overlay(p, f"x-a: &a {'a' * 1_000_000}\nx-b: [{'*a,' * 10_000}]", 1, "50 MB")


@case
def condition_length(p):
    trigger = {"on": "tool_input", "condition": "arguments.a in " + "[" * 5_000_000}
    policy = {"name": "p", "action": "block", "trigger": trigger}
    overlay(p, json.dumps({"spec": {"governance": {"policies": [policy]}}}), 1, "10,000")


@case
def name_length(p):
    overlay(p, f"spec: {{tools: [{'a' * 1_000_000}]}}", 1, "unknown tool")
    team(p, ["a" * 1_000_000])
    expect(p, ("validate", "mas.yaml"), 1, "up to 52")
    spec = {"description": "A.", "impl": {"module_path": "json", "function": "dumps"}}
    p.write(
        "a.yaml", json.dumps({"apiVersion": "mas/v1", "kind": "Tool", "metadata": {"name": "a" * 65}, "spec": spec})
    )
    expect(p, ("validate", "a.yaml"), 1, "up to 64")


@case
def team_nesting(p):
    teams(p, 50, 1)
    expect(p, ("validate", "team0.yaml"), 1, "limit of 8")


@case
def team_size(p):
    teams(p, 8, 10)
    expect(p, ("validate", "team0.yaml"), 1, "limit of 1,000")


@case
def votes(p):
    p.agent("design_pattern: {type: vote, params: {votes: 1000000000}}")
    chat(p, [], 1, "limit of 1,000")
