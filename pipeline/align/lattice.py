"""The skip-and-gap lattice: CTC Viterbi in which a line may be skipped and speech may go without text.

Each line has the states `gap, letter, blank, letter, ..., letter`, and one more gap ends the text. A gap is a blank
that also absorbs speech at a fixed cost a frame; a step from one gap to the next skips the line between them.
Only a band of lines is searched at each frame. The way back is found block by block, from saved scores, so the
memory for it is bounded whatever the length.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numba
import numpy as np

from owsmith.pipeline.align.alphabet import SILENT
from owsmith.pipeline.align.emissions import Emissions

_BLOCK_CELLS = 32_000_000
_SKIP = 3  # the other steps are stored as the number of states that they advance


class Costs(NamedTuple):
    """In nats, against each frame's best symbol."""

    floor: float  # the most that one frame of a letter can cost
    pause: float  # the most that one frame of blank inside a line can cost
    gap: float  # the most that one frame between lines can cost
    skip: float  # for each letter of a skipped line
    silence: float  # for each voiceless frame of blank inside a line, so that a line does not reach across a silence
    off_time: float  # for each frame that a line spends outside its own time, where that is given


class Band(NamedTuple):
    """At each frame, lines `low` up to but not including `high` may be spoken. Neither ever falls."""

    low: np.ndarray
    high: np.ndarray


class _Heard(NamedTuple):
    columns: np.ndarray
    costs: np.ndarray
    letter_of_column: np.ndarray
    voiceless: np.ndarray
    tariffs: np.ndarray  # which of the costs each frame has


class _Text(NamedTuple):
    states: np.ndarray  # each one's letter
    gaps: np.ndarray  # the state before each line, and the last
    times: np.ndarray


@dataclass(frozen=True)
class LetterFrames:
    """For each letter of a line, its first frame and the frame after its last."""

    starts: np.ndarray
    ends: np.ndarray


@numba.njit(nogil=True, cache=True)
def _forward(
    scores: np.ndarray,
    steps: np.ndarray,
    first: int,
    last: int,
    heard: _Heard,
    text: _Text,
    band: Band,
    choices: tuple[Costs, ...],
) -> None:
    """Advance the scores over some frames, and note each state's step into it."""
    columns, column_costs, letter_of_column, voiceless, tariffs = heard
    states, gaps, times = text
    low, high = band
    row = np.empty(max(letter_of_column.max(), states.max()) + 1)
    cell = 0
    for frame in range(first, last):
        costs = choices[tariffs[frame]]
        row[:] = costs.floor
        for k in range(columns.shape[1]):
            letter = letter_of_column[columns[frame, k]]
            row[letter] = min(row[letter], column_costs[frame, k])
        gap_cost, pause_cost = (
            min(row[SILENT], costs.gap),
            min(row[SILENT], costs.pause) + costs.silence * voiceless[frame],
        )
        bottom = gaps[low[frame]]
        base = cell - bottom
        # Downwards, so that each state still sees the last frame's scores below it.
        for line in range(high[frame], low[frame] - 1, -1):
            gap = gaps[line]
            if line < high[frame]:
                extra = 0.0 if times[line, 0] <= frame < times[line, 1] else costs.off_time
                for state in range(gaps[line + 1] - 1, gap, -1):
                    best, step, letter = scores[state], 0, states[state]
                    if scores[state - 1] < best:
                        best, step = scores[state - 1], 1
                    if letter == SILENT:
                        best += pause_cost + 0.1 * extra
                    else:
                        if state - 2 >= bottom and states[state - 2] != letter and scores[state - 2] < best:
                            best, step = scores[state - 2], 2
                        best += row[letter] + extra
                    scores[state], steps[base + state] = best, step
            arrives = gap > bottom and scores[gap - 1] < scores[gap]
            scores[gap], steps[base + gap] = scores[gap - arrives] + gap_cost, arrives
        for line in range(low[frame], high[frame]):
            skipped = scores[gaps[line]] + costs.skip * (gaps[line + 1] - gaps[line]) / 2
            if skipped < scores[gaps[line + 1]]:
                scores[gaps[line + 1]], steps[base + gaps[line + 1]] = skipped, _SKIP
        cell += gaps[high[frame]] - bottom + 1


