"""The interface between a conversation and the engine that runs its turns.

tests/engines/temporal/test_engine_contract.py holds every engine to it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from mas_runtime.core.effects import Answer, Question
from mas_runtime.core.events import Event, MemoryWrite, ToolCallEnd
from mas_runtime.kernel.session import SessionState
from mas_runtime.spec.plan import Plan

RedoEvent = MemoryWrite | ToolCallEnd
"""An event with a `redo` field, which says how to repeat its write to an in-process memory."""


class EffectHost(Protocol):
    """What executing one effect needs from its session."""

    name: str
    streaming: bool

    @property
    def user(self) -> str | None:
        """The user of the turn that is running."""

    def usage_id(self, effect_id: str) -> str:
        """The id under which the ledger counts the model call that has just started."""

    def publish(self, event: Event) -> None:
        """Stores the event, applies it to the session's state, and passes it to the listeners."""

    def show(self, event: Event) -> None:
        """Passes the event to whoever is watching, without storing it."""

    async def flush(self, *, durable: bool = False) -> None:
        """Returns once all published events would survive a crash, or with `durable` a power cut."""

    async def ask(self, question: Question) -> Answer:
        """Asks a person. Raises Suspension if there is nobody to ask."""


class TurnHost(EffectHost, Protocol):
    """What running a whole turn needs from its session."""

    steering: list[str]
    """What the user has said during the turn that no model call has seen yet. The engine removes what it delivers."""
    on_steer: Callable[[], object]
    """Called, possibly from another thread, after text is added to `steering`. The engine may replace it."""
    is_detached: bool
    """If this process stops following the turn, an engine that runs it elsewhere lets it go on, with no `turn_end`."""

    @property
    def plan(self) -> Plan: ...

    @property
    def state(self) -> SessionState: ...

    @property
    def seal(self) -> str:
        """The session's random token, which marks the placeholders that stand for secrets in stored text."""

    @property
    def is_stored(self) -> bool:
        """Whether the session is in the store, so that it can be resumed."""

    @property
    def memory_writes(self) -> list[RedoEvent]:
        """All of the session's writes to in-process memories."""

    @property
    def writes_to_restore(self) -> list[RedoEvent]:
        """Those `memory_writes` that were read from the store. An engine removes each as it applies it here."""


class Engine(Protocol):
    """Runs turns, in this process or elsewhere."""

    async def prepare(self, host: TurnHost) -> None:
        """Called before a turn's start is recorded. Raises MasError if the turn cannot run."""

    async def run_turn(self, host: TurnHost) -> None:
        """Runs the session's latest turn, without repeating what it has already recorded.

        It always publishes a `turn_end`. It returns if the turn ends or suspends, and raises MasError if it fails or
        is stopped. Cancelling it interrupts the turn.
        """


def state_field(key: str) -> str:
    """The `SessionState` field that a key in a recording or a Temporal snapshot stands for. One was renamed."""
    return "writes_in_doubt" if key == "timed_out_writes" else key
