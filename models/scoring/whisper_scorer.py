"""Use Whisper for audio language ID, and to score a given text against a clip by teacher forcing."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from rapidfuzz.distance import Postfix, Prefix
from torch import Tensor

from owsmith.models.checkpoints.layouts import load_model
from owsmith.models.cpu.decoding import optimise_for_scoring
from owsmith.models.networks.cache import KeysAndValues
from owsmith.models.networks.whisper import Whisper
from owsmith.models.precision import Compute
from owsmith.schemas.errors import UserError
from owsmith.schemas.units import SAMPLE_RATE, WINDOW_SAMPLES, WINDOW_SECONDS, Seconds

_SILENT_CLIP_SAMPLES = 4 * SAMPLE_RATE


@dataclass(frozen=True)
class EncodedClip:
    """The result of one encoder pass over a clip, which language ID and text scoring share."""

    cross_attention_cache: list[KeysAndValues]  # one entry per decoder layer
    languages: dict[str, float]  # probability by ISO 639-3 code


class WhisperScorer:
    """A multilingual Whisper model that scores texts and never generates one. Recipes call it the "witness"."""

    def __init__(self, name: str, compute: Compute) -> None:
        model = load_model(name)
        self._vocabulary = model.vocabulary
        self._compute = compute
        if not isinstance(model.network, Whisper) or len(model.vocabulary.languages) < 2:
            raise UserError(f"{name} is not a multilingual Whisper model: name one in measure.witness.")
        self._network = compute.prepare(model.network)
        if compute.quantised_linear:
            optimise_for_scoring(self._network, compute.quantised_linear)
        self._language_embeddings = self._network.decoder.embedding.weight[list(self._vocabulary.languages.values())]
        self._encoded_silence = self.encode(np.zeros(_SILENT_CLIP_SAMPLES, np.float32))

    def supports_language(self, language: str, target: str | None = None) -> bool:
        """Tell whether the model can transcribe `language` or, given a `target`, translate it into that language."""
        return language in self._vocabulary.languages and target in (None, *self._vocabulary.translations)

    def _decoder_states(self, tokens: list[int], cross_attention_cache: list[KeysAndValues]) -> Tensor:
        return self._network.decoder(torch.tensor([tokens], device=self._compute.device), cross_attention_cache)[0]

    @torch.inference_mode()
    def encode(self, audio: np.ndarray, padding: Seconds = 1.0) -> EncodedClip:
        """Encode a clip followed by `padding` seconds of silence, up to 30 s in all, and identify its language.

        Whisper was trained on clips padded to 30 s, and needs that padding to generate text. For scoring a given text
        and for language ID, one second does as well at a fraction of the cost.
        """
        length = min(len(audio) + round(padding * SAMPLE_RATE), WINDOW_SAMPLES)
        padded = np.pad(audio[:length], (0, max(0, length - len(audio))))
        encoder_states = self._network.encode(torch.from_numpy(padded)[None].to(self._compute.device))
        cache = self._network.decoder.project_audio_kv(encoder_states)
        language_logits = self._language_embeddings @ self._decoder_states([self._vocabulary.start], cache)[0]
        probabilities = language_logits.float().softmax(0).tolist()
        return EncodedClip(cache, dict(zip(self._vocabulary.languages, probabilities, strict=True)))

    @torch.inference_mode()
    def no_speech_probability(self, audio: np.ndarray) -> float:
        """Return the probability of the no-speech token. The clip is padded to 30 s, as it was in training."""
        cache = self.encode(audio, WINDOW_SECONDS).cross_attention_cache
        states = self._decoder_states([self._vocabulary.start], cache)
        return float(self._network.decoder.output(states).float().softmax(-1)[0, self._vocabulary.no_speech])

    @torch.inference_mode()
    def _teacher_forced_scores(
        self, clips: list[EncodedClip], text: str, language: str, target: str | None
    ) -> np.ndarray:
        """Return a row for each encoded clip, with the log-probability of each token of `text` and of the end token."""
        vocabulary = self._vocabulary
        prompt = [vocabulary.start, *vocabulary.language_and_task(language, target), vocabulary.no_timestamps]
        tokens = vocabulary.encode(text)[: self._network.config.text_positions - len(prompt)]
        states = [
            self._decoder_states(prompt + tokens, clip.cross_attention_cache)[len(prompt) - 1 :] for clip in clips
        ]
        logits = self._network.decoder.output(torch.stack(states)).float()
        labels = torch.tensor([*tokens, vocabulary.end], device=logits.device).expand(len(clips), -1)
        return (logits.gather(2, labels[..., None])[..., 0] - logits.logsumexp(2)).cpu().numpy()

    def token_scores(
        self, encoded: EncodedClip, text: str, language: str, target: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each token's log-probability given the clip, and given silence. Both end with the end token's.

        With a `target`, the text is scored as a translation into that language.
        """
        clips = [encoded, self._encoded_silence]
        given_audio, given_silence = self._teacher_forced_scores(clips, text, language, target)
        return given_audio, given_silence

    def log_probability(self, encoded: EncodedClip, text: str, language: str) -> float:
        """Return the total log-probability of `text` as the clip's transcript, including the end token."""
        return float(self._teacher_forced_scores([encoded], text, language, None).sum())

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
