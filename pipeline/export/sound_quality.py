"""Measure a window's level, bandwidth and clipping, so that users can filter on them."""

import numpy as np

from owsmith.schemas.units import FULL_SCALE, SAMPLE_RATE

_FRAME_SAMPLES = 512
_BAND_EDGE_DECIBELS = 50.0  # under the strongest frequency
_NEAR_PEAK = 0.99  # of the window's own peak, since clipped audio may have been made quieter afterwards
_SILENT_LEVEL = -100.0


def _bandwidth(samples: np.ndarray) -> float:
    frames = samples[: len(samples) // _FRAME_SAMPLES * _FRAME_SAMPLES].reshape(-1, _FRAME_SAMPLES)
    power = (np.abs(np.fft.rfft(frames * np.hanning(_FRAME_SAMPLES).astype(np.float32))) ** 2).sum(0)
    within_band = np.flatnonzero(power > power.max() * 10 ** (-_BAND_EDGE_DECIBELS / 10))
    return float(within_band[-1]) * SAMPLE_RATE / _FRAME_SAMPLES if len(within_band) else 0.0


def sound_quality(pcm: np.ndarray) -> dict[str, float]:
    """Return the RMS level in dBFS, the top of the band in Hz, and the share of samples at the peak."""
    if not pcm.any():
        return {"level": _SILENT_LEVEL, "bandwidth": 0, "clipping": 0.0}
    samples = pcm.astype(np.float32) / FULL_SCALE
    magnitudes = np.abs(samples)
    return {
        "level": round(float(10 * np.log10(np.mean(samples**2))), 1),
        "bandwidth": round(_bandwidth(samples)),
        "clipping": round(float(np.mean(magnitudes >= _NEAR_PEAK * magnitudes.max())), 5),
    }
