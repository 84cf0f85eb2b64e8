"""Connects to the Temporal server that the standard variables and profiles name, and explains failures."""

from __future__ import annotations

import asyncio
import functools
import re
from collections.abc import Mapping
from typing import Any

from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode

from mas_runtime.core.errors import MasError, RunError, SetupError

_DEFAULT_ADDRESS = "localhost:7233"
_CONNECT_S = 15
_CHECK_ACCESS = "Check TEMPORAL_NAMESPACE and TEMPORAL_API_KEY."
_CLIENT_FILES = "TEMPORAL_TLS_CLIENT_CERT_PATH and TEMPORAL_TLS_CLIENT_KEY_PATH"
# The SDK's message is a nest of Rust types. Some of their names tell which setting is wrong.
_TLS_FAULTS = {
    "InvalidContentType": "it does not speak TLS. Set TEMPORAL_TLS=false, or check TEMPORAL_ADDRESS",
    "NotValidForName": "its certificate is not trusted for that name. Set TEMPORAL_TLS_SERVER_NAME to one that it has",
    "InvalidCertificate": "its certificate is not trusted. Name its authority in TEMPORAL_TLS_SERVER_CA_CERT_PATH",
    "ParseError|InconsistentKeys|both client cert": "a TEMPORAL_TLS_ file is missing or wrong. The authority's "
    f"certificate, and {_CLIENT_FILES} as a pair, must be in PEM",
}


async def connect(env: Mapping[str, str], *, logs: bool = False) -> Client:
    """With `logs`, the SDK writes its own warnings to stderr."""
    settings = {name: value for name, value in env.items() if name.startswith("TEMPORAL_") and value}
    try:
        config: dict[str, Any] = dict(ClientConfig.load_client_connect_config(override_env_vars=settings))
    except (RuntimeError, ValueError, OSError) as error:
        raise SetupError(f"cannot read the TEMPORAL_ settings: {error}. See docs/temporal.md.") from error
    address = config.setdefault("target_host", _DEFAULT_ADDRESS)
    try:
        return await asyncio.wait_for(Client.connect(**config, runtime=None if logs else _quiet()), _CONNECT_S)
    except (ValueError, RuntimeError, TimeoutError) as error:
        raise _not_connected(address, error, has_tls=bool(config.get("tls"))) from error


def address_of(client: Client) -> str:
    return client.service_client.config.target_host


def no_server(address: str, cause: str) -> RunError:
    return RunError(
        f"no Temporal server answers at {address} ({cause}). "
        "Set TEMPORAL_ADDRESS, or start one with `temporal server start-dev`."
    )


def refused(client: Client, error: RPCError) -> MasError:
    if error.status in (RPCStatusCode.UNAVAILABLE, RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED):
        return no_server(address_of(client), error.message)
    return _refusal(address_of(client), error.message)


def _refusal(address: str, words: str) -> SetupError:
    return SetupError(f"Temporal at {address} refuses: {words.rstrip('.')}. {_CHECK_ACCESS}")


def _not_connected(address: str, error: Exception, *, has_tls: bool) -> MasError:
    text = str(error)
    if fault := next((fault for sign, fault in _TLS_FAULTS.items() if re.search(sign, text)), None):
        return SetupError(f"cannot use the Temporal server at {address}: {fault}.")
    if isinstance(error, ValueError):
        return SetupError(f"cannot use the Temporal server '{address}': {text}. Give it as HOST:PORT.")
    if denied := re.search(r'code: (?:Unauthenticated|PermissionDenied), message: "(.*?)"', text):
        return _refusal(address, denied[1])
    if re.search(r"after connection: Status \{ code: (Unknown|Cancelled)|AlertReceived", text):
        # The server may also be restarting, so this is a RunError, which can be retried.
        wanted = f"a client certificate, in {_CLIENT_FILES}" if has_tls else "TEMPORAL_TLS=true"
        return RunError(f"the server at {address} hung up. If it is Temporal, it may want {wanted}.")
    quoted = text.partition(", metadata:")[0].split('"')[1::2]
    return no_server(address, quoted[-1] if quoted else text or f"no reply in {_CONNECT_S} s")


@functools.cache
def _quiet() -> Runtime:
    return Runtime(telemetry=TelemetryConfig(logging=None))
