"""Define the Beam step that measures recordings."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import apache_beam as beam

from owsmith.io import storage
from owsmith.language.codes import UNDETERMINED
from owsmith.pipeline.blocklist.store import TakedownsFile
from owsmith.pipeline.ingest.manifest_recording import estimate_duration
from owsmith.pipeline.ingest.transforms import CacheLookup, MapWithAudio
from owsmith.pipeline.measure.adaptation_sample import SampleRecordings, sampled_seconds
from owsmith.pipeline.measure.adapted_heads import AdaptedHeads, report_adaptation_crash
from owsmith.pipeline.measure.cache import EvidenceCache, look_up_unless_taken_down, report_worker_crash
from owsmith.pipeline.runtime.counters import count_seconds
from owsmith.pipeline.runtime.parallel_map import parallel_map
from owsmith.pipeline.runtime.shuffle import Reshuffle, wait_on
from owsmith.schemas.recipe import Recipe
from owsmith.schemas.recording import Recording
from owsmith.schemas.selection import Measured
from owsmith.schemas.units import Seconds


def _with_heads(recording: Recording, paths: Mapping[str, str]) -> Recording:
    return replace(recording, adapted_heads=paths.get(recording.stated_language, ""))


def _measured_seconds(measured: Measured) -> dict[str, Seconds]:
    return {"measured": measured.recording.duration, "failed": measured.recording.duration if measured.failure else 0}


class _AdaptAligner(beam.PTransform):
    """Adapt the universal aligner to each language, and give each `Recording` the path of its language's heads."""

    def __init__(self, heads: AdaptedHeads) -> None:
        self._heads = heads

    def expand(self, recordings: beam.PCollection) -> beam.PCollection:
        settings = self._heads.cache.settings

        def by_language(recording: Recording) -> Iterator[tuple[str, Recording]]:
            language = recording.stated_language
            is_usable = not recording.fault and estimate_duration(recording) and language != UNDETERMINED
            if is_usable and settings.may_adapt_to(language):
                yield language, recording

        paths = (
            recordings
            | "By language" >> beam.FlatMap(by_language)
            | "Sample" >> beam.CombinePerKey(SampleRecordings(settings.adaptation_seconds))
            | "Train"
            >> parallel_map(
                self._heads.find_or_train,
                title="Adapting",
                seconds=lambda keyed: sum(sampled_seconds(keyed[1], settings.adaptation_seconds)),
                if_killed=report_adaptation_crash,
                runs_models=True,
            )
        )
        heads = beam.pvalue.AsDict(paths)
        return wait_on(recordings, "Await heads", heads) | "Assign" >> beam.Map(_with_heads, heads)


class Measure(beam.PTransform):
    """Run VAD, language ID, alignment and line scoring on each `Recording`, and emit a `Measured` for it.

    It first adapts the universal aligner to each language that has enough audio. Those heads and the results are
    cached in the evidence folder, and a recording that is already in the cache is not measured again.

    Args:
        recipe: the settings of the build; this step reads `[measure]`.
        evidence: the folder in which measurements are cached.
        takedowns: a takedown list. A recording that it lists is not measured.
    """

    def __init__(self, recipe: Recipe, evidence: storage.StrPath, takedowns: TakedownsFile | None = None) -> None:
        self._cache = EvidenceCache.in_folder(evidence, recipe.measure)
        self._takedowns = takedowns

    def expand(self, recordings: beam.PCollection) -> beam.PCollection:
        look_up = partial(look_up_unless_taken_down, cache=self._cache, takedowns=self._takedowns)
        cache_lookup = CacheLookup(look_up, Measured)
        measure = MapWithAudio(
            self._cache.measure,
            lambda recording: recording,
            "Measuring",
            estimate_duration,
            report_worker_crash,
            cache_lookup,
            runs_models=True,
        )
        adapt = _AdaptAligner(AdaptedHeads(self._cache, self._takedowns))
        # The second reshuffle keeps a runner from measuring again when a later step is retried.
        return (
            recordings
            | "Count listed" >> count_seconds(lambda recording: {"listed": estimate_duration(recording)})
            | "Distribute" >> Reshuffle()
            | "Adapt" >> adapt
            | "Measure" >> measure
            | "Count measured" >> count_seconds(_measured_seconds)
            | "Checkpoint" >> Reshuffle()
        )
