"""Beam: measure the recordings."""

from functools import partial

import apache_beam as beam

from owsmith.pipeline.corpora.describe import expected_seconds
from owsmith.pipeline.engine.shuffles import Deal
from owsmith.pipeline.measure.store import EvidenceStore, Measured, failed
from owsmith.pipeline.sources.transforms import Recall, WithAudio
from owsmith.schemas import storage
from owsmith.schemas.recipe import Recipe


class Measure(beam.PTransform):
    """From each `Recording` to a `Measured`, with its evidence stored in a folder. What is there is not done again."""

    def __init__(self, recipe: Recipe, evidence: storage.StrPath) -> None:
        self._store = EvidenceStore.at(evidence, recipe.measure)

    def expand(self, recordings: beam.PCollection) -> beam.PCollection:
        killed = partial(failed, detail="measuring it killed the worker twice")
        recall = Recall(self._store.recall, lambda each: isinstance(each, Measured))
        work = WithAudio(self._store.measure, lambda each: each, "Measuring", expected_seconds, killed, recall)
        # The second reshuffle keeps a runner from measuring again when a later step is retried.
        return recordings | "Deal out" >> Deal() | "Measure" >> work | "Settle" >> Deal()
