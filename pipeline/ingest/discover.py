"""Walk an input to find its media files and manifests, and detect the format of each manifest."""

import csv
import posixpath
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import pyarrow.parquet as pq

from owsmith.io import storage
from owsmith.io.corpus import is_corpus, read_manifest, shard_files
from owsmith.io.text_files import read_head
from owsmith.pipeline.ingest.dataset_cards import DatasetCards
from owsmith.pipeline.ingest.formats.kaldi import read_kaldi
from owsmith.pipeline.ingest.formats.lhotse import JSON_MANIFEST_NAME, read_cuts, read_supervisions
from owsmith.pipeline.ingest.formats.librispeech import read_librispeech
from owsmith.pipeline.ingest.formats.parquet import find_audio_column, read_parquet
from owsmith.pipeline.ingest.formats.tables import find_header, read_nemo, read_table
from owsmith.pipeline.ingest.formats.yodas import YODAS_ARCHIVE, read_yodas
from owsmith.pipeline.ingest.manifests import ManifestFile, Utterance
from owsmith.pipeline.ingest.media_files import FileGroup, group_files
from owsmith.schemas.errors import BadRecording, StorageError

Reader = Callable[[ManifestFile], Iterator[Utterance]]

_TABLE_NAME = re.compile(r"\.(tsv|csv|txt)(\.gz)?$", re.I)
_COMMON_VOICE_UNVALIDATED = ("invalidated.tsv", "other.tsv")
# A JSON manifest's format is recognised by searching the start of the file for these patterns.
_JSON_READERS: dict[str, Reader] = {
    r'"audio_file(path|name)"\s*:|^\s*\{.*"file_name"\s*:': read_nemo,
    r'"type"\s*:\s*"\w*Cut"|"supervisions"\s*:': read_cuts,
    r'"recording_id"\s*:[^{}]*"start"\s*:[^{}]*"channel"\s*:': read_supervisions,
}
_SHARD_READERS: dict[str, Reader] = {"parquet": read_parquet, "shar": read_cuts, "audio": read_nemo}
# gzip and Arrow report a damaged file as an OSError too. A failure of the storage is told by its type, `StorageError`.
_READ_ERRORS = (BadRecording, ValueError, LookupError, TypeError, EOFError, zlib.error, csv.Error, OSError)


def _detect_reader(path: str) -> Reader | None:
    """Return the reader for a file, judging by its name and its first bytes, or None if it is not a manifest."""
    name = posixpath.basename(path)
    if name == "wav.scp":
        return read_kaldi
    if name.endswith(".trans.txt"):
        return read_librispeech
    if YODAS_ARCHIVE.fullmatch(path):
        return read_yodas
    if name.lower().endswith(".parquet"):
        with storage.open_to_read(path) as file:
            return read_parquet if find_audio_column(pq.read_schema(file)) else None
    if _TABLE_NAME.search(name):
        return read_table if find_header([line for line in read_head(path).splitlines() if line]) else None
    if JSON_MANIFEST_NAME.search(name):
        head = read_head(path).lstrip("\ufeff")
        for pattern, reader in _JSON_READERS.items():
            if re.search(pattern, head):
                return reader
    return None


def _as_manifest(root: str, path: str, cards: DatasetCards) -> ManifestFile | None:
    """Return a file as a manifest, or None if it is not one."""
    try:
        reader = _detect_reader(path)
    except StorageError:
        raise
    except _READ_ERRORS:  # reading it will fail again, and that failure goes to the ledger
        reader = read_parquet if path.endswith(".parquet") else read_nemo
    if reader is None:
        return None
    return ManifestFile(root, path, reader, cards=cards.applying_to(root, posixpath.dirname(path)))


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
    """The share of an input that one call of `find_inputs` lists."""

    root: str  # the input, or its folder if it is a file
    path: str  # the input
    sub_folder: str  # empty for the files directly in the input
    cards: DatasetCards


def listing_tasks(paths: Iterable[str]) -> Iterator[ListingTask]:
    """Divide inputs by sub-folder, so that many workers can list them.

    The dataset cards in and above each input are read here, once for all of its tasks.
    """
    cards = DatasetCards()
    for path in paths:
        root, sub_folders = posixpath.dirname(path), [""]
        if storage.is_folder(path):
            root = path
            folders, names = storage.list_folder(path)
            cards.add_listing(path, folders, names)
            if not is_corpus(folders, names):
                sub_folders += [name for name in _folders_to_search(folders, names) if not name.startswith(".")]
        for sub_folder in sub_folders:
            yield ListingTask(root, path, sub_folder, cards.applying_to(root, root))


def _find_file(path: str, cards: DatasetCards) -> Iterator[FileGroup | ManifestFile]:
    """Yield the manifest, or the media file with its captions, that the user gave as an input."""
    folder, name = posixpath.split(path)
    folders, names = storage.list_folder(folder)
    cards.add_listing(folder, folders, names)
    if manifest := _as_manifest(folder, path, cards):
        yield replace(manifest, is_explicit=True)
    for group in _file_groups(folder, folder, names, cards):
        if group.media == name:
            yield group


def _find_in_folder(
    root: str, folder: str, folders: list[str], names: list[str], cards: DatasetCards
) -> Iterator[FileGroup | ManifestFile]:
    """Yield the file groups and the manifests that lie directly in one folder."""
    groups = _file_groups(root, folder, names, cards)
    yield from groups
    skipped = {name for group in groups for name, _ in group.captions}
    if "clips" in folders:
        skipped.update(_COMMON_VOICE_UNVALIDATED)
    for name in names:
        if name.startswith(".") or name in skipped:
            continue
        if manifest := _as_manifest(root, storage.join(folder, name), cards):
            yield manifest


def find_inputs(
    path: str, sub_folder: str | None = None, cards: DatasetCards | None = None
) -> Iterator[FileGroup | ManifestFile]:
    """Yield the media files, grouped with their captions, and the manifests of one input.

    Args:
        path: A folder, which is searched recursively, or a single file.
        sub_folder: Search only this sub-folder of `path`. If empty, search only the files directly in `path`.
        cards: The dataset cards that have been read already.
    """
    cards = deepcopy(cards) if cards else DatasetCards()  # Beam forbids changing an element
    if not storage.is_folder(path):
        yield from _find_file(path, cards)
        return
    if sub_folder:
        listings = storage.walk(storage.join(path, sub_folder), frozenset([storage.real_path(path)]))
    else:
        listings = storage.walk(path)
    for folder, folders, names in listings:
        cards.add_listing(folder, folders, names)
        if is_corpus(folders, names):
            if folder == path:  # a corpus that merely lies within the input was most likely built from it
                yield from _corpus_shards(path, cards)
            folders.clear()
        else:
            yield from _find_in_folder(path, folder, folders, names, cards)
            folders[:] = [] if sub_folder == "" else _folders_to_search(folders, names)


def read_utterances(manifest: ManifestFile) -> Iterator[Utterance]:
    """Yield a manifest's utterances. If the file is damaged, yield those before the damage and then a faulty one."""
    try:
        yield from manifest.reader(manifest)
    except StorageError:
        raise
    except _READ_ERRORS as error:
        yield manifest.faulty_utterance(manifest.name, error)
