"""Walk an input to find its media files, its manifests, and the files that are neither."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

from owsmith.io import storage
from owsmith.io.corpus import AUDIT_HIDDEN_FOLDER, is_corpus, read_manifest, shard_files
from owsmith.pipeline.ingest.dataset_cards import CARD_NAME, DatasetCards
from owsmith.pipeline.ingest.detect import Reader, with_detected_reader
from owsmith.pipeline.ingest.formats.lhotse import read_cuts
from owsmith.pipeline.ingest.formats.parquet import read_parquet
from owsmith.pipeline.ingest.formats.tables import read_nemo
from owsmith.pipeline.ingest.manifests import ManifestFile
from owsmith.pipeline.ingest.media_files import FileGroup, group_files, is_media_name
from owsmith.schemas.corpus import TAKEDOWNS_FILE

_COMMON_VOICE_UNVALIDATED = ("invalidated.tsv", "other.tsv")
_SHARD_READERS: dict[str, Reader] = {"parquet": read_parquet, "shar": read_cuts, "audio": read_nemo}


class OtherFile(NamedTuple):
    """A file that is neither media, captions nor a manifest, or a folder that may not be read."""

    root: str  # the input that it was found in
    folder: str
    name: str  # that of a folder ends in a slash


Found = FileGroup | ManifestFile | OtherFile


def _as_manifest(
    root: str, path: str, cards: DatasetCards, columns: Mapping[str, str], media_name: str = ""
) -> ManifestFile | None:
    """Return a file as a manifest, or None if it is not one."""
    manifest = with_detected_reader(ManifestFile(root, path, read_nemo, media_name=media_name, columns=columns))
    return manifest and replace(manifest, cards=cards.applying_to(root, manifest.folder))


def _corpus_shards(root: str, cards: DatasetCards) -> Iterator[ManifestFile]:
    """Yield the shards of an owsmith corpus as manifests."""
    for file in shard_files(read_manifest(root)):
        path = storage.join(root, file.path)
        yield ManifestFile(
            root, path, _SHARD_READERS[file.kind], cards=cards.applying_to(root, posixpath.dirname(path))
        )


def _file_groups(root: str, folder: str, names: list[str], cards: DatasetCards) -> list[FileGroup]:
    """Group a folder's files, and give each group the licences and splits that dataset cards state for it."""
    groups = group_files(root, folder, names)
    folder_cards = cards.applying_to(root, folder)
    for index, group in enumerate(groups):
        splits = folder_cards.splits(root, storage.join(folder, group.media or group.stem))
        if folder_cards.licenses or splits:
            groups[index] = replace(group, card_licenses=folder_cards.licenses, card_splits=frozenset(splits))
    return groups


def _folders_to_search(folders: list[str], names: list[str]) -> list[str]:
    """Return the sub-folders without Kaldi's `split<N>`, which only repeat a data directory for parallel jobs."""
    if "wav.scp" not in names:
        return list(folders)
    return [folder for folder in folders if not re.fullmatch(r"split\d+(utt)?", folder)]


class ListingTask(NamedTuple):
    """The share of the inputs that one call of `list_task` lists."""

    root: str  # an input, or the folder of the inputs that are files
    sub_folder: str  # only this one is searched; empty for the files directly in `root`
    cards: DatasetCards
    named_files: frozenset[str] = frozenset()  # the names of the inputs that are files; nothing else is then listed


def listing_tasks(paths: Iterable[str]) -> Iterator[ListingTask]:
    """Divide inputs by sub-folder, so that many workers can list them. Files that share a folder share a task.

    The dataset cards in and above each input are read here, once for all of its tasks.
    """
    cards, named_files = DatasetCards(), dict[str, set[str]]()
    for path in paths:
        if not storage.is_folder(path):
            folder, name = posixpath.split(path)
            named_files.setdefault(folder, set()).add(name)
            continue
        folders, names = storage.list_folder(path)
        cards.add_listing(path, folders, names)
        searched = [] if is_corpus(folders, names) else _folders_to_search(folders, names)
        for sub_folder in ["", *(name for name in searched if not name.startswith("."))]:
            yield ListingTask(path, sub_folder, cards.applying_to(path, path))
    for folder, files in named_files.items():
        yield ListingTask(folder, "", cards.applying_to(folder, folder), frozenset(files))


