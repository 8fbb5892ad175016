"""Add a recording's unlabelled speech to its selection, without touching what was decided of its captions."""

from dataclasses import replace

from owsmith.pipeline.evidence import load_carried, load_evidence
from owsmith.pipeline.ingest.archives import UnpackedFiles
from owsmith.pipeline.measure.cache import EvidenceCache
from owsmith.pipeline.repair.regions import RegionJob, TrackRepair
from owsmith.schemas.evidence import Evidence, Line, TrackKind
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recipe import Recipe
from owsmith.schemas.selection import JudgedLine, Selection


class UnlabelledRepair(TrackRepair):
    """Adds a track of speech without text, for self-supervised training."""

    def __init__(self, recipe: Recipe, store: EvidenceCache) -> None:
        super().__init__(recipe, store, "unlabelled")

    def _reason(self, line: Line) -> Reason | None:
        if line.taken_down:
            return Reason.TAKEN_DOWN
        wanted = self.recipe.filter.languages
        return Reason.UNWANTED_LANGUAGE if wanted and line.language not in wanted else None

    def _measure(self, job: RegionJob, files: UnpackedFiles) -> Evidence:
        from owsmith.pipeline.repair.unlabelled_lines import add_unlabelled_lines  # imports torch

        return add_unlabelled_lines(job.selection.measured, job.regions, self.recipe.measure, files)

    def _select(self, job: RegionJob, evidence: Evidence) -> Selection:
        old = job.selection
        if not evidence.lines:
            return old
        added = [JudgedLine(self._reason(line)) for line in evidence.lines[len(old.reasons) :]]
        return replace(old, measured=job.measured(evidence)).with_lines(evidence, [*old.lines, *added])

    def _restore_carried(self, selection: Selection) -> Selection:
        """Give a carried recording back the unlabelled lines that had windows, which `FilterLines` has dropped."""
        if selection.is_dropped_whole or TrackKind.UNLABELLED not in selection.kinds:
            return selection
        rows, reasons = load_carried(selection.measured).lines, list(selection.reasons)
        for index, line in enumerate(load_evidence(selection.measured, words=False).lines):
            is_unlabelled = selection.kinds[index] == TrackKind.UNLABELLED
            if is_unlabelled and rows[index]["window_id"] and reasons[index] == Reason.UNCAPTIONED_SPEECH:
                reasons[index] = self._reason(line)
        return replace(selection, reasons=tuple(reasons))

    def look_up(self, selection: Selection) -> Selection | RegionJob:
        if selection.split != "train":  # a held-out channel's speech is not for any training
            return selection
        if selection.measured.carried_path:
            return self._restore_carried(selection)
        return super().look_up(selection)
