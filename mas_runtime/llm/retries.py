"""Retries a model call with backoff, and words the error when it finally fails."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from mas_runtime.core.errors import ContextOverflowError, ModelUnavailableError, RequestRefusedError, RunError
from mas_runtime.llm.failures import AttemptError, with_full_stop

_T = TypeVar("_T")
_LONGEST_WAIT_S = 120.0


class CallInfo(NamedTuple):
    """The model, server and key of a call, for error messages."""

    model: str
    place: str
    key_variable: str | None
    key: str | None

    def redact_key(self, text: str) -> str:
        return text.replace(self.key, "[redacted]") if self.key and len(self.key) >= 8 else text


async def with_retries(
    attempt: Callable[[], Awaitable[_T]],
    call_info: CallInfo,
    max_retries: int,
    report: Callable[[int, str, float], None],
) -> _T:
    """Runs `attempt` until it succeeds. `report` gets the number, cause and delay of each retry."""
    causes: list[str] = []
    while True:
        try:
            return await attempt()
        except AttemptError as failure:
            causes.append(call_info.redact_key(str(failure)))
            wait_s = _backoff(len(causes)) if failure.wait_s is None else failure.wait_s
            if not failure.retryable or len(causes) > max_retries or wait_s > _LONGEST_WAIT_S:
                raise _final_error(failure, causes, call_info) from None
        report(len(causes), causes[-1], wait_s)
        await asyncio.sleep(wait_s)


def _backoff(failures: int) -> float:
    import random

    return 0.5 * min(1 << (failures - 1), 16) * random.uniform(0.75, 1)


def _final_error(failure: AttemptError, causes: list[str], call_info: CallInfo) -> RunError:
    attempts = f" after {len(causes)} attempts" if len(causes) > 1 else ""
    first = f" (at first: {causes[0]})" if causes[0] != causes[-1] else ""
    cause = with_full_stop(f"the model '{call_info.model}' at {call_info.place} failed{attempts}: {causes[-1]}{first}")
    message = f"{cause} {_remedy(failure, call_info)}".rstrip()
    if failure.overflow:
        return ContextOverflowError(message)
    if failure.is_outage:
        return ModelUnavailableError(message)
    return RequestRefusedError(message) if failure.refused else RunError(message)


def _remedy(failure: AttemptError, call_info: CallInfo) -> str:
    if failure.overflow:
        return "Shorten the conversation or the tools' output, or use a model with a larger context window."
    if failure.status == 401 or (failure.status == 403 and not call_info.key):
        if call_info.key_variable is None:
            return "No key was sent: name its variable in infra, as spec.proxy.api_key_env or under spec.endpoints."
        if call_info.key is None:
            return f"No key was sent: set {call_info.key_variable}, in the environment or in .env."
        return f"Check the key in {call_info.key_variable}."
    if failure.status in (404, 405):
        return "Check the model's name and the endpoint's address, which usually ends in /v1."
    if failure.retryable and (failure.wait_s or 0) > _LONGEST_WAIT_S:
        return f"The server asks for a pause of {failure.wait_s:.0f} seconds: try again then."
    return ""
