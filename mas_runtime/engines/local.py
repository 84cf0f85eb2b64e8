"""The local engine, and the executor that makes model, tool and memory calls in this process."""

from __future__ import annotations

import asyncio
import contextlib
import shlex
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from mas_runtime.core.effects import CancelledAfterWrite, Effect, Executor, Question
from mas_runtime.core.errors import ContextOverflowError, RunError
from mas_runtime.core.events import Envelope, GovernanceDecision
from mas_runtime.core.messages import Json
from mas_runtime.core.models import Model, ModelReply, ModelRequest
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.tools import ToolContext
from mas_runtime.engines.engine import EffectHost, TurnHost
from mas_runtime.engines.resources import Resources
from mas_runtime.kernel.run import run_turn
from mas_runtime.kernel.turn import Turn
from mas_runtime.spec.plan import Plan
from mas_runtime.tools.calling import run_tool
from mas_runtime.tools.loader import output_limit

if TYPE_CHECKING:
    from mas_runtime.engines.replay.recorder import Recorder

_MODEL_REQUEST = tuple(ModelRequest.__annotations__)


class LocalEngine:
    """The `Engine` that runs the kernel in this process."""

    def __init__(self, resources: Resources, *, fills_cache: bool = False, recorder: Recorder | None = None) -> None:
        self._resources, self._fills_cache, self._recorder = resources, fills_cache, recorder

    async def prepare(self, host: TurnHost) -> None:
        await self._resources.program_for(host.plan)
        while host.writes_to_restore:
            await LocalExecutor(self._resources, host.plan, host).redo(host.writes_to_restore.pop(0)["redo"])

    async def run_turn(self, host: TurnHost) -> None:
        def take_steering(effect_id: str) -> list[str]:
            # Popped one by one, since another thread may be adding to the list.
            return [host.steering.pop(0) for _ in range(len(host.steering))]

        program, secrets = await self._resources.program_for(host.plan), self._resources.variables.secrets
        executor: Executor = LocalExecutor(self._resources, host.plan, host, finishes_writes=True)
        if self._fills_cache or host.plan.is_mocked:
            from mas_runtime.engines.mock import CachingExecutor, questions_in

            executor = CachingExecutor(executor, program, questions_in(host.state), secrets, self._fills_cache)
        recording = self._recorder.turn(executor, program, host.state) if self._recorder else None
        with recording or contextlib.nullcontext(executor) as executor:
            await run_turn(Turn(program, host.state, executor, host.publish, take_steering))


