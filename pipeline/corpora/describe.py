"""The checks that need no decoding, for a recording that a manifest gives."""

import posixpath
from contextlib import suppress
from dataclasses import replace

from owsmith.pipeline.audio import read_header
from owsmith.pipeline.sources.archives import stamp_of
from owsmith.pipeline.sources.recordings import license_faults, with_metadata_file
from owsmith.schemas import storage
from owsmith.schemas.errors import BadRecording
from owsmith.schemas.licenses import UNSPECIFIED
from owsmith.schemas.reasons import Reason
from owsmith.schemas.records import Fault, Part, Recording

_LETTERS_A_SECOND = 14


def _duration(part: Part) -> float:
    if not part.duration and part.audio.kind == "file" and storage.is_file(part.audio.path):
        with suppress(BadRecording, PermissionError):  # decoding will say why
            return read_header(part.audio.path).duration
    return part.duration


def expected_seconds(recording: Recording) -> float:
    """For the progress bar. Many tables state no durations, and their audio is not read until it is measured."""
    return recording.duration or sum(len(cue.text) for part in recording.parts for cue in part.cues) / _LETTERS_A_SECOND


def describe_listed(recording: Recording, permitted: tuple[str, ...], own_license: str) -> Recording:
    if not recording.parts:
        return recording
    faults: list[Fault] = []
    # Being named in a manifest does not free a download from the licence in its own metadata.
    if storage.exists(metadata := f"{posixpath.splitext(recording.path)[0]}.info.json"):
        recording, faults, _ = with_metadata_file(recording, metadata, permitted)
    elif recording.license == UNSPECIFIED:
        recording = replace(recording, license=own_license)
    elif recording.license != own_license:
        faults = license_faults(recording, permitted)
    if not any(
        part.cues or any(each.cues or each.transcript for each in part.translations) for part in recording.parts
    ):
        faults.append(Fault(Reason.NO_CAPTIONS, "the manifest gives it no text"))
    duration = sum(map(_duration, recording.parts))
    return replace(recording, stamp=stamp_of(recording), duration=duration, fault=next(iter(faults), None))
