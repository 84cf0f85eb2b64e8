"""A library in a git repository beside the project, and `mas-ctl lock` in this process."""

import asyncio
import json
import subprocess
from types import SimpleNamespace

from mas_runtime.review.diff import diff_stacks
from mas_runtime.review.locking import write_lock
from tests.review.checkout import commit, git
from tests.support.in_process import ask
from tests.support.project import NOTE
from tests.support.provider import say

BASE = "acme:overlays/base.yaml"


def configure(p, *overlays, libraries=None, **stack):
    stacks = {"prod": {"manifest": "agent.yaml", "overlays": overlays, **stack}}
    p.write("config.yaml", json.dumps({"manifest_libraries": libraries or {}, "stacks": stacks}, indent=1))


def publish(p, files, tag="v1"):
    """Commits files to the library, moves the tag there, and returns the commit."""
    for name, text in files.items():
        p.write(f"../acme/{name}", text)
    library = SimpleNamespace(root=p.root.parent / "acme")
    commit(library)
    git(library, "tag", "-f", tag)
    return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=library.root, text=True).strip()


def with_library(p, spec="{tools: [note], context: {tone: Be kind.}}", **files):
    head = publish(p, {"tools/note.py": NOTE, "overlays/base.yaml": f"spec: {spec}", **files})
    p.agent()
    use_library(p)
    return head


def use_library(p, rev="v1", url=None):
    configure(p, BASE, libraries={"acme": {"git": url or (p.root.parent / "acme").as_uri(), "rev": rev}})


def lock():
    return asyncio.run(write_lock(None, print)).lock.path.read_text("utf-8")


def run(p, *replies, **options):
    return ask(p, *(replies or [say("ok")]), manifest=None, stack="prod", **options)


def changes():
    """What `diff` lists for the stack: each subject, with why it widens and its lines."""
    return {each.subject: (each.widens, "\n".join(each.lines)) for each in diff_stacks("HEAD")[0].changes}
