"""A remote agent made with the official SDK. The first word of a task says what it does."""

import asyncio
import contextlib

from a2a.helpers import new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, APIKeySecurityScheme, Part
from google.protobuf.json_format import ParseDict
from starlette.applications import Starlette
from starlette.responses import Response

from tests.support.asgi import serving

TOKEN = "atlas-token-0192837465"


class Atlas(AgentExecutor):
    def __init__(self, streaming=True, binding="JSONRPC", version="1.0", token=None, endpoint="{url}/a2a"):
        self.streaming, self.binding, self.version, self.token, self.endpoint = (
            streaming,
            binding,
            version,
            token,
            endpoint,
        )
        self.tasks, self.cancelled, self.requests, self.answers = [], [], [], {}
        self.cuts_streams, self.delay, self.key_header = False, 0, None

    async def execute(self, context, queue):
        text = context.get_user_input()
        self.tasks.append(text)
        verb, _, rest = text.partition(" ")
        if verb == "say":
            await queue.enqueue_event(new_text_message(rest))
            return
        task = new_task_from_user_message(context.message)
        await asyncio.sleep(self.delay)
        await queue.enqueue_event(task)
        updater = TaskUpdater(queue, task.id, task.context_id)
        await updater.start_work(new_text_message("Working on it."))
        if verb in ("failed", "reject", "requires_input", "requires_auth", "cancel", "complete"):
            await getattr(updater, verb)(new_text_message(rest))
            return
        if verb == "crash":
            raise RuntimeError(rest)
        while verb == "hang" or (verb == "meet" and len(self.tasks) < int(rest.split()[0])):
            await asyncio.sleep(0.05)
        if verb == "parts":
            files = [
                Part(url="https://example.invalid/a.pdf", filename="a.pdf"),
                Part(raw=b"abc", media_type="image/png"),
            ]
            await updater.add_artifact([ParseDict({"data": {"order": 17, "eur": 2.5}}, Part()), *files])
        await updater.add_artifact([Part(text="draft")], artifact_id="answer")
        await updater.add_artifact([Part(text="Atlas d")], artifact_id="answer")
        await updater.add_artifact([Part(text=f"id: {text}")], artifact_id="answer", append=True)
        await updater.complete()

    async def cancel(self, context, queue):
        self.cancelled.append(context.task_id)
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()

    @contextlib.contextmanager
    def served(self):
        with serving(self._app) as self.url:
            yield self

    def _app(self, url):
        endpoint = self.endpoint.format(url=url, port=url.rpartition(":")[2])
        card = AgentCard(
            name="atlas",
            description="Knows places.",
            version="1",
            capabilities=AgentCapabilities(streaming=self.streaming),
            supported_interfaces=[
                AgentInterface(url=endpoint, protocol_binding=self.binding, protocol_version=self.version)
            ],
        )
        if self.key_header:
            card.security_schemes["key"].api_key_security_scheme.MergeFrom(
                APIKeySecurityScheme(location="header", name=self.key_header)
            )
        handler = DefaultRequestHandler(self, InMemoryTaskStore(), card)
        routes = create_jsonrpc_routes(handler, "/a2a", enable_v0_3_compat=self.version != "1.0")
        inner = Starlette(
            routes=[*create_agent_card_routes(card), *routes, *create_rest_routes(handler, path_prefix="/a2a")]
        )

        async def app(scope, receive, send):
            if scope["type"] != "http":
                await inner(scope, receive, send)
                return
            key = dict(scope["headers"]).get((self.key_header or "authorization").lower().encode(), b"").decode()
            self.requests.append((scope["path"], key))
            wanted = self.token if self.key_header else f"Bearer {self.token}"
            refused = self.token and scope["method"] == "POST" and key != wanted
            answer = Response(status_code=401) if refused else self.answers.get(scope["path"], inner)

            async def cutting(message):
                await send(message)
                if message.get("more_body"):
                    raise ConnectionResetError

            await answer(scope, receive, cutting if self.cuts_streams else send)

        return app
