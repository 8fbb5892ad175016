"""Define the Beam steps of the repairs. Each passes its input on unchanged unless the recipe asks for it."""

from functools import partial

import apache_beam as beam

from owsmith.io import storage
from owsmith.pipeline.decontaminate.transforms import ExcludeTestSets
from owsmith.pipeline.dedup.transforms import DeduplicateUnlabelled
from owsmith.pipeline.filter.transforms import ScoreLines
from owsmith.pipeline.ingest.transforms import CacheLookup, MapWithAudio
from owsmith.pipeline.measure.cache import EvidenceCache
from owsmith.pipeline.repair.regions import RegionJob, TrackRepair
from owsmith.pipeline.repair.relabel import PseudoLabelRepair
from owsmith.pipeline.repair.restore import StyleRepair
from owsmith.pipeline.repair.unlabelled import UnlabelledRepair
from owsmith.pipeline.runtime.parallel_map import parallel_map
from owsmith.pipeline.runtime.shuffle import Reshuffle
from owsmith.schemas.evidence import UNLABELLED_KINDS
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recipe import Recipe
from owsmith.schemas.recording import Failure, Recording
from owsmith.schemas.selection import Selection


def _killed(job: RegionJob) -> Selection:
    return job.selection.after(Failure(Reason.FAILED, "going over it again killed the worker twice"))


def _selection_of(element: Selection | RegionJob) -> Selection:
    return element.selection if isinstance(element, RegionJob) else element


def _recording_of(element: Selection | RegionJob) -> Recording:
    return _selection_of(element).measured.recording


def _look_up(repair: TrackRepair, element: Selection | RegionJob) -> Selection | RegionJob:
    return repair.look_up(_selection_of(element))


def run_repair(selections: beam.PCollection, title: str, repair: TrackRepair) -> beam.PCollection:
    """Run a repair on each `Selection`, unless the cache has its result."""
    cache = CacheLookup(partial(_look_up, repair), Selection)
    with_audio = MapWithAudio(
        repair.run, _recording_of, title, lambda job: job.seconds, _killed, cache, runs_models=True
    )
    # The reshuffle keeps a runner from running the models again when a later step is retried.
    return selections | title >> with_audio | "Checkpoint" >> Reshuffle()


class Relabel(beam.PTransform):
    """Add pseudo-labels to each `Selection`, for the speech that has no usable caption. It follows `FilterLines`.

    Args:
        recipe: the settings of the build; this step does nothing unless `relabel.model` names a model.
        evidence: the folder in which measurements are cached.
    """

    def __init__(self, recipe: Recipe, evidence: storage.StrPath) -> None:
        self._settings, self._repair = recipe.filter, None
        if recipe.relabel.model:
            self._repair = PseudoLabelRepair(recipe, EvidenceCache.in_folder(evidence, recipe.measure))

    def expand(self, selections: beam.PCollection) -> beam.PCollection:
        if not self._repair:
            return selections
        return run_repair(selections, "Relabelling", self._repair) | ScoreLines(self._settings)


class RestoreStyle(beam.PTransform):
    """Give case and punctuation to the lines of each `Selection` that lack them. It follows `AssignSplits`.

    Args:
        recipe: the settings of the build; this step does nothing unless `restore.model` names a model.
        evidence: the folder in which measurements are cached.
    """

    def __init__(self, recipe: Recipe, evidence: storage.StrPath) -> None:
        self._repair = None
        if recipe.restore.model:
            self._repair = StyleRepair(recipe, EvidenceCache.in_folder(evidence, recipe.measure))

    def expand(self, selections: beam.PCollection) -> beam.PCollection:
        if not self._repair:
            return selections
        restore = parallel_map(
            self._repair.run, title="Restoring", runs_models=True, seconds=lambda selection: selection.seconds
        )
        return selections | "Reshuffle" >> Reshuffle() | "Restore" >> restore | "Checkpoint" >> Reshuffle()


class KeepUnlabelled(beam.PTransform):
    """Add to each `Selection` its speech that has no usable caption. It comes last before writing.

    That speech loses to any labelled copy, so the labelled windows are the same with it and without.

    Args:
        recipe: the settings of the build; this step does nothing unless `unlabelled.keep` is set.
        evidence: the folder in which measurements are cached.
        exclusion: the step that dropped the test sets, so that they are dropped from this speech too.
    """

    def __init__(self, recipe: Recipe, evidence: storage.StrPath, exclusion: ExcludeTestSets | None = None) -> None:
        self._recipe, self._exclusion, self._repair = recipe, exclusion, None
        if recipe.unlabelled.keep:
            self._repair = UnlabelledRepair(recipe, EvidenceCache.in_folder(evidence, recipe.measure))

    def expand(self, selections: beam.PCollection) -> beam.PCollection:
        if not self._repair:
            return selections
        selections = run_repair(selections, "Gathering", self._repair)
        if self._exclusion:
            selections = self._exclusion.drop_from_tracks(selections, UNLABELLED_KINDS)
        return selections | DeduplicateUnlabelled(self._recipe)
