"""Recognise a corpus folder, and read its manifest."""

import json
import posixpath
from collections.abc import Collection

from pydantic import TypeAdapter

from owsmith.io import storage
from owsmith.schemas.corpus import CORPUS_VERSION, CorpusFile, Manifest
from owsmith.schemas.errors import UserError, check_format_version

HIDDEN_FOLDER = ".owsmith"  # owsmith's hidden folder inside a corpus, which also identifies the corpus
AUDIT_HIDDEN_FOLDER = ".owsmith-audit"


class UnfinishedCorpus(UserError):
    """The error for a folder that has no readable manifest."""


def is_corpus(folders: Collection[str], files: Collection[str]) -> bool:
    """Return whether a folder with this listing is a corpus. A copy that has lost its hidden folder counts too."""
    return HIDDEN_FOLDER in folders or ("manifest.json" in files and "ledger" in folders)


def is_corpus_folder(path: str) -> bool:
    """Return whether a path is the folder of a corpus, finished or not."""
    return storage.is_folder(path) and is_corpus(*storage.list_folder(path))


def read_manifest(corpus: storage.StrPath) -> Manifest:
    """Read the manifest of a finished corpus.

    Args:
        corpus: The corpus folder, as a local path or a URL.

    Returns:
        The contents of its manifest.json.

    Raises:
        UserError: The folder is not a finished corpus, or a later version of owsmith wrote it.
    """
    path = storage.join(storage.absolute(corpus), "manifest.json")
    try:
        stored = json.loads(storage.read_bytes(path))
        check_format_version(corpus, stored["format_version"], CORPUS_VERSION)
        manifest = TypeAdapter(Manifest).validate_python(stored)
        if any(file.path.startswith("/") or ".." in file.path for file in manifest.files):
            raise ValueError("a file lies outside the corpus")
        return manifest
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError) as error:
        raise UnfinishedCorpus(f"{corpus} is not a finished corpus: run its build to the end.") from error


def nothing_kept_error(manifest: Manifest, corpus: str) -> UserError:
    """Return the error for a corpus that has no windows, which names the main reason."""
    reason = manifest.main_reason or "there is no input"
    return UserError(f"Nothing was kept, mostly as {reason}: {corpus}/ledger says why for each recording.")


def shard_files(manifest: Manifest) -> list[CorpusFile]:
    """Return the file that lists each shard's windows: its Parquet file, else its Shar cuts, else its clip index."""
    for prefix in ("data/", "shar/cuts.", "audio/"):
        if files := [file for file in manifest.files if file.path.startswith(prefix)]:
            return files
    return []


def ledger_part_names(manifest: Manifest) -> list[str]:
    """Return the names of the ledger's parts. Each is a file name in both ledger/recordings and ledger/lines."""
    return [posixpath.basename(file.path) for file in manifest.files if file.path.startswith("ledger/recordings/")]
