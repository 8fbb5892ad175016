"""Read a caption file of any supported format into cues, sorted by time."""

import math
import posixpath
import re
from dataclasses import dataclass, replace
from itertools import pairwise
from xml.etree.ElementTree import ParseError

import pysubs2

from owsmith.io import storage
from owsmith.io.text_files import decode_text
from owsmith.pipeline.captions.highlights import fold_repeats
from owsmith.pipeline.captions.rolling import is_rolling, unroll
from owsmith.pipeline.captions.timed_text import read_json3, read_xml
from owsmith.pipeline.captions.webvtt import has_timings, read_blocks
from owsmith.schemas.errors import BadRecording
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recording import Cue, Span

MAX_CAPTION_BYTES = 64 * 2**20  # a day of rolling automatic captions is about 15 MB
_MAX_NUL_FRACTION = 0.05  # of the characters; a file with more is binary

_XML_SUFFIXES = (".srv3", ".srv2", ".srv1", ".ttml", ".dfxp", ".xml")
CAPTION_SUFFIXES = (".json3", ".vtt", ".srt", ".sbv", ".ass", ".ssa", *_XML_SUFFIXES, ".txt")


@dataclass(frozen=True)
class Captions:
    """The contents of one caption file.

    Attributes:
        cues: The cues in time order, with their text as the file has it.
        automatic: Whether the file itself shows that a speech recogniser wrote it.
    """

    cues: list[Cue]
    automatic: bool


def _read_ass(content: str) -> list[Cue]:
    """Read the dialogue events of a SubStation Alpha file."""
    if "[events]" not in content.casefold():
        raise ValueError("it has no [Events] section")
    events = pysubs2.SSAFile.from_string(content, format_="ass")
    return [
        Cue(event.plaintext, Span(event.start / 1000, event.end / 1000), speaker=event.name.strip())
        for event in events
        if event.is_text
    ]


def _read_untimed(content: str) -> list[Cue]:
    """Make a cue without times of each line of plain text."""
    # A transcript copied from a player has a line with the time above each line of text.
    return [Cue(line) for line in content.split("\n") if not re.fullmatch(r"\s*\d+(:\d\d){1,2}\s*", line)]


def _parse(content: str, suffix: str) -> tuple[list[Cue], bool]:
    """Run the parser that suits a file. Returns the cues, and whether they carry a recogniser's confidences."""
    if content.count("\0") > _MAX_NUL_FRACTION * len(content):
        raise ValueError("it is not text")
    if not content.strip():
        return [], False
    if suffix == ".json3":
        return read_json3(content)
    if suffix in _XML_SUFFIXES:
        return read_xml(content)
    if suffix in (".ass", ".ssa"):
        return _read_ass(content), False
    if has_timings(content):
        return read_blocks(content), False
    if content.lstrip().startswith("WEBVTT") and "-->" not in content:
        return [], False
    if suffix in (".txt", ".lab"):
        return _read_untimed(content), False
    raise ValueError("no line holds a start and an end time")


def _valid_span(span: Span | None) -> Span | None:
    """Return the span with its end no earlier than its start, or None if either time is not finite."""
    if span and math.isfinite(span.start) and math.isfinite(span.end):
        return Span(span.start, max(span.start, span.end))
    return None


def _sort_and_deduplicate(cues: list[Cue]) -> list[Cue]:
    """Sort cues by start time and drop exact repeats. A cue without times stays after the one before it."""
    keyed = []
    start = 0.0
    for cue in cues:
        span = _valid_span(cue.span)
        if span:
            start = span.start
        keyed.append((start, replace(cue, span=span)))
    ordered = [cue for _, cue in sorted(keyed, key=lambda pair: pair[0])]
    # Styled tracks draw one line several times over, in layers.
    return ordered[:1] + [cue for previous, cue in pairwise(ordered) if cue != previous or not cue.span]


def _trim_overlaps(cues: list[Cue]) -> list[Cue]:
    """End each cue where the next starts. An automatic caption stays on screen long after it was spoken."""
    trimmed = list(cues)
    for index, (cue, following) in enumerate(pairwise(cues)):
        if cue.span and following.span:
            trimmed[index] = replace(cue, span=Span(cue.span.start, min(cue.span.end, following.span.start)))
    return trimmed


def normalise_cues(cues: list[Cue], automatic: bool, name: str, may_roll: bool = True) -> Captions:
    """Sort cues, drop repeated and empty ones, and trim the overlaps of automatic captions.

    With `may_roll`, roll-up captions are detected and unrolled, and then count as automatic; and a line
    that is shown once for each of its words becomes one cue. Raises `BadRecording`,
    with `name` in its message, if no text remains.
    """
    cues = _sort_and_deduplicate(cues)
    rolls = may_roll and is_rolling(cues)
    if rolls:
        cues = unroll(cues)
        automatic = True
    cues = [cue for cue in cues if cue.text.strip()]
    if may_roll and not rolls:  # once they are unrolled, what is left was said
        cues = fold_repeats(cues)
    if not cues:
        raise BadRecording(Reason.EMPTY_CAPTIONS, f"{name} holds no text")
    return Captions(_trim_overlaps(cues) if automatic else cues, automatic)


def parse_captions(content: str, name: str) -> Captions:
    """Parse the text of a caption file. The file's `name` gives the format, and appears in error messages."""
    content = re.sub(r"\r+\n|\r", "\n", content.replace("\ufeff", "")).rstrip("\0\x1a")
    try:
        cues, automatic = _parse(content, posixpath.splitext(name)[1].lower())
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError, ParseError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise BadRecording(Reason.MALFORMED_CAPTIONS, f"{name} cannot be read: {cause}") from error
    return normalise_cues(cues, automatic, name)


def read_captions(path: storage.StrPath) -> Captions:
    """Read a caption file: WebVTT, SRT, SBV, ASS, TTML, YouTube's json3 and srv1 to srv3, or untimed text.

    Args:
        path: The file's path or URL. Its suffix gives the format, and its text encoding is detected.

    Returns:
        The cues in time order, and whether they are automatic captions. Roll-up captions are unrolled.

    Raises:
        BadRecording: If the file is too large, malformed or without text. Its `reason` says which.
    """
    path = storage.absolute(path)
    name = posixpath.basename(path)
    with storage.open_to_read(path) as file:
        content = file.read(MAX_CAPTION_BYTES + 1)
    if len(content) > MAX_CAPTION_BYTES:
        raise BadRecording(Reason.TOO_LARGE, f"{name} is over the limit of {MAX_CAPTION_BYTES >> 20} MiB for captions")
    return parse_captions(decode_text(content), name)
