"""Add Whisper's scores and language ID to the aligned lines that the CTC model leaves in doubt.

The limits of doubt are fixed here: the recipe's `[filter]` does not move them.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import batched, chain
from typing import NamedTuple

from torch import Tensor

from owsmith.language.codes import confusable_languages, most_probable_language
from owsmith.models.scoring.text_lid import is_long_enough_for_lid, text_language_probabilities
from owsmith.models.scoring.whisper_scorer import EncodedClip, Reading, WhisperScorer
from owsmith.pipeline.align.encoder_pass import EncoderPass
from owsmith.pipeline.measure.decoys import decoy_texts
from owsmith.pipeline.measure.language_id import language_posterior, line_language
from owsmith.pipeline.measure.line_features import TrackNorms, typed_log_ratio
from owsmith.pipeline.measure.models import Models
from owsmith.pipeline.measure.text_scores import score_texts
from owsmith.pipeline.runtime.spare_cores import map_on_spare_cores
from owsmith.schemas.evidence import Decoy, Line, LineAlignment, LineScores
from owsmith.schemas.recording import Span
from owsmith.schemas.thresholds import MIN_TRUSTED_FRACTION
from owsmith.schemas.units import WINDOW_SECONDS

# The line model's log ratio, from the universal aligner alone. About one wrong line in 200 is below it.
_CLEAR_BELOW_LOG_RATIO = -5.0
_DOUBTFUL_ABOVE_MARGIN = 6.0  # past this, the witness's right and wrong lines overlap
_LINES_PER_BATCH = 8
_PROGRESS_RANGE = (0.85, 1.0)  # the part of a recording's progress that scoring stands for


def _needs_second_witness(scores: LineScores, alignment: LineAlignment) -> bool:
    return (scores.is_weak and not alignment.is_near_exact) or scores.competing_margin > _DOUBTFUL_ABOVE_MARGIN


def _reads_as_other_language(line: Line, text_lid: dict[str, float]) -> bool:
    is_other = most_probable_language(text_lid) not in confusable_languages(line.language)
    return is_other and is_long_enough_for_lid(line.text)


def _reads_better_as(language: str, reading: Reading, whisper: WhisperScorer) -> bool:
    """Return whether a text is likelier in `language` than in the reading's. Language ID confuses close languages."""
    if not (whisper.supports_language(language) and whisper.supports_language(reading.language)):
        return False
    given, own = whisper.token_scores([reading._replace(language=language), reading])
    return bool(given.sum() > own.sum())


class _Doubtful(NamedTuple):
    """A line that Whisper is to hear."""

    line: Line
    alignment: LineAlignment
    text_lid: dict[str, float]
    may_be_foreign: bool
    decoy: tuple[str, LineAlignment] | None  # its text and its alignment


class _Query(NamedTuple):
    """The text of a doubtful line, or of its decoy, for Whisper to score."""

    source: _Doubtful
    reading: Reading
    alignment: LineAlignment
    is_decoy: bool = False

    @property
    def hypothesis(self) -> str:
        """The CTC model's hypothesis, if it is good enough to compete with the text."""
        return self.alignment.hypothesis if self.alignment.in_vocabulary else ""


