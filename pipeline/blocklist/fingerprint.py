"""Recognise taken-down speech by its text, without storing the text.

A text fingerprint holds the hash of each shingle (five consecutive words), and the onset offsets of the shingle's
words. The offsets tell a copy of the audio from another speaker's reading of the same text.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from owsmith.language.words import split_words
from owsmith.pipeline.fingerprints.phrases import isin_sorted
from owsmith.pipeline.fingerprints.shingles import MIN_PASSAGE_WORDS, SHINGLE_WORDS, Shingler, same_word_timing
from owsmith.schemas.units import Seconds

OFFSETS_PER_SHINGLE = SHINGLE_WORDS - 1
# These two stand in place of a shingle's offsets.
_UNTIMED = -1  # no word of the recording has a time, so the shingle matches any reading
_UNALIGNED = -2  # other words have times, but the shingle was not found in the audio
_MAX_OFFSET_CENTISECONDS = 2**15 - 1
_MAX_OCCURRENCES_COMPARED = 256  # of one shingle
_MIN_MATCHING_FRACTION = 0.5  # of a passage's shingles, whose timing must match for it to be a copy
_MOSTLY_COPIED_FRACTION = 0.5  # of a recording's words; from here on, gaps at its two ends are filled too
_MAX_GAP_WORDS = 40  # a gap this short between copied passages is taken for the same audio under other captions


class TimedLine(NamedTuple):
    """A line's text, and each of its words with its start time if the line is aligned."""

    text: str
    words: Sequence[tuple[str, Seconds]] = ()
    may_differ_from_format_1_times: bool = False

    def without_times(self) -> TimedLine:
        """Return the line with the same words, which then match any reading of them."""
        return self._replace(words=[(word, math.nan) for word, _ in self.words])


class TextFingerprint(NamedTuple):
    """The shingles of some speech, one row each."""

    hashes: np.ndarray  # sorted, so that their order tells nothing of the text
    onset_offsets: np.ndarray  # from the start of the first word to that of each later one, in centiseconds


def merge_text_fingerprints(parts: Iterable[TextFingerprint]) -> TextFingerprint:
    """Return one fingerprint with the shingles of all the parts, sorted by hash."""
    empty = TextFingerprint(np.empty(0, np.uint64), np.empty((0, OFFSETS_PER_SHINGLE), np.int16))
    all_parts = [empty, *parts]
    hashes = np.concatenate([part.hashes for part in all_parts])
    offsets = np.concatenate([part.onset_offsets for part in all_parts])
    order = np.argsort(hashes, kind="stable")
    return TextFingerprint(hashes[order], offsets[order])


class _ShingledText:
    """The words of all of a recording's lines as one sequence. Shingle `i` starts at word `i`."""

    def __init__(self, lines: Sequence[TimedLine]) -> None:
        words: list[tuple[str, Seconds]] = []
        word_counts = []
        for line in lines:
            line_words = line.words or [(word, math.nan) for word in split_words(line.text)]
            words += line_words
            word_counts.append(len(line_words))
        self.line_of_word = np.repeat(np.arange(len(lines)), word_counts)
        self.onsets = np.array([onset for _, onset in words], float)
        self.shingler = Shingler([word for word, _ in words])
        self.hashes, self.shingle_ends = self.shingler.shingles(SHINGLE_WORDS)

    def onset_offsets(self) -> np.ndarray:
        """Return a row of offsets for each shingle, or of `_UNTIMED` or `_UNALIGNED` if a word in it has no time."""
        starts = np.arange(len(self.hashes))[:, None]
        centiseconds = 100 * (self.onsets[starts + np.arange(1, SHINGLE_WORDS)] - self.onsets[starts])
        placeholder = _UNTIMED if np.isnan(self.onsets).all() else _UNALIGNED
        is_timed = ~np.isnan(centiseconds).any(axis=1, keepdims=True)
        return np.where(is_timed, np.rint(centiseconds).clip(0, _MAX_OFFSET_CENTISECONDS), placeholder).astype(np.int16)


def fingerprint_text(lines: Sequence[TimedLine]) -> TextFingerprint:
    """Return the text fingerprint of a recording's lines."""
    text = _ShingledText(lines)
    return merge_text_fingerprints([TextFingerprint(text.hashes, text.onset_offsets())])


def _runs(mask: np.ndarray) -> Iterator[tuple[bool, range]]:
    """Yield the value and the indices of each run of equal values."""
    start = 0
    for value, run in groupby(mask.tolist()):
        end = start + len(list(run))
        yield value, range(start, end)
        start = end


def _timing_matches(blocked: TextFingerprint, shingle_hash: np.uint64, offsets: np.ndarray) -> bool:
    """Return whether a shingle is timed as one of its occurrences in `blocked` is, or lacks times to compare."""
    first = int(np.searchsorted(blocked.hashes, shingle_hash, "left"))
    end = int(np.searchsorted(blocked.hashes, shingle_hash, "right"))
    occurrences = blocked.onset_offsets[first : min(end, first + _MAX_OCCURRENCES_COMPARED)].astype(int)
    if offsets[0] < 0 or (occurrences[:, 0] == _UNTIMED).any():
        return True
    return bool(same_word_timing(occurrences[occurrences[:, 0] >= 0], tuple(offsets.tolist())).any())


def _copied_words(text: _ShingledText, is_shared: np.ndarray, blocked: TextFingerprint) -> np.ndarray:
    """Return a mask of the words in passages that have both the text and the timing of blocked speech."""
    offsets, cumulative_words = text.onset_offsets(), text.shingler.weights
    is_copied = np.zeros(len(text.line_of_word), bool)
    for run_is_shared, run in _runs(is_shared):
        if not run_is_shared:
            continue
        end = text.shingle_ends[run[-1]]
        is_whole_text = len(run) == len(is_shared)
        if cumulative_words[end] - cumulative_words[run.start] >= MIN_PASSAGE_WORDS or is_whole_text:
            matches = [_timing_matches(blocked, text.hashes[index], offsets[index]) for index in run]
            if np.mean(matches) >= _MIN_MATCHING_FRACTION:
                is_copied[run.start : end] = True
    return is_copied


def _fill_short_gaps(is_copied: np.ndarray) -> None:
    """Mark the short runs of other words between copied passages as copied too."""
    is_mostly_copied = is_copied.mean() >= _MOSTLY_COPIED_FRACTION
    for run_is_copied, run in list(_runs(is_copied)):
        is_interior = run.start > 0 and run.stop < len(is_copied)
        if not run_is_copied and len(run) <= _MAX_GAP_WORDS and (is_interior or is_mostly_copied):
            is_copied[run.start : run.stop] = True


def lines_with_matching_text(lines: Sequence[TimedLine], blocked: TextFingerprint) -> set[int]:
    """Return the indices of the lines that hold the fingerprinted speech. Another reading of it does not match."""
    text = _ShingledText(lines)
    if not len(blocked.hashes):
        return set()
    is_shared = isin_sorted(text.hashes, blocked.hashes)
    if not is_shared.any():
        return set()
    is_copied = _copied_words(text, is_shared, blocked)
    if not is_copied.any():
        return set()
    _fill_short_gaps(is_copied)
    return set(text.line_of_word[is_copied].tolist())
