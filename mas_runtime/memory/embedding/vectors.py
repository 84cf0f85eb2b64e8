"""Embedding vectors in their stored form. This avoids numpy, which only the local model needs."""

from __future__ import annotations

import math
import operator
from array import array
from collections.abc import Sequence
from typing import NamedTuple


class Vector(NamedTuple):
    space: str
    """The embedding space: the embedder's identity and the dimension. Vectors of two spaces are never compared."""
    data: bytes
    """Packed 32-bit floats, normalised to length 1 unless all are 0."""

    @property
    def numbers(self) -> list[float]:
        return unpacked(self.data)


def unpacked(data: bytes) -> list[float]:
    return array("f", data).tolist()


def normalised(numbers: Sequence[float]) -> bytes:
    length = math.hypot(*numbers)
    if not numbers or not math.isfinite(length):
        raise ValueError("a vector is empty, or holds NaN or infinity")
    return array("f", [number / (length or 1) for number in numbers]).tobytes()


def cosine(one: Sequence[float], other: Sequence[float]) -> float:
    return float(sum(map(operator.mul, one, other)))
