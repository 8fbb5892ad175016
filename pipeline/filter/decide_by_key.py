"""Provide the Beam step that decides something from counts over all the recordings, and applies it to each."""

from collections.abc import Callable, Iterable
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsDict

from owsmith.pipeline.runtime.shuffle import sum_counts, wait_on


def _add_up(pairs: Iterable[tuple[Any, dict[Any, int]]]) -> tuple[Any, dict[Any, int]]:
    """Add up the tables of pairs that share a key, and return that key with the sum. No pairs give the key None."""
    listed = list(pairs)
    return next((key for key, _ in listed if key is not None), None), sum_counts(counts for _, counts in listed)


class DecideByKey(beam.PTransform):
    """Add up counts by key over all the elements, decide something for each key, and apply that to each element.

    Args:
        count: yields an element's keys, each with its table of counts.
        decide: returns a key with its decision, given the key and the sum of its tables.
        apply: returns a new element, given the old one and the decisions by key.
    """

    def __init__(
        self,
        count: Callable[[Any], Iterable[tuple[Any, dict[Any, int]]]],
        decide: Callable[[Any, Any], tuple[Any, Any]],
        apply: Callable[[Any, Any], Any],
    ) -> None:
        self._count, self._decide, self._apply = count, decide, apply

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        # Beam warns of each key that is a named tuple, so the shuffle's key is text.
        keyed = elements | "Count" >> beam.FlatMap(self._count) | "Key" >> beam.Map(lambda pair: (ascii(pair[0]), pair))
        totals = keyed | "Add up" >> beam.CombinePerKey(_add_up) | beam.Values()
        decisions = AsDict(totals | "Decide" >> beam.MapTuple(self._decide))
        return wait_on(elements, "Await the decisions", decisions) | "Apply" >> beam.Map(self._apply, decisions)
