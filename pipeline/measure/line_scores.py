"""Score each aligned line with Whisper's decoder, to tell whether its text is what was said.

The small Whisper model (`measure.witness`) scores a line first. The larger one (`measure.second_witness`) is asked only
where the result is doubtful. The limits for that are fixed here: the recipe's `[filter]` does not move them.
"""

import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from owsmith.io.audio import Audio
from owsmith.language.words import is_letter
from owsmith.models.scoring.text_lid import text_language_probabilities
from owsmith.models.scoring.whisper_scorer import EncodedClip, WhisperScorer
from owsmith.pipeline.measure.language_id import language_posterior, line_language
from owsmith.pipeline.measure.models import Models
from owsmith.pipeline.runtime.spare_cores import map_on_spare_cores
from owsmith.pipeline.text.competing_hypotheses import competing_hypotheses
from owsmith.pipeline.text.spoken_form import spoken_form
from owsmith.schemas.evidence import Decoy, Line, LineAlignment, LineScores
from owsmith.schemas.thresholds import MIN_TRUSTED_FRACTION
from owsmith.schemas.units import WINDOW_SECONDS

_PRIOR_WEIGHT = 0.4  # the fraction of a token's surprisal given silence that is excused
_USUAL_SURPRISAL_NATS = 2.0

_DOUBTFUL_ABOVE_MARGIN = 6.0  # past this, the small model's right and wrong lines overlap

_PROGRESS_RANGE = (0.85, 1.0)  # the part of a recording's progress that scoring stands for


class _TokenScores(NamedTuple):
    """The log-probability of each token of a text. The last token is the end of the text."""

    given_audio: np.ndarray
    given_silence: np.ndarray

    def surprisal(self) -> np.ndarray:
        """Return each token's surprisal, with allowance for words that are rare in any case, such as names."""
        return _PRIOR_WEIGHT * self.given_silence - self.given_audio


def _competing_margin(
    whisper: WhisperScorer, encoded: EncodedClip, text: str, competitors: list[str], language: str, scores: _TokenScores
) -> float:
    """Return the largest margin, in nats, by which Whisper prefers a competing hypothesis to the text.

    A margin is the competitor's lead in log-probability, plus the highest surprisal among the text's tokens that
    differ. The second term is there because the CTC model may hear well and spell badly.
    """
    surprisal = scores.surprisal()
    margins = []
    for competitor in competitors:
        lead = max(whisper.log_probability(encoded, competitor, language) - scores.given_audio.sum(), 0)
        margins.append(lead + surprisal[whisper.differing_tokens(text, competitor)].max(initial=0))
    return round(float(max(margins)), 3)


def _surprisal_by_word(token_texts: list[str], surprisal: np.ndarray, text: str, language: str) -> tuple[float, ...]:
    """Add up the tokens' surprisal by word. Punctuation is left out, and the end of the text goes to the last word."""
    word_ends = [word.end for word in spoken_form(text, language)]
    if not word_ends:
        return ()
    sums, offset = [0.0] * len(word_ends), -1  # the first token begins with a space that the text lacks
    for token_text, nats in zip(token_texts, surprisal[:-1].tolist(), strict=False):
        offset += len(unicodedata.normalize("NFKC", token_text))
        if not token_text or any(char.isalnum() or is_letter(char) for char in token_text):
            sums[min(bisect_left(word_ends, offset + (not token_text)), len(sums) - 1)] += max(nats, 0)
    sums[-1] += max(float(surprisal[-1]), 0)
    return tuple(round(nats, 1) for nats in sums)


def score_text(
    whisper: WhisperScorer,
    encoded: EncodedClip,
    text: str,
    language: str,
    target: str | None = None,
    hypothesis: str = "",
) -> LineScores | None:
    """Score a text against an encoded clip. Return None if Whisper lacks the language or the translation task.

    With a `target`, the text is taken for a translation from `language` into it. `hypothesis` is the CTC model's
    greedy hypothesis, where that can be trusted; the competing hypotheses are made from it.
    """
    if not whisper.supports_language(language, target):
        return None
    token_scores = _TokenScores(*whisper.token_scores(encoded, text, language, target))
    gain = (token_scores.given_audio - token_scores.given_silence)[:-1].mean()
    # A mean hides one wrong or missing word, so the surprisal beyond what is usual is summed as well.
    excess = np.maximum(token_scores.surprisal() - _USUAL_SURPRISAL_NATS, 0)
    dispute = excess.sum() / np.sqrt(len(excess))
    by_word = _surprisal_by_word(whisper.token_texts(text), token_scores.surprisal(), text, target or language)
    scores = LineScores(round(float(gain), 3), round(float(dispute), 3), by_word=by_word)

    cased_text = text.capitalize() if text.isupper() else text
    competitors = competing_hypotheses(cased_text, hypothesis, language) if hypothesis else []
    if not competitors:
        return scores
    if cased_text != text:
        token_scores = _TokenScores(*whisper.token_scores(encoded, cased_text, language))
    return replace(
        scores, competing_margin=_competing_margin(whisper, encoded, cased_text, competitors, language, token_scores)
    )


