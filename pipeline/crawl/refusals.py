"""Tell a video's own refusal from a fault of the whole crawl, and give up a followed channel that yields nothing.

When YouTube changes a page, every video seems to lack a licence or captions. So a refusal is *confirmed* only once a
later video passes the same check. One that is not confirmed is checked again.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from owsmith.pipeline.crawl.database import Database
from owsmith.schemas.crawl import CrawlSettings, SkipReason, Source, Video
from owsmith.schemas.errors import UserError

MAX_REFUSED_SEARCH_HITS = 20  # in a row and for one reason, though the search promised otherwise
MAX_CHANNEL_REFUSALS = 50  # in a row

# These refusals depend on who asks, from where and with which options, so a refresh always tries the videos again.
_REFRESHED_REASONS = (
    *(SkipReason.FILTERED, SkipReason.BLOCKED_HERE, SkipReason.AGE_RESTRICTED, SkipReason.UNAVAILABLE),
    *(SkipReason.NO_ORIGINAL_AUDIO, SkipReason.CHANNEL_GIVEN_UP),
)
# A changed page or a block could give these to every video.
_DOUBTED_REASONS = (SkipReason.UNLICENSED, SkipReason.NO_CAPTIONS, SkipReason.UNAVAILABLE)


class _Refusal(NamedTuple):
    position: int
    reason: SkipReason
    contradicts_search: bool


def _has_reason(*reasons: SkipReason) -> str:
    """Return an SQL condition on a row's reason."""
    quoted = ", ".join(f"'{reason}'" for reason in reasons)
    return f"reason IN ({quoted})"


class Refusals:
    """Keeps account of the videos that a run's checks refuse."""

    def __init__(self, database: Database, settings: CrawlSettings) -> None:
        self._execute = database.execute
        self._wanted_captions = settings.captions
        self._unconfirmed: list[_Refusal] = []

    def queue_again(self, refresh: bool) -> None:
        """Queue the refused videos that a new run should check again."""
        unconfirmed = f"{_has_reason(*_DOUBTED_REASONS)} AND NOT is_confirmed"
        conditions = [f"{unconfirmed} AND source = '{Source.SEARCH}'"]
        if refresh:
            conditions += [unconfirmed, _has_reason(*_REFRESHED_REASONS)]
            self._execute("DELETE FROM channels")
        if self._wanted_captions == "any":
            conditions.append(_has_reason(SkipReason.NO_CAPTIONS))
        self._execute(
            f"""UPDATE videos SET outcome = 'pending', reason = '', detail = '', is_confirmed = 0
            WHERE outcome = 'refused' AND ({" OR ".join(conditions)})"""
        )

    def add(self, video: Video, reason: SkipReason) -> None:
        """Note that a check refused a video, once the state has stored that."""
        ((position, source, attempts),) = self._execute(
            "SELECT position, source, attempts FROM videos WHERE id = ?", (video.id,)
        )
        # Only a first attempt counts here, or a true run of refusals would end each later run at the same place.
        if source == Source.FOLLOWED and video.channel_id and attempts == 1:
            self._execute(
                "INSERT INTO channels VALUES (?, 1) ON CONFLICT (id) DO UPDATE SET refusals = refusals + 1",
                (video.channel_id,),
            )
        if reason in _DOUBTED_REASONS:
            was_promised = reason != SkipReason.NO_CAPTIONS or self._wanted_captions == "uploaded"
            contradicts_search = source == Source.SEARCH and was_promised and attempts == 1
            self._unconfirmed.append(_Refusal(position, reason, contradicts_search))

    def _confirm_before(self, video: Video) -> None:
        ((position,),) = self._execute("SELECT position FROM videos WHERE id = ?", (video.id,))
        for refusal in self._unconfirmed:
            if refusal.position < position:
                self._execute("UPDATE videos SET is_confirmed = 1 WHERE position = ?", (refusal.position,))
        self._unconfirmed = [refusal for refusal in self._unconfirmed if refusal.position > position]

    def end_round(self, passed: Sequence[Video]) -> None:
        """Confirm the refusals before the videos that passed, and clear the counts of those videos' channels.

        Raises:
            UserError: If so many search results were refused that the fault must be the crawl's.
        """
        for video in passed:
            self._confirm_before(video)
            self._execute("DELETE FROM channels WHERE id = ?", (video.channel_id,))
        counts = Counter(refusal.reason for refusal in self._unconfirmed if refusal.contradicts_search)
        for reason, count in counts.items():
            if count >= MAX_REFUSED_SEARCH_HITS:
                self._withdraw(reason)
                raise UserError(
                    f"{count} search results in a row were refused as {reason}, so YouTube's pages may have changed: "
                    f"upgrade yt-dlp, and run the crawl again to check them again."
                )

    def _withdraw(self, reason: SkipReason) -> None:
        """Turn the unconfirmed refusals for a reason into failures that are retried."""
        for refusal in self._unconfirmed:
            if refusal.reason == reason:
                self._execute(
                    "UPDATE videos SET outcome = 'retry', reason = ? WHERE position = ?",
                    (SkipReason.DAMAGED_ANSWER, refusal.position),
                )

    def give_up_channels(self, due: Sequence[Video]) -> bool:
        """Refuse the rest of each due video's channel if it has had too many refusals. Return whether any was."""
        given_up = []
        for channel_id in {video.channel_id for video in due}:
            if self._execute(
                "SELECT 1 FROM channels WHERE id = ? AND refusals >= ?", (channel_id, MAX_CHANNEL_REFUSALS)
            ):
                given_up += self._execute(
                    """UPDATE videos SET outcome = 'refused', reason = ?
                    WHERE outcome = 'pending' AND source = ? AND channel_id = ? RETURNING 1""",
                    (SkipReason.CHANNEL_GIVEN_UP, Source.FOLLOWED, channel_id),
                )
        return bool(given_up)
