"""Read Lhotse manifests: cuts, supervisions with their recordings, and Shar.

They are parsed as plain JSON, because Lhotse itself would run the commands in them.
"""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from owsmith.io import storage
from owsmith.io.disk_dict import DiskDict
from owsmith.pipeline.ingest.formats.kaldi import command_location
from owsmith.pipeline.ingest.formats.rows import row_to_utterance
from owsmith.pipeline.ingest.join import parent_from_id
from owsmith.pipeline.ingest.manifests import ManifestFile, Utterance
from owsmith.pipeline.ingest.parsing import parse_row, parse_seconds, parse_span, read_json_entries
from owsmith.schemas.corpus import Row
from owsmith.schemas.errors import BadRecording
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recording import AudioLocation
from owsmith.schemas.units import Seconds

JSON_MANIFEST_NAME = re.compile(r"(?<!\.info)\.jsonl?(\.gz)?$", re.I)
_MAX_MARGIN_SECONDS: Seconds = 0.02  # a supervision this close to both ends covers its whole recording
_HARMLESS_TRANSFORMS = ("Resample", "Volume")


def shar_archive(manifest: ManifestFile) -> str:
    """Return the path of the tar that holds the audio of a manifest of cuts, if it is in Lhotse Shar."""
    return manifest.sibling(
        JSON_MANIFEST_NAME.sub(".tar", posixpath.basename(manifest.path).replace("cuts", "recording", 1))
    )


def _locate_audio(manifest: ManifestFile, recording: Row, channels: int | list[int], cut_id: str) -> AudioLocation:
    """Return the location of some channels of a Lhotse recording, from the audio source that has the first of them."""
    wanted = [channels] if isinstance(channels, int) else channels
    if any(transform["name"] not in _HARMLESS_TRANSFORMS for transform in recording.get("transforms") or ()):
        raise BadRecording(Reason.BAD_METADATA, "it is an augmented copy: give the manifest from before that step")
    source = next((source for source in recording["sources"] if wanted[0] in source["channels"]), None)
    if source is None:
        raise ValueError(f"its recording has no channel {wanted[0]}")
    channel = None
    if len(wanted) == 1 and len(source["channels"]) > 1:
        channel = source["channels"].index(wanted[0])
    if source["type"] == "command":
        return replace(command_location(manifest, str(source["source"])), channel=channel)
    if source["type"].startswith("shar"):
        return AudioLocation(shar_archive(manifest), "tar", str(cut_id), channel=channel)
    if source["type"] not in ("file", "url"):
        raise BadRecording(Reason.NO_AUDIO, f"audio of the type {source['type']!s:.20} is not read")
    return manifest.locate_audio(source["source"], channel=channel)


def _make_utterance(manifest: ManifestFile, supervision: Row, recording: Row, cut: Row) -> Utterance:
    """Convert one supervision to an utterance. `cut` is empty if the manifest has no cuts."""
    channels = supervision.get("channel", cut.get("channel")) or 0
    audio = _locate_audio(manifest, recording, channels, cut.get("id", ""))
    start = parse_seconds(supervision.get("start", 0))
    # A Shar archive holds only the cut's own audio, whatever the cut's start says.
    start += 0.0 if audio.is_packed else parse_seconds(cut.get("start", 0))
    span = parse_span(start, supervision.get("duration", 0))
    duration = parse_seconds(recording["duration"])
    is_whole = span.start <= _MAX_MARGIN_SECONDS and span.end >= duration - _MAX_MARGIN_SECONDS

    if audio.is_packed and not (is_whole and parent_from_id(recording["id"])):
        recording_id = cut["id"]
    else:
        recording_id = recording["id"]
    if isinstance(channels, int) and len(recording.get("channel_ids") or ()) > 1:
        recording_id += f"-channel{channels}"
    row = (cut.get("custom") or {}) | (supervision.get("custom") or {}) | supervision | {"duration": duration}
    related_rows = [cut, supervision, recording]
    utterance = row_to_utterance(manifest, row, audio, recording_id, None if is_whole else span, related_rows)
    part = replace(utterance.recording.parts[0], duration=duration)
    return utterance._replace(recording=replace(utterance.recording, parts=(part,)))


def read_cuts(manifest: ManifestFile) -> Iterator[Utterance]:
    """Yield an utterance for each supervision of a cut manifest, and one without text for a cut that has none."""

    def parse(entry: str | Row) -> Iterator[Utterance]:
        cut = parse_row(entry)
        if "recording" not in cut:
            raise BadRecording(Reason.NO_AUDIO, f"the {cut.get('type', 'cut')!s:.20} has no recording of its own")
        for supervision in cut.get("supervisions") or [{}]:
            yield _make_utterance(manifest, supervision, cut["recording"], cut)

    return manifest.parse_entries(read_json_entries(manifest.path), parse)


def recording_manifests(manifest: ManifestFile) -> list[str]:
    """Return the names of the recording manifests beside a supervision manifest."""
    names = storage.list_folder(manifest.folder)[1]
    return [name for name in names if "recording" in name and JSON_MANIFEST_NAME.search(name)]


def _read_recordings(manifest: ManifestFile) -> Iterator[tuple[str, Row]]:
    """Yield the recordings for a supervision manifest by id, from the file of the matching name or else from all."""
    matching_name = posixpath.basename(manifest.path).replace("supervision", "recording")
    names = recording_manifests(manifest)
    if not names:
        raise ValueError("no manifest of recordings is beside it")
    for name in [matching_name] if matching_name in names else names:
        for _, entry in read_json_entries(manifest.sibling(name)):
            with suppress(ValueError, KeyError):  # its supervisions go to the ledger
                row = parse_row(entry)
                yield str(row["id"]), row


def read_supervisions(manifest: ManifestFile) -> Iterator[Utterance]:
    """Yield the utterances of a supervision manifest, whose recording manifest lies in the same folder."""
    with DiskDict(_read_recordings(manifest)) as recordings:

        def parse(entry: str | Row) -> list[Utterance]:
            supervision = parse_row(entry)
            recording = recordings.get(str(supervision["recording_id"]))
            if not recording:
                raise BadRecording(Reason.NO_AUDIO, f"there is no recording {supervision['recording_id']}")
            return [_make_utterance(manifest, supervision, recording, {})]

        yield from manifest.parse_entries(read_json_entries(manifest.path), parse)
