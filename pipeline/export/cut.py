"""Cut and encode a recording's windows, and keep them in the staging area until the shards are written."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

import msgspec
import pyarrow as pa

from owsmith.io import storage
from owsmith.io.audio import Audio, encode
from owsmith.pipeline.corpus.staging import StagingArea, read_record
from owsmith.pipeline.evidence import load_evidence
from owsmith.pipeline.export.plan import PlannedWindow, StoredClip, WindowPlan, combined_hash
from owsmith.pipeline.export.rows import window_rows
from owsmith.pipeline.export.sound_quality import sound_quality
from owsmith.pipeline.ingest.archives import UnpackedFiles, recording_fingerprint
from owsmith.pipeline.ingest.concatenated_audio import decode_recording
from owsmith.pipeline.ingest.digests import audio_digest
from owsmith.pipeline.runtime.spare_cores import map_on_spare_cores
from owsmith.schemas.corpus import WINDOW_SCHEMA, Row
from owsmith.schemas.errors import BadRecording
from owsmith.schemas.evidence import Evidence
from owsmith.schemas.recipe import OutputSettings
from owsmith.schemas.recording import Recording
from owsmith.schemas.units import SAMPLE_RATE

_ENCODED_AT_ONCE = 64


@dataclass(frozen=True)
class CutWindows:
    """Some of a recording's windows, each with its clip."""

    recording_id: str
    windows: tuple[PlannedWindow, ...]
    has_changed: bool = False  # the input is no longer what was measured, so there are no windows


class _ClipsFile(msgspec.Struct):
    """The record of a finished file of encoded windows."""

    size: int
    window_sizes: list[int]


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


@dataclass(frozen=True)
class Cutter:
    """Cuts the planned windows of recordings into files in the staging area, unless those are there already."""

    staging: StagingArea
    output: OutputSettings
    work: str

    def _path(self, plan: WindowPlan) -> str:
        return self.staging.clips_path(combined_hash((window.content_hash for window in plan.windows), self.output))

    def _result(self, plan: WindowPlan, window_sizes: list[int]) -> CutWindows:
        path, sized = self._path(plan), enumerate(zip(plan.windows, window_sizes, strict=True))
        windows = (window._replace(clip=StoredClip(path, number, size)) for number, (window, size) in sized)
        return CutWindows(plan.packed.selection.id, tuple(windows))

    def look_up(self, plan: WindowPlan) -> CutWindows | WindowPlan:
        """Return the result if the windows are carried over or were cut before, and otherwise the plan."""
        if all(window.clip for window in plan.windows):
            return CutWindows(plan.packed.selection.id, plan.windows)
        path = self._path(plan)
        record = read_record(f"{path}.json", _ClipsFile)
        if record and storage.exists(path) and storage.file_info(path)["size"] == record.size:
            return self._result(plan, record.window_sizes)
        return plan

    def _is_as_measured(self, recording: Recording, audio: Audio, evidence: Evidence) -> bool:
        """Return whether a recording's decoded audio is what was measured. A file that was only touched still is."""
        # A command or an archive can give other audio though no file's size or time has changed.
        if (audio.duration, len(audio.damaged)) != (evidence.duration, len(evidence.damaged)):
            return False
        return (
            recording_fingerprint(recording) == recording.stamp
            or audio_digest(recording, self.work) == recording.digest
        )

    def _write(self, plan: WindowPlan, evidence: Evidence, audio: Audio) -> CutWindows:
        path, wanted, sizes = self._path(plan), {window.id for window in plan.windows}, []
        rows = [row for row in window_rows(plan.packed, evidence) if row["id"] in wanted]
        with storage.open_to_write(path) as file:
            with pa.ipc.new_file(file, WINDOW_SCHEMA) as writer:
                for batch in _with_audio(rows, audio, self.output.audio):
                    writer.write_batch(batch)
                    sizes.append(batch.nbytes)
            record = _ClipsFile(file.tell(), sizes)
        storage.write_bytes(f"{path}.json", msgspec.json.encode(record))
        return self._result(plan, sizes)

    def cut(self, plan: WindowPlan, files: UnpackedFiles) -> CutWindows:
        """Decode a recording, and write each of its planned windows with its audio."""
        measured = plan.packed.selection.measured
        evidence = load_evidence(measured)
        with suppress(BadRecording), decode_recording(measured.recording, files) as decoded:
            if self._is_as_measured(measured.recording, decoded.audio, evidence):
                return self._write(plan, evidence, decoded.audio)
        return CutWindows(measured.recording.id, (), has_changed=True)


def read_clips(cut: CutWindows) -> Iterator[pa.RecordBatch]:
    """Yield the windows from their work files, each as a batch of one row."""
    for path, clips in groupby(filter(None, (window.clip for window in cut.windows)), attrgetter("path")):
        with storage.open_to_read(path) as file:
            reader = pa.ipc.open_file(file)
            for clip in clips:
                batch = reader.get_batch(clip.number)
                if clip.has_lost_context:
                    batch = pa.RecordBatch.from_pylist([batch.to_pylist()[0] | {"prev_text": None}], WINDOW_SCHEMA)
                yield batch
