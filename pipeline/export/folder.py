"""The corpus folder: claim it, and put a finished build in place without touching what is not ours."""

import json
import posixpath
import re
import tomllib
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import compress

from filelock import FileLock, Timeout

from owsmith.pipeline.export.card import dataset_card
from owsmith.pipeline.export.clips import clip_folder
from owsmith.pipeline.export.manifest import Totals, manifest_of
from owsmith.schemas import storage
from owsmith.schemas.corpus import TAKEDOWNS, CorpusFile, Manifest
from owsmith.schemas.errors import UserError
from owsmith.schemas.reading import MARK, UnfinishedCorpus, is_corpus, read_index, read_manifest

_DESKTOP_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"}
_INPUTS, _RECORD, _OWNER, _WORK = (f"{MARK}/{name}" for name in ("inputs.json", "files.txt", "owner", "work"))
_AT_ONCE = 32  # an object store moves a file by copying it, slowly but many at a time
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


def _refuse_unless_ours(path: str) -> None:
    if not storage.exists(storage.join(path, _RECORD)):
        refuse_unless_empty(path)


@contextmanager
def alone_in(path: str) -> Iterator[None]:
    """Refuse a second job in a local corpus. An object store has no locks, and there `CorpusFolder` decides."""
    if "://" in path:
        yield
        return
    if not (storage.is_folder(path) and is_corpus(*storage.list_folder(path))):
        refuse_unless_empty(path)
    try:
        with FileLock(storage.join(path, MARK, "lock"), blocking=False):
            yield
    except Timeout:
        raise UserError(f"Another job is writing to {path}: wait for it to end, or give another folder.") from None


def noted_inputs(corpus: str) -> list[str]:
    """A build's inputs that are still there, and on the corpus's own file system."""
    try:
        paths = [str(path) for path in json.loads(storage.read_bytes(storage.join(corpus, _INPUTS)))]
    except (FileNotFoundError, ValueError, TypeError):
        return []
    if "://" in corpus:
        return [path for path in paths if path.startswith(corpus.partition("//")[0]) and storage.exists(path)]
    local = (storage.absolute(storage.join(corpus, path)) for path in paths if "://" not in path)
    return list(filter(storage.exists, local))


