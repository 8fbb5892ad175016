"""Choose where to cut aligned lines: at a pause, so that a window can end there, or around a wrong part."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from owsmith.models.vad.speech_regions import PAUSE_THRESHOLD, VadResult
from owsmith.pipeline.measure.line_features import TrackNorms, typed_log_ratio
from owsmith.pipeline.text.split_lines import CaptionLine, split_at_offsets, split_line, split_sentences
from owsmith.pipeline.text.written_words import written_words
from owsmith.schemas.evidence import Line, LineAlignment
from owsmith.schemas.recording import Span
from owsmith.schemas.spans import overlap_seconds
from owsmith.schemas.thresholds import MIN_TRUSTED_FRACTION
from owsmith.schemas.units import WINDOW_SECONDS, Seconds

# Cutting at a pause.
_MIN_PAUSE_SECONDS: Seconds = 0.2
_MAX_GAP_IN_SPEECH_SECONDS: Seconds = 0.3  # between two words' letters; a longer gap is a pause whatever the VAD says
_MIN_PIECE_SECONDS: Seconds = 0.4

# Cutting a line that is partly wrong. A subtitle of two rows has about 80 characters.
_SPLIT_ABOVE_CHARS = 100
_MIN_PARTLY_WRONG_COST, _MAX_PARTLY_WRONG_COST = 2.0, 4.0  # per letter
_PIECE_CHARS = 70
_MIN_SENTENCE_CHARS = 25  # a shorter piece could pass by chance
# These are a little inside what the default recipe drops.
_SPLIT_ABOVE_DISPUTE = 2.0
_SPLIT_ABOVE_MARGIN = 8.0
_SPLIT_ABOVE_PATH_COST = 38.0
_SPLIT_MACHINE_MADE_ABOVE_PATH_COST = 25.0


def _pause_seconds(gap: Span, vad: VadResult) -> Seconds:
    """Return the length of the pause in the gap between two words' letters."""
    seconds = gap.end - gap.start
    return max(
        seconds - overlap_seconds(gap, vad.speech_regions(gap, PAUSE_THRESHOLD)), seconds - _MAX_GAP_IN_SPEECH_SECONDS
    )


class _Pause(NamedTuple):
    """A pause inside a line, at which the line could be cut."""

    seconds: Seconds
    offset: int  # in the label, of the word after it
    time: Seconds  # of its middle


def _pauses(line: Line, vad: VadResult) -> list[_Pause]:
    """Return the pauses between a line's words, except those too near its ends."""
    assert line.alignment
    words = written_words(line.text, line.language, line.alignment.words)
    pauses = [
        _Pause(_pause_seconds(Span(before.end, after.start), vad), after.offset, (before.end + after.start) / 2)
        for before, after in pairwise(words)
        if min(before.end - words[0].start, words[-1].end - after.start) >= _MIN_PIECE_SECONDS
    ]
    return [pause for pause in pauses if pause.seconds >= _MIN_PAUSE_SECONDS]


def _split_at(pauses: Sequence[_Pause], caption: CaptionLine, line: Line) -> list[CaptionLine]:
    """Split a line at some of its pauses, or return it whole if there are none."""
    if not (pauses and line.alignment):
        return [caption]
    start, end = line.alignment.span
    cuts = [(pause.offset, (pause.time - start) / (end - start)) for pause in pauses]
    return split_at_offsets(replace(caption, text=line.text), cuts)


def _has_no_place_to_end(alignment: LineAlignment, speech: Sequence[Span]) -> bool:
    """Return whether a line is too long for a window, or runs into other speech. `speech` is that of all the lines."""
    if alignment.span.end - alignment.span.start > WINDOW_SECONDS:
        return True
    # At an unclean edge the universal aligner is in doubt of the line itself, and a named one only of its neighbour.
    if not (alignment.is_universal or (alignment.clean_start and alignment.clean_end)):
        return True
    first, last = alignment.words[0].start, alignment.words[-1].end
    margins = Span(first - _MIN_PAUSE_SECONDS, first), Span(last, last + _MIN_PAUSE_SECONDS)
    return any(overlap_seconds(margin, speech) for margin in margins)


