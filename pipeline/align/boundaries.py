"""Find where each aligned line's speech begins and ends, and the speech between lines that has no caption.

Viterbi gives the time from a line's first letter to its last. This module shares out each gap between two such
spans: some goes to the line on either side, and any other speech in it is uncaptioned.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from owsmith.models.vad.speech_regions import PAUSE_THRESHOLD, VadResult
from owsmith.pipeline.align.gap_levels import between_adjoining_sounds, is_background
from owsmith.schemas.recording import Span
from owsmith.schemas.units import Seconds

# A CTC spike falls inside a sound, so a word begins before its first letter and ends after its last.
_START_PADDING_SECONDS = 0.2
_END_PADDING_SECONDS = 0.25
# Speech may reach this far outside a line's letters, or outside its cue, and still belong to the line.
_LETTER_SLACK_SECONDS = 0.6
_CUE_SLACK_SECONDS = 0.3
_SAME_WORD_SECONDS = 0.12  # letters that are closer than this belong to one word
_MIN_PAUSE_SECONDS = 0.15  # a shorter pause is too short to cut in
_MIN_SPEECH_SECONDS = 0.25  # less is a click or a breath
_CERTAIN_SPEECH_SECONDS = 0.8  # this much is speech even if the model emitted no letter in it
# An aligner with a high error rate also writes stray letters beside a line.
_MAX_LETTER_STEP_SECONDS = 0.25  # between two letters of one stretch of speech
_STRAY_SECONDS = 0.45
_SOUND_MARGIN_SECONDS = 0.1


class LineBoundaries(NamedTuple):
    """A line's span in the audio, and whether each end can be cut without cutting through speech."""

    span: Span
    clean_start: bool
    clean_end: bool


class _GapSplit(NamedTuple):
    """How the gap between two lines is shared out."""

    previous_end: Seconds
    next_start: Seconds
    uncaptioned: Span | None = None  # speech that belongs to neither line
    clean_end: bool = True  # of the previous line
    clean_start: bool = True  # of the next line


def _utterances(vad: VadResult, span: Span) -> list[Span]:
    """Return the speech regions in a span, merged across pauses that are too short to cut in."""
    utterances: list[Span] = []
    for region in vad.speech_regions(span, PAUSE_THRESHOLD):
        if utterances and region.start - utterances[-1].end < _MIN_PAUSE_SECONDS:
            utterances[-1] = Span(utterances[-1].start, region.end)
        else:
            utterances.append(region)
    return utterances


def _split_gap_by_letters(gap: Span, letter_times: list[Seconds], vad: VadResult) -> _GapSplit:
    """Split a gap in which the model is confident, so that the letters it emitted there mark the uncaptioned speech."""
    previous_end, next_start = gap
    speech_times = list(letter_times)
    if speech_times and speech_times[0] - previous_end < _SAME_WORD_SECONDS:
        is_alone = len(speech_times) == 1 or speech_times[1] - speech_times[0] > 2 * _SAME_WORD_SECONDS
        if is_alone:  # a word ending that the caption spells differently
            previous_end = speech_times.pop(0)
    middle = Span(previous_end + _LETTER_SLACK_SECONDS, next_start - _LETTER_SLACK_SECONDS)
    if vad.speech_seconds(middle) >= _CERTAIN_SPEECH_SECONDS:
        regions = vad.speech_regions(middle)
        speech_times += [regions[0].start, regions[-1].end]
    if speech_times:
        speech = Span(min(speech_times), max(speech_times))
        if not is_background(speech, gap, vad):
            return _GapSplit(previous_end, next_start, speech)
    return _GapSplit(previous_end, next_start)


def _with_adjoining_sounds(gap: Span, vad: VadResult) -> Span:
    """Narrow a gap that has no letters, so that the speech on each side takes the sounds just beside it."""
    sounds_end, sounds_start = between_adjoining_sounds(gap, vad, _MIN_PAUSE_SECONDS)
    # The padding that follows is meant to reach from a letter past the end of its sound, so most of it is taken off.
    return Span(
        max(sounds_end - _END_PADDING_SECONDS + _SOUND_MARGIN_SECONDS, gap.start),
        min(sounds_start + _START_PADDING_SECONDS - _SOUND_MARGIN_SECONDS, gap.end),
    )


def _without_stray_letters(gap: Span, letter_times: list[Seconds]) -> list[Seconds]:
    """Return a gap's letters without those that make no word: one alone, or two that are beside a line."""
    kept = []
    for group in np.split(letter_times, np.flatnonzero(np.diff(letter_times) > _MAX_LETTER_STEP_SECONDS) + 1):
        if len(group) > 2 or (len(group) == 2 and min(group[-1] - gap.start, gap.end - group[0]) > _STRAY_SECONDS):
            kept += group.tolist()
    return kept