class LocalExecutor:
    """Executes effects with this process's resources. With `finishes_writes`, cancelling waits for a running write."""

    def __init__(self, resources: Resources, plan: Plan, host: EffectHost, *, finishes_writes: bool = False) -> None:
        self._resources, self._plan, self._host = resources, plan, host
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
            with_sources = effect.request.get("with_sources", False)
            return {"memories": await memory.recall(effect.request["query"], user, with_sources=with_sources)}
        for text in effect.request["texts"]:
            await memory.save(text, user=user, source="conversation")
        return {"count": len(effect.request["texts"]), **self._redo_field(effect)}

    async def redo(self, write: Json) -> None:
        """Repeats a recorded write, an event's `redo` field, on an in-process memory that lacks it."""
        agent = self._plan.agents.get(write["agent"])
        if not agent or not agent.memory or agent.memory.type != "semantic":
            return
        if write["kind"] == "remember":
            memory = await self._resources.memory(write["agent"])
            for text in write["request"]["texts"]:
                await memory.save(text, user=write["user"], source="conversation")
        elif tool := self._resources.tools[write["agent"]].get(write["request"]["name"]):
            context = ToolContext(agent.name, self._host.name, write["user"], self._resources.variables.env)
            await run_tool(tool, write["request"]["arguments"], context, agent.max_tool_output_words)

    async def _call_model(self, effect: Effect) -> Json:
        agent, model = self._plan.agents[effect.agent], self._resources.model(effect.agent)
        request = cast(ModelRequest, {key: effect.request[key] for key in _MODEL_REQUEST})
        callee = f"the model {agent.endpoint.shown_name(request['model'])}"
        progress = _Progress(self._host, self._resources.variables.secrets, agent.name, effect)
        if refusal := self._breaker_refusal(effect, callee):
            raise RunError(refusal)
        for control in self._resources.controls[effect.agent]:
            await control.pace(lambda wait: self._publish_control(effect, "rate_limiter", "wait", wait_s=wait))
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
        if refusal := self._breaker_refusal(effect, name):
            return {"status": "error", "content": f"Error: {refusal}"}
        if effect.request["writes"]:
            await self._host.flush(durable=True)  # After a crash we must know that this call may have happened.
        tool = self._resources.tools[effect.agent][name]
        result = await run_tool(tool, effect.request["arguments"], self._context(effect), output_limit(agent, name))
        self._report(effect, name, failed=result["status"] == "error")
        stores = name == "memory_store" and agent.memory and agent.memory.tools and result["status"] == "ok"
        return {**result, **self._redo_field(effect)} if stores else cast(Json, result)

    def _redo_field(self, effect: Effect) -> Json:
        memory = self._plan.agents[effect.agent].memory
        write = {"agent": effect.agent, "kind": effect.kind, "request": effect.request, "user": self._host.user}
        return {"redo": write} if memory and memory.type == "semantic" else {}

    def _context(self, effect: Effect) -> ToolContext:
        name = self._plan.agents[effect.agent].name
        return ToolContext(name, self._host.name, self._host.user, self._resources.variables.env)

    def _warner(self, effect: Effect) -> Callable[[str], None]:
        agent = self._plan.agents[effect.agent].name
        return lambda text: self._host.publish({"event": "warning", "agent": agent, "id": effect.id, "message": text})

    def _breaker_refusal(self, effect: Effect, callee: str) -> str:
        for control in self._resources.controls[effect.agent]:
            if refusal := control.refusal(callee):
                self._publish_control(effect, "circuit_breaker", "block", reason=refusal)
                return refusal
        return ""

    def _report(self, effect: Effect, callee: str, *, failed: bool) -> None:
        for control in self._resources.controls[effect.agent]:
            control.report(callee, failed=failed)

    def _publish_control(self, effect: Effect, rule: str, decision: str, reason: str = "", wait_s: float = 0) -> None:
        event: GovernanceDecision = {
            "event": "governance_decision",
            "agent": self._plan.agents[effect.agent].name,
            "id": f"{effect.id}!{rule}",
            "hook": "control",
            "rule": f"control.{rule}",
            "decision": decision,
            "by": "rule",
        }
        if reason:
            event["reason"] = reason
        else:
            event["wait_s"] = round(wait_s, 3)
        self._host.publish(event)


async def _complete(model: Model, request: ModelRequest, progress: _Progress, text_prompt: str) -> ModelReply:
    style, name = request["tool_calling"], request["model"]
    if style == "native" or (style == "auto" and await model.takes_tools(name, progress)):
        try:
            return await model.complete(request, progress)
        except RunError:
            # Most servers reveal that a model has no function calling only by refusing the request.
            if style == "native" or await model.takes_tools(name, progress):
                raise
        progress.warn("the model has no function calling, so it is given its tools as text. Set tool_calling: text.")
    from mas_runtime.llm.text_protocol import complete_in_text

    return await complete_in_text(model, request, progress, text_prompt)


class _Progress:
    """Publishes the retries and warnings of one model call, and streams its text with secrets redacted."""

    def __init__(self, host: EffectHost, secrets: Secrets, agent: str, effect: Effect) -> None:
        self._host, self._secrets = host, secrets
        self._about: Envelope = {"agent": agent, "id": effect.id}
        self.streaming = host.streaming and effect.request["speaks"]
        self._unshown = ""

    def text(self, delta: str) -> None:
        if self.streaming:
            shown, self._unshown = self._secrets.split_stream(self._unshown + delta)
            self._show(shown)

    def finish(self) -> None:
        self._show(self._secrets.redact(self._unshown))

    def retrying(self, attempt: int, cause: str, wait_s: float) -> None:
        self._unshown = ""
        self._host.publish({"event": "llm_retry", **self._about, "attempt": attempt, "error": cause, "wait_s": wait_s})

    def warn(self, message: str) -> None:
        agent, effect_id = self._about["agent"], self._about["id"]
        self._host.publish({"event": "warning", "agent": agent, "id": effect_id, "message": message})

    def _show(self, text: str) -> None:
        if text:
            self._host.show({"event": "text_delta", **self._about, "text": text})
