"""Build a `Recording` from a media file with its captions and sidecars, and run the checks that need no decoding."""

import json
import math
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from owsmith.io import storage
from owsmith.io.audio import read_header
from owsmith.language.codes import UNDETERMINED, to_iso639_3, to_short_code
from owsmith.pipeline.ingest.folder_names import splits_in_folders
from owsmith.pipeline.ingest.media_files import FileGroup
from owsmith.pipeline.ingest.metadata_fields import stated_licenses, stated_splits
from owsmith.pipeline.ingest.parsing import escape_surrogates
from owsmith.pipeline.ingest.provenance import add_provenance, assign_channel, merge_provenance, resolve_license
from owsmith.schemas.errors import BadRecording
from owsmith.schemas.licenses import UNKNOWN, UNSPECIFIED
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recording import CaptionFile, Failure, Fault, Recording

MAX_METADATA_BYTES = 256 * 2**20  # one with every comment of a popular video runs to tens of megabytes
_VIDEO_ID_LENGTH = 11
_YOUTUBE_LICENSE = "Creative Commons Attribution license (reuse allowed)"
_FIRST_DAY_OF_CC_BY_4 = "20250801"  # on YouTube
# WebVTT's kinds of track that neither transcribe nor translate the speech, as they are written in file names.
_NOT_SPEECH_TRACK = re.compile(r"(?<![a-z])(desc|(audio)?descriptions?|chapters?|metadata)(?![a-z])", re.IGNORECASE)


