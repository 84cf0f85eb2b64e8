"""Rule-based metrics of an answer. Every score is from 0 to 1, and higher is better."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal

from mas_runtime.compiler.proximity import BUNDLED_TOOL_ALIASES
from mas_runtime.core.messages import Json
from mas_runtime.core.tools import normalize_name

TEXT_METRICS = ("citation_coverage", "length_score", "structure_score", "has_sources_section")

# Thai, Burmese, Khmer, Chinese and Japanese put no space between words, and Korean none before a particle.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# Accents and vowel signs are part of a word, but not of `\w`.
_MARKS = "\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0981-\u0df3"
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[{_MARKS}])"
_IS_LETTER = re.compile(_LETTER)
_CURRENCY = "[$¢-¥\u20a0-\u20bf]"
_NUMBER = re.compile(
    rf"(?P<sign>(?<!{_LETTER})(?<![)%.-])-{_CURRENCY}?)?"
    r"(?P<digits>(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:[.,/:^]\d+)*|(?<![\w.])\.\d+)"
)
_PLAIN_NUMBER = re.compile(r"(0|[1-9]\d*|[1-9]\d{0,2}(,\d{3})+)?(\.\d+)?")
_SAME_CHARACTERS = str.maketrans("’‘“”−‐‑–⁄٫٬", "''\"\"----/.,", "\u200b\u200e\u200f\u00ad")
_SPACED_THOUSANDS = re.compile(r"(?<![\w.,])[1-9]\d{0,2}(?:[ '’]\d{3})+(?!\d)")
# Digits with a space between may be two numbers, but not after a currency, or where the second would start with 0.
_SURELY_ONE_NUMBER = re.compile(rf"(?<={_CURRENCY})|\d+(?:'|(?: \d+)* 0)")
_MINUS = re.compile(rf"(?<![\d)%] )\b(?:minus|negative) (?={_CURRENCY}?\d)")
_POWERS = {"hundred": 2, "thousand": 3, "lakh": 5, "million": 6, "crore": 7, "billion": 9, "bn": 9, "trillion": 12}
_POWERS |= {"千": 3, "万": 4, "萬": 4, "亿": 8, "億": 8}
_MONEY_POWERS = {"k": 3, "m": 6, "mm": 6, "mn": 6, "b": 9}
_SCALE = rf"(?:{'|'.join(_POWERS)})(?![a-z克米瓦])"  # 千克 is a kilogram.
_AMOUNT = re.compile(
    rf"{_NUMBER.pattern}(?P<scale>(?:[ -]?{_SCALE}){{1,3}}|(?P<short>{'|'.join(_MONEY_POWERS)})(?!{_LETTER}))?"
)
_ENDS_IN_A_UNIT = re.compile(r"\d ?°?[^\W\d_]{1,12}$")
# A number directly after a LaTeX command or a currency code is still a number, unlike the 2 of CO2.
_AMOUNT_PREFIX = re.compile(r"\\[a-z]+(?=[-\d])|\b(?:usd|eur|gbp|chf|jpy|cny|inr|cad|aud|rs)(?=\d)")
_URL = re.compile(r"https?://[^\s<>\]]+")
_CITATION = re.compile(r"\[(\d{1,4}(?:, *\d{1,4})*)\]")
_SOURCES_HEADING = re.compile(r"^[#*_ \t]*(?:sources?|references?|citations?)[*_ \t]*(?::|$)", re.I | re.M)
_LAYOUT = re.compile(r"^ *(?:#{1,6} |[-*+•] |\d{1,3}[.)] |\||```)", re.M)
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\s{_UNSPACED}]+")
_LONG_TRUTH = 100
_ENOUGH_WORDS, _TOO_MANY_WORDS, _LONG_PARAGRAPH = 20, 400, 120


def is_right(answer: str, truths: Sequence[str], match: str = "word", sources: Sequence[Json] = ()) -> bool:
    """Whether the answer matches any ground truth under the rule `match`: `word`, `exact` or `last_number`."""
    if match == "last_number":
        return (found := last_number(answer)) is not None and found in map(last_number, truths)
    normalized = _normalize(_strip_citations(answer, sources))
    amounts = _normalize_amounts(normalized)
    for truth in map(_normalize, truths):
        text, truth = (amounts, _normalize_amounts(truth)) if re.search(r"\d", truth) else (normalized, truth)
        if (
            _equals(_strip_markup(text), _strip_markup(truth))
            if match == "exact"
            else _contains(text, _strip_full_stop(truth))
        ):
            return True
    return False


def holds_text(answer: str, text: str) -> bool:
    """Whether the text is anywhere in the answer, ignoring case, spacing and Unicode forms."""
    return _normalize(text) in _normalize(answer)


def last_number(text: str) -> Decimal | None:
    """Returns the last number in the text.

    One in a citation, a URL, `CO2` or `cm^2` counts only if there is no other.
    """
    whole = _normalize_amounts(_normalize(_SPACED_THOUSANDS.sub(_digits_only, text)))
    prose = _URL.sub(" ", _CITATION.sub(" ", _AMOUNT_PREFIX.sub(" ", whole)))
    apart = [
        each for each in _NUMBER.finditer(prose) if not _follows_a_letter(each) and _previous_character(each) != "^"
    ]
    numbers = apart or list(_NUMBER.finditer(prose)) or list(_NUMBER.finditer(whole))
    return _value(numbers[-1]) if numbers else None


def text_scores(answer: str, sources: Sequence[Json]) -> dict[str, float]:
    """Scores an answer's citations, length and structure. `citation_coverage` is left out if there are no sources."""
    scores = {"citation_coverage": _citation_coverage(answer, sources)} if sources else {}
    words = len(_WORD.findall(answer))
    scores["length_score"] = min(1, words / _ENOUGH_WORDS, _TOO_MANY_WORDS / max(words, 1))
    scores["structure_score"] = _structure(answer) if words else 0
    scores["has_sources_section"] = bool(_SOURCES_HEADING.search(answer))
    return {name: round(float(score), 3) for name, score in scores.items()}


