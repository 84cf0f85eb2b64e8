"""Calls models through litellm: every provider that has no wire format here, and all of them with `client: litellm`."""

from __future__ import annotations

import asyncio
import contextlib
import importlib
import json
import logging
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json
from mas_runtime.core.threads import in_thread
from mas_runtime.llm.failures import (
    AttemptError,
    check_finish,
    excerpt,
    from_payload,
    from_status,
    not_json,
    timed_out,
)
from mas_runtime.llm.litellm_size import limited_to
from mas_runtime.llm.providers import ProviderRoute, variable_stems
from mas_runtime.llm.replies import ReplyBuilder
from mas_runtime.llm.reply_size import MAX_EMBEDDINGS_BYTES, MAX_REPLY_BYTES, StreamSizeCounter
from mas_runtime.llm.request_body import encode
from mas_runtime.spec.model_checks import LITELLM_CONTROLS, control_refusal

_NETWORK_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR")
_AWS_ARGUMENTS = {
    "AWS_ACCESS_KEY_ID": "aws_access_key_id",
    "AWS_SECRET_ACCESS_KEY": "aws_secret_access_key",
    "AWS_SESSION_TOKEN": "aws_session_token",
    "AWS_PROFILE": "aws_profile_name",
    "AWS_DEFAULT_REGION": "aws_region_name",
    "AWS_REGION": "aws_region_name",
    "AWS_REGION_NAME": "aws_region_name",
}
# litellm follows redirects, and drops only an Authorization header on the way. These take the key in another.
_OWN_KEY_HEADER = ("anthropic", "gemini")


@cache
def _load() -> Any:
    litellm: Any = importlib.import_module("litellm")
    litellm.suppress_debug_info = True
    litellm.REPEATED_STREAMING_CHUNK_LIMIT = 10_000  # At its default, a long rule in a table fails the call.
    if "LITELLM_LOG" not in os.environ:
        logging.getLogger("LiteLLM").disabled = True
    warnings.filterwarnings("ignore", "Pydantic serializer warnings|.* using the `ReadOnly` qualifier")
    return litellm


class Litellm:
    """Imports litellm on first use, and closes its process-wide connections when the last model client is closed."""

    _users = 0

    def __init__(self) -> None:
        self._module: Any = None
        self._loading = asyncio.Lock()
        self._client_without_redirects: Any = None

    async def module(self) -> Any:
        async with self._loading:
            if self._module is None:
                # The import takes seconds, in which other conversations and Ctrl-C must still be served.
                self._module = await in_thread(_load)
                Litellm._users += 1
        return self._module

    def client_without_redirects(self) -> Any:
        """An HTTP client for litellm that follows no redirect."""
        from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler

        self._client_without_redirects = self._client_without_redirects or AsyncHTTPHandler(follow_redirects=False)
        return self._client_without_redirects

    async def aclose(self) -> None:
        client, self._client_without_redirects = self._client_without_redirects, None
        if client:
            await client.close()
        litellm, self._module = self._module, None
        if litellm is None:
            return
        Litellm._users -= 1
        if not Litellm._users:
            from litellm.litellm_core_utils.logging_worker import GLOBAL_LOGGING_WORKER

            await asyncio.sleep(0)  # The last call's log entry is still on its way to the queue.
            await GLOBAL_LOGGING_WORKER.flush()
            await GLOBAL_LOGGING_WORKER.stop()
            await litellm.close_litellm_async_clients()
            litellm.in_memory_llm_clients_cache.flush_cache()


