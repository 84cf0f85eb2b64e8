"""What is written of an event is what a resume reads, whichever encoder took it."""

import json

from hypothesis import example, given
from hypothesis import strategies as st

from mas_runtime.core.event_json import as_line, as_text
from mas_runtime.core.secrets import Secrets

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8)


@given(VALUES)
@example([2**64, -(2**63) - 1, 1e16, -0.0, 1.0])
@example("half \ud83d, and line ends \u2028\u2029\x85\x1c")
@example(json.loads("[" * 300 + "]" * 300))
def test_a_value_is_read_back_as_it_was(value):
    [line] = as_line({"value": value}).decode().splitlines()
    assert repr(json.loads(line)["value"]) == repr(value)


@given(st.text(), st.sampled_from([0, 2**64]))
@example("".join(map(chr, range(0x100))) + "\u2028\U0001f511", 0)
@example("\udce9", 0)
def test_a_secret_is_found_in_the_text(middle, number):
    secret = f"head{middle}tail"
    assert Secrets([{"A_KEY": secret}]).occur_in_json(as_text({"query": f"use {secret}.", "n": number}))
