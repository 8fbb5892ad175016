"""Work out what a build would keep of a recording at higher values of `filter.min_score`, for the audit's curve."""

from functools import cache

from owsmith.pipeline.pack.windows import pack, sample_silences
from owsmith.schemas.corpus import THRESHOLD_SWEEP
from owsmith.schemas.evidence import LABELLED_KINDS, Evidence
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recipe import Recipe
from owsmith.schemas.selection import KeptAmount, Selection, Window


def sweep_min_score(
    selection: Selection, evidence: Evidence, recipe: Recipe, all_windows: list[Window]
) -> list[KeptAmount]:
    """Pack a recording at each minimum score of `THRESHOLD_SWEEP`.

    The selection must be as it was before it was packed into `all_windows`.
    """

    @cache
    def kept_without(dropped: tuple[int, ...]) -> KeptAmount:
        reasons = selection.dropping(dict.fromkeys(dropped, Reason.LOW_SCORE)).reasons
        windows = pack(evidence, reasons, recipe.pack).windows if dropped else all_windows
        silences = sample_silences(evidence, windows, selection.id, recipe.nospeech.share)
        lines = [(selection.lengths[index], selection.errors[index]) for window in windows for index in window.lines]
        spans = [window.span for window in windows] + [silence.span for silence in silences]
        return KeptAmount(
            seconds=sum(end - start for start, end in spans),
            estimated_seconds=sum(length for length, error in lines if error is not None),
            wrong_seconds=sum(length * error for length, error in lines if error is not None),
        )

    kept = selection.kept_in(LABELLED_KINDS)
    return [
        kept_without(tuple(index for index in kept if selection.scores[index] < value))
        for value in THRESHOLD_SWEEP["min_score"]
    ]
