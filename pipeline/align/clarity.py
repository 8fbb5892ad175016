"""Where the acoustic model can make out the speech. It goes by the model's own doubt, so no caption can sway it."""

import numpy as np

from owsmith.pipeline.align.emissions import Emissions, Greedy

_NEIGHBOURS = 60  # letters on each side: about five seconds of speech
_MOST_DOUBT = 0.15  # the model's character error is about twice its doubt


def clear_frames(emissions: Emissions, greedy: Greedy) -> np.ndarray:
    """False where echo, noise or hurried speech leaves the model as deaf as it is to a language that it lacks."""
    frames, letters = np.arange(len(emissions.columns)), np.arange(len(greedy.frames))
    if not len(letters):
        return np.ones(len(frames), bool)
    sums = np.append(0, np.cumsum(1 - 1 / np.exp(-emissions.costs[greedy.frames]).sum(1)))
    first, last = (letters - _NEIGHBOURS).clip(0), (letters + _NEIGHBOURS + 1).clip(max=len(letters))
    return np.interp(frames, greedy.frames, (sums[last] - sums[first]) / (last - first)) <= _MOST_DOUBT
