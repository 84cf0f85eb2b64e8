"""The local engine, and the executor that makes model, tool and memory calls in this process."""

from __future__ import annotations

import asyncio
import contextlib
import shlex
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from mas_runtime.core.effects import CancelledAfterWrite, Effect, Executor, Question
from mas_runtime.core.messages import Json
from mas_runtime.core.tools import AnsweredContext, ToolContext, ToolResult, is_from_mcp
from mas_runtime.engines.controls import CallControls
from mas_runtime.engines.engine import EffectHost, TurnHost
from mas_runtime.engines.model_calls import call_model
from mas_runtime.engines.resources import Resources
from mas_runtime.kernel.long_results import READ_RESULT
from mas_runtime.kernel.run import run_turn
from mas_runtime.kernel.turn import Turn
from mas_runtime.spec.plan import Plan
from mas_runtime.tools.calling import run_tool
from mas_runtime.tools.loader import output_limit
from mas_runtime.tools.long_results import read_result

if TYPE_CHECKING:
    from mas_runtime.engines.replay.recorder import Recorder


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
            return cast(Json, await call_model(self._resources, self._plan.agents[effect.agent], self._host, effect))
        if effect.kind == "tool":
            # A remote member's task can take minutes, and its own server stops it in an orderly way.
            protected = (
                self._finishes_writes and effect.request["writes"] and not self._plan.agents[effect.agent].remote
            )
            return await (self._finish_write(effect) if protected else self._call_tool(effect))
        if effect.kind == "list_tools":
            return await self._resources.changed_mcp_tools(effect.agent, effect.request["known"])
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
            memories, mark = await memory.recall_with_mark(effect.request["query"], user, with_sources=with_sources)
            return {"memories": memories} | ({"untrusted": mark} if mark else {})
        for text in effect.request["texts"]:
            await memory.save(text, user=user, source="conversation", metadata=effect.request.get("metadata"))
        return {"count": len(effect.request["texts"]), **self._redo_field(effect)}

    async def redo(self, write: Json) -> None:
        """Repeats a recorded write, an event's `redo` field, on an in-process memory that lacks it."""
        agent = self._plan.agents.get(write["agent"])
        if not agent or not agent.memory or agent.memory.type != "semantic":
            return
        if write["kind"] == "remember":
            memory = await self._resources.memory(write["agent"])
            for text in write["request"]["texts"]:
                metadata = write["request"].get("metadata")
                await memory.save(text, user=write["user"], source="conversation", metadata=metadata)
        elif tool := self._resources.tools[write["agent"]].get(write["request"]["name"]):
            context = ToolContext(agent.name, self._host.name, write["user"], self._resources.variables.env)
            await run_tool(tool, write["request"]["arguments"], context, agent.max_tool_output_words)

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
        controls = CallControls(self._resources.controls[effect.agent], agent.name, effect.id, self._host.publish)
        if refusal := controls.refusal(name):
            return {"status": "error", "content": f"Error: {refusal}"}
        if effect.request["writes"]:
            await self._host.flush(durable=True)  # After a crash we must know that this call may have happened.
        result = await self._run_tool(effect)
        controls.report(name, failed=result["status"] == "error")
        stores = name == "memory_store" and agent.memory and agent.memory.tools and result["status"] == "ok"
        return {**result, **self._redo_field(effect)} if stores else cast(Json, result)

    async def _run_tool(self, effect: Effect) -> ToolResult:
        request, agent = effect.request, self._plan.agents[effect.agent]
        name, max_words = request["name"], output_limit(agent, request["name"])
        if "uncut" in request:
            return await read_result(request["uncut"], request["arguments"], max_words)
        tools = await self._resources.current_tools(effect.agent)
        # The gate judged the tool as it was listed then. Its server may have changed its effect since.
        if name not in tools or (
            is_from_mcp(spec := tools[name].spec) and request["writes"] != (spec["effect"] == "write")
        ):
            return {"status": "error", "content": f"Error: {name} was not run: its server has removed or changed it."}
        return await run_tool(
            tools[name],
            request["arguments"],
            self._context(effect),
            max_words,
            start_only="start_only" in request,
            readable=not agent.remote and READ_RESULT["name"] not in tools,
        )

    def _redo_field(self, effect: Effect) -> Json:
        memory = self._plan.agents[effect.agent].memory
        write = {"agent": effect.agent, "kind": effect.kind, "request": effect.request, "user": self._host.user}
        return {"redo": write} if memory and memory.type == "semantic" else {}

    def _context(self, effect: Effect) -> ToolContext:
        name = self._plan.agents[effect.agent].name
        if given := effect.request.get("input"):
            return AnsweredContext(name, self._host.name, self._host.user, self._resources.variables.env, input=given)
        return ToolContext(name, self._host.name, self._host.user, self._resources.variables.env)

    def _warner(self, effect: Effect) -> Callable[[str], None]:
        agent = self._plan.agents[effect.agent].name
        return lambda text: self._host.publish({"event": "warning", "agent": agent, "id": effect.id, "message": text})
