"""The manual's examples, commands and links are checked against the product."""

import ast
import asyncio
import re
import runpy
import shlex
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import typer
import yaml

from mas_ctl.program import build_app
from mas_runtime.compiler.request import Request
from mas_runtime.compiler.validate_files import validate_paths
from tests.support.project import REPOSITORY, texts
from tests.support.provider import call, say

PAGES = sorted(
    [
        REPOSITORY / "README.md",
        *REPOSITORY.glob("docs/*.md"),
        *REPOSITORY.glob("tutorials/**/README.md"),
        *REPOSITORY.glob("library/examples/*/README.md"),
    ]
)
# An example may name files, servers and tools that only its reader has.
THE_READERS_OWN = re.compile(
    r"there is no (file|folder|module)|unknown (tool|skill|MCP server)|is not set|no MCP server"
)


def blocks(*languages):
    for page in PAGES:
        text = page.read_text("utf-8")
        for found in re.finditer(r"^ *```(\w*)\n(.*?)^ *```", text, re.S | re.M):
            if found[1] in languages:
                yield pytest.param(
                    found[2], id=f"{page.relative_to(REPOSITORY)}:{text.count(chr(10), 0, found.start()) + 1}"
                )


@pytest.mark.parametrize("block", list(blocks("yaml")))
def test_yaml_examples_are_valid(tmp_path, block):
    if re.search(r"^(repos|jobs|services):", block, re.M):
        assert yaml.safe_load(block)  # Another program's format.
        return
    (tmp_path / ".git").mkdir()
    is_config = re.search(r"^(stacks|require|default_infra|infra_refs|mas_ctl|mas_lab):", block, re.M)
    path = tmp_path / ("config.yaml" if is_config else "example.yaml")
    path.write_text(block, "utf-8")
    problems = validate_paths([path], Request(path))[0].problems
    assert [str(each) for each in problems if not THE_READERS_OWN.search(each.cause)] == []


