"""Pull back the letters of a line's first or last word that the search found far away, in other speech.

In unclear audio the universal aligner misses letters, and a neighbour that has no text offers them more cheaply.
"""

import numpy as np

from owsmith.pipeline.align.lattice import LetterFrames

_MAX_STEP_FRAMES = 15  # 0.3 s, between two letters of one word
_MIN_OTHER_LETTERS = 2  # of the hypothesis within a longer step; a drawn-out sound has none


def _jumps(letters: LetterFrames, hypothesis_frames: np.ndarray) -> np.ndarray:
    """Return the index of each letter after which the line jumps over other speech."""
    since, until = letters.ends[:-1], letters.starts[1:]
    others = np.searchsorted(hypothesis_frames, until) - np.searchsorted(hypothesis_frames, since)
    return np.flatnonzero((until - since > _MAX_STEP_FRAMES) & (others >= _MIN_OTHER_LETTERS))


def without_stretched_words(
    letters: LetterFrames, word_lengths: list[int], hypothesis_frames: np.ndarray
) -> LetterFrames:
    """Return a line's alignment, with the outer letters of a first or last word that jumps moved next to the rest.

    `word_lengths` has the number of letters in each word, and `hypothesis_frames` the frame of each greedy letter.
    """
    lengths = [length for length in word_lengths if length]
    if len(lengths) < 2:
        return letters
    starts, ends, jumps = letters.starts.copy(), letters.ends.copy(), _jumps(letters, hypothesis_frames)
    if len(in_first := jumps[jumps < lengths[0] - 1]):
        count = in_first[-1] + 1
        starts[:count] = np.arange(starts[count] - count, starts[count])
        ends[:count] = starts[:count] + 1
    if len(in_last := jumps[jumps >= len(starts) - lengths[-1]]):
        first = in_last[0] + 1
        starts[first:] = ends[first - 1] + np.arange(len(starts) - first)
        ends[first:] = starts[first:] + 1
    return LetterFrames(starts, ends)
