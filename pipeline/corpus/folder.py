"""Claim a corpus folder, and publish a finished build into it without touching the user's own files."""

import json
import posixpath
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from itertools import filterfalse
from pathlib import Path

from owsmith.io import storage
from owsmith.io.corpus import HIDDEN_FOLDER, UnfinishedCorpus, is_corpus_folder, read_manifest
from owsmith.io.folders import check_empty, exclusive_lock
from owsmith.io.text_files import read_json_lines
from owsmith.pipeline.corpus import jobs
from owsmith.pipeline.corpus.audio_files import clip_folder
from owsmith.pipeline.corpus.card import dataset_card
from owsmith.pipeline.corpus.staging import StagingArea
from owsmith.schemas.corpus import CorpusFile, Manifest
from owsmith.schemas.errors import UserError
from owsmith.schemas.recipe import Recipe

_OWNED_LIST = f"{HIDDEN_FOLDER}/files.txt"  # lists the files that builds have written
_OWNER_FILE = f"{HIDDEN_FOLDER}/owner"  # holds the id of the job that claimed the corpus last
_WORK_FOLDER = f"{HIDDEN_FOLDER}/work"  # has a sub-folder for each job
_NUM_THREADS = 32  # an object store moves a file by copying it, slowly but many at a time
# A reader that has just read the old manifest gets this long to open the files that it lists.
_GRACE_SECONDS = 1.0
_HASHED_NAME = re.compile(r".*(\d{20}|-[0-9a-f]{16})\.[a-z.]+")  # a shard's or the ledger's, by its contents
_TEXT_FILES = ("README.md", "recipe.toml")
# Only paths of these forms are replaced or removed, whatever the list of owned files says.
_OWNED_PATH = re.compile(
    r"(data/\w+/\w+|ledger/\w+)/part-\d+(-\w+)?\.parquet|shar/\w+\.\w+\.\w+\.\d+\.(tar|jsonl\.gz)"
    r"|audio/\w+/\w+/part-\d+\.jsonl|espnet/\w+/\w[\w.]*|nemo/\w+(\.st|\.nospeech)?\.jsonl"
    r"|attribution\.csv|README\.md|recipe\.toml|(splits|exclusions)\.parquet"
)


def _published_paths(manifest: Manifest) -> set[str]:
    return {*_TEXT_FILES, *(file.path for file in manifest.files)}


def _files_in(folder: str) -> list[str]:
    return storage.list_folder(folder)[1] if storage.exists(folder) else []


def check_corpus_or_empty(path: str) -> None:
    """Raise `UserError` unless the folder is new, empty, or a corpus in a format that this release can write."""
    with suppress(UnfinishedCorpus):
        read_manifest(path)  # refuses a later format
        return
    if not storage.exists(storage.join(path, _OWNED_LIST)):
        check_empty(path)


def owned_files(path: str) -> set[str]:
    """Return the relative paths of the files that builds have written. Only those are ever replaced or removed."""
    list_path = storage.join(path, _OWNED_LIST)
    names = storage.read_bytes(list_path).decode().split() if storage.exists(list_path) else ()
    return set(filter(_OWNED_PATH.fullmatch, names))


def _job_folders(path: str) -> list[CorpusFolder]:
    """Return a `CorpusFolder` for each job that has a work folder in the corpus."""
    work = storage.join(path, _WORK_FOLDER)
    return [CorpusFolder(path, job) for job in storage.list_folder(work)[0]] if storage.exists(work) else []


def is_publishing(path: str) -> bool:
    """Return whether a job has begun to move its files into the corpus, and has not finished."""
    return any(storage.exists(storage.join(folder.work, "manifest.json")) for folder in _job_folders(path))


def pending_manifests(path: str) -> Iterator[Manifest]:
    """Yield the manifest of each job that has begun to publish, and has not finished."""
    for folder in _job_folders(path):
        with suppress(UnfinishedCorpus):
            yield read_manifest(folder.work)


def unlisted_own_files(path: str) -> set[str]:
    """Return paths at which the corpus may hold files of ours that are yet to be published, or yet to be removed."""
    return StagingArea(path).paths_in_corpus() | (owned_files(path) if is_publishing(path) else set())