def _split_gap_by_uncertain_letters(
    gap: Span, letter_times: list[Seconds], vad: VadResult, latest_end: Seconds, earliest_start: Seconds
) -> _GapSplit:
    """Split a gap for a model that writes letters wherever there is speech, but not for every sound nor only there.

    Speech that runs on from a line to a pause within its reach may well be the line's own, so that edge is not clean.
    """
    split = _split_gap_by_letters(gap, _without_stray_letters(gap, letter_times), vad)
    if not split.uncaptioned:
        return _GapSplit(*_with_adjoining_sounds(Span(split.previous_end, split.next_start), vad))
    before = _with_adjoining_sounds(Span(split.previous_end, split.uncaptioned.start), vad)
    after = _with_adjoining_sounds(Span(split.uncaptioned.end, split.next_start), vad)
    speech = Span(before.end, after.start)
    utterances = _utterances(vad, split.uncaptioned) or [split.uncaptioned]
    return _GapSplit(
        before.start,
        after.end,
        speech,
        clean_end=utterances[0].end > latest_end or _has_pause(before, vad),
        clean_start=utterances[-1].start < earliest_start or _has_pause(after, vad),
    )


def _has_pause(gap: Span, vad: VadResult) -> bool:
    return gap.end - gap.start - vad.speech_seconds(gap) >= _MIN_PAUSE_SECONDS


def _split_gap_by_vad(
    gap: Span, letter_times: list[Seconds], vad: VadResult, latest_end: Seconds, earliest_start: Seconds
) -> _GapSplit:
    """Split a gap in which the model is uncertain and misses whole words: each line takes the utterances in its reach.

    The previous line may extend to `latest_end`, and the next line back to `earliest_start`. At either end of the
    recording, where there is no such line, its limit is infinite.
    """
    previous_end, next_start = gap
    has_previous, has_next = math.isfinite(latest_end), math.isfinite(earliest_start)
    unclaimed = _utterances(vad, gap)

    def touches_previous(utterance: Span) -> bool:
        return has_previous and utterance.start - gap.start < _MIN_PAUSE_SECONDS

    def touches_next(utterance: Span) -> bool:
        return has_next and gap.end - utterance.end < _MIN_PAUSE_SECONDS

    while unclaimed and unclaimed[0].end <= latest_end and not touches_next(unclaimed[0]):
        suits_next_better = unclaimed[0].start - earliest_start > latest_end - unclaimed[0].end
        if suits_next_better and not touches_previous(unclaimed[0]):
            break
        previous_end = unclaimed.pop(0).end
    while unclaimed and unclaimed[-1].start >= earliest_start and not touches_previous(unclaimed[-1]):
        next_start = unclaimed.pop().start
    if not unclaimed:
        is_clean = next_start - previous_end >= _MIN_PAUSE_SECONDS or not (has_previous and has_next)
        return _GapSplit(previous_end, next_start, None, is_clean, is_clean)

    joins_previous, joins_next = touches_previous(unclaimed[0]), touches_next(unclaimed[-1])
    rest = Span(
        latest_end if joins_previous else unclaimed[0].start, earliest_start if joins_next else unclaimed[-1].end
    )
    speech_seconds = vad.speech_seconds(rest)
    has_letters = any(rest.start <= time <= rest.end for time in letter_times)
    if speech_seconds >= _CERTAIN_SPEECH_SECONDS or (speech_seconds >= _MIN_SPEECH_SECONDS and has_letters):
        return _GapSplit(
            rest.start if joins_previous else previous_end,
            rest.end if joins_next else next_start,
            uncaptioned=rest,
            clean_end=not joins_previous,
            clean_start=not joins_next,
        )
    if joins_previous and joins_next and len(unclaimed) == 1:  # one line runs into the other without a pause
        cut = vad.quietest_time(gap)
        return _GapSplit(cut, cut, clean_end=False, clean_start=False)
    return _GapSplit(
        unclaimed[0].end if joins_previous else previous_end, unclaimed[-1].start if joins_next else next_start
    )


def _padding_limit(pause_start: Seconds, pause_end: Seconds) -> Seconds:
    """Return the time that divides a pause in the ratio of the two paddings. Neither padding may cross it."""
    return pause_start + (pause_end - pause_start) * _END_PADDING_SECONDS / (
        _END_PADDING_SECONDS + _START_PADDING_SECONDS
    )