class LitellmChannel:
    """Sends one model's requests through litellm."""

    def __init__(
        self, litellm: Litellm, to: ProviderRoute, env: Mapping[str, str], timeout_s: float, *, responses: bool
    ) -> None:
        self.model, self.call_info = to.model, to.call_info
        self._plain_openai = to.provider == "openai" and not responses
        # litellm carries Gemini's thought signatures inside call ids.
        self.keeps_long_ids = not self._plain_openai
        self._litellm, self._provider, self._timeout_s = litellm, to.provider, timeout_s
        self._responses = responses
        # litellm's `ollama` is the route for bare prompts, where it mimics tools and forces every reply to be JSON.
        route = "ollama_chat" if to.provider == "ollama" else f"{to.provider}/responses" if responses else to.provider
        self._chat_model = f"{route}/{to.model}"
        self._arguments: Json = {
            "model": f"{to.provider}/{to.model}",
            "api_key": to.key,
            "timeout": timeout_s,
            "num_retries": 0,
            "max_retries": 0,
        }
        if to.base and to.base.query and responses and to.provider == "openai":
            # litellm appends the route after the query. Behind a `#`, what it appends is not sent.
            self._arguments["api_base"] = f"{to.base}/responses?{to.base.query}#"
        elif to.base:
            self._arguments["api_base"] = f"{to.base}?{to.base.query}".removesuffix("?")
        if to.headers:
            self._arguments["extra_headers"] = {name.title(): value for name, value in to.headers.items()}
        if to.provider.startswith(("bedrock", "sagemaker")):
            self._arguments.update((name, env[each]) for each, name in _AWS_ARGUMENTS.items() if env.get(each))
        _export_variables(to.provider, env)

    async def chat(self, body: Json, reply: ReplyBuilder) -> None:
        if control := next((name for name in LITELLM_CONTROLS if name in body), None):
            raise SetupError(f"{control_refusal(control)}. Remove it.")
        # A copy: litellm edits the messages that it is given.
        arguments = json.loads(encode(body))
        if self._plain_openai:  # Only the server knows what its model takes.
            arguments["allowed_openai_params"] = [name for name in ("reasoning_effort",) if name in body]
        elif self._responses:
            _as_on_chat_completions(arguments)
        elif self._provider == "anthropic":
            _mark_for_caching(arguments)
        litellm = await self._module()
        with self._translate_errors(), limited_to(MAX_REPLY_BYTES, streamed=bool(body.get("stream"))):
            async with asyncio.timeout(self._timeout_s):
                result = await litellm.acompletion(**(arguments | self._arguments | {"model": self._chat_model}))
            if not body.get("stream"):
                reply.add(_to_json(result))
                if not reply.started:
                    raise AttemptError("the reply has no choices")
                return
            await self._read_stream(result, reply)
        check_finish(native := getattr(result, "received_finish_reason", None))
        if native and reply.finish_reason == "stop":
            reply.finish_reason = native
        if reply.blank and not getattr(result, "received_any_finish_reason", True):
            # The server ignored `stream`, and litellm discards a body that is not one.
            await self.chat({name: value for name, value in body.items() if not name.startswith("stream")}, reply)

    async def _module(self) -> Any:
        litellm = await self._litellm.module()
        if self._provider in _OWN_KEY_HEADER:
            self._arguments["client"] = self._litellm.client_without_redirects()
        return litellm

    async def _read_stream(self, stream: Any, reply: ReplyBuilder) -> None:
        size = StreamSizeCounter()
        async with contextlib.aclosing(stream), asyncio.timeout(self._timeout_s) as timer:
            async for chunk in stream:
                timer.reschedule(asyncio.get_running_loop().time() + self._timeout_s)
                size.count(plain := _to_json(chunk))
                usage = plain.get("usage") or {}
                if self._provider != "openrouter" and "is_byok" not in usage:
                    usage.pop("cost", None)  # litellm's own estimate, which would override infra's prices.
                reply.add(plain)

    async def embed(self, texts: list[str]) -> Any:
        litellm = await self._module()
        with self._translate_errors(), limited_to(MAX_EMBEDDINGS_BYTES):
            async with asyncio.timeout(self._timeout_s):
                return _to_json(await litellm.aembedding(**json.loads(encode({"input": texts})), **self._arguments))

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except AttemptError:
            raise
        except Exception as error:  # litellm lets errors of any type through, from any of its libraries.
            raise _to_attempt_error(error, self._timeout_s) from error


def _as_on_chat_completions(arguments: Json) -> None:
    """Unless told otherwise, the Responses API makes every optional argument required, and keeps the conversation."""
    for tool in arguments.get("tools", ()):
        tool["function"].setdefault("strict", False)
    extra = arguments.setdefault("extra_body", {})
    if not arguments.setdefault("store", False) and "include" not in arguments:
        extra.setdefault("include", ["reasoning.encrypted_content"])


