"""Count each aligned line's errors against what a trial says was spoken."""

import sys
from itertools import product
from pathlib import Path
from typing import Any

from rapidfuzz.distance import Levenshtein

sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "shared" / "trial"))
import score

_EDGE_TOLERANCE_SECONDS = 0.2
_MAX_CUT_SECONDS = 0.7  # a longer unit is a sentence, and the trial cannot say which of its words lie in a span


def error_share(text: str, span: tuple[float, float], video: dict[str, Any]) -> float | None:
    """Return a line's edits over the length of its text, or None if the trial cannot tell.

    A word that lies across an end of the line's span may count as inside it or not, whichever gives fewer edits.
    """
    start, end = span
    units = [unit for unit in video["units"] if unit[1] > start - _EDGE_TOLERANCE_SECONDS]
    units = [unit for unit in units if unit[0] < end + _EDGE_TOLERANCE_SECONDS]
    if any(min(edge - unit[0], unit[1] - edge) > _MAX_CUT_SECONDS / 2 for unit in units for edge in (start, end)):
        return None
    at_start = sum(unit[0] < start + _EDGE_TOLERANCE_SECONDS / 4 for unit in units)
    at_end = sum(unit[1] > end - _EDGE_TOLERANCE_SECONDS / 4 for unit in units)
    label = score.tokens(text, video["language"])

    def edits(first: int, left_out: int) -> int:
        spoken = " ".join(unit[2] for unit in units[first : len(units) - left_out])
        return Levenshtein.distance(score.tokens(spoken, video["language"]), label)

    return min(edits(*ends) for ends in product(range(at_start + 1), range(at_end + 1))) / max(len(label), 1)
