"""Pack a dataset's utterances, each whole, into shards of 30 s windows that a run can read in any order.

A model pads every input to 30 s, so a window of several clips trains as many times as fast as one clip would. It also
keeps the model from learning to stop after one sentence.
"""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from owsmith.io import storage
from owsmith.io.audio import Audio, encode
from owsmith.io.progress import Progress
from owsmith.language.words import join_texts
from owsmith.pipeline.corpus.files import write_parquet
from owsmith.pipeline.pack.windows import fill_windows
from owsmith.schemas.corpus import WINDOW_SCHEMA, Row
from owsmith.schemas.errors import UserError
from owsmith.schemas.recording import Span
from owsmith.schemas.units import SAMPLE_RATE, WINDOW_SAMPLES, WINDOW_SECONDS
from owsmith.trainer.data.corpora import Corpus, ShardFile, shards_in_plain_folder
from owsmith.trainer.data.datasets import BAD_AUDIO, Dataset, LabelledAudio, Reference, decode_files

_SPLITS = ("train", "dev")
_SHARD_BYTES = 16 * 2**20  # one is held in memory for each language
_DIGEST_FILE = "digest"  # written last
_TOO_LONG = "over 30 s, with no times to cut at (`owsmith build` finds them)"


class _Clip(NamedTuple):
    """A stretch of one file's audio that stays in one piece."""

    file: LabelledAudio
    pcm: np.ndarray
    labels: list[Reference]
    start: float  # in the file


def _span(label: Reference) -> Span:
    assert label.cue.span
    return label.cue.span


def _clips(file: LabelledAudio, audio: Audio, left_out: Counter[str]) -> Iterator[_Clip]:
    """Yield each utterance of a file. Captions stay joined as far as they fit, since their times are rough."""
    labels = []
    for label in file.timed_labels(audio):
        start, end = max(_span(label).start, 0.0), min(_span(label).end, audio.duration)
        if end <= start or end - start > WINDOW_SECONDS:
            left_out[BAD_AUDIO if end <= start else _TOO_LONG] += 1
        else:
            labels.append(label._replace(cue=replace(label.cue, span=Span(start, end))))
    spans = dict(enumerate(map(_span, labels)))
    for numbers in fill_windows(spans) if file.has_captions else ([number] for number in spans):
        start, end = spans[numbers[0]].start, max(spans[number].end for number in numbers)
        pcm = audio.pcm(round(start * SAMPLE_RATE), round(end * SAMPLE_RATE))[:WINDOW_SAMPLES]
        yield _Clip(file, pcm, [labels[number] for number in numbers], start)


def _window(clips: list[_Clip], number: int, previous: Row | None) -> Row:
    """Join clips into a row. `previous` is the last window of their language and task."""
    segments, offset = [], 0.0
    for clip in clips:
        for label in clip.labels:
            start, end = (round(time - clip.start + offset, 3) for time in _span(label))
            segments.append({"start": start, "end": end, "text": label.cue.text})
        offset += len(clip.pcm) / SAMPLE_RATE
    file, labels = clips[0].file, [label for clip in clips for label in clip.labels]
    text, target = join_texts(label.cue.text for label in labels), labels[0].target
    transcripts = [label.transcript or "" for label in labels]
    return {
        "id": f"{file.recording.id}_{number}",
        "recording_id": file.group_id,
        "duration": offset,
        "language": file.recording.language,
        "target_language": target,
        "task": "st" if target else "asr",
        "text": text,
        "segments": segments,
        "transcript": join_texts(transcripts) if all(transcripts) else None,
        "prev_text": previous["text"] if previous and previous["recording_id"] == file.group_id else None,
        "license": file.recording.license,
        "audio": {"bytes": encode(np.concatenate([clip.pcm for clip in clips]), "flac")},
    }


def _windows(clips: Iterator[_Clip]) -> Iterator[tuple[str, Row]]:
    """Yield each window with its split. Its clips share a language, a task and a licence."""
    pending: dict[tuple, list[_Clip]] = defaultdict(list)
    latest: dict[tuple, Row] = {}
    numbers = count()

    def finish(key: tuple) -> tuple[str, Row]:
        latest[key] = _window(pending.pop(key), next(numbers), latest.get(key))
        return key[0], latest[key]

    for clip in clips:
        key = clip.file.split, clip.file.recording.language, clip.labels[0].target, clip.file.recording.license
        if sum(len(each.pcm) for each in (*pending[key], clip)) > WINDOW_SAMPLES:
            yield finish(key)
        pending[key].append(clip)
    yield from map(finish, list(pending))


def _write_shards(windows: Iterator[tuple[str, Row]], folder: str) -> None:
    pending: dict[str, list[Row]] = defaultdict(list)
    numbers = count()

    def write(name: str) -> None:
        batch = pa.RecordBatch.from_pylist(pending.pop(name), WINDOW_SCHEMA)
        write_parquet(folder, f"data/{name}/{next(numbers):06}.parquet", "parquet", WINDOW_SCHEMA, [batch])

    for split, row in windows:
        name = f"{split}/{row['language']}"
        pending[name].append(row)
        if sum(len(each["audio"]["bytes"]) for each in pending[name]) >= _SHARD_BYTES:
            write(name)
    for name in list(pending):
        write(name)


class PackedDataset(Corpus):
    """A dataset's train and dev splits as a corpus, whose shards are written below `cache` when they are needed."""

    def __init__(self, dataset: Dataset, cache: str, progress: Progress) -> None:
        name = f"{posixpath.basename(dataset.path):.40}-{xxhash.xxh32_hexdigest(ascii(dataset.path).encode())}"
        super().__init__(dataset.record, storage.join(cache, name))
        self._dataset, self._progress = dataset, progress

    def _pack(self) -> None:
        files = [file for file in self._dataset.files if file.labels and file.split in _SPLITS]
        left_out, files_done = self._dataset.unlabelled(_SPLITS), 0

        def clips() -> Iterator[_Clip]:
            nonlocal files_done
            for file, audio in decode_files(files):
                files_done += 1
                if audio:
                    yield from _clips(file, audio, left_out)
                else:
                    left_out[BAD_AUDIO] += len(file.labels)

        with self._progress.step("Packing", len(files), lambda: files_done, _describe_progress):
            _write_shards(_windows(clips()), self.folder)
        for reason, utterances in left_out.items():
            self._progress.say(f"{utterances:,} utterances of {self.path} are left out: {reason}.")
        if not storage.exists(self.folder) and left_out:
            raise UserError(f"No utterance of {self.path} can be trained on: {left_out.most_common(1)[0][0]}.")

    def shards(self) -> Sequence[ShardFile]:
        marker, digest = storage.join(self.folder, _DIGEST_FILE), self.record.digest.encode()
        if not storage.exists(marker) or storage.read_bytes(marker) != digest:
            storage.remove_file(marker)
            storage.remove_tree(self.folder)
            self._pack()
            storage.write_bytes(marker, digest)
        return shards_in_plain_folder(self.folder) if storage.exists(storage.join(self.folder, "data")) else []


def _describe_progress(done: float, total: float, _: float) -> str:
    return f"{done:,.0f} of {total:,.0f} files"
