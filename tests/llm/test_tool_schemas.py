"""Schemas as servers write them, and as providers take them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from mas_runtime.llm.tool_schemas import portable


def having(schema, **more):
    return {"type": "object", "properties": {"x": schema}, **more}


def fits(schema, value):
    return Draft202012Validator(schema).is_valid(value)


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ({"type": "array"}, {"type": "array", "items": {}}),
        ({"type": ["array", "null"], "default": None}, {"type": ["array", "null"], "default": None, "items": {}}),
        ({"items": [{"type": "string"}], "additionalItems": False}, {"prefixItems": [{"type": "string"}], "items": {"not": {}}}),
        ({"minimum": 1, "exclusiveMinimum": True}, {"exclusiveMinimum": 1}),
        ({"type": "string", "nullable": True}, {"type": ["string", "null"]}),
        ({"type": "string", "pattern": r"^\p{L}+$", "required": True, "description": None}, {"type": "string"}),
        ({"type": "int", "pattern": "^a"}, {"pattern": "^a"}),
        (True, {}),
        ({"$ref": "https://example.invalid/a.json", "description": "A."}, {"description": "A."}),
        ({"$ref": "#/$defs/missing"}, {}),
        ({"$ref": "#/definitions/a~1b", "description": "Ours."}, {"type": "integer", "description": "Ours."}),
        ({"$ref": "#word"}, {"type": "string"}),
        ({"const": {"$ref": "#", "type": "array"}},) * 2,
        ({"properties": {"$ref": {"type": "string"}, "id": {}, "type": {}}},) * 2,
    ],
)  # fmt: skip
def test_a_property(written, sent):
    more = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "definitions": {"a/b": {"type": "integer", "description": "Theirs."}},
        "$defs": {"w": {"$anchor": "word", "type": "string"}},
    }
    assert portable(having(written, **more)) == having(sent)


@pytest.mark.parametrize("written", [None, {}, {"type": "object"}, {"type": "object", "properties": None}])
def test_no_parameters(written):
    assert portable(written) == {"type": "object", "properties": {}}


def test_alternatives_at_the_top_become_one_object():
    options = [
        {"properties": {"kind": {"const": kind}, key: {"type": "integer"}}, "required": ["kind", key]}
        for kind, key in (("box", "side"), ("ball", "radius"))
    ]
    sent = portable({"oneOf": options, "allOf": [{"$ref": "#/$defs/n"}], "$defs": {"n": having({}, required=["x"])}})
    assert sent.keys() == {"type", "properties", "required"} and sent["required"] == ["kind", "x"]
    assert fits(sent, {"kind": "box", "side": 1, "x": 0}) and fits(sent, {"kind": "ball", "radius": 1, "x": 0})
    assert not fits(sent, {"kind": "cone", "x": 0})


@pytest.mark.parametrize("reference", ["#", "#/definitions/Node"])
def test_a_schema_that_holds_itself_is_checked_at_every_depth(reference):
    node = {"type": "object", "properties": {"n": {"type": "integer"}, "next": {"$ref": reference}}}
    sent = portable(node if reference == "#" else {"$ref": reference, "definitions": {"Node": node}})
    assert list(sent["properties"]) == ["n", "next"]
    assert [fits(sent, {"next": {"next": {"next": {"n": n}}}}) for n in (1, "one")] == [True, False]


def test_references_that_double_stay_small():
    levels = {f"d{n}": {"properties": {key: {"$ref": f"#/$defs/d{n + 1}"} for key in "ab"}} for n in range(40)}
    assert len(json.dumps(portable(having({"$ref": "#/$defs/d0"}, **{"$defs": levels})))) < 100_000


_KEYS = st.sampled_from(
    [
        *("type", "properties", "items", "required", "anyOf", "allOf", "$ref", "$defs", "$id", "enum", "pattern", "x"),
        *("minimum", "exclusiveMinimum", "maxItems", "nullable", "additionalProperties", "patternProperties", "not"),
    ]
)
_LEAVES = st.sampled_from([None, True, False, -1, 2.5, "array", "object", "(", "#", "#/$defs/x", "#/items/0", "#a"])
_JUNK = st.recursive(_LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner), max_leaves=12)


@given(st.dictionaries(_KEYS, _JUNK, max_size=4))
def test_anything_becomes_a_valid_schema_of_a_plain_object(written):
    for sent in (portable(written), portable(having(written))):
        Draft202012Validator.check_schema(sent)
        assert sent["type"] == "object" and not sent.keys() & {"anyOf", "allOf", "oneOf", "not", "enum", "$ref"}
