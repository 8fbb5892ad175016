"""Mask the tokens that may not come next, so that timestamps come in rising pairs, one on each side of a segment."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from owsmith.models.tokens.vocabulary import Vocabulary
from owsmith.models.tokens.whisper import WhisperVocabulary
from owsmith.schemas.units import TIMESTAMP_RESOLUTION, Seconds

_MAX_INITIAL_TIMESTAMP_SECONDS = 1.0  # of Whisper's first segment


class TimestampRules:
    """OWSM's rules for a batch of hypotheses, one a row.

    They mask the scores after the softmax, so a token gains nothing from those that are ruled out.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        timestamps: bool,
        earliest: Seconds,
        text_required_until: Tensor,
        suppressed: Sequence[int] = (),
        may_be_empty: Sequence[int] = (),
    ) -> None:
        """Start with empty hypotheses, whose first timestamp is `earliest` or later.

        `text_required_until` has a timestamp token for each row. A segment that opens before it may not be left empty.
        The `suppressed` tokens are never written. Even Whisper may end at once in the rows of `may_be_empty`.
        """
        rows, device = len(text_required_until), text_required_until.device
        self.vocabulary, self.timestamps, self.is_first_step = vocabulary, timestamps, True
        self.text_required_until, self.may_be_empty = text_required_until[:, None], list(may_be_empty)
        self.suppressed = torch.tensor([*vocabulary.suppressed, *suppressed], dtype=torch.long, device=device)
        self.timestamp_ids = torch.arange(vocabulary.times.start, vocabulary.times.stop, device=device)
        self.last_timestamp = torch.full((rows, 1), vocabulary.time_token(earliest), device=device)
        self.in_segment = torch.zeros((rows, 1), dtype=torch.bool, device=device)
        self.after_timestamp = self.in_segment.clone()

    def reorder(self, rows: Tensor) -> None:
        """Make row i continue from row `rows[i]`."""
        self.last_timestamp, self.text_required_until = self.last_timestamp[rows], self.text_required_until[rows]
        self.in_segment, self.after_timestamp = self.in_segment[rows], self.after_timestamp[rows]

    def advance(self, tokens: Tensor) -> None:
        """Append a token to each row."""
        self.is_first_step, tokens = False, tokens[:, None]
        self.after_timestamp = (tokens >= self.vocabulary.times.start) & (tokens < self.vocabulary.times.stop)
        self.last_timestamp = torch.where(self.after_timestamp, tokens, self.last_timestamp)
        self.in_segment = self.in_segment ^ self.after_timestamp

    def _enforce_pairs(self, scores: Tensor) -> None:
        """Mask, in place, text outside a segment, timestamps that go back, and an end that comes too early."""
        times, end = self.vocabulary.times, slice(self.vocabulary.end, self.vocabulary.end + 1)
        if not self.timestamps:
            scores[:, times] = -math.inf
            return
        # A segment ends at least one step after its start. The next may start where it ended.
        earliest = self.last_timestamp + self.in_segment
        timestamp_scores = scores[:, times].masked_fill(self.timestamp_ids < earliest, -math.inf)
        needs_text = self.in_segment & self.after_timestamp & (self.last_timestamp < self.text_required_until)
        end_scores = -math.inf if self.is_first_step else scores[:, end].masked_fill(needs_text, -math.inf)
        scores.masked_fill_(~self.in_segment, -math.inf)
        scores[:, times], scores[:, end] = timestamp_scores, end_scores

    def log_probs(self, logits: Tensor) -> Tensor:
        """Return the log-probabilities of the next token, with -inf for those that are ruled out."""
        scores = logits.log_softmax(-1)
        self._enforce_pairs(scores.index_fill_(1, self.suppressed, -math.inf))
        scores[:, self.vocabulary.end].masked_fill_(self.in_segment[:, 0], -math.inf)
        return scores


class WhisperTimestampRules(TimestampRules):
    """Whisper's rules, which mask the logits before the softmax. It may end inside a segment if the speech runs on."""

    vocabulary: WhisperVocabulary

    def log_probs(self, logits: Tensor) -> Tensor:
        vocabulary, times = self.vocabulary, self.vocabulary.times
        if self.is_first_step:
            end_logits = logits[self.may_be_empty, vocabulary.end]
            logits[:, [vocabulary.space, vocabulary.end]] = -math.inf
            logits[self.may_be_empty, vocabulary.end] = end_logits
        self._enforce_pairs(logits.index_fill_(1, self.suppressed, -math.inf))
        if self.timestamps:
            forbidden = self.in_segment & self.after_timestamp
            if self.is_first_step:
                latest = self.last_timestamp + round(_MAX_INITIAL_TIMESTAMP_SECONDS / TIMESTAMP_RESOLUTION)
                forbidden = forbidden | (self.timestamp_ids > latest)
            logits[:, times].masked_fill_(forbidden, -math.inf)
            # A boundary's probability is spread over many timestamps, so their sum competes with the best other token.
            others = logits[:, : times.start]
            others.masked_fill_(logits[:, times].logsumexp(1, keepdim=True) > others.amax(1, keepdim=True), -math.inf)
        return logits.log_softmax(-1)


def rules_for(vocabulary: Vocabulary) -> type[TimestampRules]:
    return WhisperTimestampRules if isinstance(vocabulary, WhisperVocabulary) else TimestampRules
