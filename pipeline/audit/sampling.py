"""A random sample of whole recordings, and how far its figures may be from those of all of them."""

import math
from typing import NamedTuple

import numpy as np
import xxhash

from owsmith.schemas.units import Seconds

_PLACES = 2**16
_Z = 1.96
# A few recordings hold most faults, and a small sample that missed them looks steadier than it is. So a recording
# counts as one trial, and as one more for each so many recordings that there are.
_RECORDINGS_FOR_TRUST = 50


class Sample(NamedTuple):
    """Recordings are shuffled by a hash of their id, and those before `end` are taken."""

    seed: int
    end: int
    total_seconds: Seconds
    total_recordings: int

    def takes(self, recording_id: str) -> bool:
        return _place(recording_id, self.seed) < self.end


def _place(recording_id: str, seed: int) -> int:
    return xxhash.xxh3_64_intdigest(f"{seed} {recording_id}".encode()) % _PLACES


def census(recording_id: str, seconds: Seconds, seed: int) -> dict[int, int]:
    """Milliseconds by place in the shuffled order, and under -1 the number of recordings. These add up."""
    return {_place(recording_id, seed): round(1000 * seconds), -1: 1}


def draw(counts: dict[int, int], hours: float, seed: int) -> Sample:
    """The fewest recordings that have the hours."""
    milliseconds = np.zeros(_PLACES)
    for place, amount in counts.items():
        milliseconds[place] += amount * (place >= 0)
    end = int(np.searchsorted(milliseconds.cumsum(), hours * 3.6e6)) + 1
    return Sample(seed, end, float(milliseconds.sum()) / 1000, counts.get(-1, 0))


def moments(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Of a share, from each recording's amounts. These add up too."""
    return np.array([part.sum(), whole.sum(), part @ part, part @ whole, whole @ whole, np.count_nonzero(whole)], float)


def interval(sums: np.ndarray, sampled: float) -> list[float]:
    """Wilson's 95% interval, with as many trials as the spread between recordings is worth.

    `sampled` is the share of all recordings that was taken.
    """
    part, whole, part_squares, products, whole_squares, count = sums.tolist()
    if not whole or (count < 2 and sampled < 1):
        return [0.0, 1.0]
    share = min(part / whole, 1.0)
    if sampled >= 1:
        return [round(share, 6)] * 2
    variance = max(part_squares - 2 * share * products + share**2 * whole_squares, 0.0) * count / (count - 1) / whole**2
    trials = (
        min(share * (1 - share) / variance, count * (1 + count / _RECORDINGS_FOR_TRUST)) if variance > 1e-12 else count
    )
    weight = _Z**2 * (1 - sampled) / max(trials, 1.0)
    middle, reach = share + weight / 2, math.sqrt(weight * share * (1 - share) + weight**2 / 4)
    return [round(min(max((middle + side * reach) / (1 + weight), 0.0), 1.0), 6) for side in (-1, 1)]
