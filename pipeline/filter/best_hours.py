"""Keep the best windows that fit a number of hours: in each channel, in each language and in all.

Whole windows are ranked, since a choice of single lines would leave short ones. Histograms of the ranks add up exactly
across workers.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import apache_beam as beam
import xxhash

from owsmith.pipeline.evidence import load_carried, load_evidence
from owsmith.pipeline.filter.decide_by_key import DecideByKey
from owsmith.pipeline.filter.target import error_bin
from owsmith.pipeline.pack.windows import labelled_windows, pack
from owsmith.pipeline.runtime.parallel_map import CHEAP_BATCH_SIZE, parallel_map
from owsmith.schemas.evidence import LABELLED_KINDS
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recipe import Recipe
from owsmith.schemas.recording import Span
from owsmith.schemas.selection import Selection
from owsmith.schemas.window_ids import window_span

# Ties go by a hash, whose bins are 0.5% wide on a log scale: a few hours are then chosen as exactly as many.
_HASH_BINS_PER_NAT = 200

Rank = tuple[int, int]  # the bins of a window's expected error and of its hash; the lowest is the best


class _RankedWindow(NamedTuple):
    rank: Rank
    language: str
    milliseconds: int
    lines: list[int]


class _Ranked(NamedTuple):
    selection: Selection
    windows: list[_RankedWindow]  # those that are still kept


def _windows(selection: Selection, recipe: Recipe) -> Iterator[tuple[Span, str, list[int]]]:
    """Yield the span, the language and the lines of each window with text that a recording would have."""
    if selection.measured.carried_path:
        rows, by_id = load_carried(selection.measured).lines, defaultdict(list)
        for row in rows:
            if row["window_id"] and selection.kinds[row["line"]] in LABELLED_KINDS:
                by_id[row["window_id"]].append(row["line"])
        for window_id, lines in by_id.items():
            if not any(selection.reasons[index] for index in lines):
                yield window_span(window_id), rows[lines[0]]["language"], lines
    elif selection.kept:
        evidence = load_evidence(selection.measured)
        for window in labelled_windows(evidence, pack(evidence, selection.reasons, recipe.pack).windows):
            yield window.span, evidence.lines[window.lines[0]].language, window.lines


def _expected_error(selection: Selection, lines: list[int]) -> float:
    """Return the mean expected error of some lines, by length. Where there is no estimate, the score stands in."""
    errors = (selection.errors[index] or 1 - selection.scores[index] for index in lines)
    lengths = [selection.lengths[index] for index in lines]
    return math.sumprod(errors, lengths) / max(sum(lengths), 1e-3)


def _rank_windows(selection: Selection, recipe: Recipe) -> _Ranked:
    windows = []
    for span, language, lines in _windows(selection, recipe):
        number = xxhash.xxh3_64_intdigest(ascii((selection.id, lines[0])).encode())
        rank = error_bin(_expected_error(selection, lines)), round(_HASH_BINS_PER_NAT * math.log1p(number))
        windows.append(_RankedWindow(rank, language, round(1000 * (span.end - span.start)), lines))
    return _Ranked(selection, windows)


def _group(setting: str, selection: Selection, window: _RankedWindow) -> str:
    """Return the name of the group of windows whose hours a setting limits."""
    return {"max_channel_hours": selection.channel_id, "max_language_hours": window.language}.get(setting, "")


def _histograms(ranked: _Ranked, setting: str) -> Iterator[tuple[str, dict[Rank, int]]]:
    by_group: dict[str, Counter[Rank]] = defaultdict(Counter)
    for window in ranked.windows:
        by_group[_group(setting, ranked.selection, window)][window.rank] += window.milliseconds
    return ((group, dict(histogram)) for group, histogram in by_group.items())


def _first_rank_over(group: str, histogram: dict[Rank, int], hours: float) -> tuple[str, Rank | None]:
    """Return the best rank that no longer fits in so many hours, or None if all do."""
    milliseconds = 0
    for rank in sorted(histogram):
        milliseconds += histogram[rank]
        if milliseconds > 3_600_000 * hours:
            return group, rank
    return group, None


def _drop_over(ranked: _Ranked, limits: Mapping[str, Rank | None], setting: str) -> _Ranked:
    kept, dropped = [], []
    for window in ranked.windows:
        limit = limits[_group(setting, ranked.selection, window)]
        if limit is None or window.rank < limit:
            kept.append(window)
        else:
            dropped += window.lines
    return _Ranked(ranked.selection.dropping(dict.fromkeys(dropped, Reason.OVER_HOURS), setting), kept)


class SelectBestHours(beam.PTransform):
    """Drop each `Selection`'s windows that are not among the best within `[select]`'s hours. It follows `Deduplicate`.

    Args:
        recipe: the settings of the build; this step does nothing unless `[select]` sets a limit.
    """

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe

    def expand(self, selections: beam.PCollection) -> beam.PCollection:
        limits = self._recipe.select.limits
        if not limits:
            return selections
        ranked = selections | "Rank" >> parallel_map(
            partial(_rank_windows, recipe=self._recipe), batch_size=CHEAP_BATCH_SIZE
        )
        for setting, hours in limits.items():
            ranked |= setting >> DecideByKey(
                partial(_histograms, setting=setting),
                partial(_first_rank_over, hours=hours),
                partial(_drop_over, setting=setting),
            )
        return ranked | beam.Map(lambda each: each.selection)
