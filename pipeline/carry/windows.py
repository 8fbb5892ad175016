"""Copy the windows of absent recordings from the previous build's shards into work files, for the new shards."""

import io
import logging
import posixpath
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import pyarrow as pa
import soundfile
import xxhash

from owsmith.io import storage
from owsmith.io.audio import encode
from owsmith.pipeline.corpus.checksums import verify_file
from owsmith.pipeline.corpus.shards import read_windows
from owsmith.pipeline.corpus.stored_shards import StoredShard
from owsmith.schemas.corpus import WINDOW_SCHEMA, CorpusFile, Row

_log = logging.getLogger(__name__)


class ExtractionJob(NamedTuple):
    """The recordings to copy out of one shard."""

    stored: StoredShard
    needs_fingerprint: dict[str, bool]  # by the id of each of them


class ExtractedWindows(NamedTuple):
    """One recording's windows from one shard."""

    rows: list[Row]  # as `Carried.windows` has them
    fingerprint: bytes  # of their audio; empty unless it was asked for


def list_recordings(stored: StoredShard, corpus: str) -> list[tuple[str, StoredShard]]:
    """Return the shard keyed by the id of each recording in it.

    A damaged shard may give none. That is an error only if its windows are needed, which a later step checks.
    """
    return [(recording_id, stored) for recording_id in dict(stored.window_ids(corpus))]


def clips_path(work: str, recording_id: str, ending: str) -> str:
    """Return the path of one of a carried recording's work files."""
    return storage.join(work, "clips", xxhash.xxh3_128_hexdigest(recording_id.encode()) + ending)


def _intact_copy(stored: StoredShard, corpus: str) -> CorpusFile | None:
    """Return the first file of a format whose checksums hold, so that no damaged window gets a new, valid checksum."""
    for files in stored.copies:
        if not any(verify_file(corpus, file) for file in files):
            return files[0]
        _log.warning("%s is missing or damaged", files[-1].path)
    return None


def _transcode(row: Row, codec: str) -> Row:
    """Return a window with its audio in the given codec. Audio that already is keeps its bytes."""
    if posixpath.splitext(row["audio"]["path"])[1] == f".{codec}":
        return row
    pcm, _ = soundfile.read(io.BytesIO(row["audio"]["bytes"]), dtype="int16")
    return row | {"audio": {"bytes": encode(pcm, codec), "path": f"{row['id']}.{codec}"}}


def _write_work_file(rows: Iterator[Row], path: str, codec: str, needs_fingerprint: bool) -> ExtractedWindows:
    written_rows, fingerprints = [], []
    with storage.open_to_write(path) as file, pa.ipc.new_file(file, WINDOW_SCHEMA) as writer:
        for number, row in enumerate(rows):
            batch = pa.RecordBatch.from_pylist([_transcode(row, codec)], WINDOW_SCHEMA)
            writer.write_batch(batch)
            columns = {name: row.get(name) for name in WINDOW_SCHEMA.names}
            written_rows.append(columns | {"audio": (path, number, batch.nbytes)})
            if needs_fingerprint:
                from owsmith.pipeline.fingerprints.audio import fingerprint_window  # imports torch

                fingerprints.append(fingerprint_window(row))
    return ExtractedWindows(written_rows, b"".join(fingerprints))


def extract_windows(job: ExtractionJob, corpus: str, work: str, codec: str) -> list[tuple[str, ExtractedWindows]]:
    """Copy some recordings' windows out of a shard, and return them by recording id. A damaged shard gives none."""
    listing = _intact_copy(job.stored, corpus)
    if not listing:
        return []
    extracted = []
    for recording_id, rows in groupby(read_windows(corpus, listing), itemgetter("recording_id")):
        if recording_id in job.needs_fingerprint:
            path = clips_path(work, recording_id, "-{}-{}-{:06}".format(*job.stored.shard))
            extracted.append((recording_id, _write_work_file(rows, path, codec, job.needs_fingerprint[recording_id])))
    return extracted
