"""Give lines the text that a person typed, and cache the evidence that aligning it gives."""

import posixpath
from dataclasses import dataclass, replace

from owsmith.pipeline.evidence import load_evidence
from owsmith.pipeline.ingest.archives import UnpackedFiles
from owsmith.pipeline.measure.cache import EvidenceCache
from owsmith.pipeline.overrides.apply import DecidedLine, decided_lines
from owsmith.pipeline.repair.regions import RegionJob, TrackRepair, may_repair
from owsmith.schemas.evidence import Evidence, TrackKind, missing_audio
from owsmith.schemas.overrides import Action, Overrides
from owsmith.schemas.reasons import Reason, Rule
from owsmith.schemas.recipe import Recipe
from owsmith.schemas.recording import Span
from owsmith.schemas.selection import JudgedLine, Selection
from owsmith.schemas.spans import complement, overlap_seconds


@dataclass(frozen=True)
class _CorrectionJob(RegionJob):
    corrections: list[DecidedLine]


class CorrectionRepair(TrackRepair):
    """Aligns the corrections of one kind of line. `apply_overrides` then keeps those that were aligned."""

    def __init__(self, recipe: Recipe, store: EvidenceCache, overrides: Overrides, kind: TrackKind) -> None:
        super().__init__(recipe, store)
        self._overrides, self._kind = overrides, kind

    def _corrections(self, selection: Selection, evidence: Evidence) -> list[DecidedLine]:
        return [
            decided
            for decided in decided_lines(selection, evidence, self._overrides, self._kind)
            if decided.override.action == Action.CORRECT and decided.override.corrected_text != decided.line.text
            if not evidence.line_tracks[decided.number].subtitle_language
        ]

    def _regions(self, selection: Selection, evidence: Evidence, corrections: list[DecidedLine]) -> tuple[Span, ...]:
        """Return the audio that is free around the corrected lines, since their old text may have lacked words."""
        corrected = {decided.number for decided in corrections}
        taken = missing_audio(evidence.damaged, evidence.gaps)
        for index, line in enumerate(evidence.lines):
            is_in_the_way = selection.kinds[index] == self._kind or not selection.reasons[index]
            if line.alignment and is_in_the_way and index not in corrected:
                taken.append(line.alignment.span)
        places = [decided.place for decided in corrections]
        free = complement(taken, evidence.duration)
        return tuple(span for span in free if any(overlap_seconds(span, [place]) for place in places))

    def _job_for(self, selection: Selection) -> RegionJob | None:
        path = selection.measured.evidence_path
        if not (path and selection.id in self._overrides.on_lines and may_repair(selection)):
            return None
        evidence = load_evidence(selection.measured, words=False)
        corrections = self._corrections(selection, evidence)
        if not (regions := corrections and self._regions(selection, evidence, corrections)):
            return None
        texts = [(each.number, each.override.start, each.override.corrected_text) for each in corrections]
        result_path = self._store.key_path(["correct", posixpath.basename(path), texts, regions])
        return _CorrectionJob(selection, regions, result_path, corrections)

    def _measure(self, job: RegionJob, files: UnpackedFiles) -> Evidence:
        from owsmith.pipeline.overrides.align_corrections import align_corrections  # imports torch

        assert isinstance(job, _CorrectionJob)
        return align_corrections(job.selection.measured, job.corrections, job.regions or (), self.recipe, files)

    def _select(self, job: RegionJob, evidence: Evidence) -> Selection:
        lines = job.selection.lines
        for index, line in enumerate(evidence.lines):
            if line.replaced_text and not line.alignment:
                lines[index] = (
                    JudgedLine(Reason.MISMATCH, Rule.NOT_ALIGNED) if line.text else JudgedLine(Reason.NO_WORDS)
                )
        return replace(job.selection, measured=job.measured(evidence)).with_lines(evidence, lines)
