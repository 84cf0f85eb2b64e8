"""An extractive summariser: picks the sentences that best cover a text's recurring terms."""

import math
import re
from collections import Counter

from mas_runtime import tool

MAX_LENGTH = 1_000_000
MAX_SENTENCES = 50
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\u0e00-\u0e7f"
_TERM = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|((?:(?![{_UNSPACED}])[\w\u0900-\u0963]){{2,}})")
_BLOCK = re.compile(r"\n[ \t]*\n|\n(?=[ \t]*(?:[-*•#|]|\d{1,3}[.)] ))")
_END = re.compile(r"""[.!?…।؟]["'”’)\]]{0,3}(?:\[\d{1,3}\]){0,5} |[。！？][」』”）]?""")
_ABBREVIATION = re.compile(r"\b(?:[A-Z]|Mrs?|Ms|Dr|Prof|St|Mt|Gen|Sen|Gov|Figs?|vs|e\.g|i\.e|cf)\. $|^\d+\. $")
_SUFFIX = re.compile(r"(?<=\w{3})(ing|ed|es|e|s)$")
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """about after all also an and any are as at be because been before but by can could did do does each for from
        had has have he her him his how if in into is it its just may me more most my no not of on one only or other our
        out over said she so some such than that the their them then there these they this those to too up us very was
        we were what when where which while who will with would you your""",
    )
)


@tool(effect="read")
def summarize_text(text: str, max_sentences: int = 5) -> str:
    """Shorten a long text to its most telling sentences, word for word and in their order.

    Args:
        text: The text itself, not a URL.
        max_sentences: How many sentences to keep, from 1 to 50.
    """
    if not 1 <= max_sentences <= MAX_SENTENCES:
        raise ValueError(f"max_sentences must be from 1 to {MAX_SENTENCES}")
    if len(text) > MAX_LENGTH:
        raise ValueError(f"the text is longer than {MAX_LENGTH:,} characters; summarise it in parts")
    sentences = list(dict.fromkeys(_sentences(text)))
    if not sentences:
        raise ValueError("the text is empty; give the text to summarise")
    return "\n".join(sentences[at] for at in sorted(_select_sentences(sentences, int(max_sentences))))


def _sentences(text: str) -> list[str]:
    sentences = []
    for block in _BLOCK.split(text.replace("\r\n", "\n")):
        # Lines with no full stop among them are a list or a log, not a wrapped paragraph.
        for line in [block] if _END.search(block.replace("\n", " ") + " ") else block.splitlines():
            line, start = " ".join(line.split()), 0
            for end in _END.finditer(line):
                continues = end[0].endswith(" ") and line[end.end() : end.end() + 1].islower()
                if not continues and not _ABBREVIATION.search(line[max(start, end.end() - 8) : end.end()]):
                    sentences.append(line[start : end.end()].strip())
                    start = end.end()
            sentences.append(line[start:])
    return [sentence for sentence in sentences if sentence]


def _select_sentences(sentences: list[str], count: int) -> list[int]:
    terms = [_terms(sentence) for sentence in sentences]
    sentence_counts = Counter(term for each in terms for term in each)
    # A term counts if it recurs, and less if it is everywhere: that is a function word, in any language.
    weight = {term: math.log(n + 0.1) * math.log(1 + len(terms) / n) for term, n in sentence_counts.items()}

    def score(at: int) -> float:
        earliness = 1 + 1 / (1 + at)
        return earliness * math.fsum(weight[term] for term in terms[at]) / math.sqrt(max(len(terms[at]), 8))

    left, chosen = list(range(len(sentences))), list[int]()
    while left and len(chosen) < count:
        chosen.append(best := max(left, key=score))
        left.remove(best)
        for term in terms[best]:
            weight[term] /= 2  # So that the next sentence says something else.
    return chosen


def _terms(sentence: str) -> set[str]:
    """A sentence's terms: stemmed words, or pairs of characters in scripts that have no spaces."""
    words = (pair or word for pair, word in _TERM.findall(sentence.casefold()))
    return {_SUFFIX.sub("", word)[:6] for word in words if word not in _STOP_WORDS}
