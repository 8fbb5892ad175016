"""Carry out a takedown in corpora, crawls and folders of evidence."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from owsmith.io import storage
from owsmith.io.corpus import is_corpus_folder, read_manifest
from owsmith.pipeline.blocklist.erase import erase_evidence
from owsmith.pipeline.blocklist.fingerprint import TextFingerprint, merge_text_fingerprints
from owsmith.pipeline.blocklist.store import BlockedAudio, Takedowns, TakedownsFile, TakedownTarget, add_takedowns
from owsmith.pipeline.corpus.folder import CorpusFolder, lock_corpus
from owsmith.pipeline.corpus.locations import EVIDENCE, read_locations
from owsmith.pipeline.crawl.folder import CrawlFolder
from owsmith.pipeline.crawl.urls import parse_channel_id, parse_video_id
from owsmith.pipeline.runtime.machine import default_workers
from owsmith.pipeline.runtime.pool import Pool
from owsmith.pipeline.takedown.corpus import CorpusEditor, MapTasks
from owsmith.schemas.errors import UserError


@dataclass(frozen=True)
class TakedownReport:
    """What a takedown removed, and what it could not find.

    Attributes:
        removed: for each folder, the ids of the recordings that lost anything, including copies.
        reached_a_crawl: whether any of the folders is a crawl.
        not_found: the requested ids that are in none of the folders. They are on the list of takedowns all the same.
        evidence_not_found: the corpora whose evidence is not where their builds left it.
    """

    removed: dict[str, list[str]]
    reached_a_crawl: bool
    not_found: list[str]
    evidence_not_found: list[str]


def _parse_id(text: str, id_in_url: Callable[[str], str | None], kind: str) -> str:
    """Return the id that the user means by an id or a URL."""
    text = text.strip()
    if re.match("'[=+@-]", text):  # attribution.csv adds the quote, so that a spreadsheet sees no formula
        return text[1:]
    if parsed := id_in_url(text):
        return parsed
    if re.match(r"@|$|.*(://|youtube\.com/)", text):  # a handle, nothing, or a URL with no id in it
        raise UserError(f'"{text}" gives no {kind} id: take the id from attribution.csv or the ledger.')
    return text


def _parse_request(videos: str | Sequence[str], channels: str | Sequence[str]) -> Takedowns:
    videos = [videos] if isinstance(videos, str) else videos
    channels = [channels] if isinstance(channels, str) else channels
    if not videos and not channels:
        raise UserError("A takedown needs something to remove: give --video or --channel.")
    return Takedowns(
        {_parse_id(text, parse_video_id, "video"): merge_text_fingerprints([]) for text in videos},
        frozenset(_parse_id(text, parse_channel_id, "channel") for text in channels),
    )


def _corpora_and_crawls(folders: list[str]) -> tuple[list[str], list[CrawlFolder]]:
    crawls = [CrawlFolder(path) for path in folders if CrawlFolder(path).is_started]
    corpora = [path for path in folders if is_corpus_folder(path)]
    for path in folders:
        if path not in corpora and CrawlFolder(path) not in crawls:
            raise UserError(f"{path} is neither a corpus nor a crawl: give the --out folder of one.")
    return corpora, crawls


def _map_in_pool(pool: Pool, function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    futures = [pool.submit(function, item) for item in items]
    return [future.result() for future in futures]


def _claim_corpora(paths: list[str], locks: ExitStack, map_tasks: MapTasks) -> list[CorpusEditor]:
    """Lock and claim each corpus until `locks` is closed."""
    for path in paths:
        locks.enter_context(lock_corpus(path))
    corpora = []
    for path in paths:
        folder = CorpusFolder(path)
        # Even a running job's work files go, since they may hold the speech. That job can then no longer publish.
        folder.claim(ends_other_jobs=True)
        locks.callback(folder.abandon)
        corpora.append(CorpusEditor(folder, read_manifest(path), map_tasks))
    return corpora


def _takedowns_for(targets: list[TakedownTarget]) -> Takedowns:
    """Return the list entries for some recordings. Each keeps the first text fingerprint of it that is not empty.

    So those from corpora, which have word times, must come before those from crawls, which have none.
    """
    videos: dict[str, TextFingerprint] = {}
    for target in targets:
        if len(target.text_fingerprint.hashes):
            videos.setdefault(target.recording.id, target.text_fingerprint)
    audio = set()
    for recording, text_fingerprint, audio_fingerprint in targets:
        videos.setdefault(recording.id, text_fingerprint)
        if recording.stated_id:  # a video that the corpus knows by an older id must not be fetched again
            videos.setdefault(recording.stated_id, merge_text_fingerprints([]))
        if recording.digest or audio_fingerprint:
            audio.add(BlockedAudio(recording.id, recording.digest, audio_fingerprint))
    return Takedowns(videos, audio=frozenset(audio))


def _erase_all_evidence(
    corpus_paths: list[str], named_folders: list[str], lists: dict[str, TakedownsFile], map_tasks: MapTasks
) -> list[str]:
    """Erase taken-down speech from the corpora's evidence, and from the evidence folders that the user named.

    `lists` has the list of takedowns of each corpus and crawl. Return the corpora whose evidence was not all found.
    """
    list_by_folder = dict.fromkeys(named_folders, next(iter(lists.values())))
    evidence_not_found = []
    for path in corpus_paths:
        recorded = read_locations(path, EVIDENCE)
        existing = [folder for folder in [storage.join(path, "evidence"), *recorded] if storage.is_folder(folder)]
        list_by_folder |= dict.fromkeys(existing, lists[path])
        if not (existing or named_folders) or set(recorded) - set(existing):
            evidence_not_found.append(path)
    for folder, takedowns in list_by_folder.items():
        subfolders, _ = storage.list_folder(folder)
        map_tasks(partial(erase_evidence, takedowns=takedowns), [storage.join(folder, name) for name in subfolders])
    return evidence_not_found


def _ids_not_found(request: Takedowns, targets: list[TakedownTarget]) -> list[str]:
    videos, channels = set(request.videos), set(request.channels)
    for target in targets:
        videos -= {target.recording.id, target.recording.stated_id}
        channels.discard(target.recording.channel_id)
    return sorted(videos | channels)


def takedown(
    folders: storage.Paths,
    *,
    videos: str | Sequence[str] = (),
    channels: str | Sequence[str] = (),
    evidence: storage.Paths = (),
    workers: int | None = None,
) -> TakedownReport:
    """Remove videos and channels from corpora and crawls, and keep them and their copies out of later ones.

    Running again finishes a takedown that was killed.

    Args:
        folders: the corpora and crawls to remove them from.
        videos: the ids or URLs of the videos, or the ids of other recordings.
        channels: the ids or URLs of the channels.
        evidence: folders of evidence that this user's builds did not make, or that have moved.
        workers: the number of worker processes; by default it is chosen to suit the machine.

    Returns:
        What was removed from each folder, and what was not found.

    Raises:
        UserError: if nothing is requested, a URL holds no id, a folder is neither a corpus nor a crawl, or an evidence
            folder does not exist.
    """
    request = _parse_request(videos, channels)
    corpus_paths, crawls = _corpora_and_crawls(storage.absolute_paths(folders))
    evidence_folders = storage.absolute_paths(evidence)
    if not corpus_paths and not crawls:
        raise UserError("A takedown needs a folder: name a corpus, a crawl or both.")
    for folder in evidence_folders:
        if not storage.is_folder(folder):
            raise UserError(f"The evidence folder {folder} does not exist: check the path.")
    with closing(Pool(max(workers or default_workers(may_use_gpu=False), 1))) as pool, ExitStack() as locks:
        map_tasks = partial(_map_in_pool, pool)
        corpora = _claim_corpora(corpus_paths, locks, map_tasks)
        targets: list[TakedownTarget] = []
        for corpus in corpora:
            targets += corpus.find(request)
        for crawl in crawls:
            targets += map_tasks(crawl.fingerprints, crawl.videos(request))
        # The lists are written before anything is removed, so that a killed takedown loses no fingerprint.
        additions = _takedowns_for(targets) | request
        lists = {path: add_takedowns(path, additions) for path in [*corpus_paths, *(crawl.path for crawl in crawls)]}
        removed = {crawl.path: crawl.purge() for crawl in crawls}
        evidence_not_found = _erase_all_evidence(corpus_paths, evidence_folders, lists, map_tasks)
        for corpus in corpora:
            removed[corpus.folder.path] = corpus.remove(lists[corpus.folder.path])
    return TakedownReport(removed, bool(crawls), _ids_not_found(request, targets), evidence_not_found)
