"""Complete a recording that comes from a manifest, and run the checks that need no decoding."""

from contextlib import suppress
from dataclasses import replace

from owsmith.io import storage
from owsmith.io.audio import read_header
from owsmith.pipeline.ingest.archives import recording_fingerprint
from owsmith.pipeline.ingest.media_files import usual_sidecar_paths
from owsmith.pipeline.ingest.media_recording import add_sidecar_provenance, apply_sidecars, mark_crashed
from owsmith.pipeline.ingest.provenance import resolve_license
from owsmith.schemas.errors import BadRecording
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recording import AudioPart, Fault, Recording

_CHARACTERS_PER_SECOND = 14


def estimate_duration(recording: Recording) -> float:
    """Return a recording's duration for the progress bar, estimated from its text if it is not known.

    Many tables state no durations, and their audio is not read until it is measured.
    """
    if recording.duration:
        return recording.duration
    characters = sum(len(cue.text) for part in recording.parts for cue in part.cues)
    return characters / _CHARACTERS_PER_SECOND


def _part_duration(part: AudioPart) -> float:
    """Return the stated duration, or else the one in the audio file's header, or else 0."""
    if not part.duration and part.audio.kind == "file" and storage.is_file(part.audio.path):
        with suppress(BadRecording, PermissionError):  # decoding will report the cause
            return read_header(part.audio.path).duration
    return part.duration


def _has_text(part: AudioPart) -> bool:
    return bool(part.cues) or any(translation.cues or translation.transcript for translation in part.translations)


def _existing_sidecars(media_path: str) -> list[str]:
    try:
        return [path for path in dict.fromkeys(usual_sidecar_paths(media_path)) if storage.exists(path)]
    except PermissionError:  # the audio is out of reach too, and decoding will report that
        return []


def apply_metadata(recording: Recording, permitted: tuple[str, ...] | None, default_license: str) -> Recording:
    """Apply the sidecars of all of the recording's audio files, and resolve its licence."""
    if recording.parts:
        # Being listed in a manifest does not free a download from the licence in its own metadata.
        recording, _ = apply_sidecars(recording, _existing_sidecars(recording.path))
        for path in sorted({part.audio.path for part in recording.parts} - {recording.path}):
            recording, _ = add_sidecar_provenance(recording, _existing_sidecars(path))
    return resolve_license(recording, permitted, default_license)


def describe_manifest_recording(recording: Recording, permitted: tuple[str, ...], default_license: str) -> Recording:
    """Fill in a joined recording's licence, duration and file fingerprint, and give it a fault if it has no text."""
    recording = apply_metadata(recording, permitted, default_license)
    if not recording.parts:
        return recording
    fault = recording.fault
    if not fault and not any(map(_has_text, recording.parts)):
        fault = Fault(Reason.NO_CAPTIONS, "the manifest gives it no text")
    duration = sum(map(_part_duration, recording.parts))
    return replace(recording, stamp=recording_fingerprint(recording), duration=duration, fault=fault)


def describe_crashed_manifest_recording(
    recording: Recording, permitted: tuple[str, ...], default_license: str
) -> Recording:
    """Describe a recording whose audio killed the worker, without opening that audio again."""
    return mark_crashed(apply_metadata(recording, permitted, default_license))
