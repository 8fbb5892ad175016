"""Decide from the evidence which lines say what was spoken. docs/filtering.md gives the rules as formulas."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median

from owsmith.language.codes import UNDETERMINED, confusable_languages
from owsmith.language.words import split_words
from owsmith.models.scoring.text_lid import is_long_enough_for_lid
from owsmith.pipeline.evidence import load_evidence
from owsmith.pipeline.filter.path_rules import PathRules
from owsmith.pipeline.text.split_lines import MAX_LINE_CHARS
from owsmith.schemas.evidence import (
    MIN_TRUSTED_FRACTION,
    Evidence,
    LanguagePosterior,
    Line,
    LineAlignment,
    LineScores,
    PathCost,
    Track,
    TrackKind,
)
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recipe import FilterSettings, Recipe
from owsmith.schemas.selection import Measured, Selection
from owsmith.schemas.units import Seconds

_MAX_CHAR_ERROR_ALONE = 0.3  # where Whisper gives no second opinion
_MAX_CHAR_ERROR = 0.7  # whatever Whisper says
_MIN_TELLING_LETTERS = 12
_FULL_GAIN = 4.0  # about that of a right line in clear speech
_STRONG_GAIN = 2.0
_UNINFORMATIVE_GAIN = 0.15  # a median gain this near zero, on right and wrong lines alike, tells nothing
_MARGIN_PER_DISPUTE = 4.0  # nats of a competing hypothesis's margin that count as one of dispute
_UNCHECKED_SCORE = 0.5  # of a translation whose meaning no model could check
_DISPUTE_SLOPE = 2.0  # how fast the limit on dispute rises with the track's median character error rate
_FOREIGN_LINE_FRACTION = 0.6  # of a track's lines must sound like another language for the recording to be in it


def line_score(line: Line) -> float:
    """Return one minus the character error rate; where the aligner lacks the language, a higher gain raises it."""
    alignment = line.alignment
    if not alignment:
        return 0.0
    if alignment.ctc_score is not None:
        return math.exp(alignment.ctc_score)
    if not (alignment.letters or line.whisper_scores):
        return _UNCHECKED_SCORE
    score = 1 - alignment.char_error if alignment.letters else 0.0
    if line.whisper_scores and not alignment.in_vocabulary:
        score = max(score, line.whisper_scores.gain / _FULL_GAIN)
    return round(min(max(score, 0.0), 1.0), 4)


def _is_written_in_other_language(line: Line) -> bool:
    """Return whether text language ID is sure of another language than the line's, and has enough text to be."""
    text_lid = line.text_lid
    if not text_lid:
        return False
    return text_lid.probability > 0.7 and text_lid.label_probability < 0.02 and is_long_enough_for_lid(line.text)


def _is_unrelated(line: Line, alignment: LineAlignment) -> bool:
    """Return whether the aligner hears next to nothing of a line. Whisper would approve if it is a translation."""
    may_be_misheard = (
        alignment.letters < _MIN_TELLING_LETTERS and line.audio_lid and line.audio_lid.label_probability >= 0.5
    )
    return alignment.char_error > _MAX_CHAR_ERROR and not may_be_misheard


