"""Find a recording's audio in the input or else in the corpus, and decode it to a WAV file that a browser can seek."""

import io
import posixpath
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import soundfile
import xxhash

from owsmith.io import storage
from owsmith.io.audio import Audio
from owsmith.io.corpus import read_manifest, shard_files
from owsmith.pipeline.corpus.shards import find_windows
from owsmith.pipeline.ingest.archives import unpack_audio
from owsmith.pipeline.ingest.concatenated_audio import decode_recording
from owsmith.pipeline.ingest.detect import read_utterances
from owsmith.pipeline.ingest.discover import find_manifests
from owsmith.pipeline.ingest.join import join_key, join_utterances, parent_from_id
from owsmith.pipeline.ingest.manifests import ManifestFile
from owsmith.pipeline.review.folder import ReviewedFolder
from owsmith.schemas.corpus import UNLABELLED, Row
from owsmith.schemas.errors import BadRecording
from owsmith.schemas.reasons import UNPLAYABLE
from owsmith.schemas.recording import AudioSource, Recording, without_id_suffix
from owsmith.schemas.units import SAMPLE_RATE

_MAX_CACHED_FILES = 8
_BLOCK_SAMPLES = 2**20


def _write_wav(audio: Audio, path: Path) -> None:
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1, "PCM_16", format="WAV") as file:
        for first in range(0, audio.length, _BLOCK_SAMPLES):
            file.write(audio.pcm(first, first + _BLOCK_SAMPLES))


class RecordingAudio:
    """Decodes a ledger's recordings on demand into `scratch`, and keeps the last few there."""

    def __init__(self, folder: ReviewedFolder, scratch: str) -> None:
        self._folder, self._scratch, self._lock = folder, scratch, threading.Lock()
        self._cached: list[Path] = []
        self._inputs = list(filter(storage.exists, folder.inputs))

    def _files(self, row: Row) -> Iterator[Recording]:
        """Yield each file within an input that has a recording's name. A ledger's paths cannot be trusted."""
        name = posixpath.normpath(row["file"] or ".")
        for root in self._inputs:
            path = storage.join(root, name) if storage.is_folder(root) else root
            is_inside = not name.startswith(("/", "../")) and path.endswith(f"/{name}")
            if is_inside and storage.is_file(path):
                yield Recording(row["recording_id"], path, name)

    @cached_property
    def _manifests(self) -> dict[str, list[ManifestFile]]:
        """The manifests that list each recording's audio, by the id that it has alone or as a whole."""
        by_id: dict[str, list[ManifestFile]] = defaultdict(list)
        for manifest in find_manifests(self._inputs, self._folder.columns):
            ids = {(utterance.parent or utterance.recording).id for utterance in read_utterances(manifest)}
            for recording_id in ids:
                by_id[recording_id].append(manifest)
        return by_id

    def _from_manifests(self, row: Row) -> Iterator[Recording]:
        """Yield each recording that the input's manifests give for an id. No command in them is run."""
        recording_id, groups = without_id_suffix(row["recording_id"]), defaultdict(list)
        whole = parent_from_id(recording_id)  # a scattered chapter's utterances are recordings of their own
        for manifest in self._manifests.get(recording_id) or self._manifests.get(whole.id if whole else "", []):
            for utterance in read_utterances(manifest):
                if recording_id in (utterance.recording.id, utterance.parent and utterance.parent.id):
                    groups[join_key(utterance)].append(utterance)
        for utterances in groups.values():
            yield from (each for each in join_utterances(utterances) if each.parts and each.name == row["file"])

    def _decode_input(self, row: Row, path: Path) -> bool:
        """Write the audio that a recording was measured on, and return whether it was found."""
        source = AudioSource(row["audio_stream"], row["audio_channel"])
        for recording in chain(self._files(row), self._from_manifests(row)):
            with tempfile.TemporaryDirectory(dir=self._scratch) as scratch, suppress(BadRecording, OSError):
                ((_, files),) = unpack_audio([recording], scratch, lambda each: each)
                with decode_recording(replace(recording, source=source), files) as decoded:
                    if not row["track"] or decoded.has_duration(row["duration"]):
                        _write_wav(decoded.audio, path)
                        return True
        return False

    def _decode_windows(self, row: Row, window_ids: set[str], path: Path) -> bool:
        """Write a recording's windows with silence between them, and return whether there were any."""
        if not (self._folder.is_corpus and window_ids):
            return False
        corpus, missing = self._folder.path, set(window_ids)
        with tempfile.TemporaryFile(dir=self._scratch) as spool:
            audio = Audio(spool)
            for file in shard_files(read_manifest(corpus)):
                if (
                    missing
                    and file.split in (row["split"], UNLABELLED)
                    and storage.exists(storage.join(corpus, file.path))
                ):
                    for window in find_windows(corpus, file, set(missing)):
                        audio.insert_file(io.BytesIO(window["audio"]["bytes"]), window["start"])
                        missing.discard(window["id"])
            _write_wav(audio, path)
        return missing != window_ids

    def wav_file(self, row: Row, window_ids: set[str]) -> Path | None:
        """Return the path of a recording's audio, or None if it is nowhere to be found or may not be played."""
        reasons = {row["reason"], *(part["reason"] for part in row["dropped"] or ())}
        if not reasons.isdisjoint(UNPLAYABLE):
            return None
        path = Path(self._scratch, f"{xxhash.xxh3_128_hexdigest(row['recording_id'].encode())}.wav")
        with self._lock:
            if path not in self._cached:
                if not (self._decode_input(row, path) or self._decode_windows(row, window_ids, path)):
                    return None
                self._cached.append(path)
                if len(self._cached) > _MAX_CACHED_FILES:
                    self._cached.pop(0).unlink()
        return path
