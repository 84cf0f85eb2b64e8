"""A dataset item, and how it is read from an entry of a Dataset."""

from __future__ import annotations

from dataclasses import dataclass, field

from mas_runtime.compiler.cases import check_assertions
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.nodes import Node
from mas_runtime.core.messages import Json, digest
from mas_runtime.core.problems import Place
from mas_runtime.evals.assertions import ASSERTIONS

LABELS = ("category", "group", "type", "tags")


@dataclass(frozen=True, slots=True)
class DatasetItem:
    """One test case: what the agent is asked, and what is expected of it."""

    id: str
    place: Place
    turns: tuple[str, ...]
    """The user's messages. The answer to the last one is judged."""
    history: tuple[Json, ...] = ()
    truths: tuple[str, ...] = ()
    """The ground truths. An answer that matches any one of them is right."""
    tools: tuple[str, ...] = ()
    memory_seeds: tuple[Json, ...] = ()
    labels: dict[str, list[str]] = field(default_factory=dict)
    expect: Node = field(default=Node(None, Place("")), compare=False)
    """The item's `expectations`, which hold the same assertions as a test's `expect`."""

    @property
    def is_judged(self) -> bool:
        """Whether a run of it can be right or wrong, and so counts toward accuracy."""
        return bool(self.truths) or self.has_assertions

    @property
    def has_assertions(self) -> bool:
        """Whether it expects more than a ground truth."""
        return any(self.expect[key] for key in ASSERTIONS if key != "ground_truth")

    @property
    def digest(self) -> str:
        """A digest of the agent's input only, so that correcting a ground truth needs no new run."""
        return digest([self.id, self.turns, self.history, self.memory_seeds])

    @property
    def question(self) -> str:
        """The whole conversation up to the answer, as text for the judge."""
        return "\n\n".join([*(f"({each['role']}) {each['content']}" for each in self.history), *self.turns])

    def values(self, label: str) -> list[str]:
        return [self.id] if label == "id" else self.labels.get(label, [])


def item_from(entry: Node, findings: Findings) -> DatasetItem | None:
    """Builds an item from an entry that has passed schema validation.

    Reports an error and returns None if it asks nothing.
    """
    name, user_input = entry["id"].text, entry["inputs"]["user"]
    if user_input and entry["prompt"]:
        findings.warn(entry["prompt"], "prompt has no effect beside inputs.user", "Keep one of them.")
    messages = [
        {"role": each.get("role", "user"), "content": (each.text or each["content"].text).strip()}
        for each in user_input or entry["prompt"]
    ]
    first_turn = max((at + 1 for at, each in enumerate(messages) if each["role"] != "user"), default=0)
    turns = tuple(each["content"] for each in messages[first_turn:])
    if not turns or not all(turns):
        cause = "has an empty question" if turns else "does not end with a question from the user"
        findings.error(user_input or entry, f"the item '{name}' {cause}", "Write the question, or remove the item.")
        return None
    expected = entry["expectations"]
    check_assertions(expected, findings)
    return DatasetItem(
        name,
        entry.place,
        turns,
        tuple(messages[:first_turn]),
        _texts(expected["ground_truth"]),
        _texts(expected["tools"]),
        tuple(seed for each in entry["inputs"]["memory_seeds"] if (seed := _seed(each, findings))),
        {label: list(_texts(entry[label])) for label in LABELS},
        expected,
    )


def _texts(node: Node) -> tuple[str, ...]:
    return tuple(text for each in node if (text := each.text.strip()))


def _seed(entry: Node, findings: Findings) -> Json | None:
    for key in ("user", "id", "key"):
        if entry[key]:
            findings.warn(entry[key], f"'{key}' has no effect on an item's memory", "It is that run's alone.")
    if content := (entry.text or entry.first("content", "text").text).strip():
        return {"content": content, **entry.pick("source", "category", "metadata")}
    findings.error(entry, "a memory seed needs 'content'", "Add `content:` with the text to remember.")
    return None
