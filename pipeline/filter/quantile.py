"""Drop the lowest-scoring fraction of many lines. It uses histograms, which add up exactly across workers."""

import math
from collections import Counter

from owsmith.schemas.reasons import MISLABELLED, UNJUDGED, Reason, Rule
from owsmith.schemas.selection import Selection

_DROPPED_AFTER_JUDGING = set(Reason) - {*MISLABELLED, *UNJUDGED}


def _bin(score: float) -> int:
    """Return a score's bin. The bins are 0.1% wide in the odds, so that they tell scores apart near 0 and near 1."""
    return round(1000 * math.log(max(score, 1e-40) / max(1 - score, 1e-9)))


def score_histogram(selection: Selection) -> dict[int, int]:
    """Count a recording's kept lines by bin.

    A carried recording also counts the lines that it lost after judging, or each build would drop a further fraction.
    """
    counted = (None, *_DROPPED_AFTER_JUDGING) if selection.measured.carried_path else (None,)
    return Counter(_bin(score) for score, reason in selection.labelled_lines() if reason in counted)


def quantile_bin(histogram: dict[int, int], quantile: float) -> int:
    """Return the lowest bin that stays when a fraction `quantile` of the lines is dropped."""
    lines_so_far, limit = 0, quantile * sum(histogram.values())
    for number in sorted(histogram):
        lines_so_far += histogram[number]
        if lines_so_far > limit:
            return number
    return _bin(1.0) + 1


def drop_below(selection: Selection, lowest_bin: int, reason: Reason) -> Selection:
    """Drop the lines whose score is in a bin below `lowest_bin`."""
    low = [index for index in selection.kept if _bin(selection.scores[index]) < lowest_bin]
    return selection.dropping(dict.fromkeys(low, reason), Rule.QUANTILE)
