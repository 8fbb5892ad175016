"""Read, write and query `takedowns.parquet`: the list of takedowns that a corpus or a crawl keeps."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce
from operator import or_
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from owsmith.io import storage
from owsmith.io.corpus import is_corpus
from owsmith.pipeline.blocklist.fingerprint import (
    OFFSETS_PER_SHINGLE,
    TextFingerprint,
    TimedLine,
    lines_with_matching_text,
    merge_text_fingerprints,
)
from owsmith.pipeline.fingerprints.audio_match import (
    LandmarkIndex,
    fingerprint_from_base64,
    fingerprint_to_base64,
    lines_with_matching_audio,
    read_landmarks,
)
from owsmith.schemas.corpus import TAKEDOWNS_FILE
from owsmith.schemas.crawl import CRAWL_STATE_DIR
from owsmith.schemas.errors import StorageError, UserError, check_format_version
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recording import Fault, Recording, Span, without_id_suffix

TAKEDOWNS_VERSION = 2  # of the stored format
TAKEN_DOWN = Fault(Reason.TAKEN_DOWN, "it was taken down")

_SCHEMA = pa.schema(
    [
        ("kind", pa.string()),  # video, channel, or audio: one file of a video
        ("id", pa.string()),
        ("hashes", pa.list_(pa.uint64())),  # of a video: its text fingerprint
        ("paces", pa.list_(pa.int16())),  # of a video: that fingerprint's onset offsets, flattened
        ("digest", pa.string()),  # of audio
        ("fingerprint", pa.string()),  # of audio
    ],
    metadata={"format_version": str(TAKEDOWNS_VERSION)},
)
_MIN_IDENTIFYING_LANDMARKS = 8  # an audio fingerprint with this many is enough to find a copy
_MAX_PARENT_FOLDERS = 3  # a crawl's list lies this far above a video's file
_LISTING_THREADS = 32


class BlockedAudio(NamedTuple):
    """The audio of a recording that was taken down. The digest or the fingerprint is empty if it was never seen."""

    recording_id: str
    digest: str
    fingerprint: bytes


class TakedownTarget(NamedTuple):
    """A recording that a takedown asks for, with the fingerprints that identify its copies."""

    recording: Recording
    text_fingerprint: TextFingerprint
    audio_fingerprint: bytes


@dataclass(frozen=True)
class Takedowns:
    """The videos, channels and audio that must stay out of a corpus or a crawl."""

    videos: dict[str, TextFingerprint]  # by id; the fingerprint is empty if the video's text was never seen
    channels: frozenset[str] = frozenset()
    audio: frozenset[BlockedAudio] = frozenset()

    def covers(self, recording_id: str, channel_id: str | None = None, digest: str | None = None) -> bool:
        """Return whether the id, the channel or the audio's digest is listed."""
        return recording_id in self.videos or channel_id in self.channels or digest in self._digests

    def covers_recording(self, recording: Recording) -> bool:
        """Return whether a whole recording is taken down.

        A plain file's id is only its name, which an unrelated file may share. So such an id is ignored where the
        audio can decide.
        """
        is_plain_file = not (recording.stated_id or recording.parts)
        audio_decides = is_plain_file and recording.id in self._ids_with_identifiable_audio and recording.digest
        if self.covers("" if audio_decides else recording.id, recording.channel_id, recording.digest):
            return True
        is_unread_duplicate = recording.fault and recording.fault.reason == Reason.DUPLICATE and not recording.digest
        other_id = without_id_suffix(recording.id) if is_unread_duplicate else recording.stated_id
        return other_id in self.videos

    @cached_property
    def _digests(self) -> set[str]:
        return {audio.digest for audio in self.audio if audio.digest}

    @cached_property
    def _ids_with_identifiable_audio(self) -> set[str]:
        return {
            audio.recording_id
            for audio in self.audio
            if audio.digest and len(read_landmarks(audio.fingerprint)) >= _MIN_IDENTIFYING_LANDMARKS
        }

    @cached_property
    def _text_fingerprint(self) -> TextFingerprint:
        return merge_text_fingerprints(self.videos.values())

    @cached_property
    def _text_fingerprint_without_audio(self) -> TextFingerprint:
        heard = {audio.recording_id for audio in self.audio if audio.fingerprint}
        return merge_text_fingerprints(text for video_id, text in self.videos.items() if video_id not in heard)

    @cached_property
    def _audio_index(self) -> LandmarkIndex:
        return LandmarkIndex.from_fingerprints(audio.fingerprint for audio in sorted(self.audio))

    def copied_lines(self, lines: Sequence[TimedLine], spans: Mapping[int, Span], audio_fingerprint: bytes) -> set[int]:
        """Return the indices of a recording's lines that hold taken-down speech, by their text or by their audio."""
        by_text = lines_with_matching_text(lines, self._text_fingerprint)
        if len(self._text_fingerprint_without_audio.hashes):
            # These come from format 1. Their times are an English aligner's, and in other speech no one else's agree.
            untimed = [line.without_times() if line.may_differ_from_format_1_times else line for line in lines]
            by_text |= lines_with_matching_text(untimed, self._text_fingerprint_without_audio)
        return by_text | lines_with_matching_audio(audio_fingerprint, spans, self._audio_index)

    def __or__(self, other: Takedowns) -> Takedowns:
        """Return the union. A video that is in both keeps this list's text fingerprint, unless that is empty."""
        videos = dict(other.videos)
        for video_id, text_fingerprint in self.videos.items():
            if len(text_fingerprint.hashes) or video_id not in videos:
                videos[video_id] = text_fingerprint
        return Takedowns(videos, self.channels | other.channels, self.audio | other.audio)