def finish_publishing(path: str) -> None:
    """Complete any job that was interrupted while it moved its files into the corpus."""
    for folder in _job_folders(path):
        with suppress(UnfinishedCorpus):
            folder.install(read_manifest(folder.work))
            jobs.mark_ended(folder.work)


@contextmanager
def lock_corpus(path: str) -> Iterator[None]:
    """Lock a local corpus during a `with` block, or raise `UserError` if another job holds the lock.

    An object store has no locks. There, the last job to call `CorpusFolder.claim` wins.
    """
    if "://" in path:
        yield
        return
    if not is_corpus_folder(path):
        check_empty(path)
    busy_message = f"Another job is writing to {path}: wait for it to end, or give another folder."
    with exclusive_lock(storage.join(path, HIDDEN_FOLDER, "lock"), busy_message):
        yield


@dataclass(frozen=True)
class CorpusFolder:
    """One job's access to a corpus folder: `claim` it, write into `work`, then `publish` or `abandon`.

    The last job to claim a corpus owns it, and an earlier job can then no longer publish.
    """

    path: str
    job: str = field(default_factory=jobs.new_job_id)

    @property
    def work(self) -> str:
        """The job's own folder, for all that it writes but shards. A failed job so leaves the corpus intact."""
        return storage.join(self.path, _WORK_FOLDER, self.job)

    @property
    def staging(self) -> StagingArea:
        return StagingArea(self.path)

    def locate(self, name: str) -> str:
        """Return the path of one of the new corpus's files: where a job wrote it, or else where it is to lie."""
        folders = [folder for folder in (self.work, self.staging.shard_folder) if folder != self.path]
        return next(filter(storage.exists, (storage.join(folder, name) for folder in folders)), self._path_of(name))

    def _path_of(self, name: str) -> str:
        return storage.join(self.path, name)

    def _write_owned_list(self, names: set[str]) -> None:
        storage.write_bytes(self._path_of(_OWNED_LIST), "\n".join(sorted(names)).encode())

    def claim(self, may_outlive_driver: bool = False, ends_other_jobs: bool = False) -> None:
        """Take ownership of a new or empty folder, or of a corpus, and delete the work of jobs that have ended.

        `may_outlive_driver` is for a cluster job. `ends_other_jobs` also deletes the work of jobs that may be running,
        and what earlier jobs have staged.
        """
        check_corpus_or_empty(self.path)
        storage.write_bytes(self._path_of(_OWNER_FILE), self.job.encode())
        finish_publishing(self.path)
        for other in _job_folders(self.path):
            if ends_other_jobs or jobs.has_ended(other.work):
                other.clear_work()
        owned = owned_files(self.path)
        with suppress(UnfinishedCorpus):  # a copy may have lost its hidden folder
            owned |= _published_paths(read_manifest(self.path))
        self._write_owned_list(owned)
        if ends_other_jobs:
            self._remove(self.staging.paths_in_corpus() - owned)
            self.staging.clear()
        jobs.mark_running(self.work, may_outlive_driver)

    def _check_ownership(self) -> None:
        """Raise `UserError` if another job has claimed the corpus since this one did."""
        if storage.read_bytes(self._path_of(_OWNER_FILE)).decode() != self.job:
            raise UserError(f"Another job has taken over {self.path}: let it finish, and run one at a time.")

    def abandon(self) -> None:
        """Clean up after a failure. The work folder is deleted unless publishing had begun. What is staged stays."""
        with suppress(OSError):
            jobs.mark_ended(self.work)
            if not storage.exists(storage.join(self.work, "manifest.json")):
                self.clear_work()
            self._check_ownership()

    def clear_work(self) -> None:
        """Delete this job's work folder."""
        jobs.mark_ended(self.work)
        storage.remove_tree(self.work)

    def publish(self, manifest: Manifest, recipe: Recipe) -> None:
        """Put this job's files in the corpus, and commit them by replacing the manifest. It may be retried."""
        self._check_ownership()
        self._check_publishable(manifest)
        stored = {name: value for name, value in asdict(manifest).items() if name not in ("changes", "unread")}
        texts = {
            "README.md": dataset_card(manifest),
            "recipe.toml": recipe.to_toml(),
            "manifest.json": json.dumps(stored, indent=1),
        }
        for name, text in texts.items():
            storage.write_bytes(storage.join(self.work, name), text.encode())
        self.install(manifest)

    def _check_publishable(self, manifest: Manifest) -> None:
        """Raise `UserError` if one of the manifest's files would overwrite the user's, or has gone missing."""
        new_names = sorted(_published_paths(manifest) - owned_files(self.path))
        unowned = [self._path_of(name) for name in new_names if not _HASHED_NAME.fullmatch(name)]
        with ThreadPoolExecutor(_NUM_THREADS) as threads:
            for path, exists in zip(unowned, threads.map(storage.exists, unowned), strict=True):
                if exists:
                    raise UserError(f"{path} was not written by owsmith and is in the way: move it.")
            for file, is_lost in zip(manifest.files, threads.map(self._is_lost, manifest.files), strict=True):
                if is_lost:
                    raise UserError(f"{file.path} was lost before it could be put in {self.path}: run the job again.")

    def _is_lost(self, file: CorpusFile) -> bool:
        """Return whether a file is missing or of the wrong size, as when cluster workers wrote to their own disks."""
        path = self.locate(file.path)
        return not storage.exists(path) or storage.file_info(path)["size"] != file.bytes

    def _replace_clips(self, index: str, work: str | None) -> None:
        """Make a clip folder hold exactly what its new index in `work` lists. With no `work`, remove the folder.

        owsmith owns a clip folder as a whole, so its files are not listed among the owned files.
        """
        folder = self._path_of(clip_folder(index))
        entries = read_json_lines(storage.join(work, index)) if work else ()
        listed = {posixpath.basename(entry["audio_filepath"]) for entry in entries}
        for name in set(_files_in(folder)) - listed:
            storage.remove_file(storage.join(folder, name))
        if work:
            new_clips = storage.join(work, clip_folder(index))
            for name in listed.intersection(_files_in(new_clips)):
                storage.move(storage.join(new_clips, name), storage.join(folder, name))
        storage.remove_empty_folders(folder, up_to=posixpath.dirname(folder))

    def _move_in(self, source: str, name: str) -> None:
        if "://" not in source:  # it must survive a power loss, since the files that it replaces will be deleted
            storage.fsync(Path(source))
        storage.move(source, self._path_of(name))

    def _put_in_place(self, name: str) -> None:
        """Move a file into the corpus, unless it is there already."""
        if (source := self.locate(name)) != self._path_of(name):
            if name.startswith("audio/"):
                self._replace_clips(name, source.removesuffix(f"/{name}"))
            self._move_in(source, name)

    def _remove(self, names: set[str]) -> None:
        def remove(name: str) -> None:
            if name.startswith("audio/"):
                self._replace_clips(name, None)
            storage.remove_file(self._path_of(name))

        with ThreadPoolExecutor(_NUM_THREADS) as threads:
            list(threads.map(remove, filter(_OWNED_PATH.fullmatch, names)))
        for folder in {posixpath.dirname(self._path_of(name)) for name in names}:
            storage.remove_empty_folders(folder, up_to=self.path)

    def install(self, manifest: Manifest) -> None:
        """Add the new files, replace the manifest, and remove the old files. It can be interrupted and run again.

        Shards and the ledger are named by their contents, so the old manifest holds until it is replaced. The few files
        with fixed names are moved just before it.
        """
        old, new = owned_files(self.path), _published_paths(manifest)
        unpublished = self.staging.paths_in_corpus() - new
        self._write_owned_list(old | new)
        # The job's own copy stays to the end, as the sign that there is work left.
        pending, commit = (storage.join(self.work, name) for name in ("manifest.json", "commit.json"))
        storage.write_bytes(commit, storage.read_bytes(pending))
        names = sorted(filter(_OWNED_PATH.fullmatch, new))
        with ThreadPoolExecutor(_NUM_THREADS) as threads:
            list(threads.map(self._put_in_place, filter(_HASHED_NAME.fullmatch, names)))
            list(threads.map(self._put_in_place, filterfalse(_HASHED_NAME.fullmatch, names)))
        self._move_in(commit, "manifest.json")
        if old - new:
            time.sleep(_GRACE_SECONDS)
        self._remove((old | unpublished) - new)
        self.staging.clear()
        # This is optional, so that a full disk cannot interrupt the switch to the new corpus.
        with suppress(OSError):
            self._write_owned_list(new)
        storage.remove_file(pending)