def _mark_for_caching(arguments: Json) -> None:
    """Has litellm mark the ends of the system prompt and of the conversation, unless the params say otherwise."""
    if "cache_control" not in arguments:
        marks = [{"location": "message", "role": "system"}, {"location": "message", "index": -1}]
        arguments.setdefault("cache_control_injection_points", marks)
    elif not arguments["cache_control"]:
        del arguments["cache_control"]


def _export_variables(provider: str, env: Mapping[str, str]) -> None:
    """Copies the provider's settings into `os.environ`, the only place where litellm reads them."""
    # Without these two, litellm downloads its model tables and loads any .env file that it finds.
    os.environ.setdefault("LITELLM_OFFLINE_MODE", "true")
    os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
    prefixes = tuple(f"{stem}_" for stem in variable_stems(provider)) if provider != "openai" else ()
    if provider.startswith("vertex_ai"):
        prefixes += ("GOOGLE_APPLICATION_CREDENTIALS",)
    for name, value in env.items():
        own = name.startswith(prefixes) and not name.endswith(("_API_KEY", "_API_BASE", "_BASE_URL"))
        if own or name.upper() in _NETWORK_VARIABLES:
            os.environ.setdefault(name, value)
    if bundle := env.get("REQUESTS_CA_BUNDLE") or env.get("CURL_CA_BUNDLE"):
        os.environ.setdefault("SSL_CERT_FILE", bundle)


def _to_json(result: Any) -> Json:
    plain: Json = result.model_dump(exclude_none=True, warnings=False)
    for choice in plain.get("choices") or ():
        # litellm turns every finish reason that it does not know into `stop`.
        check_finish(native := choice.get("provider_specific_fields", {}).get("native_finish_reason"))
        if native and choice.get("finish_reason") == "stop":
            choice["finish_reason"] = native
        message = choice.get("message") or choice.get("delta") or {}
        # Fields that litellm does not know, `reasoning_details` and `refusal` among them.
        for name, value in (message.pop("provider_specific_fields", None) or {}).items():
            message.setdefault(name, value)
    return plain


def _to_attempt_error(error: Exception, timeout_s: float) -> AttemptError:
    chain = list(_cause_chain(error))
    # By name, since they come from whichever of httpx, httpx2 and aiohttp the provider's code uses.
    kinds = {kind.__name__ for each in chain for kind in type(each).__mro__}
    for each in reversed(chain):
        if type(each).__name__.endswith("HTTPStatusError") and (response := getattr(each, "response", None)):
            return from_status(response.status_code, response.headers, _body_of(each, response))
    if kinds & {"TimeoutError", "TimeoutException"}:
        return timed_out(timeout_s)
    if kinds & {"TransportError", "ClientError", "ConnectionError"}:
        cause = next(filter(None, map(str, reversed(chain))), "")
        return AttemptError(
            f"the connection failed: {excerpt(cause)}", retryable="SSLCertVerificationError" not in kinds
        )
    if garbled := next((each for each in chain if isinstance(each, json.JSONDecodeError)), None):
        return not_json(garbled.doc)
    root = next((each for each in reversed(chain) if str(each)), error)
    if isinstance(body := getattr(root, "body", None), dict):
        return from_payload(body)
    if (status := getattr(root, "status_code", None)) is None:
        return AttemptError(f"litellm raised {type(root).__name__}: {excerpt(str(root))}")
    if refused := re.search(r"\S+ does not support parameters: \[.*?\]", str(root)):  # The rest is for programmers.
        remedy = "Remove them from the model's settings"
        return AttemptError(f"litellm says that {excerpt(refused[0])}. {remedy}", status=400)
    words = re.sub(r"^((litellm\.)?\w+Error: )*(\w+Exception - )?", "", str(root)).partition(" Original exception")[0]
    words = re.sub(r"(?s)\s*To drop .*drop_params.*", "", words)  # Advice for programs that call litellm.
    return from_payload({"message": words, "code": status})


def _cause_chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yields an error and its causes. litellm rewords errors, so only the innermost has the server's response."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__ or getattr(error, "original_exception", None)


def _body_of(error: BaseException, response: Any) -> str:
    try:
        return str(response.text)
    except RuntimeError:  # The body of a stream was not read.
        return str(getattr(error, "text", error))