@numba.njit(nogil=True, cache=True)
def _backward(
    path: np.ndarray, steps: np.ndarray, first: int, last: int, state: int, gaps: np.ndarray, band: Band
) -> int:
    """Follow the steps of some frames back from a state, and give the state before them."""
    cell = len(steps)
    low, high = band
    for frame in range(last - 1, first - 1, -1):
        bottom = gaps[low[frame]]
        cell -= gaps[high[frame]] - bottom + 1
        while steps[cell + state - bottom] == _SKIP:
            state = gaps[np.searchsorted(gaps, state) - 1]
        path[frame] = state
        state -= int(steps[cell + state - bottom])
    return state


def _best_path(heard: _Heard, text: _Text, band: Band, costs: tuple[Costs, ...]) -> np.ndarray:
    frames, (states, gaps, _) = len(heard.columns), text
    # Each frame also covers the lines that left the band just before it, so no path is stranded below.
    low, high = np.concatenate([[0], band.low[:-1]]).astype(np.int64), band.high.astype(np.int64)
    high[-1] = len(gaps) - 1
    cells = np.concatenate([[0], np.cumsum(gaps[high] - gaps[low] + 1)])
    edges = np.unique([*np.searchsorted(cells[:-1], np.arange(0, cells[-1], _BLOCK_CELLS)), frames])
    steps = np.empty(np.diff(cells[edges]).max(), np.uint8)
    scores = np.full(len(states), np.inf)
    scores[gaps[: high[0] + 1]] = costs[heard.tariffs[0]].skip * gaps[: high[0] + 1] / 2

    blocks = []
    for first, last in pairwise(edges):
        reach = slice(gaps[low[first]], gaps[high[last - 1]] + 1)
        blocks.append((first, last, reach, scores[reach].copy()))
        _forward(scores, steps, first, last, heard, text, Band(low, high), costs)
    state = len(states) - 1 - int(scores[-2] < scores[-1] and low[-1] < high[-1])
    path = np.empty(frames, np.int64)
    for first, last, reach, saved in reversed(blocks):
        if last < frames:  # the last block's steps are still there
            scores[reach] = saved
            _forward(scores, steps, first, last, heard, text, Band(low, high), costs)
        state = _backward(path, steps[: cells[last] - cells[first]], first, last, state, gaps, Band(low, high))
    return path


def align_lines(
    emissions: Emissions,
    letter_of_column: np.ndarray,
    lines: list[np.ndarray],
    costs: Sequence[Costs],
    band: Band | None = None,
    times: np.ndarray | None = None,
    voiceless: np.ndarray | None = None,
    tariffs: np.ndarray | None = None,
) -> list[LetterFrames | None]:
    """Place each line's letters, or give None for a line that is better skipped. No line may be empty.

    `times` holds, for each line, the first frame at which it is expected and the frame after the last.
    `voiceless` is true of each frame that has no voice in it, and `tariffs` says which of the `costs` it has.
    """
    frames = len(emissions.columns)
    if not frames or not lines:
        return [None] * len(lines)
    gaps = np.concatenate([[0], np.cumsum([2 * len(line) for line in lines])])
    states = np.full(gaps[-1] + 1, SILENT, np.int32)
    states[1::2] = np.concatenate(lines)
    band = band or Band(np.zeros(frames, np.int64), np.full(frames, len(lines)))
    times = np.tile([0.0, frames], (len(lines), 1)) if times is None else times
    voiceless = np.zeros(frames, bool) if voiceless is None else voiceless
    tariffs = np.zeros(frames, np.int8) if tariffs is None else tariffs.astype(np.int8)
    heard = _Heard(emissions.columns, emissions.costs, letter_of_column, voiceless, tariffs)
    path = _best_path(heard, _Text(states, gaps, times), band, tuple(Costs(*map(float, each)) for each in costs))
    placed: list[LetterFrames | None] = []
    for gap, next_gap in pairwise(gaps):
        letters = np.arange(gap + 1, next_gap, 2)
        starts, ends = np.searchsorted(path, letters), np.searchsorted(path, letters, side="right")
        placed.append(LetterFrames(starts, ends) if ends[0] > starts[0] else None)
    return placed
