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
    """Packed 32-bit floats."""
    distance: str = "cosine"
    """The metric by which others are compared with it."""
    is_normalised: bool = True
    """Whether the vectors of its space have length 1, or are all 0. Only `cosine` allows that."""

    @property
    def numbers(self) -> list[float]:
        return unpacked(self.data)

    def similarity(self, other: Sequence[float]) -> float:
        """Higher is closer. For vectors of length 1 all metrics give the cosine, so the same thresholds suit them."""
        numbers = self.numbers
        if self.distance == "euclid":
            return 1 - math.dist(numbers, other) ** 2 / 2
        lengths = math.hypot(*numbers) * math.hypot(*other) if self.distance == "cosine" else 1
        return dot_product(numbers, other) / (lengths or 1)


def unpacked(data: bytes) -> list[float]:
    return array("f", data).tolist()


def normalised(numbers: Sequence[float], *, keep_length: bool = False) -> bytes:
    length = math.hypot(*numbers)
    if not numbers or not math.isfinite(length):
        raise ValueError("a vector is empty, or holds NaN or infinity")
    return array("f", [number if keep_length else number / (length or 1) for number in numbers]).tobytes()


def dot_product(one: Sequence[float], other: Sequence[float]) -> float:
    return float(sum(map(operator.mul, one, other)))
