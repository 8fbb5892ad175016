"""A takedown, from the user's words to every folder that it touches."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from owsmith.pipeline.crawl.addresses import channel_in, video_in
from owsmith.pipeline.crawl.folder import CrawlFolder
from owsmith.pipeline.export.folder import CorpusFolder, alone_in
from owsmith.pipeline.takedown.corpus import OpenCorpus
from owsmith.pipeline.takedown.erase import erase_evidence
from owsmith.pipeline.takedown.fingerprint import merge_fingerprints
from owsmith.pipeline.takedown.register import Takedowns, add_takedowns
from owsmith.pipeline.workers import Pool, default_workers
from owsmith.schemas import storage
from owsmith.schemas.errors import UserError
from owsmith.schemas.reading import is_corpus


@dataclass(frozen=True)
class TakedownReport:
    removed: dict[str, list[str]]  # by folder: the recordings that lost anything, copies among them
    reached_a_crawl: bool
    not_found: list[str]  # asked for, and now listed, but in none of the folders


def _asked(videos: Sequence[str], channels: Sequence[str]) -> Takedowns:
    def identifier(text: str, parse: Callable[[str], str | None], kind: str) -> str:
        if not (found := parse(text)) and re.match(r"@|$|.*(://|youtube\.com/)", text):
            raise UserError(f'"{text}" gives no {kind} id: take the id from attribution.csv or the ledger.')
        return found or text

    if not videos and not channels:
        raise UserError("A takedown needs something to remove: give --video or --channel.")
    return Takedowns(
        {identifier(text.strip(), video_in, "video"): merge_fingerprints([]) for text in videos},
        frozenset(identifier(text.strip(), channel_in, "channel") for text in channels),
    )


def _sorted_out(folders: list[str]) -> tuple[list[str], list[CrawlFolder]]:
    crawls = [CrawlFolder(path) for path in folders if CrawlFolder(path).is_started]
    corpora = [path for path in folders if storage.is_folder(path) and is_corpus(*storage.list_folder(path))]
    if others := [path for path in folders if path not in corpora and CrawlFolder(path) not in crawls]:
        raise UserError(f"{others[0]} is neither a corpus nor a crawl: give the --out folder of one.")
    return corpora, crawls


def takedown(
    folders: storage.Paths,
    *,
    videos: str | Sequence[str] = (),
    channels: str | Sequence[str] = (),
    evidence: storage.Paths = (),
    workers: int | None = None,
) -> TakedownReport:
    """Remove videos and channels from corpora and crawls, and keep them and their copies out of later ones.

    `evidence` names folders that a build was given as `evidence`. Running again finishes a takedown that was killed.
    """
    asked = _asked(*([names] if isinstance(names, str) else names for names in (videos, channels)))
    (paths, crawls), stores = _sorted_out(storage.all_absolute(folders)), storage.all_absolute(evidence)
    if not paths and not crawls:
        raise UserError("A takedown needs a folder: name a corpus, a crawl or both.")
    if absent := [store for store in stores if not storage.is_folder(store)]:
        raise UserError(f"The evidence folder {absent[0]} does not exist: check the path.")
    with closing(Pool(max(workers or default_workers(may_use_gpu=False), 1))) as pool, ExitStack() as locks:
        for path in paths:
            locks.enter_context(alone_in(path))

        def each(function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
            return [future.result() for future in [pool.submit(function, item) for item in items]]

        corpora = [OpenCorpus(*CorpusFolder.reopen(path), each) for path in paths]
        rows = [entry for corpus in corpora for entry in corpus.find(asked)]
        fetched = [entry for crawl in crawls for entry in crawl.find(asked)]
        # A corpus knows the pace of the words, and a crawl only the words. The lists are written before anything goes.
        listed = Takedowns({row["recording_id"]: speech for row, speech in rows if len(speech.hashes)})
        listed |= Takedowns({row["recording_id"]: speech for row, speech in (*rows, *fetched)}) | asked
        stored = {path: add_takedowns(path, listed) for path in (*paths, *(crawl.path for crawl in crawls))}
        removed = {crawl.path: crawl.purge() for crawl in crawls}
        lists = dict.fromkeys(stores, next(iter(stored.values())))
        lists |= {store: stored[path] for path in paths if storage.exists(store := storage.join(path, "evidence"))}
        for store, takedowns in lists.items():
            erase = partial(erase_evidence, takedowns=takedowns, tracks={row["track"] for row, _ in rows})
            each(erase, [storage.join(store, name) for name in storage.list_folder(store)[0]])
        removed |= {corpus.folder.path: corpus.remove(stored[corpus.folder.path]) for corpus in corpora}
    seen = {row[column] for row, _ in (*rows, *fetched) for column in ("recording_id", "channel_id")}
    return TakedownReport(removed, bool(crawls), sorted({*asked.videos, *asked.channels} - seen))
