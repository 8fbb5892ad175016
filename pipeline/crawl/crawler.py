"""Run a crawl: read listings, check the videos in them, and download those that are licensed and fit the budgets."""

import os
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

from owsmith.io import storage
from owsmith.io.config import load_recipe
from owsmith.pipeline.blocklist.store import read_takedowns
from owsmith.pipeline.crawl.client import CaptionsRefused, Client, ClientPool, CrawlError
from owsmith.pipeline.crawl.database import Database
from owsmith.pipeline.crawl.download import download_video
from owsmith.pipeline.crawl.folder import CrawlFolder
from owsmith.pipeline.crawl.listing import ListingEntries, list_videos
from owsmith.pipeline.crawl.options import yt_dlp_parameters
from owsmith.pipeline.crawl.rate_limit import RateLimiter
from owsmith.pipeline.crawl.refusals import Refusals
from owsmith.pipeline.crawl.seeds import default_depth, read_seed, seed_file_path
from owsmith.pipeline.crawl.state import CrawlState
from owsmith.pipeline.crawl.urls import parse_channel_id, without_subtitles_filter
from owsmith.pipeline.crawl.video_info import VideoInfo, check_video
from owsmith.schemas.crawl import CrawlSettings, CrawlSummary, Listing, Outcome, SkipReason, Video
from owsmith.schemas.errors import UserError

_VIDEOS_PER_ROUND = 16  # few enough that no video's signed URLs expire before it is downloaded
_MAX_CONSECUTIVE_FAILURES = 20  # of one step; so many mean that yt-dlp is broken, and not the videos

_open_crawls: dict[int, Crawl] = {}  # by `id`


def _find_open_crawl(pid: int, key: int) -> Crawl:
    if pid != os.getpid() or key not in _open_crawls:
        raise UserError("A crawl has one rate limit and one state, and so runs in one process: use `open_pipeline()`.")
    return _open_crawls[key]