@dataclass(frozen=True)
class _Rules:
    """The rules for one track's aligned lines. Their limits loosen in hard audio, or only studio speech would pass."""

    settings: FilterSettings
    language: str
    median_char_error: float
    is_foreign: bool  # the speech is plainly in another language than the track
    is_whisper_uninformative: bool
    is_subtitled: bool
    path_rules: PathRules

    @classmethod
    def of(cls, track: Track, settings: FilterSettings) -> _Rules:
        alignments = [line.alignment for line in track.lines if line.alignment and line.alignment.letters]
        char_errors = [alignment.char_error for alignment in alignments if alignment.in_vocabulary]
        gains = [abs(line.whisper_scores.gain) for line in track.lines if line.whisper_scores]
        audio_lids = [line.audio_lid for line in track.lines if line.audio_lid]
        agreeing = [lid for lid in audio_lids if lid.language == track.language_heard and lid.probability > 0.5]
        sounds_foreign = track.language_heard not in {*confusable_languages(track.language), UNDETERMINED}
        return cls(
            settings,
            track.language,
            median_char_error=median(char_errors or [0.0]),
            is_foreign=sounds_foreign and len(agreeing) >= _FOREIGN_LINE_FRACTION * len(audio_lids),
            is_whisper_uninformative=median(gains or [0.0]) < _UNINFORMATIVE_GAIN,
            is_subtitled=bool(track.subtitle_language),
            path_rules=PathRules.of(track.lines),
        )

    @property
    def max_char_error(self) -> float:
        return self.settings.char_error_scale * self.median_char_error + self.settings.char_error_margin

    def _omits_speech(self, alignment: LineAlignment) -> bool:
        """Return whether the hypothesis is so much longer than the line that the line must leave words out."""
        scale, margin = (1.15, 2) if alignment.in_vocabulary else (1.4, 4)
        return alignment.hypothesis_letters > scale * alignment.letters + margin

    def _whisper_confirms(self, scores: LineScores, alignment: LineAlignment, strict: bool) -> bool:
        if alignment.in_vocabulary and alignment.char_error > self.max_char_error:
            # A mumble or an accent can defeat the aligner, but Whisper must then be sure.
            is_sure = scores.gain >= _STRONG_GAIN and scores.dispute <= self.settings.max_witness_dispute / 2
            return is_sure and not self._omits_speech(alignment)
        min_gain = max(self.settings.min_witness_gain, _STRONG_GAIN if strict else -math.inf)
        # In hard audio Whisper is surprised by right words too.
        allowance = 1 + _DISPUTE_SLOPE * (self.max_char_error - self.settings.char_error_margin)
        passes = scores.gain >= min_gain and scores.dispute <= allowance * self.settings.max_witness_dispute
        return passes and (alignment.in_vocabulary or not self._omits_speech(alignment))

    def _is_other_language(self, line: Line, audio_lid: LanguagePosterior, alignment: LineAlignment) -> bool:
        if audio_lid.label_probability >= 0.5 or (
            alignment.in_vocabulary and alignment.char_error <= _MAX_CHAR_ERROR_ALONE
        ):
            return False
        return self.is_foreign or _is_written_in_other_language(line)

    def _reason_for_subtitle(self, line: Line, strict: bool) -> Reason | None:
        if not line.audio_lid:
            return Reason.TOO_LONG
        if (
            line.audio_lid.probability > 0.8 and line.audio_lid.label_probability < 0.1
        ) or _is_written_in_other_language(line):
            return Reason.WRONG_LANGUAGE
        gain = line.whisper_scores.gain if line.whisper_scores and not self.is_whisper_uninformative else math.inf
        return Reason.MISMATCH if strict or gain < self.settings.min_witness_gain else None

    def _reason_by_path(self, line: Line, cost: PathCost, scores: LineScores | None, strict: bool) -> Reason | None:
        if not self.path_rules.passes(cost, scores, self.settings, strict):
            return Reason.MISMATCH
        if line.language != self.language:  # the path cannot tell if language ID was right to switch, but Whisper can
            is_confirmed = line.whisper_scores and line.whisper_scores.dispute <= self.settings.max_witness_dispute
            return None if is_confirmed else Reason.WRONG_LANGUAGE
        # The text matches the speech, so only language ID that knows the line's language may doubt it.
        is_unheard = scores and line.audio_lid and line.audio_lid.label_probability < 0.5
        return Reason.WRONG_LANGUAGE if is_unheard and _is_written_in_other_language(line) else None

    def reason(self, line: Line, alignment: LineAlignment, strict: bool) -> Reason | None:
        """Return why an aligned line is dropped, or None. `strict` is for a track whose lines are mostly wrong."""
        if self.is_subtitled:
            return self._reason_for_subtitle(line, strict)
        if alignment.ctc_score is not None:  # the OWSM v4 recipe
            agree = all(lid and lid.language == line.language for lid in (line.text_lid, line.audio_lid))
            return None if agree else Reason.WRONG_LANGUAGE
        scores = None if self.is_whisper_uninformative else line.whisper_scores
        if alignment.path_cost:
            return self._reason_by_path(line, alignment.path_cost, scores, strict)
        if scores and scores.competing_margin > _MARGIN_PER_DISPUTE * self.settings.max_witness_dispute:
            return Reason.MISMATCH
        if alignment.is_near_exact and alignment.char_error <= self.max_char_error and not strict:
            return None
        if line.language == self.language and _is_unrelated(line, alignment):
            return Reason.MISMATCH
        if not line.audio_lid:  # Whisper takes at most 30 s
            return None if alignment.is_exact else Reason.TOO_LONG
        if not scores:
            if not alignment.in_vocabulary:
                return Reason.WRONG_LANGUAGE if self.is_foreign and line.whisper_scores else Reason.UNVERIFIABLE
            return None if alignment.char_error <= min(self.max_char_error, _MAX_CHAR_ERROR_ALONE) else Reason.MISMATCH
        if self._is_other_language(line, line.audio_lid, alignment):
            return Reason.WRONG_LANGUAGE
        return None if self._whisper_confirms(scores, alignment, strict) else Reason.MISMATCH


