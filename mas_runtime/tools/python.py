"""Tools that are Python functions, classes with an `execute` method, or LangChain tool objects."""

from __future__ import annotations

import asyncio
import copy
import functools
import inspect
import json
import threading
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any

from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json
from mas_runtime.core.threads import CALL_WAS_ABANDONED, in_thread
from mas_runtime.core.tools import DEFAULT_TIMEOUT_S, ToolContext, ToolResult
from mas_runtime.kernel.toolset import RewordedSpec
from mas_runtime.spec.tool_sources import PythonTool
from mas_runtime.tools.abandoned_calls import track_abandoned_call
from mas_runtime.tools.argument_schema import Signature, read_docstring, read_signature, with_integers
from mas_runtime.tools.results import as_json, as_result
from mas_runtime.tools.web.choices import CHOICES
from mas_runtime.user_code.output_capture import prints_to_stderr
from mas_runtime.user_code.tool_loop import TOOL_LOOP


class FunctionTool:
    """Wraps a function, class or LangChain object as a tool. Raises SetupError if it cannot be one."""

    def __init__(self, declared: PythonTool, target: Any) -> None:
        decorator_options = getattr(target, "__mas_tool__", {})
        self._fixed_arguments, self._context_names = dict(declared.params), list[str]()
        self._is_bundled = declared.code.file.startswith("@")
        self._positional: list[inspect.Parameter] = []
        self.hides_parameters = False
        """Whether it looks like a decorator's wrapper, which takes any arguments and names none."""
        if inspect.isclass(target):
            with prints_to_stderr():
                target, self._fixed_arguments = target(**declared.params), {}
        if _is_langchain_tool(target):
            self._function, description, signature = _from_langchain(target, self._fixed_arguments)
            first_description = description
        else:
            self._function = getattr(target, "execute", target)
            if not callable(self._function):
                raise SetupError("it is neither a function nor a class with an execute method")
            docstring = read_docstring(inspect.getdoc(self._function) or inspect.getdoc(target) or "")
            signature = self._read_function(declared, docstring.parameters)
            described = [name for name, each in signature.schema["properties"].items() if "description" in each]
            description = docstring.description([*described, *self._fixed_arguments, *self._context_names])
            first_description = docstring.first_release
        decorator_options = getattr(self._function, "__mas_tool__", decorator_options)
        self._convert = signature.convert
        self.spec: RewordedSpec = {
            "name": declared.name,
            "description": declared.description or description,
            "parameters": signature.schema,
            "effect": declared.options.effect or decorator_options.get("effect", "write"),
            "timeout": declared.options.timeout or decorator_options.get("timeout", DEFAULT_TIMEOUT_S),
            "aliases": list(declared.aliases),
        }
        if not declared.description and description != first_description:
            self.spec["first_release"] = {"description": first_description}
        self._choices = CHOICES.get(declared.code.attribute, {}) if self._is_bundled and not declared.parameters else {}
        if self._choices:
            self.spec.setdefault("first_release", {})["parameters"] = signature.schema
            offered = {name: choice.schema for name, choice in self._choices.items()}
            self.spec["parameters"] = signature.schema | {"properties": signature.schema["properties"] | offered}
        if declared.options.hidden:
            self.spec["hidden"] = True

    async def call(self, arguments: Json, context: ToolContext) -> ToolResult:
        values = self._convert(arguments) | self._fixed_arguments | dict.fromkeys(self._context_names, context)
        for name, choice in self._choices.items():
            if name in arguments:
                values[name] = choice.limited(arguments[name], self._fixed_arguments.get(name, choice.values[-1]))
        ordered = [values.pop(each.name, each.default) for each in self._positional]
        function, busy = functools.partial(self._function, *ordered, **values), threading.Lock()
        try:
            value = await call_function(function, busy, is_bundled=self._is_bundled)
        except asyncio.CancelledError:
            if self.spec["effect"] == "write":
                track_abandoned_call(context.session, self.spec["name"], busy)
            raise
        return self._result_of(value)

    def _result_of(self, value: object) -> ToolResult:
        return as_result(value)

    def as_received(self, arguments: Json) -> Json:
        """Returns the arguments as the function would get them after conversion, as JSON, for policies to check."""
        try:
            return dict(json.loads(json.dumps(self._convert(copy.deepcopy(arguments)), default=as_json)))
        except Exception:  # Users' validators run here. If they refuse the arguments, so will the call.
            return arguments

    def _read_function(self, declared: PythonTool, descriptions: dict[str, str]) -> Signature:
        parameters = _parameters_of(self._function, needs_hints=declared.parameters is None)
        takes_kwargs = any(each.kind is each.VAR_KEYWORD for each in parameters)
        named = {each.name: each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}
        given = [*self._fixed_arguments, *(declared.parameters or {}).get("properties", ())]
        if not takes_kwargs and (unknown := [name for name in given if name not in named]):
            raise SetupError(f"it has no parameter '{unknown[0]}'; it has: {', '.join(named) or 'none'}")
        self._positional = [each for each in parameters if each.kind is each.POSITIONAL_ONLY]
        self._context_names = [name for name, each in named.items() if _is_context(each.annotation)]
        if declared.parameters is not None:
            schema = declared.parameters
            defaults = {name: each["default"] for name, each in schema["properties"].items() if "default" in each}
            return Signature(schema, lambda arguments: defaults | with_integers(arguments, schema))
        is_inner = "<locals>" in getattr(self._function, "__qualname__", "")
        takes_args = any(each.kind is each.VAR_POSITIONAL for each in parameters)
        self.hides_parameters = not named and (takes_args or (takes_kwargs and is_inner))
        # A bundled tool's keyword-only parameters are settings, such as `allow_private`. The model gets only CHOICES.
        bundled = self._is_bundled
        for_model = [
            each
            for name, each in named.items()
            if name not in (*self._fixed_arguments, *self._context_names)
            and not (bundled and each.kind is each.KEYWORD_ONLY)
        ]
        return read_signature(for_model, descriptions, takes_kwargs=takes_kwargs and not bundled)


