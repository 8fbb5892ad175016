"""Decide from the evidence which lines say what was spoken."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from owsmith.models.text_language import is_readable
from owsmith.pipeline.measure.store import Measured
from owsmith.pipeline.select.selection import Selection
from owsmith.pipeline.text.lines import MAX_LINE_LENGTH
from owsmith.schemas.evidence import Evidence, Guess, Line, Placement, Testimony
from owsmith.schemas.languages import UNDETERMINED, near_twins
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recipe import FilterSettings
from owsmith.schemas.words import split_words

_UNWITNESSED_ERROR = 0.3  # the most that the aligner may disagree where it is the only judge
_FULL_GAIN = 4.0  # about that of a right line in clear speech
_STRONG_GAIN = 2.0
_DEAF_GAIN = 0.15  # a witness whose gains stay this near zero, on right and wrong lines alike, is not listening
_TRUSTED_SHARE = 0.25  # of a track's lines; if fewer pass, those may have passed by chance
_HARDSHIP = 2.0  # how fast the limit on dispute rises with the recording's usual character error


def line_score(line: Line) -> float:
    """From 0 to 1: the aligner's agreement with the line, or the witness's where the aligner lacks the language."""
    if not (placement := line.placement):
        return 0.0
    if placement.ctc_score is not None:
        return math.exp(placement.ctc_score)
    by_letters = 1 - placement.char_error
    by_witness = line.testimony.gain / _FULL_GAIN if line.testimony else 0.0
    return round(min(max(by_letters if placement.native else max(by_letters, by_witness), 0.0), 1.0), 4)


@dataclass(frozen=True)
class _Standard:
    """What can be asked of a line in this recording. Hard audio lowers it, or only studio speech would be kept."""

    settings: FilterSettings
    max_char_error: float
    heard_per_letter: float  # letters that the aligner hears for each one written; romanising may lose the vowels
    foreign: bool  # the recording is plainly in another language than its track
    deaf: bool

    @classmethod
    def of(cls, evidence: Evidence, settings: FilterSettings) -> "_Standard":
        placements = [line.placement for line in evidence.lines if line.placement and line.placement.letters]
        errors = [placement.char_error for placement in placements if placement.native]
        gains = [abs(line.testimony.gain) for line in evidence.lines if line.testimony]
        heard = [line.heard for line in evidence.lines if line.heard]
        other = [each for each in heard if each.language == evidence.language_heard and each.probability > 0.5]
        differs = evidence.language_heard not in {*near_twins(evidence.language), UNDETERMINED}
        return cls(
            settings,
            max_char_error=settings.char_error_scale * median(errors or [0.0]) + settings.char_error_margin,
            heard_per_letter=max(median([each.letters_heard / each.letters for each in placements] or [1.0]), 1.0),
            foreign=differs and len(other) >= 0.6 * len(heard),
            deaf=median(gains or [0.0]) < _DEAF_GAIN,
        )

    def _says_too_little(self, placement: Placement) -> bool:
        scale, margin = (1.15, 2) if placement.native else (1.4 * self.heard_per_letter, 4)
        return placement.letters_heard > scale * placement.letters + margin

    def _bears_out(self, testimony: Testimony, placement: Placement, wary: bool) -> bool:
        if placement.native and placement.char_error > self.max_char_error:
            # A mumble or an accent can defeat the aligner, but the witness must then be sure.
            sure = testimony.gain >= _STRONG_GAIN and testimony.dispute <= self.settings.max_witness_dispute / 2
            return sure and not self._says_too_little(placement)
        least_gain = max(self.settings.min_witness_gain, _STRONG_GAIN if wary else -math.inf)
        # In hard audio the witness is surprised by right words too.
        allowance = 1 + _HARDSHIP * (self.max_char_error - self.settings.char_error_margin)
        passes = testimony.gain >= least_gain and testimony.dispute <= allowance * self.settings.max_witness_dispute
        return passes and (placement.native or not self._says_too_little(placement))

    def _is_other_language(self, line: Line, heard: Guess, placement: Placement) -> bool:
        if heard.support >= 0.5 or (placement.native and placement.char_error <= _UNWITNESSED_ERROR):
            return False
        reads_otherwise = line.read and line.read.probability > 0.7 and line.read.support < 0.02
        return self.foreign or bool(reads_otherwise and is_readable(line.text))

    def verdict(self, line: Line, placement: Placement, wary: bool) -> Reason | None:
        """`wary` is for a track that is mostly wrong."""
        if placement.ctc_score is not None:
            agree = all(guess and guess.language == line.language for guess in (line.read, line.heard))
            return None if agree else Reason.WRONG_LANGUAGE
        if placement.is_plain and placement.char_error <= self.max_char_error and not wary:
            return None
        if not line.heard:
            return Reason.TOO_LONG
        if not line.testimony or self.deaf:
            if not placement.native:
                return Reason.WRONG_LANGUAGE if self.foreign and line.testimony else Reason.UNVERIFIABLE
            return None if placement.char_error <= min(self.max_char_error, _UNWITNESSED_ERROR) else Reason.MISMATCH
        if self._is_other_language(line, line.heard, placement):
            return Reason.WRONG_LANGUAGE
        return None if self._bears_out(line.testimony, placement, wary) else Reason.MISMATCH


def _unplaced(evidence: Evidence) -> Iterator[Reason | None]:
    """Why each line that has no place has none."""
    speech = [sum(span) / 2 for span in evidence.uncaptioned]
    starts = [line.placement.span.start for line in evidence.lines if line.placement] + [math.inf]
    end, placed = 0.0, 0
    for line in evidence.lines:
        if line.placement:
            end, placed = line.placement.span.end, placed + 1
            yield None
        elif not split_words(line.text):
            yield Reason.NO_WORDS
        elif len(line.text) > MAX_LINE_LENGTH:
            yield Reason.TOO_LONG
        elif line.cue and line.cue.start >= evidence.duration and starts[placed] == math.inf:
            yield Reason.PAST_END
        else:
            other_words = bisect_left(speech, end) < bisect_left(speech, starts[placed])
            yield Reason.MISMATCH if other_words else Reason.NOT_SPOKEN


def _verdicts(evidence: Evidence, settings: FilterSettings) -> list[Reason | None]:
    standard, unplaced = _Standard.of(evidence, settings), list(_unplaced(evidence))

    def judged(wary: bool) -> list[Reason | None]:
        pairs = zip(evidence.lines, unplaced, strict=True)
        return [standard.verdict(line, line.placement, wary) if line.placement else reason for line, reason in pairs]

    counts = Counter(reasons := judged(wary=False))
    if counts[None] >= _TRUSTED_SHARE * (
        counts[None] + counts[Reason.MISMATCH] + counts[Reason.WRONG_LANGUAGE] + counts[Reason.UNVERIFIABLE]
    ):
        return reasons
    cause = Reason.WRONG_LANGUAGE if standard.foreign else Reason.MISMATCH
    return [cause if reason == Reason.MISMATCH else reason for reason in judged(wary=True)]


def judge(measured: Measured, settings: FilterSettings) -> Selection:
    if measured.recording.fault:
        return Selection(measured)
    evidence = measured.evidence()
    reasons, scores = _verdicts(evidence, settings), tuple(map(line_score, evidence.lines))
    for index, line in enumerate(evidence.lines):
        if line.taken_down:
            reasons[index] = Reason.TAKEN_DOWN
        elif reasons[index] == Reason.NO_WORDS:
            continue
        elif evidence.automatic and not settings.automatic_captions:
            reasons[index] = Reason.AUTOMATIC_CAPTIONS
        elif settings.languages and line.language not in settings.languages:
            reasons[index] = Reason.UNWANTED_LANGUAGE
        elif line.placement and any(
            hole.start <= line.placement.span.end and line.placement.span.start <= hole.end for hole in evidence.damaged
        ):
            reasons[index] = Reason.CORRUPT_AUDIO
        elif not reasons[index] and scores[index] < settings.min_score:
            reasons[index] = Reason.LOW_SCORE
    lengths = tuple(
        line.placement.span.end - line.placement.span.start if line.placement else 0.0 for line in evidence.lines
    )
    return Selection(measured, tuple(reasons), scores, lengths, evidence.language)