def cut_at_pauses(captions: list[CaptionLine], lines: list[Line], vad: VadResult) -> Iterator[CaptionLine]:
    """Yield the lines, with each that gives a window no good place to end split at its longest pause.

    Subtitles break where they are full, which is often in the middle of a phrase.
    """
    alignments = [line.alignment for line in lines if line.alignment]
    speech = [Span(alignment.words[0].start, alignment.words[-1].end) for alignment in alignments]
    for caption, line in zip(captions, lines, strict=True):
        if line.alignment and _has_no_place_to_end(line.alignment, speech):
            yield from _split_at(sorted(_pauses(line, vad))[-1:], caption, line)
        else:
            yield caption


def _is_mostly_right(line: Line) -> bool:
    return bool(line.alignment and line.alignment.is_mostly_right)


def _is_disputed(line: Line) -> bool:
    """Return whether a line has words that are likely to get it dropped."""
    alignment, scores = line.alignment, line.whisper_scores
    if not alignment:
        return True
    if alignment.is_universal and alignment.path_cost:
        return alignment.path_cost.worst > _SPLIT_ABOVE_PATH_COST
    if not scores:
        return False
    is_surprising = scores.dispute > _SPLIT_ABOVE_DISPUTE and not alignment.is_near_exact
    return is_surprising or scores.competing_margin > _SPLIT_ABOVE_MARGIN


def _can_be_cut_in_sentence(line: Line) -> bool:
    """Return whether the CTC model follows enough of a disputed line to tell where a piece ends.

    The universal aligner disputes the odd right word too, so for it a good part of the line must be wrong.
    """
    if line.alignment and line.alignment.is_universal and line.alignment.path_cost:
        return _MIN_PARTLY_WRONG_COST <= line.alignment.path_cost.per_letter <= _MAX_PARTLY_WRONG_COST
    return _is_mostly_right(line)


def cut_partly_wrong(
    captions: list[CaptionLine], lines: list[Line], has_second_aligner: bool = False
) -> Iterator[CaptionLine]:
    """Yield the lines, with each disputed one split into its sentences or, if it is long, into pieces.

    Where a second aligner will check the pieces, a cut is safer, so any line that is likely to be wrong is split.
    """
    norms = TrackNorms.of(lines)
    is_track_trusted = sum(map(_is_mostly_right, lines)) >= MIN_TRUSTED_FRACTION * len(lines)
    for caption, line in zip(captions, lines, strict=True):
        pieces, as_aligned = [], replace(caption, text=line.text)
        is_likely_wrong = False
        if has_second_aligner and line.alignment and line.alignment.is_mostly_right:
            is_likely_wrong = typed_log_ratio(line.alignment, line.whisper_scores, norms) > 0
        if is_track_trusted and (is_likely_wrong or _is_disputed(line)):
            pieces = split_sentences(as_aligned, _MIN_SENTENCE_CHARS)
            if len(line.text) > _SPLIT_ABOVE_CHARS and (is_likely_wrong or _can_be_cut_in_sentence(line)):
                pieces = split_line(as_aligned, _PIECE_CHARS)
        yield from pieces if len(pieces) > 1 else [caption]


def cut_around_disputed_words(captions: list[CaptionLine], lines: list[Line], vad: VadResult) -> Iterator[CaptionLine]:
    """Yield a machine-made track's lines, with each that the aligner disputes split at all its pauses.

    A long line is also split into its sentences, so that one wrong word does not cost them all.
    """
    for caption, line in zip(captions, lines, strict=True):
        cost = line.alignment and line.alignment.path_cost
        is_disputed = cost and cost.worst > _SPLIT_MACHINE_MADE_ABOVE_PATH_COST
        for piece in _split_at(_pauses(line, vad) if is_disputed else [], caption, line):
            yield from split_sentences(piece, _MIN_SENTENCE_CHARS) if len(piece.text) > _SPLIT_ABOVE_CHARS else [piece]
