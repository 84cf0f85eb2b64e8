"""Parses lists, verdicts, scores and final answers out of a model's prose."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from mas_runtime.core.nesting import nests_too_deep

_ENTRY = re.compile(
    r"([ \t]*)(?:[-*•+] +|(?:#+ |\*\*)?(?:step )?(\d{1,3})(?:[.)](?:\*\*)? +|:(?:\*\*)? +))(\S.*)", re.I
)
_FINAL = re.compile(r"(?:\*\*)?(?:\b(?:the|my) )?final answer(?: is)?(?:\*\*)? ?:(?:\*\*)?", re.I)
_LABELS = ("verdict", "(?:route|choice|status|decision|category|answer|method)")
_NEGATION = re.compile(r"\b(?:not|no|never|cannot|neither|nor|if|whether)\b|n['’]t\b", re.I)
_NUMBER = r"(-?\d{1,6}(?:[.,]\d{1,6})?)(?: ?(%)| ?(?:/|out of) ?(\d{1,6}))?"
_TEXT_KEYS = ("task", "question", "step", "description", "subtask", "text")
_MAX_ARRAYS_TRIED = 50


class ParseError(Exception):
    """A reply could not be parsed. The message tells the model what to write instead."""


def json_list(text: str) -> list[Any] | None:
    """The first JSON array of texts or objects that starts a line or follows a colon."""
    for start in list(re.finditer(r"(?:^|:|```(?:json)?)[ \t]*(?=\[\s*[\"{])", text, re.M))[:_MAX_ARRAYS_TRIED]:
        try:
            value, end = json.JSONDecoder(strict=False).raw_decode(text, start.end())
        except (ValueError, RecursionError):
            continue
        if not text[end:].partition("\n")[0].strip(" \t\r`},") and not nests_too_deep(value):
            return list(value)
    return None


def list_entries(text: str) -> tuple[list[str], str]:
    """A list's outermost entries, each with what is indented under it, and the text around the list."""
    entries: list[str] = []
    around: list[str] = []
    kind: tuple[int, bool] | None = None
    for line in text.splitlines():
        found = _ENTRY.match(line)
        shape = (len(found[1]), bool(found[2])) if found else None
        kind = kind or shape
        if found and shape and kind and shape[1] == kind[1] and shape[0] <= kind[0] + 1:
            entries.append(found[3].strip())
        elif entries and line.strip() and (found or line[0] in " \t"):
            entries[-1] += "\n" + line.rstrip()
        else:
            around.append(line)
    return entries, "\n".join(around).strip()


def parse_list(text: str, most: int) -> list[str]:
    """The entries of a numbered, bulleted or JSON list, of which there may be at `most` so many."""
    entries = list_entries(text)[0] or [_as_text(entry) for entry in json_list(text) or ()]
    if not entries:
        raise ParseError('Write a numbered list, one entry on each line, starting with "1. ".')
    if len(entries) > most:
        raise ParseError(f"The list has {len(entries)} entries. Write it with at most {most}.")
    return entries


def _as_text(entry: object) -> str:
    if isinstance(entry, dict):
        entry = next((entry[key] for key in _TEXT_KEYS if isinstance(entry.get(key), str)), entry)
    return entry if isinstance(entry, str) else json.dumps(entry, ensure_ascii=False)


def parse_choice(text: str, options: Sequence[str]) -> str:
    """The option after a label such as `Verdict:`, else the one that opens the reply, else the only one named."""
    longest_first = sorted(options, key=len, reverse=True)
    either = "|".join(re.sub(r"\\?[-_]", "[-_ ]", re.escape(option)) for option in longest_first)
    one = rf"(?<![^\W_])({either})(?![^\W_])(?![\W_]{{0,4}}(?:\bor\b|/|\|)[\W_]{{0,4}}(?:{either}))"
    by_key = {_key(option): option for option in options}
    labelled = [rf"\b{label}\b[\W_]{{0,6}}(?:is\b[\W_]{{1,6}})?{one}" for label in _LABELS]
    for pattern in (*labelled, rf"\A[\W_]{{0,8}}{one}(?=[*_`'\"]*(?:[ \t]*(?:[.,:;!(\n\r–—-]|\Z)))"):
        if found := re.findall(pattern, text, re.I):
            return by_key[_key(found[-1])]
    named = {_key(name) for name in re.findall(rf"(?<![^\W_])(?:{either})(?![^\W_])", text, re.I)}
    if len(named) == 1 and (mention := re.search(one, text, re.I)):
        clause = re.split(r"[.;:\n]", text[: mention.start()])[-1]
        if not _NEGATION.search(clause):
            return by_key[named.pop()]
    raise ParseError(f"Reply with exactly one of these words: {', '.join(options)}.")


def _key(name: str) -> str:
    return re.sub(r"[-_ ]", "_", name.casefold().replace("ı", "i").replace("i̇", "i"))


def parse_score(text: str) -> float:
    """A score from 0 to 10. Percentages and fractions such as 4/5 are scaled to that."""
    labelled = list(re.finditer(rf"\b(?:score|rating)\b[\W_]{{0,6}}?(?:(?:is|of) )?{_NUMBER}", text, re.I))
    shares = [found for found in re.finditer(_NUMBER, text) if found[3] == "10"]
    alone = re.match(rf"[\s*`\"']*{_NUMBER}[*`\"'.]*[ \t\r]*(?:\n|\Z)", text)
    if found := next(reversed(labelled or shares), alone):
        scale = 100 if found[2] else float(found[3] or 10)
        if scale and 0 <= (score := float(found[1].replace(",", ".")) * 10 / scale) <= 10:
            return round(score, 4)
    raise ParseError('Reply with "Score:" and one number from 0 to 10.')


def split_final(text: str) -> tuple[str, str | None]:
    """Splits a reply at its last `Final Answer:` into the reasoning and the answer, which is None if there is none."""
    marks = list(_FINAL.finditer(text))
    if not marks or not (answer := text[marks[-1].end() :].strip()):
        return text.strip(), None
    if marks[-1][0].count("**") == 1:
        answer = answer.replace("**", "", 1).strip()
    return text[: marks[-1].start()].rstrip("# ").strip(), answer


def mentions(text: str, keywords: Sequence[str]) -> bool:
    """Whether the text has one of the keywords as a whole word, in any case. Scripts without spaces match anywhere."""
    folded = " ".join(text.casefold().split())
    letter = r"[^\W\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\ud7ff]"
    words = (re.escape(" ".join(keyword.casefold().split())) for keyword in keywords)
    edge = rf"(?:(?<!{letter})|(?!{letter}))"
    return any(re.search(f"{edge}{word}{edge}", folded) for word in words if word)
