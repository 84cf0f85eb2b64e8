"""Decides which failed runs are retried: only outages. Retrying any other would give the model a second chance.

The decision rests on the error message, which is all that is kept of a stored run or of a failure on a Temporal worker.
"""

from __future__ import annotations

import re

from mas_runtime.evals.store import StoredRun
from mas_runtime.llm.failures import OUT_OF_QUOTA

_TEAM_FAILURE_PREFIX = re.compile(r"\A(?:Every worker failed\. The first: )+")
# Matched at the start only: further on, a cause may quote the model.
_SERVICE_FAILED = re.compile(
    r"the model '.*?' at \S+ failed|the embedded model .* stopped|control\.circuit_breaker is open"
    r"|the tool server '|the remote member \S+ gave no answer: it could not be asked"
    r"|the embedder |('.*?' in (Redis|Qdrant) .*?|\S+) failed \(.*\)\. Check (the server|its disk|it, and)"
    r"|cannot write the session's journal"
    r"|no Temporal server|no worker of |workers cannot run|\d+ workers in a row|the turn's workflow \S+ ended early"
)
# The provider is up, but rejected the model's output or the conversation that the run built.
_CONTENT_REFUSED = re.compile(
    r"content[ _](filter|management policy|policy)|larger context window|tool_use_failed|output_parse_failed"
    r"|failed_generation|failed to call a function|tool call validation failed|error parsing tool call"
    r"|malformed_(function_call|response)|the reply (is larger than|nests past) the limit",
    re.IGNORECASE,
)
_BAD_REQUEST = re.compile(r"the model '.*?' at \S+ failed( after \d+ attempts)?: HTTP (400|413|422)\b")
# Google and xAI answer a wrong key with a 400, as Anthropic and OpenAI do an empty account.
_ACCOUNT_PROBLEM = re.compile(
    rf"API key (not valid|expired)|incorrect API key|billing hard limit|{OUT_OF_QUOTA}", re.IGNORECASE
)


def is_outage(run: StoredRun) -> bool:
    """Whether the run failed because a provider, a server or a store was unavailable."""
    if run.status != "failed":
        return False
    cause = _TEAM_FAILURE_PREFIX.sub("", run.cause)
    if _BAD_REQUEST.match(cause):
        return bool(_ACCOUNT_PROBLEM.search(cause))
    if _SERVICE_FAILED.match(cause):
        return not _CONTENT_REFUSED.search(cause)
    # No model has answered yet, so none can be at fault. A remote member's tokens are not counted here.
    return not (run.usage["total_tokens"] or cause.startswith("the remote member"))
