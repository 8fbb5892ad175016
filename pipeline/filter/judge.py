"""Judge a recording's lines by the rules, and give each that passes to the line model."""

import math

from owsmith.models.scoring.line_model import predict
from owsmith.pipeline.evidence import load_evidence
from owsmith.pipeline.filter.rules import TrackRules, is_unrelated, policy_reason, unaligned_reasons
from owsmith.pipeline.measure.line_features import TrackNorms, line_features
from owsmith.pipeline.text.masked_words import has_masked_word
from owsmith.schemas.evidence import Evidence, Line, LineAlignment, LineScores, Track, TrackKind
from owsmith.schemas.reasons import MISLABELLED, Reason, Rule
from owsmith.schemas.recipe import Recipe
from owsmith.schemas.selection import DecoyGroup, JudgedLine, LabelGroup, LabelKind, Measured, Selection, UnscoredLine
from owsmith.schemas.thresholds import MIN_TRANSLATION_GAIN, UNCHECKED_SCORE

_TRANSLATION_GAIN_SLOPE = 2.0  # in log-odds per nat of gain


def label_group(line: Line, track: Track) -> LabelGroup:
    """Return the language and the kind of a line's label."""
    if track.kind == TrackKind.PSEUDO_LABELS or line.corrected:
        return LabelGroup(line.language, LabelKind.PSEUDO_LABEL)
    if track.automatic:
        return LabelGroup(line.language, LabelKind.AUTOMATIC)
    return LabelGroup(line.language, LabelKind.UNMARKED if track.machine_made else LabelKind.TYPED)


class _TrackJudge:
    """Judges the lines of one track."""

    def __init__(self, track: Track, recipe: Recipe) -> None:
        self._track = track
        self._rules = TrackRules.of(track, recipe.translations)
        self._norms = TrackNorms.of(track.lines)
        has_named = any(line.alignment and not line.alignment.is_universal for line in track.lines)
        self._best_aligner = "named" if has_named else "universal"

    def _unscored(self, group: LabelGroup, alignment: LineAlignment, scores: LineScores | None) -> UnscoredLine:
        name, features = line_features(alignment, self._rules.informative(scores), self._norms, group)
        log_ratio, wrong_letters = predict(name, features)
        return UnscoredLine(
            # Which weights a typed line gets depends on how doubtful it looked, so they are calibrated together.
            DecoyGroup(*group, name if group.kind.is_machine_made else self._best_aligner),
            log_ratio=log_ratio,
            error_if_wrong=min(wrong_letters / max(alignment.letters, 1), 1.0),
            min_wrong_share=self._rules.min_wrong_share,
        )

    def _subtitle_score(self, line: Line) -> float:
        scores = self._rules.informative(line.whisper_scores)
        if not scores:
            return UNCHECKED_SCORE
        return round(1 / (1 + math.exp(_TRANSLATION_GAIN_SLOPE * (MIN_TRANSLATION_GAIN - scores.gain))), 4)

    def unaligned(self, reason: Reason | None) -> JudgedLine:
        if reason not in MISLABELLED:
            return JudgedLine(reason)
        reason = self._rules.mismatch_reason if reason == Reason.MISMATCH else reason
        return JudgedLine(reason, Rule.NOT_ALIGNED, error=1.0)

    def judge(self, line: Line, alignment: LineAlignment) -> JudgedLine:
        verdict = self._rules.verdict(line, alignment)
        if self._track.subtitle_language:
            return JudgedLine(*verdict, score=self._subtitle_score(line))
        if alignment.ctc_score is not None:
            return JudgedLine(*verdict, score=math.exp(alignment.ctc_score))
        if verdict.reason:
            return JudgedLine(*verdict, error=1.0)
        group = label_group(line, self._track)
        unscored, decoy = self._unscored(group, alignment, line.whisper_scores), None
        # A decoy must be one error away from a right line, and pass the rules as a real line would.
        if line.decoy and unscored.log_ratio < 0 and not is_unrelated(*line.decoy, line.audio_lid):
            decoy = self._unscored(group, *line.decoy)
        return JudgedLine(None, group=group, unscored=unscored, decoy=decoy)


def _judge_track(track: Track, evidence: Evidence, recipe: Recipe) -> list[JudgedLine]:
    track_judge, judged = _TrackJudge(track, recipe), []
    for line, unaligned in zip(track.lines, unaligned_reasons(track, evidence.duration), strict=True):
        result = track_judge.judge(line, line.alignment) if line.alignment else track_judge.unaligned(unaligned)
        if has_masked_word(line.text):
            result = JudgedLine(Reason.MASKED_WORD)
        policy = policy_reason(line, unaligned, track, evidence, recipe)
        judged.append(result._replace(reason=policy, rule=None) if policy else result)
    return judged


def selection_of(measured: Measured, evidence: Evidence, lines: list[JudgedLine], recipe: Recipe) -> Selection:
    """Return a recording's selection, from what is known of each of its lines."""
    settings = recipe.translations
    offered = {
        translation.language for translation in evidence.translations if settings.tracks or not translation.from_track
    }
    return Selection(
        measured,
        language=evidence.captions.language,
        is_subtitled=bool(evidence.captions.subtitle_language),
        targets=tuple(filter(settings.wants, sorted(offered))),
        rejected_translations=frozenset(
            (each.language, each.first) for each in evidence.translations if not settings.accepts(each.score)
        ),
    ).with_lines(evidence, lines)


def judge_lines(evidence: Evidence, recipe: Recipe) -> list[JudgedLine]:
    """Apply the rules and the line model to all the lines of a recording."""
    return [line for track in evidence.tracks for line in _judge_track(track, evidence, recipe)]


def judge(measured: Measured, recipe: Recipe) -> Selection:
    """Return the selection of a recording that was measured in this build. `ScoreLines` then finishes its scores."""
    if measured.recording.fault:
        return Selection(measured)
    evidence = load_evidence(measured, words=False)
    return selection_of(measured, evidence, judge_lines(evidence, recipe), recipe)
