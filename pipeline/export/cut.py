"""Cut and encode a recording's windows, and keep them in a work file until the shards are planned."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import xxhash

from owsmith.io import storage
from owsmith.io.audio import Audio, encode
from owsmith.pipeline.corpus.manifest import Totals
from owsmith.pipeline.corpus.totals import window_totals
from owsmith.pipeline.evidence import load_evidence
from owsmith.pipeline.export.rows import window_rows
from owsmith.pipeline.export.sound_quality import sound_quality
from owsmith.pipeline.ingest.archives import UnpackedFiles, recording_fingerprint
from owsmith.pipeline.ingest.concatenated_audio import decode_recording
from owsmith.pipeline.runtime.spare_cores import map_on_spare_cores
from owsmith.schemas.corpus import UNLABELLED, WINDOW_SCHEMA, Row
from owsmith.schemas.errors import BadRecording, UserError
from owsmith.schemas.recipe import Recipe
from owsmith.schemas.selection import PackedRecording
from owsmith.schemas.units import SAMPLE_RATE

_ENCODED_AT_ONCE = 64


class EncodedWindow(NamedTuple):
    """One encoded window in a work file."""

    number: int
    split: str
    language: str
    bytes: int
    has_lost_context: bool = False  # the window that its `prev_text` quotes has been dropped since


@dataclass(frozen=True)
class EncodedWindows:
    """Some of a recording's encoded windows, all in the work file at `path`."""

    recording_id: str
    path: str
    clips: tuple[EncodedWindow, ...]
    totals: dict[tuple[str, ...], int] = field(default_factory=dict)


def clips_path(work: str, recording_id: str, ending: str = "") -> str:
    """Return the path of one of a recording's work files."""
    return storage.join(work, "clips", xxhash.xxh3_128_hexdigest(recording_id.encode()) + ending)


def _with_audio(rows: list[Row], audio: Audio, codec: str) -> Iterator[pa.RecordBatch]:
    """Yield each row with its encoded audio and the measures of it, as a batch of one."""

    def batch(row: Row) -> pa.RecordBatch:
        first = round(row["start"] * SAMPLE_RATE)
        pcm = audio.pcm(first, first + round(row["duration"] * SAMPLE_RATE))
        clip = {"bytes": encode(pcm, codec), "path": f"{row['id']}.{codec}"}
        return pa.RecordBatch.from_pylist([row | sound_quality(pcm) | {"audio": clip}], WINDOW_SCHEMA)

    for done in range(0, len(rows), _ENCODED_AT_ONCE):
        progress = done / len(rows), min(done + _ENCODED_AT_ONCE, len(rows)) / len(rows)
        yield from map_on_spare_cores(batch, rows[done : done + _ENCODED_AT_ONCE], progress=progress)


def cut_windows(packed: PackedRecording, recipe: Recipe, folder: str, files: UnpackedFiles) -> EncodedWindows:
    """Decode a recording, and write each of its windows with its audio to a file in the work folder."""
    selection = packed.selection
    recording, clips, totals = selection.measured.recording, list[EncodedWindow](), Totals()
    path = clips_path(folder, recording.id)
    evidence = load_evidence(selection.measured)
    rows = list(window_rows(packed, evidence))
    changed = UserError(f"{recording.name} changed during the build: run it again when the input is at rest.")
    if recording_fingerprint(recording) != recording.stamp:
        raise changed
    try:
        with (
            decode_recording(recording, files) as decoded,
            storage.open_to_write(path) as file,
            pa.ipc.new_file(file, WINDOW_SCHEMA) as writer,
        ):
            # A command or an archive can give other audio though no file's size or time has changed.
            if (decoded.audio.duration, len(decoded.audio.damaged)) != (evidence.duration, len(evidence.damaged)):
                raise changed
            for row, batch in zip(rows, _with_audio(rows, decoded.audio, recipe.output.audio), strict=True):
                writer.write_batch(batch)
                split = UNLABELLED if row["task"] == UNLABELLED else selection.split
                clips.append(EncodedWindow(len(clips), split, row["language"], batch.nbytes))
                totals.update(window_totals(row, split))
    except BadRecording as error:
        raise changed from error
    return EncodedWindows(recording.id, path, tuple(clips), dict(totals))


def read_clips(clips: EncodedWindows) -> Iterator[pa.RecordBatch]:
    """Yield the windows from their work file, each as a batch of one row."""
    with storage.open_to_read(clips.path) as file:
        reader = pa.ipc.open_file(file)
        for clip in clips.clips:
            batch = reader.get_batch(clip.number)
            if clip.has_lost_context:
                batch = pa.RecordBatch.from_pylist([batch.to_pylist()[0] | {"prev_text": None}], WINDOW_SCHEMA)
            yield batch
