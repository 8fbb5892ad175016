"""Share channels out among train, dev and test. No channel is in two."""

from collections.abc import Iterable
from typing import NamedTuple

import xxhash

from owsmith.schemas.recipe import SplitSettings
from owsmith.schemas.units import Seconds

_CANDIDATES = 2000  # channels from each end of a language's hash order; hours are capped long before that
_MAX_SHARE = 0.25  # of a language's hours; a larger channel is needed for training


class Channel(NamedTuple):
    position: float  # from 0 to 1, by a hash of its id alone
    id: str
    seconds: Seconds


class Survey(NamedTuple):
    """A language's size, and its channels at the two ends of the hash order."""

    ends: list[Channel]
    seconds: Seconds


def channel_position(channel_id: str) -> float:
    return xxhash.xxh3_64_intdigest(channel_id.encode()) / 2**64


def merge_surveys(surveys: Iterable[Survey]) -> Survey:
    ends, total = [], 0.0
    for survey in surveys:
        ends += survey.ends
        total += survey.seconds
    ends.sort()
    del ends[_CANDIDATES:-_CANDIDATES]
    return Survey(ends, total)


def hold_out(survey: Survey, settings: SplitSettings) -> dict[str, str]:
    """The dev and test channels of one language.

    Dev is the bottom of the hash range and test the top, so a channel stays put as the corpus grows. A corpus too
    small to have a channel there lends the nearest one, and a large one stops at `max_hours`.
    """
    (ordered, total), chosen = survey, dict[str, str]()
    for split, share, edge in (("dev", settings.dev, 0.0), ("test", settings.test, 1.0)):
        room, taken = min(settings.max_hours * 3600, max(_MAX_SHARE, 2 * share) * total), False
        for channel in sorted(ordered, key=lambda each: abs(each.position - edge)) if share else ():
            if taken and abs(channel.position - edge) >= share:
                break
            if channel.id not in chosen and channel.seconds <= room:
                chosen[channel.id], room, taken = split, room - channel.seconds, True
    return chosen
