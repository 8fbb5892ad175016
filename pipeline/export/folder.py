"""The corpus folder: claim it, and put a finished build in place without touching what is not ours."""

import json
import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.metadata import version

from pydantic import TypeAdapter

from owsmith.pipeline import storage
from owsmith.pipeline.export.card import dataset_card
from owsmith.pipeline.export.ledger import Totals
from owsmith.schemas.corpus import CORPUS_VERSION, CorpusFile, Manifest
from owsmith.schemas.errors import UserError
from owsmith.schemas.recipe import Recipe

_MARK = ".owsmith"  # a folder of ours inside the corpus; its presence is what makes the corpus ours
_DESKTOP_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"}
_OUR_NAMES = re.compile(
    r"(data/\w+/\w+|ledger/\w+)/part-\d+\.parquet|shar/\w+\.\w+\.\w+\.\d+\.(tar|jsonl\.gz)|README\.md|recipe\.toml"
)


class UnfinishedCorpus(UserError):
    """A folder with no readable manifest."""


def _manifest(files: Iterable[CorpusFile], totals: Totals) -> Manifest:
    def under(name: str) -> dict[tuple[str, ...], int]:
        ordered = sorted(totals.items(), key=lambda item: (-item[1], item[0]))
        return {key[1:]: amount for key, amount in ordered if key[0] == name and amount}

    kept: dict[str, dict[str, float]] = {}
    for (language, split), milliseconds in under("kept").items():
        kept.setdefault(language, {})[split] = milliseconds / 1000
    return Manifest(
        recordings=totals["recordings",],
        windows=totals["windows",],
        seconds={reason: milliseconds / 1000 for (reason,), milliseconds in under("reason").items()},
        kept=kept,
        licenses={name: milliseconds / 1000 for (name,), milliseconds in under("license").items()},
        faults={reason: count for (reason,), count in under("fault").items() if reason},
        files=sorted(files, key=lambda file: file.path),
        owsmith_version=version("owsmith"),
    )


def read_manifest(corpus: storage.StrPath) -> Manifest:
    """The manifest of a finished corpus."""
    path = storage.join(storage.absolute(corpus), "manifest.json")
    try:
        stored = json.loads(storage.read_bytes(path))
        if stored["format_version"] > CORPUS_VERSION:
            raise UserError(f"{corpus} was written by a later owsmith: upgrade to open it.")
        return TypeAdapter(Manifest).validate_python(stored)
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise UnfinishedCorpus(f"{corpus} is not a finished corpus: run its build to the end.") from error


def refuse_unless_empty(path: str) -> None:
    if not storage.exists(path):
        return
    if not storage.is_folder(path):
        raise UserError(f"{path} is a file: give --out a new or empty folder.")
    folders, files = storage.list_folder(path)
    if others := sorted({*folders, *files} - _DESKTOP_LITTER - {_MARK}):
        raise UserError(f"{path} holds other files, such as {others[0]}: give --out a new or empty folder.")


@dataclass(frozen=True)
class CorpusFolder:
    path: str

    @property
    def work(self) -> str:
        """Where a build writes until it is whole, so that one that fails leaves the last corpus as it was."""
        return storage.join(self.path, _MARK, "work")

    @property
    def _record(self) -> str:
        """Lists each file that a build has put in the corpus. Only those are ever replaced or removed."""
        return storage.join(self.path, _MARK, "files.txt")

    def _at(self, name: str) -> str:
        return storage.join(self.path, name)

    def _owned(self) -> set[str]:
        return set(filter(_OUR_NAMES.fullmatch, storage.read_bytes(self._record).decode().split()))

    def _own(self, names: set[str]) -> None:
        # By way of the work folder, so that a full disk cannot leave the list cut short.
        draft = storage.join(self.work, "files.txt")
        storage.write_bytes(draft, "\n".join(sorted(names)).encode())
        storage.move(draft, self._record)

    def claim(self) -> None:
        """Take a new or empty folder, or one that a build made before."""
        if storage.exists(self._record):
            with suppress(UnfinishedCorpus):
                read_manifest(self.path)  # refuses a later format
            self.clear_work()
            return
        refuse_unless_empty(self.path)
        self._own(set())

    def clear_work(self) -> None:
        storage.remove_tree(self.work)

    def publish(self, files: Iterable[CorpusFile], totals: Totals, recipe: Recipe) -> Manifest:
        """Move the shards into place and write the manifest last. Doing it twice changes nothing."""
        manifest, old = _manifest(files, totals), self._owned()
        texts = {"README.md": dataset_card(manifest), "recipe.toml": recipe.to_toml()}
        new = {*texts, *(file.path for file in manifest.files)}
        if taken := sorted(name for name in new - old if storage.exists(self._at(name))):
            raise UserError(f"{self._at(taken[0])} was not written by owsmith and is in the way: move it.")
        self._own(old | new)
        storage.remove_file(self._at("manifest.json"))
        for name in old - new:
            storage.remove_file(self._at(name))
            storage.remove_empty_folders(posixpath.dirname(self._at(name)), up_to=self.path)
        for file in manifest.files:
            if storage.exists(written := storage.join(self.work, file.path)):
                storage.move(written, self._at(file.path))
        for name, text in texts.items():
            storage.write_bytes(self._at(name), text.encode())
        self._own(new)
        storage.write_bytes(self._at("manifest.json"), json.dumps(asdict(manifest), indent=1).encode())
        return manifest
