"""Beam: measure the recordings."""

from functools import partial

import apache_beam as beam

from owsmith.pipeline import storage
from owsmith.pipeline.measure.store import EvidenceStore, failed
from owsmith.pipeline.runner import spread
from owsmith.schemas.recipe import Recipe


class Measure(beam.PTransform):
    """From each `Recording` to a `Measured`, with its evidence stored in a folder. What is there is not done again."""

    def __init__(self, recipe: Recipe, evidence: storage.StrPath) -> None:
        self._store = EvidenceStore.at(evidence, recipe.measure)

    def expand(self, recordings: beam.PCollection) -> beam.PCollection:
        measure = spread(
            self._store.measure,
            "Measuring",
            seconds=lambda recording: 0.0 if recording.fault else recording.duration,
            if_killed=partial(failed, detail="measuring it killed the worker twice"),
        )
        # The second reshuffle keeps a runner from measuring again when a later step is retried.
        return recordings | "Deal out" >> beam.Reshuffle() | "Measure" >> measure | "Settle" >> beam.Reshuffle()
