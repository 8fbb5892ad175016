"""Hold a CTC model's output in a size that does not depend on its vocabulary, and decode it greedily.

A "column" is an index into the model's output layer. `Alphabet` maps columns to letter ids.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from owsmith.pipeline.align.alphabet import BLANK_ID

TOP_K = 16  # on nearly every frame, the other columns cost more than the lattice's cap on a letter
_CONFIDENCE_RADIUS_LETTERS = 60  # about five seconds of speech
_MAX_UNCERTAINTY = 0.15  # the model's character error rate is about twice its uncertainty


@dataclass(frozen=True)
class Emissions:
    """The top-k CTC outputs of each frame. Both arrays have the shape (frames, k), with the best output first."""

    columns: np.ndarray
    costs: np.ndarray  # how far each log-probability lies below the frame's best, in nats

    @classmethod
    def from_log_probabilities(cls, log_probabilities: np.ndarray, top_k: int = TOP_K) -> Self:
        """Keep the `top_k` best entries of each row of a (frames, vocabulary) array."""
        top_k = min(top_k, log_probabilities.shape[1])
        columns = np.argpartition(-log_probabilities, top_k - 1, axis=1)[:, :top_k]
        values = np.take_along_axis(log_probabilities, columns, 1)
        order = np.argsort(-values, axis=1, kind="stable")
        values = np.take_along_axis(values, order, 1)
        return cls(np.take_along_axis(columns, order, 1).astype(np.int32), values[:, :1] - values)

    @classmethod
    def all_blank(cls, num_frames: int, blank: int, top_k: int = TOP_K) -> Self:
        """Return emissions in which every frame has only the column `blank`."""
        return cls(np.full((num_frames, top_k), blank, np.int32), np.zeros((num_frames, top_k), np.float32))

    def frames(self, frames: slice) -> Emissions:
        """Return a view of some of the frames."""
        return Emissions(self.columns[frames], self.costs[frames])

    def set_frames(self, frames: slice, emissions: Emissions) -> None:
        """Overwrite some of the frames."""
        self.columns[frames], self.costs[frames] = emissions.columns, emissions.costs


@dataclass(frozen=True)
class GreedyHypothesis:
    """The greedy CTC hypothesis of a recording, with the frame at which each symbol was emitted."""

    columns: np.ndarray  # the emitted symbols, including spaces and punctuation
    column_frames: np.ndarray
    letter_of_column: np.ndarray

    @classmethod
    def from_emissions(cls, emissions: Emissions, blank: int, letter_of_column: np.ndarray) -> Self:
        """Take each frame's best column, collapse repeats and remove blanks."""
        best = emissions.columns[:, 0]
        frames = np.flatnonzero((best != blank) & (np.diff(best, prepend=blank) != 0))
        return cls(best[frames], frames, letter_of_column)

    @cached_property
    def letters(self) -> np.ndarray:
        """The hypothesis as letter ids, without spaces or punctuation."""
        letters = self.letter_of_column[self.columns]
        return letters[letters != BLANK_ID]

    @cached_property
    def letter_frames(self) -> np.ndarray:
        """The frame of each of `letters`."""
        return self.column_frames[self.letter_of_column[self.columns] != BLANK_ID]

    def letters_between(self, first: int, last: int) -> np.ndarray:
        """Return the ids of the letters emitted in frames `first` to `last` (exclusive)."""
        start, end = np.searchsorted(self.letter_frames, (first, last))
        return self.letters[start:end]

    def text_between(self, first: int, last: int, symbols: list[str]) -> str:
        """Return the text emitted in frames `first` to `last` (exclusive). `symbols` has the text of each column."""
        start, end = np.searchsorted(self.column_frames, (first, last))
        text = "".join(symbols[column] for column in self.columns[start:end])
        return " ".join(text.split())


def letter_uncertainty(emissions: Emissions, greedy: GreedyHypothesis) -> np.ndarray:
    """Return one minus the posterior of each letter of the greedy hypothesis."""
    return 1 - 1 / np.exp(-emissions.costs[greedy.letter_frames]).sum(1)


def confident_frames(emissions: Emissions, greedy: GreedyHypothesis) -> np.ndarray:
    """Return a mask of the frames around which the model is confident of its hypothesis.

    Each letter's uncertainty is averaged with its neighbours'. The mask is False where reverberation, noise or hurried
    speech leaves the model as unsure as it is in a language that it lacks.
    """
    num_frames, num_letters = len(emissions.columns), len(greedy.letter_frames)
    if not num_letters:
        return np.ones(num_frames, bool)
    cumulative = np.append(0, np.cumsum(letter_uncertainty(emissions, greedy)))
    positions = np.arange(num_letters)
    first = (positions - _CONFIDENCE_RADIUS_LETTERS).clip(0)
    last = (positions + _CONFIDENCE_RADIUS_LETTERS + 1).clip(max=num_letters)
    mean_uncertainty = (cumulative[last] - cumulative[first]) / (last - first)
    return np.interp(np.arange(num_frames), greedy.letter_frames, mean_uncertainty) <= _MAX_UNCERTAINTY
