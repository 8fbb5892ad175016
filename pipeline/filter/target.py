"""Keep the most hours whose estimated label error meets `filter.max_label_error`, in each language and kind of label.

Lines are taken in order of their expected error until the mean reaches the target. Histograms make that exact
across workers.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from owsmith.schemas.reasons import Reason, Rule
from owsmith.schemas.recipe import FilterSettings
from owsmith.schemas.selection import ErrorHistogram, LabelGroup, Selection
from owsmith.schemas.thresholds import AUTO_TARGETS, MISMATCH_BELOW_SCORE

_LEAST_ERROR = 1e-6


def error_bin(error: float) -> int:
    """Return the bin of an expected error. Bins are 2% wide, and are part of the stored format."""
    return math.ceil(50 * math.log(max(error, _LEAST_ERROR)))


def _estimated_lines(selection: Selection) -> Iterator[tuple[int, LabelGroup, float]]:
    """Yield the index, the group and the expected error of each kept line that the target applies to."""
    for index in selection.kept:
        group, error = selection.groups[index], selection.errors[index]
        if group and error is not None:
            yield index, group, error


def _dropping(selection: Selection, indices: list[int], rule: Rule) -> Selection:
    """Drop lines by their score. Only one that is more likely wrong than right is called a mismatch."""
    reasons = {
        index: Reason.MISMATCH if selection.scores[index] < MISMATCH_BELOW_SCORE else Reason.LOW_SCORE
        for index in indices
    }
    return selection.dropping(reasons, rule)


def drop_likely_wrong(selection: Selection, settings: FilterSettings) -> Selection:
    """Drop the lines that are likely to be wrong, unless the user has chosen a target."""
    lines = _estimated_lines(selection) if settings.max_label_error == "auto" else ()
    likely_wrong = [index for index, group, _ in lines if selection.scores[index] < AUTO_TARGETS[group.kind].min_score]
    return _dropping(selection, likely_wrong, Rule.LIKELY_WRONG)


def with_histograms(selection: Selection) -> Selection:
    """Return the selection with its kept lines' time and expected error added up, in the groups not yet counted."""
    sums: dict[LabelGroup, Counter[tuple[int, str]]] = defaultdict(Counter)
    for index, group, error in _estimated_lines(selection):
        microseconds = 1e6 * selection.lengths[index]
        sums[group][error_bin(error), "all"] += round(microseconds)
        sums[group][error_bin(error), "wrong"] += round(error * microseconds)
    errors = {group: dict(histogram) for group, histogram in sums.items()} | selection.histograms.errors
    return replace(selection, histograms=selection.histograms._replace(errors=errors))


def highest_bin(group: LabelGroup, histogram: ErrorHistogram, settings: FilterSettings) -> tuple[LabelGroup, int]:
    """Return the highest bin of expected error that a group can keep."""
    target, highest = settings.max_label_error, error_bin(0) - 1
    if target == "auto":
        auto = AUTO_TARGETS[group.kind]
        target, highest = auto.max_label_error, error_bin(auto.spared_error)
    total = wrong = 0
    for number in sorted({number for number, _ in histogram}):
        total, wrong = total + histogram[number, "all"], wrong + histogram[number, "wrong"]
        if wrong <= target * total:
            highest = max(highest, number)
    return group, highest


def drop_over_target(
    selection: Selection, highest_bins: Mapping[LabelGroup, int], settings: FilterSettings
) -> Selection:
    """Drop the lines whose expected error is above their group's highest bin, and those under `filter.min_score`.

    That minimum comes last, so that raising it brings back no line.
    """
    over = [index for index, group, error in _estimated_lines(selection) if error_bin(error) > highest_bins[group]]
    selection = _dropping(selection, over, Rule.MAX_LABEL_ERROR)
    low = [index for index in selection.kept if selection.scores[index] < settings.min_score]
    return selection.dropping(dict.fromkeys(low, Reason.LOW_SCORE), Rule.MIN_SCORE)
