"""Track what a crawl has found and what became of it, and choose what comes next.

The order of the work never depends on timing or on a restart. `database.py` describes the tables.
"""

import json
import math
import time
from collections.abc import Iterable

from owsmith.pipeline.crawl.database import Database
from owsmith.pipeline.crawl.urls import channel_url, is_search
from owsmith.schemas.crawl import (
    OTHER_LANGUAGES,
    CrawlSettings,
    CrawlSummary,
    Listing,
    Outcome,
    SkipReason,
    Source,
    Video,
)
from owsmith.schemas.units import Seconds

_LISTINGS_PER_ROUND = 4  # of seeds, and as many of followed channels, so that neither kind starves the other
_FIRST_BACKOFF_SECONDS: Seconds = 3600.0
_MAX_BACKOFF_SECONDS: Seconds = 30 * 24 * 3600.0
_MAX_ATTEMPTS_WITHOUT_BACKOFF = 5  # until an item has failed this often, a new run retries it at once
# A budget counts as spent when what is left is within both of these, and so not worth more searching.
_NEGLIGIBLE_BUDGET_FRACTION = 0.01
_NEGLIGIBLE_BUDGET_SECONDS = 300
_JSON_INFINITY = 1e18
_MAX_REPORTED_LISTINGS = 20

_SET_PENDING = "SET outcome = 'pending', reason = '', detail = ''"


def _spent_with_video(scope: str) -> str:
    """Return SQL for the seconds spent in a scope, plus those of the row's video (1 if they are not yet known)."""
    return f"coalesce((SELECT seconds FROM spent WHERE scope = {scope}), 0) + coalesce(videos.seconds, 1)"


# An SQL condition on a row of `videos`: it fits the total, channel and language budgets.
_FITS_BUDGETS = f"""(
    {_spent_with_video("'all'")} <= :total_budget
    AND {_spent_with_video("'channel ' || channel_id")} <= :channel_budget
    AND (language IS NULL OR {_spent_with_video("'language ' || language")}
        <= coalesce(json_extract(:language_budgets, '$.' || language), :other_language_budget))
)"""


