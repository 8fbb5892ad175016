"""From a group of files to a `Recording`, with every check that needs no decoding."""

import json
import math
import posixpath
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from owsmith.pipeline.audio import read_header
from owsmith.pipeline.sources.folders import FileGroup
from owsmith.schemas import storage
from owsmith.schemas.errors import BadRecording
from owsmith.schemas.languages import to_iso639_3
from owsmith.schemas.licenses import UNKNOWN, is_permitted, normalise_license
from owsmith.schemas.reasons import Reason
from owsmith.schemas.records import Fault, Recording, Track

MAX_METADATA_BYTES = 256 * 2**20  # one with every comment of a popular video runs to tens of megabytes


def printable(text: str) -> str:
    """Arrow takes only valid Unicode, which a file name or a JSON string need not be."""
    return text.encode("utf-8", "backslashreplace").decode()


def _read_metadata(path: str) -> dict[str, Any]:
    name = posixpath.basename(path)
    if storage.describe(path)["size"] > MAX_METADATA_BYTES:
        raise BadRecording(Reason.TOO_LARGE, f"{name} is over the limit of {MAX_METADATA_BYTES >> 20} MiB for metadata")
    try:
        metadata = json.loads(storage.read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise BadRecording(Reason.BAD_METADATA, f"{name} is not valid JSON in Unicode: {error}") from error
    if not isinstance(metadata, dict):
        raise BadRecording(Reason.BAD_METADATA, f"{name} does not hold a JSON object")
    return metadata


def _field(metadata: dict[str, Any], *names: str) -> str | None:
    values = (metadata.get(name) for name in names)
    return next((printable(str(value)) for value in values if value and isinstance(value, str | int)), None)


def _is_automatic(tag: str, metadata: dict[str, Any]) -> bool:
    def lists(name: str) -> bool:
        return isinstance(metadata.get(name), dict) and tag in metadata[name]

    return tag.endswith("-orig") or (lists("automatic_captions") and not lists("subtitles"))


def _with_metadata(recording: Recording, metadata: dict[str, Any]) -> Recording:
    stated = metadata.get("duration")
    duration = float(stated) if isinstance(stated, int | float) and 0 < stated < math.inf else 0.0
    identifier = _field(metadata, "id") or recording.id
    return replace(
        recording,
        id=identifier,
        duration=duration,
        expected_duration=duration,
        language=to_iso639_3(_field(metadata, "language")),
        channel_id=_field(metadata, "channel_id", "uploader_id", "channel", "uploader") or identifier,
        license=normalise_license(_field(metadata, "license") or UNKNOWN),
        author=_field(metadata, "channel", "uploader", "creator"),
        source_url=_field(metadata, "webpage_url"),
        title=_field(metadata, "title"),
        license_checked=_field(metadata, "license_checked"),
        has_metadata=True,
    )


def license_faults(recording: Recording, permitted: tuple[str, ...]) -> list[Fault]:
    if is_permitted(recording.license, permitted):
        return []
    return [Fault(Reason.UNLICENSED, f"its licence is {recording.license}")]


def with_metadata_file(
    recording: Recording, path: str, permitted: tuple[str, ...]
) -> tuple[Recording, list[Fault], dict[str, Any]]:
    recording, faults, metadata = replace(recording, license=UNKNOWN), [], {}
    try:
        metadata = _read_metadata(path)
        recording = _with_metadata(recording, metadata)
    except (BadRecording, FileNotFoundError, PermissionError) as error:
        faults.append(_fault(error, Reason.BAD_METADATA))
    return recording, faults + license_faults(recording, permitted), metadata


def _with_media(recording: Recording, group: FileGroup) -> Recording:
    if group.unfinished:
        raise BadRecording(Reason.PARTIAL_DOWNLOAD, "the download did not finish")
    if group.media is None:
        raise BadRecording(Reason.NO_AUDIO, "no media file has this name")
    header = read_header(recording.path)
    return replace(
        recording,
        stamp=storage.stamp(recording.path),
        duration=header.duration or recording.duration,
        expected_duration=max(recording.expected_duration, header.duration if header.exact else 0.0),
    )


def _fault(error: BadRecording | OSError, reason: Reason) -> Fault:
    if isinstance(error, BadRecording):
        return Fault(error.reason, error.detail)
    return Fault(reason, f"the file cannot be opened: {error.strerror}")


def _named(group: FileGroup, license: str) -> Recording:
    file = group.media or group.metadata or group.captions[0][0]
    within = printable(group.folder.removeprefix(group.root).strip("/"))
    identifier = posixpath.join(within, printable(group.stem))
    path, name = storage.join(group.folder, file), posixpath.join(within, printable(file))
    return Recording(identifier, path, name, channel_id=within or identifier, license=license)


def name_of(group: FileGroup) -> str:
    return _named(group, UNKNOWN).name


def crashed(recording: Recording) -> Recording:
    return replace(recording, fault=Fault(Reason.CORRUPT_AUDIO, "opening the file crashed the decoder"))


def unreadable_recording(group: FileGroup) -> Recording:
    return crashed(_named(group, UNKNOWN))


def describe_recording(group: FileGroup, permitted: tuple[str, ...], own_license: str) -> Recording | None:
    """None for a playlist's own metadata. `own_license` is given to files that have no metadata."""
    recording, faults, metadata = _named(group, own_license), list[Fault](), dict[str, Any]()
    if group.metadata:
        recording, faults, metadata = with_metadata_file(
            recording, storage.join(group.folder, group.metadata), permitted
        )
        if group.media is None and metadata.get("_type") == "playlist":
            return None
    try:
        recording = _with_media(recording, group)
    except (BadRecording, FileNotFoundError, PermissionError) as error:
        faults.append(_fault(error, Reason.CORRUPT_AUDIO))
    if not group.captions:
        faults.append(Fault(Reason.NO_CAPTIONS, "no caption file has this name"))
    tracks = tuple(
        Track(storage.join(group.folder, name), to_iso639_3(tag), _is_automatic(tag, metadata))
        for name, tag in group.captions
    )
    return replace(recording, tracks=tracks, fault=next(iter(faults), None))


def settle_identity(recordings: Iterable[Recording]) -> list[Recording]:
    """Give recordings that share an id one each. Of several files of one recording, only the best is used."""
    ranked = sorted(
        recordings, key=lambda each: (each.fault is not None, -round(each.duration), each.path, ascii(each.parts[:1]))
    )
    settled, first_of = [], dict[str, str]()
    for rank, recording in enumerate(ranked, start=1):
        # Plain files from two inputs may share a name and nothing else.
        origin = "" if recording.has_metadata else posixpath.dirname(recording.path)
        origin = str(rank) if recording.parts else origin  # a manifest's ids need not be unique
        if origin in first_of and not recording.fault:
            recording = replace(recording, fault=Fault(Reason.DUPLICATE, f"another file of {first_of[origin]}"))
        first_of.setdefault(origin, recording.name)
        settled.append(replace(recording, id=f"{recording.id}~{rank}") if rank > 1 else recording)
    return settled
