"""Count the rows that a job may use, piece by piece, without reading any audio."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import NamedTuple

from owsmith.models.tokens.vocabulary import Vocabulary
from owsmith.schemas import storage
from owsmith.schemas.corpus import Row
from owsmith.schemas.licenses import is_permitted
from owsmith.schemas.training import RowFilter
from owsmith.schemas.units import Seconds
from owsmith.trainer.data.corpora import Corpus, ShardFile
from owsmith.trainer.data.shards import ParquetShard, SharShard, open_shard

_COLUMNS = ("duration", "language", "target_language", "task", "license", "score")
_SHARDS_AT_ONCE = 16  # an object store answers slowly, but many at a time


class Task(NamedTuple):
    language: str | None  # None for silence
    target: str | None  # None unless it is a translation

    @classmethod
    def of(cls, row: Row) -> "Task":
        language = None if row["task"] == "nospeech" else row["language"]
        return cls(language, row["target_language"] if row["task"] == "st" else None)

    def is_known_to(self, vocabulary: Vocabulary) -> bool:
        return self.language in (None, *vocabulary.languages) and self.target in (None, *vocabulary.translations)

    def __str__(self) -> str:
        return f"{self.language} to {self.target}" if self.target else self.language or "silence"


class Piece(NamedTuple):
    """The usable rows of one part of a shard. Memory grows with these, one for each 32 MB, and never with the rows."""

    corpus: int
    shard: str
    shard_bytes: int
    part: int
    language: str
    rows: int
    seconds: Seconds
    bytes: int


@dataclass(frozen=True)
class Survey:
    corpora: tuple[str, ...]
    filter: RowFilter
    barred: tuple[Task, ...] = ()
    pieces: tuple[Piece, ...] = ()
    tasks: tuple[tuple[Task, int], ...] = ()  # with their rows

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    @property
    def languages(self) -> list[str]:
        return [task.language for task, _ in self.tasks if task.language]

    @property
    def targets(self) -> list[str]:
        return [task.target for task, _ in self.tasks if task.target]

    def accepts(self, row: Row) -> bool:
        wanted, task = self.filter, Task.of(row)
        return (
            task not in self.barred
            and (not wanted.languages or task.language in (None, *wanted.languages))
            and (not wanted.licenses or is_permitted(row["license"] or "", wanted.licenses))
            and (row["score"] or 0) >= wanted.min_score
        )

    def _open(self, piece: Piece) -> AbstractContextManager[ParquetShard | SharShard]:
        return open_shard(storage.join(self.corpora[piece.corpus], piece.shard), piece.shard_bytes)

    def labels(self, piece: Piece, columns: Sequence[str]) -> list[Row]:
        with self._open(piece) as shard:
            return [row for row in shard.labels(piece.part, [*_COLUMNS, *columns]) if self.accepts(row)]

    def windows(self, piece: Piece, numbers: Sequence[int]) -> list[Row]:
        """Whole rows, by their rising numbers among the piece's usable ones."""
        with self._open(piece) as shard:
            usable = [place for place, row in enumerate(shard.labels(piece.part, _COLUMNS)) if self.accepts(row)]
            return shard.windows(piece.part, [usable[number] for number in numbers])


def survey(corpora: Sequence[Corpus], split: str, wanted: RowFilter, barred: Sequence[Task] = ()) -> Survey:
    fields = {name: getattr(wanted, name) for name in RowFilter.model_fields}
    empty = Survey(tuple(corpus.path for corpus in corpora), RowFilter(**fields), tuple(barred))

    def count(number: int, file: ShardFile) -> tuple[list[Piece], Counter[Task]]:
        with open_shard(storage.join(empty.corpora[number], file.path), file.size) as shard:
            parts = [shard.labels(part, _COLUMNS) for part in range(shard.parts)]
        rate = file.size / (sum(row["duration"] for rows in parts for row in rows) or 1)
        pieces, tasks = [], Counter[Task]()
        for part, rows in enumerate(parts):
            if kept := [row for row in rows if empty.accepts(row)]:
                seconds = sum(row["duration"] for row in kept)
                language = Counter(row["language"] or "" for row in kept).most_common(1)[0][0]
                pieces.append(
                    Piece(number, file.path, file.size, part, language, len(kept), seconds, round(rate * seconds))
                )
                tasks.update(map(Task.of, kept))
        return pieces, tasks

    files = [(number, file) for number, corpus in enumerate(corpora) for file in corpus.shards if file.split == split]
    with ThreadPoolExecutor(_SHARDS_AT_ONCE) as pool:
        counted = list(pool.map(lambda each: count(*each), files))
    tasks = sum((tasks for _, tasks in counted), Counter[Task]())
    return replace(empty, pieces=tuple(each for pieces, _ in counted for each in pieces), tasks=tuple(tasks.items()))


def known_to(vocabulary: Vocabulary, found: Survey, corpora: Sequence[Corpus], split: str) -> Survey:
    """Without the rows in languages that the model has no token for."""
    barred = [task for task, _ in found.tasks if not task.is_known_to(vocabulary)]
    return survey(corpora, split, found.filter, barred) if barred else found
