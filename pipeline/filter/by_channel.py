"""Filter lines by channel: drop a bad channel whole, as Whisper's authors did, or its worst lines, as OWSM v3.2's."""

from collections.abc import Iterable, Iterator

from owsmith.pipeline.filter.quantile import drop_below, quantile_bin
from owsmith.schemas.reasons import UNJUDGED, Reason
from owsmith.schemas.recipe import SourceSettings
from owsmith.schemas.selection import Selection

_SCORE_SCALE = 1_000_000  # scores have six decimals, and integers add up alike in any order


def error_sums(selection: Selection) -> dict[str, int]:
    """Return the number of a recording's judged lines, and the sum of their errors (one minus the score)."""
    scores = [score for score, reason in selection.labelled_lines() if reason not in UNJUDGED]
    return {"lines": len(scores), "error": sum(round(_SCORE_SCALE * (1 - score)) for score in scores)}


def filter_channel(
    channel_id: str,
    selections: Iterable[Selection],
    sums: dict[str, int],
    histogram: dict[int, int],
    settings: SourceSettings,
) -> Iterator[Selection]:
    """Filter one channel's recordings, given the whole channel's `error_sums` and score histogram."""
    if channel_id in settings.drop or sums["error"] > settings.max_error * _SCORE_SCALE * sums["lines"]:
        return (selection.dropped_whole() for selection in selections)
    lowest_bin = quantile_bin(histogram, settings.worst_shares.get(channel_id, settings.worst_share))
    return (drop_below(selection, lowest_bin, Reason.PROXY_ERROR) for selection in selections)
