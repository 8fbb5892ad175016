"""Make clean read speech sound like video: other voices, music, noise, rooms, telephones and other speaking rates."""

from collections.abc import Sequence

import numpy as np

from owsmith.schemas.units import SAMPLE_RATE
from owsmith.trainer.data.noise import pink_noise, scale_to_snr

_PENTATONIC_SEMITONES = (0, 2, 4, 7, 9)
_SPEEDS = (0.85, 1.2)
_TELEPHONE_HERTZ = (300, 3400)
_PEAK_DB = (-30, 0)


def _spectrum_size(length: int) -> int:
    return 1 << (length + SAMPLE_RATE).bit_length()  # room for a second of reverberation


def _change_speed(samples: np.ndarray, speed: float) -> np.ndarray:
    """Resample a clip, which changes its tempo and its pitch together."""
    size = _spectrum_size(len(samples))
    new_size = 1024 * round(size / speed / 1024)  # a length with large prime factors would be slow
    return np.fft.irfft(np.fft.rfft(samples, size), new_size)[: len(samples) * new_size // size]


def _reverberate(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Convolve with exponentially decaying noise, for an RT60 of 0.15 to 0.9 s."""
    times = np.arange(SAMPLE_RATE) / SAMPLE_RATE
    tail = rng.standard_normal(SAMPLE_RATE) * 10 ** (-3 * times / rng.uniform(0.15, 0.9))
    direct_to_reverberant_db = rng.uniform(-4, 12)
    response = np.append(1, tail * 10 ** (-direct_to_reverberant_db / 20) / np.linalg.norm(tail))
    size = _spectrum_size(len(samples))
    return np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(response, size))[: len(samples)]


def _telephone(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Keep only the telephone band, and clip softly."""
    size = _spectrum_size(len(samples))
    hertz = np.fft.rfftfreq(size, 1 / SAMPLE_RATE)
    low, high = _TELEPHONE_HERTZ
    band = np.fft.irfft(np.fft.rfft(samples, size) * ((hertz > low) & (hertz < high)))[: len(samples)]
    return np.tanh(band / np.abs(band).max() * rng.uniform(0.5, 6))


def music(length: int, rng: np.random.Generator) -> np.ndarray:
    """Synthesise a bass, a chord line and a melody on one scale, each with its own timbre, and perhaps a drum."""
    beat = int(SAMPLE_RATE * rng.uniform(0.15, 0.45))
    root_hertz = 55 * 2 ** rng.random()
    mix = np.zeros(length + 4 * beat, np.float32)
    for octave, beats in ((0, 2), (2, 4), (3, 1)):
        times = np.arange(beats * beat, dtype=np.float32) / SAMPLE_RATE
        harmonics = np.arange(1, 7, dtype=np.float32)
        timbre = (rng.random(len(harmonics)) / harmonics ** rng.uniform(0.5, 2)).astype(np.float32)
        envelope = np.exp(-times * rng.uniform(0, 8)) * np.minimum(times / 0.01, 1)
        for start in range(0, length, len(times)):
            hertz = float(root_hertz * 2 ** (octave + rng.choice(_PENTATONIC_SEMITONES) / 12))
            mix[start : start + len(times)] += envelope * (
                timbre @ np.sin(2 * np.pi * hertz * harmonics[:, None] * times)
            )
    if rng.random() < 0.5:
        mix += np.resize(rng.standard_normal(2 * beat) * np.exp(-np.arange(2 * beat) / 600), len(mix))
    return mix[:length]


def _babble(length: int, voices: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Mix two to eight voices that talk throughout."""
    mix = np.zeros(length, np.float32)
    for _ in range(rng.integers(2, 9)):
        talk = np.concatenate([voices[index] / voices[index].std() for index in rng.choice(len(voices), 4)])
        mix += np.resize(np.roll(talk, rng.integers(len(talk))), length)
    return mix


def random_level(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Scale a clip to a random peak level, since Whisper's features are not normalised."""
    return (samples / np.abs(samples).max() * 10 ** (rng.uniform(*_PEAK_DB) / 20)).astype(np.float32)


def augment(samples: np.ndarray, voices: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Apply each kind of damage at random. `voices` are clips to use as background talk."""
    samples = _change_speed(samples, rng.uniform(*_SPEEDS))
    if rng.random() < 0.3:
        samples = _reverberate(samples, rng)
    speech = samples
    if rng.random() < 0.25:
        samples = samples + scale_to_snr(music(len(samples), rng), speech, rng.uniform(2, 20))
    if rng.random() < 0.25:
        samples = samples + scale_to_snr(_babble(len(samples), voices, rng), speech, rng.uniform(6, 22))
    if rng.random() < 0.25:
        samples = samples + scale_to_snr(pink_noise(len(samples), int(rng.integers(2**32))), speech, rng.uniform(5, 30))
    if rng.random() < 0.1:
        samples = _telephone(samples, rng)
    return random_level(samples, rng)