def _pad(split: _GapSplit, has_previous: bool, has_next: bool) -> _GapSplit:
    """Extend the lines on both sides of a gap, and any uncaptioned speech in it, into the pauses beside them."""
    if split.uncaptioned:
        speech_after_previous, speech_before_next = split.uncaptioned
    else:
        # At either end of the recording, a notional pause of one second leaves room for the full padding.
        speech_after_previous = split.next_start if has_next else split.previous_end + 1
        speech_before_next = split.previous_end if has_previous else split.next_start - 1
    end = min(split.previous_end + _END_PADDING_SECONDS, _padding_limit(split.previous_end, speech_after_previous))
    start = max(split.next_start - _START_PADDING_SECONDS, _padding_limit(speech_before_next, split.next_start))
    uncaptioned = split.uncaptioned
    if uncaptioned:
        uncaptioned = Span(
            max(uncaptioned.start - _START_PADDING_SECONDS, end), min(uncaptioned.end + _END_PADDING_SECONDS, start)
        )
    return split._replace(previous_end=end, next_start=start, uncaptioned=uncaptioned)


def without_other_speech(
    span: Span, letter_span: Span, letter_times: np.ndarray, vad: VadResult
) -> tuple[Span, list[Span]]:
    """Narrow a line's span where a confident model hears speech beyond its letters. Return that speech too."""
    letter_times = letter_times[vad.max_probability_near(letter_times) >= PAUSE_THRESHOLD]

    def split(gap: Span, is_after: bool) -> _GapSplit:
        times = letter_times[slice(*np.searchsorted(letter_times, gap))].tolist()
        return _pad(_split_gap_by_letters(gap, times, vad), has_previous=is_after, has_next=not is_after)

    before, after = split(Span(span.start, letter_span.start), False), split(Span(letter_span.end, span.end), True)
    narrowed = Span(
        before.next_start if before.uncaptioned else span.start, after.previous_end if after.uncaptioned else span.end
    )
    return narrowed, list(filter(None, (before.uncaptioned, after.uncaptioned)))


def _max_extent(letter_span: Span, cue: Span | None) -> Span:
    """Return the widest span that a line's speech may cover."""
    start, end = letter_span.start - _LETTER_SLACK_SECONDS, letter_span.end + _LETTER_SLACK_SECONDS
    if cue:
        return Span(min(start, cue.start - _CUE_SLACK_SECONDS), max(end, cue.end + _CUE_SLACK_SECONDS))
    return Span(start, end)


def find_boundaries(
    letter_spans: list[Span],
    cues: list[Span | None],
    letter_times: np.ndarray,
    vad: VadResult,
    duration: Seconds,
    is_confident: Callable[[Span], bool],
    has_high_error_rate: bool = False,
) -> tuple[list[LineBoundaries], list[Span]]:
    """Return the boundaries of each aligned line, and the spans of uncaptioned speech.

    Args:
        letter_spans: The time from each line's first letter to its last, in order.
        cues: Each line's cue, corrected to the audio where its offset is known.
        letter_times: The time of each letter of the greedy hypothesis.
        vad: The recording's VAD output.
        duration: The recording's length.
        is_confident: Tells whether the CTC model's output can be trusted in a span.
        has_high_error_rate: Whether the model gets many letters wrong even so, as the universal aligner does.
    """
    letter_times = letter_times[vad.max_probability_near(letter_times) >= PAUSE_THRESHOLD]
    extents = [_max_extent(span, cue) for span, cue in zip(letter_spans, cues, strict=True)]
    splits = []
    for index, (before, after) in enumerate(pairwise([Span(0.0, 0.0), *letter_spans, Span(duration, duration)])):
        has_previous, has_next = index > 0, index < len(letter_spans)
        gap = Span(before.end, after.start)
        first, last = np.searchsorted(letter_times, gap)
        gap_letter_times = letter_times[first:last].tolist()
        latest_end = extents[index - 1].end if has_previous else -math.inf
        earliest_start = extents[index].start if has_next else math.inf
        if has_high_error_rate:
            split = _split_gap_by_uncertain_letters(gap, gap_letter_times, vad, latest_end, earliest_start)
        elif is_confident(gap):
            split = _split_gap_by_letters(gap, gap_letter_times, vad)
        else:
            split = _split_gap_by_vad(gap, gap_letter_times, vad, latest_end, earliest_start)
        splits.append(_pad(split, has_previous, has_next))

    boundaries = []
    for gap_before, gap_after in pairwise(splits):
        span = Span(max(gap_before.next_start, 0.0), min(gap_after.previous_end, duration))
        boundaries.append(LineBoundaries(span, gap_before.clean_start, gap_after.clean_end))
    return boundaries, [split.uncaptioned for split in splits if split.uncaptioned]
