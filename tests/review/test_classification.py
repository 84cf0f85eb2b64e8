"""Every setting is classified for `diff`, and one that is not widens."""

import dataclasses
import inspect
import typing

import pytest
from pydantic import BaseModel

from mas_runtime.review.classification import CHOOSE_FILES, LABELS, SETTINGS
from mas_runtime.spec.format import generate, lab, patterns
from mas_runtime.spec.format.base import Block, published_name
from mas_runtime.spec.plan import Plan
from tests.compiler.helpers import patch
from tests.review.checkout import commit, widenings

# `diff` reads no experiments or datasets.
SCHEMAS = [model for model in generate._MODELS.values() if model.__module__ != lab.__name__]
SCHEMAS += [each.params for each in patterns.PATTERNS.values()]
WRITTEN_AS = [name for setting in SETTINGS.values() for name in setting.written_as.split()]
CLASSIFIED = {*SETTINGS, *WRITTEN_AS, *CHOOSE_FILES, *LABELS}


def types_in(annotation):
    """Less the lists, maps and unions around them. A Literal gives its values."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    inner = arguments[:1] if origin is typing.Annotated else arguments[1:] if origin is dict else arguments
    found = [each for argument in inner for each in types_in(argument)] if origin else [annotation]
    return [each for each in found if each is not type(None)]


def schema_fields(model):
    """Those that hold a value of their own, can have more than one, and are not marked as having no effect."""
    for name, field in model.model_fields.items():
        kinds = types_in(field.annotation)
        blocks = [each for each in kinds if inspect.isclass(each) and issubclass(each, BaseModel)]
        for block in blocks:
            yield from schema_fields(block)
        is_constant = len(kinds) == 1 and isinstance(kinds[0], str)
        if blocks != kinds and not is_constant and "x-ignored" not in (field.json_schema_extra or {}):
            owner = next(each for each in model.__mro__ if name in inspect.get_annotations(each))
            yield f"{'pattern' if issubclass(owner, patterns.Params) else published_name(owner.__name__)}.{name}"


def plan_fields(part):
    hints = typing.get_type_hints(part)
    for field in dataclasses.fields(part):
        yield f"{part.__name__}.{field.name}"
        for inner in filter(dataclasses.is_dataclass, types_in(hints[field.name])):
            yield from plan_fields(inner) if inner is not part else ()


def test_every_field_of_every_schema_is_classified():
    missing = {name for model in SCHEMAS for name in schema_fields(model)} - CLASSIFIED
    assert not missing, "Add each to mas_runtime/review/classification.py."


def test_every_field_of_the_plan_is_classified():
    assert not set(plan_fields(Plan)) - set(SETTINGS), "Add each to mas_runtime/review/classification.py."


def test_a_new_field_is_noticed_however_deep_it_lies():
    class Inner(Block):
        may_delete: bool = False

    class Outer(Block):
        parts: dict[str, list[Inner]] | None = None

    assert set(schema_fields(Outer)) - CLASSIFIED == {"Inner.may_delete"}


def test_only_fields_that_exist_are_classified():
    def every_field(model):
        for name, field in model.model_fields.items():
            yield from (f"{published_name(each.__name__)}.{name}" for each in model.__mro__)
            for each in types_in(field.annotation):
                yield from every_field(each) if inspect.isclass(each) and issubclass(each, BaseModel) else ()
            yield from [f"pattern.{name}"] * issubclass(model, patterns.Params)

    known = {*plan_fields(Plan), *(name for model in SCHEMAS for name in every_field(model))}
    assert not {name for name in CLASSIFIED - known if not name.startswith(("model.", "bundled."))}


@pytest.mark.parametrize("setting, change", [
    ("AgentPlan.max_tool_output_words", "max_tool_output_words: 9"),
    ("Window.max_turns", "context_manager: {params: {max_turns: 2}}"),
    ("MemorySpec.top_k", "memory: {top_k: 2}"),
    ("ToolOptions.timeout", "tools: [{name: note, timeout_seconds: 2}]"),
    ("pattern.stop_guard", "design_pattern: {params: {stop_guard: false}}"),
])  # fmt: skip
def test_a_setting_that_is_not_classified_widens(inside, monkeypatch, setting, change):
    inside.with_note("memory: {type: semantic}")
    inside.write("a.yaml", "")
    commit(inside)
    patch(inside, change)
    assert not widenings()
    monkeypatch.delitem(SETTINGS, setting)
    assert widenings() == {"a change that is not known to be harmless"}
