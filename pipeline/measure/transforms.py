"""Beam: measure the recordings."""

from functools import partial

import apache_beam as beam

from owsmith.pipeline.corpora.describe import expected_seconds
from owsmith.pipeline.engine.shuffles import Deal, Merge
from owsmith.pipeline.engine.spread import CHEAP, spread
from owsmith.pipeline.measure.store import EvidenceStore, Measured, failed
from owsmith.pipeline.sources.transforms import WithAudio
from owsmith.schemas import storage
from owsmith.schemas.recipe import Recipe


class Measure(beam.PTransform):
    """From each `Recording` to a `Measured`, with its evidence stored in a folder. What is there is not done again."""

    def __init__(self, recipe: Recipe, evidence: storage.StrPath) -> None:
        self._store = EvidenceStore.at(evidence, recipe.measure)

    def expand(self, recordings: beam.PCollection) -> beam.PCollection:
        killed = partial(failed, detail="measuring it killed the worker twice")
        # Looking up comes first, so that an archive whose recordings are all measured is not opened.
        looked_up = recordings | "Deal out" >> Deal() | "Look up" >> spread(self._store.recall, together=CHEAP)
        known = looked_up | "Known" >> beam.Filter(lambda each: isinstance(each, Measured))
        new = (
            looked_up
            | "New" >> beam.Filter(lambda each: not isinstance(each, Measured))
            | "Measure" >> WithAudio(self._store.measure, lambda each: each, "Measuring", expected_seconds, killed)
        )
        # The reshuffle keeps a runner from measuring again when a later step is retried.
        return (known, new) | Merge() | "Settle" >> Deal()
