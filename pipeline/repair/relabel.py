"""Have a model transcribe the speech that has no usable caption. A model of another kind must bear its lines out."""

import posixpath
from dataclasses import dataclass, replace

from owsmith.models import hub
from owsmith.pipeline.measure.store import EvidenceStore, Measured, read_evidence, stored
from owsmith.pipeline.select.judge import judge
from owsmith.pipeline.select.pack import pack
from owsmith.pipeline.select.selection import Selection
from owsmith.pipeline.sources.archives import Files
from owsmith.schemas.errors import UserError
from owsmith.schemas.evidence import Evidence
from owsmith.schemas.reasons import MISLABELLED, TEXTLESS, Reason
from owsmith.schemas.recipe import Recipe
from owsmith.schemas.records import Fault, Span
from owsmith.schemas.spans import outside, overlap
from owsmith.schemas.units import Seconds

_UNUSABLE = {
    *MISLABELLED,
    *(Reason.UNVERIFIABLE, Reason.LOW_SCORE, Reason.PROXY_ERROR, Reason.AUTOMATIC_CAPTIONS, Reason.MACHINE_CAPTIONS),
}
_SHORTEST: Seconds = 1.0


@dataclass(frozen=True)
class Job:
    selection: Selection
    stretches: tuple[Span, ...] | None  # None for all of a recording that has no evidence
    path: str

    @property
    def seconds(self) -> Seconds:
        if self.stretches is None:
            return self.selection.measured.recording.duration
        return sum(end - start for start, end in self.stretches)


def open_stretches(selection: Selection, evidence: Evidence, recipe: Recipe) -> tuple[Span, ...]:
    """What lies between the usable lines, where it holds speech."""
    spans = [
        (line.placement.span, reason)
        for line, reason in zip(evidence.lines, selection.reasons, strict=True)
        if line.placement
    ]
    speech = sorted([*evidence.uncaptioned, *(span for span, reason in spans if reason in _UNUSABLE)])
    taken = [
        *(span for span, reason in spans if reason not in _UNUSABLE),
        *(window.span for window in pack(evidence, selection.reasons, recipe.pack).windows),
        *evidence.damaged,
        *(gap.span for gap in evidence.gaps if not gap.is_pause),
    ]
    return tuple(
        span
        for span in outside(taken, evidence.duration)
        if span.end - span.start >= _SHORTEST and overlap(span, speech)
    )


@dataclass(frozen=True)
class Relabeller:
    recipe: Recipe
    store: EvidenceStore
    version: str

    @classmethod
    def of(cls, recipe: Recipe, store: EvidenceStore) -> "Relabeller":
        name = recipe.relabel.model.partition("@")[0]
        if name in (each.partition("@")[0] for each in (recipe.measure.aligner, *recipe.measure.aligners.values())):
            raise UserError(f"{name} is the aligner, and would check its own work: name another in relabel.model.")
        return cls(recipe, store, hub.version(recipe.relabel.model))

    def _finished(self, job: Job, found: Evidence | Fault) -> Selection:
        """A recording that could not be relabelled stays as it was."""
        old = job.selection
        if isinstance(found, Fault) or not (found.lines and found.lines[-1].by_model):
            return old
        recording = replace(old.measured.recording, fault=None, duration=found.duration)
        new = judge(Measured(recording, job.path, tuple(filter(None, [old.measured.evidence_path]))), self.recipe)
        return replace(new, reasons=old.reasons + new.reasons[len(old.reasons) :])

    def recall(self, selection: Selection) -> Selection | Job:
        """The job, if it has yet to be done."""
        recording, earlier = selection.measured.recording, selection.measured.evidence_path
        if selection.is_barred or Reason.TAKEN_DOWN in selection.reasons:
            return selection
        if earlier:
            if not (stretches := open_stretches(selection, selection.measured.evidence(), self.recipe)):
                return selection
        elif not (recording.fault and recording.fault.reason in TEXTLESS and recording.stamp):
            return selection
        basis = posixpath.basename(earlier or self.store.path_of(recording))
        wanted = stretches if earlier else None
        job = Job(selection, wanted, self.store.path_for(["relabel", basis, self.version, wanted]))
        return job if (found := read_evidence(job.path)) is None else self._finished(job, found)

    def relabel(self, job: Job, files: Files) -> Selection:
        from owsmith.pipeline.repair.model_lines import add_model_lines  # imports torch

        return self._finished(
            job, stored(job.path, lambda: add_model_lines(job.selection.measured, job.stretches, self.recipe, files))
        )
