"""Find the ledger, the findings and the input of the corpus or the audit that is being reviewed."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import xxhash

from owsmith.io import storage
from owsmith.io.config import load_recipe
from owsmith.io.corpus import AUDIT_HIDDEN_FOLDER, is_corpus_folder, ledger_part_names, read_manifest
from owsmith.pipeline.corpus.locations import INPUTS, read_locations
from owsmith.schemas.corpus import Row
from owsmith.schemas.errors import UserError


def _read_report(folder: str) -> Row:
    try:
        return dict(json.loads(storage.read_bytes(storage.join(folder, "report.json"))))
    except (FileNotFoundError, ValueError, TypeError) as error:
        raise UserError(f"{folder} is neither a corpus nor a finished audit: give the --out folder of one.") from error


@dataclass(frozen=True)
class ReviewedFolder:
    """A folder with a ledger. The decisions on it are saved there too."""

    path: str
    parts: list[str]  # the names of the ledger's files
    inputs: list[str]
    recipe_path: str
    findings: list[Row]
    is_corpus: bool

    @classmethod
    def at(cls, path: str, media: list[str]) -> Self:
        """Open a corpus or an audit. An audit of a corpus has no ledger, and stands for that corpus."""
        if "://" in path:
            raise UserError(f"{path} is not on this machine: copy it here to review it.")
        findings = []
        if not is_corpus_folder(path):
            findings, inputs = _read_report(path)["findings"], read_locations(path, INPUTS, AUDIT_HIDDEN_FOLDER)
            if storage.is_folder(ledger := storage.join(path, "ledger", "recordings")):
                parts = [name for name in storage.list_folder(ledger)[1] if name.endswith(".parquet")]
                recipe_path = storage.join(path, AUDIT_HIDDEN_FOLDER, "recipe.toml")
                return cls(path, parts, media or inputs, recipe_path, findings, is_corpus=False)
            if not (inputs and "://" not in inputs[0] and is_corpus_folder(inputs[0])):
                raise UserError(f"The corpus that {path} reports on is not here: review that corpus itself.")
            path = inputs[0]
        parts, inputs = ledger_part_names(read_manifest(path)), media or read_locations(path, INPUTS)
        return cls(path, parts, inputs, storage.join(path, "recipe.toml"), findings, is_corpus=True)

    def ledger_paths(self, table: str) -> list[str]:
        """Return the files of `recordings` or of `lines`."""
        return [storage.join(self.path, "ledger", table, name) for name in self.parts]

    @property
    def version(self) -> str:
        """A hash that changes when a build, an audit or a takedown writes another ledger."""
        summary = storage.join(self.path, "manifest.json" if self.is_corpus else "report.json")
        return xxhash.xxh32_hexdigest(storage.read_bytes(summary))

    @property
    def columns(self) -> Mapping[Any, str]:
        """The recipe's `input.columns`. An audit by an earlier release does not store its recipe."""
        return load_recipe(self.recipe_path).input.columns if storage.exists(self.recipe_path) else {}
