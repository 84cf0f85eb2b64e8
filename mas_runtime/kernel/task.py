"""What an agent is asked, and the wording around it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json, Message, user
from mas_runtime.core.tools import normalize_name
from mas_runtime.spec.placeholders import fill_prompt
from mas_runtime.spec.plan import AgentPlan


@dataclass(slots=True)
class Task:
    text: str
    attachments: Sequence[Json] = ()
    from_user: bool = False
    """The user's own query, not one that an agent passed on."""
    continues: bool = False
    """The agent sees the earlier turns of the conversation."""
    history: Sequence[Message] = ()
    notes: dict[str, str] = field(default_factory=dict)
    """More parts of the system prompt, by label."""
    ahead: list[str] = field(default_factory=list)
    """Memories, which go ahead of the text."""
    _message: Message | None = None
    _wordings: list[Message] = field(default_factory=list)

    @property
    def message(self) -> Message:
        """Always the same object, by which the window knows where this turn starts."""
        self._message = self._message or self.worded(self.text)
        return self._message

    def worded(self, text: str) -> Message:
        whole = "\n\n".join([*self.ahead, text])
        self._wordings.append(user([{"type": "text", "text": whole}, *self.attachments] if self.attachments else whole))
        return self._wordings[-1]

    def opening_in(self, messages: Sequence[Message]) -> Message | None:
        """The message that starts this turn, however a pattern has worded it."""
        wordings = set(map(id, self._wordings))
        return next((message for message in messages if id(message) in wordings), None)


def prompt_of(agent: AgentPlan, name: str, /, **values: object) -> str:
    template = agent.prompts.get(normalize_name(name))
    if template is None:
        raise SetupError(f"There is no prompt '{name}'. Write it in prompts/{name}.md beside the manifest.")
    return fill_prompt(template, values)
