"""Decode a batch of 30 s windows with Whisper or OWSM: language ID, no-speech detection, and temperature fallback."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from owsmith.models.decoding.batching import pad_to_windows
from owsmith.models.decoding.ctc_prefix import CtcPrefixScorer
from owsmith.models.decoding.incremental import AudioKv, IncrementalDecoder, select_clips
from owsmith.models.decoding.repetition import is_repetitive, is_too_long
from owsmith.models.decoding.search import BeamSearch, Hypothesis
from owsmith.models.decoding.timestamp_rules import rules_for
from owsmith.models.networks.owsm import Owsm
from owsmith.models.networks.whisper import Whisper
from owsmith.models.tokens.multitask import context_tokens, timestamped_tokens
from owsmith.models.tokens.owsm import OwsmVocabulary
from owsmith.models.tokens.vocabulary import Vocabulary, likeliest_language
from owsmith.schemas.errors import UserError
from owsmith.schemas.transcript import Decoding, Segment
from owsmith.schemas.units import SAMPLE_RATE, Seconds

# Whisper takes a window for silence on two signs: a likely no-speech token, and an unlikely text. It often
# hallucinates a likely text, so the VAD gives a third sign, and any two are enough.
_MAX_NO_SPEECH_PROBABILITY = 0.6  # Whisper's published threshold
_MIN_MEAN_LOG_PROB = -1.0  # likewise
_MIN_SPEECH_FRACTION = 0.02

_LANGUAGE_SWITCH_ODDS = 50  # that a window needs to leave the language of those before it
_MAX_EXAMPLE_SECONDS = 20.0
_MAX_EXAMPLE_TOKENS = 160
_ENCODER_BATCH_SIZE = {"cpu": 1, "cuda": 16}

InContextExample = tuple[np.ndarray, str]  # a waveform and its text


@dataclass(frozen=True)
class WindowRequest:
    """Up to 30 s of audio to decode, and what is known about it."""

    samples: np.ndarray
    prompt: list[int] = field(default_factory=list)
    language: str | None = None  # None to identify it
    language_history: Counter[str] = field(default_factory=Counter)  # of its recording; the decoder adds to it
    speech_fraction: float = 1.0  # by the VAD
    text_required_until: Seconds = 0.0  # a segment that begins before this lies whole in the window, so needs text


class WindowResult(NamedTuple):
    """The best hypothesis for a window."""

    tokens: list[int]  # empty if there was no speech
    language: str  # in which it was decoded
    score: float
    detected_language: str  # the language ID of this window alone, whatever language the model was given
    ended: bool = True  # false if the model ran into the limit on tokens


def _choose_language(posterior: dict[str, float], history: Counter[str], weight: float) -> str:
    """Choose a window's language with the recording's `history` as a prior, and add the window to that history."""
    total = history.total() + 1e-9
    language = max(posterior, key=lambda code: posterior[code] * (history[code] / total + 1 / _LANGUAGE_SWITCH_ODDS))
    history.update({code: weight * probability for code, probability in posterior.items()})
    return language


def _example_segments(examples: Sequence[InContextExample]) -> list[Segment]:
    """Return the examples as segments that follow one another from time 0."""
    segments, start = [], 0.0
    for samples, text in examples:
        end = start + len(samples) / SAMPLE_RATE
        segments.append(Segment(start, end, text))
        start = end
    return segments


class WindowDecoder:
    """A Whisper or OWSM decoder for batches of windows.

    The audio of the in-context `examples` goes before each window's, and their text is forced as the start of the
    model's output.
    """

    def __init__(
        self,
        network: Whisper | Owsm,
        vocabulary: Vocabulary,
        device: str,
        decoding: Decoding,
        examples: Sequence[InContextExample] = (),
    ) -> None:
        self.network, self.vocabulary, self.device, self.decoding = network, vocabulary, device, decoding
        self.is_whisper = isinstance(network, Whisper)
        self._kv_buffer = torch.empty(0, 0)  # reused, since fresh memory costs a page fault for each 4 kB
        if decoding.ctc_weight and self.is_whisper:
            raise UserError("Whisper has no CTC head: leave the CTC weight at 0.")
        self._examples_audio = np.concatenate([np.zeros(0, np.float32), *(samples for samples, _ in examples)])
        self.examples_duration: Seconds = len(self._examples_audio) / SAMPLE_RATE
        self._examples_tokens = [token for _, text in examples for token in vocabulary.encode(text)]
        if decoding.uses_timestamps:
            self._forced_tokens = timestamped_tokens(vocabulary, _example_segments(examples))
        else:
            self._forced_tokens = [vocabulary.no_timestamps, *self._examples_tokens]
        if self.examples_duration > _MAX_EXAMPLE_SECONDS or len(self._forced_tokens) > _MAX_EXAMPLE_TOKENS:
            raise UserError(
                f"The examples are over {_MAX_EXAMPLE_SECONDS:.0f} s or {_MAX_EXAMPLE_TOKENS} tokens: give fewer."
            )

    def _encode(self, windows: list[WindowRequest]) -> tuple[AudioKv, Tensor | None]:
        """Return the cross-attention keys and values, and the CTC log-probabilities if the search uses them."""
        audio = pad_to_windows(
            [np.concatenate([self._examples_audio, window.samples]) for window in windows], self.device
        )
        batch_size, ctc_log_probs = _ENCODER_BATCH_SIZE[self.device], []
        for first in range(0, len(windows), batch_size):
            encoded = self.network.encode(audio[first : first + batch_size])
            tensors = [tensor for layer in self.network.decoder.project_audio_kv(encoded) for tensor in layer]
            if self._kv_buffer.shape[1] < len(windows):
                self._kv_buffer = tensors[0].new_empty(len(tensors), len(windows), *tensors[0].shape[1:])
            for buffer, tensor in zip(self._kv_buffer, tensors, strict=True):
                buffer[first : first + len(tensor)] = tensor
            if isinstance(self.network, Owsm) and self.decoding.ctc_weight:
                ctc_log_probs.append(self.network.ctc(encoded).float().log_softmax(-1))
        audio_kv = [(keys, values) for keys, values in self._kv_buffer[:, : len(windows)].split(2)]
        return audio_kv, torch.cat(ctc_log_probs) if ctc_log_probs else None

    def _identify_languages(self, audio_kv: AudioKv) -> tuple[list[dict[str, float]], list[float]]:
        """Return each window's language posterior and no-speech probability, from one step after the start token."""
        vocabulary, count = self.vocabulary, len(audio_kv[0][0])
        logits = IncrementalDecoder(self.network.decoder, audio_kv, [[vocabulary.start]] * count, max_tokens=0).logits
        rows = logits[:, list(vocabulary.languages.values())].softmax(1).tolist()
        posteriors = [dict(zip(vocabulary.languages, row, strict=True)) for row in rows]
        if vocabulary.no_speech is None:
            return posteriors, [0.0] * count
        return posteriors, logits.softmax(1)[:, vocabulary.no_speech].tolist()

    def _max_tokens(self, primer: list[int], frames: int) -> int:
        """Return the limit on a hypothesis's length: Whisper's unused positions, or OWSM's number of frames."""
        limit = self.network.config.text_positions - len(primer) if isinstance(self.network, Whisper) else frames
        return min(limit, self.decoding.max_tokens or limit)

    def _search(
        self,
        audio_kv: AudioKv,
        ctc_log_probs: Tensor | None,
        windows: list[WindowRequest],
        primers: list[list[int]],
        may_be_silent: list[bool],
        temperature: float,
    ) -> list[Hypothesis]:
        """Search once at `temperature`, and return a hypothesis for each window. This overwrites `audio_kv`."""
        decoding, vocabulary, offset = self.decoding, self.vocabulary, self.examples_duration
        beam = 1 if temperature else decoding.beam
        max_tokens = [self._max_tokens(primer, frames=audio_kv[0][0].shape[2]) for primer in primers]
        row_clips = [clip for clip in range(len(windows)) for _ in range(beam)]
        row_primers = [primers[clip] for clip in row_clips]
        decoder = IncrementalDecoder(self.network.decoder, audio_kv, row_primers, max(max_tokens))
        required = [vocabulary.time_token(offset + windows[clip].text_required_until) for clip in row_clips]
        rules = rules_for(vocabulary)(
            vocabulary,
            decoding.uses_timestamps,
            offset,
            torch.tensor(required, device=self.device),
            suppressed=() if decoding.digits else vocabulary.digit_tokens,
            may_be_empty=[row for row, clip in enumerate(row_clips) if may_be_silent[clip]],
        )
        ctc = None
        if ctc_log_probs is not None and isinstance(vocabulary, OwsmVocabulary) and not temperature:
            clips = torch.tensor(row_clips, device=self.device)
            ctc = CtcPrefixScorer(ctc_log_probs, clips, vocabulary.blank, vocabulary.end)
            for token in self._examples_tokens:
                ctc.advance(torch.full_like(clips, token))
        search = BeamSearch(beam, temperature, decoding.ctc_weight, length_normalised=self.is_whisper)
        return search.run(decoder, rules, max_tokens, ctc)

    def _is_looping(self, hypothesis: Hypothesis, window: WindowRequest) -> bool:
        tokens, duration = hypothesis.tokens, len(window.samples) / SAMPLE_RATE
        return is_repetitive(self.vocabulary, tokens) or is_too_long(self.vocabulary, tokens, duration)

    def _best_attempt(self, attempts: list[Hypothesis], window: WindowRequest) -> Hypothesis:
        """Return the attempt with the best mean score, preferring any that does not loop. Silence has no attempts."""
        if not attempts:
            return Hypothesis([], 0)
        return max(attempts, key=lambda attempt: (not self._is_looping(attempt, window), attempt.mean_score))

    def _search_with_fallback(
        self,
        audio_kv: AudioKv,
        ctc_log_probs: Tensor | None,
        windows: list[WindowRequest],
        primers: list[list[int]],
        no_speech_probabilities: list[float],
    ) -> list[Hypothesis]:
        """Search the windows that are not silent, and retry those that fail at each next temperature."""
        silence_signs = [
            (probability > _MAX_NO_SPEECH_PROBABILITY, window.speech_fraction < _MIN_SPEECH_FRACTION)
            for probability, window in zip(no_speech_probabilities, windows, strict=True)
        ]
        pending = [clip for clip, signs in enumerate(silence_signs) if not all(signs)]
        if len(pending) < len(windows):
            audio_kv = select_clips(audio_kv, pending)
            ctc_log_probs = None if ctc_log_probs is None else ctc_log_probs[pending]
        attempts: list[list[Hypothesis]] = [[] for _ in windows]
        for temperature in self.decoding.temperatures:
            if not pending:
                break
            pending_windows, pending_primers = [windows[clip] for clip in pending], [primers[clip] for clip in pending]
            if any(attempts):  # a search overwrites the keys and values, and few windows need a second one
                audio_kv, ctc_log_probs = self._encode(pending_windows)
            may_be_silent = [any(silence_signs[clip]) for clip in pending]
            hypotheses = self._search(
                audio_kv, ctc_log_probs, pending_windows, pending_primers, may_be_silent, temperature
            )
            failed = []
            for clip, hypothesis in zip(pending, hypotheses, strict=True):
                is_unlikely = hypothesis.mean_score < _MIN_MEAN_LOG_PROB
                if is_unlikely and any(silence_signs[clip]):  # the second sign of silence
                    attempts[clip].clear()  # any earlier attempt was a loop
                    continue
                # OWSM's label smoothing keeps its scores low, so only a loop is a sign that it went wrong.
                if self._is_looping(hypothesis, windows[clip]) or (is_unlikely and self.is_whisper):
                    failed.append(clip)
                attempts[clip].append(hypothesis)
            pending = failed
        return list(map(self._best_attempt, attempts, windows, strict=True))

    @torch.inference_mode()
    def __call__(self, windows: list[WindowRequest]) -> list[WindowResult]:
        audio_kv, ctc_log_probs = self._encode(windows)
        posteriors, no_speech_probabilities = self._identify_languages(audio_kv)
        languages, primers = [], []
        for window, posterior, no_speech in zip(windows, posteriors, no_speech_probabilities, strict=True):
            weight = len(window.samples) * (1 - no_speech)
            language = window.language or _choose_language(posterior, window.language_history, weight)
            task_tokens = self.vocabulary.language_and_task(language, self.decoding.to)
            languages.append(language)
            primers.append(context_tokens(self.vocabulary, window.prompt) + task_tokens + self._forced_tokens)
        hypotheses = self._search_with_fallback(audio_kv, ctc_log_probs, windows, primers, no_speech_probabilities)
        return [
            WindowResult(hypothesis.tokens, language, hypothesis.score, likeliest_language(posterior), hypothesis.ended)
            for hypothesis, language, posterior in zip(hypotheses, languages, posteriors, strict=True)
        ]
