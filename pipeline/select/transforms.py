"""Beam: apply the recipe. Only ids, hashes and `Selection`s cross a shuffle, and every side input is bounded."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import AsDict, AsSingleton

from owsmith.pipeline.counts import add_up
from owsmith.pipeline.runner import spread
from owsmith.pipeline.select import by_source, dedup, overlap, quantile, splits
from owsmith.pipeline.select.judge import judge
from owsmith.pipeline.select.selection import Selection
from owsmith.schemas import storage
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recipe import Recipe, SourceSettings


class _RecipeStep(beam.PTransform):
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe


def _drop_low_scores(selection: Selection, floors: dict[str, int]) -> Selection:
    return quantile.drop_below(selection, floors[selection.language], Reason.LOW_SCORE)


def _filter_source(keyed: tuple[str, dict[str, Iterable[Any]]], settings: SourceSettings) -> Iterator[Selection]:
    source, joined = keyed
    (errors,), (histogram,) = joined["errors"], joined["scores"]
    return by_source.filter_source(source, joined["own"], errors, histogram, settings)


class FilterLines(_RecipeStep):
    """From each `Measured` to a `Selection`, with a reason for each line that is not what was spoken."""

    def _by_source(self, selections: beam.PCollection) -> beam.PCollection:
        own = selections | "By source" >> beam.Map(lambda selection: (selection.channel_id, selection))

        def totals(count: Callable[[Selection], dict[Any, int]]) -> beam.PCollection:
            counted = own | count.__name__ >> beam.MapTuple(lambda source, selection: (source, count(selection)))
            return counted | f"Add up {count.__name__}" >> beam.CombinePerKey(add_up)

        joined = {"own": own, "errors": totals(by_source.error_sums), "scores": totals(quantile.score_histogram)}
        return joined | beam.CoGroupByKey() | beam.FlatMap(_filter_source, self._recipe.sources)

    def expand(self, measured: beam.PCollection) -> beam.PCollection:
        share, sources = self._recipe.filter.score_quantile, self._recipe.sources
        selections = measured | "Judge" >> spread(partial(judge, recipe=self._recipe))
        if sources.are_filtered:
            selections = self._by_source(selections)
        if not share:
            return selections
        floors = (
            selections
            | beam.Map(lambda selection: (selection.language, quantile.score_histogram(selection)))
            | beam.CombinePerKey(add_up)
            | beam.MapTuple(lambda language, scores: (language, quantile.quantile_bin(scores, share)))
        )
        return selections | beam.Map(_drop_low_scores, AsDict(floors))


class ExcludeTestSets(beam.PTransform):
    """Drop lines whose text stands in a test set. The sets are read at once, so a bad one stops the job early."""

    def __init__(self, recipe: Recipe, test_sets: Sequence[storage.StrPath]) -> None:
        self._length = recipe.dedup.overlap_words
        paths = map(storage.absolute, test_sets)
        self.phrases = overlap.merge_phrases(overlap.test_set_phrases(path, self._length) for path in paths)

    def expand(self, selections: beam.PCollection) -> beam.PCollection:
        phrases = AsSingleton(selections.pipeline | beam.Create([self.phrases]))
        return selections | beam.Map(overlap.drop_overlap, phrases, self._length, Reason.EXCLUDED)


def _with_rival(_: str, joined: dict[str, Iterable[Any]]) -> Iterator[tuple[str, tuple[int, Selection]]]:
    (rival,) = joined["own"]
    return ((recording_id, (count, rival)) for recording_id, count in joined["losers"])


def _rivals(_: str, joined: dict[str, Iterable[Any]]) -> tuple[Selection, list[Selection]]:
    (own,) = joined["own"]
    likeliest = heapq.nlargest(dedup.MAX_RIVALS, joined["rivals"], key=lambda pair: (pair[0], pair[1].id))
    return own, [rival for _, rival in likeliest]


class Deduplicate(_RecipeStep):
    """Drop lines whose audio a better recording has too, and readings of one text beyond the recipe's number."""

    def expand(self, selections: beam.PCollection) -> beam.PCollection:
        if not self._recipe.dedup.enabled:
            return selections
        max_readings = self._recipe.dedup.max_readings
        by_id = selections | "By id" >> beam.Map(lambda selection: (selection.id, selection))
        losers = (
            selections
            | "MinHash" >> spread(dedup.bucket_entries)
            | "Entries" >> beam.FlatMap(lambda entries: entries)
            | "Buckets" >> beam.GroupByKey()
            | "Vote" >> beam.FlatMapTuple(lambda _, members: dedup.votes(members, max_readings))
            | "Count votes" >> beam.CombinePerKey(sum)
            | "Likely pairs" >> beam.Filter(lambda counted: counted[1] >= dedup.VOTES_NEEDED)
            | "By rival" >> beam.MapTuple(lambda pair, count: (pair[1], (pair[0], count)))
        )
        rivals = (
            {"own": by_id, "losers": losers} | "Join rivals" >> beam.CoGroupByKey() | beam.FlatMapTuple(_with_rival)
        )
        return (
            {"own": by_id, "rivals": rivals}
            | "Join losers" >> beam.CoGroupByKey()
            | beam.MapTuple(_rivals)
            | "Verify" >> spread(partial(dedup.drop_duplicates, max_readings=max_readings))
        )


def _main_language(channel_id: str, seconds: dict[str, int]) -> tuple[str, splits.Channel]:
    language = max(sorted(seconds), key=seconds.__getitem__)
    return language, splits.Channel(splits.channel_position(channel_id), channel_id, sum(seconds.values()))


def _with_split(selection: Selection, held_out: dict[str, str]) -> Selection:
    return replace(selection, split=selection.measured.recording.split or held_out.get(selection.channel_id, "train"))


def _drop_held_out(selection: Selection, test: np.ndarray, dev: np.ndarray, length: int) -> Selection:
    for phrases in {"train": (test, dev), "dev": (test,), "test": ()}[selection.split]:
        selection = overlap.drop_overlap(selection, phrases, length, Reason.HELD_OUT_TEXT)
    return selection


class AssignSplits(_RecipeStep):
    """Give each channel a split. Text that stands in test leaves dev and train, and text in dev leaves train."""

    def expand(self, selections: beam.PCollection) -> beam.PCollection:
        settings, length = self._recipe.splits, self._recipe.dedup.overlap_words
        held_out = (
            selections
            | beam.Filter(lambda selection: selection.kept)
            | "By channel" >> beam.Map(lambda s: (s.channel_id, {s.language: round(s.seconds) or 1}))
            | "Channel sizes" >> beam.CombinePerKey(add_up)
            | beam.MapTuple(_main_language)
            | "As surveys"
            >> beam.MapTuple(lambda language, channel: (language, splits.Survey([channel], channel.seconds)))
            | "Survey languages" >> beam.CombinePerKey(splits.merge_surveys)
            | "Hold out" >> beam.FlatMapTuple(lambda _, survey: splits.hold_out(survey, settings).items())
        )
        assigned = selections | "Assign" >> beam.Map(_with_split, AsDict(held_out))

        def phrases(split: str) -> AsSingleton:
            return AsSingleton(
                assigned
                | f"In {split}" >> beam.Filter(lambda selection: selection.split == split)
                | f"Phrases of {split}" >> beam.Map(overlap.kept_phrases, length)
                | f"All of {split}" >> beam.CombineGlobally(overlap.merge_phrases)
            )

        return assigned | beam.Map(_drop_held_out, phrases("test"), phrases("dev"), length)
