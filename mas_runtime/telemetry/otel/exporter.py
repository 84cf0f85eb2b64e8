"""Posts OTLP requests over HTTP from a background thread.

The SDK's batch processor and exporters are not used. They log each failed attempt instead of returning its cause, drop
a batch that is too large, and can delay the exit by 30 seconds.
"""

from __future__ import annotations

import gzip
import threading
import urllib.request
from collections.abc import Callable, Iterable
from http.client import HTTPException, HTTPResponse

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from mas_runtime.core.version import __version__
from mas_runtime.telemetry.otel.settings import OtlpEndpoint

_RETRYABLE_STATUSES = (429, 502, 503, 504)
_RETRY_WAITS_S = (1.0, 2.0, 4.0)
_LONGEST_WAIT_S = 30.0
_MAX_REPLY_BYTES = 65_536


class OutageWarner:
    """Warns once when exports start to fail, and not again until all signals have recovered."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn, self._lock = warn, threading.Lock()
        self._failing: set[str] = set()

    def report_failure(self, endpoint: OtlpEndpoint, cause: str) -> None:
        with self._lock:
            is_first = not self._failing
            self._failing.add(endpoint.signal)
        if is_first:
            self._warn(
                f"cannot send {endpoint.signal} to {endpoint.url}: {cause}. The agent works on without. "
                f"Check OTEL_EXPORTER_OTLP_ENDPOINT, or set OTEL_{endpoint.signal.upper()}_EXPORTER=none."
            )

    def report_success(self, endpoint: OtlpEndpoint) -> None:
        with self._lock:
            self._failing.discard(endpoint.signal)


class _ExportError(Exception):
    """A request failed. `wait_s` is the collector's Retry-After."""

    def __init__(self, cause: str, *, retryable: bool, wait_s: float = 0.0) -> None:
        super().__init__(cause)
        self.retryable, self.wait_s = retryable, wait_s


class Exporter:
    """Posts the request bodies that `collect` returns: every `period_s`, on `flush_soon`, and once on `stop`."""

    def __init__(
        self, endpoint: OtlpEndpoint, period_s: float, collect: Callable[[], Iterable[bytes]], outage: OutageWarner
    ) -> None:
        self._endpoint, self._period_s, self._collect, self._outage = endpoint, period_s, collect, outage
        self._due, self._closing = threading.Event(), threading.Event()
        self._given_up = False
        # No redirect handler: the headers may hold an API key, which must not go to another address.
        self._opener = urllib.request.OpenerDirector()
        self._opener.add_handler(urllib.request.HTTPHandler())
        if endpoint.tls:
            self._opener.add_handler(urllib.request.HTTPSHandler(context=endpoint.tls))
        self._thread = threading.Thread(target=self._work, name=f"mas-otlp-{endpoint.signal}", daemon=True)
        self._thread.start()

    def flush_soon(self) -> None:
        self._due.set()

    def report_overflow(self) -> None:
        self._outage.report_failure(self._endpoint, "it does not keep up, so the oldest are dropped")

    def stop(self) -> None:
        self._closing.set()
        self._due.set()

    def wait(self, seconds: float) -> None:
        """Waits for the last requests after `stop`. When the time is up, warns and discards the rest."""
        self._thread.join(max(0.0, seconds))
        if self._thread.is_alive():
            self._outage.report_failure(self._endpoint, "it had not answered when the agent was closed")
            self._given_up = True

    def _work(self) -> None:
        last = False
        while not last:
            self._due.wait(self._period_s)
            self._due.clear()
            last = self._closing.is_set()
            for body in self._collect():
                if self._given_up:
                    return
                self._post_with_retries(gzip.compress(body, 6) if self._endpoint.gzip else body)

    def _post_with_retries(self, body: bytes) -> None:
        for wait_s in (*_RETRY_WAITS_S, None):
            try:
                self._post(body)
            except _ExportError as failure:
                if failure.retryable and wait_s and not self._closing.is_set():
                    self._closing.wait(min(max(wait_s, failure.wait_s), _LONGEST_WAIT_S))
                    continue
                if not self._given_up:
                    self._outage.report_failure(self._endpoint, str(failure))
            else:
                self._outage.report_success(self._endpoint)
            return

    def _post(self, body: bytes) -> None:
        endpoint = self._endpoint
        headers = {"user-agent": f"mas-ctl/{__version__}", **endpoint.headers, "content-type": "application/x-protobuf"}
        headers |= {"content-encoding": "gzip"} if endpoint.gzip else {}
        request = urllib.request.Request(endpoint.url.with_query, body, headers)
        if endpoint.proxy:
            request.set_proxy(endpoint.proxy.host_and_port, endpoint.proxy.scheme)
            if endpoint.proxy.basic_auth:
                request.add_header("proxy-authorization", endpoint.proxy.basic_auth)
        try:
            with self._opener.open(request, timeout=endpoint.timeout_s) as response:
                _check_response(response)
        except (OSError, HTTPException) as error:
            reason = getattr(error, "reason", error)
            is_network_error = isinstance(error, OSError)
            cause = (
                str(getattr(reason, "strerror", None) or reason) if is_network_error else "its reply is not HTTP/1.1"
            )
            raise _ExportError(cause, retryable=is_network_error) from error


def _check_response(response: HTTPResponse) -> None:
    """Raises _ExportError for an error status, or if the collector rejected part of the request."""
    if not 200 <= response.status < 300:
        after = response.headers.get("retry-after", "")
        wait_s = float(after) if after.isdecimal() else 0.0
        raise _ExportError(
            f"it answers HTTP {response.status}", retryable=response.status in _RETRYABLE_STATUSES, wait_s=wait_s
        )
    try:
        # The response for metrics has the same wire format.
        rejected = ExportTraceServiceResponse.FromString(response.read(_MAX_REPLY_BYTES)).partial_success.rejected_spans
    except DecodeError:
        return
    if rejected:
        raise _ExportError(f"it rejected {rejected} of them", retryable=False)
