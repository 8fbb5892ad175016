"""Generate noise, and mix it into speech at a given signal-to-noise ratio (SNR)."""

import numpy as np

from owsmith.schemas.units import SAMPLE_RATE, WINDOW_SAMPLES

_MIN_NOISE_HERTZ = 50
_LEVELS_DB = (-90, -20)
_DIGITAL_SILENCE_SHARE = 0.5  # its features are unlike those of any noise, however faint, and it is learnt last


def coloured_noise(length: int, seed: int, slope: float = 1.0) -> np.ndarray:
    """Return `length` samples of noise with a mean power of 1, which repeats after one window.

    Its power falls as 1 / frequency ** `slope`: 0 is white, and 2 is brown. It has no energy below the range of speech,
    where it would lower the SNR without masking anything.
    """
    hertz = np.fft.rfftfreq(WINDOW_SAMPLES, 1 / SAMPLE_RATE)
    spectrum = np.fft.rfft(np.random.default_rng(seed).standard_normal(WINDOW_SAMPLES))
    noise = np.fft.irfft(spectrum * (hertz >= _MIN_NOISE_HERTZ) / np.sqrt(hertz.clip(min=1) ** slope))[:length]
    return np.resize((noise / np.sqrt(np.square(noise).mean())).astype(np.float32), length)


def random_nonspeech(rng: np.random.Generator) -> np.ndarray:
    """Return up to a window of noise to train on, of any colour, from digital silence to the level of speech."""
    if rng.random() < _DIGITAL_SILENCE_SHARE:
        return np.zeros(WINDOW_SAMPLES, np.float32)
    length = min(int(rng.integers(SAMPLE_RATE, 2 * WINDOW_SAMPLES)), WINDOW_SAMPLES)
    noise = coloured_noise(length, int(rng.integers(1, 2**32)), rng.uniform(0, 2))
    return noise * 10 ** (rng.uniform(*_LEVELS_DB) / 20)


def scale_to_snr(noise: np.ndarray, signal: np.ndarray, snr_db: float) -> np.ndarray:
    """Scale `noise` so that its mean power is `snr_db` below that of `signal`."""
    target_power = np.square(signal).mean() / 10 ** (snr_db / 10)
    return noise * np.float32(np.sqrt(target_power / max(np.square(noise).mean(), 1e-12)))


def add_pink_noise(samples: np.ndarray, snr_db: float, seed: int) -> np.ndarray:
    return samples + scale_to_snr(coloured_noise(len(samples), seed), samples, snr_db)


def nonspeech_clips() -> dict[str, np.ndarray]:
    """Return full windows of silence and of noise, by name. Any text that a model gives for them is a hallucination."""
    noise = coloured_noise(WINDOW_SAMPLES, 0)
    return {"silence": np.zeros_like(noise), "faint noise": noise / 1000, "loud noise": noise / 20}
