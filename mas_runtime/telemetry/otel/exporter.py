"""Sends OTLP over HTTP, beside the run.

The SDK's exporters log every failed attempt and hold up the exit for their whole time-out, so we post for ourselves.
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
from mas_runtime.telemetry.otel.settings import Destination

_PASSING = (429, 502, 503, 504)
_WAITS_S = (1.0, 2.0, 4.0)
_LONGEST_WAIT_S = 30.0
_MAX_REPLY_BYTES = 65_536


class Outage:
    """One warning for a spell of trouble, however many requests it spoils."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn, self._lock = warn, threading.Lock()
        self._failing: set[str] = set()

    def begins(self, where: Destination, cause: str) -> None:
        with self._lock:
            is_news = not self._failing
            self._failing.add(where.signal)
        if is_news:
            self._warn(
                f"cannot send {where.signal} to {where.url}: {cause}. The agent works on without. "
                f"Check OTEL_EXPORTER_OTLP_ENDPOINT, or set OTEL_{where.signal.upper()}_EXPORTER=none."
            )

    def ends(self, where: Destination) -> None:
        with self._lock:
            self._failing.discard(where.signal)


class _Refusal(Exception):
    def __init__(self, cause: str, *, passing: bool, wait_s: float = 0.0) -> None:
        super().__init__(cause)
        self.passing, self.wait_s = passing, wait_s


class Courier:
    """Every `period_s`, when hurried, and once more at the end, it posts the requests that `collect` gives."""

    def __init__(
        self, where: Destination, period_s: float, collect: Callable[[], Iterable[bytes]], outage: Outage
    ) -> None:
        self._where, self._period_s, self._collect, self._outage = where, period_s, collect, outage
        self._due, self._closing = threading.Event(), threading.Event()
        self._given_up = False
        # With no handler for redirects: the headers hold a key, which is for this address only.
        self._opener = urllib.request.OpenerDirector()
        self._opener.add_handler(urllib.request.HTTPHandler())
        if where.tls:
            self._opener.add_handler(urllib.request.HTTPSHandler(context=where.tls))
        self._thread = threading.Thread(target=self._work, name=f"mas-otlp-{where.signal}", daemon=True)
        self._thread.start()

    def hurry(self) -> None:
        self._due.set()

    def fall_behind(self) -> None:
        self._outage.begins(self._where, "it does not keep up, so the oldest are dropped")

    def stop(self) -> None:
        self._closing.set()
        self._due.set()

    def wait(self, seconds: float) -> None:
        self._thread.join(max(0.0, seconds))
        if self._thread.is_alive():
            self._outage.begins(self._where, "it had not answered when the agent was closed")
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
                self._deliver(gzip.compress(body, 6) if self._where.gzip else body)

    def _deliver(self, body: bytes) -> None:
        for wait_s in (*_WAITS_S, None):
            try:
                self._post(body)
            except _Refusal as refusal:
                if refusal.passing and wait_s and not self._closing.is_set():
                    self._closing.wait(min(max(wait_s, refusal.wait_s), _LONGEST_WAIT_S))
                    continue
                if not self._given_up:
                    self._outage.begins(self._where, str(refusal))
            else:
                self._outage.ends(self._where)
            return

    def _post(self, body: bytes) -> None:
        where = self._where
        headers = {"user-agent": f"mas-ctl/{__version__}", **where.headers, "content-type": "application/x-protobuf"}
        headers |= {"content-encoding": "gzip"} if where.gzip else {}
        request = urllib.request.Request(f"{where.url.scheme}://{where.url.authority}{where.url.target}", body, headers)
        if where.proxy:
            request.set_proxy(where.proxy.host_and_port, where.proxy.scheme)
            if where.proxy.basic_auth:
                request.add_header("proxy-authorization", where.proxy.basic_auth)
        try:
            with self._opener.open(request, timeout=where.timeout_s) as response:
                _check(response)
        except (OSError, HTTPException) as error:
            reason = getattr(error, "reason", error)
            speaks_http = isinstance(error, OSError)
            cause = str(getattr(reason, "strerror", None) or reason) if speaks_http else "its reply is not HTTP/1.1"
            raise _Refusal(cause, passing=speaks_http) from error


def _check(response: HTTPResponse) -> None:
    if not 200 <= response.status < 300:
        after = response.headers.get("retry-after", "")
        wait_s = float(after) if after.isdecimal() else 0.0
        raise _Refusal(f"it answers HTTP {response.status}", passing=response.status in _PASSING, wait_s=wait_s)
    try:
        # The reply about metrics has the same shape.
        rejected = ExportTraceServiceResponse.FromString(response.read(_MAX_REPLY_BYTES)).partial_success.rejected_spans
    except DecodeError:
        return
    if rejected:
        raise _Refusal(f"it rejected {rejected} of them", passing=False)
