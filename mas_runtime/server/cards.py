"""An agent's public metadata: its A2A card and its OASF record. Neither reveals a prompt or a tool."""

from __future__ import annotations

import asyncio
import contextlib
import json
import threading
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from mas_runtime import SetupError
from mas_runtime.core.hosts import is_loopback
from mas_runtime.core.messages import Json
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.server.access import host_name

AGENT_CARD, OASF_RECORD = "/.well-known/agent-card.json", "/.well-known/oasf.json"
EARLIER_AGENT_CARD = "/.well-known/agent.json"
"""Where clients of A2A before 0.3 look."""
CARD_PATHS = {AGENT_CARD, EARLIER_AGENT_CARD, OASF_RECORD}
_INPUT_TYPES = [
    "text/plain",
    "application/json",
    "application/pdf",
    "image/png",
    "image/jpeg",
    "image/gif",
    "image/webp",
]
_STARTED = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def identity(runtime: Runtime) -> dict[str, str]:
    """The entry agent's name, description and version, with secrets redacted."""
    agent = runtime.plan.agents[runtime.plan.entry]
    description = agent.description or f"The agent {agent.name}."
    return runtime.secrets.redact({"name": agent.name, "description": description, "version": agent.version or "0.0.0"})


def agent_card(runtime: Runtime, url: str, *, needs_key: bool = False) -> Json:
    """The A2A card of the agent that is served at `url`. It has the fields of both 1.0 and 0.3."""
    own, agent = identity(runtime), runtime.plan.agents[runtime.plan.entry]
    skill = {"id": "ask", "name": own["name"], "description": own["description"]}
    bearer = {"httpAuthSecurityScheme": {"scheme": "Bearer"}, "type": "http", "scheme": "Bearer"}
    security = {
        "securitySchemes": {"bearer": bearer},
        "securityRequirements": [{"schemes": {"bearer": {}}}],
        "security": [{"bearer": []}],
    }
    interface = {"url": f"{url}/a2a", "protocolBinding": "JSONRPC"}
    return {
        **own,
        "supportedInterfaces": [interface | {"protocolVersion": version} for version in ("1.0", "0.3")],
        "url": interface["url"],
        "preferredTransport": "JSONRPC",
        "protocolVersion": "0.3.0",
        "capabilities": {"streaming": True, "pushNotifications": False},
        "defaultInputModes": _INPUT_TYPES,
        "defaultOutputModes": ["text/plain"],
        "skills": [skill | {"tags": ["team" if agent.is_team else "agent"]}],
        **(security if needs_key else {}),
    }


def oasf_record(runtime: Runtime, url: str) -> Json:
    """The OASF record. Manifests name no authors or OASF skills, so those fields have generic values."""
    own = identity(runtime)
    return {
        **own,
        "schema_version": "1.1.0",
        "authors": ["unknown"],
        "created_at": _STARTED,
        "skills": [{"name": "tool_use_automation/tool_use_planning", "id": 1701}],
        "annotations": {"runtime": "mas-ctl", "a2a_card": url + AGENT_CARD},
    }


class _CardServer(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def handle_error(self, request: object, client_address: object) -> None:
        """Ignores errors, so that a client that hangs up prints no traceback into the chat."""


@contextlib.asynccontextmanager
async def serving_cards(runtime: Runtime, port: int) -> AsyncIterator[str]:
    """Serves only the cards, on loopback, and yields the base URL. It needs no extra. Port 0 picks a free port."""

    class Cards(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if not is_loopback(host_name(self.headers.get("host", ""))):
                self.reply(403, {"error": {"message": "only loopback names are served."}})
            elif path not in CARD_PATHS or self.command != "GET":
                self.reply(404, {"error": {"message": "a chat serves only its cards. `mas-ctl serve` takes requests."}})
            else:
                self.reply(200, (oasf_record if path == OASF_RECORD else agent_card)(runtime, url))

        do_POST = do_GET

        def reply(self, status: int, content: Json) -> None:
            body = json.dumps(content).encode()
            self.send_response_only(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    try:
        listener = _CardServer(("127.0.0.1", port), Cards)
    except OSError as error:
        raise SetupError(f"cannot serve the cards on port {port}: {error.strerror}. Change --oasf-port.") from None
    with listener:
        url = f"http://127.0.0.1:{listener.server_address[1]}"
        threading.Thread(target=listener.serve_forever, args=(0.1,), name="mas-cards", daemon=True).start()
        try:
            yield url
        finally:
            await asyncio.to_thread(listener.shutdown)