class TakedownsFile(NamedTuple):
    """A reference to a `takedowns.parquet`. Workers are sent this and not the list, which may be large."""

    path: str
    stamp: str  # changes with the file, so that no worker uses a stale copy from its cache

    def read(self) -> Takedowns:
        """Return the list. Each worker reads the file once."""
        return _read_cached(self)


def _from_table(table: pa.Table) -> Takedowns:
    videos, channels, audio = {}, set(), set()
    for index, (kind, entry_id) in enumerate(zip(table["kind"].to_pylist(), table["id"].to_pylist(), strict=True)):
        if kind == "channel":
            channels.add(entry_id)
        elif kind == "audio":
            digest = table["digest"][index].as_py()
            audio.add(BlockedAudio(entry_id, digest, fingerprint_from_base64(table["fingerprint"][index].as_py())))
        else:
            hashes = table["hashes"][index].values.to_numpy()
            offsets = table["paces"][index].values.to_numpy()
            videos[entry_id] = TextFingerprint(hashes, offsets.reshape(-1, OFFSETS_PER_SHINGLE))
    return Takedowns(videos, frozenset(channels), frozenset(audio))


def _to_table(takedowns: Takedowns) -> pa.Table:
    rows: list[dict[str, object]] = []
    for video_id, (hashes, offsets) in sorted(takedowns.videos.items()):
        rows.append({"kind": "video", "id": video_id, "hashes": hashes, "paces": np.ravel(offsets)})
    for channel_id in sorted(takedowns.channels):
        rows.append({"kind": "channel", "id": channel_id})
    for recording_id, digest, fingerprint in sorted(takedowns.audio):
        rows.append(
            {"kind": "audio", "id": recording_id, "digest": digest, "fingerprint": fingerprint_to_base64(fingerprint)}
        )
    return pa.Table.from_pylist(rows, _SCHEMA)


@lru_cache(maxsize=2)
def _read_cached(stored: TakedownsFile) -> Takedowns:
    try:
        with storage.open_to_read(stored.path) as file:
            table = pq.ParquetFile(file).read()
        check_format_version(stored.path, int(table.schema.metadata[b"format_version"]), TAKEDOWNS_VERSION)
        return _from_table(table)
    except StorageError:
        raise
    except (ValueError, KeyError, TypeError, OSError) as error:
        raise UserError(f"The list of takedowns {stored.path} is damaged: restore it from a copy.") from error