def _unaligned_reasons(track: Track, duration: Seconds) -> Iterator[Reason | None]:
    """Yield why each line of a track could not be aligned, or None for one that was."""
    uncovered = [(span.start + span.end) / 2 for span in track.uncovered]
    starts = [line.alignment.span.start for line in track.lines if line.alignment] + [math.inf]
    previous_end, aligned = 0.0, 0
    for line in track.lines:
        next_start = starts[aligned]
        if line.alignment:
            previous_end, aligned = line.alignment.span.end, aligned + 1
            yield None
        elif not split_words(line.text):
            yield Reason.NO_WORDS
        elif len(line.text) > MAX_LINE_CHARS:
            yield Reason.TOO_LONG
        elif line.cue and line.cue.start >= duration and next_start == math.inf:
            yield Reason.PAST_END
        else:
            has_other_speech = bisect_left(uncovered, previous_end) < bisect_left(uncovered, next_start)
            yield Reason.MISMATCH if has_other_speech else Reason.NOT_SPOKEN


def policy_reason(
    line: Line, unaligned: Reason | None, track: Track, evidence: Evidence, recipe: Recipe
) -> Reason | None:
    """Return what drops a line whether its text is right or not, such as a takedown or an unwanted language."""
    settings, translations = recipe.filter, recipe.translations
    if line.taken_down:
        return Reason.TAKEN_DOWN
    if track.kind == TrackKind.UNLABELLED:  # `KeepUnlabelled` may bring it back
        return Reason.UNCAPTIONED_SPEECH
    if unaligned == Reason.NO_WORDS:
        return None
    if track.automatic and not settings.automatic_captions:
        return Reason.AUTOMATIC_CAPTIONS
    if not settings.machine_captions and track.machine_made and not track.automatic:
        return Reason.MACHINE_CAPTIONS
    if settings.languages and line.language not in settings.languages:
        return Reason.UNWANTED_LANGUAGE
    if track.subtitle_language and not (
        translations.tracks and translations.caption_times and translations.wants(track.subtitle_language)
    ):
        return Reason.WRONG_LANGUAGE
    if line.alignment and evidence.damaged:
        span = line.alignment.span
        if any(hole.start <= span.end and span.start <= hole.end for hole in evidence.damaged):
            return Reason.CORRUPT_AUDIO
    return None


