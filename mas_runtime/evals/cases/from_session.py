"""`mas-ctl test --from-session`: writes a case that repeats a stored conversation."""

from __future__ import annotations

import contextlib
import os
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

from mas_runtime.compiler.cases import TEST_ENDINGS, read_test, request_for
from mas_runtime.compiler.files import Files, absolute, is_file, is_folder
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.planning import compile_as_far_as_possible
from mas_runtime.compiler.request import Request
from mas_runtime.compiler.yaml_loader import parse_yaml
from mas_runtime.compiler.yaml_writer import to_yaml
from mas_runtime.core.display import one_line
from mas_runtime.core.errors import ManifestError, SetupError
from mas_runtime.core.events import Event
from mas_runtime.core.files import replace_file
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import display_path
from mas_runtime.core.text import read_text
from mas_runtime.evals.cases.stubs import REMOTE_TOOL, USER_TOOL
from mas_runtime.evals.observed import observe
from mas_runtime.evals.store import file_stem
from mas_runtime.sessions.stored import StoredSession
from mas_runtime.spec.plan import Plan


def write_case(stored: StoredSession, target: Path | None, warn: Callable[[str], None]) -> Path:
    """Adds the case to the test `target`, which is made if it is not there, and returns that file's path."""
    events = _since_reset(stored.events())
    if not any(event["event"] == "turn_end" for event in events):
        raise SetupError(f"the session '{stored.name}' has no finished turn. Ask a question in it first.")
    plan = stored.plan()
    manifest = plan.path(plan.manifest)
    path = absolute(target) if target else manifest.parent / "tests"
    if not target or is_folder(path):
        path /= file_stem(stored.name) + TEST_ENDINGS[0]
    answer = one_line(observe(events, {}).answer, 200)
    entry = to_yaml([_case(stored.name, events, warn)])
    entry += f"    # Add `contains:` or `rubric:` for the answer, which was: {answer}\n" * bool(answer)
    if any(start.keys() & {"attachments", "history"} for start in stored.sealed if start["event"] == "turn_start"):
        warn("a case cannot hold the session's attachments, or the history that its caller passed in.")
    if is_file(path):
        text = _appended(path, stored.name, entry, manifest)
    else:
        head = {"apiVersion": "mas/v1", "kind": "Test", "metadata": {"name": stored.name}}
        text = to_yaml(head | {"spec": _subject(plan, stored.plan_digest, path.parent, warn)})
        text += "  cases:\n" + _indented(entry, "    ")
    replace_file(path, text.encode("utf-8", "backslashreplace"))
    return path


def _indented(text: str, margin: str) -> str:
    """Also indents lines that hold only spaces, which inside a block of text are part of it."""
    return textwrap.indent(text, margin, lambda line: line != "\n")


def _since_reset(events: list[Event]) -> list[Event]:
    return events[max((at for at, each in enumerate(events) if each["event"] == "session_reset"), default=0) :]


def _case(name: str, events: Sequence[Event], warn: Callable[[str], None]) -> Json:
    starts, seen = [each for each in events if each["event"] == "turn_start"], observe(events, {})
    say = [start["query"] for start in starts]
    case: Json = {"name": name, "say": say[0] if len(say) == 1 else say}
    if "user" in starts[-1]:
        case["user"] = starts[-1]["user"]
    if stubs := _stubs(events, warn):
        case["stubs"] = stubs
    asked = {each["id"] for each in events if each["event"] == "approval_request"}
    decided = [each["decision"] for each in events if each["event"] == "governance_decision" and each["id"] in asked]
    if answers := {each != "deny" for each in decided if each in ("approve", "always", "deny")}:
        case["approve"] = any(answers)
    if len(answers) > 1:
        warn("the session approved some calls and denied others. A case gives one answer to all, so it approves.")
    expect: Json = {"status": seen.status} if seen.status != "interrupted" else {}
    made = [call for call in seen.calls if call["state"] != "refused"]
    if made:
        expect["calls"] = [{"tool": call["tool"]} | ({"args": call["args"]} if call["args"] else {}) for call in made]
    if refused := sorted({call["tool"] for call in seen.calls} - {call["tool"] for call in made}):
        expect["not_called"] = refused
    return case | {"expect": expect or {"status": "ok"}}


def _stubs(events: Sequence[Event], warn: Callable[[str], None]) -> dict[str, str]:
    """The first result of each tool that a test does not run, and the user's first answer to `ask_user`."""
    starts = (each for each in events if each["event"] == "tool_call_start" and "effect" in each)
    stubbed = {each["id"]: each for each in starts if each["effect"] == "write"}
    results: dict[str, dict[str, None]] = {}
    for event in events:
        # A result that governance held back comes with its review.
        if event["event"] in ("tool_call_end", "review") and "result" in event and (start := stubbed.get(event["id"])):
            name = start["agent"] if start["tool"] == REMOTE_TOOL else start["tool"]
            results.setdefault(name, {})[event["result"]] = None
        elif event["event"] == "governance_decision" and event["rule"] == USER_TOOL and (text := event.get("text")):
            results.setdefault(USER_TOOL, {})[str(text)] = None
    for name in (each for each, texts in results.items() if len(texts) > 1):
        warn(f"{name} gave several results. A stub has one, so it gives the first.")
    return {name: next(iter(texts)) for name, texts in results.items()}


def _subject(plan: Plan, digest: str, folder: Path, warn: Callable[[str], None]) -> Json:
    """Names the stack or the manifest that the session ran."""
    if plan.stack:
        return {"stack": plan.stack}
    manifest = plan.path(plan.manifest)
    if compile_as_far_as_possible(Request(manifest)).plan.digest != digest:
        warn(
            f"the session ran with overlays, flags or an earlier {display_path(manifest)}. The test has only that file."
        )
    return {"manifest": Path(os.path.relpath(manifest, folder)).as_posix()}


def _appended(path: Path, name: str, entry: str, manifest: Path) -> str:
    """The file's text with the entry added at its end, so that its comments and layout stay."""
    files, findings = Files(), Findings()
    if (test := read_test(path, files, findings)) is None:
        raise ManifestError(findings.problems)
    if any(case.name == name for case in test.cases):
        raise SetupError(f"{display_path(path)} has a case '{name}' already. Rename it, or name another file.")
    if Path(request_for(test, files).manifest) != manifest:
        raise SetupError(f"{display_path(path)} tests another agent than the session's. Name another file.")
    old = read_text(path)
    dashes = [line for line in old.splitlines()[: test.cases[0].place.line] if line.lstrip().startswith("-")]
    text = old.removesuffix("\n") + "\n" + _indented(entry, dashes[-1].partition("-")[0] if dashes else "")
    with contextlib.suppress(ManifestError):
        if len(parse_yaml(text, str(path), Findings())["spec"]["cases"].children()) == len(test.cases) + 1:
            return text
    raise SetupError(f"{display_path(path)} does not end with its cases, one to each `-`. Name another file.")
