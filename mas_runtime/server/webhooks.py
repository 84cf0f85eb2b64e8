"""`serve --notify`: signed messages in the Standard Webhooks format, which are stored until they are delivered."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import hmac
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from mas_runtime import SetupError, __version__
from mas_runtime.core.event_json import timestamp
from mas_runtime.core.messages import Json, digest
from mas_runtime.kernel.session import TurnLog
from mas_runtime.net.address import Url, parse_url
from mas_runtime.net.client import HttpClient, HttpError
from mas_runtime.server.logs import JsonLog
from mas_runtime.server.outcomes import PUBLIC_QUESTION_FIELDS, approval_id
from mas_runtime.server.tables import Tables, repeat

_RETRY_AFTER_S = (1, 2, 5, 15, 60, 300, 1800, 3600, 2 * 3600, 5 * 3600, 16 * 3600)
_KEPT_S = 2 * 86400
_TIMEOUT_S, _POLL_S, _AT_ONCE = 15, 1, 32
_GONE = 410


@dataclass(frozen=True)
class Receiver:
    """Where messages go, and the key that signs them."""

    url: Url = field(repr=False)
    key: bytes = field(repr=False)

    @classmethod
    def read(cls, address: str, env: Mapping[str, str]) -> Receiver:
        if (url := parse_url(address)) is None:
            raise SetupError("--notify takes an address such as https://example.com/hooks/agent.")
        text, key = env.get("MAS_WEBHOOK_SECRET", "").strip().removeprefix("whsec_").rstrip("="), b""
        with contextlib.suppress(ValueError):
            key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
        if not key:
            raise SetupError(
                "--notify signs its messages, so MAS_WEBHOOK_SECRET must hold a key in base64. "
                'Make one with: echo "whsec_$(openssl rand -base64 32)"'
            )
        return cls(url, key)

    def headers(self, message_id: str, body: bytes) -> list[tuple[str, str]]:
        now = str(int(time.time()))
        signature = hmac.digest(self.key, f"{message_id}.{now}.".encode() + body, "sha256")
        return [
            ("content-type", "application/json"),
            ("user-agent", f"mas-ctl/{__version__}"),
            ("webhook-id", message_id),
            ("webhook-timestamp", now),
            ("webhook-signature", "v1," + base64.b64encode(signature).decode()),
            *([("authorization", self.url.basic_auth)] if self.url.basic_auth else []),
        ]


class Webhooks:
    """Delivers each message at least once. Any replica of the agent may make an attempt."""

    def __init__(self, receiver: Receiver, tables: Tables, agent: str, env: Mapping[str, str], log: JsonLog) -> None:
        self._receiver, self._tables, self._agent, self._log = receiver, tables, agent, log
        self._http, self._has_work = HttpClient(env), asyncio.Event()

    async def announce(self, session: str, turn: TurnLog) -> None:
        """Stores the message that says how the turn stands. A second call for the same state adds nothing."""
        approval, start = approval_id(turn), turn.start
        data: Json = {"agent": self._agent, "session": session, "user": start.get("user"), "status": turn.status}
        if approval:
            pending = [{k: v for k, v in each.items() if k in PUBLIC_QUESTION_FIELDS} for each in turn.pending.values()]
            data |= {"approval_id": approval, "pending": pending}
        message = {"type": "turn.waiting" if approval else "turn.ended", "timestamp": timestamp(), "data": data}
        message_id = "msg_" + digest([session, start["trace_id"], (turn.end or start)["seq"]])[:32]
        body, now = json.dumps(self._log.secrets.redact(message)), time.time()
        insert = "INSERT INTO mas_webhooks VALUES (?, ?, ?, 0, ?, ?) ON CONFLICT DO NOTHING"
        await self._tables.execute(insert, message_id, self._agent, body, now, now + _KEPT_S)
        self._has_work.set()

    async def deliver(self) -> None:
        """Sends messages as they become due, until cancelled."""
        async with contextlib.aclosing(self._http):
            await repeat(self._send_due, self._wait_for_work, self._log)

    async def _wait_for_work(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_POLL_S):
                await self._has_work.wait()
        self._has_work.clear()

    async def _send_due(self) -> None:
        # Moving `due` past the time-out keeps other replicas off, and brings the message back if this one dies.
        take = """
            UPDATE mas_webhooks SET due = ?, attempts = attempts + 1
            WHERE due <= ? AND id IN (SELECT id FROM mas_webhooks WHERE agent = ? AND due <= ? ORDER BY due LIMIT ?)
            RETURNING id, body, attempts
        """
        now = time.time()
        if due := await self._tables.execute(take, now + _TIMEOUT_S + 5, now, self._agent, now, _AT_ONCE):
            await asyncio.gather(*(self._attempt(*message) for message in due))
            self._has_work.set()

    async def _attempt(self, message_id: str, body: str, attempt: int) -> None:
        status, cause = await self._post(message_id, body.encode())
        is_last = not cause or status == _GONE or attempt > len(_RETRY_AFTER_S)
        wait = None if is_last else _RETRY_AFTER_S[attempt - 1]
        if cause:  # Never the address, whose path is often the receiver's secret.
            self._log.write("webhook_failed", "warning", id=message_id, attempt=attempt, error=cause, retry_in_s=wait)
        if wait:
            await self._tables.execute("UPDATE mas_webhooks SET due = ? WHERE id = ?", time.time() + wait, message_id)
        else:  # The id stays for a while, so that the same message is not stored again.
            await self._tables.execute("UPDATE mas_webhooks SET due = NULL, body = '' WHERE id = ?", message_id)

    async def _post(self, message_id: str, body: bytes) -> tuple[int, str]:
        """The reply's status, if there was one, and why the attempt failed, if it did."""
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                headers = self._receiver.headers(message_id, body)
                with await self._http.request("POST", self._receiver.url, headers, body) as reply:
                    return reply.status, "" if 200 <= reply.status < 300 else f"the receiver said {reply.status}"
        except (HttpError, SetupError, TimeoutError) as error:
            return 0, str(error) or f"no reply in {_TIMEOUT_S} s"
