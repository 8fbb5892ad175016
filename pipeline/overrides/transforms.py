"""Define the Beam step that applies a person's decisions."""

from collections.abc import Sequence

import apache_beam as beam

from owsmith.io import storage
from owsmith.pipeline.measure.cache import EvidenceCache
from owsmith.pipeline.overrides.apply import apply_overrides
from owsmith.pipeline.overrides.corrections import CorrectionRepair
from owsmith.pipeline.repair.transforms import run_repair
from owsmith.schemas.evidence import TrackKind
from owsmith.schemas.overrides import Action, Override, Overrides
from owsmith.schemas.recipe import Recipe


class ApplyOverrides(beam.PTransform):
    """Correct, keep and drop each `Selection`'s lines of one kind, once the models have judged them.

    Args:
        rows: the decisions, the oldest first.
        recipe: the settings of the build.
        evidence: the folder in which measurements are cached.
        kind: the kind of line.
    """

    def __init__(self, rows: Sequence[Override], recipe: Recipe, evidence: storage.StrPath, kind: TrackKind) -> None:
        super().__init__(f"Overrides of {kind}")
        self._overrides, self._kind, self._repair = Overrides(rows), kind, None
        if any(row.action == Action.CORRECT for row in rows):
            cache = EvidenceCache.in_folder(evidence, recipe.measure)
            self._repair = CorrectionRepair(recipe, cache, self._overrides, kind)

    def expand(self, selections: beam.PCollection) -> beam.PCollection:
        if self._repair:
            selections = run_repair(selections, "Correcting", self._repair)
        return selections | beam.Map(apply_overrides, self._overrides, self._kind) if self._overrides else selections
