"""Hold the rules that drop a line whatever its score. docs/filtering.md lists them."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple, Self

from owsmith.language.codes import UNDETERMINED, confusable_languages
from owsmith.language.words import split_words
from owsmith.models.scoring.text_lid import is_long_enough_for_lid
from owsmith.pipeline.text.hallucinations import is_loop, is_stock_phrase
from owsmith.pipeline.text.split_lines import MAX_LINE_CHARS
from owsmith.schemas import thresholds
from owsmith.schemas.evidence import Evidence, LanguagePosterior, Line, LineAlignment, LineScores, Track, TrackKind
from owsmith.schemas.reasons import Reason, Rule
from owsmith.schemas.recipe import Recipe, TranslationSettings
from owsmith.schemas.units import Seconds


class Verdict(NamedTuple):
    """Why a line is dropped, and by which rule. Both are None if it passes."""

    reason: Reason | None = None
    rule: Rule | None = None


_WRONG_LANGUAGE = Verdict(Reason.WRONG_LANGUAGE, Rule.LANGUAGE_ID)


def _sounds_like_its_language(audio_lid: LanguagePosterior | None) -> bool:
    return bool(audio_lid and audio_lid.label_probability >= thresholds.AUDIO_LID_AGREES)


def _is_written_in_other_language(line: Line) -> bool:
    """Return whether text language ID is sure of another language than the line's, and has enough text to be."""
    lid = line.text_lid
    is_sure = (
        lid and lid.probability > thresholds.TEXT_LID_SURE and lid.label_probability < thresholds.TEXT_LID_UNLIKELY
    )
    return bool(is_sure) and is_long_enough_for_lid(line.text)


def is_unrelated(alignment: LineAlignment, scores: LineScores | None, audio_lid: LanguagePosterior | None) -> bool:
    """Return whether the aligner hears next to nothing of a text, and nothing suggests that it has only misheard.

    Whisper approves of a translation too, so its scores count only where the aligner has some of the letters right.
    """
    is_far_off = alignment.char_error > thresholds.MAX_CHAR_ERROR
    if alignment.is_universal:
        cost = alignment.path_cost.per_letter if alignment.path_cost else 0.0
        is_unheard = not alignment.is_mostly_right or (is_far_off and cost > thresholds.MAX_COST_PER_LETTER_IF_FAR_OFF)
        may_be_misheard = bool(scores and not (scores.is_weak or is_far_off))
    else:
        is_unheard, may_be_misheard = is_far_off, alignment.letters < thresholds.MIN_TELLING_LETTERS
    return is_unheard and not (may_be_misheard and _sounds_like_its_language(audio_lid))


