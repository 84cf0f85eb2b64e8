"""Carries out effects in this process."""

from __future__ import annotations

import asyncio
import shlex
import time
from collections.abc import Callable
from typing import Any, Protocol, cast

from mas_runtime.core.effects import Answer, CancelledAfterWrite, Effect, Question
from mas_runtime.core.errors import ContextOverflowError, RunError
from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json
from mas_runtime.core.models import Model, ModelReply, ModelRequest
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.tools import ToolContext
from mas_runtime.runtime.resources import Resources
from mas_runtime.tools.calling import run_tool
from mas_runtime.tools.loader import output_limit

_MODEL_REQUEST = tuple(ModelRequest.__annotations__)


class Host(Protocol):
    """The session for which effects are carried out."""

    name: str
    streaming: bool

    @property
    def user(self) -> str | None: ...

    def publish(self, event: Event) -> None: ...

    def show(self, event: Event) -> None:
        """For whoever is watching. It is never stored."""

    async def sync(self) -> None:
        """Returns once all that was published is safe from a crash."""

    async def ask(self, question: Question) -> Answer:
        """Raises Suspension if there is nobody to ask."""


class LocalExecutor:
    def __init__(self, resources: Resources, host: Host, *, finishes_writes: bool = False) -> None:
        self._resources, self._host, self._plan = resources, host, resources.plan
        self._finishes_writes = finishes_writes

    def now(self) -> float:
        return time.monotonic()

    async def execute(self, effect: Effect) -> Json:
        if effect.kind == "llm":
            return await self._call_model(effect)
        if effect.kind == "tool":
            # A remote member's task can take minutes, and its own server stops it in an orderly way.
            protected = (
                self._finishes_writes and effect.request["writes"] and not self._plan.agents[effect.agent].remote
            )
            return await (self._finish_write(effect) if protected else self._call_tool(effect))
        if effect.kind == "ask":
            return dict(await self._host.ask(cast(Question, effect.request)))
        if effect.kind == "provide":
            provider = self._resources.providers[effect.agent][effect.request["number"] - 1]
            return {
                "text": await provider.provide(effect.request["query"], self._context(effect), self._warner(effect))
            }
        memory, user = await self._resources.memory(effect.agent), self._host.user
        if effect.kind == "recall":
            return {"memories": await memory.recall(effect.request["query"], user)}
        for text in effect.request["texts"]:
            await memory.save(text, user=user, source="conversation")
        return {"count": len(effect.request["texts"]), **self._redo(effect)}

    async def redo(self, event: Event) -> None:
        """Puts back into an in-process memory what a recorded effect once wrote there."""
        noted = event["redo"]
        agent = self._plan.agents.get(noted["agent"])
        if not agent or not agent.memory or agent.memory.type != "semantic":
            return
        if noted["kind"] == "remember":
            memory = await self._resources.memory(noted["agent"])
            for text in noted["request"]["texts"]:
                await memory.save(text, user=noted["user"], source="conversation")
        elif tool := self._resources.tools[noted["agent"]].get(noted["request"]["name"]):
            context = ToolContext(agent.name, self._host.name, noted["user"], self._resources.variables.env)
            await run_tool(tool, noted["request"]["arguments"], context, agent.max_tool_output_words)

    async def _call_model(self, effect: Effect) -> Json:
        agent, model = self._plan.agents[effect.agent], self._resources.model(effect.agent)
        request = cast(ModelRequest, {key: effect.request[key] for key in _MODEL_REQUEST})
        callee = f"the model {agent.endpoint.shown_name(request['model'])}"
        progress = _Progress(self._host, self._resources.variables.secrets, agent.name, effect)
        if refusal := self._refusal(effect, callee):
            raise RunError(refusal)
        for control in self._resources.controls[effect.agent]:
            await control.pace(lambda wait: self._decided(effect, "rate_limiter", "wait", wait_s=round(wait, 3)))
        try:
            reply = await _complete(model, request, progress, agent.prompts["text_tools"])
        except RunError as error:
            self._report(effect, callee, failed=not isinstance(error, ContextOverflowError))
            raise
        self._report(effect, callee, failed=False)
        progress.finish()
        return cast(Json, reply)

    async def _finish_write(self, effect: Effect) -> Json:
        """A first cancellation waits for the write, within the tool's time-out. A second one leaves it in doubt."""
        write = asyncio.create_task(self._call_tool(effect))
        try:
            return await asyncio.shield(write)
        except asyncio.CancelledError:
            if not write.done():
                self._warner(effect)(
                    f"stopping once {effect.request['name']} has finished. Stopped sooner, it may be left half done, "
                    f"and `mas-ctl resume {shlex.quote(self._host.name)}` asks what to do about it."
                )
            raise CancelledAfterWrite(await write) from None
        finally:
            write.cancel()

    async def _call_tool(self, effect: Effect) -> Json:
        name, agent = effect.request["name"], self._plan.agents[effect.agent]
        if refusal := self._refusal(effect, name):
            return {"status": "error", "content": f"Error: {refusal}"}
        if effect.request["writes"]:
            await self._host.sync()  # After a crash we must know that this call may have happened.
        tool = self._resources.tools[effect.agent][name]
        result = await run_tool(tool, effect.request["arguments"], self._context(effect), output_limit(agent, name))
        self._report(effect, name, failed=result["status"] == "error")
        stores = name == "memory_store" and agent.memory and agent.memory.tools and result["status"] == "ok"
        return {**result, **self._redo(effect)} if stores else cast(Json, result)

    def _redo(self, effect: Effect) -> Json:
        memory = self._plan.agents[effect.agent].memory
        noted = {"agent": effect.agent, "kind": effect.kind, "request": effect.request, "user": self._host.user}
        return {"redo": noted} if memory and memory.type == "semantic" else {}

    def _context(self, effect: Effect) -> ToolContext:
        name = self._plan.agents[effect.agent].name
        return ToolContext(name, self._host.name, self._host.user, self._resources.variables.env)

    def _warner(self, effect: Effect) -> Callable[[str], None]:
        about = {"event": "warning", "agent": self._plan.agents[effect.agent].name, "id": effect.id}
        return lambda message: self._host.publish(about | {"message": message})

    def _refusal(self, effect: Effect, callee: str) -> str:
        for control in self._resources.controls[effect.agent]:
            if refusal := control.refusal(callee):
                self._decided(effect, "circuit_breaker", "block", reason=refusal)
                return refusal
        return ""

    def _report(self, effect: Effect, callee: str, *, failed: bool) -> None:
        for control in self._resources.controls[effect.agent]:
            control.report(callee, failed=failed)

    def _decided(self, effect: Effect, rule: str, decision: str, **fields: Any) -> None:
        about = {"event": "governance_decision", "agent": self._plan.agents[effect.agent].name}
        ruling = {"hook": "control", "rule": f"control.{rule}", "decision": decision, "by": "rule"}
        self._host.publish(about | {"id": f"{effect.id}!{rule}"} | ruling | fields)


