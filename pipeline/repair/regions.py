"""Find the regions of a recording that have speech but no usable caption, and add a track for them."""

import posixpath
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

from owsmith.pipeline.evidence import load_evidence, measure_and_cache, read_evidence
from owsmith.pipeline.ingest.archives import UnpackedFiles
from owsmith.pipeline.measure.cache import EvidenceCache
from owsmith.pipeline.pack.windows import pack
from owsmith.schemas.evidence import Evidence, missing_audio
from owsmith.schemas.reasons import OVERRULABLE, UNUSABLE_CAPTIONS, Reason
from owsmith.schemas.recipe import Recipe
from owsmith.schemas.recording import Fault, Span
from owsmith.schemas.selection import Measured, Selection
from owsmith.schemas.spans import complement, overlap_seconds
from owsmith.schemas.units import Seconds

_UNUSABLE = {*OVERRULABLE, Reason.AUTOMATIC_CAPTIONS, Reason.MACHINE_CAPTIONS}
_MIN_REGION_SECONDS: Seconds = 1.0


def may_repair(selection: Selection) -> bool:
    """Return whether a recording's audio is at hand, and may be used."""
    return not (selection.is_dropped_whole or selection.measured.carried_path or Reason.TAKEN_DOWN in selection.reasons)


def unlabelled_regions(selection: Selection, evidence: Evidence, recipe: Recipe) -> tuple[Span, ...]:
    """Return the spans between the usable lines that hold speech."""
    speech = list(evidence.captions.uncovered)
    taken = missing_audio(evidence.damaged, evidence.gaps)
    for line, reason in zip(evidence.lines, selection.reasons, strict=True):
        if line.alignment:
            (speech if reason in _UNUSABLE else taken).append(line.alignment.span)
    # A pause inside a window is in use too.
    taken += [window.span for window in pack(evidence, selection.reasons, recipe.pack).windows]
    speech.sort()
    return tuple(
        span
        for span in complement(taken, evidence.duration)
        if span.end - span.start >= _MIN_REGION_SECONDS and overlap_seconds(span, speech)
    )


@dataclass(frozen=True)
class RegionJob:
    """Regions of one recording that are yet to be measured, and where the result will be cached."""

    selection: Selection
    regions: tuple[Span, ...] | None  # None for all of a recording that has no evidence
    path: str

    @property
    def seconds(self) -> Seconds:
        if self.regions is None:
            return self.selection.measured.recording.duration
        return sum(end - start for start, end in self.regions)

    def measured(self, evidence: Evidence) -> Measured:
        """Return the recording's record with the new evidence, and without the fault of having no captions."""
        measured = self.selection.measured.with_evidence(self.path)
        return replace(measured, recording=replace(measured.recording, fault=None, duration=evidence.duration))


class TrackRepair(ABC):
    """Adds a track to each recording for its regions without a usable caption, and caches the new evidence.

    `cache_key` is what the result depends on, beside the old evidence and the regions.
    """

    def __init__(self, recipe: Recipe, store: EvidenceCache, *cache_key: str) -> None:
        self.recipe, self._store, self._cache_key = recipe, store, cache_key

    @abstractmethod
    def _measure(self, job: RegionJob, files: UnpackedFiles) -> Evidence:
        """Return the recording's evidence with the lines that the job's regions give, if any."""

    @abstractmethod
    def _select(self, job: RegionJob, evidence: Evidence) -> Selection:
        """Return the job's selection with the lines of the new track. What was decided of the others stands."""

    def _finish(self, job: RegionJob, result: Evidence | Fault) -> Selection:
        """Return the selection after a job. A recording that could not be repaired stays as it was."""
        return job.selection.after(result) if isinstance(result, Fault) else self._select(job, result)

    def _job_for(self, selection: Selection) -> RegionJob | None:
        measured = selection.measured
        recording = measured.recording
        if not may_repair(selection):
            return None
        if measured.evidence_path:
            regions = unlabelled_regions(selection, load_evidence(measured), self.recipe)
            if not regions:
                return None
        elif recording.fault and recording.fault.reason in UNUSABLE_CAPTIONS and recording.stamp:
            regions = None
        else:
            return None
        old_key = posixpath.basename(measured.evidence_path or self._store.recording_path(recording))
        return RegionJob(selection, regions, self._store.key_path([*self._cache_key, old_key, regions]))

    def look_up(self, selection: Selection) -> Selection | RegionJob:
        """Return the finished selection if there is nothing to do or the cache has the result, or else the job."""
        job = self._job_for(selection)
        if not job:
            return selection
        result = read_evidence(job.path, words=False)
        return job if result is None else self._finish(job, result)

    def run(self, job: RegionJob, files: UnpackedFiles) -> Selection:
        """Measure a job's regions, cache the result, and return the finished selection."""
        result = measure_and_cache(job.path, job.selection.measured.recording, lambda: self._measure(job, files))
        return self._finish(job, result)
