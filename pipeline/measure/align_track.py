"""Align a track's lines and score them. A line that could be kept only in part is split, and the track realigned."""

from dataclasses import replace
from itertools import pairwise

from owsmith.models.scoring.universal_aligner import UniversalCtc
from owsmith.models.vad.speech_regions import PAUSE_THRESHOLD, VadResult
from owsmith.pipeline.align.acoustic_model import compute_emissions
from owsmith.pipeline.align.aligner import TrackAlignment, align_track_lines, can_make_out
from owsmith.pipeline.ingest.concatenated_audio import ConcatenatedAudio
from owsmith.pipeline.measure.line_scores import LineScorer
from owsmith.pipeline.measure.models import Models
from owsmith.pipeline.text.split_lines import CaptionLine, split_after_word, split_line
from owsmith.schemas.evidence import Line, LineAlignment
from owsmith.schemas.recording import Span
from owsmith.schemas.spans import overlap_seconds
from owsmith.schemas.units import Seconds

# Splitting a line that is partly wrong. A subtitle of two rows has about 80 characters.
_SPLIT_ABOVE_CHARS = 100
_PIECE_CHARS = 70
_MAX_SPLIT_CHAR_ERROR = 0.5
# These two are a little inside what the default recipe drops.
_SPLIT_ABOVE_DISPUTE = 2.0
_SPLIT_ABOVE_MARGIN = 8.0

# Splitting a line that runs into uncaptioned speech.
_MIN_PAUSE_SECONDS: Seconds = 0.3
_ADJACENT_SECONDS: Seconds = 0.5


def _is_partly_wrong(line: Line) -> bool:
    """Return whether a long line is mostly right, but has words that Whisper disputes.

    The CTC model must follow the line well, since otherwise it cannot tell at which word a piece ends.
    """
    alignment, scores = line.alignment, line.whisper_scores
    if not (alignment and scores and len(line.text) > _SPLIT_ABOVE_CHARS):
        return False
    is_mostly_right = alignment.in_vocabulary and alignment.char_error <= _MAX_SPLIT_CHAR_ERROR
    is_disputed = scores.dispute > _SPLIT_ABOVE_DISPUTE and not alignment.is_near_exact
    return is_mostly_right and (is_disputed or scores.competing_margin > _SPLIT_ABOVE_MARGIN)


def _runs_into(alignment: LineAlignment, uncaptioned: list[Span]) -> bool:
    """Return whether the line has an edge that cannot be cut cleanly, with uncaptioned speech next to it."""
    start, end = alignment.span
    if not alignment.clean_start and overlap_seconds(Span(start - _ADJACENT_SECONDS, start), uncaptioned):
        return True
    return not alignment.clean_end and bool(overlap_seconds(Span(end, end + _ADJACENT_SECONDS), uncaptioned))


def _split_at_longest_pause(
    caption: CaptionLine, line: Line, vad: VadResult, uncaptioned: list[Span]
) -> list[CaptionLine]:
    """Split a line at its longest pause if it runs into a cough or uncaptioned speech. Otherwise return it whole.

    No window can end on such a line, so left whole it may cost all the lines before it.
    """
    alignment = line.alignment
    if not alignment or len(alignment.words) != len(caption.text.split()) or not _runs_into(alignment, uncaptioned):
        return [caption]
    gaps = [Span(before.end, after.start) for before, after in pairwise(alignment.words)]
    pause_seconds = [
        gap.end - gap.start - overlap_seconds(gap, vad.speech_regions(gap, PAUSE_THRESHOLD)) for gap in gaps
    ]
    if max(pause_seconds, default=0.0) < _MIN_PAUSE_SECONDS:
        return [caption]
    longest = pause_seconds.index(max(pause_seconds))
    pause_middle = sum(gaps[longest]) / 2
    start, end = alignment.span
    return split_after_word(caption, longest + 1, (pause_middle - start) / (end - start))


def _split_to_salvage(
    caption: CaptionLine, line: Line, vad: VadResult, uncaptioned: list[Span]
) -> list[CaptionLine]:
    """Return the pieces to realign in place of a caption line, or the line itself if splitting would not help."""
    as_aligned = replace(caption, text=line.text)
    if _is_partly_wrong(line):
        return split_line(as_aligned, _PIECE_CHARS)
    halves = _split_at_longest_pause(as_aligned, line, vad, uncaptioned)
    return halves if len(halves) > 1 else [caption]


def align_track(
    captions: list[CaptionLine], language: str, decoded: ConcatenatedAudio, vad: VadResult, models: Models
) -> tuple[list[CaptionLine], TrackAlignment]:
    """Return the caption lines after any splitting, and an alignment that has a scored `Line` for each of them."""
    ctc_model = models.aligner(language)
    emissions = compute_emissions(decoded.audio, vad, ctc_model, language)
    if not isinstance(ctc_model, UniversalCtc) and not can_make_out(emissions, ctc_model):
        ctc_model = models.universal_aligner(language)
        emissions = compute_emissions(decoded.audio, vad, ctc_model, language)
    scorer = LineScorer(decoded.audio, models)

    def align_and_score(caption_lines: list[CaptionLine]) -> TrackAlignment:
        unscored = align_track_lines(caption_lines, language, emissions, vad, ctc_model)
        return unscored._replace(lines=scorer.score_lines(list(decoded.trim_to_parts(unscored.lines))))

    alignment = align_and_score(captions)
    pieces = []
    for caption, line in zip(captions, alignment.lines, strict=True):
        pieces += _split_to_salvage(caption, line, vad, alignment.uncaptioned)
    if len(pieces) > len(captions):
        return pieces, align_and_score(pieces)
    return captions, alignment
