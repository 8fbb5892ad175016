"""Cut the audio of the report's clips, from a corpus's windows or from the original input."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import soundfile

from owsmith.io import storage
from owsmith.io.audio import encode
from owsmith.io.corpus import read_manifest, shard_files
from owsmith.pipeline.corpus.shards import find_windows
from owsmith.pipeline.ingest.archives import UnpackedFiles
from owsmith.pipeline.ingest.concatenated_audio import decode_recording
from owsmith.schemas.corpus import Row
from owsmith.schemas.errors import BadRecording
from owsmith.schemas.reasons import UNUSABLE_CAPTIONS
from owsmith.schemas.recording import AudioSource, Recording, without_id_suffix
from owsmith.schemas.units import SAMPLE_RATE

_CODEC = "mp3"  # every browser plays it

IndexedClip = tuple[int, Row]  # an entry of the report's `clips`, with its index there


def clip_path(folder: str, index: int) -> str:
    return storage.join(folder, f"{index}.{_CODEC}")


def _save_clip(folder: str, index: int, pcm: np.ndarray) -> None:
    if len(pcm):
        storage.write_bytes(clip_path(folder, index), encode(pcm, _CODEC))


def _is_from(clip: Row, recording: Recording) -> bool:
    """Return whether a clip belongs to a recording of the input.

    The input may have been given another id since the ledger was written. So the file name decides, and the end of
    the id only tells apart the recordings that share a file.
    """
    if clip["file"] != recording.name:
        return False
    return not recording.parts or f"/{without_id_suffix(recording.id)}".endswith(
        f"/{without_id_suffix(clip['recording_id'])}"
    )


def match_clips(recording: Recording, clips: Sequence[IndexedClip]) -> Iterator[tuple[Recording, list[IndexedClip]]]:
    """Yield a recording with its clips, if it has any and its audio is usable."""
    matching = [(index, clip) for index, clip in clips if _is_from(clip, recording)]
    if matching and (not recording.fault or recording.fault.reason in UNUSABLE_CAPTIONS):
        yield recording, matching


def cut_from_input(job: tuple[Recording, list[IndexedClip]], folder: str, files: UnpackedFiles) -> None:
    """Decode a recording of the input, and save its clips in `folder`."""
    recording, clips = job
    source = AudioSource(clips[0][1]["audio_stream"], clips[0][1]["audio_channel"])
    try:
        with decode_recording(replace(recording, source=source), files) as decoded:
            for index, clip in clips:
                if decoded.has_duration(clip["duration"]) or clip["group"] in UNUSABLE_CAPTIONS:
                    first, last = round(clip["start"] * SAMPLE_RATE), round(clip["end"] * SAMPLE_RATE)
                    _save_clip(folder, index, decoded.audio.pcm(first, last))
    except BadRecording, FileNotFoundError, PermissionError:
        return  # the page says that the clip has no audio


def cut_from_corpus(corpus: str, clips: Sequence[IndexedClip], folder: str) -> None:
    """Cut clips out of the corpus's windows that they name, and save them in `folder`."""
    pending: dict[str, list[IndexedClip]] = {}  # by window id
    for index, clip in clips:
        pending.setdefault(clip["window_id"], []).append((index, clip))
    for file in shard_files(read_manifest(corpus)):
        pending_splits = {clip["split"] for window_clips in pending.values() for _, clip in window_clips}
        if file.split not in pending_splits or not storage.exists(storage.join(corpus, file.path)):
            continue
        for window in find_windows(corpus, file, set(pending)):
            pcm, _ = soundfile.read(io.BytesIO(window["audio"]["bytes"]), dtype="int16")
            for index, clip in pending.pop(window["id"]):
                first = max(round((clip["start"] - window["start"]) * SAMPLE_RATE), 0)
                last = max(round((clip["end"] - window["start"]) * SAMPLE_RATE), 0)
                _save_clip(folder, index, pcm[first:last])
