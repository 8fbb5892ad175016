"""Define the Beam step that filters lines: by the rules, by their scores, by channel and by a quantile."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam

from owsmith.pipeline.filter import by_channel, calibration, quantile, target
from owsmith.pipeline.filter.carried import judge_or_carry
from owsmith.pipeline.filter.decide_by_key import DecideByKey
from owsmith.pipeline.runtime.parallel_map import CHEAP_BATCH_SIZE, parallel_map
from owsmith.pipeline.runtime.shuffle import CoGroupByKey, sum_counts
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recipe import FilterSettings, Recipe, SourceSettings
from owsmith.schemas.selection import Selection


def _drop_low_scores(selection: Selection, lowest_bins: dict[str, int]) -> Selection:
    return quantile.drop_below(selection, lowest_bins[selection.language], Reason.LOW_SCORE)


def _filter_channel(keyed: tuple[str, dict[str, Iterable[Any]]], settings: SourceSettings) -> Iterator[Selection]:
    channel_id, joined = keyed
    (errors,), (histogram,) = joined["errors"], joined["scores"]
    return by_channel.filter_channel(channel_id, joined["selections"], errors, histogram, settings)


def _calibrated(selection: Selection, calibrations: dict[Any, Any], settings: FilterSettings) -> Selection:
    return target.with_histograms(target.drop_likely_wrong(calibration.with_scores(selection, calibrations), settings))


class ScoreLines(beam.PTransform):
    """Calibrate the scores of each `Selection`'s new lines, and drop lines until the label error meets the target."""

    def __init__(self, settings: FilterSettings) -> None:
        self._settings = settings

    def expand(self, selections: beam.PCollection) -> beam.PCollection:
        calibrate = DecideByKey(
            lambda selection: selection.histograms.log_ratios.items(),
            calibration.fit_calibration,
            partial(_calibrated, settings=self._settings),
        )
        meet_target = DecideByKey(
            lambda selection: selection.histograms.errors.items(),
            partial(target.highest_bin, settings=self._settings),
            partial(target.drop_over_target, settings=self._settings),
        )
        counted = selections | "Count log ratios" >> beam.Map(calibration.with_histograms)
        return counted | "Calibrate" >> calibrate | "Meet the target" >> meet_target


class FilterLines(beam.PTransform):
    """Turn each `Measured` into a `Selection`, with a reason for each line that does not say what was spoken.

    Args:
        recipe: the settings of the build; this step reads `[filter]`, `[sources]` and `[translations]`.
    """

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe

    def _by_channel(self, selections: beam.PCollection) -> beam.PCollection:
        keyed = selections | "By channel" >> beam.Map(lambda selection: (selection.channel_id, selection))

        def totals(count: Callable[[Selection], dict[Any, int]]) -> beam.PCollection:
            counted = keyed | count.__name__ >> beam.MapTuple(lambda channel, selection: (channel, count(selection)))
            return counted | f"Add up {count.__name__}" >> beam.CombinePerKey(sum_counts)

        errors, scores = totals(by_channel.error_sums), totals(quantile.score_histogram)
        joined = {"selections": keyed, "errors": errors, "scores": scores} | CoGroupByKey()
        return joined | beam.FlatMap(_filter_channel, self._recipe.sources)

    def _by_quantile(self, selections: beam.PCollection) -> beam.PCollection:
        fraction = self._recipe.filter.score_quantile
        return selections | "Quantile" >> DecideByKey(
            lambda selection: [(selection.language, quantile.score_histogram(selection))],
            lambda language, scores: (language, quantile.quantile_bin(scores, fraction)),
            _drop_low_scores,
        )

    def expand(self, measured: beam.PCollection) -> beam.PCollection:
        selections = measured | "Judge" >> parallel_map(
            partial(judge_or_carry, recipe=self._recipe), batch_size=CHEAP_BATCH_SIZE
        )
        selections |= ScoreLines(self._recipe.filter)
        if self._recipe.sources.are_filtered:
            selections = self._by_channel(selections)
        if self._recipe.filter.score_quantile:
            selections = self._by_quantile(selections)
        return selections