class CrawlState:
    """The queues of videos and listings, and the budgets, in seconds, that decide which videos are fetched."""

    def __init__(self, database: Database, settings: CrawlSettings) -> None:
        self._database = database
        self._execute = database.execute
        self._total_budget = 3600 * settings.hours
        self._language_budgets = {language: 3600 * hours for language, hours in settings.language_hours.items()}
        self._other_language_budget = self._language_budgets.pop(OTHER_LANGUAGES, math.inf)
        finite_budgets = {language: min(budget, _JSON_INFINITY) for language, budget in self._language_budgets.items()}
        self._budget_parameters = {
            "total_budget": self._total_budget,
            "channel_budget": 3600 * settings.channel_hours,
            "language_budgets": json.dumps(finite_budgets),
            "other_language_budget": self._other_language_budget,
        }

    def _execute_with_budgets(self, statement: str, **parameters: object) -> list[tuple]:
        """Execute a statement in which `{fits}` stands for `_FITS_BUDGETS`."""
        return self._execute(statement.format(fits=_FITS_BUDGETS), {**self._budget_parameters, **parameters})

    def add_videos(self, videos: Iterable[Video], depth: int, source: Source = Source.SEED) -> None:
        """Queue the videos that are new, and raise the depth of those already known."""
        for video in videos:
            if source != Source.FOLLOWED:  # giving up a channel spares a video that a search or the user named
                self._execute(
                    """UPDATE videos SET source = ?, outcome = iif(reason = 'channel_given_up', 'pending', outcome),
                    reason = iif(reason = 'channel_given_up', '', reason) WHERE id = ? AND source = 'followed'""",
                    (source, video.id),
                )
            # A row is returned only if the video is new or its depth has grown.
            changed = self._execute(
                """INSERT INTO videos (id, channel_id, seconds, reach, source) VALUES (?, ?, ?, ?, ?)
                ON CONFLICT (id) DO UPDATE SET reach = excluded.reach WHERE reach < excluded.reach RETURNING outcome""",
                (video.id, video.channel_id, video.seconds, depth, source),
            )
            if changed and changed[0][0] == Outcome.DONE:
                self._follow_channel(video.id)

    def add_listing(self, listing: Listing, origin: int | None = None) -> None:
        """Queue a listing if it is new or its depth has grown. `origin` is the position of the video that led to it."""
        self._execute(
            """INSERT INTO listings (id, reach, origin) VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET
                outcome = CASE WHEN reach < excluded.reach THEN 'pending' ELSE outcome END,
                reach = max(reach, excluded.reach), origin = min(origin, excluded.origin)""",
            (listing.url, listing.depth, origin),
        )

    def _follow_channel(self, video_id: str) -> None:
        """Queue the channel of a fetched video, if the video's depth allows it."""
        ((position, channel_id, depth),) = self._execute(
            "SELECT position, channel_id, reach FROM videos WHERE id = ?", (video_id,)
        )
        if depth > 0:
            self.add_listing(Listing(channel_url(channel_id), depth - 1), position)
        if depth > 1:  # a channel's uploads lead to no other channel, but its playlists do
            self.add_listing(Listing(f"{channel_url(channel_id)}/playlists", depth - 1), position)

    def add_entries(self, listing: Listing, videos: Iterable[Video], playlist_urls: Iterable[str]) -> None:
        """Queue the videos and the playlists that a listing gave."""
        ((origin,),) = self._execute("SELECT origin FROM listings WHERE id = ?", (listing.url,))
        source = Source.FOLLOWED if origin else Source.SEARCH if is_search(listing.url) else Source.SEED
        self.add_videos(videos, listing.depth, source)
        for url in playlist_urls:
            self.add_listing(Listing(url, listing.depth), origin)

    def mark_listed(self, listing: Listing) -> None:
        self._execute("UPDATE listings SET outcome = 'done', reason = '', detail = '' WHERE id = ?", (listing.url,))

    def record_failure(self, item: Video | Listing, reason: SkipReason, detail: str) -> int:
        """Store why an item failed, double the wait before its retry, and return how often it has now failed."""
        table, item_id = ("videos", item.id) if isinstance(item, Video) else ("listings", item.url)
        ((attempts,),) = self._execute(
            f"""UPDATE {table}
            SET outcome = ?, reason = ?, detail = ?, attempts = attempts + 1,
                due = ? + min(? * (1 << min(attempts, 20)), ?)
            WHERE id = ? RETURNING attempts""",
            (reason.outcome, reason, detail, time.time(), _FIRST_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS, item_id),
        )
        return attempts

    def admit(self, videos: Iterable[Video]) -> set[str]:
        """Reserve hours for the checked videos that fit the budgets, in order of discovery, and return their ids."""
        admitted_ids = set()
        with self._database.transaction():
            positions_and_ids = []
            for video in videos:
                positions_and_ids += self._execute(
                    "UPDATE videos SET channel_id = ?, seconds = ?, language = ? WHERE id = ? RETURNING position, id",
                    (video.channel_id, video.seconds, video.language, video.id),
                )
            for _, video_id in sorted(positions_and_ids):
                ((outcome,),) = self._execute_with_budgets(
                    """UPDATE videos SET outcome = CASE WHEN :has_room AND {fits} THEN 'chosen' ELSE 'over_budget' END
                    WHERE id = :id RETURNING outcome""",
                    id=video_id,
                    has_room=not self.is_budget_spent(),
                )
                if outcome == Outcome.CHOSEN:
                    admitted_ids.add(video_id)
        return admitted_ids

    def mark_fetched(self, video_id: str) -> None:
        with self._database.transaction():
            self._execute("UPDATE videos SET outcome = 'done' WHERE id = ? AND outcome = 'chosen'", (video_id,))
            self._follow_channel(video_id)

    def _is_spent(self, scope: str, budget: Seconds) -> bool:
        rows = self._execute("SELECT seconds FROM spent WHERE scope = ?", (scope,))
        spent = rows[0][0] if rows else 0
        return budget - spent <= min(_NEGLIGIBLE_BUDGET_FRACTION * budget, _NEGLIGIBLE_BUDGET_SECONDS)

    def is_budget_spent(self) -> bool:
        """Return whether the total budget is spent, or that of every language that is wanted."""
        if self._is_spent("all", self._total_budget):
            return True
        if self._other_language_budget > 0:
            return False
        return all(self._is_spent(f"language {name}", budget) for name, budget in self._language_budgets.items())

    def chosen_videos(self) -> list[Video]:
        """Return the videos that were admitted and are not yet marked as fetched."""
        return [Video(*row) for row in self._execute("SELECT id, channel_id FROM videos WHERE outcome = 'chosen'")]

    def start_run(self, refresh: bool) -> None:
        """Queue interrupted downloads and recent failures again. `refresh` adds all listings."""
        self._execute("UPDATE videos SET outcome = 'pending' WHERE outcome = 'chosen'")
        for table in ("videos", "listings"):
            self._execute(
                f"UPDATE {table} SET due = 0 WHERE outcome = 'retry' AND attempts < ?", (_MAX_ATTEMPTS_WITHOUT_BACKOFF,)
            )
        if refresh:
            self._execute(f"UPDATE listings {_SET_PENDING}")

    def _requeue_due_retries(self, table: str) -> None:
        self._execute(f"UPDATE {table} {_SET_PENDING} WHERE outcome = 'retry' AND due <= ?", (time.time(),))

    def due_videos(self, count: int) -> list[Video]:
        """Return the next `count` videos to check. One that its listing shows to be over a budget costs no request."""
        self._requeue_due_retries("videos")
        select_next = """SELECT id, channel_id, position FROM videos WHERE outcome = 'pending' AND {fits}
            ORDER BY position LIMIT :count"""
        rows = self._execute_with_budgets(select_next, count=count)
        if not rows:  # a budget may have been raised, or a failed download may have given its hours back
            self._execute_with_budgets("UPDATE videos SET outcome = 'pending' WHERE outcome = 'over_budget' AND {fits}")
            rows = self._execute_with_budgets(select_next, count=count)
        last_position = rows[-1][2] if len(rows) == count else math.inf
        self._execute_with_budgets(
            "UPDATE videos SET outcome = 'over_budget' WHERE outcome = 'pending' AND position < :last AND NOT {fits}",
            last=last_position,
        )
        return [Video(video_id, channel_id) for video_id, channel_id, _ in rows]

    def due_listings(self) -> list[Listing]:
        """Return the next listings to read: a few seeds, then a few followed channels."""
        self._requeue_due_retries("listings")
        rows = []
        for origin_filter in ("origin IS NULL", "origin > 0"):
            rows += self._execute(
                f"""SELECT id, reach FROM listings WHERE outcome = 'pending' AND {origin_filter}
                ORDER BY origin, rowid LIMIT ?""",
                (_LISTINGS_PER_ROUND,),
            )
        return [Listing(*row) for row in rows]

    def seconds_by_language(self) -> dict[str, Seconds]:
        """Return the seconds fetched or reserved in each language, largest first."""
        # Of the scopes "all", "channel <id>" and "language <code>", only the last sorts after "language".
        rows = self._execute(
            "SELECT substr(scope, 10), seconds FROM spent WHERE scope > 'language' ORDER BY seconds DESC"
        )
        return {language: seconds for language, seconds in rows if seconds}

    def summary(self, planned: list[Video]) -> CrawlSummary:
        counts = self._execute(
            "SELECT outcome, reason, count(*) FROM videos NOT INDEXED GROUP BY 1, 2 ORDER BY 1, 3 DESC"
        )
        failed_listings = self._execute(
            "SELECT id, reason || ': ' || detail FROM listings WHERE outcome IN ('refused', 'retry') LIMIT ?",
            (_MAX_REPORTED_LISTINGS,),
        )
        ((listings_left,),) = self._execute("SELECT count(*) FROM listings WHERE outcome = 'pending'")
        return CrawlSummary(
            videos={(outcome, reason): count for outcome, reason, count in counts},
            seconds=self.seconds_by_language(),
            failed_listings=dict(failed_listings),
            listings_left=listings_left,
            planned=planned,
        )
