"""The settings of a crawl, the items in its queues, and their outcomes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple, get_args

from owsmith.language.codes import UNDETERMINED, to_iso639_3
from owsmith.schemas.errors import UserError
from owsmith.schemas.units import Seconds

CRAWL_VERSION = 2  # of the state database, which stores the values of `Outcome` and `SkipReason`
CRAWL_STATE_DIR = ".owsmith-crawl"  # hidden, so that a build skips the partial downloads in it
OTHER_LANGUAGES = "other"  # the key of `language_hours` for each language that is not named

WantedCaptions = Literal["uploaded", "automatic", "any"]


class Outcome(StrEnum):
    """The status of a video or a listing."""

    PENDING = "pending"
    CHOSEN = "chosen"  # its hours are reserved, and it is being downloaded
    DONE = "done"
    REFUSED = "refused"  # for a permanent reason
    RETRY = "retry"  # after a transient failure
    OVER_BUDGET = "over_budget"


class Source(StrEnum):
    """The kind of listing that gave a video."""

    SEED = "seed"  # the user named it, or its playlist or channel
    SEARCH = "search"
    FOLLOWED = "followed"  # the channel of a fetched video, or one of that channel's playlists


class SkipReason(StrEnum):
    """Why a video or a listing was not fetched. docs/crawling.md explains each."""

    # Permanent.
    UNLICENSED = "unlicensed"
    NO_CAPTIONS = "no_captions"
    NO_ORIGINAL_AUDIO = "no_original_audio"
    PRIVATE = "private"
    REMOVED = "removed"
    UNAVAILABLE = "unavailable"
    AGE_RESTRICTED = "age_restricted"
    BLOCKED_HERE = "blocked_here"
    TOO_LONG = "too_long"
    FILTERED = "filtered"
    TAKEN_DOWN = "taken_down"
    CHANNEL_GIVEN_UP = "channel_given_up"

    # Transient.
    RATE_LIMITED = "rate_limited"
    LIVE = "live"
    DAMAGED_ANSWER = "damaged_answer"
    FAILED = "failed"

    @property
    def outcome(self) -> Outcome:
        is_transient = self in (self.RATE_LIMITED, self.LIVE, self.DAMAGED_ANSWER, self.FAILED)
        return Outcome.RETRY if is_transient else Outcome.REFUSED


@dataclass(frozen=True)
class CrawlSettings:
    """The budgets and the rate limit of a crawl. A budget covers the whole folder, earlier runs included.

    Args:
        hours: The most audio that the folder may hold.
        language_hours: The most for each language, by language code. The key "other" sets the budget of each language
            that is not named, which is otherwise unlimited.
        channel_hours: The most for each channel.
        depth: How many times to follow a fetched video to its channel. The default is 1 for a search, and 0 for any
            other seed.
        search_results: The most videos to take from one search.
        requests_per_minute: The rate limit, for all workers together.
        pause_minutes: The first pause after YouTube rate-limits the crawl. Consecutive pauses double.
        workers: The number of videos or listings that are processed at a time.
        yt_dlp_options: Command-line options for yt-dlp, such as a proxy or cookies.
        captions: What a search looks for. "uploaded" finds videos with uploaded captions, "automatic" also those with
            only automatic ones, and "any" also those with none. Only "any" fetches a video without captions.

    Raises:
        UserError: A number is out of range, or a language code or a kind of captions is unknown.
    """

    hours: float = math.inf
    language_hours: Mapping[str, float] = field(default_factory=dict)
    channel_hours: float = math.inf
    depth: int | None = None
    search_results: int = 200
    requests_per_minute: float = 15.0
    pause_minutes: float = 15.0
    workers: int = 2
    yt_dlp_options: tuple[str, ...] = field(default=(), repr=False)  # they may hold a password
    captions: WantedCaptions = "uploaded"

    def __post_init__(self) -> None:
        for name in ("hours", "channel_hours", "search_results", "requests_per_minute", "pause_minutes", "workers"):
            if not getattr(self, name) > 0:
                raise UserError(f"--{name.replace('_', '-')} cannot be {getattr(self, name)}: give more than 0.")
        if self.depth is not None and self.depth < 0:
            raise UserError(f"--depth cannot be {self.depth}: give 0 or more.")
        if self.captions not in get_args(WantedCaptions):
            raise UserError(f"--captions cannot be {self.captions}: give uploaded, automatic or any.")
        budgets = {}
        for tag, hours in self.language_hours.items():
            language = tag if tag in (OTHER_LANGUAGES, UNDETERMINED) else to_iso639_3(tag)
            is_unknown_code = language == UNDETERMINED and tag != UNDETERMINED
            if is_unknown_code or not hours >= 0:
                raise UserError(f"--language-hours cannot be {tag}={hours}: give a code and hours, such as de=100.")
            budgets[language] = hours
        object.__setattr__(self, "language_hours", budgets)


class Video(NamedTuple):
    """A YouTube video. Until it is checked, it has only the fields that its listing gave."""

    id: str
    channel_id: str | None = None
    seconds: int | None = None
    language: str | None = None
    title: str | None = None


class Listing(NamedTuple):
    """A search, a channel or a playlist."""

    url: str
    depth: int  # how many more times a fetched video is followed to its channel from here


@dataclass(frozen=True)
class CrawlSummary:
    """The totals of a whole crawl, earlier runs included.

    Attributes:
        videos: The number of videos, by `(outcome, reason)`.
        seconds: The audio fetched, by language.
        failed_listings: Why a search, channel or playlist could not be read, by URL, for up to 20 of them.
        listings_left: The number of listings that have not been read yet.
        planned: The videos that a dry run would have fetched.
    """

    videos: dict[tuple[str, str], int]
    seconds: dict[str, Seconds]
    failed_listings: dict[str, str]
    listings_left: int
    planned: list[Video]
