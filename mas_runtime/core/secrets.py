"""Keeps secrets out of everything that is shown or stored.

Half a secret is no longer found by its value, so two things guard against cuts. Our own cuts go through `shorten`,
which never ends inside a secret. For cuts made elsewhere, by a library, a server or a tool, `Secrets.redact` also
recognises the start and the end of a key.
"""

from __future__ import annotations

import json
import os
import re
import string
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar, cast
from urllib.parse import quote, unquote

MIN_SECRET_LENGTH = 8
REDACTED = "[redacted]"
SECRETS_IN_USE: weakref.WeakSet[Secrets] = weakref.WeakSet()
"""The Secrets of every runtime in this process, for code that is not passed any."""

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/\s:]*:([^/?\s]+)@")
_KEY_PARAMETER = re.compile(
    r"(?:^|[?&,]) ?([\w.-]*(?:key|token|secret|password|signature|credential)|auth|authorization|code|jwt|pwd|sig)"
    r"=((?:bearer |basic )?[^&#,\s]+)",
    re.IGNORECASE,
)

_MAX_ADDED = 100
_MIN_FRAGMENT_LENGTH = 12
_MIN_RANDOM_CHARACTERS = 8
_KEY_CHARACTERS = string.ascii_letters + string.digits + "+/=_-"
_WORD = re.compile(r"[A-Za-z0-9]{6,}")
_ORDINARY_WORD = re.compile(r"(?:[a-z]{0,15}(?:[A-Z][a-z]{2,15})*|[A-Z]{1,15})\d{0,4}")
# What other text may share with a secret: a URL or a path up to its last step, and a JWT up to its signature.
_PUBLIC_START = re.compile(r"(?:[\w+]+://|[~.]*/(?=.*[._-]))(?:.*/|.*)|(?:\w+ )?eyJ.*\.")
_FRAGMENT_NAME = re.compile(r"(.+)~(\d+):(\d+)")
_T = TypeVar("_T")


def names_a_secret(variable: str) -> bool:
    return bool(_SECRET_NAME.search(variable))


def credentials_in_url(text: str) -> dict[str, str]:
    """The password of the URL in `text` (under "login"), and the keys in its query by name, as they are written."""
    if "://" not in text and "?" not in text:  # The scheme may be in a variable: `${BASE}?key=...`.
        return {}
    login = _URL_PASSWORD.search(text)
    return dict(_KEY_PARAMETER.findall(text)) | ({"login": login[1]} if login else {})


def shorten(text: str, length: int) -> str:
    """`text[:length]`, or less if that would end inside a secret."""
    if len(text) <= length:
        return text
    in_use = list(SECRETS_IN_USE)
    # Again after each step back, since secrets may overlap.
    while (earlier := min((each.cut_before(text, length) for each in in_use), default=length)) < length:
        length = earlier
    return text[:length]


class _Ends(NamedTuple):
    """The shortest start and the shortest end of a secret that ordinary text would not hold."""

    secret: str
    head: str
    tail: str


