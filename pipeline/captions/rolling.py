"""Unroll roll-up captions, in which each cue repeats the previous cue's last lines above its new text."""

import re
from dataclasses import replace
from itertools import pairwise

from owsmith.schemas.recording import Cue

_WORD_TIMING_TAG = re.compile(r"<\d[\d:.]*>|</?c(?:\.[\w.#]*)?>")
_MIN_REPEATING_FRACTION = 0.4  # of the cues, for a track to count as rolling; a song's chorus stays far below
_MAX_REPEATED_LINES = 4


def _visible_lines(cue: Cue) -> list[str]:
    """Return a cue's non-empty lines, without WebVTT's word timing tags."""
    lines = [" ".join(_WORD_TIMING_TAG.sub("", line).split()) for line in cue.text.split("\n")]
    return [line for line in lines if line]


def _count_repeated(previous_lines: list[str], lines: list[str]) -> int:
    """Return how many lines at the top of a cue were at the bottom of the previous cue."""
    for count in range(min(len(previous_lines), len(lines), _MAX_REPEATED_LINES), 0, -1):
        if previous_lines[-count:] == lines[:count]:
            return count
    return 0


def is_rolling(cues: list[Cue]) -> bool:
    """Tell whether a track scrolls: many cues repeat earlier lines, and at least one adds new text below them."""
    screens = [lines for lines in map(_visible_lines, cues) if lines]
    scrolls = False
    repeating_cues = 0
    for previous_lines, lines in pairwise(screens):
        repeated = _count_repeated(previous_lines, lines)
        if repeated:
            repeating_cues += 1
            scrolls = scrolls or repeated < len(lines)
    return scrolls and repeating_cues >= _MIN_REPEATING_FRACTION * (len(screens) - 1)


def unroll(cues: list[Cue]) -> list[Cue]:
    """Keep only the new lines of each cue, and drop the cues that have none."""
    unrolled = []
    previous_lines: list[str] = []
    for cue in cues:
        lines = _visible_lines(cue)
        # A blank top row means that the screen was cleared, so the same words below it were spoken again.
        screen_cleared = not cue.text.split("\n")[0].strip()
        new_lines = lines if screen_cleared else lines[_count_repeated(previous_lines, lines) :]
        if new_lines:
            unrolled.append(replace(cue, text="\n".join(new_lines)))
        previous_lines = lines
    return unrolled
