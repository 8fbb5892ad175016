"""What a build reads: recordings and their caption tracks."""

from dataclasses import dataclass
from typing import NamedTuple

from owsmith.schemas.languages import UNDETERMINED
from owsmith.schemas.reasons import Reason
from owsmith.schemas.units import Seconds


class Span(NamedTuple):
    start: Seconds
    end: Seconds


class Fault(NamedTuple):
    reason: Reason
    detail: str


@dataclass(frozen=True)
class Cue:
    """One caption as its file gives it, markup and line breaks included."""

    text: str
    span: Span | None = None


@dataclass(frozen=True)
class Track:
    """A caption file, and what its name and the metadata claim of it."""

    path: str
    language: str = UNDETERMINED
    automatic: bool = False


@dataclass(frozen=True)
class Recording:
    """A media file with its captions and its credit. It holds no audio, so it may cross a shuffle."""

    id: str
    path: str
    name: str  # the path within the input; the corpus records this, and never where the input was
    stamp: str = ""  # changes when the media file does
    tracks: tuple[Track, ...] = ()
    duration: Seconds = 0.0  # as the container or the metadata states it
    expected_duration: Seconds = 0.0  # the longest exact claim: audio that ends well before it was cut short
    language: str = UNDETERMINED
    channel_id: str = ""
    license: str = "unspecified"
    author: str | None = None
    source_url: str | None = None
    has_metadata: bool = False
    fault: Fault | None = None
