"""Errors that the user can act on. Each carries the exit code that the command line gives it."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from types import ModuleType

from mas_runtime.core.problems import Problem


class MasError(Exception):
    """The base of every error that the runtime raises on purpose."""

    exit_code = 1


class SetupError(MasError):
    """Something must be fixed before the agent can run: a key, an extra, a session's name."""


class ManifestError(SetupError):
    """The files are invalid. `problems` holds every finding."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__("\n".join(map(str, self.problems)))

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return type(self), (self.problems,)


class SessionBusyError(SetupError):
    """Another process holds the session."""


class SessionGoneError(SetupError):
    """A session with a generated name was asked for, and is not in the store."""


class RunError(MasError):
    """The run failed: a provider or a tool server refused or broke."""

    exit_code = 3


class StoreUnavailableError(RunError):
    """The database that holds the sessions cannot be used at the moment."""


class ContextOverflowError(RunError):
    """The provider says that the request does not fit the model's context window."""


class ModelUnavailableError(RunError):
    """The model could not be used, even after retries, and another model might answer the same request."""


class RequestRefusedError(RunError):
    """The provider refused something in the request, such as an image, or its content filter withheld the reply."""


class MemberError(RunError):
    """A remote member gave no answer. An agent that delegated to it is told so, and goes on."""


class StoppedError(MasError):
    """A limit or a policy ended the turn."""

    exit_code = 4


def error_type(error: BaseException) -> str:
    """The `error_type` of a `turn_end` event. Programs that read events know every model failure as a RunError."""
    return "RunError" if isinstance(error, ModelUnavailableError | RequestRefusedError) else type(error).__name__


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module that only an extra installs, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise SetupError(
            f"{purpose} needs the '{extra}' extra (there is no module '{error.name}'). "
            f'In your clone of mas-ctl, run: pip install ".[{extra}]"'
        ) from error
