import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mas_runtime.evals.metrics import is_right, text_scores, tools_score
from mas_runtime.evals.statistics import difference, proportion

SOURCES = [{"title": "A", "url": "https://a.example/x"}, {"title": "B", "url": "https://b.example/"}]


@pytest.mark.parametrize(
    ("truth", "right", "wrong"),
    [
        ("18", ["18", "It is 18.", "$18", "**18**", "18.00", "(18)", "10-18", "- 18", "18%", "是18个", "3,7,18", "١٨", "१८", "１８", "10–18"], ["180", "118", "18.5", "0.18", "2,018", "18,000", "-18", "b18", "18/4", "1.18.2", "18:30", "18²", ""]),
        ("70000", ["$70,000.", "70\u202f000", "70{,}000"], ["170,000", "70,000,000", "70.000"]),
        ("1,000", ["1000", "1,000"], ["1", "1,0000"]),
        ("-5", ["it is -5", "−5 degrees", "-$5", "–5", "答案是-5", "_-5_"], ["5", "10-5", "-50"]),
        ("3.10", ["Python 3.10."], ["3.1", "3.101", "3.10.2"]),
        ("0.5", [".5", "0.50"], ["5", "10.5"]),
        ("0", ["It is 0.", "0.0"], ["10", "0.5", "1.0", "1,000"]),
        ("3.50", ["$3.50."], ["3.55", "13.50"]),
        ("1/2", ["½"], ["1/20"]),
        ("Paris.", ["Paris is it"], ["Parisian."]),
        ("İzmir", ["izmir", "İZMİR"], ["İzmirli"]),
        ("Москва", ["Это МОСКВА."], ["Москвариум"]),
        ("கல", ["கல."], ["கலை"]),
        ("007", ["agent 007"], ["7", "1007"]),
        ("Paris", ["paris!", "_Paris_", "Paris's"], ["Parisian", "comParison"]),
        ("New York", ["new\nyork"], ["New Yorker"]),
        ("C++", ["in C++.", "C++17"], ["C", "ObjC++"]),
        ("a.c", ["a.c"], ["abc"]),
        ("café", ["CAFE\u0301"], ["cafe", "cafés"]),
        ("don't", ["Don’t"], ["dont"]),
        ("北京", ["首都是北京。"], ["南京"]),
        ("5 km", ["5 km away"], ["2.5 km", "15 km"]),
        ("3/4", ["about 3/4."], ["13/4", "3/45"]),
        ("$5", ["It is $5.", "$5.00", "$ 5", "US$5", "$5, or so", "$5/month", "$3-$5", "- $5", "\\$5", "$5,000 less $5"], ["$5,000", "$5.50", "$5.05", "$5 000", "$5'000", "-$5", "$-5", "minus $5", "$5k", "$5 million", "$5bn", "$5/8", "€5", "5"]),
        ("$5,000", ["$5000", "$5,000.00", "$5k", "$5 thousand"], ["$5,000,000", "$5", "-$5,000", "$5,000.50"]),
        ("-€5", ["€-5", "−€5", "minus €5"], ["€5", "-€50"]),
        ("3.5%", ["3.5 %", "3.50%", "+3.5%", "2-3.5%", "2%-3.5%"], ["-3.5%", "−3.5%", "negative 3.5%", "13.5%", "3.5", "3.55%"]),
        ("-3.5%", ["(−3.5%)", "minus 3.5%"], ["3.5%", "2-3.5%", "9 minus 3.5%"]),
        ("5 km", ["5km", "5.0 km"], ["-5 km", "1,005 km", "1/5 km", ".5 km", "5 km/h", "5 km²", "5 km^2", "5 kg", "5 million km"]),
        ("20°C", ["20 °C"], ["-20°C", "20°F"]),
        ("USD 5", ["usd 5."], ["USD 5,000", "USD 5 million"]),
        ("5", ["5 millionaires", "5千克"], ["5 million", "$5 billion", "5万", "minus 5", "-¥5"]),
        ("2.5 million", ["2,500,000", "$2.5M"], ["2.5", "2.5 billion", "-2.5 million"]),
        ("10.0.0.1", ["10.0.0.1:80"], ["10.0.0.12"]),
        ("5 apples", ["5 apples/pears"], ["5 apples/day"]),
        ("million", ["5 million"], ["5"]),
        ("10:30", ["at 10:30:00"], ["10:30:45"]),
    ],
)  # fmt: skip
def test_a_right_answer_holds_the_truth_as_a_whole_word(truth, right, wrong):
    assert [answer for answer in right + wrong if is_right(answer, [truth])] == right


