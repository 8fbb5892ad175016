"""Judge the universal aligner's lines by their path cost. docs/aligner.md gives the rules as formulas."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Self

from owsmith.schemas.evidence import MAX_COST_PER_LETTER, Line, LineScores, PathCost
from owsmith.schemas.recipe import FilterSettings

_MAX_STRICT_COST_PER_LETTER = 1.5  # in a track whose lines are mostly wrong
_NATS_PER_DISPUTE = 5.0
_NATS_WITHOUT_WHISPER = 7.0  # about what its dispute adds to a line with a wrong word
_GAIN_SLACK = 1.0  # for a line with a cheap path: Whisper gains little on short lines in a language that it knows badly
# A track's medians include this many typical values, or a track of one line would be measured against itself.
_PRIOR_LINES = 3
_TYPICAL_WORST_COST = 12.0
_TYPICAL_DISPUTE = 1.0
_MAX_MEDIAN_WORST_COST = 25.0  # a higher median comes of errors in most lines, and not of a hard language


@dataclass(frozen=True)
class PathRules:
    """What is usual in one track. A language that is new to the models costs more in every line, right or wrong."""

    median_worst_cost: float
    median_dispute: float

    @classmethod
    def of(cls, lines: Sequence[Line]) -> Self:
        """Return the rules for a track's lines."""
        judged = [(line.alignment.path_cost, line.whisper_scores) for line in lines if line.alignment]
        worst_costs = [cost.worst for cost, _ in judged if cost] + [_TYPICAL_WORST_COST] * _PRIOR_LINES
        disputes = [scores.dispute for cost, scores in judged if cost and scores] + [_TYPICAL_DISPUTE] * _PRIOR_LINES
        return cls(min(median(worst_costs), _MAX_MEDIAN_WORST_COST), median(disputes))

    def passes(self, cost: PathCost, scores: LineScores | None, settings: FilterSettings, strict: bool) -> bool:
        """Return whether a line says what was spoken. `scores` is None if Whisper cannot judge the language."""
        if cost.per_letter > (_MAX_STRICT_COST_PER_LETTER if strict else MAX_COST_PER_LETTER):
            return False
        excess = cost.worst - self.median_worst_cost
        if scores:
            slack = _GAIN_SLACK if cost.per_letter <= _MAX_STRICT_COST_PER_LETTER and not strict else 0.0
            if scores.gain < settings.min_witness_gain - slack:
                return False
            excess_dispute = max(scores.dispute - self.median_dispute, 0)
            excess += _NATS_PER_DISPUTE * excess_dispute / max(self.median_dispute, _TYPICAL_DISPUTE)
        else:
            excess += _NATS_WITHOUT_WHISPER
        return excess <= settings.max_path_cost
