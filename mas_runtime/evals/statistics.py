"""95% confidence intervals. The sample size counts items, not runs, since runs of one item are not independent."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

_Z = 1.959964


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def proportion(shares: Sequence[float]) -> Estimate:
    """The mean of the items' accuracies, with Wilson's interval, which is conservative for values between 0 and 1."""
    count, mean = len(shares), math.fsum(shares) / len(shares)
    centre = (mean + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
    margin = _Z * math.sqrt(mean * (1 - mean) / count + _Z**2 / (4 * count**2)) / (1 + _Z**2 / count)
    return Estimate(mean, min(mean, max(0.0, centre - margin)), max(mean, min(1.0, centre + margin)))


def difference(shares: Sequence[float], base: Sequence[float]) -> Estimate:
    """The mean paired difference in accuracy between two scenarios, with its interval.

    One win and one loss are added to the sample, so that a few items that all agree do not look certain.
    """
    gaps = [ours - theirs for ours, theirs in zip(shares, base, strict=True)]
    padded, mean = [*gaps, 1.0, -1.0], math.fsum(gaps) / len(gaps)
    centre = math.fsum(padded) / len(padded)
    margin = _Z * math.sqrt(math.fsum((gap - centre) ** 2 for gap in padded) / (len(padded) - 1) / len(padded))
    return Estimate(mean, min(mean, max(-1.0, centre - margin)), max(mean, min(1.0, centre + margin)))


def percentile(values: Sequence[float], share: float) -> float:
    ordered = sorted(values)
    position = share * (len(ordered) - 1)
    below, above = ordered[math.floor(position)], ordered[math.ceil(position)]
    return below + (above - below) * (position % 1)
