"""Align a caption track's lines to a recording, and compare each line with the CTC model's greedy hypothesis."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import regex
from rapidfuzz.distance import Levenshtein

from owsmith.models.scoring.ctc_aligner import CtcModel
from owsmith.models.scoring.universal_aligner import UniversalCtc
from owsmith.models.vad.speech_regions import PAUSE_THRESHOLD, VadResult
from owsmith.pipeline.align.alphabet import Alphabet, RomanisedAlphabet
from owsmith.pipeline.align.band import find_band
from owsmith.pipeline.align.boundaries import LineBoundaries, find_boundaries, without_other_speech
from owsmith.pipeline.align.cue_offsets import estimate_cue_offsets
from owsmith.pipeline.align.emissions import Emissions, GreedyHypothesis, confident_frames
from owsmith.pipeline.align.lattice import Costs, LetterFrames, align_lines
from owsmith.pipeline.align.path_cost import path_cost
from owsmith.pipeline.align.spoken_line import SpokenLine, choose_reading
from owsmith.pipeline.align.stretched_words import without_stretched_words
from owsmith.pipeline.text.split_lines import CaptionLine
from owsmith.schemas.evidence import MAX_HYPOTHESIS_SECONDS, Line, LineAlignment, Word
from owsmith.schemas.recording import Span
from owsmith.schemas.units import SAMPLE_RATE, WINDOW_SECONDS, Seconds

CONFIDENT_COSTS = Costs(max_letter=8, max_blank=8, max_gap=3, skip=1.5, silence=0.02, off_time=1)
# In a stretch of bad audio the model gets most letters wrong. There its emissions count for less, and cue times more.
UNCERTAIN_COSTS = Costs(max_letter=5, max_blank=2.3, max_gap=2, skip=4, silence=0.4, off_time=4)

_CUE_TOLERANCE_SECONDS = 0.5  # a line may lie this far outside its cue at no cost
_MAX_CER_FOR_OFFSETS = 0.5  # where the model is confident, a line that matches worse says nothing of the cue offset
_EDIT_WINDOW_LETTERS = 10  # the window in which `max_local_edits` counts edits
_NEARBY_SECONDS = 3.0  # how far around a line the hypothesis is searched for its optional words
_SLOW_LETTERS_PER_SECOND = 8
_MIN_EDGE_MARGIN_SECONDS = 0.08  # with less between a line's letters and its edge, other speech runs into it
_EDGE_LETTERS = 3
_MAX_CER_FOR_EDGES = 0.2  # in a line that is heard worse, a misheard edge says nothing of its word
_SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}…]\W*$")


class TrackAlignment(NamedTuple):
    """The result of aligning one caption track."""

    lines: list[Line]
    uncaptioned: list[Span]  # speech that no line covers
    uncaptioned_hypotheses: Sequence[str] = ()  # the greedy hypothesis at the start of each span of `uncaptioned`


class _ModelTraits(NamedTuple):
    """What alignment must allow for in a kind of CTC model."""

    alphabet: type[Alphabet]
    costs: Costs  # where it is confident
    delay: Seconds  # from the start of a sound to the frame at which it emits the letter
    is_universal: bool  # it gets many letters wrong, but puts letters wherever there is speech


_NAMED_TRAITS = _ModelTraits(Alphabet, CONFIDENT_COSTS, delay=0.0, is_universal=False)
# The universal aligner finds some of a line's letters cheaply in any speech, so a line pays more to reach for them.
_UNIVERSAL_TRAITS = _ModelTraits(
    RomanisedAlphabet, CONFIDENT_COSTS._replace(silence=0.15, off_time=2), delay=0.04, is_universal=True
)


def _traits(model: CtcModel) -> _ModelTraits:
    return _UNIVERSAL_TRAITS if isinstance(model, UniversalCtc) else _NAMED_TRAITS


def alphabet_of(model: CtcModel) -> Alphabet:
    """Return the alphabet that spells text as the model was trained to write it."""
    return _traits(model).alphabet(model.symbols)


def frame_range(span: Span, model: CtcModel) -> tuple[int, int]:
    """Return the first frame at which a model emits the letters of a span, and the frame after the last."""
    delay = _traits(model).delay
    first, last = (round((time + delay) * SAMPLE_RATE / model.frame_samples) if time else 0 for time in span)
    return first, last


def excerpt_span(span: Span) -> Span:
    """Return the start of a span of audio without a line, for which the greedy hypothesis is stored."""
    return Span(span.start, min(span.end, span.start + MAX_HYPOTHESIS_SECONDS))


class Aligner:
    """One recording's emissions and what is derived from them, which every alignment pass shares."""

    def __init__(self, emissions: Emissions, vad: VadResult, model: CtcModel) -> None:
        self._emissions = emissions
        self._vad = vad
        self._model = model
        self._traits = _traits(model)
        self._num_frames = len(emissions.columns)
        self._frame_seconds = model.frame_samples / SAMPLE_RATE
        self.duration = self._num_frames * self._frame_seconds
        self.alphabet = alphabet_of(model)
        self._greedy = GreedyHypothesis.from_emissions(emissions, model.blank, self.alphabet.letter_of_column)
        self._letter_times = ((self._greedy.letter_frames + 0.5) * self._frame_seconds - self._traits.delay).clip(0)
        self._non_speech = vad.max_probability_near(np.arange(self._num_frames) * self._frame_seconds) < PAUSE_THRESHOLD
        if self._traits.is_universal:
            self._confident = np.ones(self._num_frames, bool)
        else:
            self._confident = confident_frames(emissions, self._greedy)

    def _frame_range(self, span: Span) -> tuple[int, int]:
        return frame_range(span, self._model)

    def _seconds(self, frame: int) -> Seconds:
        """Return the time of the sound for which the model emits a letter at a frame."""
        return round(max(float(frame * self._frame_seconds) - self._traits.delay, 0.0), 3)

    def letter_span(self, letters: LetterFrames) -> Span:
        """Return the time from an aligned line's first letter to its last."""
        return Span(self._seconds(letters.starts[0]), self._seconds(letters.ends[-1]))

    def is_confident(self, span: Span) -> bool:
        """Tell whether the model is confident on most of a span's frames."""
        first, last = self._frame_range(span)
        confident = self._confident[max(first - 1, 0) : last + 1]
        return bool(2 * confident.sum() > len(confident))

    def hypothesis_letters(self, span: Span) -> str:
        """Return the greedy hypothesis in a span as bare letters, to compare with `SpokenLine.letters`."""
        return self.alphabet.decode(self._greedy.letters_between(*self._frame_range(span)))

    def hypothesis_text(self, span: Span) -> str:
        """Return the greedy hypothesis in a span as readable text."""
        first, last = self._frame_range(span)
        return self._greedy.text_between(first, last, self._model.symbols)

    def hypothesis_excerpt(self, span: Span) -> str:
        """Return the greedy hypothesis in a span's `excerpt_span`."""
        return self.hypothesis_text(excerpt_span(span))

    def viterbi(
        self, spoken_lines: list[SpokenLine], cue_times: np.ndarray, expected_times: np.ndarray
    ) -> list[LetterFrames | None]:
        """Run one alignment pass. A line gets None if it is skipped or has no letters.

        Both arrays hold a start and an end for each line, or NaN where unknown. `cue_times` are as the caption file
        gives them, and only guide the search band. `expected_times` are corrected to the audio, and a line pays for
        lying outside them.
        """
        aligned: list[LetterFrames | None] = [None] * len(spoken_lines)
        indices = [index for index, line in enumerate(spoken_lines) if line.letters]
        if not indices or not self._num_frames:
            return aligned
        letter_ids = [self.alphabet.encode(spoken_lines[index].letters) for index in indices]
        band = find_band(self._greedy, letter_ids, self._num_frames, cue_times[indices, 0] / self._frame_seconds)
        tolerance = (-_CUE_TOLERANCE_SECONDS, _CUE_TOLERANCE_SECONDS)
        expected_frames = (expected_times[indices] + tolerance) / self._frame_seconds
        results = align_lines(
            self._emissions,
            self.alphabet.letter_of_column,
            letter_ids,
            costs=(UNCERTAIN_COSTS, self._traits.costs),
            band=band,
            expected_frames=np.where(np.isfinite(expected_frames), expected_frames, (0, self._num_frames)),
            non_speech=self._non_speech,
            cost_indices=np.where(self._confident, 1, 0),
        )
        for index, letters in zip(indices, results, strict=True):
            aligned[index] = letters
            if letters and self._traits.is_universal:
                word_lengths = spoken_lines[index].word_lengths
                aligned[index] = without_stretched_words(letters, word_lengths, self._greedy.letter_frames)
        return aligned

    def cue_offsets(
        self, spoken_lines: list[SpokenLine], letter_spans: list[Span | None], cue_times: np.ndarray
    ) -> np.ndarray:
        """Return the seconds to add to each cue, judged by where the first pass put the lines. NaN means unknown."""
        aligned_times = np.full((len(spoken_lines), 2), np.nan)
        for index, (line, span) in enumerate(zip(spoken_lines, letter_spans, strict=True)):
            if span is None:
                continue
            error_rate = Levenshtein.normalized_distance(line.letters, self.hypothesis_letters(span))
            if error_rate <= _MAX_CER_FOR_OFFSETS or not self.is_confident(span):
                aligned_times[index] = span
        return estimate_cue_offsets(cue_times, aligned_times)

    def boundaries(
        self, aligned: list[LetterFrames], cues: list[Span | None]
    ) -> tuple[list[LineBoundaries], list[Span]]:
        """Return the boundaries of each aligned line, and the speech that belongs to no line."""
        letter_spans = [self.letter_span(letters) for letters in aligned]
        return find_boundaries(
            letter_spans,
            cues,
            self._letter_times,
            self._vad,
            self.duration,
            self.is_confident,
            self._traits.is_universal,
        )

    def _timed_words(self, line: SpokenLine, letters: LetterFrames) -> tuple[Word, ...]:
        """Give each word the times of its letters. A word without letters takes those of the nearest one."""
        words = []
        letters_done = 0
        for text, spellings in zip(line.words, line.spellings, strict=True):
            first = min(letters_done, len(letters.starts) - 1)
            letters_done += len(spellings[0])
            last = max(letters_done - 1, first)
            start, end = letters.starts[first], letters.ends[last]
            words.append(Word(text, self._seconds(start), self._seconds(end)))
        return tuple(words)

    def _clean_edges(
        self, line: SpokenLine, letter_span: Span, hypothesis: str, boundaries: LineBoundaries
    ) -> tuple[bool, bool]:
        """Tell whether a window may start, and whether it may end, with a line."""
        (start, end), clean_start, clean_end = boundaries
        # The universal aligner doubts an edge where speech goes on. In the middle of a sentence that is no cause.
        if self._traits.is_universal:
            return clean_start or line.label[0].islower(), clean_end or not _SENTENCE_END.search(line.label)
        if Levenshtein.distance(line.letters, hypothesis) > _MAX_CER_FOR_EDGES * len(line.letters):
            return clean_start, clean_end
        # A wrong word at an edge is aligned to a part of the spoken one, and a cut there would split that word.
        if start > 0 and letter_span.start - start < _MIN_EDGE_MARGIN_SECONDS:
            clean_start &= hypothesis.startswith(line.letters[:_EDGE_LETTERS])
        if end < self.duration and end - letter_span.end < _MIN_EDGE_MARGIN_SECONDS:
            clean_end &= hypothesis.endswith(line.letters[-_EDGE_LETTERS:])
        return clean_start, clean_end

    def line_alignment(self, line: SpokenLine, letters: LetterFrames, boundaries: LineBoundaries) -> LineAlignment:
        """Build the stored record of an aligned line: its times, and its errors against the greedy hypothesis."""
        span = _to_milliseconds(boundaries.span)
        hypothesis = self.hypothesis_letters(span)
        edit_positions = [edit.src_pos for edit in Levenshtein.editops(line.letters, hypothesis)]
        edits_per_window = np.convolve(np.bincount(edit_positions, minlength=1), np.ones(_EDIT_WINDOW_LETTERS))
        letter_ids, frames = self.alphabet.encode(line.letters), range(*self._frame_range(span))
        is_universal, letter_span = self._traits.is_universal, self.letter_span(letters)
        clean_start, clean_end = self._clean_edges(line, letter_span, hypothesis, boundaries)
        return LineAlignment(
            span=span,
            words=self._timed_words(line, letters),
            hypothesis=self.hypothesis_text(span),
            char_error=round(len(edit_positions) / len(line.letters), 4),
            max_local_edits=int(edits_per_window.max()),
            letters=len(line.letters),
            in_vocabulary=not is_universal and self.is_confident(letter_span),
            is_universal=is_universal,
            clean_start=clean_start,
            clean_end=clean_end,
            path_cost=path_cost(
                self._emissions, self.alphabet.letter_of_column, letter_ids, line.word_lengths, letters, frames
            ),
        )

    def force(self, label: str, language: str, place: LineAlignment) -> LineAlignment | None:
        """Align another text in the place of an aligned line. Return None if the lattice would rather skip it."""
        line = SpokenLine.from_label(label, language, self.alphabet)
        line = line.with_closest_readings(self.hypothesis_letters(place.span))
        frames = slice(*self._frame_range(place.span))
        if not line.letters:
            return None
        (letters,) = align_lines(
            self._emissions.frames(frames),
            self.alphabet.letter_of_column,
            [self.alphabet.encode(line.letters)],
            costs=(UNCERTAIN_COSTS, self._traits.costs),
            non_speech=self._non_speech[frames],
            cost_indices=self._confident[frames],
        )
        if not letters:
            return None
        letters = LetterFrames(letters.starts + frames.start, letters.ends + frames.start)
        return self.line_alignment(line, letters, LineBoundaries(place.span, place.clean_start, place.clean_end))

    def realign(self, label: str, language: str, place: LineAlignment) -> tuple[LineAlignment | None, list[Span]]:
        """Align a line in the place that another model gave it, less any speech at the edges that it does not cover.

        Returns what `force` would, and that speech.
        """
        if not (alignment := self.force(label, language, place)):
            return None, []
        letter_span = Span(alignment.words[0].start, alignment.words[-1].end)
        nearby = self._letter_times[slice(*np.searchsorted(self._letter_times, place.span))]
        span, uncaptioned = without_other_speech(place.span, letter_span, nearby, self._vad)
        if uncaptioned:
            alignment = self.force(label, language, replace(place, span=span))
        return alignment, list(map(_to_milliseconds, uncaptioned))


