"""Run the VAD over a recording, and find its speech regions, its pauses and the best places to cut it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from owsmith.models.audio_source import AudioSource
from owsmith.models.vad.silero import CONTEXT_SAMPLES, FRAME_SAMPLES, SileroVad
from owsmith.schemas.recording import Span
from owsmith.schemas.units import SAMPLE_RATE, Seconds

VAD_FRAME_SECONDS: Seconds = FRAME_SAMPLES / SAMPLE_RATE

# Thresholds on a frame's speech probability.
SPEECH_THRESHOLD = 0.5
PAUSE_THRESHOLD = 0.35  # a frame below this counts as a pause
SILENCE_THRESHOLD = 0.05  # the VAD misses some speech under music, so other models may skip only what is below this

_BLOCK_SAMPLES = 512 * FRAME_SAMPLES
# The VAD misses quiet speech, so each block is amplified until its loud frames reach this RMS.
_TARGET_RMS = 0.1
_LOUD_FRAME_QUANTILE = 0.95
_MAX_GAIN = 30
_VOWEL_LEVEL_QUANTILE = 0.9
_FLOOR_QUANTILE = 0.05
_SPEECH_PENALTY_DB = 20  # when a cut is chosen, certain speech counts as this much louder


def true_runs(mask: np.ndarray) -> np.ndarray:
    """Return a row for each run of True in `mask`: its first index, and the index after its last."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


@dataclass(frozen=True)
class VadResult:
    """The VAD's output for one recording, with one value per 32 ms frame."""

    probabilities: np.ndarray  # the probability of speech
    level_db: np.ndarray  # the signal's power, relative to full scale

    @classmethod
    def from_audio(cls, audio: AudioSource, vad: SileroVad) -> Self:
        """Run the VAD over the whole recording, one block at a time."""
        probabilities = [np.zeros(0, np.float32)]
        levels = [np.zeros(0, np.float32)]
        state = None
        for first in range(0, audio.length, _BLOCK_SAMPLES):
            samples = audio.samples(first - CONTEXT_SAMPLES, first + _BLOCK_SAMPLES)
            if first == 0:
                samples = np.pad(samples, (CONTEXT_SAMPLES, 0))
            samples = np.pad(samples, (0, -(len(samples) - CONTEXT_SAMPLES) % FRAME_SAMPLES))
            power = np.square(samples[CONTEXT_SAMPLES:].reshape(-1, FRAME_SAMPLES)).mean(axis=1) + 1e-10
            gain = np.clip(_TARGET_RMS / np.sqrt(np.quantile(power, _LOUD_FRAME_QUANTILE)), 1, _MAX_GAIN)
            block_probabilities, state = vad.speech_probabilities(samples * np.float32(gain), state)
            probabilities.append(block_probabilities)
            levels.append(10 * np.log10(power))
        return cls(np.concatenate(probabilities), np.concatenate(levels))

    @cached_property
    def _highest_nearby(self) -> np.ndarray:
        return sliding_window_view(np.pad(self.probabilities, (2, 5)), 7).max(axis=1)

    def max_probability_near(self, times: np.ndarray) -> np.ndarray:
        """Return the highest speech probability from two frames before each time to four frames after it.

        The window reaches further ahead because the VAD reacts a little late.
        """
        return self._highest_nearby[(times / VAD_FRAME_SECONDS).astype(int)]

    def frames(self, span: Span) -> slice:
        """Return the slice of VAD frames that a span covers."""
        return slice(max(round(span.start / VAD_FRAME_SECONDS), 0), max(round(span.end / VAD_FRAME_SECONDS), 0))

    def speech_regions(self, span: Span, threshold: float = SPEECH_THRESHOLD) -> list[Span]:
        """Return the parts of a span in which the speech probability is at least `threshold`."""
        frames = self.frames(span)
        runs = (true_runs(self.probabilities[frames] >= threshold) + frames.start) * VAD_FRAME_SECONDS
        return [Span(max(start, span.start), min(end, span.end)) for start, end in runs.tolist()]

    def speech_seconds(self, span: Span) -> Seconds:
        """Return the total duration of the speech frames in a span."""
        return float((self.probabilities[self.frames(span)] >= SPEECH_THRESHOLD).sum() * VAD_FRAME_SECONDS)

    def speech_level_db(self, span: Span) -> float:
        """Return the level of a span's loud frames, which are its vowels, or minus infinity if it has no frames."""
        levels = self.level_db[self.frames(span)]
        return float(np.quantile(levels, _VOWEL_LEVEL_QUANTILE)) if len(levels) else -np.inf

    def floor_db(self, span: Span) -> float:
        """Return a span's noise floor, which is the level of its quiet frames, or minus infinity if it has none."""
        levels = self.level_db[self.frames(span)]
        return float(np.quantile(levels, _FLOOR_QUANTILE)) if len(levels) else -np.inf

    @cached_property
    def _possible_speech_times(self) -> np.ndarray:
        return np.append(np.flatnonzero(self.probabilities >= SILENCE_THRESHOLD) * VAD_FRAME_SECONDS, np.inf)

    def next_possible_speech(self, time: Seconds) -> Seconds:
        """Return the first time at or after `time` at which there may be speech, or infinity if there is none."""
        return float(self._possible_speech_times[np.searchsorted(self._possible_speech_times, time)])

    def may_have_speech(self, span: Span) -> bool:
        """Tell whether any frame of a span reaches `SILENCE_THRESHOLD`."""
        return self.next_possible_speech(span.start) < span.end

    def longest_pause(self, span: Span) -> Span:
        """Return the longest pause in a span, or the whole span if it has no pause."""
        frames = self.frames(span)
        pauses = (true_runs(self.probabilities[frames] < PAUSE_THRESHOLD) + frames.start) * VAD_FRAME_SECONDS
        return Span(*max(pauses.tolist(), key=lambda pause: pause[1] - pause[0], default=span))

    def split_at_pauses(self, span: Span, max_seconds: Seconds) -> list[Span]:
        """Split a span at its quietest moments into pieces of at most `max_seconds`.

        Each piece has at least half that length, except the last, which may have a quarter.
        """
        cuts = [span.start]
        while span.end - cuts[-1] > max_seconds:
            earliest = cuts[-1] + max_seconds / 2
            latest = min(cuts[-1] + max_seconds, span.end - max_seconds / 4)
            cuts.append(self.quietest_time(Span(earliest, latest)))
        return [Span(start, end) for start, end in pairwise([*cuts, span.end])]

    def quietest_time(self, span: Span, window_frames: int = 3) -> Seconds:
        """Return the best time in a span for a cut: the middle of its quietest `window_frames` consecutive frames."""
        frames = self.frames(span)
        loudness = self.level_db[frames] + _SPEECH_PENALTY_DB * self.probabilities[frames]
        if len(loudness) < window_frames:
            return (span.start + span.end) / 2
        window_start = int(np.convolve(loudness, np.ones(window_frames), "valid").argmin())
        return (frames.start + window_frames / 2 + window_start) * VAD_FRAME_SECONDS
