"""Load the acoustic model for forced alignment: the universal aligner, a CTC model of transformers, or OWSM-CTC."""

import copy
import json
import pickle
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from owsmith.models.checkpoints.ctc_head import is_ctc_head
from owsmith.models.checkpoints.layouts import is_hugging_face
from owsmith.models.cpu.wav2vec2 import quantise_wav2vec2
from owsmith.models.hub import fetch, import_transformers
from owsmith.models.precision import Compute
from owsmith.models.scoring.fixed_batches import FixedBatches
from owsmith.models.scoring.mms_adapters import adapter_for, read_adapter, with_adapter
from owsmith.models.scoring.universal_aligner import UniversalCtc
from owsmith.models.scoring.word_piece_aligner import (
    WORD_START,
    HuggingFaceWordPieceCtc,
    OwsmWordPieceCtc,
    WordPieceCtc,
)
from owsmith.schemas.errors import UserError
from owsmith.schemas.units import SAMPLE_RATE

_PROBE_SAMPLES = 5120  # a whole number of frames at any usual frame rate
_MIN_INPUT_SAMPLES = SAMPLE_RATE // 4  # the convolutions fail on a very short input
_LENGTH_STEP_SAMPLES = 2 * SAMPLE_RATE


def _load_pretrained(name: str, folder: Path) -> tuple[Any, Any, Any]:
    """Load and check a model's network, tokenizer and feature extractor."""
    transformers = import_transformers()
    try:
        network, loading_info = transformers.AutoModelForCTC.from_pretrained(
            folder, weights_only=True, dtype=torch.float32, output_loading_info=True
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    except (ValueError, OSError, AttributeError, TypeError, pickle.UnpicklingError) as error:
        raise UserError(
            f"{name} is not a CTC model that transformers can load: name one in measure.aligners."
        ) from error
    # transformers initialises missing weights at random. Only training uses the embedding of a masked frame.
    missing = sorted(key for key in loading_info["missing_keys"] if not key.endswith("masked_spec_embed"))
    if missing:
        raise UserError(f"{name} lacks the weight {missing[0]}: name a model that was fine-tuned with CTC.")
    if extractor.sampling_rate != SAMPLE_RATE:
        raise UserError(f"{name} takes audio at {extractor.sampling_rate} Hz: name an aligner for 16 kHz.")
    return network, tokenizer, extractor


def _symbol(token: str, word_separators: tuple[str, ...]) -> str:
    """Return the text that a token stands for: a space, a lower-case character, or nothing for a special token."""
    if token in word_separators:
        return " "
    return token.lower() if len(token) == 1 else ""


class HuggingFaceCtc:
    """A model of transformers' `AutoModelForCTC`, such as wav2vec2, MMS, w2v-bert, Omnilingual ASR or Parakeet.

    Attributes:
        tokens: The tokenizer's token for each output column; empty for the blank.
        symbols: The text of each output column: a lower-case character, a space between words, or nothing.
        blank: The column of the CTC blank.
        frame_samples: The number of audio samples per output frame.
        batch_size: How many threads should call it at once.
        adapters: The names of an MMS model's language adapters; empty for any other model.
    """

    def __init__(self, name: str, compute: Compute) -> None:
        self._name, self._folder, self._compute = name, fetch(name), compute
        network, tokenizer, self._extractor = _load_pretrained(name, self._folder)
        compute.prepare(network)
        self.batch_size = compute.batch_size
        for module in network.modules():
            if isinstance(module, nn.BatchNorm1d):  # its statistics must be in the format of its weights
                module.to(compute.dtype)
        if compute.quantised_linear:
            quantise_wav2vec2(network, compute.quantised_linear)
        # MMS's vocabulary has a table for each of its adapters.
        self.adapters = frozenset(tokenizer.vocab if getattr(tokenizer, "target_lang", None) else ())
        self._use_network(network, tokenizer, network.config.vocab_size)
        self._measure_frame_samples()

    def _measure_frame_samples(self) -> None:
        """Set `frame_samples`, the model's stride, from the lengths of its output for two silent clips.

        Each family's config states the stride in its own way, and some leave out a last subsampling layer.
        """
        self.frame_samples = 0  # so that these two clips get no padding
        short_frames = len(self._logits(np.zeros(_PROBE_SAMPLES, np.float32)))
        long_frames = len(self._logits(np.zeros(2 * _PROBE_SAMPLES, np.float32)))
        self.frame_samples = _PROBE_SAMPLES // (long_frames - short_frames)

    def _use_network(self, network: Any, tokenizer: Any, vocab_size: int) -> None:
        """Set the network, and `tokenizer`, `blank`, `tokens` and `symbols` for its `vocab_size` columns."""
        self._network, self.tokenizer = network, tokenizer
        self._waveform_logits = FixedBatches(lambda audio: self._batch_logits(input_values=audio), self.batch_size)
        config = self._network.config
        # transformers' CTC decoding takes the tokenizer's padding for the blank. A config's pad_token_id may be
        # that of another vocabulary, as it is in models that were converted from fairseq.
        candidates = getattr(config, "blank_token_id", None), tokenizer.pad_token_id, config.pad_token_id
        self.blank: int = next(blank for blank in candidates if blank is not None and blank < vocab_size)
        self.tokens: list[str] = [token or "" for token in tokenizer.convert_ids_to_tokens(list(range(vocab_size)))]
        self.tokens[self.blank] = ""
        word_separators = getattr(tokenizer, "word_delimiter_token", "|"), WORD_START
        self.symbols = [_symbol(token, word_separators) for token in self.tokens]

    def supports_language(self, language: str) -> bool | None:
        """Tell whether the model was trained on the language. Returns None if its files list no languages."""
        return adapter_for(language, self.adapters) is not None if self.adapters else None

    def for_language(self, language: str) -> Self:
        """Return a copy of the model with the language's adapter, or the model itself if there is none to load."""
        adapter = adapter_for(language, self.adapters)
        if adapter is None or adapter == self.tokenizer.target_lang:
            return self
        weights = read_adapter(self._name, adapter)
        adapted = copy.copy(self)
        tokenizer = type(self.tokenizer).from_pretrained(self._folder, target_lang=adapter)
        adapted._use_network(with_adapter(self._network, weights), tokenizer, len(weights["lm_head.weight"]))
        return adapted

    @torch.inference_mode()
    def _batch_logits(self, **inputs: Tensor) -> Tensor:
        for name, tensor in inputs.items():
            inputs[name] = tensor.to(self._compute.device, self._compute.dtype if tensor.is_floating_point() else None)
        return self._network(**inputs).logits

    def _logits(self, audio: np.ndarray) -> Tensor:
        """Pad a clip, because a frame's receptive field reaches past its own samples, and return its logits."""
        shortfall = _MIN_INPUT_SAMPLES - len(audio)
        if type(self._extractor).__name__ != "Wav2Vec2FeatureExtractor":
            # The log-mels of zeros would move the mean and variance that the features are normalised by.
            audio = np.pad(audio, (0, max(self.frame_samples, shortfall)), "symmetric" if len(audio) else "constant")
            return self._batch_logits(**self._extractor(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt"))[0]
        # This does what the extractor would, without its checks.
        audio = np.pad(audio, (0, max(self.frame_samples // 2, shortfall)))
        if self._extractor.do_normalize:
            audio = (audio - audio.mean()) / np.sqrt(audio.var() + 1e-7)
        if self.frame_samples:
            audio = np.pad(audio, (0, self._compute.padded_length(len(audio), _LENGTH_STEP_SAMPLES) - len(audio)))
        return self._waveform_logits(torch.from_numpy(audio))

    def log_probabilities(self, audio: np.ndarray) -> np.ndarray:
        """Return the CTC log-probabilities of a 16 kHz clip: a row per whole frame, and a column per symbol."""
        return self._logits(audio)[: len(audio) // self.frame_samples].float().log_softmax(-1).cpu().numpy()


LetterCtc = HuggingFaceCtc | UniversalCtc
CtcModel = LetterCtc | WordPieceCtc


@cache
def lists_languages(name: str) -> bool:
    """Tell, without loading it, whether a model knows its own languages: a universal head, OWSM-CTC and MMS do."""
    folder = fetch(name)
    if is_ctc_head(folder) or not is_hugging_face(folder):
        return True
    tokenizer_config = folder / "tokenizer_config.json"
    return tokenizer_config.is_file() and bool(json.loads(tokenizer_config.read_bytes()).get("target_lang"))


def load_aligner(name: str, compute: Compute) -> CtcModel:
    """Load a CTC model from a folder or the Hugging Face Hub, in the wrapper that suits its vocabulary."""
    folder = fetch(name)
    if is_ctc_head(folder):
        return UniversalCtc(folder, compute)
    if not is_hugging_face(folder):
        return OwsmWordPieceCtc(name, compute)
    model = HuggingFaceCtc(name, compute)
    if any(token.startswith(WORD_START) and token != WORD_START for token in model.tokens):
        return HuggingFaceWordPieceCtc(
            model.tokenizer, model.tokens, model.blank, model.frame_samples, model.log_probabilities
        )
    special = set(model.tokenizer.all_special_tokens)
    text_tokens = [token for token in model.tokens if token and token not in special and not token.startswith("<")]
    letters = [token for token in text_tokens if len(token) == 1]
    if 2 * len(letters) < len(text_tokens):
        raise UserError(f"{name} writes neither letters nor SentencePiece pieces: name another aligner.")
    return model
