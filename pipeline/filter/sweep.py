"""Judge a recording again at other thresholds, so that an audit can show what each threshold costs."""

from functools import lru_cache
from typing import NamedTuple

from owsmith.pipeline.filter.rules import Judge
from owsmith.schemas.corpus import THRESHOLD_SWEEP
from owsmith.schemas.evidence import Evidence
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recipe import FilterSettings, Recipe
from owsmith.schemas.selection import Selection
from owsmith.schemas.units import Seconds

_BORDERLINE_FACTOR = 1.5  # a line is borderline if limits this many times tighter or looser change its fate
_DROPPED_AT_ANY_THRESHOLD = {
    Reason.DUPLICATE,
    Reason.REPEATED_TEXT,
    Reason.EXCLUDED,
    Reason.HELD_OUT_TEXT,
    Reason.DROPPED_SOURCE,
}


class Sweep(NamedTuple):
    passing: dict[str, list[Seconds]]  # the length of the lines that pass, at each value in `THRESHOLD_SWEEP`
    borderline: list[bool]  # for each line


def _loosened(settings: FilterSettings, factor: float) -> FilterSettings:
    """Return the settings with every limit made looser by a factor, or tighter if it is below 1."""
    limits = {
        "min_score": 1 - factor * (1 - settings.min_score) if settings.min_score else 0.0,
        "char_error_margin": factor * settings.char_error_margin,
        "min_witness_gain": settings.min_witness_gain / factor,
        "max_witness_dispute": factor * settings.max_witness_dispute,
        "max_path_cost": factor * settings.max_path_cost,
    }
    return settings.model_copy(update=limits)


@lru_cache(maxsize=4)
def _variants(settings: FilterSettings) -> tuple[dict[str, list[FilterSettings]], FilterSettings, FilterSettings]:
    """Return the settings at each value of each threshold, and with all limits tighter, and with all looser."""
    swept = {}
    for name, values in THRESHOLD_SWEEP.items():
        swept[name] = [settings.model_copy(update={name: value}) for value in values]
    return swept, _loosened(settings, 1 / _BORDERLINE_FACTOR), _loosened(settings, _BORDERLINE_FACTOR)


def sweep(selection: Selection, evidence: Evidence, recipe: Recipe) -> Sweep:
    """Return how much of a recording passes at each value of each threshold, and which lines are borderline."""
    judge = Judge(evidence, recipe)
    swept, tighter, looser = _variants(recipe.filter)
    lengths = [
        0.0 if reason in _DROPPED_AT_ANY_THRESHOLD else length
        for length, reason in zip(selection.lengths, selection.reasons, strict=True)
    ]

    def passing(settings: FilterSettings) -> Seconds:
        return sum(length for length, reason in zip(lengths, judge.reasons(settings), strict=True) if not reason)

    both_reasons = zip(judge.reasons(tighter), judge.reasons(looser), strict=True)
    borderline = [bool(if_tighter) != bool(if_looser) for if_tighter, if_looser in both_reasons]
    return Sweep({name: list(map(passing, variants)) for name, variants in swept.items()}, borderline)
