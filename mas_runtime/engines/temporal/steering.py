"""Sends steering text to a turn that another process started on Temporal."""

from __future__ import annotations

from temporalio.service import RPCError, RPCStatusCode

from mas_runtime.compiler.variables import variables_for
from mas_runtime.core.errors import SetupError
from mas_runtime.engines.temporal.codec import MAX_PAYLOAD, Codec, too_large
from mas_runtime.engines.temporal.connection import connect, refused
from mas_runtime.engines.temporal.identity import workflow_id
from mas_runtime.sessions.store import seal_for
from mas_runtime.sessions.stored import StoredSession


async def steer_on_temporal(stored: StoredSession, text: str) -> None:
    env, secrets, _ = variables_for(stored.plan())
    signal = Codec(secrets, seal_for(stored.header["seal"])).raw(text)
    if len(signal.payload.data) > MAX_PAYLOAD:
        raise too_large("the text", len(signal.payload.data), MAX_PAYLOAD, "Say less.")
    client = await connect(env)
    try:
        await client.get_workflow_handle(workflow_id(stored.name, stored.header["seal"])).signal("steer", signal)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise refused(client, error) from error
        raise SetupError(
            f"no turn of '{stored.name}' is running. If one waits for a person, give the text to `resume --steer`."
        ) from error
