"""Index a split of some corpora: count the rows of each row group that pass the filters, without reading any audio."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import xxhash

from owsmith.io import storage
from owsmith.io.shards import ParquetShard, SharShard, open_shard
from owsmith.models.tokens.vocabulary import Vocabulary
from owsmith.schemas.corpus import UNLABELLED, Row, repeats_audio
from owsmith.schemas.licenses import is_permitted
from owsmith.schemas.training import RowFilter
from owsmith.schemas.units import Seconds
from owsmith.schemas.window_ids import transcript_id
from owsmith.trainer.data.corpora import Corpus, ShardFile

_FILTER_COLUMNS = ("id", "duration", "language", "target_language", "task", "license", "score", "repairs")
_READER_THREADS = 16  # an object store has a long latency, but serves many requests at once
_MILLISECONDS_PER_HOUR = 3.6e6


class LanguagePair(NamedTuple):
    """The spoken language of a row, and the language that it is translated into."""

    language: str | None  # None for silence
    target: str | None  # None unless the row is a translation

    @classmethod
    def of(cls, row: Row) -> Self:
        language = None if row["task"] == "nospeech" else row["language"]
        return cls(language, row["target_language"] if row["task"] == "st" else None)

    def is_in_vocabulary(self, vocabulary: Vocabulary) -> bool:
        """Return whether the vocabulary has the language token and the task token that such a row needs."""
        return self.language in (None, *vocabulary.languages) and self.target in (None, *vocabulary.translations)

    def __str__(self) -> str:
        if self.target:
            return f"{self.language} to {self.target}"
        return self.language or "silence"


def _hash_fraction(row: Row) -> float:
    """Hash a row's id to a number from 0 to 1. A translation gets that of the transcript which has the same audio.

    A subset is the rows whose number is under a limit, so the 10% subset is contained in the 20% subset.
    """
    return xxhash.xxh3_64_intdigest(transcript_id(row).encode()) / 2**64


class RowGroup(NamedTuple):
    """The usable rows of one Parquet row group, or of about as much of a Shar shard.

    There is one of these for each 32 MB of audio. The index holds nothing for a single row, so it stays small.
    """

    corpus: int  # an index into `DatasetIndex.corpora`
    shard: str  # its path within the corpus
    shard_bytes: int
    part: int  # the row group's number within the shard
    language: str  # the commonest among the usable rows
    rows: int
    seconds: Seconds
    bytes: int  # estimated from the seconds


@dataclass(frozen=True)
class DatasetIndex:
    """The rows of one split that pass a filter, counted by row group, with methods to read them.

    A run stores this in surveys.json, so the names of the fields are part of the run's format.
    """

    corpora: tuple[str, ...]  # the folders of their shards
    filter: RowFilter
    barred: tuple[LanguagePair, ...] = ()  # language pairs that are left out, because the model has no tokens for them
    pieces: tuple[RowGroup, ...] = ()  # the row groups that have usable rows
    tasks: tuple[tuple[LanguagePair, int], ...] = ()  # each language pair, with its number of rows
    only_speech: bool = False  # for pre-training: each stretch of speech once, labelled or not, and no silence
    hours: dict[str, float] = field(default_factory=dict)  # by language
    language_shares: dict[str, float] = field(default_factory=dict)  # the fraction kept, to meet `language_hours`

    @property
    def rows(self) -> int:
        """The number of usable rows."""
        return sum(row_group.rows for row_group in self.pieces)

    @property
    def languages(self) -> list[str]:
        """The spoken languages. One that is also translated appears more than once."""
        return [pair.language for pair, _ in self.tasks if pair.language]

    @property
    def targets(self) -> list[str]:
        """The languages that rows are translated into."""
        return [pair.target for pair, _ in self.tasks if pair.target]

    def includes_shard(self, shard: ShardFile, split: str) -> bool:
        """Return whether a shard belongs to `split`. In pre-training, the unlabelled split counts as train."""
        return shard.split == split or (self.only_speech and shard.split == UNLABELLED and split == "train")

    def accepts(self, row: Row) -> bool:
        """Return whether a row passes all the filters."""
        pair = LanguagePair.of(row)
        if pair in self.barred:
            return False
        if self.only_speech and (not pair.language or repeats_audio(row)):
            return False
        fraction = self.filter.share * self.language_shares.get(row["language"], 1.0)
        if fraction != 1 and _hash_fraction(row) >= fraction:
            return False
        if self.filter.languages and pair.language not in (None, *self.filter.languages):
            return False
        if self.filter.licenses and not is_permitted(row["license"] or "", self.filter.licenses):
            return False
        return (row["score"] or 0) >= self.filter.min_score

    def _open_shard(self, row_group: RowGroup) -> AbstractContextManager[ParquetShard | SharShard]:
        return open_shard(storage.join(self.corpora[row_group.corpus], row_group.shard), row_group.shard_bytes)

    def read_labels(self, row_group: RowGroup, columns: Sequence[str]) -> list[Row]:
        """Read a row group's usable rows without their audio. They have `columns` and those that the filters need."""
        with self._open_shard(row_group) as shard:
            return [row for row in shard.labels(row_group.part, [*_FILTER_COLUMNS, *columns]) if self.accepts(row)]

    def read_windows(self, row_group: RowGroup, row_numbers: Sequence[int]) -> list[Row]:
        """Read whole rows, with their audio. `row_numbers` must ascend, and count only the group's usable rows."""
        with self._open_shard(row_group) as shard:
            rows = shard.labels(row_group.part, _FILTER_COLUMNS)
            usable = [number for number, row in enumerate(rows) if self.accepts(row)]
            return shard.windows(row_group.part, [usable[number] for number in row_numbers])

    def iter_windows(self) -> Iterator[Row]:
        """Yield every usable row, with its audio, in the order of the shards."""
        for row_group in self.pieces:
            yield from self.read_windows(row_group, range(row_group.rows))

    def sample(self, max_rows: int, max_row_groups: int, rng: random.Random) -> Iterator[Row]:
        """Yield random rows with their audio, about as many from each of up to `max_row_groups` random row groups."""
        row_groups = rng.sample(self.pieces, min(max_row_groups, len(self.pieces), max_rows))
        for row_group in row_groups:
            count = min(row_group.rows, max_rows // len(row_groups))
            yield from self.read_windows(row_group, sorted(rng.sample(range(row_group.rows), count)))


@dataclass
class _RowCounts:
    """What the index learns from one shard, or from all of them."""

    row_groups: list[RowGroup] = field(default_factory=list)
    rows_by_pair: Counter[LanguagePair] = field(default_factory=Counter)
    milliseconds_by_language: Counter[str] = field(default_factory=Counter)


def _count_shard(index: DatasetIndex, corpus_number: int, file: ShardFile) -> _RowCounts:
    """Count the rows of one shard that `index` accepts."""
    with open_shard(storage.join(index.corpora[corpus_number], file.path), file.size) as shard:
        parts = [shard.labels(part, _FILTER_COLUMNS) for part in range(shard.parts)]
    bytes_per_second = file.size / (sum(row["duration"] for rows in parts for row in rows) or 1)
    counts = _RowCounts()
    for part, rows in enumerate(parts):
        usable = [row for row in rows if index.accepts(row)]
        if not usable:
            continue
        seconds = sum(row["duration"] for row in usable)
        language = Counter(row["language"] or "" for row in usable).most_common(1)[0][0]
        size = round(bytes_per_second * seconds)
        counts.row_groups.append(
            RowGroup(corpus_number, file.path, file.size, part, language, len(usable), seconds, size)
        )
        for row in usable:
            counts.rows_by_pair[LanguagePair.of(row)] += 1
            counts.milliseconds_by_language[row["language"] or ""] += round(1000 * row["duration"])
    return counts


def _with_counts(index: DatasetIndex, corpora: Sequence[Corpus], split: str) -> DatasetIndex:
    """Fill an index that has only its filters with the counts of every shard of `split`."""
    shards = []
    for corpus_number, corpus in enumerate(corpora):
        shards += [(corpus_number, file) for file in corpus.shards() if index.includes_shard(file, split)]
    total = _RowCounts()
    with ThreadPoolExecutor(_READER_THREADS) as pool:
        for counts in pool.map(lambda shard: _count_shard(index, *shard), shards):
            total.row_groups += counts.row_groups
            total.rows_by_pair += counts.rows_by_pair
            total.milliseconds_by_language += counts.milliseconds_by_language
    hours = {language: ms / _MILLISECONDS_PER_HOUR for language, ms in total.milliseconds_by_language.items()}
    return replace(index, pieces=tuple(total.row_groups), tasks=tuple(total.rows_by_pair.items()), hours=hours)


def build_index(
    corpora: Sequence[Corpus],
    split: str,
    row_filter: RowFilter,
    excluded_pairs: Sequence[LanguagePair] = (),
    only_speech: bool = False,
) -> DatasetIndex:
    """Index the rows of `split` that pass the filter. A cap on each language's hours takes a second pass."""
    # The filter may be a whole `RunSettings`, of which the index stores only these fields.
    row_filter = RowFilter(**{name: getattr(row_filter, name) for name in RowFilter.model_fields})
    empty = DatasetIndex(
        tuple(corpus.folder for corpus in corpora), row_filter, tuple(excluded_pairs), only_speech=only_speech
    )
    index = _with_counts(empty, corpora, split)
    max_hours = row_filter.language_hours
    if not max_hours:
        return index
    fractions = {language: max_hours / hours for language, hours in index.hours.items() if hours > max_hours}
    return _with_counts(replace(empty, language_shares=fractions), corpora, split) if fractions else index


def restrict_to_vocabulary(
    vocabulary: Vocabulary, index: DatasetIndex, corpora: Sequence[Corpus], split: str
) -> DatasetIndex:
    """Return the index without the rows whose language or target language has no token in `vocabulary`."""
    unknown_pairs = [pair for pair, _ in index.tasks if not pair.is_in_vocabulary(vocabulary)]
    return build_index(corpora, split, index.filter, [*index.barred, *unknown_pairs]) if unknown_pairs else index
