"""The task that an agent is given, with the history, memories and notes that go into its prompt."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from mas_runtime.core.errors import SetupError
from mas_runtime.core.marks import Mark
from mas_runtime.core.messages import Json, Message, user
from mas_runtime.core.tools import normalize_name
from mas_runtime.spec.placeholders import fill_prompt
from mas_runtime.spec.plan import AgentPlan

_ATTACHMENT_LABEL = re.compile(r"Attached \w+ (.+?)(?:, a PDF with no text layer)?:$", re.M)


@dataclass(slots=True)
class Task:
    text: str
    attachments: Sequence[Json] = ()
    from_user: bool = False
    """It is the user's own query, and not one that an agent wrote."""
    sees_history: bool = False
    """The agent sees the earlier turns of the conversation."""
    turn_so_far: Sequence[Message] = ()
    """What happened before the task was handed off to this agent. It follows the history."""
    history: Sequence[Message] = ()
    system_parts: dict[str, str] = field(default_factory=dict)
    """Parts that the runtime adds to the system prompt, by label."""
    preamble: list[str] = field(default_factory=list)
    """Recalled memories, which go ahead of the text in the user's message."""
    untrusted: Mark = ()
    """The mark of all the above. Once the agent has answered or failed, it also covers all that the agent read."""
    _message: Message | None = None
    _messages_made: list[Message] = field(default_factory=list)

    @property
    def message(self) -> Message:
        """The user message for this task. It is always the same object, so that `opening_in` can find it."""
        self._message = self._message or self.message_for(self.text)
        return self._message

    def message_for(self, text: str) -> Message:
        """A user message with this task's preamble and attachments, and with `text` in place of its own."""
        whole = "\n\n".join([*self.preamble, text])
        content = [{"type": "text", "text": whole}, *self.attachments] if self.attachments else whole
        self._messages_made.append(user(content))
        return self._messages_made[-1]

    def opening_in(self, messages: Sequence[Message]) -> Message | None:
        """The message with which this turn starts, however a pattern has reworded it."""
        made = set(map(id, self._messages_made))
        return next((message for message in messages if id(message) in made), None)

    def attachments_named_in(self, text: str) -> list[Json]:
        """The attachments that a task for another agent names. If it names none but speaks of attachments, all."""
        named, is_named = [], False
        for part in self.attachments:
            if label := _ATTACHMENT_LABEL.match(part.get("text", "")):  # An image follows its label.
                is_named = label[1].casefold() in text.casefold()
            named += [part] if is_named else []
        return named or (list(self.attachments) if "attach" in text.casefold() else [])

    def passed_on(self) -> Task:
        """The same task for another agent, which will add its own history and memories."""
        given = Task(self.text, self.attachments, self.from_user, self.sees_history, self.turn_so_far)
        given.untrusted = self.untrusted
        return given


def render_prompt(agent: AgentPlan, name: str, /, **values: object) -> str:
    """The agent's prompt of this name, with `values` filled in."""
    template = agent.prompts.get(normalize_name(name))
    if template is None:
        raise SetupError(f"There is no prompt '{name}'. Write it in prompts/{name}.md beside the manifest.")
    return fill_prompt(template, values)