def tools_score(expected: Collection[str], used: Collection[str]) -> float:
    """The share of the expected tools that the run used."""

    def names(tools: Collection[str]) -> set[str]:
        return {normalize_name(BUNDLED_TOOL_ALIASES.get(name, name)) for name in tools}

    return round(len(names(expected) & names(used)) / len(names(expected)), 3)


def _normalize(text: str) -> str:
    """Normalises case, spacing, Unicode forms and digits for comparison."""
    # NFKC would run the digits of 2⁵ or 1½ together.
    apart = re.sub(r"(?<=\d)(?=[²³¹⁰⁴-⁹¼-¾⅐-⅞])", "^", text)
    grouped = re.sub(r"(?<=\d)(?:[\u00a0\u2009\u202f]|\{,\})(?=\d{3}(?!\d))", ",", apart)
    plain = unicodedata.normalize("NFKC", grouped.replace("İ", "I")).casefold().translate(_SAME_CHARACTERS)
    return " ".join(re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), plain).split())


def _normalize_amounts(text: str) -> str:
    """Rewrites each amount in one form: `$-5,000`, `minus $5k` and `-$ 5 thousand` all become `-$5000`."""
    text = re.sub(rf"(?<={_CURRENCY}) (?=-?\d)|(?<=\d) (?=[%°])|\\(?=[$%])", "", text)
    text = _MINUS.sub("-", re.sub(rf"({_CURRENCY})-(?=\.?\d)", r"-\1", text))
    text = _SPACED_THOUSANDS.sub(
        lambda found: _digits_only(found) if _SURELY_ONE_NUMBER.match(found.string, *found.span()) else found[0], text
    )
    return _AMOUNT.sub(_plain_amount, text)


def _digits_only(found: re.Match[str]) -> str:
    return re.sub(r"\D", "", found[0])


def _plain_amount(found: re.Match[str]) -> str:
    if not _PLAIN_NUMBER.fullmatch(found["digits"]):
        return found[0]
    sign, scale = found["sign"] or "", found["scale"] or ""
    power = sum(_POWERS[word] for word in re.findall(_SCALE, scale))
    if found["short"] and re.search(_CURRENCY, _previous_character(found) + sign):
        power = _MONEY_POWERS[scale]
    number = Decimal(f"{found['digits'].replace(',', '')}e{power}")
    return f"{sign}{number:f}{'' if power else scale}"  # With no currency, 5m may be five metres.


def _strip_citations(answer: str, sources: Sequence[Json]) -> str:
    """Removes citation markers such as `[1]` that name one of the run's sources, so they are not taken for answers."""
    known = {source.get("n", at) for at, source in enumerate(sources, 1)}
    return _CITATION.sub(lambda found: " " if known.issuperset(map(int, found[1].split(","))) else found[0], answer)


def _strip_markup(text: str) -> str:
    return text.lstrip("*_`\"' ").rstrip("*_`\"'.!。 ") or text


def _strip_full_stop(truth: str) -> str:
    """Removes a ground truth's final full stop, which people type out of habit."""
    return truth[:-1] if truth.endswith((".", "。")) and truth[-2:-1].isalnum() else truth


