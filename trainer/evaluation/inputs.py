"""Choose and read what a model is evaluated on: the windows of corpora, and the utterances of other datasets."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from owsmith.pipeline.ingest.manifest_recording import estimate_duration
from owsmith.schemas.corpus import SPLITS, UNLABELLED, WINDOW_SCHEMA, Row
from owsmith.schemas.errors import UserError
from owsmith.schemas.settings import validate_settings
from owsmith.schemas.training import RowFilter
from owsmith.schemas.units import SAMPLE_RATE
from owsmith.trainer.data.audio import read_samples
from owsmith.trainer.data.corpora import Corpus
from owsmith.trainer.data.datasets import Dataset, LabelledAudio, Reference, decode_files
from owsmith.trainer.data.index import build_index


class TestItem(NamedTuple):
    """A window or an utterance of any length, with the columns of a corpus's row."""

    row: Row
    samples: np.ndarray | None  # None if the audio is bad


def _choose_split(path: str, available: set[str], requested: str | None) -> str:
    """Return the requested split, or by default the first that is there of test, dev, train and any other."""
    names = sorted(available - {UNLABELLED})
    for split in [requested] if requested else [*reversed(SPLITS), *names]:
        if split in names:
            return split
    raise UserError(f"{path} has no {requested or 'windows in any'} split: it has {', '.join(names) or 'none'}.")


def _divide(positions: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
    """Divide ascending positions among consecutive parts of some sizes, and count each from its own part's start."""
    edges = np.cumsum([0, *sizes])
    parts = np.split(positions, positions.searchsorted(edges[1:-1]))
    return [part - edge for part, edge in zip(parts, edges[:-1], strict=False)]


class _CorpusSplit:
    """The windows of one split of a corpus."""

    def __init__(self, corpus: Corpus, split: str | None, row_filter: RowFilter) -> None:
        self.record, self.unlabelled = corpus.record, Counter[str]()
        self.split = _choose_split(corpus.path, {shard.split for shard in corpus.shards()}, split)
        self._index = build_index([corpus], self.split, row_filter)
        self.size, self.seconds = self._index.rows, sum(row_group.seconds for row_group in self._index.pieces)

    def read(self, positions: np.ndarray) -> Iterator[TestItem]:
        row_groups = self._index.pieces
        for row_group, numbers in zip(row_groups, _divide(positions, [each.rows for each in row_groups]), strict=True):
            for row in self._index.read_windows(row_group, numbers.tolist()) if len(numbers) else ():
                yield TestItem(row, read_samples(row))


def _row(file: LabelledAudio, label: Reference, samples: np.ndarray) -> Row:
    return dict.fromkeys(WINDOW_SCHEMA.names) | {
        "id": label.cue.utterance,
        "recording_id": file.group_id,
        "start": label.cue.span and label.cue.span.start,
        "duration": len(samples) / SAMPLE_RATE,
        "language": file.recording.language,
        "target_language": label.target,
        "task": "st" if label.target else "asr",
        "text": label.cue.text,
    }


class _DatasetSplit:
    """The utterances of one split of a dataset."""

    def __init__(self, dataset: Dataset, split: str | None, row_filter: RowFilter) -> None:
        self.record = dataset.record
        self.split = _choose_split(dataset.path, {file.split for file in dataset.files if file.labels}, split)
        self.unlabelled = dataset.unlabelled([self.split])
        self._files = [
            file.as_one_utterance() if file.has_captions else file
            for file in dataset.files
            if file.labels and file.split == self.split
            if not row_filter.languages or file.recording.language in row_filter.languages
        ]
        self.size = sum(len(file.labels) for file in self._files)
        self.seconds = sum(estimate_duration(file.recording) for file in self._files)

    def read(self, positions: np.ndarray) -> Iterator[TestItem]:
        divided = _divide(positions, [len(file.labels) for file in self._files])
        chosen = {id(file): numbers for file, numbers in zip(self._files, divided, strict=True) if len(numbers)}
        for file, audio in decode_files(file for file in self._files if id(file) in chosen):
            labels = file.timed_labels(audio) if audio else file.labels
            for label in (labels[number] for number in chosen[id(file)]):
                samples = audio.clip(label.cue.span) if audio and label.cue.span else np.zeros(0)
                yield TestItem(_row(file, label, samples), samples if len(samples) else None)


@dataclass(frozen=True)
class TestSet:
    """A split of each input, and the positions in it that are evaluated."""

    sources: list[_CorpusSplit | _DatasetSplit]
    positions: list[np.ndarray]

    @classmethod
    def open(
        cls, inputs: Sequence[Corpus | Dataset], split: str | None, languages: Sequence[str], limit: int | None
    ) -> TestSet:
        """Select every item, or `limit` items that are evenly spaced through all the inputs."""
        row_filter = validate_settings(RowFilter, {"languages": languages}, "The test")
        sources = [
            _CorpusSplit(each, split, row_filter)
            if isinstance(each, Corpus)
            else _DatasetSplit(each, split, row_filter)
            for each in inputs
        ]
        total = sum(source.size for source in sources)
        if not total:
            raise UserError("No window is left to measure on: name other languages, or another split.")
        count = min(limit or total, total)
        return cls(sources, _divide(np.arange(count) * total // count, [source.size for source in sources]))

    @property
    def size(self) -> int:
        return sum(map(len, self.positions))

    @property
    def estimated_seconds(self) -> float:
        pairs = zip(self.sources, self.positions, strict=True)
        return sum(source.seconds * len(positions) / source.size for source, positions in pairs if source.size)

    def read(self) -> Iterator[tuple[int, TestItem]]:
        """Yield each item with the number of its source, in the same order each time."""
        for number, (source, positions) in enumerate(zip(self.sources, self.positions, strict=True)):
            for item in source.read(positions) if len(positions) else ():
                yield number, item