async def _complete(model: Model, request: ModelRequest, progress: _Progress, text_prompt: str) -> ModelReply:
    style, name = request["tool_calling"], request["model"]
    if style == "native" or (style == "auto" and await model.takes_tools(name, progress)):
        try:
            return await model.complete(request, progress)
        except RunError:
            # Most servers tell only by refusing.
            if style == "native" or await model.takes_tools(name, progress):
                raise
        progress.warn("the model has no function calling, so it is given its tools as text. Set tool_calling: text.")
    from mas_runtime.llm.text_protocol import complete_in_text

    return await complete_in_text(model, request, progress, text_prompt)


class _Progress:
    """Hears of one model call."""

    def __init__(self, host: Host, secrets: Secrets, agent: str, effect: Effect) -> None:
        self._host, self._secrets, self._about = host, secrets, {"agent": agent, "id": effect.id}
        self.streaming = host.streaming and effect.request["speaks"]
        self._held = ""

    def text(self, delta: str) -> None:
        if self.streaming:
            shown, self._held = self._secrets.split_stream(self._held + delta)
            self._show(shown)

    def finish(self) -> None:
        self._show(self._secrets.redact(self._held))

    def retrying(self, attempt: int, cause: str, wait_s: float) -> None:
        self._held = ""
        self._host.publish({"event": "llm_retry", **self._about, "attempt": attempt, "error": cause, "wait_s": wait_s})

    def warn(self, message: str) -> None:
        self._host.publish({"event": "warning", **self._about, "message": message})

    def _show(self, text: str) -> None:
        if text:
            self._host.show({"event": "text_delta", **self._about, "text": text})