def _to_milliseconds(span: Span) -> Span:
    """Round a span's times, which stay in seconds, to whole milliseconds."""
    return Span(round(span.start, 3), round(span.end, 3))


def _nearby_spans(lines: list[CaptionLine], letter_spans: list[Span | None], duration: Seconds) -> list[Span]:
    """Return, for each line, the audio around it that no other line was aligned to."""
    taken = [Span(0.0, 0.0), *filter(None, letter_spans), Span(duration, duration)]
    spans = []
    previous = 0  # the index in `taken` of the last aligned line before this one
    for line, letter_span in zip(lines, letter_spans, strict=True):
        free_start = taken[previous].end
        if letter_span:
            previous += 1
            margin = _NEARBY_SECONDS + (len(line.fuller) - len(line.text)) / _SLOW_LETTERS_PER_SECOND
            wanted = Span(letter_span.start - margin, letter_span.end + margin)
        else:
            wanted = Span(free_start, free_start + WINDOW_SECONDS)
        free_end = taken[previous + 1].start
        spans.append(Span(max(free_start, wanted.start), min(free_end, wanted.end)))
    return spans


def align_track_lines(lines: list[CaptionLine], language: str, aligner: Aligner) -> TrackAlignment:
    """Align a track's lines to a recording's emissions, in two passes.

    The first pass scores the audio alone. Its result gives the offset of the cue times, and settles how numbers are
    read and whether optional words are spoken. The second pass aligns that text with the corrected times as a prior.
    """
    cue_times = np.array([line.cue or (np.nan, np.nan) for line in lines], float)

    spoken_lines = [SpokenLine.from_label(line.text, language, aligner.alphabet) for line in lines]
    first_pass = aligner.viterbi(spoken_lines, cue_times, np.full_like(cue_times, np.nan))
    letter_spans = [aligner.letter_span(letters) if letters else None for letters in first_pass]
    expected_times = cue_times + aligner.cue_offsets(spoken_lines, letter_spans, cue_times)[:, None]
    for index, nearby in enumerate(_nearby_spans(lines, letter_spans, aligner.duration)):
        hypothesis = aligner.hypothesis_letters(nearby)
        spoken_lines[index] = choose_reading(lines[index], spoken_lines[index], hypothesis, language, aligner.alphabet)

    second_pass = aligner.viterbi(spoken_lines, cue_times, expected_times)
    aligned = {index: letters for index, letters in enumerate(second_pass) if letters}
    corrected_cues = [Span(*expected_times[index].tolist()) if lines[index].cue else None for index in aligned]
    boundaries, uncaptioned = aligner.boundaries(list(aligned.values()), corrected_cues)
    boundaries_by_index = dict(zip(aligned, boundaries, strict=True))

    results = []
    for index, (line, spoken) in enumerate(zip(lines, spoken_lines, strict=True)):
        if index in aligned:
            line_alignment = aligner.line_alignment(spoken, aligned[index], boundaries_by_index[index])
            results.append(Line(line.raw, spoken.label, line.cue, line_alignment, language))
        else:
            excerpt = aligner.hypothesis_excerpt(line.cue) if line.cue else ""
            results.append(Line(line.raw, spoken.label, line.cue, None, language, unaligned_hypothesis=excerpt))
    return TrackAlignment(
        results,
        [_to_milliseconds(span) for span in uncaptioned],
        [aligner.hypothesis_excerpt(span) for span in uncaptioned],
    )
