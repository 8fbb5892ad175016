"""Provide the Beam step that decides something from counts over all the recordings, and applies it to each."""

from collections.abc import Callable, Iterable
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsDict

from owsmith.pipeline.runtime.shuffle import sum_counts, wait_on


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
        totals = elements | "Count" >> beam.FlatMap(self._count) | "Add up" >> beam.CombinePerKey(sum_counts)
        decisions = AsDict(totals | "Decide" >> beam.MapTuple(self._decide))
        return wait_on(elements, "Await the decisions", decisions) | "Apply" >> beam.Map(self._apply, decisions)
