"""Use Whisper for audio language ID, and to score a given text against a clip by teacher forcing."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from rapidfuzz.distance import Postfix, Prefix
from torch import Tensor
from torch.nn.functional import cross_entropy

from owsmith.models.networks.cache import KeysAndValues
from owsmith.models.precision import Compute
from owsmith.models.scoring.fixed_batches import FixedBatches
from owsmith.models.scoring.packed_decoder import packed_states
from owsmith.models.scoring.shared_whisper import PADDING_SECONDS, load_whisper, pad_with_silence
from owsmith.schemas.errors import UserError
from owsmith.schemas.units import SAMPLE_RATE, WINDOW_SECONDS, Seconds

_SILENT_CLIP_SAMPLES = 4 * SAMPLE_RATE
_SILENT_TAIL_STRIDE = 5  # frames from all over a silent clip mark an end better than consecutive ones do
_LOGIT_ROWS = 64  # their logits take 13 MB


@dataclass(frozen=True)
class EncodedClip:
    """The result of one encoder pass over a clip, which language ID and text scoring share."""

    cross_attention_cache: list[KeysAndValues]  # one entry per decoder layer
    languages: dict[str, float]  # probability by ISO 639-3 code


class Reading(NamedTuple):
    """A text as the transcript of a clip or, with a `target`, as its translation into that language."""

    clip: EncodedClip
    text: str
    language: str
    target: str | None = None


class WhisperScorer:
    """A multilingual Whisper model that scores texts and never generates one. Recipes call it the "witness"."""

    def __init__(self, name: str, compute: Compute) -> None:
        loaded = load_whisper(name, compute)
        if not loaded or len(loaded[1].languages) < 2:
            raise UserError(f"{name} is not a multilingual Whisper model: name one in measure.witness.")
        self.network, self._vocabulary = loaded
        self._compute = compute
        self._language_embeddings = self.network.decoder.embedding.weight[list(self._vocabulary.languages.values())]
        self._encoder_output = FixedBatches(self._batch_encoder_output, compute.batch_size)
        silence = self.encoder_output(np.zeros(_SILENT_CLIP_SAMPLES, np.float32))
        self._silent_tail, (self.silence,) = silence[::_SILENT_TAIL_STRIDE], self.clips([silence])

    def supports_language(self, language: str, target: str | None = None) -> bool:
        """Tell whether the model can transcribe `language` or, given a `target`, translate it into that language."""
        return language in self._vocabulary.languages and target in (None, *self._vocabulary.translations)

    def _batch_encoder_output(self, audio: Tensor) -> Tensor:
        return self.network.encode(audio.to(self._compute.device))

    def encoder_output(self, audio: np.ndarray, padding: Seconds = PADDING_SECONDS) -> Tensor:
        """Run the encoder on a clip followed by `padding` seconds of silence, up to 30 s in all."""
        return self._encoder_output(pad_with_silence(audio, self._compute, padding))

    def with_silent_tail(self, frames: Tensor) -> Tensor:
        """Add silence to some frames of a longer encoder output, so that the decoder can tell where they end."""
        return torch.cat([frames, self._silent_tail])

    def _first_states(self, caches: Sequence[list[KeysAndValues]]) -> Tensor:
        return torch.cat(packed_states(self.network.decoder, [[self._vocabulary.start]] * len(caches), caches))

    @torch.inference_mode()
    def clips(self, encoder_outputs: Sequence[Tensor]) -> list[EncodedClip]:
        """Prepare each of some encoder outputs for scoring, and identify its language."""
        if not encoder_outputs:
            return []
        caches = [self.network.decoder.project_audio_kv(output[None]) for output in encoder_outputs]
        probabilities = (self._first_states(caches) @ self._language_embeddings.T).float().softmax(1).tolist()
        return [
            EncodedClip(cache, dict(zip(self._vocabulary.languages, row, strict=True)))
            for cache, row in zip(caches, probabilities, strict=True)
        ]

    def encode(self, audio: np.ndarray, padding: Seconds = PADDING_SECONDS) -> EncodedClip:
        """Encode one clip, padded as by `encoder_output`, and identify its language."""
        return self.clips([self.encoder_output(audio, padding)])[0]

    @torch.inference_mode()
    def no_speech_probability(self, audio: np.ndarray) -> float:
        """Return the probability of the no-speech token. The clip is padded to 30 s, as it was in training."""
        decoder = self.network.decoder
        state = self._first_states([decoder.project_audio_kv(self.encoder_output(audio, WINDOW_SECONDS)[None])])
        return float(decoder.output(state).float().softmax(-1)[0, self._vocabulary.no_speech])

    @torch.inference_mode()
    def token_scores(self, readings: Sequence[Reading]) -> list[np.ndarray]:
        """Return, for each reading, the log-probability of each token of its text and of the end token."""
        if not readings:
            return []
        vocabulary, decoder, inputs, labels = self._vocabulary, self.network.decoder, [], []
        for _, text, language, target in readings:
            prompt = [vocabulary.start, *vocabulary.language_and_task(language, target), vocabulary.no_timestamps]
            tokens = vocabulary.encode(text)[: self.network.config.text_positions - len(prompt)]
            inputs.append(prompt + tokens)
            labels.append(torch.tensor([*tokens, vocabulary.end]))
        states = packed_states(decoder, inputs, [reading.clip.cross_attention_cache for reading in readings])
        rows = torch.cat([own[-len(targets) :] for own, targets in zip(states, labels, strict=True)])
        blocks = zip(rows.split(_LOGIT_ROWS), torch.cat(labels).to(rows.device).split(_LOGIT_ROWS), strict=True)
        losses = [cross_entropy(decoder.output(block).float(), targets, reduction="none") for block, targets in blocks]
        return [-own.numpy() for own in torch.cat(losses).cpu().split(list(map(len, labels)))]

    def token_texts(self, text: str) -> list[str]:
        """Return what each token adds to a text. A character of several tokens goes to the last of them."""
        tokens = self._vocabulary.encode(text)
        prefixes = [self._vocabulary.decode(tokens[:count]).rstrip("\ufffd") for count in range(len(tokens) + 1)]
        return [prefix[len(previous) :] for previous, prefix in pairwise(prefixes)]

    def differing_tokens(self, text: str, other: str) -> slice:
        """Return the slice of the tokens of `text` between the prefix and the suffix that it shares with `other`.

        The slice includes the token after those, so it is not empty when `other` only inserts words.
        """
        tokens = self._vocabulary.encode(text)
        other_tokens = self._vocabulary.encode(other)
        prefix_length = Prefix.similarity(tokens, other_tokens)
        suffix_length = Postfix.similarity(tokens[prefix_length:], other_tokens[prefix_length:])
        return slice(prefix_length, len(tokens) - suffix_length + 1)
