import shlex
import threading

import pexpect
import pytest

from tests.evals.lab import bench, dataset, doubles, doubling, experiment, question, results
from tests.support.programs import need
from tests.support.project import KEY, system, texts
from tests.support.provider import call, error, say
from tests.support.temporal import start_worker, temporal_server

HOSTILE = "<img src=x onerror=alert(1)></td></svg><script>alert(1)</script>\x1b[2J"


@pytest.fixture
def p(p):
    p.agent()
    doubles(p, 1, 2, 3, 4)
    p.write("overlays/careful.yaml", "spec: {context: {tone: Be careful.}}")
    experiment(p, scenarios=[{"id": "baseline"}, {"id": "careful"}])
    p.llm.policy = lambda request: doubling(request) if "careful" in system(request) else say("It is 2.")
    return p


def test_scenarios_are_compared_and_gated(p):
    table = [" ".join(line.split()) for line in bench(p, "--fail-under", "25%").stdout.splitlines()]
    assert table[1].startswith("baseline 25% (5% to 70%) – 0 ")
    assert table[2].startswith("careful 100% (51% to 100%) +75 (-17 to +100) 0 ")
    assert "chance could explain" in table[3]
    row = results(p)[0]
    assert int(row["total_tokens"]) > 0 and float(row["cost_usd"]) > 0 and float(row["seconds"]) > 0
    refusal = bench(p, "--fail-under", "0.3", code=1).stderr
    assert "baseline is right in 25%" in refusal and "careful is" not in refusal and len(p.llm.requests) == 8


def test_a_run_without_an_answer_is_a_wrong_row_with_its_cause(p):
    p.with_note("governance: {hitl_on_tool: [note]}\nbudget: {max_llm_calls: 1}")
    over, endings = threading.Event(), ["failed", "stopped", "suspended", "timeout", "ok"]
    replies = {"failed": error(400, f"No, {KEY}."), "stopped": call("x", {}), "suspended": call("note", {"text": "a"})}
    p.llm.policy = lambda r: (question(r) != "timeout" or over.wait(60)) and replies.get(question(r), say("No"))
    dataset(p, *({"prompt": each, "expectations": {"ground_truth": ["No", KEY]}} for each in endings))
    experiment(p, "items.yaml", execution={"timeout": 3})
    done = bench(p)
    over.set()
    rows = results(p)
    assert [(row["status"], row["correct"]) for row in rows] == list(zip(endings, "00001", strict=True))
    for row, cause in zip(rows, ["No, [redacted]", "max_llm_calls", "note", "3 seconds", ""], strict=True):
        assert cause in row["cause"] and (p.root / "out" / row["trajectory"]).is_file()
    assert "1 failed, 1 stopped, 1 suspended, 1 timeout" in done.stdout and int(rows[1]["total_tokens"]) > 0
    written = b"".join(path.read_bytes() for path in (p.root / "out").rglob("*.*"))
    assert KEY not in done.both and KEY.encode() not in written and not p.lines()


def test_cells_are_never_formulas_and_traces_keep_to_their_flavour(p):
    said = ["=1+1", "+1", "-1+cmd|x", "@SUM(1)", "＝1", 'a,"b"\nc\0']
    dataset(p, *({"id": f"{each[0]}/../x", "prompt": each} for each in said))
    p.write("flavours/quiet.yaml", "spec: {observability: {trace_content: false}}")
    p.llm.policy = lambda request: say(question(request))
    experiment(p, "items.yaml", default_flavour="quiet")
    bench(p)
    assert [row["answer"] for row in results(p)] == [f"'{each}" for each in said[:-1]] + ['a,"b"\nc\ufffd']
    assert not any(cell.startswith(tuple("=+-@")) for row in results(p) for cell in row.values())
    traces = [path for path in (p.root / "out/runs").iterdir() if path.suffix in (".jsonl", ".html")]
    assert len(traces) == 12 and not any("cmd|x" in path.read_text() for path in traces)


