"""Cut a recording's windows and set them aside, encoded, until the shards are planned."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import xxhash

from owsmith.pipeline.audio import Audio, encode
from owsmith.pipeline.export.manifest import Totals
from owsmith.pipeline.export.translated import View, translated_view
from owsmith.pipeline.select.pack import Window, pack
from owsmith.pipeline.select.selection import Selection
from owsmith.pipeline.sources.archives import Files, stamp_of
from owsmith.pipeline.sources.timeline import open_timeline
from owsmith.pipeline.workers import on_spare_cores
from owsmith.schemas import storage
from owsmith.schemas.corpus import WINDOW_SCHEMA, Row
from owsmith.schemas.errors import BadRecording, UserError
from owsmith.schemas.evidence import Evidence
from owsmith.schemas.recipe import PackSettings, Recipe
from owsmith.schemas.records import Recording, Span
from owsmith.schemas.units import SAMPLE_RATE
from owsmith.schemas.words import join_texts

_ENCODED_AT_ONCE = 64


class Clip(NamedTuple):
    """A window that has been set aside."""

    number: int
    language: str
    bytes: int


@dataclass(frozen=True)
class Clips:
    recording_id: str
    split: str
    path: str
    clips: tuple[Clip, ...]
    totals: dict[tuple[str, ...], int] = field(default_factory=dict)


def window_id(recording_id: str, span: Span) -> str:
    """Safe as a file name and as a Kaldi key, whatever the recording is called."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", recording_id)[-60:]
    if name != recording_id:
        name += "-" + xxhash.xxh3_64_hexdigest(recording_id.encode())
    return f"{name}_{round(span.start * 1000):09}_{round(span.end * 1000):09}"


def label_source(evidence: Evidence) -> str:
    return "automatic" if evidence.automatic else "uploaded"


def window_totals(row: Row, split: str) -> Totals:
    length = round(1000 * row["duration"])
    if row["task"] == "st":
        return Totals({("windows",): 1, ("translated", row["language"], row["target_language"]): length})
    return Totals({("windows",): 1, ("kept", row["language"], split): length, ("license", row["license"]): length})


def _rows(recording: Recording, view: View, windows: list[Window]) -> Iterator[Row]:
    text = None
    for window in windows:
        lines, start = [view.evidence.lines[index] for index in window.lines], window.span.start
        before, text = text, join_texts(line.text for line in lines)
        placed = [(line.placement.span, line.text) for line in lines if line.placement]
        yield {
            "id": window_id(recording.id, window.span) + (f"_st_{view.target}" if view.target else ""),
            "recording_id": recording.id,
            "channel_id": recording.channel_id,
            "start": start,
            "duration": round(window.span.end - start, 3),
            "language": lines[0].language,
            "target_language": view.target or lines[0].language,
            "task": "st" if view.target else "asr",
            "text": text,
            "segments": [
                {"start": round(span.start - start, 3), "end": round(span.end - start, 3), "text": words}
                for span, words in placed
            ],
            "transcript": join_texts(line.raw for line in lines) if view.target else text,
            "prev_text": before if window.follows else None,
            "label_source": label_source(view.evidence),
            "score": min(view.scores[index] for index in window.lines),
            "license": recording.license,
            "author": recording.author,
            "source_url": recording.source_url,
        }


def _with_audio(rows: list[Row], audio: Audio, codec: str) -> Iterator[pa.RecordBatch]:
    def batch(row: Row) -> pa.RecordBatch:
        first = round(row["start"] * SAMPLE_RATE)
        content = encode(audio.pcm(first, first + round(row["duration"] * SAMPLE_RATE)), codec)
        clip = {"bytes": content, "path": f"{row['id']}.{codec}"}
        return pa.RecordBatch.from_pylist([row | {"audio": clip}], WINDOW_SCHEMA)

    for done in range(0, len(rows), _ENCODED_AT_ONCE):
        part = done / len(rows), min(done + _ENCODED_AT_ONCE, len(rows)) / len(rows)
        yield from on_spare_cores(batch, rows[done : done + _ENCODED_AT_ONCE], progress=part)


def _all_rows(selection: Selection, evidence: Evidence, settings: PackSettings) -> Iterator[Row]:
    recording = selection.measured.recording
    windows, unpacked = pack(evidence, selection.reasons, settings)
    spoken = View(evidence, selection.dropping(unpacked).reasons, selection.scores)
    yield from _rows(recording, spoken, windows)
    for target in sorted({rendering.language for rendering in evidence.renderings}):
        view = translated_view(spoken, target)
        yield from _rows(recording, view, pack(view.evidence, view.reasons, settings).windows)


def cut_windows(selection: Selection, recipe: Recipe, folder: str, files: Files) -> Clips:
    recording, clips, totals = selection.measured.recording, list[Clip](), Totals()
    path = storage.join(folder, "clips", f"{xxhash.xxh3_128_hexdigest(recording.id.encode())}.arrow")
    evidence = selection.measured.evidence()
    if rows := list(_all_rows(selection, evidence, recipe.pack)):
        changed = UserError(f"{recording.name} changed during the build: run it again when the input is at rest.")
        if stamp_of(recording) != recording.stamp:
            raise changed
        try:
            with (
                open_timeline(recording, files) as timeline,
                storage.open_to_write(path) as file,
                pa.ipc.new_file(file, WINDOW_SCHEMA) as writer,
            ):
                # A command or an archive can give other audio under the same stamp.
                if (timeline.audio.duration, len(timeline.audio.damaged)) != (evidence.duration, len(evidence.damaged)):
                    raise changed
                for row, batch in zip(rows, _with_audio(rows, timeline.audio, recipe.output.audio), strict=True):
                    writer.write_batch(batch)
                    clips.append(Clip(len(clips), row["language"], batch.nbytes))
                    totals.update(window_totals(row, selection.split))
        except BadRecording as error:
            raise changed from error
    return Clips(recording.id, selection.split, path, tuple(clips), dict(totals))


def read_clips(clips: Clips) -> Iterator[pa.RecordBatch]:
    with storage.open_to_read(clips.path) as file:
        reader = pa.ipc.open_file(file)
        yield from (reader.get_batch(clip.number) for clip in clips.clips)
