"""Limit the rate of a crawl's requests, and pause all of them when YouTube rate-limits it."""

import threading
import time
from collections.abc import Callable
from datetime import timedelta

from yt_dlp.utils import DownloadCancelled

from owsmith.pipeline.crawl.database import Database
from owsmith.schemas.crawl import CrawlSettings
from owsmith.schemas.errors import UserError
from owsmith.schemas.units import Seconds

MAX_CONSECUTIVE_PAUSES = 8
_REFUSED_CAPTIONS_BEFORE_PAUSE = 3  # videos in a row
_MAX_PAUSE_SECONDS: Seconds = 6 * 3600.0
_MAX_RETRY_AFTER_SECONDS: Seconds = 48 * 3600.0


class CrawlStopped(DownloadCancelled):
    """The crawl is shutting down. yt-dlp lets a `DownloadCancelled` propagate without trying anything else."""


class RateLimiter:
    """The rate limit and exponential backoff that all of a crawl's threads share.

    Its state is in the crawl's database, so a pause outlasts a restart.
    """

    def __init__(self, database: Database, settings: CrawlSettings, report: Callable[[str], None]) -> None:
        self._database = database
        self._report = report
        self._interval_seconds = 60 / settings.requests_per_minute
        self.first_pause_seconds = 60 * settings.pause_minutes
        self._stopped = threading.Event()
        self._reported_pause_end = 0.0
        self._videos_with_refused_captions = 0  # in a row

    def stop(self) -> None:
        """Make every current and future call of `sleep` and `acquire` raise `CrawlStopped`."""
        self._stopped.set()

    def sleep(self, seconds: Seconds) -> None:
        if self._stopped.wait(seconds):
            raise CrawlStopped

    def _report_pause_once(self, now: float, paused_until: float) -> None:
        if now < paused_until and paused_until != self._reported_pause_end:
            self._reported_pause_end = paused_until
            length = timedelta(seconds=round(paused_until - now))
            self._report(f"Paused for {length}: {self._database.get_value('pause_cause')}")

    def acquire(self) -> None:
        """Block until a request may be sent. No slot is reserved ahead, so a pause also holds back waiting threads."""
        while not self._stopped.is_set():
            with self._database.transaction():
                now = time.time()
                paused_until = self._database.get_value("paused_until")
                self._report_pause_once(now, paused_until)
                last_request = self._database.get_value("last_request")
                # The last request is in the future if the clock was set back.
                next_slot = last_request + self._interval_seconds if last_request <= now else now
                allowed_at = max(paused_until, next_slot)
                if now >= allowed_at:
                    self._database.set_value("last_request", now)
                    return
            self.sleep(allowed_at - now)
        raise CrawlStopped

    def pause(self, cause: str, retry_after: Seconds = 0.0) -> None:
        """Pause all requests for at least `retry_after`. Each consecutive pause is twice as long as the one before.

        A call during a pause comes from a request that was already in flight, and does not count as a new pause.
        Raises `UserError` at the `MAX_CONSECUTIVE_PAUSES`th.
        """
        with self._database.transaction():
            now = time.time()
            paused_until = self._database.get_value("paused_until")
            pauses = self._database.get_value("pauses")
            length = min(retry_after, _MAX_RETRY_AFTER_SECONDS)
            if now >= paused_until:
                length = max(length, min(self.first_pause_seconds * 2**pauses, _MAX_PAUSE_SECONDS))
                pauses += 1
            self._database.set_value("paused_until", max(paused_until, now + length))
            self._database.set_value("pause_cause", cause)
            self._database.set_value("pauses", pauses % MAX_CONSECUTIVE_PAUSES)  # the next run counts from 0
        if pauses == MAX_CONSECUTIVE_PAUSES:
            raise UserError(
                f"The crawl stopped after {pauses} pauses in a row ({cause}): run it again in a day or two."
            )

    def count_refused_captions(self, cause: str | None) -> None:
        """Note why a video's captions were refused, or None if they were not. Several in a row pause all requests."""
        with self._database.transaction():
            self._videos_with_refused_captions = self._videos_with_refused_captions + 1 if cause else 0
            earlier_pauses = self._videos_with_refused_captions - _REFUSED_CAPTIONS_BEFORE_PAUSE
            if not cause or earlier_pauses < 0:
                return
            # The checks between these downloads succeed, and have reset the count.
            self._database.set_value("pauses", min(earlier_pauses, MAX_CONSECUTIVE_PAUSES - 1))
        self.pause(cause)

    def reset_backoff(self) -> None:
        """Note that YouTube answered normally. An answer that arrives during a pause is ignored."""
        with self._database.transaction():
            if time.time() >= self._database.get_value("paused_until"):
                self._database.set_value("pauses", 0)
