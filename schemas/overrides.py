"""Define a person's decisions on lines, recordings and channels, and find the one that is in force for each.

A decision names its line by time and words, not by number, so it still applies after the recording is measured again.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import accumulate

from owsmith.language.words import split_words
from owsmith.schemas.recording import Span
from owsmith.schemas.units import Seconds

MAX_CORRECTION_CHARACTERS = 1000  # more than is said in a window


class Action(StrEnum):
    """What a person decided."""

    KEEP = "keep"
    DROP = "drop"
    CORRECT = "correct"
    CLEAR = "clear"  # withdraws earlier decisions


@dataclass(frozen=True)
class Override:
    """One decision, which is a row of overrides.csv. docs/reviewing.md describes the columns.

    Raises:
        ValueError: If the fields do not make a decision.
    """

    action: Action
    recording_id: str = ""
    channel_id: str = ""  # counts only without a `recording_id`
    start: Seconds | None = None
    end: Seconds | None = None
    text: str = ""  # the line as the person saw it
    corrected_text: str = ""
    source: str = ""  # where the row came from
    note: str = ""

    def __post_init__(self) -> None:
        if not (self.recording_id or (self.channel_id and not self.is_of_line)):
            raise ValueError("it has no recording_id")
        if (self.start, self.end) != (None, None) and not 0 <= (self.start or 0) < (self.end or 0):
            raise ValueError("it needs a start and a later end")
        if self.action in (Action.KEEP, Action.CORRECT) and not self.is_of_line:
            raise ValueError(f"only a line can be given {self.action}, and it has neither times nor text")
        is_correction = split_words(self.corrected_text) and len(self.corrected_text) <= MAX_CORRECTION_CHARACTERS
        if self.action == Action.CORRECT and not is_correction:
            raise ValueError(f"its corrected_text needs words, and at most {MAX_CORRECTION_CHARACTERS} characters")

    @property
    def is_of_line(self) -> bool:
        return self.end is not None or bool(self.text)

    def overlaps(self, place: Span) -> bool:
        """Return whether the decision's span and another share at least half of the shorter one."""
        start, end = self.start or 0.0, self.end or 0.0
        shared = min(end, place.end) - max(start, place.start)
        return shared > 0 and 2 * shared >= min(end - start, place.end - place.start)

    def applies_to(self, text: str, place: Span, is_aligned: bool) -> bool:
        """Return whether the decision is on a line. `place` is the line's entry in `line_places`."""
        if self.end is not None and not self.overlaps(place):
            return False
        words, seen = (" ".join(split_words(each)) for each in (text, self.text))
        if self.end is None or not is_aligned:
            return words in (seen, " ".join(split_words(self.corrected_text)) or seen)
        # To keep a line is to vouch for its words, so that does not pass to words that the person never saw.
        return self.action != Action.KEEP or not seen or f" {words} " in f" {seen} "


def line_places(spans: Sequence[Span | None], duration: Seconds) -> list[Span]:
    """Return each span of a track's lines or, for a line that has none, the time between its aligned neighbours."""
    ends = accumulate(spans, lambda end, span: span.end if span else end, initial=0.0)
    starts = list(accumulate(reversed(spans), lambda start, span: span.start if span else start, initial=duration))
    return [span or Span(end, max(start, end)) for span, end, start in zip(spans, ends, starts[::-1], strict=False)]


class Overrides:
    """Decisions in the order in which they were made. Of those on one line, recording or channel, the last counts."""

    def __init__(self, rows: Iterable[Override] = ()) -> None:
        self.on_lines: dict[str, list[Override]] = defaultdict(list)  # by recording id
        self.dropped_recordings: set[str] = set()
        self.dropped_channels: set[str] = set()
        for row in rows:
            if row.is_of_line:
                self.on_lines[row.recording_id].append(row)
                continue
            dropped = self.dropped_recordings if row.recording_id else self.dropped_channels
            (dropped.add if row.action == Action.DROP else dropped.discard)(row.recording_id or row.channel_id)

    def __bool__(self) -> bool:
        return bool(self.on_lines or self.dropped_recordings or self.dropped_channels)

    def on_line(self, recording_id: str, text: str, place: Span, is_aligned: bool) -> Override | None:
        """Return the decision that is in force for a line, if any is."""
        rows = reversed(self.on_lines.get(recording_id, ()))
        last = next((row for row in rows if row.applies_to(text, place, is_aligned)), None)
        return last if last and last.action != Action.CLEAR else None
