"""Read the previous build in a corpus folder, so that the next build can add to it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from owsmith.io import storage
from owsmith.io.config import load_recipe
from owsmith.io.corpus import UnfinishedCorpus, read_manifest
from owsmith.pipeline.corpus.checksums import verify_file
from owsmith.pipeline.corpus.files import read_rows
from owsmith.pipeline.corpus.folder import owned_files
from owsmith.schemas.corpus import SPLIT_HISTORY_FILE, CorpusFile, Manifest, Row, formats_of
from owsmith.schemas.errors import UserError
from owsmith.schemas.recipe import Recipe, SplitSettings

_BATCH_ROWS = 4096
# The groups are the split and the language.
_SHARD_NAME = re.compile(r"(?:data/|audio/|shar/\w+\.)(\w+)[./](\w+)[./].+")


def _describe_by_name(path: str) -> CorpusFile:
    """Infer a file's manifest entry from its path alone, for a corpus that has lost its manifest."""
    top_name = re.split(r"[./]", path)[0]
    kind = "parquet" if top_name == "data" else top_name
    shard = _SHARD_NAME.fullmatch(path)
    split, language = shard.groups() if shard else (None, None)
    return CorpusFile(path, kind, rows=0, bytes=0, sha256="", split=split, language=language)


@dataclass(frozen=True)
class CorpusTable:
    """A Parquet file of the previous build. If it is `optional`, damage to it is not an error."""

    corpus: str
    file: CorpusFile
    optional: bool = False

    def rows(self, columns: Sequence[str] | None = None) -> Iterator[Row]:
        """Verify the file, then yield its rows. A column that an earlier release did not write is None."""
        path = storage.join(self.corpus, self.file.path)
        try:
            if verify_file(self.corpus, self.file):
                raise FileNotFoundError(path)
            yield from read_rows(path, _BATCH_ROWS, columns)
        except (FileNotFoundError, pa.ArrowInvalid) as error:
            if not self.optional:
                if self.file.kind == "splits":
                    advice = "remove manifest.json to choose the splits afresh"
                else:
                    advice = "give --prune to build from the inputs alone"
                raise UserError(f"{path} is missing or damaged: restore it from a copy, or {advice}.") from error


@dataclass(frozen=True)
class PreviousBuild:
    """The corpus that an output folder holds before a build. It has no files if the folder holds none."""

    path: str
    files: tuple[CorpusFile, ...] = ()
    manifest: Manifest | None = None
    # Whether its splits, and its choices among duplicates, still hold. A user resets them by removing the manifest.
    keeps_choices: bool = True

    @classmethod
    def at(cls, corpus: storage.StrPath | None) -> PreviousBuild:
        """Read a folder's manifest. If that is missing or damaged, infer the files from the list of owned files."""
        if corpus is None:
            return cls("")
        path = storage.absolute(corpus)
        try:
            manifest = read_manifest(path)
        except UnfinishedCorpus:
            files = tuple(map(_describe_by_name, sorted(owned_files(path))))
            return cls(path, files, keeps_choices=storage.exists(storage.join(path, "manifest.json")))
        return cls(path, tuple(manifest.files), manifest)

    def recipe(self) -> Recipe | None:
        """Return the recipe in recipe.toml, or else the manifest's copy of it, or else None."""
        path = storage.join(self.path, "recipe.toml")
        if self.files and storage.exists(path):
            return load_recipe(path)
        return load_recipe().changed(**self.manifest.recipe) if self.manifest and self.manifest.recipe else None

    @property
    def formats(self) -> list[str]:
        return self.manifest.formats if self.manifest and self.manifest.formats else formats_of(self.files)

    def ledger(self, table: str = "recordings", optional: bool = False) -> list[CorpusTable]:
        """Return the files of ledger/recordings or ledger/lines. The two lists are in the same order."""
        return [
            CorpusTable(self.path, file, optional) for file in self.files if file.path.startswith(f"ledger/{table}/")
        ]

    def split_history(self) -> list[CorpusTable]:
        """Return the files for `read_split_history`. A corpus of format 1 has its splits in the ledger."""
        if not self.keeps_choices:
            return []
        tables = [CorpusTable(self.path, file) for file in self.files if file.path == SPLIT_HISTORY_FILE]
        return tables or self.ledger(optional=True)

    def has_splits_of(self, settings: SplitSettings) -> bool:
        """Return whether the splits were made with these settings. Without a manifest, assume that they were."""
        return not self.manifest or self.manifest.split_settings.items() <= settings.model_dump().items()


def read_split_history(table: CorpusTable) -> set[tuple[str, tuple[str, bool]]]:
    """Return `(channel id, (split, is current))` for every split that each channel has been in."""
    history = set()
    for row in table.rows(["channel_id", "split", "source_split", "current"]):
        # If the source dataset itself held a recording out, its split says nothing about its channel's.
        if row["split"] and not row["source_split"]:
            history.add((row["channel_id"], (row["split"], row["current"] is not False)))
    return history
