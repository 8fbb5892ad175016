"""The Beam transforms of a crawl. A Beam graph has no loops, so each round of a crawl is a pipeline of its own."""

from collections.abc import Callable
from typing import Any

import apache_beam as beam

from owsmith.io import storage
from owsmith.pipeline.crawl.crawler import Crawl, open_crawl
from owsmith.pipeline.runtime.runner import open_pipeline
from owsmith.schemas.crawl import CrawlSettings, CrawlSummary


class _CrawlStep(beam.PTransform):
    def __init__(self, crawl: Crawl) -> None:
        self._crawl = crawl

    def _map_in_threads(self, items: beam.PCollection, step: Callable[[Any], Any]) -> beam.PCollection:
        """Apply `step` to all items, and return one list of the results. The work is network I/O, so threads do it."""
        crawl = self._crawl
        ask_youtube = beam.Map(lambda item_list: crawl.map_in_threads(step, item_list))
        return items | beam.combiners.ToList() | "Ask YouTube" >> ask_youtube


class ListVideos(_CrawlStep):
    """Read each `Listing` (a search, channel or playlist), and queue its videos for later rounds.

    Args:
        crawl: The crawl from `open_crawl`.
    """

    def expand(self, listings: beam.PCollection) -> beam.PCollection:
        results = self._map_in_threads(listings, self._crawl.read_listing)
        return results | "Record" >> beam.Map(self._crawl.record_listings)


class CheckVideos(_CrawlStep):
    """Check each `Video`, and emit a `VideoInfo` for those that may be fetched and fit the budgets.

    Args:
        crawl: The crawl from `open_crawl`.
    """

    def expand(self, videos: beam.PCollection) -> beam.PCollection:
        return self._map_in_threads(videos, self._crawl.check) | "Admit" >> beam.FlatMap(self._crawl.admit)


class FetchVideos(_CrawlStep):
    """Download the audio and captions of each `VideoInfo`, and emit the `Video`s that are now in the folder.

    Args:
        crawl: The crawl from `open_crawl`.
    """

    def expand(self, infos: beam.PCollection) -> beam.PCollection:
        return self._map_in_threads(infos, self._crawl.fetch) | "Unbatch" >> beam.FlatMap(lambda videos: videos)


def crawl(
    seeds: storage.Paths,
    out: storage.StrPath,
    settings: CrawlSettings | None = None,
    *,
    dry_run: bool = False,
    refresh: bool = False,
    progress: bool = False,
) -> CrawlSummary:
    """Download the audio and captions of Creative Commons videos into a folder that `build` can read.

    Running it again on the same folder resumes the crawl.

    Args:
        seeds: Search queries, files of them, dumps of Wikipedia's titles, or URLs of videos, playlists and channels.
            It may be empty when resuming.
        out: A local folder that is new, empty, or holds a crawl.
        settings: The budgets, rate limit and yt-dlp options.
        dry_run: Check videos, but download nothing and leave `out` unchanged. The summary's `planned` lists them.
        refresh: Read finished listings again for new videos, and check again the refusals that may not last, such as
            a block in this country.
        progress: Print progress to stderr.

    Returns:
        A summary of the whole crawl, earlier runs included.

    Raises:
        UserError: An argument is not valid, another crawl is running in `out`, YouTube is unreachable or keeps
            rate-limiting the crawl, or yt-dlp fails on video after video.
    """
    with open_crawl(seeds, out, settings, dry_run=dry_run, refresh=refresh, progress=progress) as run:
        num_checked = 0
        while work := run.next_round():
            listings, videos = work
            with open_pipeline(workers=1) as pipeline:
                if listings:
                    _ = pipeline | beam.Create(listings, reshuffle=False) | ListVideos(run)
                else:
                    _ = pipeline | beam.Create(videos, reshuffle=False) | CheckVideos(run) | FetchVideos(run)
            num_checked += len(videos)
            if videos:
                run.report(f"{num_checked:,} videos checked in this run; {run.hours():,.2f} h in all")
        return run.summary()