class Secrets:
    """The values of the variables that are `credentials` or are named like one, and the keys in any variable's URL."""

    def __init__(self, layers: Iterable[Mapping[str, str]] = (), credentials: Collection[str] = ()) -> None:
        self._layers, self._credentials = list(layers), credentials
        self._added: dict[str, str] = {}
        """A made-up variable's name for each secret that `add` was given, the least recently used first."""
        self._index(self._layers, credentials)

    def add(self, secret: str) -> None:
        """Adds a secret that the run came by later, such as an OAuth token. Only the latest hundred are kept."""
        is_new = secret not in self._added
        # Random, so that another process never restores a stored reference with a token of its own.
        self._added[secret] = self._added.pop(secret, "") or f"ADDED_{os.urandom(6).hex()}_TOKEN"
        if is_new:
            self._added = dict(list(self._added.items())[-_MAX_ADDED:])
            self._index([*self._layers, {name: value for value, name in self._added.items()}], self._credentials)

    def _index(self, layers: Iterable[Mapping[str, str]], credentials: Collection[str]) -> None:
        values: dict[str, str] = {}
        names: dict[str, str] = {}
        ends: dict[str, _Ends | None] = {}
        for layer in layers:
            for variable, text in layer.items():
                for name, whole in _secrets_in(variable, text.strip(), variable in credentials):
                    for form, value in _forms(whole).items():
                        if min(len(whole), len(value)) >= MIN_SECRET_LENGTH:
                            values.setdefault(name + form, value)
                            names.setdefault(value, name + form)
                            # Escapes would make a URL's public part look random, and its key has ends of its own.
                            whole_only = (form and "://" in whole) or credentials_in_url(whole)
                            ends.setdefault(value, None if whole_only else _ends_of(value))
        self._values = values
        # Longest first, since one secret may hold another.
        self._names = dict(sorted(names.items(), key=lambda item: -len(item[0])))
        self._ends = [each for each in ends.values() if each]
        # A secret with ends is found by those, which saves a search.
        signs = [sign for value, each in ends.items() for sign in ((each.head, each.tail) if each else (value,))]
        self._in_json = list({json.dumps(sign, ensure_ascii=False)[1:-1] for sign in signs})

    def occur_in_json(self, text: str) -> bool:
        """Whether JSON text (not ASCII-escaped) holds a secret. It is far cheaper than `redact`, so it goes first."""
        return any(secret in text for secret in self._in_json)

    def redact(self, value: _T, seal: str = "") -> _T:
        """Replaces every secret in a JSON value with `[redacted]`.

        With `seal`, it becomes a reference to its variable instead, which `restore` can undo. The seal is
        random and no model ever sees it, so a model cannot write a reference to have a secret filled in.
        """

        def clean(text: str) -> str:
            text = self._without_whole(text, seal)
            pieces, at = [], 0
            for start, end, name in sorted(self._fragments(text)):
                if start >= at:
                    pieces += [text[at:start], name]
                    at = end
                elif end > at:  # It overlaps the one before, so only its rest is left.
                    pieces += ["", _without_first(at - start, name)]
                    at = end
            if not pieces:
                return text
            pieces.append(text[at:])
            if seal:
                return "".join(f"[secret:{seal}:{each}]" if odd % 2 else each for odd, each in enumerate(pieces))
            return _filled_in(pieces, {})

        return cast(_T, _map_text(value, clean)) if self._names else value

    def restore(self, value: _T, seal: str) -> _T:
        """Undoes `redact` with this seal. A secret whose variable is not set here becomes `[redacted]`."""
        mark = re.compile(rf"\[secret:{re.escape(seal)}:([^\]]+)\]")
        return cast(_T, _map_text(value, lambda text: _filled_in(mark.split(text), self._values)))

    def cut_before(self, text: str, at: int) -> int:
        """Where the secret starts that a cut at `at` would split; `at` if there is none."""
        starts = (text.find(each, max(0, at - len(each) + 1), at + len(each) - 1) for each in self._names)
        return min((start for start in starts if start >= 0), default=at)

    def split_stream(self, text: str) -> tuple[str, str]:
        """Splits streamed text into what can be shown now, and a tail to hold back since it may start a secret."""
        if not self._names:
            return text, ""
        text = self._without_whole(text)
        at = len(text)
        for secret in self._names:
            start = text.find(secret[0], max(0, len(text) - len(secret) + 1))
            while start >= 0 and not secret.startswith(text[start:]):
                start = text.find(secret[0], start + 1)
            if start >= 0:
                at = min(at, start)
        return self.redact(text[:at]), text[at:]

    def _without_whole(self, text: str, seal: str = "") -> str:
        for secret, name in self._names.items():
            text = text.replace(secret, f"[secret:{seal}:{name}]" if seal else REDACTED)
        return text

    def _fragments(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Where `text` holds the start or the end of a secret, with a name such as `SHOP_TOKEN~0:30` for that part."""
        for secret, head, tail in self._ends:
            name, size = self._names[secret], len(secret)
            for start in _places(head, text):
                length = _common_length(secret, text[start : start + size])
                yield start, start + length, f"{name}~0:{length}"
            for start in _places(tail, text):
                end = start + len(tail)
                length = _common_length(secret[::-1], text[max(0, end - size) : end][::-1])
                yield end - length, end, f"{name}~{size - length}:{size}"


def _secrets_in(variable: str, value: str, is_credential: bool) -> Iterator[tuple[str, str]]:
    if is_credential or names_a_secret(variable):
        yield variable, value
    # OpenTelemetry's headers are one variable: `api-key=...,team=...`.
    parts = dict(_KEY_PARAMETER.findall(value)) if variable.endswith("_HEADERS") else credentials_in_url(value)
    for name, written in parts.items():
        if name == "login" and _ORDINARY_WORD.fullmatch(written):
            # A password such as "postgres" is a secret only where it is used as one.
            yield f"{variable}~{name}", f":{written}@"
        else:
            yield f"{variable}~{name}", written
            yield f"{variable}~{name}~decoded", unquote(written)


def _forms(value: str) -> dict[str, str]:
    """A secret also turns up inside JSON text, inside a URL, and without the scheme of its header."""
    forms = {"": value, "~json": json.dumps(value)[1:-1], "~url": quote(value, safe="", errors="replace")}
    scheme, _, token = value.partition(" ")
    return forms | {"~token": token} if scheme.lower() in ("bearer", "basic", "token") else forms


def _ends_of(secret: str) -> _Ends | None:
    """Each end reaches into the random part, past a prefix such as `sk-ant-api03-`. None if the secret is all words."""
    public = _PUBLIC_START.match(secret)
    words = _WORD.finditer(secret, public.end() if public else 0)
    random = [word for word in words if not _ORDINARY_WORD.fullmatch(word[0])]
    if not random or len(secret) <= _MIN_FRAGMENT_LENGTH:
        return None
    head = max(_MIN_FRAGMENT_LENGTH, random[0].start() + _MIN_RANDOM_CHARACTERS)
    tail = max(_MIN_FRAGMENT_LENGTH, len(secret) - random[-1].end() + _MIN_RANDOM_CHARACTERS)
    return _Ends(secret, secret[:head], secret[-tail:])


def _places(part: str, text: str) -> Iterator[int]:
    at = text.find(part)
    while at >= 0:
        yield at
        at = text.find(part, at + len(part))


def _common_length(whole: str, part: str) -> int:
    return next((at for at, character in enumerate(part) if character != whole[at]), len(part))


def _without_first(count: int, name: str) -> str:
    return _FRAGMENT_NAME.sub(lambda part: f"{part[1]}~{int(part[2]) + count}:{part[3]}", name)


def _filled_in(pieces: list[str], values: Mapping[str, str]) -> str:
    """Joins text, name, text, ..., with each name's value, or with REDACTED where that is not known."""
    for at in range(1, len(pieces), 2):
        part = _FRAGMENT_NAME.fullmatch(pieces[at])
        if not part:
            pieces[at] = values.get(pieces[at], REDACTED)
        elif part[1] in values:
            pieces[at] = values[part[1]][int(part[2]) : int(part[3])]
        else:
            # The rest of the word goes too. Otherwise whoever knows one end of a key could have guesses echoed,
            # and see for each next character whether it was right.
            pieces[at] = REDACTED
            if part[2] == "0":
                pieces[at + 1] = pieces[at + 1].lstrip(_KEY_CHARACTERS)
            else:
                pieces[at - 1] = pieces[at - 1].rstrip(_KEY_CHARACTERS)
    return "".join(pieces)


def _map_text(value: Any, change: Any) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {_map_text(key, change): _map_text(each, change) for key, each in value.items()}
    return [_map_text(each, change) for each in value] if isinstance(value, list | tuple) else value