def _equals(answer: str, truth: str) -> bool:
    if _NUMBER.fullmatch(answer) and _NUMBER.fullmatch(truth):
        return _contains(answer, truth)
    return bool(re.fullmatch(_truth_pattern(truth), answer))


def _contains(answer: str, truth: str) -> bool:
    """Whether the answer contains the ground truth as a whole word or number."""
    number = _NUMBER.fullmatch(truth)
    if number and (wanted := _value(number)) is not None:
        decimals = len(truth.partition(".")[2])
        return any(
            _value(each) == wanted and len(each[0].partition(".")[2]) >= decimals
            for each in _standalone_numbers(answer)
        )
    before = rf"(?<!{_LETTER})" if _IS_LETTER.match(truth) else ""
    after = rf"(?!{_LETTER})" if _IS_LETTER.match(truth[-1:]) else ""
    after += rf"(?!/{_LETTER}{{1,4}}(?!{_LETTER})|\^)" if _ENDS_IN_A_UNIT.search(truth) else ""  # 5 km is not 5 km/h.
    # The plain search takes linear time, which the pattern does not on a long text that nearly matches.
    if not truth or (len(truth) > _LONG_TRUTH and truth not in answer):
        return False
    # A match may not begin or end inside a number, whose sign is part of it.
    spans = dict(each.span() for each in _NUMBER.finditer(answer))
    inside = {at for start, end in spans.items() for at in range(start + 1, end)}
    signed = truth.startswith("-") and _NUMBER.match(truth)  # The dash of 2-3% is no sign.
    return any(
        inside.isdisjoint(found.span()) and (found.start() in spans or not signed)
        for found in re.finditer(before + _truth_pattern(truth) + after, answer)
    )


def _truth_pattern(truth: str) -> str:
    """Returns a regex for the ground truth that lets a number have trailing zeros, and a space before its unit."""
    if len(truth) > _LONG_TRUTH:
        return re.escape(truth)
    parts, end = [], 0
    for found in _NUMBER.finditer(truth):
        if _value(found) is None:  # The port of an address, or the seconds of a time.
            more = r"(?::\d+)?" if "." in found[0] else "(?::00)?"
        else:
            more = "0*" if "." in found[0] else r"(?:\.0+)?"
        parts += [re.escape(truth[end : found.end()]), more]
        end = found.end()
        if not _follows_a_letter(found) and (gap := re.match(r" ?(?=[^\W\d_])", truth[end : end + 2])):
            parts.append(" ?")
            end += gap.end()
    return "".join(parts) + re.escape(truth[end:])


def _standalone_numbers(text: str) -> Iterator[re.Match[str]]:
    """Yields the numbers that stand alone.

    Those in `2,3,5` do; those inside `1.2.3`, `3/4`, `10:30` or `b12` do not.
    """
    text = re.sub(
        r"(?<!\d)\d+(?:,\d+){2,}",
        lambda run: run[0] if _PLAIN_NUMBER.fullmatch(run[0]) else run[0].replace(",", ", "),
        text,
    )
    for found in _NUMBER.finditer(text):
        if not _follows_a_letter(found) and not _IS_LETTER.match(text, found.end()):
            yield found


def _previous_character(found: re.Match[str]) -> str:
    return found.string[max(found.start() - 1, 0) : found.start()]


def _follows_a_letter(found: re.Match[str]) -> bool:
    return bool(_IS_LETTER.match(_previous_character(found)))


def _value(found: re.Match[str]) -> Decimal | None:
    if not _PLAIN_NUMBER.fullmatch(found["digits"]):
        return None
    return Decimal(("-" if found["sign"] else "") + found["digits"].replace(",", ""))


def _citation_coverage(answer: str, sources: Sequence[Json]) -> float:
    """The share of the sources that the answer cites, by number or by URL."""
    numbers = {int(number) for group in _CITATION.findall(answer) for number in group.split(",")}
    urls = {_trim_url(found) for found in _URL.findall(answer)}
    cited = [
        source.get("n", at) in numbers or _trim_url(str(source.get("url") or "")) in urls
        for at, source in enumerate(sources, 1)
    ]
    return sum(cited) / len(cited)


def _trim_url(url: str) -> str:
    return url.rstrip(".,;:!?)*_\"'/")


def _structure(answer: str) -> float:
    """Scores layout: half for paragraphs of a readable length, half for headings, lists or tables in a long text."""
    lines = [len(_WORD.findall(line)) for line in answer.splitlines()]
    readable = sum(words for words in lines if words <= _LONG_PARAGRAPH) / sum(lines)
    return (readable + (sum(lines) <= _LONG_PARAGRAPH or bool(_LAYOUT.search(answer)))) / 2
