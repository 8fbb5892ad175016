"""Read a shard with random access, part by part. A part is a Parquet row group, or as much of a Shar shard."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice, pairwise
from tarfile import TarError
from typing import BinaryIO

import pyarrow.parquet as pq

from owsmith.io import storage
from owsmith.io.shar import read_cuts, read_shar, shar_archive
from owsmith.language.codes import to_iso639_3
from owsmith.schemas.corpus import WINDOW_SCHEMA, Row
from owsmith.schemas.errors import UserError

_SHAR_PART_BYTES = 32 * 2**20
_READ_BUFFER_BYTES = 4 * 2**20
_REQUIRED_COLUMNS = ("id", "duration", "language", "text", "audio")
# Training has no use for the word times, which would take longer to read than all the other labels.
_LABEL_COLUMNS = [name for name in WINDOW_SCHEMA.names if name not in ("words", "audio")]
_NULL_ROW = dict.fromkeys(WINDOW_SCHEMA.names)


def _normalise_row(row: Row) -> Row:
    """Fill in missing columns and convert languages to ISO 639-3, for Parquet files that owsmith did not write."""
    languages = {name: to_iso639_3(row[name]) for name in ("language", "target_language") if row.get(name)}
    defaults = {"task": row.get("task") or "asr", "text": row.get("text") or "", "duration": row["duration"] or 0.0}
    return _NULL_ROW | row | languages | defaults


def has_window_columns(path: str) -> bool:
    """Return whether a Parquet file has the columns of a shard. A damaged one passes, and fails when it is read."""
    with suppress(ValueError), storage.open_to_read(path, read_ahead=False) as file:
        return set(_REQUIRED_COLUMNS) <= set(pq.read_schema(file).names)
    return True


class ParquetShard:
    """A reader of a Parquet shard, whose parts are its row groups."""

    def __init__(self, file: BinaryIO) -> None:
        # The label columns are adjacent, and are fetched at once. Audio is streamed, so no row group is held whole.
        self._labels = pq.ParquetFile(file, pre_buffer=True)
        self._audio = pq.ParquetFile(
            file, metadata=self._labels.metadata, pre_buffer=False, buffer_size=_READ_BUFFER_BYTES
        )
        self._columns = self._labels.schema_arrow.names
        self.parts = self._labels.num_row_groups
        if missing := [name for name in _REQUIRED_COLUMNS if name not in self._columns]:
            raise ValueError(f"it has no column {missing[0]}")

    def labels(self, part: int, columns: Sequence[str]) -> list[Row]:
        """Return a part's rows, reading only `columns`, which must include `duration`."""
        present = [name for name in columns if name in self._columns]
        table = self._labels.read_row_group(part, present, use_threads=False)
        return [_normalise_row(row) for row in table.to_pylist()]

    def windows(self, part: int, indices: Sequence[int]) -> list[Row]:
        """Return the rows at the ascending `indices` of a part, with their audio."""
        rows = self.labels(part, _LABEL_COLUMNS)
        wanted = set(indices)
        clips = islice(self._audio.iter_batches(1, [part], ["audio"], use_threads=False), max(indices) + 1)
        return [rows[index] | clip.to_pylist()[0] for index, clip in enumerate(clips) if index in wanted]


class SharShard:
    """A reader of a Shar shard. Its cuts are divided evenly into parts of about 32 MiB of audio."""

    def __init__(self, cuts_path: str, archive_bytes: int) -> None:
        self._cuts_path = cuts_path
        self._rows = read_cuts(cuts_path, words=False)
        self.parts = math.ceil(archive_bytes / _SHAR_PART_BYTES)
        self._row_ranges = list(pairwise(len(self._rows) * part // self.parts for part in range(self.parts + 1)))

    def labels(self, part: int, columns: Sequence[str]) -> list[Row]:
        """Return a part's rows without audio. All columns are included, since they are in memory already."""
        first, last = self._row_ranges[part]
        return self._rows[first:last]

    def windows(self, part: int, indices: Sequence[int]) -> list[Row]:
        """Return the rows at the ascending `indices` of a part, with their audio."""
        first, _ = self._row_ranges[part]
        return list(read_shar(self._cuts_path, self._rows, [first + index for index in indices]))


def select_windows(shard: ParquetShard | SharShard, window_ids: Collection[str]) -> Iterator[Row]:
    """Yield a shard's windows that have these ids. No audio is read from a part that holds none of them."""
    for part in range(shard.parts):
        rows = shard.labels(part, ["id", "duration"])
        if indices := [index for index, row in enumerate(rows) if row["id"] in window_ids]:
            yield from shard.windows(part, indices)


@contextmanager
def open_shard(path: str, size: int) -> Iterator[ParquetShard | SharShard]:
    """Open a Parquet file or a file of Shar cuts, and turn any read error in the block into a `UserError`.

    `size` is the expected size in bytes of the file that holds the audio.
    """
    is_parquet = path.endswith(".parquet")
    audio_path = path if is_parquet else shar_archive(path)
    try:
        if storage.file_info(audio_path)["size"] != size:
            raise UserError(
                f"{audio_path} is not of its listed size: rerun if the corpus was changed, or copy it again."
            )
        if is_parquet:
            with storage.open_to_read(path, read_ahead=False) as file:
                yield ParquetShard(file)
        else:
            yield SharShard(path, size)
    except (OSError, EOFError, ValueError, TarError) as error:
        cause = "a file is missing" if isinstance(error, FileNotFoundError) else " ".join(str(error).split())
        raise UserError(f"The shard {path} cannot be read ({cause:.200}): mend that, then rerun.") from error
