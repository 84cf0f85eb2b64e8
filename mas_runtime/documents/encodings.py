"""Guesses the encoding of text that is not Unicode.

charset-normalizer tells scripts apart well, but takes short French or Spanish text for Central European. So the Latin
code pages are tried first, by whether their accented letters are those of one language.
"""

from __future__ import annotations

import re
from collections import Counter

_WESTERN = ("àâæçéèêëîïôœùûü", "äöüßé", "áéíóúñüºª", "áàâãçéêíóôõúºª", "àèéìòù", "åäöé", "æøåé", "áðéíóúýþæö")
_CENTRAL = ("ąćęłńóśźż", "áčďéěíňóřšťúůýž", "áäčďéíĺľňóôŕšťúýž", "áéíóöőúüű", "ăâîşţ", "čćđšž")
# The likelier come first, and win a tie.
_LATIN = {"cp1252": _WESTERN, "cp1250": _CENTRAL, "cp1254": ("çğıİöşüâ",), "mac_roman": _WESTERN, "cp850": _WESTERN}
_OTHERS = ["cp1251", "cp932", "gb18030", "cp949", "big5", "euc_jp", "koi8_r", "cp1253", "cp1255", "cp1256", "cp874"]
_SIGNS = "€£¥¢§©®™°±×÷µ²³¼½¾·•…«»“”„‘¿¡"
_JOINING_SIGNS = "’´–—\xa0\xad"
_WORD = re.compile(rb"[A-Za-z\x80-\xff]+")
_SAMPLE_WORDS = 2000


def guess_code_page(data: bytes) -> str:
    words = [word for word in _WORD.findall(data) if not word.isascii()][:_SAMPLE_WORDS]
    fits = {encoding: _fit([word.decode(encoding, "replace") for word in words], encoding) for encoding in _LATIN}
    latin = max(fits, key=lambda encoding: fits[encoding])
    if fits[latin] >= 0.75:
        return latin
    from charset_normalizer import from_bytes

    best = from_bytes(data, cp_isolation=_OTHERS).best()
    return best.encoding if best else latin


def _fit(words: list[str], encoding: str) -> float:
    """The share of the characters outside ASCII that make sense where they stand."""
    letters, signs, total = Counter[str](), 0, 0
    for word in words:
        is_latin = len(word) <= 2 or bool(re.search("[A-Za-z]", word))
        for at, character in enumerate(word):
            if character.isascii():
                continue
            total += 1
            before, after = word[:at][-1:], word[at + 1 : at + 2]
            if character in _JOINING_SIGNS or (character in _SIGNS and not (before.isalpha() and after.isalpha())):
                signs += 1
            elif is_latin and not (character.isupper() and before.islower()):
                letters[character if character == "İ" else character.lower()] += 1
    in_one_language = max(sum(letters[each] for each in alphabet) for alphabet in _LATIN[encoding])
    # A list of names mixes languages.
    in_any = sum(letters[each] for each in set("".join(_LATIN[encoding])))
    return (signs + max(in_one_language, 0.8 * in_any)) / max(total, 1)
