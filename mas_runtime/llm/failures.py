"""Turns a provider's error into an AttemptError, which says whether and when to retry."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping

from mas_runtime.core.secrets import shorten

_QUOTED_CHARACTERS = 600
_RETRYABLE_CODES = (
    "server_error", "internal_error", "internal_server_error", "api_error", "overloaded_error", "overloaded",
    "rate_limit_exceeded", "rate_limit_error", "service_unavailable", "unavailable", "timeout",
)  # fmt: skip
OUT_OF_QUOTA = (
    r"insufficient[_ ](quota|balance|credits?)|credit_balance|spend_limit|billing_hard_limit|budget_exceeded"
    r"|credit balance is too low|exceeded_current_quota|perdayperproject"
    r"|specified (\w+ )?api usage limits|key limit exceeded|used all available credits"
)
_OVERFLOW = (
    r"context.?(length|window).?exceeded|exceed_context_size|maximum (context|prompt|(allowed )?input) length"
    r"|(prompt|input)( is)? too long|exceeds the maximum number of tokens|reduce the length of the messages"
    r"|exceed(s|ed)? (the |this )?(model'?s? |available )?(context (window|size|length|limit)|token limit)"
    r"|(longer|greater) than the (maximum )?(model length|(model's )?context length)|context the overflows"
    r"|context window exceeds|range of input length|prompt token count of \d+ exceeds|\+ `max_new_tokens` must be"
    r"|increase the physical batch size"
)
# A 429 for a request that is by itself over the limit of tokens a minute. Waiting cannot help.
_OVER_RATE_LIMIT = r"request too large|tokens must be reduced"
_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}
_UNKNOWN_MODEL = (
    r"model_(not_found|not_supported|decommissioned)|(no such|unknown|invalid|not a valid) model(?! param)"
    r"|model identifier is invalid|model\b( \S+)? (does not exist|not (found|exist))"
    r"|model\b( \S+)? (has been|was) (decommissioned|deprecated|retired)"
)
_CONTENT_FILTER = r"content[ _](filter|management policy|policy)|invalid_prompt|invalid_(base64_)?image|_policy"
# OpenRouter refuses an attachment that the model cannot take with 404, and llama.cpp with 500.
_UNSUPPORTED_INPUT = r"that support (image|file|input audio)|(image|audio) input is not supported"
# The server has thrown away a tool call that the model got wrong. Asked again, the model may well get it right.
_BAD_GENERATION = r"tool_use_failed|output_parse_failed"
_ABORTED = r"(?i)\A(error|abort|network_error|insufficient_system_resource)\Z|malformed_(function_call|response)"


class AttemptError(Exception):
    """One failed attempt at a model call. `codes` holds the provider's error codes, for `matches`."""

    def __init__(self, cause: str, *, retryable: bool = False, status: int | None = None, codes: str = "") -> None:
        super().__init__(cause)
        self.retryable = retryable
        """Whether the same request may succeed later."""
        self.status = status
        self.wait_s: float | None = None
        """The pause that the server asked for."""
        self._searchable = f"{cause} {codes}".lower()

    def matches(self, pattern: str) -> bool:
        """Whether the lower-cased message or error codes match a regular expression."""
        return re.search(pattern, self._searchable) is not None

    @property
    def overflow(self) -> bool:
        """Whether the request was too large for the model."""
        return self.status == 413 or self.matches(_OVER_RATE_LIMIT) or (self.status != 429 and self.matches(_OVERFLOW))

    @property
    def is_outage(self) -> bool:
        """Whether the model is down, overloaded, out of quota or unknown, rather than the request or key at fault."""
        if self.matches(_UNSUPPORTED_INPUT):
            return False
        if self.status in (402, 404, 410, 429, 503, 529) or self.matches(OUT_OF_QUOTA) or self.matches(_UNKNOWN_MODEL):
            return True
        return (self.retryable or (self.status or 0) >= 500) and not self.matches(_BAD_GENERATION + "|malformed_")

    @property
    def refused(self) -> bool:
        """Whether the provider objects to the request's content. Google also answers 400 to a wrong key."""
        if self.matches(_CONTENT_FILTER) or self.matches(_UNSUPPORTED_INPUT):
            return True
        return self.status in (400, 415, 422) and not self.retryable and not self.matches("api.key")


