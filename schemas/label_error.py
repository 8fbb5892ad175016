"""Define an estimate of label error, with its interval."""

import math
from dataclasses import dataclass
from typing import Self

from owsmith.schemas.units import Seconds

_SECONDS_PER_ERROR: Seconds = 0.5  # about a word: errors are counted in these, as a Poisson process
_CALIBRATION_DEVIATION = 0.35  # of the estimate, as a fraction of it; no amount of audio lessens this
_Z_95 = 1.96


@dataclass(frozen=True)
class LabelError:
    """The expected share of some labels' text that is wrong.

    Attributes:
        estimate: That share.
        interval: Its 95% interval.
        seconds: The length of the labelled speech.
        wrong_seconds: That length times the estimate.
    """

    estimate: float
    interval: tuple[float, float]
    seconds: Seconds
    wrong_seconds: Seconds

    @classmethod
    def of(cls, wrong_seconds: Seconds, seconds: Seconds) -> Self:
        """Return the estimate for speech of some length, of which `wrong_seconds` are expected to be mislabelled."""
        errors = wrong_seconds / _SECONDS_PER_ERROR
        # The square root of a Poisson count is nearly Gaussian, with a variance of a quarter.
        root, margin = math.sqrt(errors + 0.25), _Z_95 * math.sqrt(1 + _CALIBRATION_DEVIATION**2 * errors) / 2
        low, high = (
            min(bound**2 * _SECONDS_PER_ERROR / seconds, 1.0) for bound in (max(root - margin, 0), root + margin)
        )
        return cls(round(wrong_seconds / seconds, 6), (round(low, 6), round(high, 6)), seconds, wrong_seconds)


def format_label_error(estimate: float, interval: tuple[float, float]) -> str:
    """Write an estimate and its interval as percentages."""
    return f"{estimate:.2%} ({interval[0]:.2%} to {interval[1]:.2%})"
