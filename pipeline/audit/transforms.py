"""Beam transforms of the audit: draw a sample, summarise a ledger, and cut the report's clips."""

import json
from collections.abc import Sequence
from functools import partial

import apache_beam as beam
from apache_beam.pvalue import AsSingleton

from owsmith.io import storage
from owsmith.pipeline.audit import playback, sampling
from owsmith.pipeline.audit.examples import make_examples
from owsmith.pipeline.audit.report import make_report
from owsmith.pipeline.audit.summary import Summary, TestSets, merge_summaries, summarise_part
from owsmith.pipeline.corpus.ledger_files import LedgerFiles
from owsmith.pipeline.ingest.manifest_recording import estimate_duration
from owsmith.pipeline.ingest.transforms import MapWithAudio
from owsmith.pipeline.runtime.parallel_map import parallel_map
from owsmith.pipeline.runtime.shuffle import Reshuffle, sum_counts, wait_on
from owsmith.schemas.errors import UserError
from owsmith.schemas.recipe import Recipe


def _draw_sample(counts: beam.PCollection, hours: float, seed: int) -> beam.PCollection:
    return counts | "Sum buckets" >> beam.CombineGlobally(sum_counts) | "Draw" >> beam.Map(sampling.draw, hours, seed)


def sample_recordings(
    recordings: beam.PCollection, hours: float, seed: int
) -> tuple[beam.PCollection, beam.PCollection]:
    """Sample about `hours` of the input. Return the sampled recordings, and a collection that holds the `Sample`."""
    counts = recordings | "Count" >> beam.Map(
        lambda recording: sampling.bucket_counts(recording.id, estimate_duration(recording), seed)
    )
    sample = _draw_sample(counts, hours, seed)
    side_input = AsSingleton(sample)
    waiting = wait_on(recordings, "Await the draw", side_input)
    return waiting | "Take" >> beam.Filter(lambda recording, drawn: drawn.includes(recording.id), side_input), sample


def _count_part(part: LedgerFiles, seed: int) -> dict[int, int]:
    """Return the sum of the `bucket_counts` of a ledger part's recordings."""
    batches = part.batches("recordings", ("recording_id", "duration"))
    return sum_counts(
        sampling.bucket_counts(row["recording_id"], row["duration"], seed)
        for batch in batches
        for row in batch.to_pylist()
    )


def sample_ledger(parts: beam.PCollection, hours: float, seed: int) -> beam.PCollection:
    """Sample about `hours` of a ledger's recordings, and return a collection that holds the `Sample`."""
    return _draw_sample(parts | "Count" >> beam.Map(_count_part, seed), hours, seed)


def _write_report(summary: Summary, sample: sampling.Sample | None, recipe: Recipe, path: str) -> None:
    if summary.channels is None:
        raise UserError("There is nothing to audit: the input holds no recording.")
    report = make_report(summary, sample, recipe)
    report |= make_examples(summary, [finding["kind"] for finding in report["findings"]])
    storage.write_bytes(path, json.dumps(report).encode())


class Summarise(beam.PTransform):
    """Summarise a collection of ledger parts, and write the report to `path` as JSON."""

    def __init__(
        self, recipe: Recipe, path: str, sample: beam.PCollection | None, test_sets: TestSets | None = None
    ) -> None:
        self._recipe, self._path, self._test_sets = recipe, path, test_sets
        self._sample = None if sample is None else AsSingleton(sample)

    def expand(self, parts: beam.PCollection) -> beam.PCollection:
        return (
            parts
            | "Reshuffle" >> Reshuffle()
            | "Jobs" >> beam.Map(lambda *job: job, self._sample, self._test_sets)
            | "Summarise" >> parallel_map(summarise_part)
            | "Merge" >> beam.CombineGlobally(merge_summaries)
            | "Report" >> beam.Map(_write_report, self._sample, self._recipe, self._path)
        )


def _ignore_failure(_: object) -> None:
    """Leave the clips of a recording that failed without audio."""


def cut_clips(recordings: beam.PCollection, clips: Sequence[playback.IndexedClip], folder: str) -> beam.PCollection:
    """Cut the clips from the input's recordings, and save them in `folder`."""
    cut = MapWithAudio(
        partial(playback.cut_from_input, folder=folder),
        lambda job: job[0],
        "Cutting clips",
        lambda job: job[0].duration,
        _ignore_failure,
    )
    return recordings | beam.FlatMap(playback.match_clips, clips) | cut
