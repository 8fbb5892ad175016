"""Turn a line's measurements into the line model's features. docs/filtering.md describes each."""

from collections.abc import Sequence
from math import log, log1p, sqrt
from statistics import median
from typing import NamedTuple, Self

from owsmith.language.codes import UNDETERMINED
from owsmith.models.scoring.line_model import predict
from owsmith.schemas.evidence import Line, LineAlignment, LineScores, PathCost
from owsmith.schemas.selection import LabelGroup, LabelKind
from owsmith.schemas.thresholds import MAX_USUAL_DISPUTE, MIN_DISPUTED_NATS

# A track's medians include this many typical values, or a track of one line would be measured against itself.
_PRIOR_LINES = 3
_TYPICAL_WORST_COST = 12.0  # under the universal aligner; under a named one it is 0
_TYPICAL_DISPUTE = 1.0
_TYPICAL_SURPRISAL = 5.0
_TYPICAL_UNKNOWN_SHARE = 0.03
_MAX_GAP_COST, _MAX_RIVAL = 60.0, 20.0
_EXTRA_LETTERS = 3  # added to a word's length, or one misheard letter would condemn a short word
_NO_COST = PathCost(0.0, 0.0)


class TrackNorms(NamedTuple):
    """What is usual in one track. Hard audio or a new language costs more in every line, right or wrong."""

    is_universal: bool  # the universal aligner timed the track, though another may have checked some lines
    worst_cost: float
    dispute: float
    surprisal: float  # of a line's worst word

    @classmethod
    def of(cls, lines: Sequence[Line]) -> Self:
        """Return the medians over those of a track's lines that are mostly right."""
        matching = [(line.alignment, line.whisper_scores) for line in lines if line.alignment]
        matching = [(alignment, scores) for alignment, scores in matching if alignment.is_mostly_right]
        is_universal = any(alignment.is_universal for alignment, _ in matching)
        costs = [each.path_cost.worst for each, _ in matching if each.path_cost and each.is_universal == is_universal]
        disputes = [scores.dispute for _, scores in matching if scores]
        surprisals = [max(scores.by_word, default=0.0) for _, scores in matching if scores]
        return cls(
            is_universal,
            median(costs + [_TYPICAL_WORST_COST * is_universal] * _PRIOR_LINES),
            median(disputes + [_TYPICAL_DISPUTE] * _PRIOR_LINES),
            median(surprisals + [_TYPICAL_SURPRISAL] * _PRIOR_LINES),
        )


def _word_costs(cost: PathCost) -> list[float]:
    """Return each word's cost, with that of the dearer gap beside it, where a missing word would be."""
    return [own + max(gaps) for own, *gaps in zip(cost.by_word, cost.by_gap, cost.by_gap[1:], strict=False)]


def _word_costs_per_letter(cost: PathCost) -> list[float]:
    """Return each word's cost for its length. A weak aligner mishears some letters of any long word, but not all."""
    return [
        nats / (length + _EXTRA_LETTERS) for nats, length in zip(_word_costs(cost), cost.word_lengths, strict=False)
    ]


def _joint_costs(word_costs: list[float], scores: LineScores) -> list[float]:
    """Return, for each word, the geometric mean of its cost and its surprisal. It is high only if both models object.

    Whisper may notice a wrong word only at the next one.
    """
    surprisals = map(max, scores.by_word, (*scores.by_word[1:], 0.0), strict=False)
    return [sqrt(nats * surprisal) for nats, surprisal in zip(word_costs, surprisals, strict=False)]


def disputed_words(line: Line) -> list[str] | None:
    """Return the words of a line that the models object to, or None if it has no word scores."""
    if not (line.alignment and line.alignment.words and (cost := line.alignment.path_cost)):
        return None
    costs = _word_costs(cost)
    if line.whisper_scores:
        costs = _joint_costs(costs, line.whisper_scores)
    limit = max(MIN_DISPUTED_NATS, max(costs, default=0.0) / 2)
    return [word.text for word, nats in zip(line.alignment.words, costs, strict=False) if nats >= limit]


def _log_share(unknown_share: float | None) -> float:
    return log(_TYPICAL_UNKNOWN_SHARE + (_TYPICAL_UNKNOWN_SHARE if unknown_share is None else unknown_share))


def line_features(
    alignment: LineAlignment, scores: LineScores | None, norms: TrackNorms, group: LabelGroup
) -> tuple[str, dict[str, float]]:
    """Return the name of the weights that apply to a line, and its features."""
    cost = alignment.path_cost or _NO_COST
    gap_cost, costs_per_letter = max(cost.by_gap[1:-1], default=0.0), _word_costs_per_letter(cost)
    features = {
        "log_total_cost": log1p(alignment.total_cost),
        "log_letters": log(max(alignment.letters, 1)),
        "log_cost_per_letter": log1p(cost.per_letter),
        "log_worst_cost": log1p(cost.worst),
        "log_usual_worst_cost": log1p(0 if norms.is_universal and not alignment.is_universal else norms.worst_cost),
        "log_word_cost_per_letter": log1p(max(costs_per_letter, default=0.0)),
        "gap_cost": min(gap_cost, _MAX_GAP_COST),
        "log_gap_cost": log1p(gap_cost),
        "log_local_edits": log1p(alignment.max_local_edits),
        "char_error": min(alignment.char_error, 1.0),
    }
    aligner = "universal" if alignment.is_universal else "named"
    if group.kind.is_machine_made:
        features["is_english"] = group.language == "eng"  # its error counts whole words, and others' only letters
        features["log_unknown_words"] = _log_share(alignment.unknown_word_share)
        features["log_unknown_hypothesis"] = _log_share(alignment.unknown_hypothesis_share)
        return f"{aligner}_machine", features
    if not scores or (alignment.is_universal and norms.dispute > MAX_USUAL_DISPUTE):
        return aligner, features
    scale = max(norms.dispute, _TYPICAL_DISPUTE)
    features |= {
        "log_dispute": log1p(scores.dispute / scale),
        "log_surprisal": log1p(max(scores.by_word, default=0.0) / scale),
        "log_usual_surprisal": log1p(norms.surprisal),
        "log_joint_cost": log1p(max(_joint_costs(_word_costs(cost), scores), default=0.0) / sqrt(scale)),
        "log_joint_cost_per_letter": log1p(max(_joint_costs(costs_per_letter, scores), default=0.0)),
        "rival": min(scores.competing_margin, _MAX_RIVAL),
    }
    return f"{aligner}_whisper" if alignment.is_universal or alignment.in_vocabulary else "whisper", features


def typed_log_ratio(alignment: LineAlignment, scores: LineScores | None, norms: TrackNorms) -> float:
    """Return the line model's log-likelihood ratio, wrong against right, for a line that a person typed."""
    return predict(*line_features(alignment, scores, norms, LabelGroup(UNDETERMINED, LabelKind.TYPED)))[0]
