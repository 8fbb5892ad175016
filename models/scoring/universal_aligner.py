"""Align any language with a CTC head on Whisper's frozen encoder. docs/aligner.md is its model card."""

import copy
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from owsmith.models.checkpoints.ctc_head import load_head
from owsmith.models.networks.ctc_head import SYMBOLS, UNKNOWN_LANGUAGE, CtcHead, CtcHeadConfig
from owsmith.models.networks.whisper import AUDIO_POSITIONS, Whisper
from owsmith.models.precision import Compute
from owsmith.models.scoring.fixed_batches import FixedBatches
from owsmith.models.scoring.shared_whisper import load_whisper, pad_with_silence
from owsmith.schemas.errors import UserError
from owsmith.schemas.units import WINDOW_SAMPLES

FRAME_SAMPLES = WINDOW_SAMPLES // AUDIO_POSITIONS


class FrozenEncoder:
    """A Whisper encoder that gives the outputs of some of its layers, as the input of a CTC head."""

    def __init__(self, name: str, layers: Sequence[int], compute: Compute) -> None:
        loaded = load_whisper(name, compute)
        if not loaded or max(layers) > loaded[0].config.encoder_layers:
            raise UserError(f"{name} is not a Whisper with {max(layers)} encoder layers, which the aligner needs.")
        self._network, self._layers, self.compute = loaded[0], layers, compute
        self.width = self._network.config.width
        self.features = self.width * len(layers)
        self._states = FixedBatches(self._batch_states, compute.batch_size)

    def _batch_states(self, audio: Tensor) -> Tensor:
        features = self._network.features(audio.to(self.compute.device))
        outputs = list(self._network.encoder.layer_outputs(features))
        return torch.cat([functional.layer_norm(outputs[n - 1].float(), (self.width,)) for n in self._layers], dim=-1)

    def states(self, audio: np.ndarray) -> Tensor:
        """Return a row for each whole frame of a clip of at most 30 s: the normalised layer outputs, side by side."""
        return self._states(pad_with_silence(audio, self.compute))[: len(audio) // FRAME_SAMPLES]

    def serves(self, network: Whisper) -> bool:
        """Tell whether `output` gives the input of a network's decoder."""
        return network is self._network and self._layers[-1] == network.config.encoder_layers

    def output(self, states: Tensor) -> Tensor:
        """Turn states into the encoder's final output, by the scale and shift that its last normalisation adds."""
        norm = self._network.encoder.norm
        return states[:, -self.width :].to(norm.weight) * norm.weight + norm.bias


_frozen_encoder = cache(FrozenEncoder)  # heads that read the same layers can then share a pass


class UniversalCtc:
    """A CTC model that writes any language in romanised letters. Its attributes are those of `HuggingFaceCtc`."""

    blank = 0
    frame_samples = FRAME_SAMPLES

    def __init__(self, folder: Path, compute: Compute) -> None:
        self.symbols = list(SYMBOLS)
        self._device, self.batch_size = compute.device, compute.batch_size
        self._head = load_head(folder).to(self._device)
        self.encoder = _frozen_encoder(self._head.config.encoder, self._head.config.encoder_layers, compute)
        self._language_id = UNKNOWN_LANGUAGE

    def supports_language(self, language: str) -> bool:
        """Return True: the head reads the sounds of a language that it was not trained on, too."""
        return True

    def for_language(self, language: str) -> Self:
        """Return a copy that shares the weights, and spells as the language does if the head has learnt that."""
        adapted = copy.copy(self)
        adapted._language_id = self._head.config.language_id(language)
        return adapted

    def copy_head(self) -> CtcHead:
        """Return a copy of the head on the CPU, to adapt."""
        return copy.deepcopy(self._head).cpu()

    @property
    def head_config(self) -> CtcHeadConfig:
        """The configuration of the head, which the heads that are adapted from it share."""
        return self._head.config

    @torch.inference_mode()
    def read_states(self, states: Tensor, head: CtcHead | None = None) -> np.ndarray:
        """Return the CTC log-probabilities of the encoder's states, by the model's own head or by an adapted one."""
        language_ids = torch.tensor([self._language_id], device=self._device)
        return (head or self._head)(states.to(self._device).float(), language_ids).cpu().numpy()

    def log_probabilities(self, audio: np.ndarray) -> np.ndarray:
        """Return the CTC log-probabilities of a clip of at most 30 s: a row per whole frame, a column per symbol."""
        return self.read_states(self.encoder.states(audio))