@dataclass(frozen=True)
class TrackRules:
    """The rules for one track's aligned lines, with what they need to know of the whole track."""

    track: Track
    keeps_unchecked_translations: bool
    is_foreign: bool  # the speech is plainly in another language than the track
    is_whisper_informative: bool
    min_wrong_share: float  # above 0 if so few lines match that those may have matched by chance

    @classmethod
    def of(cls, track: Track, translations: TranslationSettings) -> Self:
        """Return the rules for a track."""
        gains = [line.whisper_scores.gain for line in track.lines if line.whisper_scores]
        is_whisper_informative = median(map(abs, gains or [0.0])) >= thresholds.UNINFORMATIVE_GAIN
        if not track.subtitle_language:
            matches = [line.alignment.is_mostly_right for line in track.lines if line.alignment]
            matches += [False for reason in unaligned_reasons(track, math.inf) if reason == Reason.MISMATCH]
        else:
            matches = [gain >= thresholds.MIN_TRANSLATION_GAIN for gain in gains if is_whisper_informative]
        matching_share = sum(matches) / len(matches) if matches else 1.0
        audio_lids = [line.audio_lid for line in track.lines if line.audio_lid]
        agreeing = [
            lid
            for lid in audio_lids
            if lid.language == track.language_heard and lid.probability > thresholds.AUDIO_LID_AGREES
        ]
        sounds_foreign = track.language_heard not in {*confusable_languages(track.language), UNDETERMINED}
        return cls(
            track,
            translations.unchecked,
            is_foreign=sounds_foreign and len(agreeing) >= thresholds.FOREIGN_LINE_FRACTION * len(audio_lids),
            is_whisper_informative=is_whisper_informative,
            min_wrong_share=1 - thresholds.MIN_TRUSTED_FRACTION
            if matching_share < thresholds.MIN_TRUSTED_FRACTION
            else 0.0,
        )

    @property
    def mismatch_reason(self) -> Reason:
        """The reason for a line that does not match the speech: its language, if that is so of the whole track."""
        return Reason.WRONG_LANGUAGE if self.is_foreign and self.min_wrong_share else Reason.MISMATCH

    def informative(self, scores: LineScores | None) -> LineScores | None:
        """Return Whisper's scores of a line, or None if they say nothing in this track's language."""
        return scores if self.is_whisper_informative else None

    def _subtitle_verdict(self, line: Line) -> Verdict:
        if not (lid := line.audio_lid):
            return Verdict(Reason.TOO_LONG)
        is_other = lid.probability > thresholds.AUDIO_LID_SURE and lid.label_probability < thresholds.AUDIO_LID_UNLIKELY
        if is_other or _is_written_in_other_language(line):
            return _WRONG_LANGUAGE
        if not (scores := self.informative(line.whisper_scores)):
            return Verdict() if self.keeps_unchecked_translations else Verdict(Reason.UNVERIFIABLE, Rule.UNCHECKED)
        is_wrong = self.min_wrong_share or scores.gain < thresholds.MIN_TRANSLATION_GAIN
        return Verdict(Reason.MISMATCH, Rule.TRANSLATION_GAIN) if is_wrong else Verdict()

    def _is_in_other_language(self, line: Line, alignment: LineAlignment) -> bool:
        if line.language != self.track.language:  # the aligner cannot tell if language ID was right to switch
            scores = line.whisper_scores
            return not (scores and scores.dispute <= thresholds.MAX_DISPUTE_IN_OTHER_LANGUAGE)
        is_confirmed = alignment.in_vocabulary and alignment.is_mostly_right
        if is_confirmed or not line.audio_lid or _sounds_like_its_language(line.audio_lid):
            return False
        if not alignment.is_universal:
            return self.is_foreign or _is_written_in_other_language(line)
        # Whisper hears a language that it lacks as another.
        return bool(self.informative(line.whisper_scores)) and _is_written_in_other_language(line)

    def _hallucination_rule(self, line: Line, alignment: LineAlignment) -> Rule | None:
        cost = alignment.path_cost
        is_heard = not cost or cost.per_letter <= thresholds.MAX_HALLUCINATION_COST_PER_LETTER
        if is_heard or not (self.track.machine_made or self.track.kind == TrackKind.PSEUDO_LABELS):
            return None
        return Rule.LOOP if is_loop(line.text) else Rule.STOCK_PHRASE if is_stock_phrase(line.text) else None

    def verdict(self, line: Line, alignment: LineAlignment) -> Verdict:
        """Return the first rule that drops an aligned line."""
        if self.track.subtitle_language:
            return self._subtitle_verdict(line)
        if alignment.ctc_score is not None:  # the OWSM v4 recipe
            agree = all(lid and lid.language == line.language for lid in (line.text_lid, line.audio_lid))
            return Verdict() if agree else _WRONG_LANGUAGE
        if rule := self._hallucination_rule(line, alignment):
            return Verdict(Reason.MISMATCH, rule)
        is_spelt_by_aligner = alignment.is_universal or line.language == self.track.language
        if is_spelt_by_aligner and is_unrelated(alignment, line.whisper_scores, line.audio_lid):
            return Verdict(self.mismatch_reason, Rule.UNRELATED_TEXT)
        return _WRONG_LANGUAGE if self._is_in_other_language(line, alignment) else Verdict()


def unaligned_reasons(track: Track, duration: Seconds) -> Iterator[Reason | None]:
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
