"""Measure a corpus's label error from a person's answers on a random sample of its kept lines."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

from owsmith.language.normalise import normalised_words
from owsmith.pipeline.audit.sampling import confidence_interval, moments
from owsmith.schemas.corpus import Row
from owsmith.schemas.overrides import Action, Override


def _error_share(line: Row, answer: Override) -> float:
    """Return the share of a line that is wrong: of its words in English, and of its letters otherwise."""
    if answer.action != Action.CORRECT:
        return float(answer.action == Action.DROP)
    label, spoken = (normalised_words(text, line["language"]) for text in (line["text"], answer.corrected_text))
    if line["language"] != "eng":
        label, spoken = list("".join(label)), list("".join(spoken))
    return min(Levenshtein.distance(label, spoken) / max(len(spoken), 1), 1.0)


def _measured(errors: np.ndarray, weights: np.ndarray, sampled_fraction: float) -> Row:
    sums = moments(errors * weights, weights)
    return {"measured": sums.x / sums.y, "interval": confidence_interval(sums, sampled_fraction)}


def measure_error(answers: Sequence[tuple[Row, Override]], estimates: Row) -> Row:
    """Return the measured label error and share of wrong lines, each with its 95% interval and the model's estimate.

    `estimates` has the number of kept `lines`, and the model's `label_error` and `wrong_lines` over them all.
    """
    figures: dict[str, Row] = {name: {"estimated": estimates[name]} for name in ("label_error", "wrong_lines")}
    if answers:
        errors = np.array([_error_share(*pair) for pair in answers])
        lengths = np.array([line["end"] - line["start"] for line, _ in answers])
        sampled_fraction = len(answers) / estimates["lines"]
        figures["label_error"] |= _measured(errors, lengths, sampled_fraction)
        figures["wrong_lines"] |= _measured((errors > 0).astype(float), np.ones(len(errors)), sampled_fraction)
    return figures | {"answers": len(answers)}
