"""Score a text against a clip with Whisper's decoder, to tell whether it is what was said."""

import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from owsmith.language.words import is_letter
from owsmith.models.scoring.whisper_scorer import Reading, WhisperScorer
from owsmith.pipeline.text.competing_hypotheses import competing_hypotheses
from owsmith.pipeline.text.spoken_form import spoken_form
from owsmith.schemas.evidence import LineScores

_PRIOR_WEIGHT = 0.4  # the fraction of a token's surprisal given silence that is excused
_USUAL_SURPRISAL_NATS = 2.0


class _TokenScores(NamedTuple):
    """The log-probability of each token of a text. The last token is the end of the text."""

    given_audio: np.ndarray
    given_silence: np.ndarray

    def surprisal(self) -> np.ndarray:
        """Return each token's surprisal, with allowance for words that are rare in any case, such as names."""
        return _PRIOR_WEIGHT * self.given_silence - self.given_audio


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


def _token_scores(whisper: WhisperScorer, readings: Sequence[Reading]) -> list[_TokenScores]:
    scores = whisper.token_scores([*readings, *(reading._replace(clip=whisper.silence) for reading in readings)])
    return list(map(_TokenScores, scores[: len(readings)], scores[len(readings) :], strict=True))


def _line_scores(whisper: WhisperScorer, reading: Reading, token_scores: _TokenScores) -> LineScores:
    gain = (token_scores.given_audio - token_scores.given_silence)[:-1].mean()
    # A mean hides one wrong or missing word, so the surprisal beyond what is usual is summed as well.
    excess = np.maximum(token_scores.surprisal() - _USUAL_SURPRISAL_NATS, 0)
    dispute = excess.sum() / np.sqrt(len(excess))
    text, language = reading.text, reading.target or reading.language
    by_word = _surprisal_by_word(whisper.token_texts(text), token_scores.surprisal(), text, language)
    return LineScores(round(float(gain), 3), round(float(dispute), 3), by_word=by_word)


def _competing_margin(whisper: WhisperScorer, reading: Reading, hypothesis: str, scores: _TokenScores) -> float:
    """Return the largest margin, in nats, by which Whisper prefers a competing hypothesis to the text.

    A margin is the competitor's lead in log-probability, plus the highest surprisal among the text's tokens that
    differ. The second term is there because the CTC model may hear well and spell badly.
    """
    text = reading.text.capitalize() if reading.text.isupper() else reading.text
    if not (competitors := competing_hypotheses(text, hypothesis, reading.language)):
        return 0.0
    if text != reading.text:
        (scores,) = _token_scores(whisper, [reading._replace(text=text)])
    surprisal, margins = scores.surprisal(), []
    by_competitor = whisper.token_scores([reading._replace(text=competitor) for competitor in competitors])
    for competitor, own_scores in zip(competitors, by_competitor, strict=True):
        lead = max(own_scores.sum() - scores.given_audio.sum(), 0)
        margins.append(lead + surprisal[whisper.differing_tokens(text, competitor)].max(initial=0))
    return round(float(max(margins)), 3)


def score_texts(
    whisper: WhisperScorer, readings: Sequence[Reading], hypotheses: Sequence[str] | None = None
) -> list[LineScores | None]:
    """Score some texts against their clips, in one batch. A text gets None if Whisper lacks its language or task.

    `hypotheses` has the CTC model's greedy hypothesis for each, where that can be trusted, and otherwise "". The
    competing hypotheses are made from it.
    """
    results: list[LineScores | None] = [None] * len(readings)
    known = [index for index, each in enumerate(readings) if whisper.supports_language(each.language, each.target)]
    for index, token_scores in zip(known, _token_scores(whisper, [readings[index] for index in known]), strict=True):
        reading, hypothesis = readings[index], hypotheses[index] if hypotheses else ""
        margin = _competing_margin(whisper, reading, hypothesis, token_scores) if hypothesis else 0.0
        results[index] = replace(_line_scores(whisper, reading, token_scores), competing_margin=margin)
    return results