class LineScorer:
    """Adds Whisper's scores, language ID and decoys to the lines of one recording.

    Each line is scored on its own audio, so that a wrong one cannot mislead the decoder about the next. Results are
    cached, so after a second alignment only the lines that changed are scored. A machine-made line gets only language
    ID, since Whisper approves of a recogniser's errors.

    Args:
        encoder_pass: the recording's.
        models: those of the build.
        force: aligns a decoy's text in the place of a line.
        shares_pass: whether the universal aligner has run, so that the witness can take its frames from that pass.
        is_machine_made: whether a recogniser wrote the lines.
    """

    def __init__(
        self,
        encoder_pass: EncoderPass,
        models: Models,
        force: Callable[[str, LineAlignment], LineAlignment | None],
        shares_pass: bool,
        is_machine_made: bool = False,
    ) -> None:
        self._pass, self._models, self._force = encoder_pass, models, force
        self._shares_pass, self._is_machine_made = shares_pass, is_machine_made
        self._cache: dict[Line, Line] = {}

    def _clear_lines(self, lines: list[Line]) -> set[Line]:
        """Return the lines that the CTC model leaves in no doubt, unless so few match that it may be by chance."""
        norms = TrackNorms.of(lines)

        def is_clear(alignment: LineAlignment) -> bool:
            if self._is_machine_made:
                return alignment.is_mostly_right and (alignment.in_vocabulary or alignment.is_universal)
            if alignment.is_universal:
                return typed_log_ratio(alignment, None, norms) < _CLEAR_BELOW_LOG_RATIO
            return alignment.is_exact

        aligned = {line: line.alignment for line in lines if line.alignment}
        matching = sum(each.is_exact or (each.is_universal and each.is_mostly_right) for each in aligned.values())
        if matching < MIN_TRUSTED_FRACTION * len(lines):
            return set()
        return {line for line, alignment in aligned.items() if is_clear(alignment)}

    def _prepare(self, line: Line, is_clear: bool, decoy_text: str | None) -> Line | _Doubtful:
        """Add what needs no Whisper to a line, and return it if that is enough."""
        text_lid = text_language_probabilities(line.text) if line.text else {}
        line = replace(line, text_lid=language_posterior(text_lid, line.language) if text_lid else None)
        alignment = line.alignment
        if not alignment or alignment.span.end - alignment.span.start > WINDOW_SECONDS:
            return line
        # The universal aligner finds a line in any language.
        may_be_foreign = not alignment.is_exact and _reads_as_other_language(line, text_lid)
        is_skipped, decoy = is_clear and not may_be_foreign, None
        # A decoy is not worth running Whisper for where its line was not.
        if decoy_text and (self._is_machine_made or not is_skipped) and (forced := self._force(decoy_text, alignment)):
            line = replace(line, decoy=Decoy(replace(forced, words=(), hypothesis=""), None))
            decoy = decoy_text, forced
        return line if is_skipped else _Doubtful(line, alignment, text_lid, may_be_foreign, decoy)

    def score_lines(self, lines: list[Line]) -> list[Line]:
        """Return the lines with their scores. A sample of them get a decoy, with its scores."""
        clear, decoys = self._clear_lines(lines), dict(decoy_texts(lines, self._is_machine_made))
        progress, doubtful = None if self._cache else _PROGRESS_RANGE, {}
        for index, line in enumerate(lines):
            if line not in self._cache:
                prepared = self._prepare(line, line in clear, decoys.get(index))
                if isinstance(prepared, Line):
                    self._cache[line] = prepared
                else:
                    doubtful[line] = prepared
        batches = list(batched(doubtful.values(), _LINES_PER_BATCH, strict=False))
        scored = map_on_spare_cores(self._score_batch, batches, progress, self._models.compute.batch_size)
        self._cache.update(zip(doubtful, chain.from_iterable(scored), strict=True))
        return [self._cache[line] for line in lines]

    def _encoder_output(self, whisper: WhisperScorer, doubtful: _Doubtful) -> Tensor:
        """Take a line's frames from the aligner's pass if they lie in one chunk of it, or else encode its own clip.

        Language ID is surer of a line's own clip, so that is used where the language is in question.
        """
        words, (start, end) = doubtful.alignment.words, doubtful.alignment.span
        if self._shares_pass and self._pass.encoder.serves(whisper.network) and not doubtful.may_be_foreign:
            chunk = self._pass.chunk_around(words[0].start)
            if chunk and chunk == self._pass.chunk_around(words[-1].start):
                return whisper.with_silent_tail(self._pass.output(Span(max(start, chunk.start), min(end, chunk.end))))
        return whisper.encoder_output(self._pass.audio.clip(Span(start, end)))

    def _clips(self, whisper: WhisperScorer, batch: Sequence[_Doubtful]) -> list[EncodedClip]:
        return whisper.clips([self._encoder_output(whisper, doubtful) for doubtful in batch])

    def _ask_second_witness(self, query: _Query, scores: LineScores | None) -> tuple[LineScores | None, EncodedClip]:
        """Return a text's final scores, given the witness's, and its clip as the last model to be asked encoded it."""
        if not (
            scores and _needs_second_witness(scores, query.alignment) and (larger := self._models.second_whisper())
        ):
            return scores, query.reading.clip
        (clip,) = self._clips(larger, [query.source])
        second_scores = score_texts(larger, [query.reading._replace(clip=clip)], [query.hypothesis])[0] or scores
        # A competing hypothesis counts only as far as both models prefer it.
        margin = min(second_scores.competing_margin, scores.competing_margin)
        return replace(second_scores, competing_margin=margin), clip

    def _score_batch(self, batch: Sequence[_Doubtful]) -> list[Line]:
        whisper, queries = self._models.whisper(), []
        for doubtful, clip in zip(batch, self._clips(whisper, batch), strict=True):
            line, alignment = doubtful.line, doubtful.alignment
            language = line_language(line, doubtful.text_lid, clip.languages)
            if language != line.language and _reads_better_as(
                line.language, Reading(clip, line.text, language), whisper
            ):
                language = line.language
            alignment = replace(alignment, in_vocabulary=alignment.in_vocabulary and language == line.language)
            queries.append(_Query(doubtful, Reading(clip, line.text, language), alignment))
            if doubtful.decoy:
                text, forced = doubtful.decoy
                queries.append(_Query(doubtful, Reading(clip, text, line.language), forced, is_decoy=True))
        first_scores: Sequence[LineScores | None] = [None] * len(queries)
        if not self._is_machine_made:
            first_scores = score_texts(
                whisper, [each.reading for each in queries], [each.hypothesis for each in queries]
            )
        lines: list[Line] = []
        for query, witness_scores in zip(queries, first_scores, strict=True):
            scores, clip = self._ask_second_witness(query, witness_scores)
            if query.is_decoy:
                lines[-1] = replace(lines[-1], decoy=Decoy(replace(query.alignment, words=(), hypothesis=""), scores))
                continue
            language = query.reading.language
            lines.append(
                replace(
                    query.source.line,
                    alignment=query.alignment,
                    language=language,
                    text_lid=language_posterior(query.source.text_lid, language),
                    audio_lid=language_posterior(clip.languages, language),
                    whisper_scores=scores,
                )
            )
        return lines
