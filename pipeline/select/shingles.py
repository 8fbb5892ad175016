"""Hashes of runs of words: the unit in which texts are compared."""

from collections.abc import Sequence

import numpy as np
import xxhash

from owsmith.schemas.words import word_weight

_BASE = 0x9E3779B97F4A7C15
_INVERSE = pow(_BASE, -1, 2**64)


def _powers(base: int, count: int) -> np.ndarray:
    return np.cumprod(np.full(count, base, np.uint64))


class Shingler:
    """Gives the hash of any run of a text's words at once, from sums over its prefixes."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = np.array([xxhash.xxh3_64_intdigest(word.encode()) for word in words], np.uint64)
        self.weights = np.cumsum([0.0, *map(word_weight, words)])
        self._sums = np.cumsum(np.concatenate([np.zeros(1, np.uint64), self.words * _powers(_BASE, len(words))]))
        self._inverses = _powers(_INVERSE, len(words))

    def hashes(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return (self._sums[ends] - self._sums[starts]) * self._inverses[starts]

    def shingles(self, length: float) -> tuple[np.ndarray, np.ndarray]:
        """For each word that starts a run of this many, the run's hash and the index after its last word."""
        ends = np.searchsorted(self.weights, self.weights[:-1] + length)
        ends = ends[ends < len(self.weights)]
        return self.hashes(np.arange(len(ends)), ends), ends
