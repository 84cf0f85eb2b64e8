"""Putting an approval to the person at an MCP host, in a form that the host's model never sees."""

from __future__ import annotations

from typing import Any

from mcp import types
from mcp.server import ServerRequestContext

from mas_runtime.core.display import question_text
from mas_runtime.core.effects import Answer, Decision, decisions_for
from mas_runtime.server.outcomes import Outcome
from mas_runtime.server.schemas import encodable

_DECISIONS: tuple[Decision, ...] = ("approve", "always", "deny", "retry", "skip")


def shows_forms(context: ServerRequestContext[Any]) -> bool:
    capabilities = context.session.client_capabilities
    offered = capabilities.elicitation if capabilities else None
    return offered is not None and (offered.form is not None or offered.url is None)


def form_for(outcome: Outcome) -> types.ElicitRequestFormParams:
    """It has no default, so a host that accepts forms unseen approves nothing."""
    choices = dict.fromkeys(decision for asked in outcome.pending for decision in decisions_for(asked))
    fields = {
        "decision": {"type": "string", "title": "Decision", "enum": list(choices)},
        "reason": {"type": "string", "title": "Reason"},
    }
    return types.ElicitRequestFormParams(
        message=encodable("\n".join(map(question_text, outcome.pending))),
        requested_schema={"type": "object", "properties": fields, "required": ["decision"]},
    )


def answer_in(reply: object) -> Answer | None:
    """None leaves the turn waiting."""
    if not isinstance(reply, types.ElicitResult) or reply.action == "cancel":
        return None
    if reply.action == "decline":
        return {"decision": "deny"}
    filled = reply.content or {}
    decision = next((each for each in _DECISIONS if each == filled.get("decision")), None)
    return {"decision": decision, "reason": str(filled.get("reason") or "")} if decision else None
