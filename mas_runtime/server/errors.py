"""The server's errors, in one shape for every protocol."""

from __future__ import annotations

import os
import re
from functools import cache
from typing import TYPE_CHECKING

from mas_runtime import MasError, RunError, StoppedError
from mas_runtime.core.errors import ContextOverflowError, SessionBusyError, SessionGoneError, StoreUnavailableError
from mas_runtime.core.messages import Json

if TYPE_CHECKING:
    from mas_runtime.server.access import Caller

_INTERNAL_ERROR = "the server failed. Its log has the cause under this request's id."
_STORE_IS_DOWN = "the server cannot reach its sessions. Try again shortly, and resume a turn that had begun."


class ApiError(Exception):
    """A request that got no answer: its HTTP status, a stable `code`, and a message for the client.

    The message has no paths of the server's files. `cause` keeps them, for the log.
    """

    def __init__(self, status: int, code: str, message: str, *, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.cause, self.headers = status, code, message, headers or {}
        self.message = without_paths(message)
        self.session: str | None = None

    def body(self, request_id: str) -> Json:
        """The JSON error body, in a form that clients of the Chat Completions API can read."""
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        error = {"message": self.message, "type": kind, "param": None, "code": self.code}
        return {"error": error, "request_id": request_id} | ({"session": self.session} if self.session else {})


def without_paths(text: str) -> str:
    """Replaces each path of a file on this machine with `[path]`. URLs and routes such as /v1/ask stay."""
    return _path_pattern().sub(lambda found: "[path]." if found[0].endswith(".") else "[path]", text)


@cache
def _path_pattern() -> re.Pattern[str]:
    # A word holds no character after which a path may start, so the search takes linear time.
    word = r"""[^\s/'"`,:;()=]++"""
    # A folder's name may have a few spaces in it, but does not run on into the next sentence.
    folders = rf"(?:{word}(?:(?<!\.) {word}){{0,3}}/)*+"
    roots = "|".join(map(re.escape, os.listdir("/")))
    anchored = rf"(?:/(?:{roots})|~|\.\.)/{folders}(?:{word})?"
    relative = rf"(?:{word}/)++[\w.%~-]+?\.(?:py|ya?ml|jsonl?|db)\b"
    return re.compile(rf"""(?<![^\s'"`(=])(?:{anchored}|{relative})""")


def invalid(cause: object) -> ApiError:
    """The 422 error for a request with a bad value."""
    return ApiError(422, "invalid_request", str(cause))


def not_an_approver(caller: Caller) -> ApiError:
    if caller.user is None:
        cause = "only MAS_APPROVER_KEY answers approvals. Send it as the bearer token."
    elif caller.has_approver_claim:
        cause = "nobody answers their own approvals. Another approver has to."
    else:
        cause = "only approvers answer approvals, and your token lacks the claim that --approver-claim names."
    return ApiError(403, "not_an_approver", cause)


def not_pending() -> ApiError:
    return ApiError(409, "not_pending", "that approval is not open. Read the session or the inbox to see what is.")


def api_error_for(error: BaseException) -> ApiError:
    """Maps an exception from a turn to an ApiError. The text of an unexpected exception is not revealed."""
    if isinstance(error, ApiError):
        return error
    kinds: list[tuple[type[BaseException], int, str]] = [
        (StoppedError, 422, "stopped"),
        (SessionBusyError, 409, "session_busy"),
        (SessionGoneError, 404, "no_such_session"),
        (ContextOverflowError, 400, "context_length_exceeded"),
        (RunError, 502, "run_failed"),
        (MasError, 503, "not_set_up"),
    ]
    # Otherwise OpenAI's clients retry by themselves, although the turn's tools may have run.
    headers = {"x-should-retry": "false"}
    if isinstance(error, StoreUnavailableError):
        return ApiError(503, "store_unavailable", _STORE_IS_DOWN, headers=headers | {"retry-after": "5"})
    for kind, status, code in kinds:
        if isinstance(error, kind):
            return ApiError(status, code, str(error), headers=headers)
    return ApiError(500, "internal_error", _INTERNAL_ERROR, headers=headers)
