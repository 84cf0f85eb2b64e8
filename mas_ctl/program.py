"""Makes a command line out of a package, importing only the command that runs.

A module is a command if it has a function `command`, and a group if it has a dict `SUBCOMMANDS` of such functions.
A parameter whose type is a dataclass stands for that class's fields, so that commands can share options.
"""

from __future__ import annotations

import atexit
import dataclasses
import functools
import gc
import importlib
import inspect
import os
import sys
import threading
from collections.abc import Callable
from typing import Annotated, Any, get_type_hints

import typer

from mas_ctl.fast_args import parse_simple_args
from mas_ctl.terminal.output import err, out, use_utf8, warn
from mas_runtime import ManifestError, MasError, __version__


@dataclasses.dataclass
class Switches:
    """The global flags, which are accepted before and after the command's name."""

    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Say more on stderr.")] = False
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks.")] = False


switches = Switches()
_FAST_PATH_COMMANDS = ("mas_ctl.cli.chat",)
_LINGER_S = 3


def run_program(name: str, package: str, summary: str) -> None:
    """Runs the command from `package` that `sys.argv` names, and turns its errors into messages and exit codes."""
    use_utf8()
    gc.set_threshold(20_000)  # Imports make many objects and no garbage.
    try:
        _run_command(name, package, summary)
    except SystemExit as ending:
        if threading.active_count() > 1:
            _wait_briefly_for_threads(int(ending.code or 0))
        raise


def _wait_briefly_for_threads(code: int) -> None:
    """Limits how long the exit takes. Python joins every thread pool, even one in which a timed-out tool hangs."""
    from mas_runtime.core.threads import CALL_WAS_ABANDONED

    if not CALL_WAS_ABANDONED.is_set():
        return
    joined = threading.Event()
    atexit.register(joined.set)

    def watch() -> None:
        if not joined.wait(_LINGER_S):
            warn("a tool that timed out or was cancelled is still running, and is left unfinished.")
            os._exit(code)

    threading.Thread(target=watch, daemon=True).start()


def _run_command(name: str, package: str, summary: str) -> None:
    try:
        if not _run_without_typer(package, sys.argv[1:]):
            wanted = next((each for each in sys.argv[1:] if not each.startswith("-")), "")
            build_app(package, summary, wanted)(prog_name=name)
    except typer.Exit as ending:
        sys.exit(ending.exit_code)
    except typer.BadParameter as error:
        err(f"Try '{name} {sys.argv[1]} -h' for help.\n\nError: {error.format_message()}")
        sys.exit(2)
    except BrokenPipeError:
        os._exit(1)  # The reader has gone, and flushing at exit would only fail again.
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        sys.exit(report(error))


def _run_without_typer(package: str, arguments: list[str]) -> bool:
    """Runs the command through `fast_args` if its arguments are simple. Returns False if typer has to parse them."""
    if not arguments or f"{package}.{arguments[0]}" not in _FAST_PATH_COMMANDS:
        return False
    command = _flatten_options(importlib.import_module(f"{package}.{arguments[0]}").command)
    values = parse_simple_args(list(inspect.signature(command).parameters.values()), arguments[1:])
    if values is not None:
        command(**values)
    return values is not None


def build_app(package: str, summary: str, wanted: str = "") -> typer.Typer:
    """Builds the typer app. If `wanted` names a command, only that one is imported."""
    folder = importlib.import_module(package).__path__[0]
    names = sorted(
        each[:-3].replace("_", "-") for each in os.listdir(folder) if each.endswith(".py") and each[0] != "_"
    )
    plain: dict[str, Any] = {
        "no_args_is_help": True,
        "rich_markup_mode": None,
        "context_settings": {"help_option_names": ["-h", "--help"]},
    }
    app = typer.Typer(help=summary, pretty_exceptions_enable=False, **plain)
    app.callback()(_flatten_options(_before_any_command))
    for name in [wanted] if wanted in names else names:
        module = importlib.import_module(f"{package}.{name.replace('-', '_')}")
        if hasattr(module, "SUBCOMMANDS"):
            group = typer.Typer(help=module.__doc__, **plain)
            for subcommand, function in module.SUBCOMMANDS.items():
                group.command(subcommand, short_help=_summary(function))(_flatten_options(function))
            app.add_typer(group, name=name, short_help=_summary(module))
        else:
            summary_of = module if module.__doc__ and module.command.__module__ != module.__name__ else module.command
            app.command(name, short_help=_summary(summary_of))(_flatten_options(module.command))
    return app


def _summary(documented: object) -> str:
    """The first sentence of a docstring, for the list of commands. Typer would cut it at the end of the line."""
    return " ".join((documented.__doc__ or "").split()).partition(". ")[0].rstrip(".") + "."


def report(error: Exception) -> int:
    """Prints an error with secrets redacted, and returns the exit code for it."""
    from mas_runtime.core.secrets import Secrets

    secrets = Secrets([os.environ])
    if switches.debug:
        import traceback

        err(secrets.redact("".join(traceback.format_exception(error))), end="")
    if isinstance(error, ManifestError):
        text = str(error)
    elif isinstance(error, MasError):
        text = f"error: {error}"
    elif isinstance(error, MemoryError):
        text = "error: out of memory. Give this command smaller input, or more memory."
    elif isinstance(error, OSError) and error.strerror:
        text = f"error: {error.filename or 'the system says'}: {error.strerror}."
    else:
        text = f"error: {type(error).__name__}: {error}. This is a bug in mas-ctl; --debug shows where."
    err(secrets.redact(text), style="error")
    return error.exit_code if isinstance(error, MasError) else 1


def _show_version(asked: bool) -> None:
    if asked:
        out(f"mas-ctl {__version__}")
        raise typer.Exit


def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    hints = get_type_hints(function, include_extras=True)
    return [
        each.replace(annotation=hints[each.name], kind=each.KEYWORD_ONLY)
        for each in inspect.signature(function).parameters.values()
    ]


def _flatten_options(function: Callable[..., None]) -> Callable[..., None]:
    """Wraps a command for typer: each dataclass parameter becomes its fields, and the global flags are added."""
    flat: list[inspect.Parameter] = []
    groups: dict[str, Any] = {}
    for parameter in _parameters(function):
        if isinstance(parameter.annotation, type) and dataclasses.is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            flat += _parameters(parameter.annotation)
        else:
            flat.append(parameter)
    flat += _parameters(Switches)

    @functools.wraps(function)
    def run(**values: Any) -> None:
        switches.verbose |= values.pop("verbose")
        switches.debug |= values.pop("debug")
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in dataclasses.fields(group)})
        function(**values)

    run.__dict__ = {"__signature__": inspect.Signature(flat)}
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run