@pytest.mark.parametrize("block", list(blocks("python")))
def test_python_examples_run(inside, block):
    inside.agent("memory: {type: semantic, embedder: {type: none}}")
    if 'flavour="mock"' in block:
        shutil.copytree(REPOSITORY / "tutorials/01-building-an-agent", inside.root, dirs_exist_ok=True)
    if "127.0.0.1:8000" in block:
        said = inside.start("serve", "agent.yaml", "--port", "0").stderr
        block = block.replace(
            "127.0.0.1:8000", next(filter(None, (re.search(r"127\.0\.0\.1:\d+", line) for line in said)))[0]
        )
    for name in re.findall(r'"(\w+\.txt)"', block):
        inside.write(name, "Some text.")
    if "assert_replays" in block:
        inside.chat(say("ok"), args=("--record", "recordings/refund.jsonl"))
    inside.llm.policy = lambda request: (
        call("calculator", {"expression": "6*7"}) if request.get("tools") and not texts(request, "tool") else say("42")
    )
    names = {"__name__": "example"}
    running = eval(compile(block, "example", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if running:
        asyncio.run(running)
    for name, function in names.items():
        if name.startswith("test_"):
            function()
    assert not inside.llm.objections


def save_files_of(page, project, folder="."):
    """Saves the page's examples that start with a file name, and returns its shell examples."""
    text = (REPOSITORY / "docs" / page).read_text("utf-8")
    for name, content in re.findall(r"```(?:yaml|python)\n# (\S+)\n(.*?)```", text, re.S):
        project.write(f"{folder}/{name}", content)
    return re.findall(r"```bash\n(.*?)```", text, re.S)


def test_getting_started_works_as_written(p):
    _install, *steps = save_files_of("getting-started.md", p, "shop")
    p.llm.script += [
        call("calculator", {"expression": "17*23"}),
        say("It is 391."),
        call("refund", {"order": "A-17", "eur": 39}),
        say("Your refund is on its way."),
    ]
    done = [
        subprocess.run(["sh", "-ec", step], cwd=p.root / folder, env=p.env, capture_output=True, text=True)
        for folder, step in zip([".", *["shop"] * 5], steps, strict=True)
    ]
    assert [step.returncode for step in done] == [0, 0, 0, 5, 0, 0], [step.stderr for step in done]
    assert '[shop] TOOL (calculator) -> AGENT: {"result": 391}' in done[1].stderr
    assert 'shop wants to call refund {"order": "A-17", "eur": 39}' in done[3].stderr
    assert done[4].stdout == "Your refund is on its way.\n" and "Refunded 39" in texts(p.last, "tool")[0]
    assert "A-17" in (p.root / "shop/trajectory.html").read_text("utf-8")


def test_the_example_of_a_test_is_recorded_and_then_passes_in_check(p):
    [commands] = save_files_of("testing.md", p)
    p.write("tools/refund.py", "def refund(order: int):\n    raise SystemExit\n")
    p.agent("tools: [refund]\ngovernance: {hitl_on_tool: [refund]}")
    p.llm.script += [call("refund", {"order": 17}), say("Your order is refunded.")]
    done = subprocess.run(["sh", "-ec", f"{commands}mas-ctl check"], cwd=p.root, env=p.env, capture_output=True)
    assert done.returncode == 0 and b"OK    prod  (stack, 1 case)" in done.stdout, done


def test_the_fastapi_recipe_gives_each_request_its_own_dependencies(p):
    create_data = save_files_of("fastapi.md", p)[0].partition("uvicorn")[0]
    subprocess.run(["sh", "-ec", create_data], cwd=p.root, env=p.env, check=True)
    both_under_way = threading.Barrier(2, timeout=30)

    def model(request):
        if results := texts(request, "tool"):
            return say(results[0])
        both_under_way.wait()  # Otherwise a global variable would pass too.
        return call("my_orders", {})

    p.llm.policy = model
    log = p.start("app:app", "--port", "0", program="uvicorn").stderr
    url = next(filter(None, (re.search(r"http://127\.0\.0\.1:\d+", line) for line in log)))[0]

    def ask(customer):
        headers = {"X-Customer": customer}
        return httpx.post(
            f"{url}/ask", json={"query": "My orders?"}, headers=headers, timeout=60, trust_env=False
        ).json()

    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(ask, ["ana", "ben"]))
    assert replies == [{"status": "ok", "answer": '["kettle"]'}, {"status": "ok", "answer": '["lamp"]'}]


PROGRAMS = {
    name: typer.main.get_command(build_app(package, ""))
    for name, package in (("mas-ctl", "mas_ctl.cli"), ("mas-lab", "mas_ctl.lab"))
}


@pytest.mark.parametrize("block", list(blocks("bash", "sh", "console")))
def test_commands_and_their_flags_exist(block):
    for program, rest in re.findall(r"(?:^|\| |\$ |py )(mas-ctl|mas-lab) (.*)", block.replace("\\\n", " "), re.M):
        command, words = PROGRAMS[program], shlex.split(re.split(r" [|>&]", rest)[0], comments=True)
        while hasattr(command, "commands") and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        known = {name for each in command.params for name in (*each.opts, *each.secondary_opts)} | {"-h", "--help"}
        assert {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)} <= known


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_pages_that_the_code_or_the_readme_names_are_all_there():
    pages = {f"docs/{page.name}" for page in REPOSITORY.glob("docs/*.md")}
    sources = [path for folder in ("mas_runtime", "mas_ctl", "library") for path in (REPOSITORY / folder).rglob("*.py")]
    assert {name for path in sources for name in re.findall(r"docs/[\w-]+\.md", path.read_text("utf-8"))} <= pages
    assert set(re.findall(r"docs/[\w-]+\.md", (REPOSITORY / "README.md").read_text("utf-8"))) == pages


def test_the_command_reference_is_current():
    reference = runpy.run_path(str(REPOSITORY / "scripts/command_reference.py"))["reference"]
    assert Path(REPOSITORY, "docs/commands.md").read_text("utf-8") == reference(), (
        "python scripts/command_reference.py > docs/commands.md"
    )