def test_the_stricter_matches():
    assert is_right("9 eggs at $2 make $18.00 [1].", ["18"], "last_number")
    assert is_right("[18]", ["18"], "last_number")
    assert not is_right("18 eggs, so 36.", ["18"], "last_number") and not is_right("None.", ["18"], "last_number")
    assert is_right("**Yes.**", ["yes"], "exact") and not is_right("Yes and no.", ["yes"], "exact")
    assert is_right("70,000.", ["70000"], "exact") and not is_right("70,000 or so", ["70000"], "exact")
    assert not is_right("", ["..."], "exact")


def test_the_stricter_matches_read_signs_and_amounts_too():
    for match in ("exact", "last_number"):
        answers = ["$5.00", "$ 5", "$-5", "-$5", "$5,000", "$5k", "$5 million"]
        assert [answer for answer in answers if is_right(answer, ["$5"], match)] == answers[:2]


@pytest.mark.parametrize(
    "answer", ["18 m²", "18 cm^2", "18 g of CO₂", "USD18", "18.\nSee https://a.example/2024", "36 / 2\n18", "是18"]
)
def test_a_unit_or_an_address_is_not_the_last_number(answer):
    assert is_right(answer, ["18"], "last_number")


def test_a_number_in_groups_is_one_number():
    assert is_right("It is 1 500.", ["1500"], "last_number") and not is_right("It is 500.", ["1'500"], "last_number")


def test_a_citation_is_not_an_answer():
    assert not is_right("There are 7 [2].", ["2"], sources=SOURCES) and is_right("The list is [2].", ["2"])
    assert is_right("7 [1, 2].", ["7"], "exact", SOURCES)


@given(st.text(), st.text(st.sampled_from("0123456789.,-$ aé北²/:[]"), min_size=1).filter(str.strip))
def test_any_text_can_be_scored(answer, truth):
    assert is_right(truth, [truth]) and is_right(truth, [truth], "exact")
    assert is_right(answer, [truth], "last_number") in (True, False)
    assert all(0 <= score <= 1 for score in text_scores(answer + truth, SOURCES).values())


@pytest.mark.parametrize(
    ("answer", "coverage"),
    [("So [1], and [2].", 1), ("So [1, 2].", 1), ("See (https://b.example).", 0.5), ("[3] https://a.example/xy", 0)],
)
def test_citation_coverage_is_the_share_of_sources_cited(answer, coverage):
    assert text_scores(answer, SOURCES)["citation_coverage"] == coverage


def test_length_and_structure():
    wall, listed = "word " * 800, "## Answer\n" + "- five words on each line\n" * 30 + "**Sources:**\n"
    assert text_scores(wall, []) == {"length_score": 0.5, "structure_score": 0, "has_sources_section": 0}
    assert text_scores(listed, []) == {"length_score": 1, "structure_score": 1, "has_sources_section": 1}
    assert text_scores("Sources say no.", []) == {"length_score": 0.15, "structure_score": 1, "has_sources_section": 0}
    assert set(text_scores(" ", SOURCES).values()) == {0}


def test_tools_count_under_any_of_their_names():
    assert tools_score(["calc", "web-search", "note", "other"], ["calculator", "web_search", "extra"]) == 0.5


def test_wilsons_interval():
    assert proportion([1] * 8 + [0] * 2) == pytest.approx((0.8, 0.4902, 0.9433), abs=1e-4)
    assert proportion([0] * 20) == pytest.approx((0, 0, 0.1611), abs=1e-4)


def test_a_few_wins_prove_nothing():
    assert difference([1] * 3, [0] * 3).low < 0 < difference([1] * 10, [0] * 10).low
    assert difference([1] * 50, [1] * 50).high > 0


@pytest.mark.parametrize("repeats", [1, 10])
@pytest.mark.parametrize("spread", [0.01, 1])
def test_intervals_hold_the_truth_when_repeats_of_an_item_agree(repeats, spread):
    chance, held = random.Random(1), [0, 0]

    def shares(mean):
        ease = [chance.betavariate(mean * spread, (1 - mean) * spread) for _ in range(25)]
        return [sum(chance.random() < each for _ in range(repeats)) / repeats for each in ease]

    for _ in range(1000):
        mean = chance.uniform(0.25, 0.95)  # A count is whole, so coverage swings about 95% as the truth moves.
        ours, base = shares(mean), shares(mean - 0.2)
        for at, (estimate, truth) in enumerate([(proportion(ours), mean), (difference(ours, base), 0.2)]):
            held[at] += estimate.low <= truth <= estimate.high
    assert min(held) >= 930


@pytest.mark.parametrize("answer", [r"9 \times 2 \approx18", "3 boxes cost USD18", "3 boxes: Rs18, with no CO2"])
def test_the_last_number_may_touch_a_command_or_a_currency(answer):
    assert is_right(answer, ["18"], "last_number")
