"""Open the corpora that a command was given, and list their shards."""

import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

from owsmith.io import storage
from owsmith.io.corpus import UnfinishedCorpus, is_corpus, is_corpus_folder, read_manifest, shard_files
from owsmith.io.shar import shar_archive
from owsmith.io.shards import has_window_columns
from owsmith.schemas.corpus import CorpusRecord, Manifest
from owsmith.schemas.errors import UserError


class ShardFile(NamedTuple):
    """One shard of a corpus. A corpus's digest is a hash of these tuples, so their order of fields must not change."""

    path: str  # relative to the corpus; for Shar, that of the cuts file
    split: str
    size: int  # in bytes, of the file that holds the audio
    sha256: str  # from the manifest; empty in a plain folder


class Corpus:
    """An opened corpus: the provenance record that a model stores, and the shards to read from `folder`."""

    def __init__(self, record: CorpusRecord, folder: str, shards: Sequence[ShardFile] = ()) -> None:
        self.record, self.folder, self._shards = record, folder, shards

    @property
    def path(self) -> str:
        return self.record.path

    def __fspath__(self) -> str:
        return self.path

    def shards(self) -> Sequence[ShardFile]:
        """Return the shards, which are then ready to be read."""
        return self._shards


def _shards_in_manifest(manifest: Manifest) -> list[ShardFile]:
    files_by_path = {file.path: file for file in manifest.files}
    shards = []
    for file in shard_files(manifest):
        audio_file = files_by_path[shar_archive(file.path)] if file.kind == "shar" else file
        shards.append(ShardFile(file.path, file.split or "", audio_file.bytes, file.sha256))
    return shards


def shards_in_plain_folder(path: str) -> list[ShardFile]:
    """List the Parquet files under `data/<split>/`, in a folder that has no manifest."""
    data_folder = storage.join(path, "data")
    shards = []
    for folder, _, names in storage.walk(data_folder):
        if folder == data_folder:
            continue
        for name in names:
            if name.endswith(".parquet") and not name.startswith("."):
                file = storage.join(folder, name)
                relative_path = file.removeprefix(path + "/")
                split = relative_path.split("/")[1]
                shards.append(ShardFile(relative_path, split, storage.file_info(file)["size"], sha256=""))
    return shards


def _from_shards(path: str, shards: list[ShardFile], manifest: Manifest | None) -> Corpus:
    digest = hashlib.sha256(json.dumps(shards).encode()).hexdigest()
    return Corpus(CorpusRecord(path, digest, manifest), path, shards)


def open_if_packed(path: str) -> Corpus | None:
    """Open a build with Parquet or Shar shards, or a plain folder of windows. Return None for any other path."""
    if not storage.is_folder(path):
        return None
    folders, files = storage.list_folder(path)
    try:
        manifest = read_manifest(path)
    except UnfinishedCorpus:
        # A copy for training may lack the hidden folder, so a ledger also marks a build that is unfinished.
        if "ledger" in folders or is_corpus(folders, files):
            raise
        shards = shards_in_plain_folder(path) if "data" in folders else []
        if not (shards and has_window_columns(storage.join(path, shards[0].path))):
            return None
        if "manifest.json" in files:  # it is damaged, so nothing says whether the shards are all there
            raise
        return _from_shards(path, shards, None)
    if any(file.kind == "audio" for file in shard_files(manifest)):
        return None
    return _from_shards(path, _shards_in_manifest(manifest), manifest)


def named_paths(paths: storage.Paths) -> list[str]:
    """Return the absolute paths of a command's corpora, of which there must be at least one."""
    if absolute_paths := storage.absolute_paths(paths):
        return absolute_paths
    raise UserError("No corpus was named: give one or more.")


def _open_corpus(path: str) -> Corpus:
    if corpus := open_if_packed(path):
        return corpus
    if not storage.is_folder(path):
        raise UserError(f"{path} is not a folder: name a corpus that `owsmith build` made.")
    if is_corpus_folder(path):
        raise UserError(f"{path} has neither Parquet nor Shar: build it again with --format parquet.")
    raise UserError(f"{path} is not a corpus: make one from it with `owsmith build`.")


def open_corpora(paths: storage.Paths) -> list[Corpus]:
    """Open each path, which is a finished build or a plain folder of `data/<split>/<language>/*.parquet`."""
    return [_open_corpus(path) for path in named_paths(paths)]