class Crawl:
    """One run of a crawl, made by `open_crawl`. It holds the folder, the state, the rate limiter and the clients.

    The work goes in rounds (see `next_round`). Listings pass through `read_listing` and `record_listings`, and videos
    through `check`, `admit` and `fetch`. The transforms `ListVideos`, `CheckVideos` and `FetchVideos` call these.
    """

    def __init__(
        self, folder: CrawlFolder, database: Database, settings: CrawlSettings, dry_run: bool, progress: bool
    ) -> None:
        self._folder = folder
        self._database = database
        self._settings = settings
        self._dry_run = dry_run
        self._show_progress = progress
        self._needs_captions = settings.captions != "any"
        self._state = CrawlState(database, settings)
        self._refusals = Refusals(database, settings)
        self._limiter = RateLimiter(database, settings, self.report)
        self._clients = ClientPool(settings.yt_dlp_options, self._limiter)
        self._executor = ThreadPoolExecutor(settings.workers)
        self._permitted_licenses = load_recipe().input.licenses
        self._planned: list[Video] = []
        self._consecutive_failures: Counter[str] = Counter()  # by step

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickle to this same object. Beam pickles whatever a step refers to, and a crawl must not be copied."""
        return _find_open_crawl, (os.getpid(), id(self))

    def report(self, line: str) -> None:
        """Print a line of progress, if that was asked for."""
        if self._show_progress:
            print(line, file=sys.stderr)

    def close(self) -> None:
        self._limiter.stop()
        self._executor.shutdown(cancel_futures=True)
        self._clients.close()

    def resume(self, refresh: bool) -> None:
        """Bring the state up to date with the folder, and queue again what the last run left unfinished."""
        for video in self._state.chosen_videos():
            if self._folder.video_dir(video).exists():  # the last run was killed just after it moved this one in
                self._mark_fetched(video)
        self._state.start_run(refresh)
        self._refusals.queue_again(refresh)

    def add_seeds(self, seeds: Sequence[str]) -> None:
        """Add the seeds to the state in one transaction. A seed file that has not changed is not read again."""
        with self._database.transaction():
            for seed in seeds:
                path = seed_file_path(seed)
                if not path:
                    self._add_seed(seed)
                    continue
                options = f"{self._settings.depth} {self._settings.captions}"
                key = f"seeds {storage.file_fingerprint(path)} {options} {os.path.basename(path)!a}"
                if not self._database.get_value(key):
                    self.report(f"Reading {seed}")
                    self._add_seed(seed)
                    self._database.set_value(key, True)

    def _add_seed(self, seed: str) -> None:
        for target in read_seed(seed):
            depth = default_depth(target) if self._settings.depth is None else self._settings.depth
            if isinstance(target, Video):
                self._state.add_videos([target], depth)
            else:
                url = target if self._settings.captions == "uploaded" else without_subtitles_filter(target)
                self._state.add_listing(Listing(url, depth))

    def next_round(self) -> tuple[list[Listing], list[Video]] | None:
        """Return the next round's work as `(listings, videos)`, or None when nothing is due or the budget is spent.

        One of the two lists is always empty. Listings are read only when no video is waiting, so that a budget is met
        with the fewest requests.
        """
        if self._state.is_budget_spent():
            return None
        videos = self._state.due_videos(_VIDEOS_PER_ROUND)
        while self._refusals.give_up_channels(videos):
            videos = self._state.due_videos(_VIDEOS_PER_ROUND)
        if videos:
            return [], videos
        listings = self._state.due_listings()
        return (listings, []) if listings else None

    def map_in_threads[Item, Result](
        self, step: Callable[[Item], Result | None], items: Iterable[Item]
    ) -> list[Result]:
        """Apply `step` to the items on the crawl's threads, and return the results that are not None, in order."""
        futures = [self._executor.submit(step, item) for item in items]
        for future in wait(futures, return_when=FIRST_EXCEPTION).done:
            future.result()  # raises without waiting for the other threads
        results = [future.result() for future in futures]
        return [result for result in results if result is not None]

    def _unwrap[Result](self, step: str, item: Video | Listing, result: Result | CrawlError) -> Result | None:
        """Return a step's result or, if it is an error, record it and return None. Too many in a row stop the crawl."""
        if not isinstance(result, CrawlError):
            self._consecutive_failures[step] = 0
            return result
        attempts = self._state.record_failure(item, result.reason, result.detail)
        if result.reason.outcome == Outcome.REFUSED:
            self._consecutive_failures[step] = 0
            if isinstance(item, Video) and not self._dry_run:
                self._folder.remove_partial(item)
        # Only a first attempt counts: old failures are retried at the start of each run, and prove nothing.
        if attempts == 1 and result.reason in (SkipReason.FAILED, SkipReason.DAMAGED_ANSWER):
            self._consecutive_failures[step] += 1
        if self._consecutive_failures[step] >= _MAX_CONSECUTIVE_FAILURES:
            raise UserError(
                f'{self._consecutive_failures[step]} {step} in a row failed, the last with "{result.detail}": '
                f"upgrade yt-dlp, and install owsmith's `crawl` extra."
            )
        return None

    def _refuse_if_taken_down(self, video_id: str, channel_id: str | None) -> None:
        if read_takedowns(self._folder.path).covers(video_id, channel_id):
            raise CrawlError(SkipReason.TAKEN_DOWN, "")

    def read_listing(self, listing: Listing) -> tuple[Listing, ListingEntries, CrawlError | None]:
        """Ask YouTube for a listing's entries, and return them with any error that ended it, for `record_listings`."""
        entries = ListingEntries()

        def read(client: Client, _attempt: int) -> None:
            self._refuse_if_taken_down("", parse_channel_id(listing.url))
            list_videos(client, listing.url, self._settings.search_results, entries)

        return listing, entries, self._clients.run_with_retries(read)

    def record_listings(self, results: Sequence[tuple[Listing, ListingEntries, CrawlError | None]]) -> None:
        """Store a round's listings in one transaction, so that a kill cannot change the order of the videos."""
        with self._database.transaction():
            for listing, entries, error in results:
                self._state.add_entries(listing, entries.videos.values(), entries.playlist_urls)
                if self._unwrap("listings", listing, error or entries):
                    self._state.mark_listed(listing)

    def _get_info(self, client: Client, video: Video) -> VideoInfo:
        self._refuse_if_taken_down(video.id, video.channel_id)
        info = check_video(client, video.id, self._permitted_licenses, self._needs_captions)
        self._refuse_if_taken_down(video.id, info.video.channel_id)  # the channel may not have been known before
        return info

    def check(self, video: Video) -> VideoInfo | None:
        """Return a video's metadata and download URLs, or None if it may not be fetched."""
        result = self._clients.run_with_retries(lambda client, _attempt: self._get_info(client, video))
        info = self._unwrap("checks", video, result)
        if isinstance(result, CrawlError) and result.reason.outcome == Outcome.REFUSED:
            self._refusals.add(video, result.reason)
        return info

    def admit(self, infos: Sequence[VideoInfo]) -> Sequence[VideoInfo]:
        """Return the checked videos that fit the budgets, and reserve their hours."""
        self._refusals.end_round([info.video for info in infos])
        admitted_ids = self._state.admit(info.video for info in infos)
        return [info for info in infos if info.video.id in admitted_ids]

    def _mark_fetched(self, video: Video) -> None:
        if not self._dry_run:
            self._folder.remove_partial(video)
        self._state.mark_fetched(video.id)

    def _download(self, info: VideoInfo, client: Client, attempt: int) -> Video:
        video = info.video
        try:
            if attempt > 0:  # the signed URLs may be what failed
                info = self._get_info(client, video)
            files = download_video(client, info, self._folder.partial_dir(video), self._needs_captions)
            self._folder.publish(video, files)
        finally:  # a takedown may have arrived meanwhile, and deleted files under the download
            if read_takedowns(self._folder.path).covers(video.id, video.channel_id):
                self._folder.remove(video)
                raise CrawlError(SkipReason.TAKEN_DOWN, "")
        return video

    def fetch(self, info: VideoInfo) -> Video | None:
        """Download a video into the folder and return it, or None if that fails. A dry run only notes it as planned."""
        video = info.video
        if self._dry_run:
            self._planned.append(video)
        elif not self._folder.video_dir(video).exists():
            result = self._clients.run_with_retries(partial(self._download, info))
            is_fetched = self._unwrap("downloads", video, result) is not None
            self._limiter.count_refused_captions(result.detail if isinstance(result, CaptionsRefused) else None)
            if not is_fetched:
                return None
        self._mark_fetched(video)
        return video

    def hours(self) -> float:
        """Return the hours that this run and earlier ones have fetched."""
        return sum(self._state.seconds_by_language().values()) / 3600

    def summary(self) -> CrawlSummary:
        return self._state.summary(sorted(self._planned))