def _is_doubtful(scores: LineScores, alignment: LineAlignment) -> bool:
    """Return whether the small model's scores call for the larger model."""
    return (scores.is_weak and not alignment.is_near_exact) or scores.competing_margin > _DOUBTFUL_ABOVE_MARGIN


def _with_text_lid(line: Line) -> Line:
    """Return the line with its text language ID, which is all that a line gets if Whisper does not score it."""
    text_lid = text_language_probabilities(line.text) if line.text else {}
    return replace(line, text_lid=language_posterior(text_lid, line.language) if text_lid else None)


class LineScorer:
    """Adds Whisper's scores and language ID to the lines of one recording.

    Each line is scored alone, so that a wrong one cannot mislead the decoder about the next. Results are cached, so
    after a second alignment only the lines that changed are scored. A machine-made line gets only language ID, since
    Whisper approves of a recogniser's errors.
    """

    def __init__(
        self,
        audio: Audio,
        models: Models,
        force: Callable[[str, LineAlignment], LineAlignment | None],
        is_machine_made: bool,
    ) -> None:
        """Prepare to score lines in `audio`. `force` aligns a decoy's text in the place of a line."""
        self._force = force
        self._audio = audio
        self._models = models
        self._is_machine_made = is_machine_made
        self._cache: dict[Line, Line] = {}

    def score_lines(self, lines: list[Line], decoys: Mapping[Line, str]) -> list[Line]:
        """Return the lines with their scores, and with those of the decoy of each line that has one.

        A line that equals its CTC hypothesis skips Whisper, unless so few do that they may have matched by chance.
        """
        exact = {line for line in lines if line.alignment and line.alignment.is_exact}
        skipped = exact if len(exact) >= MIN_TRUSTED_FRACTION * len(lines) else set()
        pending = [line for line in lines if line not in self._cache]
        progress = None if self._cache else _PROGRESS_RANGE
        scored = map_on_spare_cores(
            lambda line: self._score_line(line, line in skipped, decoys.get(line)), pending, progress
        )
        self._cache.update(zip(pending, scored, strict=True))
        return [self._cache[line] for line in lines]

    def _whisper_scores(
        self, encode: Callable[[WhisperScorer], EncodedClip], text: str, language: str, alignment: LineAlignment
    ) -> tuple[LineScores | None, WhisperScorer]:
        """Return a text's scores, and the largest model that was asked."""
        whisper, hypothesis = self._models.whisper(), alignment.hypothesis if alignment.in_vocabulary else ""
        if self._is_machine_made:
            return None, whisper
        scores = score_text(whisper, encode(whisper), text, language, hypothesis=hypothesis)
        if not (scores and _is_doubtful(scores, alignment) and (larger := self._models.second_whisper())):
            return scores, whisper
        second_scores = score_text(larger, encode(larger), text, language, hypothesis=hypothesis) or scores
        # A competing hypothesis counts only as far as both models prefer it.
        margin = min(second_scores.competing_margin, scores.competing_margin)
        return replace(second_scores, competing_margin=margin), larger

    def _score_line(self, line: Line, is_skipped: bool, decoy_text: str | None) -> Line:
        alignment = line.alignment
        if not alignment or alignment.span.end - alignment.span.start > WINDOW_SECONDS:
            return _with_text_lid(line)
        span = alignment.span
        encode = cache(lambda whisper: whisper.encode(self._audio.clip(span)))
        # A decoy is not worth running Whisper for where its line was not.
        if decoy_text and (self._is_machine_made or not is_skipped) and (decoy := self._force(decoy_text, alignment)):
            scores, _ = self._whisper_scores(encode, decoy_text, line.language, decoy)
            line = replace(line, decoy=Decoy(replace(decoy, words=(), hypothesis=""), scores))
        if is_skipped:
            return _with_text_lid(line)
        text_lid, audio_lid = text_language_probabilities(line.text), encode(self._models.whisper()).languages
        language = line_language(line, text_lid, audio_lid)
        alignment = replace(alignment, in_vocabulary=alignment.in_vocabulary and language == line.language)
        scores, last_asked = self._whisper_scores(encode, line.text, language, alignment)
        return replace(
            line,
            alignment=alignment,
            language=language,
            text_lid=language_posterior(text_lid, language),
            audio_lid=language_posterior(encode(last_asked).languages, language),
            whisper_scores=scores,
        )
