"""Calibrate the line model with decoys, for each language and kind of label, and give each line its score.

A decoy is known to be wrong, and a real line is wrong with an unknown probability. So where right lines are rare, the
ratio of real lines to decoys gives that probability, as in a target-decoy estimate of a false discovery rate.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from owsmith.models.scoring.line_model import wrong_probabilities
from owsmith.schemas.selection import DecoyGroup, LabelKind, LogRatioHistogram, Selection, UnscoredLine
from owsmith.schemas.thresholds import UNHEARD_ERROR

_BIN_NATS = 0.25  # part of the stored format
_MAX_LOG_RATIO = 12.0
# The values that are searched. A grid keeps the result the same on every runner, and when a few lines are added.
_SLOPES, _OFFSETS, _SHARE_LOGITS = np.meshgrid(
    np.exp(np.linspace(-0.9, 0.6, 11)), np.linspace(-4, 4, 33), np.linspace(-7, 3, 41), indexing="ij", sparse=True
)
# The priors, which decide where there are few decoys: Gaussians on the log of the slope, the offset and the logit.
_SLOPE_DEVIATION, _OFFSET_DEVIATION, _SHARE_DEVIATION = 0.2, 0.7, 1.25


class _SharePrior(NamedTuple):
    """What is expected of the share of lines that are wrong, for one kind of label."""

    logit: float  # of a group's share
    lines: int  # a track's share is held to its group's as if by this many more lines


def _share_prior(kind: LabelKind) -> _SharePrior:
    """Return the prior for a kind of label. Subtitlers err less than one recogniser does, and differ far more."""
    return _SharePrior(-0.25, 200) if kind.is_machine_made else _SharePrior(-3.5, 10)


class Calibration(NamedTuple):
    """A linear correction of the line model's log ratio, and the share of the real lines that are wrong."""

    slope: float
    offset: float
    wrong_share: float


def with_histograms(selection: Selection) -> Selection:
    """Return the selection with its unscored lines and decoys counted by their log ratio."""
    counts: dict[DecoyGroup, Counter[tuple[int, bool]]] = defaultdict(Counter)
    for lines, is_decoy in ((selection.unscored.values(), False), (selection.decoys, True)):
        for line in lines:
            log_ratio = min(max(line.log_ratio, -_MAX_LOG_RATIO), _MAX_LOG_RATIO)
            counts[line.group][round(log_ratio / _BIN_NATS), is_decoy] += 1
    log_ratios = selection.histograms.log_ratios | {group: dict(histogram) for group, histogram in counts.items()}
    return replace(selection, histograms=selection.histograms._replace(log_ratios=log_ratios), decoys=())


def fit_calibration(group: DecoyGroup, histogram: LogRatioHistogram) -> tuple[DecoyGroup, Calibration]:
    """Return the calibration that best tells a group's decoys from its real lines, by maximum a posteriori."""
    log_posterior = -0.5 * (
        (np.log(_SLOPES) / _SLOPE_DEVIATION) ** 2
        + (_OFFSETS / _OFFSET_DEVIATION) ** 2
        + ((_SHARE_LOGITS - _share_prior(group.kind).logit) / _SHARE_DEVIATION) ** 2
    )
    shares = 1 / (1 + np.exp(-_SHARE_LOGITS))
    decoys = sum(count for (_, is_decoy), count in histogram.items() if is_decoy)
    real_lines = sum(histogram.values()) - decoys
    for (number, is_decoy), count in sorted(histogram.items()) if decoys and real_lines else ():
        ratio = np.exp(_SLOPES * number * _BIN_NATS + _OFFSETS)
        decoy_odds = decoys / real_lines * ratio / (1 - shares + shares * ratio)
        log_posterior -= count * np.log1p(1 / decoy_odds if is_decoy else decoy_odds)
    slope, offset, share = np.unravel_index(log_posterior.argmax(), log_posterior.shape)
    return group, Calibration(_SLOPES.item(slope), _OFFSETS.item(offset), shares.item(share))


def with_scores(selection: Selection, calibrations: Mapping[DecoyGroup, Calibration]) -> Selection:
    """Return the selection with a score and an expected label error for each of its unscored lines."""
    by_kind: dict[LabelKind, dict[int, UnscoredLine]] = defaultdict(dict)
    for index, line in selection.unscored.items():
        by_kind[line.group.kind][index] = line
    scores, errors = list(selection.scores), list(selection.errors)
    for kind, lines in by_kind.items():
        slopes, offsets, shares = np.array([calibrations[line.group] for line in lines.values()]).T
        log_ratios = slopes * [line.log_ratio for line in lines.values()] + offsets
        min_share = max(line.min_wrong_share for line in lines.values())
        probabilities = wrong_probabilities(log_ratios, shares.mean(), _share_prior(kind).lines, min_share).tolist()
        for (index, line), wrong in zip(lines.items(), probabilities, strict=True):
            scores[index], errors[index] = round(1 - wrong, 6), round(wrong * line.error_if_wrong + UNHEARD_ERROR, 6)
    return replace(selection, scores=tuple(scores), errors=tuple(errors), unscored={})
