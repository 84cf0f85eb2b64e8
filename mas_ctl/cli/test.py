"""`mas-ctl test`: runs the cases of `kind: Test` files, or writes one from a session."""

import contextlib
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer

from mas_ctl.chat.setup import run_and_exit
from mas_ctl.options import Many, StackOptions
from mas_ctl.terminal.output import err, out, reserve_stdout, warn
from mas_ctl.terminal.verdicts import as_lines
from mas_runtime.compiler.findings import Verdict
from mas_runtime.core.display import one_line, strip_control
from mas_runtime.core.errors import SetupError
from mas_runtime.core.problems import display_path
from mas_runtime.evals.cases.live import LiveRunner
from mas_runtime.evals.cases.offline import replay_case
from mas_runtime.evals.cases.selection import select_suites
from mas_runtime.evals.cases.suite import Suite
from mas_runtime.review import check_formats


def command(
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="[PATH]...", help="Tests, or folders of them. By default, this one.")
    ] = None,
    *,
    stack: StackOptions,
    only: Annotated[Many, typer.Option("--case", metavar="NAME", help="Run only this case.")] = None,
    record: Annotated[bool, typer.Option("--record", help="Store each case that passes beside its test.")] = False,
    offline: Annotated[bool, typer.Option("--offline", help="Use the recordings. Needs no key.")] = False,
    runs: Annotated[int, typer.Option(min=1, metavar="N", help="A case passes only if all N runs do.")] = 1,
    form: Annotated[Literal["text", "json", "junit"], typer.Option("--format", help="How to report.")] = "text",
    from_session: Annotated[
        str | None, typer.Option(metavar="NAME", help="Run nothing, and write this session as a case, in PATH.")
    ] = None,
) -> None:
    """Check that an agent calls the right tools and gives the right answers. No `write` tool is run."""
    request = stack.request(Path() if stack.stack_name is None else None)
    if from_session is not None:
        if len(paths or ()) > 1 or any((only, record, offline, runs > 1, form != "text", request.adds_anything)):
            raise typer.BadParameter("it takes one PATH at most, and no other option.", param_hint="--from-session")
        _write_case(from_session, paths[0] if paths else None)
        return
    if offline and (record or runs > 1):
        raise typer.BadParameter("--record and --runs need the model. Leave one out.", param_hint="--offline")
    reserve_stdout()
    suites, warnings = select_suites(paths or (), request, only or ())
    for warning in warnings:
        err(as_lines(warning), style="warning")
    if record and (flags := _recorded_flags(stack)):
        warn(f"these recordings replay only with the same {flags}. For `check`, put that in the manifest or its stack.")
    run_and_exit(_run(suites, form, offline=offline, runs=runs, record=record))


def _recorded_flags(stack: StackOptions) -> str:
    """The flags that change what the model is sent. Infra does not, so a replay needs none of it."""
    flags = {"--overlay": stack.overlays, "--tool": stack.tools, "--skill": stack.skills, "--memory": stack.memory}
    flags |= {"--pattern": stack.pattern, "--model": stack.model, "--set": stack.settings}
    return " and ".join(name for name, value in flags.items() if value)


async def _run(suites: Sequence[Suite], form: str, *, offline: bool, runs: int, record: bool) -> int:
    verdicts = []
    async with contextlib.aclosing(LiveRunner(warn, runs=runs, records=record)) as live:
        for suite in suites:
            for case in suite.test.cases:
                try:
                    problems = await (replay_case(suite, case) if offline else live.run(suite, case))
                except SetupError as error:
                    if record or not suite.existing_recording(case):
                        raise
                    raise SetupError(
                        f"{error}\nThis test has recordings, which --offline runs with no model."
                    ) from None
                verdicts.append(Verdict(suite.shown_name(case), display_path(suite.test.path), case.place, problems))
                if form == "text":
                    _print_case(verdicts[-1])
    if form != "text":
        out(strip_control(check_formats.as_json(verdicts) if form == "json" else check_formats.as_junit(verdicts)))
    failed = [each for each in verdicts if not each.ok]
    passed = f"{len(verdicts) - len(failed)} passed" + (" and recorded" if record else " offline" if offline else "")
    show = out if form == "text" else err
    show(f"{len(failed)} failed, {passed}." if failed else f"{passed}.", style="error" if failed else "good")
    for each in failed:
        show(one_line(f"FAILED {each.place.short} {each.name}"))
    return int(bool(failed))


def _print_case(verdict: Verdict) -> None:
    label = "PASS" if verdict.ok else "FAIL"
    out(
        f"{label}  {one_line(verdict.name)}  ({one_line(verdict.place.short)})", style="good" if verdict.ok else "error"
    )
    for problem in verdict.problems:
        out(as_lines(problem), style=problem.severity)


def _write_case(session: str, target: Path | None) -> None:
    from mas_runtime.evals.cases.from_session import write_case
    from mas_runtime.sessions.file_store import find_session

    path = display_path(write_case(find_session(session), target, warn))
    out(strip_control(f"Wrote a case to {path}"))
    err(f"Keep the assertions that matter, and then run: mas-ctl test {shlex.quote(path)} --record", style="dim")
