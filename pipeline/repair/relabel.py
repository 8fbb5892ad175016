"""Pseudo-label the speech that has no usable caption. The CTC aligner must confirm each line."""

from dataclasses import replace

from owsmith.models import hub
from owsmith.pipeline.filter.judge import judge_lines, selection_of
from owsmith.pipeline.ingest.archives import UnpackedFiles
from owsmith.pipeline.measure.cache import EvidenceCache
from owsmith.pipeline.repair.regions import RegionJob, TrackRepair
from owsmith.schemas.errors import UserError
from owsmith.schemas.evidence import Evidence
from owsmith.schemas.recipe import Recipe
from owsmith.schemas.selection import Selection


class PseudoLabelRepair(TrackRepair):
    """Adds a track of pseudo-labels from the model that `relabel.model` names, and judges it as any other."""

    def __init__(self, recipe: Recipe, store: EvidenceCache) -> None:
        name = recipe.relabel.model.partition("@")[0]
        aligners = [recipe.measure.aligner, *recipe.measure.aligners.values()]
        if name in [aligner.partition("@")[0] for aligner in aligners]:
            raise UserError(f"{name} is the aligner, and would check its own work: name another in relabel.model.")
        wanted = recipe.filter.languages, recipe.filter.automatic_captions, recipe.filter.machine_captions
        super().__init__(recipe, store, "relabel", hub.version(recipe.relabel.model), str(wanted))

    def _measure(self, job: RegionJob, files: UnpackedFiles) -> Evidence:
        from owsmith.pipeline.repair.pseudo_label import add_pseudo_labels  # imports torch

        return add_pseudo_labels(job.selection.measured, job.regions, self.recipe, files)

    def _select(self, job: RegionJob, evidence: Evidence) -> Selection:
        old = job.selection
        if evidence.not_pseudo_labelled:
            return replace(old, not_pseudo_labelled=evidence.not_pseudo_labelled)
        lines = judge_lines(evidence, self.recipe)
        for index, decided in enumerate(old.lines):
            if not evidence.lines[index].corrected:  # what was decided of the captions stands
                lines[index] = decided
        return replace(selection_of(job.measured(evidence), evidence, lines, self.recipe), histograms=old.histograms)
