"""Which tokens may come next. Times come in rising pairs, one on each side of a segment's text."""

import math

import torch
from torch import Tensor

from owsmith.models.tokens.vocabulary import Vocabulary
from owsmith.models.tokens.whisper import WhisperVocabulary
from owsmith.schemas.units import TIME_STEP, Seconds

_LATEST_START: Seconds = 1.0  # of Whisper's first segment


class Rules:
    """OWSM's. They mask the scores after the softmax, so a token gains nothing from those that are ruled out."""

    def __init__(self, vocabulary: Vocabulary, timed: bool, earliest: Seconds, owed: Tensor) -> None:
        """`owed` has a time token for each row: a segment that opens before it may not be left empty."""
        rows, device, self.owed = len(owed), owed.device, owed[:, None]
        self.vocabulary, self.timed, self.begun = vocabulary, timed, False
        self.times = torch.arange(vocabulary.times.start, vocabulary.times.stop, device=device)
        self.latest = torch.full((rows, 1), vocabulary.time_token(earliest), device=device)
        self.inside = torch.zeros((rows, 1), dtype=torch.bool, device=device)  # a pair of times
        self.after_time = self.inside.clone()

    def follow(self, rows: Tensor) -> None:
        self.latest, self.inside, self.after_time = self.latest[rows], self.inside[rows], self.after_time[rows]
        self.owed = self.owed[rows]

    def advance(self, tokens: Tensor) -> None:
        self.begun, tokens = True, tokens[:, None]
        self.after_time = (tokens >= self.vocabulary.times.start) & (tokens < self.vocabulary.times.stop)
        self.latest, self.inside = torch.where(self.after_time, tokens, self.latest), self.inside ^ self.after_time

    def _keep_pairs(self, scores: Tensor) -> None:
        times, end = self.vocabulary.times, slice(self.vocabulary.end, self.vocabulary.end + 1)
        if not self.timed:
            scores[:, times] = -math.inf
            return
        allowed = scores[:, times].masked_fill(self.times < self.latest + self.inside, -math.inf)
        unwritten = self.inside & self.after_time & (self.latest < self.owed)
        ending = scores[:, end].masked_fill(unwritten, -math.inf) if self.begun else -math.inf
        scores.masked_fill_(~self.inside, -math.inf)
        scores[:, times], scores[:, end] = allowed, ending

    def scores(self, logits: Tensor) -> Tensor:
        scores = logits.log_softmax(-1)
        self._keep_pairs(scores)
        scores[:, self.vocabulary.end].masked_fill_(self.inside[:, 0], -math.inf)
        return scores


class WhisperRules(Rules):
    """Whisper's mask the logits before the softmax. It may stop inside a pair, to say that the speech runs on."""

    vocabulary: WhisperVocabulary

    def scores(self, logits: Tensor) -> Tensor:
        vocabulary, times = self.vocabulary, self.vocabulary.times
        if not self.begun:
            self._suppressed = torch.tensor(vocabulary.suppressed, device=logits.device)
            logits[:, [vocabulary.space, vocabulary.end]] = -math.inf
        self._keep_pairs(logits.index_fill_(1, self._suppressed, -math.inf))
        if self.timed:
            too_late = not self.begun and self.times > self.latest + round(_LATEST_START / TIME_STEP)
            logits[:, times].masked_fill_((self.inside & self.after_time) | too_late, -math.inf)
            # A boundary's probability is spread over many times, so their sum stands against the best of the rest.
            rest = logits[:, : times.start]
            rest.masked_fill_(logits[:, times].logsumexp(1, keepdim=True) > rest.amax(1, keepdim=True), -math.inf)
        return logits.log_softmax(-1)


def rules_for(vocabulary: Vocabulary) -> type[Rules]:
    return WhisperRules if isinstance(vocabulary, WhisperVocabulary) else Rules