class _TrackJudge:
    """Judges one track's lines. What no threshold changes is worked out once, because an audit tries many."""

    def __init__(self, track: Track, evidence: Evidence, recipe: Recipe) -> None:
        self.scores = [line_score(line) for line in track.lines]
        self._lines = track.lines
        self._rules = _Rules.of(track, recipe.filter)
        self._unaligned = list(_unaligned_reasons(track, evidence.duration))
        self._policy_reasons = [
            policy_reason(line, unaligned, track, evidence, recipe)
            for line, unaligned in zip(track.lines, self._unaligned, strict=True)
        ]
        # A model's errors sound like the truth, so pseudo-labels are held to a limit of their own.
        is_pseudo_labelled = track.kind == TrackKind.PSEUDO_LABELS
        self._max_pseudo_label_error = recipe.relabel.max_char_error if is_pseudo_labelled else math.inf

    def _apply(self, rules: _Rules, strict: bool) -> list[Reason | None]:
        return [
            rules.reason(line, line.alignment, strict) if line.alignment else unaligned
            for line, unaligned in zip(self._lines, self._unaligned, strict=True)
        ]

    def _label_reasons(self, rules: _Rules) -> list[Reason | None]:
        """Apply the rules, and again in strict mode if so few lines pass that they may have passed by chance."""
        reasons = self._apply(rules, strict=False)
        counts = Counter(reasons)
        passed = counts[None]
        failed = counts[Reason.MISMATCH] + counts[Reason.WRONG_LANGUAGE] + counts[Reason.UNVERIFIABLE]
        if passed >= MIN_TRUSTED_FRACTION * (passed + failed):
            return reasons
        cause = Reason.WRONG_LANGUAGE if rules.is_foreign else Reason.MISMATCH
        return [cause if reason == Reason.MISMATCH else reason for reason in self._apply(rules, strict=True)]

    def _score_reason(self, line: Line, score: float, settings: FilterSettings) -> Reason | None:
        alignment = line.alignment
        if alignment and (alignment.in_vocabulary or alignment.path_cost) and 1 - score > self._max_pseudo_label_error:
            return Reason.MISMATCH
        return Reason.LOW_SCORE if score < settings.min_score else None

    def reasons(self, settings: FilterSettings) -> list[Reason | None]:
        label_reasons = self._label_reasons(replace(self._rules, settings=settings))
        lines = zip(self._lines, self.scores, self._policy_reasons, label_reasons, strict=True)
        return [policy or label or self._score_reason(line, score, settings) for line, score, policy, label in lines]


class Judge:
    """Judges all the lines of a recording, by the recipe's thresholds or by others."""

    def __init__(self, evidence: Evidence, recipe: Recipe) -> None:
        self._tracks = [_TrackJudge(track, evidence, recipe) for track in evidence.tracks]
        self.scores = tuple(score for track in self._tracks for score in track.scores)

    def reasons(self, settings: FilterSettings) -> tuple[Reason | None, ...]:
        """Return the reason for which each line is dropped under these thresholds, or None if it is kept."""
        return tuple(reason for track in self._tracks for reason in track.reasons(settings))


def selection_of(
    measured: Measured,
    evidence: Evidence,
    reasons: tuple[Reason | None, ...],
    scores: tuple[float, ...],
    recipe: Recipe,
) -> Selection:
    """Return a recording's selection, from the reason and the score of each of its lines."""
    spans = [line.alignment and line.alignment.span for line in evidence.lines]
    settings = recipe.translations
    offered = {
        translation.language for translation in evidence.translations if settings.tracks or not translation.from_track
    }
    return Selection(
        measured,
        reasons,
        scores,
        lengths=tuple(span.end - span.start if span else 0.0 for span in spans),
        kinds=tuple(track.kind for track in evidence.line_tracks),
        language=evidence.captions.language,
        is_subtitled=bool(evidence.captions.subtitle_language),
        targets=tuple(filter(settings.wants, sorted(offered))),
    )


def judge(measured: Measured, recipe: Recipe) -> Selection:
    """Return the selection of a recording that was measured in this build."""
    if measured.recording.fault:
        return Selection(measured)
    evidence = load_evidence(measured, words=False)
    line_judge = Judge(evidence, recipe)
    return selection_of(measured, evidence, line_judge.reasons(recipe.filter), line_judge.scores, recipe)
