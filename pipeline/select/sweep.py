"""What other thresholds would make of a recording, by the same judge."""

from functools import lru_cache

from owsmith.pipeline.select.judge import Judge
from owsmith.pipeline.select.selection import Selection
from owsmith.schemas.corpus import THRESHOLDS
from owsmith.schemas.evidence import Evidence
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recipe import FilterSettings, Recipe
from owsmith.schemas.units import Seconds

_STRICTER = 0.7
_GONE_ANYWAY = {Reason.DUPLICATE, Reason.REPEATED_TEXT, Reason.EXCLUDED, Reason.HELD_OUT_TEXT, Reason.DROPPED_SOURCE}


@lru_cache(maxsize=4)
def _others(settings: FilterSettings) -> tuple[dict[str, list[FilterSettings]], FilterSettings]:
    swept = {
        name: [settings.model_copy(update={name: value}) for value in values] for name, values in THRESHOLDS.items()
    }
    stricter = {
        "min_score": settings.min_score and 1 - _STRICTER * (1 - settings.min_score),
        "char_error_margin": _STRICTER * settings.char_error_margin,
        "min_witness_gain": settings.min_witness_gain + 1 - _STRICTER,
        "max_witness_dispute": _STRICTER * settings.max_witness_dispute,
    }
    return swept, settings.model_copy(update=stricter)


def sweep(selection: Selection, evidence: Evidence, recipe: Recipe) -> tuple[dict[str, list[Seconds]], set[int]]:
    """The seconds of lines that pass at each of `THRESHOLDS`, and the kept lines that somewhat stricter ones drop."""
    judge, (swept, stricter) = Judge(evidence, recipe), _others(recipe.filter)
    lengths = [
        0.0 if reason in _GONE_ANYWAY else length
        for length, reason in zip(selection.lengths, selection.reasons, strict=True)
    ]

    def passing(settings: FilterSettings) -> Seconds:
        return sum(length for length, reason in zip(lengths, judge.reasons(settings), strict=True) if not reason)

    reasons = judge.reasons(stricter)
    return {name: list(map(passing, each)) for name, each in swept.items()}, {
        index for index in selection.kept if reasons[index]
    }