def find_takedowns_file(folder: str) -> TakedownsFile | None:
    """Return a reference to a folder's list of takedowns, or None if it has none."""
    path = storage.join(folder, TAKEDOWNS_FILE)
    return TakedownsFile(path, storage.file_fingerprint(path)) if storage.is_file(path) else None


def read_takedowns(folder: str) -> Takedowns:
    """Read a folder's list of takedowns, which is empty if there is no file."""
    stored = find_takedowns_file(folder)
    return stored.read() if stored else Takedowns({})


def add_takedowns(folder: str, additions: Takedowns) -> TakedownsFile:
    """Add entries to a folder's list of takedowns, creating it if need be."""
    table = _to_table(read_takedowns(folder) | additions)
    path = storage.join(folder, TAKEDOWNS_FILE)
    with storage.open_to_write(path) as file:
        pq.write_table(table, file, compression="zstd")
    return TakedownsFile(path, storage.file_fingerprint(path))


def mark_if_taken_down(recording: Recording, takedowns: TakedownsFile) -> Recording:
    """Give a listed recording the fault `TAKEN_DOWN`, and return any other as it is.

    A listed one loses its parts, its title, and its file's name, which is usually its title too.
    """
    if not takedowns.read().covers_recording(recording):
        return recording
    return replace(recording, name="", title=None, parts=(), fault=TAKEN_DOWN)


def _folders_with_list_above(path: str) -> Iterator[str]:
    """Yield those of a path's nearest parent folders that have a list of takedowns."""
    folder = path
    for _ in range(_MAX_PARENT_FOLDERS):
        folder = posixpath.dirname(folder)
        if folder.endswith(":"):  # only the scheme of a URL is left
            return
        if storage.is_file_above(storage.join(folder, TAKEDOWNS_FILE), path):
            yield folder


def _list_if_allowed(folder: str) -> tuple[list[str], list[str]]:
    """List a folder, or return nothing for one that may not be read: no recording can come from it either."""
    try:
        return storage.list_folder(folder)
    except PermissionError:
        return [], []


def _folders_with_list_within(path: str) -> Iterator[str]:
    """Yield the folders at or below a path that have a list of takedowns.

    A crawl or a corpus has its list at its top, so its many subfolders are not searched.
    """
    folders = [path] if storage.is_folder(path) else []
    visited: set[str] = set()
    with ThreadPoolExecutor(_LISTING_THREADS) as threads:
        while folders:
            next_level: dict[str, str] = {}  # by real path, since links may form a cycle
            for folder, (subfolders, files) in zip(folders, threads.map(_list_if_allowed, folders), strict=True):
                if TAKEDOWNS_FILE in files:
                    yield folder
                if is_corpus(subfolders, files) or CRAWL_STATE_DIR in subfolders:
                    continue
                for name in subfolders:
                    if not name.startswith("."):
                        subfolder = storage.join(folder, name)
                        next_level[storage.real_path(subfolder)] = subfolder
            folders = [next_level[real_path] for real_path in next_level.keys() - visited]
            visited |= next_level.keys()


def inherit_takedowns(corpus: str, inputs: Iterable[str]) -> None:
    """Add to a corpus's list the takedowns of each crawl or corpus that lies within an input, or that holds one."""
    paths = list(inputs)
    folders: set[str] = set()
    for path in paths:
        folders.update(_folders_with_list_within(path))
    one_path_per_parent = {posixpath.dirname(path): path for path in paths}
    for path in one_path_per_parent.values():
        folders.update(_folders_with_list_above(path))
    inherited = [read_takedowns(folder) for folder in sorted(folders - {corpus})]
    if inherited:
        add_takedowns(corpus, reduce(or_, inherited))