def _is_langchain_tool(target: object) -> bool:
    return all(hasattr(target, name) for name in ("name", "ainvoke", "tool_call_schema"))


async def call_function(function: Callable[[], Any], busy: threading.Lock, *, is_bundled: bool = False) -> Any:
    """Calls a sync or async function, collecting a generator into a list. `busy` is held while its code runs."""

    def blocking() -> Any:
        try:
            value = function()
            return _collect(value) if isinstance(value, Iterator) else value
        finally:
            busy.release()

    async def awaiting() -> Any:
        with busy:
            value = function() if is_async else given
            return [each async for each in value] if inspect.isasyncgen(value) else await value

    try:
        with prints_to_stderr():
            if not (is_async := inspect.iscoroutinefunction(function)):
                busy.acquire()  # Before the thread starts, since it may start late and cannot be cancelled.
                given = await in_thread(blocking)
                if not (inspect.isawaitable(given) or inspect.isasyncgen(given)):
                    return given
            return await (awaiting() if is_bundled else TOOL_LOOP.run(awaiting))
    except asyncio.CancelledError:
        CALL_WAS_ABANDONED.set()
        raise


def _collect(iterator: Iterator[Any]) -> Any:
    """The items, followed by what a generator returns. If it yields nothing, only what it returns."""
    items = []
    try:
        while True:
            items.append(next(iterator))
    except StopIteration as end:
        if end.value is None:
            return items
        return [*items, end.value] if items else end.value


def context_parameters(function: Callable[..., Any]) -> list[str]:
    """Returns the names of the parameters that are annotated as ToolContext."""
    return [each.name for each in _parameters_of(function, needs_hints=False) if _is_context(each.annotation)]


def _is_context(hint: Any) -> bool:
    return hint is ToolContext or ToolContext in typing.get_args(hint)


def _parameters_of(function: Callable[..., Any], *, needs_hints: bool) -> list[inspect.Parameter]:
    """Returns a function's parameters with their hints evaluated.

    They are evaluated one by one, since the return hint may name a type that only a type checker imports.
    """
    inner = inspect.unwrap(getattr(function, "func", function))
    namespace = getattr(inner, "__globals__", None) or getattr(inspect.getmodule(inner), "__dict__", {})
    namespace = {"ToolContext": ToolContext} | namespace
    parameters = []
    for each in inspect.signature(function).parameters.values():
        hint = each.annotation
        try:
            holder = types.SimpleNamespace(__annotations__={"hint": hint})
            hint = typing.get_type_hints(holder, namespace, {}, include_extras=True)["hint"]
        except NameError as error:
            if needs_hints:
                raise SetupError(f"the type of '{each.name}' cannot be read ({error}); import it at run time") from None
        parameters.append(each.replace(annotation=hint))
    return parameters


def _from_langchain(target: Any, fixed: Json) -> tuple[Callable[..., Any], str, Signature]:
    async def invoke(**arguments: Any) -> Any:
        return await target.ainvoke(arguments)

    def invoke_sync(**arguments: Any) -> Any:
        return target.invoke(arguments)

    # For a sync function, `ainvoke` has a thread pool of its own, which would block our exit.
    is_sync = getattr(target, "coroutine", None) is None and getattr(target, "func", None)

    declared = target.tool_call_schema
    schema = dict(declared if isinstance(declared, dict) else declared.model_json_schema())
    # A tool that takes one string has a schema of its own only under `args`.
    properties = target.args
    schema = {key: value for key, value in schema.items() if key not in ("title", "description")} | {
        "type": "object",
        "properties": {name: each for name, each in properties.items() if name not in fixed},
        "required": [name for name in schema.get("required", ()) if name in properties and name not in fixed],
    }
    return invoke_sync if is_sync else invoke, target.description, Signature(schema, dict)