def _find_named_files(
    folder: str, named: frozenset[str], cards: DatasetCards, columns: Mapping[str, str]
) -> Iterator[Found]:
    """Yield the manifests, and the media files with their captions, that the user gave as inputs."""
    folders, names = storage.list_folder(folder)
    cards.add_listing(folder, folders, names)
    for name in sorted(named):
        if manifest := _as_manifest(folder, storage.join(folder, name), cards, columns):
            yield replace(manifest, is_explicit=True)
    yield from (group for group in _file_groups(folder, folder, names, cards) if group.media in named)


def _find_in_folder(
    root: str, folder: str, folders: list[str], names: list[str], cards: DatasetCards, columns: Mapping[str, str]
) -> Iterator[Found]:
    """Yield what lies directly in one folder."""
    groups = _file_groups(root, folder, names, cards)
    yield from groups
    grouped = {name for group in groups for name in group.names}
    media_by_stem = {posixpath.splitext(group.media)[0]: group.media for group in groups if group.media}
    for name in names:
        if name.startswith(".") or name in grouped or name in (CARD_NAME, TAKEDOWNS_FILE) or is_media_name(name):
            continue
        is_unvalidated = name in _COMMON_VOICE_UNVALIDATED and "clips" in folders
        media_name = media_by_stem.get(posixpath.splitext(name)[0], "")
        manifest = (
            None if is_unvalidated else _as_manifest(root, storage.join(folder, name), cards, columns, media_name)
        )
        yield manifest or OtherFile(root, folder, name)


def list_task(task: ListingTask, columns: Mapping[str, str]) -> Iterator[Found]:
    """Yield all that a task covers. `columns` is the recipe's `input.columns`."""
    root, sub_folder, cards = task.root, task.sub_folder, deepcopy(task.cards)  # Beam forbids changing an element
    if task.named_files:
        yield from _find_named_files(root, task.named_files, cards, columns)
        return
    denied: list[str] = []
    if sub_folder:
        listings = storage.walk(storage.join(root, sub_folder), frozenset([storage.real_path(root)]), denied)
    else:
        listings = storage.walk(root)
    for folder, folders, names in listings:
        cards.add_listing(folder, folders, names)
        if is_corpus(folders, names):
            if folder == root:  # a corpus that merely lies within the input was most likely built from it
                yield from _corpus_shards(root, cards)
            folders.clear()
        elif AUDIT_HIDDEN_FOLDER in folders and folder != root:  # it holds copies of the input's manifests
            folders.clear()
        else:
            yield from _find_in_folder(root, folder, folders, names, cards, columns)
            folders[:] = [] if sub_folder == "" else _folders_to_search(folders, names)
    yield from (OtherFile(root, posixpath.dirname(path), f"{posixpath.basename(path)}/") for path in denied)


def find_inputs(path: str, columns: Mapping[Any, str] | None = None) -> Iterator[FileGroup | ManifestFile]:
    """Yield the media files, grouped with their captions, and the manifests of a file or of a folder at any depth."""
    for task in listing_tasks([path]):
        yield from (found for found in list_task(task, columns or {}) if not isinstance(found, OtherFile))


def find_manifests(paths: Iterable[str], columns: Mapping[Any, str]) -> list[ManifestFile]:
    """Return the manifests of some inputs, each once. Where inputs overlap, it is as the outermost has it."""
    tasks = sorted(listing_tasks(paths), key=lambda task: task.root, reverse=True)
    found = (each for task in tasks for each in list_task(task, columns) if isinstance(each, ManifestFile))
    return sorted({manifest.path: manifest for manifest in found}.values(), key=lambda manifest: manifest.path)
