"""Reads the standard `OTEL_*` variables. The SDK reads only `os.environ`, so it would miss those of `.env` files."""

from __future__ import annotations

import math
import re
import ssl
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import sampling
from opentelemetry.sdk.version import __version__ as sdk_version

from mas_runtime.core.errors import SetupError
from mas_runtime.net.address import Url, parse_url, proxy_for, tls_context
from mas_runtime.spec.plan import AgentPlan

_DEFAULT_ENDPOINT = "http://localhost:4318"
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SAMPLERS = ("always_on", "always_off", "traceidratio")
_UNSUPPORTED = (
    "OTEL_CONFIG_FILE",
    "OTEL_EXPERIMENTAL_CONFIG_FILE",
    "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION",
)


@dataclass(frozen=True, slots=True)
class OtlpEndpoint:
    """Where and how one signal, `traces` or `metrics`, is sent."""

    signal: str
    url: Url
    headers: dict[str, str]
    timeout_s: float | None
    """None means no limit, which the variable spells as 0."""
    gzip: bool
    proxy: Url | None
    tls: ssl.SSLContext | None


class OtelSettings:
    """Typed access to the variables.

    A bad value gives a warning and the default, as the specification asks. Warnings never quote a value, because some
    values are API keys.
    """

    def __init__(self, env: Mapping[str, str], warn: Callable[[str], None]) -> None:
        self._env, self._warn = env, warn
        self._warned: set[str] = set()
        for name in filter(env.get, _UNSUPPORTED):
            self._warn_once(f"{name} has no effect on mas-ctl's spans and metrics.")

    def first_set(self, *names: str) -> str:
        """Returns the name of the first variable that is set, or the last name if none is."""
        return next((name for name in names if self._text(name)), names[-1])

    def choice(self, name: str, choices: Sequence[str]) -> str:
        """Returns the variable's value if it is one of `choices`. The first choice is the default."""
        value = self._text(name).lower() or choices[0]
        if value not in choices:
            self._warn_once(f"{name} can be {' or '.join(choices)} here. Using {choices[0]}.")
        return value if value in choices else choices[0]

    def number(self, name: str, default: float, *, least: float = 1, most: float = 2**31) -> float:
        try:
            value = float(self._text(name) or default)
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            self._warn_once(f"{name} is not a number from {least} to {most}. Using {default}.")
        return value if least <= value <= most else default

    def sampler(self) -> sampling.Sampler:
        name = self.choice("OTEL_TRACES_SAMPLER", [*(f"parentbased_{each}" for each in _SAMPLERS), *_SAMPLERS])
        root: sampling.Sampler = sampling.ALWAYS_OFF if name.endswith("off") else sampling.ALWAYS_ON
        if name.endswith("ratio"):
            root = sampling.TraceIdRatioBased(self.number("OTEL_TRACES_SAMPLER_ARG", 1, least=0, most=1))
        return sampling.ParentBased(root) if name.startswith("parentbased") else root

    def resource(self, agent: AgentPlan) -> Resource:
        attributes = {
            "service.name": agent.name,
            # Without it, the running totals of two processes would overwrite each other.
            "service.instance.id": str(uuid.uuid4()),
            "telemetry.sdk.name": "opentelemetry",
            "telemetry.sdk.language": "python",
            "telemetry.sdk.version": sdk_version,
            **({"service.version": agent.version} if agent.version else {}),
            **self._pairs("OTEL_RESOURCE_ATTRIBUTES"),
        }
        return Resource(attributes | {"service.name": self._text("OTEL_SERVICE_NAME") or attributes["service.name"]})

    def endpoint(self, signal: str) -> OtlpEndpoint | None:
        """The endpoint for `traces` or `metrics`. None if the signal is switched off or its settings are unusable."""
        if self.choice(f"OTEL_{signal.upper()}_EXPORTER", ("otlp", "none")) == "none":
            return None

        def name(setting: str) -> str:
            return self.first_set(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{setting}", f"OTEL_EXPORTER_OTLP_{setting}")

        self.choice(name("PROTOCOL"), ("http/protobuf",))
        try:
            url = parse_url(self._text(name("ENDPOINT")) or _DEFAULT_ENDPOINT)
            if url is None:
                raise SetupError(f"{name('ENDPOINT')} is not a URL such as {_DEFAULT_ENDPOINT}.")
            if name("ENDPOINT") == "OTEL_EXPORTER_OTLP_ENDPOINT":
                url = url._replace(path=f"{url.path.rstrip('/')}/v1/{signal}")
            return OtlpEndpoint(
                signal,
                url,
                ({"authorization": url.basic_auth} if url.basic_auth else {}) | self._headers(name("HEADERS")),
                self.number(name("TIMEOUT"), 10_000, least=0) / 1000 or None,
                self.choice(name("COMPRESSION"), ("none", "gzip")) == "gzip",
                proxy_for(url, self._env),
                self._tls(name) if url.scheme == "https" else None,
            )
        except SetupError as error:
            self._warn_once(f"{error} No telemetry goes there until then.")
            return None

    def _tls(self, name: Callable[[str], str]) -> ssl.SSLContext:
        names = [name(each) for each in ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY")]
        authority, certificate, key = map(self._text, names)
        if not authority and not certificate:
            return tls_context(self._env)
        try:
            context = ssl.create_default_context(cafile=authority or self._text("SSL_CERT_FILE") or None)
            if certificate:
                context.load_cert_chain(certificate, key or None, password="")
        except OSError as error:
            given = " and ".join(filter(self._text, names))
            raise SetupError(f"cannot load {given}: {error.strerror}. Name PEM files that have no password.") from error
        return context

    def _headers(self, name: str) -> dict[str, str]:
        given = self._pairs(name)
        legal = {k: v for k, v in given.items() if _HEADER_NAME.fullmatch(k) and v.isascii() and v.isprintable()}
        if legal != given:
            self._warn_once(f"{name} has a header with a character that HTTP does not allow. It is left out.")
        return {key.lower(): value for key, value in legal.items()}

    def _pairs(self, name: str) -> dict[str, str]:
        """Parses a variable of the form `key=value,key=value`, with percent-encoding."""
        entries = [entry.partition("=") for entry in self._text(name).split(",") if entry.strip()]
        if not all(key.strip() and equals for key, equals, _ in entries):
            self._warn_once(f"{name} has an entry that is not KEY=VALUE. It is left out.")
        return {
            unquote(key.strip()): unquote(value.strip()) for key, equals, value in entries if key.strip() and equals
        }

    def _text(self, name: str) -> str:
        return self._env.get(name, "").encode("utf-8", "replace").decode().strip()

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self._warn(message)
