"""Decode whole windows for evaluation, without VAD or temperature fallback, so the results are the model's own.

Only audio that is longer than a window is cut at its pauses, as `transcribe` does.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from owsmith.models.decoding.ctc_windows import CtcGreedyDecoder, CtcWindowResult, spike_frames
from owsmith.models.decoding.long_form import split_segments
from owsmith.models.decoding.recogniser import Recogniser
from owsmith.models.decoding.window_decoder import WindowDecoder, WindowRequest
from owsmith.models.networks.owsm_ctc import OwsmCtc
from owsmith.models.tokens.multitask import prompt_tokens
from owsmith.models.tokens.owsm import OwsmVocabulary
from owsmith.schemas.errors import UserError
from owsmith.schemas.transcript import Decoding, Segment
from owsmith.schemas.units import WINDOW_SAMPLES


class DecodeRequest(NamedTuple):
    """One window to decode, with the conditioning that the model gets."""

    samples: np.ndarray
    language: str | None = None  # None lets the model identify it
    target: str | None = None  # the language to translate into
    prompt: str = ""


class DecodeResult(NamedTuple):
    """A model's hypothesis for one window."""

    text: str
    detected_language: str | None  # the model's own language ID, whatever language it was given
    segments: Sequence[Segment] = ()


@dataclass(frozen=True)
class EvaluationDecoder:
    """Decodes windows in batches, with either an encoder-decoder model or OWSM-CTC."""

    recogniser: Recogniser
    decoding: Decoding

    def __post_init__(self) -> None:
        if self._is_ctc and (self.decoding.beam > 1 or self.decoding.ctc_weight):
            raise UserError("OWSM-CTC has no decoder: leave the beam and the CTC weight as they are.")

    @property
    def _is_ctc(self) -> bool:
        return isinstance(self.recogniser.model.network, OwsmCtc)

    @property
    def predicts_timestamps(self) -> bool:
        return not self._is_ctc

    def _batches(self, requests: list[DecodeRequest]) -> list[list[DecodeRequest]]:
        size = self.recogniser.batch_size(self.decoding)
        return [requests[start : start + size] for start in range(0, len(requests), size)]

    def _decode_ctc(self, requests: list[DecodeRequest], detect_language: bool) -> Iterator[DecodeResult]:
        """Decode greedily with OWSM-CTC. All the requests must have the same language, target and prompt."""
        network, vocabulary = self.recogniser.model.network, self.recogniser.model.vocabulary
        assert isinstance(network, OwsmCtc) and isinstance(vocabulary, OwsmVocabulary)
        _, language, target, prompt = requests[0]

        def encode(language: str | None, target: str | None) -> list[CtcWindowResult]:
            reader = CtcGreedyDecoder(network, vocabulary, self.recogniser.compute.device, language, target, prompt)
            outputs: list[CtcWindowResult] = []
            for batch in self._batches(requests):
                outputs.extend(reader([request.samples for request in batch]))
            return outputs

        # Language ID needs the token for an unknown language. A model without it must be given some language.
        has_language_id = vocabulary.no_language is not None
        default_language = None if has_language_id else next(iter(vocabulary.languages))
        outputs = encode(language or default_language, target)
        detected: list[str | None] = [None] * len(requests)
        if detect_language and has_language_id:
            detected = [frames.language for frames in encode(None, None)]
        for frames, detected_language in zip(outputs, detected, strict=True):
            tokens = frames.tokens[spike_frames(frames.tokens, vocabulary.blank)]
            yield DecodeResult(vocabulary.decode(tokens).strip(), detected_language)

    def _decode_autoregressive(self, requests: list[DecodeRequest], timed: bool) -> Iterator[DecodeResult]:
        """Decode with an attention decoder. All the requests must have the same target."""
        network, vocabulary = self.recogniser.model.network, self.recogniser.model.vocabulary
        assert not isinstance(network, OwsmCtc)
        ctc_weight = 0.0 if timed else self.decoding.ctc_weight
        decoding = replace(self.decoding, to=requests[0].target, timestamps=timed, ctc_weight=ctc_weight)
        reader = WindowDecoder(network, vocabulary, self.recogniser.compute.device, decoding)
        for batch in self._batches(requests):
            windows = [
                WindowRequest(request.samples, prompt_tokens(vocabulary, request.prompt), request.language)
                for request in batch
            ]
            for output in reader(windows):
                closed_segments, _ = split_segments(vocabulary, output.tokens, 0.0)
                yield DecodeResult(vocabulary.decode(output.tokens).strip(), output.detected_language, closed_segments)

    def _decode_long(self, request: DecodeRequest) -> DecodeResult:
        decoding = replace(self.decoding, language=request.language, to=request.target, prompt=request.prompt)
        (transcript,) = self.recogniser.transcribe([request.samples], decoding)
        return DecodeResult(transcript.text, None, transcript.segments)

    def __call__(
        self, requests: Sequence[DecodeRequest], timestamps: bool = False, detect_language: bool = False
    ) -> list[DecodeResult]:
        """Return a result for each request, in order.

        `timed` decodes timestamp tokens too. `detect_language` matters only to OWSM-CTC, where language ID costs a
        second pass.
        """
        groups = defaultdict(list)
        results: dict[int, DecodeResult] = {}
        # Windows of similar length share a batch, so that its hypotheses end at about the same step.
        for index, request in sorted(enumerate(requests), key=lambda pair: len(pair[1].samples)):
            conditioning = (request.language, request.target, request.prompt) if self._is_ctc else (request.target,)
            if len(request.samples) > WINDOW_SAMPLES:
                results[index] = self._decode_long(request)
            else:
                groups[conditioning].append(index)
        for indices in groups.values():
            group = [requests[index] for index in indices]
            if self._is_ctc:
                decoded = self._decode_ctc(group, detect_language)
            else:
                decoded = self._decode_autoregressive(group, timestamps)
            results.update(zip(indices, decoded, strict=True))
        return [results[index] for index in range(len(requests))]
