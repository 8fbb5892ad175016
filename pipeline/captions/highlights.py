"""Fold the cues that show one line again and again, with a highlight that moves on or with one more word each time."""

import re
from dataclasses import replace
from itertools import pairwise

from owsmith.schemas.recording import Cue, Span
from owsmith.schemas.units import Seconds

_TAG = re.compile(r"</?[A-Za-z][^<>]{0,300}>|\{\\[^{}]{0,300}\}")
_MAX_GAP_SECONDS: Seconds = 1.0
_MAX_LETTERS_PER_SECOND = 30  # a cue with more is too brief to be said again
_MIN_GROWING_FRACTION = 0.5  # of a track's cues


def _visible(cue: Cue) -> str:
    return " ".join(_TAG.sub("", cue.text).split())


def _highlight_position(cue: Cue) -> int | None:
    """Return where a cue's last tag within its text stands, counted in visible characters, or None if it has none."""
    positions = [len(_TAG.sub("", cue.text[: tag.start()]).strip()) for tag in _TAG.finditer(cue.text)]
    is_all_styled_alike = set(positions) <= {0, len(_TAG.sub("", cue.text).strip())}
    return None if is_all_styled_alike else positions[-1]


def _follows(previous: Cue, cue: Cue) -> bool:
    return bool(previous.span and cue.span and cue.span.start - previous.span.end <= _MAX_GAP_SECONDS)


def _grows(previous: Cue, cue: Cue) -> bool:
    """Return whether a cue has the previous one's text and more, on the same row."""
    before, after = (_TAG.sub("", each.text).strip() for each in (previous, cue))
    return bool(before) and after != before and after.startswith(before) and after[len(before)] != "\n"


def _is_too_brief(cue: Cue) -> bool:
    return bool(cue.span and len(_visible(cue)) > _MAX_LETTERS_PER_SECOND * (cue.span.end - cue.span.start))


def fold_repeats(cues: list[Cue]) -> list[Cue]:
    """Return one cue for each run that shows the same line. A line that is said again stays a cue of its own."""
    is_growing = sum(_grows(*pair) for pair in pairwise(cues)) >= max(_MIN_GROWING_FRACTION * len(cues), 2)
    folded: list[Cue] = []
    last_position = None  # of the highlight in the run so far
    for previous, cue in pairwise([Cue(""), *cues]):
        is_same_line = _follows(previous, cue) and _visible(previous) == _visible(cue)
        position = _highlight_position(cue) if is_same_line or "<" in cue.text else None
        if position is not None and last_position is not None:
            is_shown_again = is_same_line and position >= last_position
        else:
            is_shown_again = is_same_line and (position is not None or last_position is not None or _is_too_brief(cue))
        if is_shown_again or (is_growing and _follows(previous, cue) and _grows(previous, cue)):
            assert folded[-1].span and cue.span
            folded[-1] = replace(cue, span=Span(folded[-1].span.start, max(folded[-1].span.end, cue.span.end)))
            last_position = last_position if position is None else position
        else:
            folded.append(cue)
            last_position = position
    return folded
