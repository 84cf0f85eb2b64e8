"""The live tree of turns, agents and their steps."""

from __future__ import annotations

from dataclasses import dataclass, field

from rich.text import Text
from textual.widgets import Tree
from textual.widgets.tree import TreeNode

from mas_ctl.tui.text import duration, line, mark
from mas_runtime.core.events import Event

_STARTS = ("llm_call_start", "tool_call_start", "delegation_start")
_ENDS = ("llm_call_end", "tool_call_end", "delegation_end", "review")
_INSTANTS = {"memory_recall": "recall", "memory_write": "remember", "context_provided": "context", "pattern_note": ""}
_COLOURS = {"ok": "green", "running": "cyan", "suspended": "yellow", "denied": "yellow", "interrupted": "yellow"}
_MAX_TURNS = 100


@dataclass
class Step:
    title: str
    agent: str = ""
    """Who acts below this node. A member's name is learnt from its first step."""
    status: str = "running"
    events: list[Event] = field(default_factory=list)


class Steps(Tree[Step]):
    def __init__(self) -> None:
        super().__init__("")
        self.show_root, self.guide_depth, self.auto_expand = False, 2, False
        self._by_path: dict[str, TreeNode[Step]] = {}

    def forget(self) -> None:
        self.clear()
        self._by_path = {}

    def hear(self, event: Event) -> None:
        kind, path = event["event"], event.get("id", "")
        if kind == "turn_start":
            self._start_turn(event)
        elif not self._by_path:
            return
        elif kind == "turn_resume":
            self._update(self._by_path[f"turn{event['turn']}"], "running", event)
        elif kind in _STARTS or kind in _INSTANTS:
            node = self._by_path.get(path) or self._add(self._actor(path, event["agent"]), Step(_title(event)))
            self._by_path[path] = node
            if kind == "delegation_start" and node.data:
                node.data.title = event["member"]
            self._update(node, "ok" if kind in _INSTANTS else "running", event)
        elif kind in (*_ENDS, "turn_end") and path in self._by_path:
            node = self._by_path[path]
            self._update(node, event.get("status", "denied" if "rejected" in event else "ok"), event)
            self._settle(node, event.get("status", "ok"))

    def stop_clocks(self) -> None:
        self._settle(self.root, "interrupted")

    def _start_turn(self, event: Event) -> None:
        if self.root.children:
            self.stop_clocks()
            self.root.children[-1].collapse()
        if len(self.root.children) >= _MAX_TURNS:
            self.root.children[0].remove()
        node = self._add(self.root, Step(f"{event['turn']} {event['agent']}", event["agent"]))
        self._by_path = {f"turn{event['turn']}": node}
        self._update(node, "running", event)

    def _actor(self, path: str, agent: str) -> TreeNode[Step]:
        path = path.rpartition("/")[0]
        while path and path not in self._by_path:
            path = path.rpartition("/")[0]
        node = self._by_path.get(path, self.root)
        if node.data is None:
            return node
        node.data.agent = node.data.agent or agent
        if node.data.agent == agent:
            return node
        # The member that answers for a team starts with no event of its own.
        key = f"{path}@{agent}"
        if key not in self._by_path:
            self._by_path[key] = self._add(node, Step(agent, agent))
        self._update(self._by_path[key], "running")
        return self._by_path[key]

    def _add(self, parent: TreeNode[Step], step: Step) -> TreeNode[Step]:
        parent.allow_expand = True
        node = parent.add(_label(step), step, expand=True, allow_expand=False)
        if not self.has_focus:
            self.scroll_end(animate=False, x_axis=False)
        return node

    def _update(self, node: TreeNode[Step], status: str, event: Event | None = None) -> None:
        if node.data:
            node.data.status = status
            node.data.events += [event] if event else []
            node.set_label(_label(node.data))

    def _settle(self, node: TreeNode[Step], status: str) -> None:
        """What is still open under a step that has ended shares its fate."""
        for child in node.children:
            if child.data and child.data.status in ("running", "suspended"):
                self._update(child, status)
                self._settle(child, status)


def _title(event: Event) -> str:
    named = event.get("tool") or event.get("member") or _INSTANTS.get(event["event"])
    return str(named or event["dp_state"]["phase"])


def _label(step: Step) -> Text:
    took = step.events[-1].get("duration_ms") if step.events else None
    shape = (mark(step.status).plain, _COLOURS.get(step.status, "red"))
    return Text.assemble(shape, " ", line(step.title).plain, ("" if took is None else f" {duration(took)}", "dim"))
