"""Show what other thresholds on the score would keep of a recording, for the ledger and the audit."""

from owsmith.schemas.corpus import THRESHOLD_SWEEP
from owsmith.schemas.reasons import SCORE_RULES
from owsmith.schemas.selection import Selection
from owsmith.schemas.thresholds import BORDERLINE_SCORES
from owsmith.schemas.units import Seconds


def passing_seconds(selection: Selection) -> dict[str, list[Seconds]]:
    """Return the length of the lines that would pass at each `min_score` in `THRESHOLD_SWEEP`, with no target."""
    candidates = [
        (selection.scores[index], selection.lengths[index])
        for index in (*selection.kept, *(index for index, rule in selection.rules.items() if rule in SCORE_RULES))
        if selection.groups[index] or selection.scores[index]
    ]
    values = THRESHOLD_SWEEP["min_score"]
    return {"min_score": [sum(length for score, length in candidates if score >= value) for value in values]}


def is_borderline(selection: Selection, index: int) -> bool:
    """Return whether the line model is unsure of a line."""
    low, high = BORDERLINE_SCORES
    return selection.errors[index] is not None and low < selection.scores[index] < high
