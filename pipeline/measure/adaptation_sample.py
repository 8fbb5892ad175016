"""Choose the bounded sample of each language's recordings that the universal aligner is adapted on."""

from collections.abc import Iterable
from itertools import chain

import apache_beam as beam
import xxhash

from owsmith.pipeline.ingest.archives import batch_key
from owsmith.pipeline.ingest.manifest_recording import estimate_duration
from owsmith.schemas.recording import Recording
from owsmith.schemas.units import Seconds

_MIN_RECORDINGS = 6  # where a language has that many, so that the sample has several voices


def sampled_seconds(sample: list[Recording], budget: Seconds) -> list[Seconds]:
    """Return how much of each recording of a sample is used, from its start. The sum is under twice the budget."""
    limit = budget / min(len(sample), _MIN_RECORDINGS)
    return [min(estimate_duration(recording), limit) for recording in sample]


def _rank(recording: Recording) -> tuple[int, int]:
    """Return a sort key that is random, but keeps an archive's recordings together so that few archives are read."""
    archive = batch_key(recording).rpartition("/")[2]  # without its folder, so that moving the input changes nothing
    return xxhash.xxh3_64_intdigest(archive.encode()), xxhash.xxh3_64_intdigest(ascii(recording.id).encode())


class SampleRecordings(beam.CombineFn):
    """Keeps the first recordings by a hash, until they fill a budget. The result does not depend on their order."""

    def __init__(self, budget: Seconds) -> None:
        self._budget = budget

    def _first(self, recordings: Iterable[Recording]) -> list[Recording]:
        sample, seconds = [], 0.0
        for recording in sorted(recordings, key=_rank):
            if seconds >= self._budget:
                break
            sample.append(recording)
            seconds += min(estimate_duration(recording), self._budget / _MIN_RECORDINGS)
        return sample

    def create_accumulator(self) -> tuple[list[Recording], int]:
        return [], 0  # the candidates, and how many of them there were when they were last cut down

    def add_input(self, accumulator: tuple[list[Recording], int], recording: Recording) -> tuple[list[Recording], int]:
        candidates, last_size = accumulator
        candidates.append(recording)
        return self.merge_accumulators([accumulator]) if len(candidates) > 2 * last_size else accumulator

    def merge_accumulators(self, accumulators: Iterable[tuple[list[Recording], int]]) -> tuple[list[Recording], int]:
        sample = self._first(chain.from_iterable(candidates for candidates, _ in accumulators))
        return sample, len(sample)

    def extract_output(self, accumulator: tuple[list[Recording], int]) -> list[Recording]:
        return self._first(accumulator[0])