def from_status(status: int, headers: Mapping[str, str], body: str) -> AttemptError:
    """The error for an HTTP status of 300 or more. `headers` has lower-case names."""
    if 300 <= status < 400:
        place = headers.get("location", "another address").partition("?")[0]
        return AttemptError(
            f"HTTP {status}: it redirects to {excerpt(place)}. If you trust that address, use it instead"
        )
    try:
        message, codes = _read_error(json.loads(body))
    except (ValueError, RecursionError):
        message, codes = body, []
    cause = f"HTTP {status}: {excerpt(message)}".removesuffix(": ")
    # Google gives these two in the error's details, and sends no Retry-After.
    delay = re.search(r'"retryDelay": ?"([0-9.]{1,20})s"', body[:20_000])
    quotas = re.findall(r'"quotaId": ?"([\w-]{1,100})"', body[:20_000])
    failure = AttemptError(cause, status=status, codes=" ".join(codes + quotas))
    advice = headers.get("x-should-retry", "").lower()
    failure.retryable = _is_retryable(failure, advice == "true" or (advice != "false" and _retryable_status(status)))
    failure.wait_s = _retry_after({"retry-after": delay[1], **headers} if delay else headers)
    if failure.wait_s is None:
        failure.wait_s = _pause_in(message)
    return failure


def from_payload(payload: object) -> AttemptError:
    """The error for an error object inside a 200 response or a stream."""
    message, codes = _read_error(payload)
    status = next((int(code) for code in codes if re.fullmatch("[45][0-9][0-9]", code)), None)
    failure = AttemptError(excerpt(message), status=status, codes=" ".join(codes))
    retryable = _retryable_status(status) if status else any(code.lower() in _RETRYABLE_CODES for code in codes)
    failure.retryable, failure.wait_s = _is_retryable(failure, retryable), _pause_in(message)
    return failure


def check_finish(reason: object) -> None:
    """Raises a retryable AttemptError if the finish reason means that the server aborted its reply."""
    if isinstance(reason, str) and re.search(_ABORTED, reason):
        raise AttemptError(f"the server broke off its reply ({excerpt(reason)})", retryable=True)


def not_json(text: str) -> AttemptError:
    if not text.strip() or text.startswith("{"):
        return AttemptError("the reply is empty or cut short", retryable=True)
    remedy = "Check the endpoint's address, which usually ends in /v1"
    return AttemptError(f'the reply is not JSON: "{excerpt(text)}". {remedy}')


def timed_out(seconds: float) -> AttemptError:
    return AttemptError(f"timed out after {seconds:g} s (infra's spec.proxy.timeout_seconds)", retryable=True)


def with_full_stop(text: str) -> str:
    """Adds a full stop, unless the text already ends in punctuation."""
    return text if text.endswith((".", "!", "?")) else text + "."


def excerpt(text: str) -> str:
    """Shortens a server's message to one line, without markup or control characters."""
    text = shorten(text, 20_000)
    if text.lstrip().startswith("<"):
        text = re.sub(r"(?is)<(style|script)\b.*?(</\1>|$)|<[^<>]*>", " ", text)
    line = "".join(filter(str.isprintable, " ".join(text.split())))
    return line if len(line) <= _QUOTED_CHARACTERS else shorten(line, _QUOTED_CHARACTERS).rsplit(" ", 1)[0] + " ..."


def _retryable_status(status: int) -> bool:
    return status in (408, 409, 429) or status >= 500


def _is_retryable(failure: AttemptError, by_its_code: bool) -> bool:
    is_final = failure.matches(OUT_OF_QUOTA) or failure.matches(_UNSUPPORTED_INPUT) or failure.overflow
    return (by_its_code or failure.matches(_BAD_GENERATION)) and not is_final


def _read_error(payload: object) -> tuple[str, list[str]]:
    """Extracts the message and the codes from an error body, in any of the shapes that providers use."""
    if isinstance(payload, list) and len(payload) == 1:
        payload = payload[0]
    if not isinstance(payload, dict):
        return payload if isinstance(payload, str) else json.dumps(payload, ensure_ascii=False), []
    codes = [str(payload[name]) for name in ("code", "type", "status", "status_code", "param") if payload.get(name)]
    inner = payload.get("error") or payload.get("message") or payload.get("detail")
    if isinstance(inner, str) and payload.get("message") not in (None, "", inner):
        inner = f"{inner}: {payload['message']}"
    message, inner_codes = _read_error(inner or json.dumps(payload, ensure_ascii=False))
    metadata = payload.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):  # OpenRouter puts the real provider's words here.
        message += f": {metadata['raw']}"
    return message, inner_codes + codes


def _pause_in(message: str) -> float | None:
    """The seconds in a message such as "Please try again in 1m4.5s". Inside a stream, no header can carry them."""
    amount = r"(\d{1,9}(?:\.\d{1,9})?) ?(ms|s|m|h)"
    pause = re.search(rf"(?:try again in|retry after|retry in) ((?:{amount})+)", message[:20_000])
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(amount, pause[1])) if pause else None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"[0-9]+(\.[0-9]*)?", headers.get(name, "")):
            return float(headers[name]) * unit
    if "retry-after" not in headers:
        return None
    from email.utils import mktime_tz, parsedate_tz

    try:
        date = parsedate_tz(headers["retry-after"])
        return None if date is None else max(0.0, mktime_tz(date) - time.time())
    except (ValueError, OverflowError):
        return None