@dataclass(frozen=True)
class CorpusFolder:
    """A job's hold on a corpus. The last job to take one has it, and an earlier one can then change nothing there."""

    path: str
    job: str

    @property
    def work(self) -> str:
        """Where a job writes until all is whole, so that one that fails leaves the last corpus as it was."""
        return storage.join(self.path, _WORK, self.job)

    @property
    def _record(self) -> str:
        """Lists each file that a build has put in the corpus. Only those are ever replaced or removed."""
        return self._at(_RECORD)

    def _at(self, name: str) -> str:
        return storage.join(self.path, name)

    def _owned(self) -> set[str]:
        names = storage.read_bytes(self._record).decode().split() if storage.exists(self._record) else ()
        return set(filter(_OUR_NAMES.fullmatch, names))

    def _own(self, names: set[str]) -> None:
        storage.write_bytes(self._record, "\n".join(sorted(names)).encode())

    @classmethod
    def _take(cls, path: str) -> "CorpusFolder":
        folder, work = cls(path, uuid.uuid4().hex), storage.join(path, _WORK)
        storage.write_bytes(storage.join(path, _OWNER), folder.job.encode())
        for job in storage.list_folder(work)[0] if storage.exists(work) else ():
            with suppress(UnfinishedCorpus):  # else it was killed while its files were being moved
                folder._install(read_manifest(written := storage.join(work, job)), written)
        storage.remove_tree(work)
        return folder

    @classmethod
    def claim(cls, path: str) -> "CorpusFolder":
        """Take a new or empty folder, or one that a build made before."""
        _refuse_unless_ours(path)
        with suppress(UnfinishedCorpus):
            read_manifest(path)  # refuses a later format
        folder = cls._take(path)
        folder._own(folder._owned())
        return folder

    @classmethod
    def reopen(cls, path: str) -> tuple["CorpusFolder", Manifest]:
        """Take a finished corpus, in order to change it without a build."""
        folder, manifest = cls._take(path), read_manifest(path)
        folder._own(_names(manifest))
        return folder, manifest

    def _check_hold(self) -> None:
        if storage.read_bytes(self._at(_OWNER)).decode() != self.job:
            raise UserError(f"Another job has taken over {self.path}: let it finish, and run one at a time.")

    def abandon(self) -> None:
        """After a failure. It frees a full disk, but keeps files that were already on their way into place."""
        with suppress(OSError):
            if not storage.exists(storage.join(self.work, "manifest.json")):
                self.clear_work()
            self._check_hold()

    def note_inputs(self, inputs: list[str]) -> None:
        """So that an audit can play what was dropped. Relative, so that they say little of the machine."""
        is_local = ["://" not in path + self.path for path in inputs]
        paths = [
            posixpath.relpath(path, self.path) if local else path for path, local in zip(inputs, is_local, strict=True)
        ]
        storage.write_bytes(self._at(_INPUTS), json.dumps(paths).encode())

    def clear_work(self) -> None:
        storage.remove_tree(self.work)

    def publish(self, files: Iterable[CorpusFile], totals: Totals, recipe_toml: str) -> Manifest:
        """Move the shards into place and write the manifest last. Doing it twice changes nothing."""
        manifest = replace(manifest_of(files, totals), split_settings=tomllib.loads(recipe_toml).get("splits", {}))
        self._check_hold()
        owned, names = self._owned(), sorted(_names(manifest))
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            unowned = [self._at(name) for name in names if name not in owned]
            for path in compress(unowned, threads.map(storage.exists, unowned)):
                raise UserError(f"{path} was not written by owsmith and is in the way: move it.")
            for file in compress(manifest.files, threads.map(self._is_lost, manifest.files)):
                raise UserError(f"{file.path} was lost before it could be put in {self.path}: run the job again.")
        texts = dataset_card(manifest), recipe_toml, json.dumps(asdict(manifest), indent=1)
        for name, text in zip((*_TEXTS, "manifest.json"), texts, strict=True):
            storage.write_bytes(storage.join(self.work, name), text.encode())
        self._install(manifest, self.work)
        return manifest

    def _is_lost(self, file: CorpusFile) -> bool:
        """As it is when the workers of a cluster each wrote to a disk of their own."""
        path = next(filter(storage.exists, (storage.join(self.work, file.path), self._at(file.path))), None)
        return not path or storage.describe(path)["size"] != file.bytes

    def _replace_clips(self, index: str, work: str | None) -> None:
        """A folder of clips is ours as a whole, and ends up with just what its new index lists."""
        folder, written = self._at(clip_folder(index)), storage.join(work or "", clip_folder(index))
        entries = read_index(storage.join(work, index)) if work else ()
        listed = {posixpath.basename(entry["audio_filepath"]) for entry in entries}
        for name in set(_files_in(folder)) - listed:
            storage.remove_file(storage.join(folder, name))
        for name in listed.intersection(_files_in(written)) if work else ():
            storage.move(storage.join(written, name), storage.join(folder, name))
        storage.remove_empty_folders(folder, up_to=posixpath.dirname(folder))

    def _put_in_place(self, work: str, name: str) -> None:
        if storage.exists(written := storage.join(work, name)):
            if name.startswith("audio/"):
                self._replace_clips(name, work)
            storage.move(written, self._at(name))

    def _install(self, manifest: Manifest, work: str) -> None:
        old, new = self._owned(), _names(manifest)
        self._own(old | new)
        storage.remove_file(self._at("manifest.json"))
        for name in old - new:
            if name.startswith("audio/"):
                self._replace_clips(name, None)
            storage.remove_file(self._at(name))
            storage.remove_empty_folders(posixpath.dirname(self._at(name)), up_to=self.path)
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            list(threads.map(partial(self._put_in_place, work), filter(_OUR_NAMES.fullmatch, sorted(new))))
        storage.move(storage.join(work, "manifest.json"), self._at("manifest.json"))
        # Last, and not needed: a full disk must not come between the old corpus and the new.
        with suppress(OSError):
            self._own(new)