def _read_metadata(path: str) -> dict[str, Any]:
    """Load a sidecar. Raises `BadRecording` if it is too large or is not a JSON object."""
    name = posixpath.basename(path)
    if storage.file_info(path)["size"] > MAX_METADATA_BYTES:
        raise BadRecording(Reason.TOO_LARGE, f"{name} is over the limit of {MAX_METADATA_BYTES >> 20} MiB for metadata")
    try:
        metadata = json.loads(storage.read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise BadRecording(Reason.BAD_METADATA, f"{name} is not valid JSON in Unicode: {error}") from error
    if not isinstance(metadata, dict):
        raise BadRecording(Reason.BAD_METADATA, f"{name} does not hold a JSON object")
    return metadata


def _first_field(metadata: dict[str, Any], *names: str) -> str | None:
    """Return the first of the named fields that holds a string or an integer, other than "" and 0."""
    for name in names:
        value = metadata.get(name)
        if value and isinstance(value, str | int):
            return escape_surrogates(str(value))
    return None


def _is_automatic(tag: str, metadata: dict[str, Any]) -> bool:
    """Return whether the caption track with this language tag is ASR output, according to yt-dlp's metadata."""

    def is_listed_under(name: str) -> bool:
        return isinstance(metadata.get(name), dict) and tag in metadata[name]

    return tag.endswith("-orig") or (is_listed_under("automatic_captions") and not is_listed_under("subtitles"))


def _apply_metadata(recording: Recording, metadata: dict[str, Any]) -> Recording:
    """Copy the id, duration, language, channel and credit from yt-dlp's metadata to a recording."""
    duration = metadata.get("duration")
    duration = float(duration) if isinstance(duration, int | float) and 0 < duration < math.inf else 0.0
    stated_id = _first_field(metadata, "id") or ""
    channel_id = _first_field(metadata, "channel_id", "uploader_id", "channel", "uploader")
    language = to_iso639_3(_first_field(metadata, "language"))
    return replace(
        recording,
        id=stated_id or recording.id,
        stated_id=stated_id,
        duration=duration,
        expected_duration=duration,
        language=recording.language if language == UNDETERMINED else language,
        channel_id=channel_id or recording.channel_id,
        channel_is_stated=bool(channel_id) or recording.channel_is_stated,
        author=_first_field(metadata, "channel", "uploader", "creator") or recording.author,
        source_url=_first_field(metadata, "webpage_url") or recording.source_url,
        title=_first_field(metadata, "title"),
        license_checked=_first_field(metadata, "license_checked"),
        has_metadata=True,
    )


def _with_license_version(fields: dict[str, Any]) -> dict[str, Any]:
    """Add the version to YouTube's licence, whose text has none. The upload date decides it."""
    uploaded = _first_field(fields, "upload_date") or ""
    if fields.get("license") != _YOUTUBE_LICENSE or not re.fullmatch(r"\d{8}", uploaded):
        return fields
    return fields | {"license": "CC-BY-4.0" if uploaded >= _FIRST_DAY_OF_CC_BY_4 else "CC-BY-3.0"}


def add_sidecar_provenance(recording: Recording, paths: Sequence[str]) -> tuple[Recording, dict[str, Any]]:
    """Add the licences and splits that one media file's sidecars state, and also return their merged fields.

    Sidecars that name no licence count as `unknown`, since a download without one has all rights reserved.
    """
    metadata, licenses, splits = dict[str, Any](), set[str](), set[str]()
    for path in paths:
        try:
            fields = _read_metadata(path)
        except (BadRecording, FileNotFoundError, PermissionError) as error:
            recording = replace(recording, fault=_as_fault(error, Reason.BAD_METADATA))
            licenses.add(UNKNOWN)
            continue
        metadata = fields | {key: value for key, value in metadata.items() if value}
        licenses |= stated_licenses(_with_license_version(fields))
        splits |= stated_splits(fields)
    if paths and not licenses:
        licenses.add(UNKNOWN)
    return add_provenance(recording, licenses, splits), metadata


def apply_sidecars(recording: Recording, paths: Sequence[str]) -> tuple[Recording, dict[str, Any]]:
    """Apply `add_sidecar_provenance`, and take the recording's id, channel and credit from the sidecars as well."""
    recording, metadata = add_sidecar_provenance(recording, paths)
    if paths and (metadata or not recording.fault):
        recording = _apply_metadata(recording, metadata)
    return assign_channel(recording), metadata


def _apply_media_header(recording: Recording, group: FileGroup) -> Recording:
    """Add the media file's duration, subtitles and fingerprint. Raises `BadRecording` if it is absent or unfinished."""
    if group.unfinished:
        raise BadRecording(Reason.PARTIAL_DOWNLOAD, "the download did not finish")
    if group.media is None:
        raise BadRecording(Reason.NO_AUDIO, "no media file has this name")
    header = read_header(recording.path)
    streams = [CaptionFile(recording.path, to_iso639_3(tag), stream=index) for index, tag in header.subtitles.items()]
    if header.has_picture_subtitles and not (streams or group.captions):
        cause = "its subtitle streams are pictures: convert one to text with an OCR tool"
        recording = replace(recording, fault=recording.fault or Fault(Reason.NO_CAPTIONS, cause))
    return replace(
        recording,
        tracks=tuple(streams),
        stamp=storage.file_fingerprint(recording.path),
        duration=header.duration or recording.duration,
        expected_duration=max(recording.expected_duration, header.duration if header.exact else 0.0),
    )


def _as_fault(error: BadRecording | OSError, reason: Reason) -> Fault:
    """Convert an error to a fault. `reason` is used for an `OSError`, which has none of its own."""
    if isinstance(error, BadRecording):
        return Fault(error.reason, error.detail)
    return Fault(reason, f"the file cannot be opened: {error.strerror}")


def _bare_recording(group: FileGroup) -> Recording:
    """Return a recording that has only the id, path and name that the group's file names give."""
    file = group.media or group.metadata or group.captions[0][0]
    relative_folder = escape_surrogates(group.folder.removeprefix(group.root).strip("/"))
    recording_id = posixpath.join(relative_folder, escape_surrogates(group.stem))
    name = posixpath.join(relative_folder, escape_surrogates(file))
    return Recording(recording_id, storage.join(group.folder, file), name, root=group.root)


def recording_name(group: FileGroup) -> str:
    """Return the path within the input that the group's recording has in the ledger."""
    return _bare_recording(group).name


def recording_from_path(group: FileGroup) -> Recording:
    """Return a group's recording with the provenance that its folders and dataset cards give. No file is opened."""
    recording = _bare_recording(group)
    # A crawl names a video's folder by its id, which may spell a split by chance.
    path = posixpath.dirname(recording.name) if _is_crawled(group) else recording.name
    return add_provenance(recording, group.card_licenses, splits_in_folders(path) | group.card_splits)


def _is_crawled(group: FileGroup) -> bool:
    """Return whether a group is laid out as `owsmith crawl` writes it, in a folder named by the video's id."""
    is_in_own_folder = posixpath.basename(group.folder) == group.stem
    return bool(group.metadata) and is_in_own_folder and len(group.stem) == _VIDEO_ID_LENGTH


def _recording_from_metadata(group: FileGroup) -> tuple[Recording, dict[str, Any]]:
    """Return a group's recording with all that its path, other entries and sidecars state, and the sidecars' fields."""
    recording = recording_from_path(group)
    if others := group.other_entries:
        recording = assign_channel(merge_provenance(recording, [others]), [others])
        recording = replace(recording, author=others.author, source_url=others.source_url)
    return apply_sidecars(recording, group.sidecars)


def mark_crashed(recording: Recording) -> Recording:
    """Mark a recording whose header killed the worker, which may be a bug here and not a fault of the file."""
    return replace(recording, fault=recording.fault or Failure(Reason.FAILED, "opening the file killed the worker"))


def describe_crashed_recording(
    group: FileGroup, permitted: tuple[str, ...] = (), default_license: str = UNSPECIFIED
) -> Recording:
    """Describe a group whose media file killed the worker, without opening that file again."""
    return mark_crashed(resolve_license(_recording_from_metadata(group)[0], permitted, default_license))


def describe_recording(group: FileGroup, permitted: tuple[str, ...] | None, default_license: str) -> Recording | None:
    """Build a group's recording from its metadata and its media file's header, with the first fault that is found.

    `permitted` lists the licences that the recipe accepts, and `default_license` goes to files that state none.
    Returns None for the metadata file of a playlist.
    """
    recording, metadata = _recording_from_metadata(group)
    if group.media is None and metadata.get("_type") == "playlist":
        return None
    recording = resolve_license(recording, permitted, default_license)
    try:
        recording = _apply_media_header(recording, group)
        fault = recording.fault
    except (BadRecording, FileNotFoundError, PermissionError) as error:
        fault = recording.fault or _as_fault(error, Reason.CORRUPT_AUDIO)
    tracks = tuple(
        CaptionFile(storage.join(group.folder, name), to_iso639_3(tag), _is_automatic(tag, metadata))
        for name, tag in group.captions
        if not _NOT_SPEECH_TRACK.search(name.removeprefix(group.stem))
    )
    tracks += tuple(
        replace(stream, automatic=_is_automatic(to_short_code(stream.language), metadata))
        for stream in recording.tracks
    )
    if not fault and not tracks:
        cause = "its tracks are descriptions or chapters" if group.captions else "no caption file has this name"
        fault = Fault(Reason.NO_CAPTIONS, cause)
    return replace(recording, tracks=tracks, fault=fault)


def _preference(recording: Recording) -> tuple[bool, int, str, str]:
    """Sort recordings without a fault first, and then the longest."""
    return recording.fault is not None, -round(recording.duration), recording.path, ascii(recording.parts[:1])


def make_ids_unique(recordings: Iterable[Recording]) -> list[Recording]:
    """Give recordings that share an id distinct ones: the best keeps it, and the others get `~2`, `~3` and so on.

    Where several are files of the same recording, all but the best get the fault `DUPLICATE`.
    """
    renamed = []
    best_name_by_origin: dict[str, str] = {}
    for rank, recording in enumerate(sorted(recordings, key=_preference), start=1):
        if recording.parts:
            origin = str(rank)  # a manifest's ids need not be unique, so this is never a duplicate
        elif recording.has_metadata:
            origin = ""
        else:
            origin = posixpath.dirname(recording.path)  # plain files of two inputs may share a name and nothing else
        if origin in best_name_by_origin and not recording.fault:
            fault = Fault(Reason.DUPLICATE, f"another file of {best_name_by_origin[origin]}")
            recording = replace(recording, fault=fault)
        best_name_by_origin.setdefault(origin, recording.name)
        renamed.append(replace(recording, id=f"{recording.id}~{rank}") if rank > 1 else recording)
    return renamed
