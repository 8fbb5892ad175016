"""Where in the text each frame may be: a band round anchors, which keeps the search linear in the length."""

from bisect import bisect_left

import numpy as np

from owsmith.pipeline.align.emissions import Greedy
from owsmith.pipeline.align.lattice import Band

_ANCHOR_LETTERS = 8
_MAX_OCCURRENCES = 4  # a run of letters that is commoner than this says little of where it is
_NEAR_MARGIN, _FAR_MARGIN = 300, 3000  # letters on each side, at an anchor and far from any
_MARGIN_PER_FRAME = 0.1
_LINGER_FRAMES = 250  # where the text jumps, the lines on either side of the jump need time to be finished and begun


def _runs(letters: np.ndarray) -> np.ndarray:
    """A hash of each run of `_ANCHOR_LETTERS` letters."""
    hashes = np.zeros(max(len(letters) - _ANCHOR_LETTERS + 1, 0), np.uint64)
    for offset in range(_ANCHOR_LETTERS):
        hashes = hashes * np.uint64(1_000_003) + letters[offset : offset + len(hashes)].astype(np.uint64)
    return hashes


def _matches(heard: np.ndarray, text: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Positions in the two at which a rare run agrees; for each heard position, the later text comes first."""
    heard_runs, text_runs = _runs(heard), _runs(text)
    order = np.argsort(text_runs, kind="stable")
    first, last = (np.searchsorted(text_runs[order], heard_runs, side) for side in ("left", "right"))
    counts = np.where(last - first <= _MAX_OCCURRENCES, last - first, 0)
    at_heard = np.repeat(np.arange(len(heard_runs)), counts)
    nth = np.arange(len(at_heard)) - np.repeat(np.cumsum(counts) - counts, counts)
    return at_heard, order[last[at_heard] - 1 - nth]


def _longest_rise(values: np.ndarray) -> list[int]:
    tails: list[int] = []
    ends: list[int] = []
    before = []
    for index, value in enumerate(values.tolist()):
        length = bisect_left(tails, value)
        before.append(ends[length - 1] if length else -1)
        tails[length : length + 1], ends[length : length + 1] = [value], [index]
    chain, index = [], ends[-1] if ends else -1
    while index >= 0:
        chain.append(index)
        index = before[index]
    return chain[::-1]


def find_anchors(greedy: Greedy, text: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Frames, and the positions in the text that are spoken at them, both rising."""
    at_heard, at_text = _matches(greedy.letters, text)
    chain = _longest_rise(at_text)
    at_heard, at_text = at_heard[chain], at_text[chain]
    distinct = np.diff(at_heard // (2 * _ANCHOR_LETTERS), prepend=-1) > 0
    at_heard, at_text = at_heard[distinct], at_text[distinct]
    # A chance match stands alone. A true one has neighbours, with about as much text between them as speech.
    speech, between = np.diff(at_heard), np.diff(at_text)
    agrees = (speech > _ANCHOR_LETTERS) & (speech < 2000) & (np.abs(speech - between) < 10 + 0.25 * speech)
    supported = np.zeros(len(at_heard), bool)
    for shift in range(3):
        supported[shift : shift + len(agrees[1:])] |= agrees[1:] & agrees[:-1]
    return greedy.frames[at_heard[supported]], at_text[supported]


def find_band(greedy: Greedy, lines: list[np.ndarray], frames: int, cue_frames: np.ndarray) -> Band:
    """`cue_frames` has the frame at which each line's caption starts, or NaN. Anchors overrule it."""
    starts = np.concatenate([[0], np.cumsum([len(line) for line in lines])])
    every_frame = np.arange(frames)
    anchor_frames, anchor_letters = find_anchors(greedy, np.concatenate(lines))

    # The pace at which the text should pass: by the captions' clock if there is one, else with the letters heard.
    # Times far past the end, such as broadcast time codes that start at ten hours, are no guide.
    timed = cue_frames < 2 * frames
    if timed.sum() > len(lines) / 2 and np.ptp(cue_frames[timed]) > frames / 4:
        cue_clock = np.maximum.accumulate(cue_frames[timed])
        shift = np.interp(anchor_letters, starts[:-1][timed], cue_clock) - anchor_frames
        shifted = every_frame + (np.interp(every_frame, anchor_frames, shift) if len(shift) else 0)
        centre = np.interp(shifted, cue_clock, starts[:-1][timed])
    else:
        heard = np.searchsorted(greedy.frames, every_frame)
        centre = np.interp(heard, [0, *heard[anchor_frames], heard[-1] + 1], [0, *anchor_letters, starts[-1]])

    margin = np.full(frames, float(_FAR_MARGIN))
    if len(anchor_frames):
        # Between two anchors the text lies between theirs, wherever the pace would put it.
        after = np.searchsorted(anchor_frames, every_frame)
        bounds = np.concatenate([[0], anchor_letters, starts[-1:]])
        centre = np.clip(centre, bounds[after], bounds[after + 1])
        times = np.concatenate([[-np.inf], anchor_frames, [np.inf]])
        distance = np.minimum(every_frame - times[after], times[after + 1] - every_frame)
        margin = np.minimum(margin, _NEAR_MARGIN + _MARGIN_PER_FRAME * distance)
    earlier, later = (centre[(every_frame + shift).clip(0, frames - 1)] for shift in (-_LINGER_FRAMES, _LINGER_FRAMES))
    low = np.searchsorted(starts, earlier - margin, side="right") - 1
    high = np.searchsorted(starts, later + margin)
    return Band(
        np.minimum.accumulate(low.clip(0, len(lines))[::-1])[::-1], np.maximum.accumulate(high.clip(0, len(lines)))
    )
