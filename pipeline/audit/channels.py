"""Aggregate statistics by channel, and find the channels that are often wrong or have an unusual style.

A channel is whatever `channel_id` names: a video channel, a speaker or a folder. The report calls it a source.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from owsmith.pipeline.audit.columns import to_floats
from owsmith.pipeline.audit.stats import RecordingStats
from owsmith.pipeline.audit.style import STYLE_FEATURES
from owsmith.schemas.reasons import KEPT

_MIN_LINES_FOR_STYLE = 5  # fewer lines may lack a comma or a capital by chance
_MIN_LINES_WITH_FEATURE = 3
# A channel is often wrong if at least this fraction of at least this many judged lines is bad.
_OFTEN_WRONG_MIN_FRACTION = 0.3
_OFTEN_WRONG_MIN_LINES = 10


def _sum_by_channel(table: pa.Table) -> pa.Table:
    """Sum the other columns by the first, `channel_id`. Arrow's `group_by` would take many times the memory."""
    channels = table["channel_id"].combine_chunks().dictionary_encode()
    codes = channels.indices.to_numpy()
    sums = [np.bincount(codes, to_floats(column), len(channels.dictionary)) for column in table.columns[1:]]
    return pa.table([channels.dictionary, *sums], names=table.column_names)


def channel_table(stats: RecordingStats, wrong_seconds: np.ndarray) -> pa.Table:
    """Return a table with one row of sums for each channel, given each recording's seconds with a wrong label."""
    columns = {
        "seconds": stats.duration,
        "kept_seconds": stats.outcome_seconds[KEPT],
        "wrong_seconds": wrong_seconds,
        "recordings": np.ones(stats.size),
    }
    columns |= {name: stats[name] for name in ("judged", "bad", "error", "with_text", *STYLE_FEATURES)}
    return _sum_by_channel(pa.table({"channel_id": pc.fill_null(stats.table["channel_id"], "")} | columns))


def merge_channel_tables(tables: list[pa.Table]) -> pa.Table:
    """Add up the results of `channel_table` for several ledger parts."""
    return tables[0] if len(tables) == 1 else _sum_by_channel(pa.concat_tables(tables))


class ChannelStats:
    """The merged table of all channels, and the rankings of it that the report shows.

    Attributes:
        findings: For each kind of finding on channels, a mask of the channels that have it.
    """

    def __init__(self, table: pa.Table) -> None:
        self._table = table.sort_by("channel_id")
        self.size = len(table)
        self.seconds = self["seconds"]
        self._bad_fraction = self["bad"] / np.maximum(self["judged"], 1)
        self.findings: dict[str, np.ndarray] = {}
        self._feature_fractions: dict[str, np.ndarray] = {}
        self._is_outlier: dict[str, np.ndarray] = {}
        for feature in STYLE_FEATURES:
            self._measure_style(feature)
        self.findings["bad_sources"] = (
            (self._bad_fraction >= _OFTEN_WRONG_MIN_FRACTION)
            & (self["judged"] >= _OFTEN_WRONG_MIN_LINES)
            & (self["kept_seconds"] > 0)
        )

    def __getitem__(self, column: str) -> np.ndarray:
        return to_floats(self._table[column])

    def _measure_style(self, feature: str) -> None:
        """Find the channels that have a style feature, and those of them that differ from the other channels."""
        lines = np.maximum(self["with_text"], 1)
        lines_with_feature = self[feature]
        fraction = lines_with_feature / lines
        has_feature = (
            (fraction >= STYLE_FEATURES[feature])
            & (lines >= _MIN_LINES_FOR_STYLE)
            & (lines_with_feature >= _MIN_LINES_WITH_FEATURE)
        )
        # A feature that the other channels share is the style of the whole corpus.
        fraction_elsewhere = (lines_with_feature.sum() - lines_with_feature) / np.maximum(lines.sum() - lines, 1)
        self._feature_fractions[feature] = fraction
        self.findings[feature] = has_feature
        self._is_outlier[feature] = has_feature & (fraction_elsewhere < fraction / 2) & (self.size > 1)

    def _report_row(self, index: int, sums: dict[str, Any]) -> dict[str, Any]:
        bad_fraction = float(self._bad_fraction[index])
        features = [name for name in STYLE_FEATURES if self.findings[name][index]]
        return {
            "channel_id": sums["channel_id"],
            "hours": round(sums["seconds"] / 3600, 5),
            "kept_hours": round(sums["kept_seconds"] / 3600, 5),
            "recordings": round(sums["recordings"]),
            "judged_lines": round(sums["judged"]),
            "bad_line_share": round(bad_fraction, 4) if sums["judged"] else None,
            "error": round(sums["error"] / sums["judged"], 4) if sums["judged"] else None,
            "bad_hours": round(sums["wrong_seconds"] / 3600, 5),
            "style": {name: round(float(self._feature_fractions[name][index]), 4) for name in features},
            "stands_apart": [name for name in features if self._is_outlier[name][index]],
        }

    def _top_rows(self, mask: np.ndarray, weights: np.ndarray, limit: int) -> list[dict[str, Any]]:
        """Return report rows for the channels in `mask` with the highest weights. Ties go to the larger channel."""
        indices = np.flatnonzero(mask)
        indices = indices[np.lexsort((-self.seconds[indices], -weights[indices].round(6)))[:limit]]
        rows = self._table.take(indices).to_pylist()
        return [self._report_row(index, sums) for index, sums in zip(indices.tolist(), rows, strict=True)]

    def worst(self, limit: int) -> list[dict[str, Any]]:
        """Return the channels with the most audio whose label is wrong."""
        return self._top_rows(np.ones(self.size, bool), self["wrong_seconds"], limit)

    def largest(self, limit: int, finding: str | None = None) -> list[dict[str, Any]]:
        """Return the channels with the most audio, optionally only those that have a finding."""
        mask = self.findings[finding] if finding else np.ones(self.size, bool)
        return self._top_rows(mask, self.seconds, limit)

    def style_outliers(self, limit: int) -> list[dict[str, Any]]:
        """Return the channels whose style is unusual, ranked by duration times the number of unusual features."""
        unusual_features = np.stack(list(self._is_outlier.values())).sum(0)
        return self._top_rows(unusual_features > 0, self.seconds * unusual_features, limit)
