"""Align any language with a CTC head on Whisper's frozen encoder. docs/aligner.md is its model card."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from owsmith.models.checkpoints.ctc_head import load_head
from owsmith.models.checkpoints.layouts import load_model
from owsmith.models.cpu.decoding import optimise_for_scoring
from owsmith.models.networks.ctc_head import SYMBOLS, UNKNOWN_LANGUAGE, CtcHead, CtcHeadConfig
from owsmith.models.networks.whisper import AUDIO_POSITIONS, Whisper
from owsmith.models.precision import Compute
from owsmith.schemas.errors import UserError
from owsmith.schemas.units import SAMPLE_RATE, WINDOW_SAMPLES

FRAME_SAMPLES = WINDOW_SAMPLES // AUDIO_POSITIONS
_PADDING_SAMPLES = SAMPLE_RATE  # the encoder was trained on clips that end in silence, and a second of it is enough


class FrozenEncoder:
    """A Whisper encoder that gives the outputs of some of its layers, as the input of a CTC head."""

    def __init__(self, name: str, layers: Sequence[int], compute: Compute) -> None:
        network = load_model(name).network
        if not isinstance(network, Whisper) or max(layers) > network.config.encoder_layers:
            raise UserError(f"{name} is not a Whisper with {max(layers)} encoder layers, which the aligner needs.")
        del network.decoder
        self.width = network.config.width
        self.features = self.width * len(layers)
        self._layers, self._device = layers, compute.device
        self._network = compute.prepare(network)
        if compute.quantised_linear:
            optimise_for_scoring(network, compute.quantised_linear)

    @torch.no_grad()
    def states(self, audio: np.ndarray) -> Tensor:
        """Return a row for each whole frame of a clip of at most 30 s: the normalised layer outputs, side by side."""
        padded = np.pad(audio, (0, min(_PADDING_SAMPLES, WINDOW_SAMPLES - len(audio))))
        features = self._network.features(torch.from_numpy(padded)[None].to(self._device))
        outputs = list(self._network.encoder.layer_outputs(features))
        chosen = [outputs[layer - 1][0, : len(audio) // FRAME_SAMPLES].float() for layer in self._layers]
        return torch.cat([functional.layer_norm(output, (self.width,)) for output in chosen], dim=1)


class UniversalCtc:
    """A CTC model that writes any language in romanised letters. Its attributes are those of `HuggingFaceCtc`."""

    blank = 0
    frame_samples = FRAME_SAMPLES

    def __init__(self, folder: Path, compute: Compute) -> None:
        self.symbols = list(SYMBOLS)
        self._device = compute.device
        self._head = load_head(folder).to(self._device)
        self.encoder = FrozenEncoder(self._head.config.encoder, self._head.config.encoder_layers, compute)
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
        return (head or self._head)(states, torch.tensor([self._language_id], device=states.device)).cpu().numpy()

    def log_probabilities(self, audio: np.ndarray) -> np.ndarray:
        """Return the CTC log-probabilities of a clip of at most 30 s: a row per whole frame, a column per symbol."""
        return self.read_states(self.encoder.states(audio))
