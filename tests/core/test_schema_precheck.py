from hypothesis import example, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from mas_runtime.core.schema_precheck import surely_valid

WORDS = st.sampled_from(["", "a", "b", "x-a"])
SCALARS = st.none() | st.booleans() | st.integers(-1, 2) | st.sampled_from([0.0, 1.0, 0.5]) | WORDS
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2), max_leaves=4
)


def schemas_of(inner):
    keywords = {
        "type": st.sampled_from(
            ["object", "array", "string", "boolean", "integer", "number", "null", ["string", "null"]]
        ),
        "enum": st.lists(VALUES, max_size=3),
        "const": VALUES,
        "required": st.lists(WORDS, max_size=2, unique=True),
        "pattern": st.just("^a"),
        "properties": st.dictionaries(WORDS, inner, max_size=2),
        "patternProperties": st.dictionaries(st.just("^x-"), inner),
        "anyOf": st.lists(inner, min_size=1, max_size=2),
        **dict.fromkeys(["items", "additionalProperties", "not"], inner),
        **dict.fromkeys(
            ["minimum", "maximum", "exclusiveMinimum", "minLength", "minItems", "maxLength"], st.integers(0, 1)
        ),
    }
    pairs = st.one_of([st.tuples(st.just(key), values) for key, values in keywords.items()])
    return st.lists(pairs, min_size=1, max_size=2).map(dict)


@settings(max_examples=300)
@given(st.recursive(st.booleans(), schemas_of, max_leaves=4), st.lists(VALUES, min_size=5, max_size=5))
@example({"enum": [1]}, [True])
@example({"const": [1]}, [[True]])
@example({"type": "integer"}, [True, 0.5])
def test_it_never_says_yes_where_jsonschema_says_no(schema, values):
    validator = Draft202012Validator(schema)
    assert all(validator.is_valid(value) for value in values if surely_valid(schema, value))


def test_it_says_yes_to_the_usual():
    schema = {
        "type": "object",
        "properties": {"n": {"anyOf": [{"type": "integer", "minimum": 1}, {"type": "null"}]}},
        "required": ["n"],
        "additionalProperties": False,
    }
    assert [surely_valid(schema, value) for value in ({"n": 1}, {"n": None}, {"n": 0}, {}, {"n": 1, "m": 1})] == [
        True,
        True,
        False,
        False,
        False,
    ]
