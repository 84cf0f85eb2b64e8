import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mas_runtime.patterns.parsing import ParseError, mentions, parse_choice, parse_list, parse_score, split_final

VERDICTS = ("TRUE", "FALSE", "UNCERTAIN")


def or_none(read, *arguments):
    with contextlib.suppress(ParseError):
        return read(*arguments)


@pytest.mark.parametrize(
    "text, entries",
    [
        ("Here is the plan:\n1. a\n2) b\nGood luck!", ["a", "b"]),
        ("- a\r\n- b\r\n", ["a", "b"]),
        ("**Step 1:** a\n### Step 2: b", ["a", "b"]),
        ("1. a\n   - x\n2. b\n- y", ["a\n   - x", "b\n- y"]),
        ('```json\n[\n  "a",\n  "b"\n]\n```', ["a", "b"]),
        ('{"subtasks": [{"id": 1, "question": "a"}, {"id": 2, "question": "b"}]}', ["a", "b"]),
        ('1. Sort this: ["a", "b"]', ['Sort this: ["a", "b"]']),
        ("1.5 million people live there.", None),
        ("[]", None),
    ],
)
def test_lists(text, entries):
    assert or_none(parse_list, text, 5) == entries


@pytest.mark.parametrize(
    "text, verdict",
    [
        ("true", "TRUE"),
        ("False. It is true that...", "FALSE"),
        ("It sounds true at first.\n**Verdict:** FALSE", "FALSE"),
        ('{"verdict": "uncertain", "why": "neither true nor false"}', "UNCERTAIN"),
        ("Verdict: FALSE\nA kinder answer: true enough.", "FALSE"),
        ("The claim is true.", "TRUE"),
        ("The claim is not true.", None),
        ("It isn't true", None),
        ("That is untrue.", None),
        ("Verdict: TRUE or FALSE", None),
        ("True stories can be false.", None),
        ("", None),
    ],
)
def test_verdicts(text, verdict):
    assert or_none(parse_choice, text, VERDICTS) == verdict


@pytest.mark.parametrize(
    "text, score",
    [
        ("7", 7),
        ("Step 2 is fine. **Score:** 8.5", 8.5),
        ("Score: 4/5", 8),
        ("I give step 2 a 6 out of 10.", 6),
        ('{"score": 0}', 0),
        ("Score: 85%", 8.5),
        ("Score: 7,5", 7.5),
        ("Score: 42", None),
        ("Score: -3", None),
        ("Score: 3/0", None),
        ("3 apples are left.", None),
    ],
)
def test_scores(text, score):
    assert or_none(parse_score, text) == score


@pytest.mark.parametrize(
    "text, parts",
    [
        ("a\nFinal Answer: b\nc", ("a", "b\nc")),
        ("a\n**Final Answer: b**", ("a", "b")),
        ("a\n### Final answer:\n**b**", ("a", "**b**")),
        ("a. The final answer is: b", ("a.", "b")),
        ("a\nFinal Answer:", ("a\nFinal Answer:", None)),
    ],
)
def test_final_answers(text, parts):
    assert split_final(text) == parts


@pytest.mark.parametrize(
    "text, found",
    [("C++ help", True), ("credit\ncard?", True), ("discredit card", False), ("ÉTÉ", True), ("société", False)],
)
def test_keywords(text, found):
    assert mentions(text, ["c++", "Credit Card", "été"]) is found


@given(
    st.lists(
        st.sampled_from(
            [
                "Verdict",
                "Score",
                ": ",
                "true",
                "falſe",
                "uncertaİn",
                "1",
                "٣",
                "/",
                "%",
                ".",
                "\n",
                "- ",
                '["',
                '"]',
                "{",
                "*",
            ]
        ),
        max_size=8,
    ).map("".join)
)
def test_any_text_is_read_or_refused(text):
    assert or_none(parse_choice, text, VERDICTS) in (*VERDICTS, None)
    assert 0 <= (or_none(parse_score, text) or 0) <= 10
    assert all(isinstance(entry, str) for entry in or_none(parse_list, text, 5) or ())