def _check_arguments(folder: CrawlFolder, seeds: Sequence[str], settings: CrawlSettings) -> None:
    """Raise `UserError` for a mistake in the arguments, before anything is written."""
    folder.check()
    if not seeds and not folder.is_started:
        raise UserError("A new crawl needs a seed: give a query, a file of keywords, or a YouTube address.")
    yt_dlp_parameters(settings.yt_dlp_options)
    for seed in seeds:
        if not seed_file_path(seed):
            next(read_seed(seed))


@contextmanager
def _open_database(folder: CrawlFolder, dry_run: bool) -> Iterator[Database]:
    """Lock the folder and open its database.

    A dry run gets a temporary copy instead, so that the next real run does not fetch seeds that were only tried.
    """
    if not dry_run:
        with folder.claimed(), closing(Database(folder.state_path)) as database:
            yield database
        return
    with tempfile.TemporaryDirectory() as scratch_dir, closing(Database(os.path.join(scratch_dir, "state"))) as copy:
        if folder.is_started:
            with closing(Database(folder.state_path, migrate=False)) as original:
                original.copy_into(copy)
        yield copy


@contextmanager
def open_crawl(
    seeds: storage.Paths,
    out: storage.StrPath,
    settings: CrawlSettings | None = None,
    *,
    dry_run: bool = False,
    refresh: bool = False,
    progress: bool = False,
) -> Iterator[Crawl]:
    """Open a crawl for use in pipelines of your own: lock `out`, add the seeds, and resume where the last run stopped.

    Args:
        seeds: Search queries, files of them, dumps of Wikipedia's titles, or URLs of videos, playlists and channels.
            It may be empty when resuming.
        out: A local folder that is new, empty, or holds a crawl.
        settings: The budgets, rate limit and yt-dlp options.
        dry_run: Check videos, but download nothing and leave `out` unchanged.
        refresh: Read finished listings again for new videos, and check again the refusals that may not last, such as
            a block in this country.
        progress: Print progress to stderr.

    Yields:
        The crawl. Pass the work from its `next_round()` to `ListVideos`, `CheckVideos` and `FetchVideos`.

    Raises:
        UserError: An argument is not valid, or another crawl is running in `out`.
    """
    seed_list = storage.path_list(seeds)
    folder = CrawlFolder(storage.absolute(out))
    settings = settings or CrawlSettings()
    _check_arguments(folder, seed_list, settings)
    with ExitStack() as stack:
        database = stack.enter_context(_open_database(folder, dry_run))
        crawl = stack.enter_context(closing(Crawl(folder, database, settings, dry_run, progress)))
        crawl.add_seeds(seed_list)
        crawl.resume(refresh)
        _open_crawls[id(crawl)] = crawl
        stack.callback(_open_crawls.pop, id(crawl))
        yield crawl
