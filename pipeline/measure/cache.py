"""Cache each recording's evidence on disk, under a key that changes whenever the result could."""

import hashlib
import json
import logging
import posixpath
from dataclasses import dataclass, replace

from owsmith.io import storage
from owsmith.models import hub
from owsmith.pipeline.blocklist.store import TakedownsFile, mark_if_taken_down
from owsmith.pipeline.captions.read import MAX_CAPTION_BYTES
from owsmith.pipeline.evidence import measure_and_cache, read_evidence
from owsmith.pipeline.ingest.archives import UnpackedFiles
from owsmith.pipeline.ingest.digests import audio_digest
from owsmith.pipeline.ingest.manifest_recording import estimate_duration
from owsmith.schemas.evidence import EVIDENCE_VERSION, Evidence
from owsmith.schemas.reasons import UNUSABLE_CAPTIONS, Reason
from owsmith.schemas.recipe import MeasureSettings
from owsmith.schemas.recording import AudioPart, CaptionFile, Failure, Fault, Recording
from owsmith.schemas.selection import Measured

_log = logging.getLogger(__name__)
# The key has the models' versions in place of their names.
_SETTINGS_NOT_IN_KEY = {"device", "aligner", "aligners", "witness", "second_witness", "sentence_encoder"}


def key_digest(key: object) -> str:
    """Return the hash of a cache key, which is any value that JSON can hold."""
    return hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:32]


def _caption_digest(track: CaptionFile) -> str | None:
    """Return the SHA-256 of a caption file, or None if it cannot be opened. The audio's digest covers a stream."""
    if track.stream is not None:
        return str(track.stream)
    try:
        with storage.open_to_read(track.path) as file:
            return hashlib.sha256(file.read(MAX_CAPTION_BYTES + 1)).hexdigest()
    except FileNotFoundError, PermissionError:
        return None


def _part_key(part: AudioPart) -> str:
    """Describe a part without the path of its audio, so that moving the input keeps the cache valid."""
    return ascii(replace(part, audio=replace(part.audio, path="")))


def _to_measured(recording: Recording, result: Evidence | Fault, evidence_path: str = "") -> Measured:
    """Make the small record that goes on through the pipeline from the result of measuring."""
    # The text is in the evidence now, and need not cross any more shuffles.
    parts = tuple(replace(part, cues=(), translations=()) for part in recording.parts)
    if isinstance(result, Evidence):
        seconds = result.duration - sum(gap.span.end - gap.span.start for gap in result.gaps)
        recording = replace(recording, duration=result.duration, parts=parts, source=result.source)
        return Measured(recording, evidence_path, track=result.captions.name, seconds=seconds)
    faulty = replace(recording, fault=result, parts=parts if result.reason in UNUSABLE_CAPTIONS else ())
    if isinstance(result, Failure):
        return Measured(replace(faulty, duration=estimate_duration(recording))).failed(result)
    return Measured(faulty, seconds=recording.duration)


def report_worker_crash(recording: Recording) -> Measured:
    """Log that measuring a recording killed its worker process twice, and return it as failed."""
    _log.error("Measuring %s killed the worker twice", recording.name)
    return _to_measured(recording, Failure(Reason.FAILED, "measuring it killed the worker twice"))


@dataclass(frozen=True)
class EvidenceCache:
    """A folder of evidence files, each named by a hash of its audio, captions, settings and model versions."""

    folder: str
    settings: MeasureSettings
    model_versions: tuple[str, ...]

    @classmethod
    def in_folder(cls, folder: storage.StrPath, settings: MeasureSettings) -> EvidenceCache:
        """Return the cache in a folder, for the current versions of the models that the settings name."""
        names = filter(None, (*settings.models, settings.sentence_encoder))
        return cls(storage.absolute(folder), settings, tuple(map(hub.version, names)))

    def with_digest(self, recording: Recording) -> Recording:
        """Return the recording with the digest of its audio, unless listing found that it has no usable audio."""
        is_unusable = recording.fault and (not recording.stamp or recording.fault.reason == Reason.DUPLICATE)
        if recording.digest or is_unusable:
            return recording
        return replace(recording, digest=audio_digest(recording, self.folder))

    @property
    def settings_key(self) -> list[object]:
        """The part of a cache key that all recordings share.

        It has the precision as the recipe names it, so that `auto` finds what any hardware measured.
        """
        settings = self.settings.model_dump(exclude=_SETTINGS_NOT_IN_KEY)
        return [EVIDENCE_VERSION, settings, list(self.settings.aligners), self.model_versions]

    def recording_path(self, recording: Recording) -> str:
        """Return the path of a recording's evidence file, which need not exist."""
        key = [
            *self.settings_key,
            [self.with_digest(recording).digest, recording.language, posixpath.basename(recording.adapted_heads)],
            [
                [posixpath.basename(track.path), track.language, track.automatic, _caption_digest(track)]
                for track in recording.tracks
            ],
        ]
        if recording.parts:
            key += [recording.id, recording.automatic, *map(_part_key, recording.parts)]
        return self.key_path(key)

    def key_path(self, key: object) -> str:
        """Return the path of the evidence file for a cache key."""
        digest = key_digest(key)
        return storage.join(self.folder, digest[:2], f"{digest}.json.gz")

    def look_up(self, recording: Recording) -> Measured | Recording:
        """Return a `Measured` if the recording is cached or has a fault, or the recording if it must be measured."""
        recording = self.with_digest(recording)
        if recording.fault:
            return _to_measured(recording, recording.fault)
        path = self.recording_path(recording)
        cached = read_evidence(path, words=False)
        return recording if cached is None else _to_measured(recording, cached, path)

    def measure(self, recording: Recording, files: UnpackedFiles) -> Measured:
        """Measure a recording, and cache the result."""
        from owsmith.pipeline.measure.recording import measure_recording  # imports torch, which a cache hit never needs

        path = self.recording_path(recording)
        result = measure_and_cache(path, recording, lambda: measure_recording(recording, self.settings, files))
        return _to_measured(recording, result, path)


def look_up_unless_taken_down(
    recording: Recording, cache: EvidenceCache, takedowns: TakedownsFile | None
) -> Measured | Recording:
    """Look a recording up in the cache, after applying the takedown list, which needs its audio digest."""
    recording = cache.with_digest(recording)
    if takedowns:
        recording = mark_if_taken_down(recording, takedowns)
    return cache.look_up(recording)
