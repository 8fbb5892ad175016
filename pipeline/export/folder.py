"""The corpus folder: claim it, and put a finished build in place without touching what is not ours."""

import json
import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass

from owsmith.pipeline.export.card import dataset_card
from owsmith.pipeline.export.clips import clip_folder
from owsmith.pipeline.export.manifest import Totals, manifest_of
from owsmith.schemas import storage
from owsmith.schemas.corpus import TAKEDOWNS, CorpusFile, Manifest
from owsmith.schemas.errors import UserError
from owsmith.schemas.reading import MARK, UnfinishedCorpus, read_index, read_manifest

_DESKTOP_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"}
_INPUTS = f"{MARK}/inputs.json"
_TEXTS = ("README.md", "recipe.toml")
_OUR_NAMES = re.compile(
    r"(data/\w+/\w+|ledger/\w+)/part-\d+\.parquet|shar/\w+\.\w+\.\w+\.\d+\.(tar|jsonl\.gz)"
    r"|audio/\w+/\w+/part-\d+\.jsonl|espnet/\w+/\w[\w.]*|nemo/\w+(\.st|\.nospeech)?\.jsonl|attribution\.csv|README\.md|recipe\.toml"
)


def _names(manifest: Manifest) -> set[str]:
    return {*_TEXTS, *(file.path for file in manifest.files)}


def _files_in(folder: str) -> list[str]:
    return storage.list_folder(folder)[1] if storage.exists(folder) else []


def refuse_unless_empty(path: str) -> None:
    if not storage.exists(path):
        return
    if not storage.is_folder(path):
        raise UserError(f"{path} is a file: give --out a new or empty folder.")
    folders, files = storage.list_folder(path)
    if others := sorted({*folders, *files} - _DESKTOP_LITTER - {MARK, TAKEDOWNS}):
        raise UserError(f"{path} holds other files, such as {others[0]}: give --out a new or empty folder.")


@dataclass(frozen=True)
class CorpusFolder:
    path: str

    @property
    def work(self) -> str:
        """Where a build writes until it is whole, so that one that fails leaves the last corpus as it was."""
        return storage.join(self.path, MARK, "work")

    @property
    def _record(self) -> str:
        """Lists each file that a build has put in the corpus. Only those are ever replaced or removed."""
        return storage.join(self.path, MARK, "files.txt")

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

    def note_inputs(self, inputs: list[str]) -> None:
        """So that an audit can play what was dropped. Relative, so that they say little of the machine."""
        is_local = ["://" not in path + self.path for path in inputs]
        paths = [
            posixpath.relpath(path, self.path) if local else path for path, local in zip(inputs, is_local, strict=True)
        ]
        storage.write_bytes(self._at(_INPUTS), json.dumps(paths).encode())

    def noted_inputs(self) -> list[str]:
        """Those that are still there, and on the corpus's own file system."""
        try:
            paths = [str(path) for path in json.loads(storage.read_bytes(self._at(_INPUTS)))]
        except (FileNotFoundError, ValueError, TypeError):
            return []
        if "://" in self.path:
            return [path for path in paths if path.startswith(self.path.partition("//")[0]) and storage.exists(path)]
        local = (storage.absolute(self._at(path)) for path in paths if "://" not in path)
        return list(filter(storage.exists, local))

    def clear_work(self) -> None:
        storage.remove_tree(self.work)

    def reopen(self) -> Manifest:
        """Take a finished corpus, in order to change it without a build."""
        with suppress(UnfinishedCorpus):
            self._install(read_manifest(self.work))  # a change that was killed while its files were being moved
        manifest = read_manifest(self.path)
        self.clear_work()
        self._own(_names(manifest))
        return manifest

    def publish(self, files: Iterable[CorpusFile], totals: Totals, recipe_toml: str) -> Manifest:
        """Move the shards into place and write the manifest last. Doing it twice changes nothing."""
        manifest = manifest_of(files, totals)
        if taken := sorted(name for name in _names(manifest) - self._owned() if storage.exists(self._at(name))):
            raise UserError(f"{self._at(taken[0])} was not written by owsmith and is in the way: move it.")
        texts = dataset_card(manifest), recipe_toml, json.dumps(asdict(manifest), indent=1)
        for name, text in zip((*_TEXTS, "manifest.json"), texts, strict=True):
            storage.write_bytes(storage.join(self.work, name), text.encode())
        self._install(manifest)
        return manifest

    def _replace_clips(self, index: str, new_index: str | None) -> None:
        """A folder of clips is ours as a whole, and ends up with just what its index lists."""
        folder, written = self._at(clip_folder(index)), storage.join(self.work, clip_folder(index))
        listed = (
            {posixpath.basename(entry["audio_filepath"]) for entry in read_index(new_index)} if new_index else set()
        )
        for name in set(_files_in(folder)) - listed:
            storage.remove_file(storage.join(folder, name))
        for name in _files_in(written) if new_index else ():
            storage.move(storage.join(written, name), storage.join(folder, name))
        storage.remove_empty_folders(folder, up_to=posixpath.dirname(folder))

    def _install(self, manifest: Manifest) -> None:
        old, new = self._owned(), _names(manifest)
        self._own(old | new)
        storage.remove_file(self._at("manifest.json"))
        for name in old - new:
            if name.startswith("audio/"):
                self._replace_clips(name, None)
            storage.remove_file(self._at(name))
            storage.remove_empty_folders(posixpath.dirname(self._at(name)), up_to=self.path)
        for name in sorted(new):
            if storage.exists(written := storage.join(self.work, name)):
                if name.startswith("audio/"):
                    self._replace_clips(name, written)
                storage.move(written, self._at(name))
        self._own(new)
        storage.move(storage.join(self.work, "manifest.json"), self._at("manifest.json"))
