"""Score a line by how far its forced path lies from the CTC model's best path.

Unlike the character error rate, this forgives a letter that the model ranked a close second. So it can judge a line
with a model that gets a third of the letters wrong, as the universal aligner does in a language that is new to it.
"""

from collections.abc import Sequence

import numpy as np

from owsmith.pipeline.align.alphabet import BLANK_ID
from owsmith.pipeline.align.emissions import Emissions
from owsmith.pipeline.align.lattice import LetterFrames
from owsmith.schemas.evidence import PathCost

_MAX_FRAME_COST = 12.0
_WINDOW_FRAMES = 20  # 0.4 s, about one word


def path_cost(
    emissions: Emissions,
    letter_of_column: np.ndarray,
    letter_ids: np.ndarray,
    word_lengths: Sequence[int],
    letters: LetterFrames,
    frames: range,
) -> PathCost:
    """Return the cost of an aligned line over `frames`, which hold its letters and any pause around them.

    A frame costs the log-probability of its best symbol, less that of the path's symbol. `word_lengths` has the number
    of letters in each word.
    """
    first, last = min(frames.start, letters.starts[0]), max(frames.stop, letters.ends[-1])
    columns, column_costs = emissions.columns[first:last], emissions.costs[first:last]
    path = np.full(len(columns), BLANK_ID)
    for letter_id, start, end in zip(letter_ids, letters.starts, letters.ends, strict=True):
        path[start - first : end - first] = letter_id
    is_on_path = letter_of_column[columns] == path[:, None]
    costs = np.where(is_on_path, column_costs, np.inf).min(axis=1).clip(max=_MAX_FRAME_COST).astype(float)
    worst = np.convolve(costs, np.ones(_WINDOW_FRAMES)).max()

    edges, letters_done = [first], 0  # where each gap and each word begins, in turn
    for length in word_lengths:
        edges += [letters.starts[letters_done], letters.ends[letters_done + length - 1]] if length else edges[-1:] * 2
        letters_done += length
    sums = np.diff(np.append(0, costs.cumsum())[np.array([*edges, first + len(costs)]) - first]).round(1).tolist()
    per_letter = round(float(costs.sum()) / len(letter_ids), 3)
    return PathCost(per_letter, round(float(worst), 3), tuple(sums[1::2]), tuple(sums[::2]), tuple(word_lengths))
