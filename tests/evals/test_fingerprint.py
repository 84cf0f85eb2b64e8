"""Which variables give a scenario's runs other names, so that they are made again."""

import contextlib
import json

import pytest

from mas_runtime.core.messages import digest
from mas_runtime.evals.fingerprint import fingerprint
from mas_runtime.evals.judge import DIMENSIONS
from mas_runtime.evals.runner import Benchmark
from mas_runtime.evals.store import RunStore
from tests.evals.lab import bench, doubles, experiment, load, results
from tests.support.provider import Provider, say
from tests.upgrades.releases import using
from tests.upgrades.test_later_releases import later  # noqa: F401 (a fixture)

SERVED = 'infra_refs: [mcp.json]\ntools: ["mcp:shop"]'
A, B = "http://127.0.0.1/a", "http://127.0.0.1/b"


@pytest.fixture
def p(p):
    doubles(p, 1)
    experiment(p)
    p.write("tools/shop.py", "import os\ndef shop() -> str:\n    'Asks.'\n    return os.environ['SHOP'] + os.environ['SHOP_KEY']")  # fmt: skip
    return p


def notices(p, monkeypatch, spec, server, variable, values):
    p.write("mcp.json", json.dumps({"mcpServers": {"shop": server or {"command": "shop"}}}))
    p.agent(spec)
    names = set()
    for value in values:
        monkeypatch.setenv(variable, value)
        with contextlib.closing(RunStore(p.root / "out", pytest.fail)) as store:
            names.add(Benchmark(load(p), store, print).trials[0].key)
    return len(names) > 1


@pytest.mark.parametrize(
    ("spec", "server", "variable"),
    [
        ("models: [{model: groq/m}]", None, "GROQ_API_BASE"),
        ("models: [{model: anthropic/m}]", None, "ANTHROPIC_BASE_URL"),
        ("models: [{model: azure/m}]", None, "AZURE_OPENAI_ENDPOINT"),
        ("models: [{model: bedrock/m}]", None, "AWS_REGION"),
        ("models: [{model: vertex_ai/m}]", None, "VERTEXAI_LOCATION"),
        ("memory: {type: semantic, embedder: {type: provider, model: ollama/e}}", None, "OLLAMA_API_BASE"),
        ("memory: {type: qdrant, url: 'env:SHOP'}", None, "SHOP"),
        (SERVED, {"url": "${SHOP}"}, "SHOP"),
        (SERVED, {"url": "${SHOP}?key=${SHOP_KEY}"}, "SHOP"),
        (SERVED, {"url": A, "headers": {"X-Tenant": "${SHOP}"}}, "SHOP"),
        (SERVED, {"command": "shop", "args": ["--at", "${SHOP}"]}, "SHOP"),
        (SERVED, {"command": "shop", "env": {"DATABASE": "${SHOP}"}}, "SHOP"),
        ("tools: [web_search]", None, "SEARXNG_URL"),
        ("tools: [shop]", None, "SHOP"),
    ],
)
def test_a_variable_that_moves_what_answers_is_noticed(inside, monkeypatch, spec, server, variable):
    assert notices(inside, monkeypatch, spec, server, variable, [A, B])


@pytest.mark.parametrize(
    ("spec", "server", "variable", "value"),
    [
        ("models: [{model: groq/m}]", None, "GROQ_API_KEY", "{}"),
        ("models: [{model: bedrock/m}]", None, "AWS_SESSION_TOKEN", "{}"),
        ("models: [{model: github/m}]", None, "GITHUB_RUN_ID", "{}"),
        ("", None, "GROQ_API_BASE", A + "{}"),
        (SERVED, {"url": A, "headers": {"Authorization": "Bearer ${SHOP}"}}, "SHOP", "{}"),
        (SERVED, {"url": "${SHOP}"}, "SHOP", "http://me:{0}@127.0.0.1/a?api_key={0}"),
        ("tools: [web_search]", None, "TAVILY_API_KEY", "{}"),
        ("tools: [shop]", None, "SHOP_KEY", "{}"),
    ],
)
def test_a_new_key_or_an_unused_variable_is_not(inside, monkeypatch, spec, server, variable, value):
    assert not notices(inside, monkeypatch, spec, server, variable, map(value.format, ["first-value", "second-value"]))


def test_with_no_such_variable_runs_keep_the_names_that_they_were_first_stored_under(inside):
    inside.agent("tools: [calculator, shop]")
    plan = load(inside).base.plan
    assert fingerprint(plan) == digest([plan.digest, [inside.llm.url], "0.1.0"])


def test_an_upgrade_keeps_stored_runs(p, later):  # noqa: F811
    p.agent("tools: [calculator]")
    p.llm.script += [say("2")]
    bench(p)
    (later / "mas_runtime/core/version.py").write_text('__version__ = "99.0.0"\n')
    with using(later, p):
        assert "99.0.0" in p.run("--version").stdout
        assert "has 1 of the 1 runs already" in bench(p).stderr
    assert len(p.llm.requests) == 1 and results(p)[0]["correct"] == "1"


def test_a_judge_that_has_moved_judges_again(p):
    p.agent()
    p.llm.script += [say("2")]
    for score in (0, 1):
        with contextlib.closing(Provider()) as judge:
            judge.script += [say(json.dumps(dict.fromkeys(DIMENSIONS, score)))]
            p.env["GROQ_API_BASE"] = judge.url
            bench(p, "--judge", "--judge-model", "groq/m")
        assert float(results(p)[0]["clarity"]) == score
