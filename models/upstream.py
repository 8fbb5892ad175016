"""Extract frame-level features from a frozen upstream: a speech model's hidden states, filter banks or MFCCs.

"Upstream" is SUPERB's term. Probes are trained on these features, and pre-training clusters them into its targets.
"""

import json
import math
import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from owsmith.models import hub
from owsmith.models.checkpoints.layouts import is_hugging_face, load_any_model
from owsmith.models.model import BareModel, Model
from owsmith.models.networks.features import mel_power
from owsmith.models.networks.owsm_ctc import PREFIX_FRAMES, OwsmCtc
from owsmith.models.networks.probe import PROBE_INPUT_SIZE
from owsmith.models.networks.wavlablm import UNIT_SAMPLES, WAVLABLM_PRESETS, WavLabLm, unit_frames
from owsmith.models.networks.whisper import Whisper
from owsmith.models.precision import Compute
from owsmith.models.tokens.owsm import OwsmVocabulary
from owsmith.schemas.errors import UserError
from owsmith.schemas.units import SAMPLE_RATE, WINDOW_SAMPLES

FBANK, MFCC = "fbank", "mfcc"
_BUILT_IN = (FBANK, MFCC, *WAVLABLM_PRESETS)
MIN_CLIP_SAMPLES = SAMPLE_RATE // 4
_MFCC_COEFFICIENTS, _MFCC_MELS, _MFCC_LIFTER = 13, 23, 22  # Kaldi's defaults, which HuBERT's first targets use

# Maps one clip to features of shape (layers, frames, channels), at any constant frame rate.
FeatureExtractor = Callable[[Tensor], Tensor]


def _filter_banks(audio: Tensor) -> Tensor:
    return mel_power(audio[None], 1024, PROBE_INPUT_SIZE, frame=1024, hop=UNIT_SAMPLES).log().mT


def _deltas(features: Tensor) -> Tensor:
    """Compute delta features along the last axis, by regression over five frames."""
    context = functional.pad(features, (2, 2), "replicate").unfold(-1, 5, 1)
    return (context * torch.arange(-2, 3, device=features.device)).sum(-1) / 10


def _mfcc(audio: Tensor) -> Tensor:
    """Compute MFCCs with deltas and delta-deltas. The clip's mean is subtracted, as it reflects the room, not words."""
    order = torch.arange(_MFCC_COEFFICIENTS)[:, None]
    mels = torch.arange(_MFCC_MELS)
    dct = torch.cos(math.pi * order * (mels + 0.5) / _MFCC_MELS) * math.sqrt(2 / _MFCC_MELS)
    liftered_dct = dct * (1 + _MFCC_LIFTER / 2 * torch.sin(math.pi * order / _MFCC_LIFTER))
    with torch.autocast(audio.device.type, enabled=False):
        cepstra = liftered_dct.to(audio.device) @ mel_power(audio[None], 512, _MFCC_MELS).log()
    deltas = _deltas(cepstra)
    features = torch.cat([cepstra - cepstra.mean(2, keepdim=True), deltas, _deltas(deltas)], dim=1)
    return features[..., 1::2][..., : unit_frames(len(audio))].mT  # from 10 ms frames to 20 ms frames


def _hidden_states(layers: nn.ModuleList, encode: Callable[[], Tensor]) -> Tensor:
    """Call `encode`, and return the input of each layer followed by the encoder's output."""
    states: list[Tensor] = []
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(lambda _, inputs: states.append(inputs[0])))
        output = encode()
    return torch.cat([state.float() for state in (*states, output)])


def _wavlablm_states(network: WavLabLm, audio: Tensor) -> Tensor:
    return _hidden_states(network.encoder.layers, lambda: network(audio[None]))


def _asr_encoder_states(model: Model, audio: Tensor) -> Tensor:
    """Return an ASR model's encoder states for a clip, which is padded to a full window as it was in training."""
    network, vocabulary = model.network, model.vocabulary
    padded = functional.pad(audio, (0, WINDOW_SAMPLES - len(audio)))[None]
    if isinstance(network, OwsmCtc):
        assert isinstance(vocabulary, OwsmVocabulary)
        language = None if vocabulary.no_language else next(iter(vocabulary.languages))
        prefix = torch.tensor([vocabulary.prefix(language)], device=audio.device)
        prompt = torch.tensor([[vocabulary.not_available]], device=audio.device)
        states = _hidden_states(network.layers, lambda: network.encode(padded, prefix, prompt))[:, PREFIX_FRAMES:]
    else:
        states = _hidden_states(network.encoder.layers, lambda: network.encode(padded))
    frame_samples = UNIT_SAMPLES if isinstance(network, Whisper) else network.config.frame_samples
    return states[:, : math.ceil(len(audio) / frame_samples)]


