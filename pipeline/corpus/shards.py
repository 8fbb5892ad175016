"""Write a shard's windows in each requested format, and read them back from whichever the corpus has."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from owsmith.io import storage
from owsmith.io.shar import read_cuts, read_shar, shar_archive
from owsmith.io.shards import ParquetShard, SharShard, select_windows
from owsmith.io.text_files import read_json_lines
from owsmith.pipeline.corpus.audio_files import read_clip_rows, write_clips
from owsmith.pipeline.corpus.files import read_rows, write_parquet
from owsmith.schemas.corpus import CorpusFile, Row

_BATCH_WINDOWS = 16

SHARD_KINDS = ("parquet", "shar", "audio")  # of a shard's files, in order of preference for reading
ShardKey = tuple[str, str, int]  # split, language and number. The number is a hash of the shard's contents.


def shard_kinds(formats: Collection[str]) -> set[str]:
    """Return the kinds of file that a shard needs for some formats. ESPnet and NeMo share the clips."""
    return {name if name in SHARD_KINDS else "audio" for name in formats}


class ShardPaths(NamedTuple):
    """The paths that a shard's files have within a corpus."""

    parquet: str
    shar_archive: str
    shar_cuts: str
    clip_index: str


def shard_paths(shard: ShardKey) -> ShardPaths:
    split, language, number = shard
    part, shar = f"{split}/{language}/part-{number:020}", f"{split}.{language}.{number:020}"
    return ShardPaths(
        f"data/{part}.parquet", f"shar/recording.{shar}.tar", f"shar/cuts.{shar}.jsonl.gz", f"audio/{part}.jsonl"
    )


def shard_key(file: CorpusFile) -> ShardKey | None:
    """Return the shard that a file belongs to, or None if it belongs to none."""
    number = re.search(r"(\d+)\.[a-z.]+$", file.path)
    return (file.split, file.language, int(number[1])) if file.split and file.language and number else None


def write_windows(
    shard: ShardKey, batches: Callable[[], Iterator[pa.RecordBatch]], kinds: Collection[str], folder: str
) -> list[CorpusFile]:
    """Write a shard's files of these kinds, and return their manifest entries. Each kind calls `batches` anew."""
    (split, language, _), paths, files = shard, shard_paths(shard), []

    def rows() -> Iterator[Row]:
        return (row for batch in batches() for row in batch.to_pylist())

    if "parquet" in kinds:
        files.append(write_parquet(folder, paths.parquet, "parquet", next(batches()).schema, batches()))
    if "shar" in kinds:
        from owsmith.pipeline.corpus.shar import write_shar  # Lhotse takes seconds to import

        files += write_shar(folder, paths.shar_archive, paths.shar_cuts, split, rows())
    if "audio" in kinds:
        files.append(write_clips(folder, paths.clip_index, rows()))
    return [replace(file, split=split, language=language) for file in files]


def read_windows(corpus: str, file: CorpusFile) -> Iterator[Row]:
    """Yield all of a shard's windows as they are stored, with audio. `file` is one of `shard_files(manifest)`."""
    path = storage.join(corpus, file.path)
    if file.kind == "parquet":
        yield from read_rows(path, batch_size=_BATCH_WINDOWS)
    elif file.kind == "shar":
        cuts = read_cuts(path)
        yield from read_shar(path, cuts, range(len(cuts)))
    else:
        yield from read_clip_rows(path)


def find_windows(corpus: str, file: CorpusFile, window_ids: set[str]) -> Iterator[Row]:
    """Yield the windows of a shard that have these ids, reading little of the other audio."""
    path = storage.join(corpus, file.path)
    if file.kind == "parquet":
        with storage.open_to_read(path, read_ahead=False) as content:
            yield from select_windows(ParquetShard(content), window_ids)
    elif file.kind == "shar":
        if any(cut["id"] in window_ids for cut in read_json_lines(path)):  # else leave the archive untouched
            yield from select_windows(SharShard(path, storage.file_info(shar_archive(path))["size"]), window_ids)
    else:
        yield from read_clip_rows(path, window_ids)


def window_ids_in(corpus: str, file: CorpusFile) -> list[tuple[str, str]]:
    """Return the recording's id and the window's for each window of a shard, without reading any audio."""
    path = storage.join(corpus, file.path)
    if file.kind == "parquet":
        with storage.open_to_read(path) as content:
            table = pq.ParquetFile(content).read(["recording_id", "id"])
        return list(zip(table["recording_id"].to_pylist(), table["id"].to_pylist(), strict=True))
    return [(entry.get("custom", entry)["source_recording_id"], entry["id"]) for entry in read_json_lines(path)]


def recording_ids_in(corpus: str, file: CorpusFile) -> set[str]:
    """Return the ids of the recordings that have windows in a shard."""
    return {recording_id for recording_id, _ in window_ids_in(corpus, file)}
