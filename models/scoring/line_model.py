"""Turn a line's measurements into the probability that it is right, by logistic regression.

scripts/line_model/fit.py makes the weights. docs/filtering.md is the model card.
"""

import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from owsmith.schemas.thresholds import WHOLE_WORD_ERROR_SHARE

WEIGHTS_FILE = Path(__file__).with_name("line_model.json")
_EM_STEPS = 20
# Those for machine-made labels are fitted mostly on near misses, so the weights for typed ones are mixed in.
# `universal` goes by cost per letter, and would take the swallowed words of unscripted speech for wrong ones.
_WHOLE_WORD_WEIGHTS = {"named_machine": "named", "universal_machine": "universal_whole_word"}

Features = Mapping[str, float]


class Weights(msgspec.Struct):
    """The weights for one set of measurements, by feature. The feature `bias` is always 1."""

    log_ratio: dict[str, float]  # of the features' likelihood if the line is wrong, to that if it is right
    log_wrong_letters: dict[str, float] = {}  # how many letters of the line are wrong, if any are


@cache
def load_weights() -> dict[str, Weights]:
    """Return the shipped weights, by the name of the measurements that they apply to."""
    return msgspec.json.decode(WEIGHTS_FILE.read_bytes(), type=dict[str, Weights])


def weighted_sum(weights: Mapping[str, float], features: Features) -> float:
    """Return the dot product of weights and features, with the bias added."""
    return sum(weight * (1.0 if name == "bias" else features[name]) for name, weight in weights.items())


def predict(name: str, features: Features) -> tuple[float, float]:
    """Return a line's log-likelihood ratio under the named weights, and its number of wrong letters if it is wrong."""
    weights = load_weights()
    log_ratio = weighted_sum(weights[name].log_ratio, features)
    if name in _WHOLE_WORD_WEIGHTS:
        whole_word_ratio = math.exp(weighted_sum(weights[_WHOLE_WORD_WEIGHTS[name]].log_ratio, features))
        share = WHOLE_WORD_ERROR_SHARE
        log_ratio = math.log((1 - share) * math.exp(log_ratio) + share * whole_word_ratio)
    return log_ratio, math.exp(weighted_sum(weights[name].log_wrong_letters, features))


def wrong_probabilities(
    log_ratios: np.ndarray, typical_share: float, prior_lines: int = 10, min_share: float = 0.0
) -> np.ndarray:
    """Return the probability that each line of one track is wrong.

    Errors come in tracks, so the prior is the track's own share of wrong lines, found by expectation maximisation.
    The track counts as having `prior_lines` more lines, with `typical_share` wrong. The share is at least `min_share`.
    """
    ratios, share = np.exp(log_ratios.clip(-30, 30)), typical_share
    for _ in range(_EM_STEPS):
        share = max(share, min_share)
        wrong = share * ratios / (share * ratios + 1 - share)
        share = (wrong.sum() + prior_lines * typical_share) / (len(wrong) + prior_lines)
    return wrong
