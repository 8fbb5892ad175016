"""Load a Whisper model once for both of its uses in a build: as the aligner's encoder, and to score lines."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from owsmith.models.checkpoints.layouts import load_model
from owsmith.models.cpu.decoding import optimise_for_scoring
from owsmith.models.networks.whisper import Whisper
from owsmith.models.precision import Compute
from owsmith.models.tokens.vocabulary import Vocabulary
from owsmith.schemas.units import SAMPLE_RATE, WINDOW_SAMPLES, Seconds

PADDING_SECONDS: Seconds = 1.0
_LENGTH_STEP_SAMPLES = 5 * SAMPLE_RATE


@cache
def load_whisper(name: str, compute: Compute) -> tuple[Whisper, Vocabulary] | None:
    """Return a Whisper's network, prepared for inference, and its vocabulary. Return None for any other model."""
    model = load_model(name)
    if not isinstance(model.network, Whisper):
        return None
    network = compute.prepare(model.network)
    if compute.quantised_linear:
        optimise_for_scoring(network, compute.quantised_linear)
    return network, model.vocabulary


def pad_with_silence(audio: np.ndarray, compute: Compute, padding: Seconds = PADDING_SECONDS) -> Tensor:
    """Return a clip followed by at least `padding` seconds of silence, up to 30 s in all.

    Whisper was trained on clips padded to 30 s, and needs that padding to generate text. For alignment, language ID
    and scoring a given text, one second does as well at a fraction of the cost.
    """
    length = compute.padded_length(len(audio) + round(padding * SAMPLE_RATE), _LENGTH_STEP_SAMPLES)
    return torch.from_numpy(np.pad(audio, (0, length - len(audio)))[:WINDOW_SAMPLES])
