"""Installed outside the checkout, the product must carry all that it needs."""

import shutil
import site
import subprocess
import sys
import zipfile

import pytest

from tests.support.project import REPOSITORY, system, texts
from tests.support.provider import call, say

PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation")


def run(*command, **options):
    subprocess.run([str(part) for part in command], check=True, **options)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the working tree, with a stray secret in it."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("mas_runtime", "mas_ctl", "library", "flavours", "overlays", "schemas"):
        shutil.copytree(REPOSITORY / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(REPOSITORY / name, folder)
    (folder / "library/.env").write_text("A_KEY=never-shipped")
    for command in (
        ("init", "-q"),
        ("add", "."),
        ("-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-qm", "all"),
    ):
        run("git", *command, cwd=folder)
    return folder


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_init_and_chat_with_a_bundled_tool_and_skill(p, tmp_path, source, way):
    target = f"git+{source.as_uri()}"
    if way == "wheel":
        run(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, source)
        [target] = tmp_path.glob("*.whl")
        with zipfile.ZipFile(target) as wheel:
            names = wheel.namelist()
        assert "mas_runtime/py.typed" in names and not [name for name in names if name.endswith(".env")]
        assert "mas_runtime/server/console/static/index.html" in names
        assert {name.partition("/")[0] for name in names if ".dist-info" not in name} == {"mas_runtime", "mas_ctl"}
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(*PIP, "install", *OFFLINE, "--ignore-installed", "--no-warn-script-location", "--prefix", venv, target)
    # The dependencies are borrowed. A folder in a .pth file brings no .pth file of its own, so the checkout stays out.
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    mas_ctl = ("-P", str(venv / "bin/mas-ctl"))
    python = str(venv / "bin/python")
    assert str(packages) in p.run("-c", "import mas_runtime; print(mas_runtime.__file__)", program=python).stdout
    p.run(*mas_ctl, "init", program=python)
    p.llm.script += [call("calculator", {"expression": "6*7"}), say("42")]
    done = p.run(
        *mas_ctl,
        "chat",
        "agent.yaml",
        "--tool",
        "calculator",
        "--skill",
        "answer-formatting",
        "-q",
        "hi",
        program=python,
    )
    assert done.stdout == "42\n" and "42" in texts(p.last, "tool")[0] and "Confidence" in system(p.last)
