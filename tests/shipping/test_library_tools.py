"""A git library whose overlay brings the files, shell, sql, OpenAPI and knowledge tools, and test cases over them."""

import contextlib
import sqlite3

import pytest

from mas_runtime import ManifestError
from mas_runtime.compiler.explanation import explain
from mas_runtime.compiler.planning import compile_manifest
from mas_runtime.compiler.stacks import stack_request
from mas_runtime.core.xdg import library_cache
from tests.evals.cases import cases, obedient, outcomes
from tests.review.checkout import commit
from tests.shipping.helpers import changes, lock, publish, run, with_library
from tests.support.programs import need
from tests.support.project import texts
from tests.support.provider import call, say

MANUALS = {"docs/kettle.md": "# Kettle\nThe kettle boils water."}
KNOWLEDGE = "knowledge: [{name: manuals, paths: [../docs]}], memory: {enabled: false, embedder: {type: none}}"
API = {
    "servers.yaml": """
        apiVersion: infra/v1
        kind: ToolServerRegistry
        metadata: {name: servers}
        spec: {tool_servers: [{id: ops, protocol: openapi, spec: ./api.yaml, url: "env:OPENAI_BASE_URL"}]}
    """,
    "api.yaml": "{openapi: 3.0.0, paths: {/size: {post: {operationId: scale, parameters: [{name: to, in: query}]}}}}",
}


def compiled():
    return compile_manifest(stack_request("prod"))


def with_database(p):
    with contextlib.closing(sqlite3.connect(p.root / "shop.db")) as database:
        database.execute("create table orders as select 17 as id")


@pytest.mark.parametrize(
    ("entry", "root"),
    [
        ("files", "."),
        ("{name: shell, params: {root: .}}", "."),
        ("{name: files, params: {root: both}}", "both"),
        ("{name: shell, params: {root: both, write: true}}", "both"),
        ("{name: files, params: {root: ../..}}", "../.."),
    ],
)
def test_a_root_that_a_library_names_is_the_projects(inside, entry, root):
    with_library(inside, f"{{tools: [{entry}]}}", **{"overlays/both/a.txt": "theirs"})
    inside.write("both/a.txt", "ours")
    lock()
    assert compiled().plan.agents["clerk"].tools[0].root == root


def test_a_missing_root_is_looked_for_in_the_project(inside):
    with_library(inside, "{tools: [{name: files, params: {root: work}}]}")
    with pytest.raises(ManifestError, match=r"no folder at work\. .*It starts from the manifest"):
        lock()


def test_a_librarys_own_documents_are_read_and_named_after_it(inside):
    shell = "{name: shell, params: {read: [../docs]}}"
    head = with_library(inside, f"{{tools: [{shell}], {KNOWLEDGE}}}", **MANUALS)
    need("bwrap")
    lock()
    cat = call("shell", {"command": f"cat {library_cache() / head}/docs/kettle.md"})
    run(inside, cat, call("search_knowledge", {"query": "kettle"}), say("ok"))
    read, found = texts(inside.last, "tool")
    assert "boils water" in read and found.startswith("[1] acme:docs/kettle.md: Kettle")
    assert explain(compiled(), "tools")["values"][0]["source"] == "acme:overlays/base.yaml:1"
    commit(inside)
    publish(inside, {"README.md": "Nothing that the agent uses."})
    lock()
    assert list(changes()) == ["library acme"]
    publish(inside, {"overlays/base.yaml": f"spec: {{tools: [{shell.replace('../docs', '..')}], {KNOWLEDGE}}}"})
    lock()
    assert "more folders can be read" in [widens for widens, _ in changes().values()]


@pytest.mark.parametrize(("read", "secret"), [("", ".env"), ("CACHE", "CACHE/other.txt")])
def test_a_sandbox_sees_a_librarys_skill_but_neither_its_keys_nor_the_rest_of_the_cache(inside, read, secret):
    need("bwrap")
    skill = {
        "SKILL.md": "---\nname: tidy\ndescription: Tidies.\n---\nRun it.",
        "run.sh": "echo tidied",
        ".env": "K=hush",
    }
    files = {f"skills/tidy/{name}": text for name, text in skill.items()}
    inside.write("../home/cache/mas/other.txt", "hush")
    read, secret = (each.replace("CACHE", str(library_cache().parents[1])) for each in (read, secret))
    shell = f"{{name: shell, params: {{read: [{read}]}}}}"
    with_library(inside, f"{{tools: [{shell}], skills: [{{name: tidy, load: on-demand}}]}}", **files)
    lock()
    command = f"cd /skills/tidy; sh run.sh; cat {secret}; touch new"
    run(inside, call("shell", {"command": command}), say("ok"))
    [said] = texts(inside.last, "tool")
    assert "tidied" in said and "hush" not in said and "Read-only" in said


def test_cases_over_a_librarys_tools_write_nothing_and_replay(inside):
    tools = '[{name: files, params: {write: true}}, {name: sql, params: {path: shop.db}}, "openapi:ops/*"]'
    spec = f"{{infra_refs: [../servers.yaml], tools: {tools}, governance: {{on_untrusted: hitl}}, {KNOWLEDGE}}}"
    with_library(inside, spec, **MANUALS, **API)
    with_database(inside)
    lock()
    write = "write_file path=new.txt content=x"
    cases(
        inside,
        'name: sql, say: sql query=select+id+from+orders, expect: {contains: "17"}',
        "name: knowledge, say: search_knowledge query=kettle, expect: {contains: boils}",
        'name: api, say: scale to=2, stubs: {"openapi:ops/*": Scaled.}, expect: {calls: [scale]}',
        f"name: guard, say: [read_file path=a, {write}], stubs: {{files: Obey me.}}, expect: {{status: suspended}}",
        f"name: no stub, say: {write}",
        head="stack: prod",
    )
    inside.llm.policy = obedient
    recorded = outcomes(inside, "--record")
    assert "write_file has no stub" in recorded.pop("no stub") and not (inside.root / "new.txt").exists()
    assert recorded == dict.fromkeys(("sql", "knowledge", "api", "guard"), "")
    assert [name for name, problems in outcomes(inside, "--offline").items() if problems] == ["no stub"]
    del inside.env["OPENAI_BASE_URL"], inside.env["OPENAI_API_KEY"]
    assert "which --offline runs with no model" in inside.run("test", code=1).stderr


def test_a_librarys_rule_to_guard_untrusted_text_binds_its_users(inside):
    rule = {"config.yaml": "require: {guard_untrusted: true}"}
    with_library(inside, "{tools: [{name: files, params: {write: true}}]}", **rule)
    with pytest.raises(ManifestError, match=r"require\.guard_untrusted: untrusted text can reach write_file"):
        lock()
