"""Drop the lowest-scoring share of many lines. Histograms add up across workers, where samples would not."""

import math
from collections import Counter

from owsmith.pipeline.select.selection import Selection
from owsmith.schemas.reasons import Reason


def _bin(score: float) -> int:
    return round(1000 * math.log(max(score, 1e-40)))


def score_histogram(selection: Selection) -> dict[int, int]:
    return Counter(_bin(selection.scores[index]) for index in selection.kept)


def quantile_bin(histogram: dict[int, int], quantile: float) -> int:
    """The lowest bin that stays."""
    below, limit = 0, quantile * sum(histogram.values())
    for number in sorted(histogram):
        below += histogram[number]
        if below > limit:
            return number
    return 1


def drop_below(selection: Selection, floor: int, reason: Reason) -> Selection:
    low = (index for index in selection.kept if _bin(selection.scores[index]) < floor)
    return selection.dropping(dict.fromkeys(low, reason))
