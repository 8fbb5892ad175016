"""How far the captions' clock is from the audio's. Caption times are a prior, and are never trusted unchecked."""

import numpy as np

from owsmith.schemas.units import Seconds

_NEIGHBOURS = 7  # lines on each side that vote on the offset at a line
_AGREEMENT: Seconds = 0.8
_IN_TIME: Seconds = 0.7  # a smaller offset is the captioner's habit, and not a fault of the clock


def fit_clock(cues: np.ndarray, spoken: np.ndarray) -> np.ndarray:
    """The seconds to add to each cue's times, or NaN where the lines round it agree on none.

    Both arrays hold a start and an end for each line, or NaN. A local median follows an offset, a drift and an edit.
    """
    offsets = (spoken - cues).mean(axis=1)
    known = np.flatnonzero(np.isfinite(offsets))
    fitted = np.full(len(cues), np.nan)
    for line, at in enumerate(np.searchsorted(known, np.arange(len(cues)))):
        # As many on each side, so that a drift does not pull the median at the ends.
        reach = max(min(_NEIGHBOURS, at, len(known) - 1 - at), 2)
        votes = offsets[known[max(at - reach, 0) : at + reach + 1]]
        if len(votes) >= 3 and np.median(np.abs(votes - (middle := np.median(votes)))) < _AGREEMENT:
            fitted[line] = 0.0 if abs(middle) < _IN_TIME else middle
    return fitted
