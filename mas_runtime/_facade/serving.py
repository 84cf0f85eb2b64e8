from mas_runtime.adapters.llm.providers import shown_provider
from mas_runtime.adapters.session_files import file_name
from mas_runtime.core.errors import import_extra
from mas_runtime.core.events import timestamp
from mas_runtime.core.hosts import is_loopback
from mas_runtime.core.messages import digest, text_of
from mas_runtime.core.problems import suggest
from mas_runtime.core.secrets import Secrets
from mas_runtime.engines.result import result_of
from mas_runtime.engines.variants import Choice, Variants, main_model
from mas_runtime.kernel.session import SessionState, TurnLog
from mas_runtime.spec.plan import AgentPlan

__all__ = [
    "AgentPlan",
    "Choice",
    "Secrets",
    "SessionState",
    "TurnLog",
    "Variants",
    "digest",
    "file_name",
    "import_extra",
    "is_loopback",
    "main_model",
    "result_of",
    "shown_provider",
    "suggest",
    "text_of",
    "timestamp",
]
