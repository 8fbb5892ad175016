"""Decide where each audio file's text comes from: its own captions, or the entries of manifests."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import Any

from owsmith.io import storage
from owsmith.pipeline.ingest.detect import files_read_with, read_utterances
from owsmith.pipeline.ingest.discover import OtherFile, find_inputs
from owsmith.pipeline.ingest.formats import lhotse, tables
from owsmith.pipeline.ingest.join import share_provenance
from owsmith.pipeline.ingest.manifests import ManifestFile, Utterance
from owsmith.pipeline.ingest.media_files import FileGroup, usual_sidecar_paths
from owsmith.pipeline.ingest.media_recording import (
    add_sidecar_provenance,
    recording_from_path,
)
from owsmith.pipeline.ingest.provenance import assign_channel, merge_provenance
from owsmith.schemas.errors import UserError
from owsmith.schemas.recording import Recording

_ROW_READERS = (tables.read_nemo, tables.read_table, lhotse.read_cuts)
_BYTES_PER_PART = 16 * 2**20
_MAX_PARTS = 32

_real_folder = lru_cache(maxsize=1024)(storage.real_path)


def _file_key(folder: str, name: str) -> str:
    """Return a key that is equal for all paths to a file, through whichever links to its folder."""
    return ascii(storage.join(_real_folder(folder), name))


def key_manifest(manifest: ManifestFile) -> tuple[str, ManifestFile]:
    """Key a manifest by its file."""
    return _file_key(*posixpath.split(manifest.path)), manifest


def key_manifest_parts(manifest: ManifestFile) -> Iterator[tuple[str, ManifestFile]]:
    """Key a manifest by its file or, if it is a large one of independent rows, yield a keyed part of it for each task.

    Each task reads every line, but that costs little beside parsing a row and finding its audio.
    """
    key, parts = key_manifest(manifest)[0], 1
    if manifest.reader in _ROW_READERS:
        parts = min(1 + storage.file_info(manifest.path)["size"] // _BYTES_PER_PART, _MAX_PARTS)
    for part in range(parts):
        yield f"{key} {part}", replace(manifest, part=part, parts=parts)


def key_file(file: FileGroup | OtherFile) -> tuple[str, FileGroup | OtherFile]:
    """Key a file, or a group by its media file."""
    return _file_key(file.folder, file.name if isinstance(file, OtherFile) else file.media or file.stem), file


def _key_by_audio(utterance: Utterance) -> tuple[str, Utterance]:
    """Key an utterance by its audio. For a plain file, the key is the same as that of the file's group."""
    recording = utterance.recording
    locations = [part.audio for part in recording.parts]
    if locations and locations[0].kind == "file":
        return _file_key(*posixpath.split(recording.path)), utterance
    return ascii((recording.id, *locations)), utterance


def _outermost(copies: Iterable[Any]) -> Any:
    """Of the manifests or file groups that overlapping inputs give for one file, return the outermost input's."""
    return min(copies, key=lambda copy: (copy.root, copy.folder))


def read_once(
    keyed_copies: tuple[str, Iterable[ManifestFile]], allow_pipes: bool
) -> Iterator[tuple[str, Utterance | None]]:
    """Read a manifest once, however many overlapping inputs hold it, and yield its utterances by their audio.

    Each archive or table that it uses is yielded with None, so that it is not reported as unread.
    """
    _, copies = keyed_copies
    manifest = replace(_outermost(copies), allow_pipes=allow_pipes)
    used_paths = set(files_read_with(manifest))
    for utterance in read_utterances(manifest):
        used_paths.update(part.audio.path for part in utterance.recording.parts if part.audio.kind in ("tar", "ark"))
        yield _key_by_audio(utterance)
    yield from ((_file_key(*posixpath.split(path)), None) for path in sorted(used_paths))


def _add_other_entries(group: FileGroup, entries: list[Recording]) -> FileGroup:
    """Give a media file the licences, splits, speaker and credit of the other entries for it."""
    entries = sorted(entries, key=lambda entry: (entry.channel_id, entry.author or "", entry.source_url or ""))
    best_credited = max(entries, key=lambda entry: (bool(entry.author), bool(entry.source_url)))
    summary = replace(merge_provenance(best_credited, entries), parts=(), channel_is_stated=False)
    return replace(group, other_entries=assign_channel(summary, entries))


def choose_text_source(_: str, joined: dict[str, Iterable[Any]]) -> Iterator[FileGroup | Utterance | OtherFile]:
    """Yield either the file group or the manifest entries for one audio file, so that it is used only once.

    The file's own captions are preferred to a manifest's text, and that to no text. The licences and splits of
    whichever is dropped carry over to the other. Any other file is yielded if no manifest uses it.
    """
    files, uses = list(joined["files"]), list(joined["uses"])
    groups, utterances = [file for file in files if isinstance(file, FileGroup)], list(filter(None, uses))
    if not (groups or utterances):
        if not uses:
            yield _outermost(files)
        return
    if len(groups) == 1 and not utterances:
        yield groups[0]
        return
    entries = [recording_from_path(group) for group in groups]
    if groups and (groups[0].captions or not utterances):
        yield _add_other_entries(_outermost(groups), entries + [utterance.recording for utterance in utterances])
        return
    if groups:
        # Sidecars with the usual names are read later. Only the folder's listing shows those in another letter case.
        unusual = [path for path in groups[0].sidecars if path not in usual_sidecar_paths(entries[0].path)]
        entries.append(add_sidecar_provenance(entries[0], unusual)[0])
    yield from share_provenance(utterances, entries)


def list_in_memory(
    path: str, allow_pipes: bool, columns: Mapping[str, str] | None, limit: int
) -> Iterator[FileGroup | list[Utterance]]:
    """Yield each audio file of an input as its group, or else as its entries, in the order of the manifests.

    This is the listing of `ListRecordings` without Beam. It raises `UserError` for more than `limit` entries.
    """
    joined: dict[str, dict[str, Any]] = defaultdict(lambda: {"files": [], "uses": []})
    found = list(find_inputs(path, columns))
    manifests = dict(key_manifest(each) for each in found if isinstance(each, ManifestFile))
    uses = chain.from_iterable(read_once((key, [manifest]), allow_pipes) for key, manifest in manifests.items())
    for count, (key, utterance) in enumerate(uses):
        if count == limit:
            raise UserError(f"{path} has over {limit:,} entries: name a part of it, or build a corpus from it.")
        joined[key]["uses"].append(utterance)
    for key, group in (key_file(each) for each in found if isinstance(each, FileGroup)):
        joined[key]["files"].append(group)
    for key, sources in joined.items():
        chosen = list(choose_text_source(key, sources))
        yield from (source for source in chosen if isinstance(source, FileGroup))
        if utterances := [source for source in chosen if isinstance(source, Utterance)]:
            yield utterances