def _load_transformers_encoder(name: str, folder: Path, device: str) -> FeatureExtractor:
    transformers = hub.import_transformers()
    try:
        frontend = transformers.AutoFeatureExtractor.from_pretrained(folder)
        network = transformers.AutoModel.from_pretrained(folder, weights_only=True, dtype=torch.float32)
    except (ValueError, OSError) as error:
        raise UserError(f"{name} is no speech encoder that transformers can load: name another.") from error
    sample_rate = getattr(frontend, "sampling_rate", None)
    if sample_rate != SAMPLE_RATE:
        raise UserError(f"{name} takes audio at {sample_rate} Hz: name a speech encoder for 16 kHz.")
    encoder = (network.get_encoder() if network.config.is_encoder_decoder else network).eval().to(device)

    def extract(audio: Tensor) -> Tensor:
        inputs = frontend(audio.cpu().numpy(), sampling_rate=SAMPLE_RATE, return_tensors="pt").to(device)
        states = encoder(**inputs, output_hidden_states=True).hidden_states
        return torch.cat([state.float() for state in states if state.shape == states[-1].shape])

    return extract


def _load_extractor(name: str, device: str) -> FeatureExtractor:
    if name == FBANK:
        return _filter_banks
    if name == MFCC:
        return _mfcc
    if name in WAVLABLM_PRESETS:
        torch.manual_seed(0)
        return partial(_wavlablm_states, WavLabLm(WAVLABLM_PRESETS[name]).eval().to(device))
    path = hub.fetch(name)
    if is_hugging_face(path) and json.loads((path / "config.json").read_bytes()).get("model_type") != "whisper":
        return _load_transformers_encoder(name, path, device)
    model = load_any_model(name)
    model.network.to(device)
    if not isinstance(model, BareModel):
        return partial(_asr_encoder_states, model)
    if not isinstance(model.network, WavLabLm):
        raise UserError(f"{name} is a probe, and takes no audio itself: name an encoder.")
    return partial(_wavlablm_states, model.network)


def absolute_model_name(name: object) -> str:
    """Make a local model's path absolute, so that it is valid from any working directory. Other names are unchanged."""
    if name not in _BUILT_IN and os.path.exists(str(name)):
        return os.path.realpath(str(name))
    return str(name)


def version(name: str) -> str:
    """Return the string by which runs identify an upstream. For a local model it lists the files' sizes and times."""
    if name in _BUILT_IN:
        return name
    if not os.path.exists(name):
        return hub.version(name)
    path = hub.fetch(name)
    if hub.is_espnet(path):
        files = list(hub.espnet_files(path))
    else:
        patterns = ("*.json", "*.safetensors", hub.PICKLED_WEIGHTS)
        files = sorted(file for pattern in patterns for file in path.glob(pattern))
    return ";".join(f"{file.name}:{file.stat().st_size}:{file.stat().st_mtime_ns}" for file in files)


class Upstream:
    """A frozen feature extractor, resampled to 50 frames a second.

    `name` is `fbank`, `mfcc`, a WavLabLM preset (with random weights), or any speech model.
    """

    def __init__(self, name: str, compute: Compute) -> None:
        self.name = name
        self._compute = compute
        with torch.random.fork_rng(devices=[]):
            self._extract = _load_extractor(name, compute.device)
        self.num_layers, _, self.width = self(torch.zeros(MIN_CLIP_SAMPLES)).shape

    @torch.no_grad()
    def __call__(self, audio: Tensor) -> Tensor:
        """Return features of shape (layers, frames, channels) for one clip of 0.25 to 30 s.

        Layer 0 is the input of the encoder's first layer.
        """
        device, is_bf16 = self._compute.device, self._compute.precision == "bf16"
        # transformers draws random numbers for layer drop even in eval mode, which must not change a run's dropout.
        with torch.random.fork_rng(devices=[]), torch.autocast(device, torch.bfloat16, is_bf16):
            states = self._extract(audio.to(device))
        # Each 20 ms frame takes the upstream's frame that covers its centre.
        frames = unit_frames(len(audio))
        return states[:, (2 * torch.arange(frames) + 1) * states.shape[1] // (2 * frames)]