def test_the_report_in_a_browser(p):
    from playwright.sync_api import sync_playwright

    dataset(p, {"id": HOSTILE, "prompt": HOSTILE, "expectations": {"ground_truth": "alert"}})
    scenarios = [
        {"id": HOSTILE, "overlays": ["careful"], "description": HOSTILE, "tags": [HOSTILE]},
        {"id": "baseline"},
    ]
    experiment(p, "items.yaml", name=HOSTILE, description=HOSTILE, scenarios=scenarios)
    p.llm.policy = lambda request: say(HOSTILE if "careful" in system(request) else "Unsure.")
    assert "\x1b" not in bench(p, "-v").both
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=need("chromium")) as browser:
        page, loaded = browser.new_page(), []
        page.on("request", lambda request: loaded.append(request.url))
        page.goto(address := (p.root / "out/report.html").as_uri())
        assert loaded == [address] and page.locator("script, img").count() == 0
        assert page.locator("h1").inner_text().startswith("<img src=x") and page.locator("svg").count() == 4
        widths = [bar.bounding_box()["width"] for bar in page.locator("svg").first.locator(".track, .bar").all()]
        assert widths[1] == pytest.approx(widths[0]) and widths[3] == 0
        page.locator("a.wrong").click()
        page.wait_for_url("**/runs/baseline.*.html")
        assert "Unsure." in page.content()


def test_a_terminal_gets_a_progress_bar(p):
    experiment(p, name="../实验 1", scenarios=[{"id": "baseline"}, {"id": "careful"}])
    shown = pexpect.run("mas-lab benchmark run experiment.yaml", cwd=p.root, env=p.env, encoding="utf-8", timeout=60)
    assert "[##########----------] 4/8 runs" in shown and "Wrote output/实验-1/report.html" in shown


def test_the_mock_flavour_answers_from_what_a_benchmark_kept(p):
    assert "every run failed" in bench(p, "--flavour", "mock", code=3).stderr and len(results(p)) == 8
    bench(p, "--cache-write")
    bench(p, "--flavour", "mock", "--scenario", "careful", "--fail-under", "1")
    assert len(p.llm.requests) == 8
    cache = p.root / "artifacts/llm_cache.json"
    cache.write_text(cache.read_text().replace("It is 8.", "It is 9."))
    assert "(3 of 4)" in bench(p, "--flavour", "mock", "--scenario", "careful", "--fail-under", "1", code=1).stderr


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["--fail-under", "nan"], 2, "such as 0.8"),
        (["-o", "overlays/careful.yaml"], 2, "use --overlay"),
        (["--runs", "1000000"], 1, "8,000,000 runs, which is over the limit"),
        (["--fail-under", "0", "--dry-run"], 0, "every scenario passes"),
        (["--judge-model", ""], 2, "it is empty"),
        (["-o", "items.csv"], 1, "cannot write in items.csv"),
        (["--dataset", "bare.csv", "--fail-under", "0.5"], 1, "needs an accuracy"),
    ],
)
def test_bad_options_run_nothing(p, arguments, code, said):
    p.write("bare.csv", "question\nWhy?\n")
    assert said in bench(p, *arguments, code=code).stderr and not p.llm.requests


def test_evaluate_scores_an_agent_on_the_built_in_suite(p):
    p.llm.policy = lambda request: say("Ottawa, or 1969." if "careful" in system(request) else "No.")
    said = " ".join(p.run("evaluate", "--overlay", "careful", "-o", "out", program="mas-lab").stdout.split())
    assert "20% (6% to 51%)" in said and "Score clerk length_score 0.15" in said
    rows = results(p)
    assert {row["scenario"] for row in rows} == {"clerk"} and len({row["category"] for row in rows}) >= 5
    assert [row["item"] for row in rows if row["correct"] == "1"] == ["capital", "moon-landing"]


def test_on_temporal_the_workers_make_the_calls(p):
    p.write("tools/whoami.py", "import os\ndef whoami() -> str:\n    'The process.'\n    return str(os.getpid())")
    p.agent("tools: [whoami]")
    p.llm.policy = lambda request: say(told[0]) if (told := texts(request, "tool")) else call("whoami", {})
    p.write("quiet.py", "class Quiet:\n    def on_event(self, event): ...")
    arguments = ["--flavour", "distributed", "--limit", "2", "--plugin", "quiet:Quiet", "--set", "extra=Be  brief."]
    commands = [shlex.split(line) for line in bench(p, *arguments, "--dry-run").stdout.splitlines()[-2:]]
    with temporal_server() as address:
        workers = [start_worker(p, address, *command[3:], manifest=command[2]) for command in commands]
        bench(p, *arguments)
    assert [row["answer"] for row in results(p)] == [str(worker.pid) for worker in workers for _ in range(2)]
