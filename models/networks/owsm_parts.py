"""What OWSM and OWSM-CTC share: their sizes, their features, their subsampling and their positions."""

from dataclasses import asdict, dataclass
from functools import reduce
from typing import Literal

import torch
from torch import Tensor, nn

from owsmith.models.networks.blocks import LayerShape, sinusoids
from owsmith.models.networks.branchformer import Branch
from owsmith.models.networks.features import HOP_SAMPLES, WINDOW_FRAMES, mel_power

FFT = 512
_STRIDES = {2: (2, 1), 4: (2, 2), 8: (2, 2, 2)}


@dataclass(frozen=True)
class Stack:
    """The sizes of some equal layers."""

    layers: int
    width: int
    heads: int
    hidden: int
    query_key_norm: bool = False
    dropout: float = 0.1
    attention_dropout: float = 0.1

    @property
    def shape(self) -> LayerShape:
        sizes = {name: value for name, value in asdict(self).items() if name != "layers"}
        return LayerShape(activation=nn.ReLU, norm_epsilon=1e-12, **sizes)


@dataclass(frozen=True, kw_only=True)
class EncoderConfig:
    encoder: Stack
    branch: Branch | None  # makes the encoder an E-Branchformer; without it, it is a Transformer
    mels: int = 80
    subsampling: Literal[2, 4, 8] = 4
    vocabulary: int = 50_002
    normalisation: Literal["global", "utterance"] = "global"

    @property
    def width(self) -> int:
        return self.encoder.width

    @property
    def frame_samples(self) -> int:
        return HOP_SAMPLES * self.subsampling

    @property
    def frames(self) -> int:
        """That a window is subsampled to."""
        return reduce(lambda frames, stride: (frames - 3) // stride + 1, _STRIDES[self.subsampling], WINDOW_FRAMES)


class Features(nn.Module):
    """Log-mel power, less the mean of the training data and over its deviation; or less the clip's own mean."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.mels, self.has_statistics = config.mels, config.normalisation == "global"
        if self.has_statistics:
            self.register_buffer("mean", torch.zeros(config.mels))
            self.register_buffer("std", torch.ones(config.mels))

    def log_mel(self, audio: Tensor) -> Tensor:
        return mel_power(audio, FFT, self.mels).log().transpose(1, 2)

    def forward(self, audio: Tensor, unmasked: Tensor | None = None) -> Tensor:
        mel = self.log_mel(audio) if unmasked is None else self.log_mel(audio) * unmasked
        return (mel - self.mean) / self.std if self.has_statistics else mel - mel.mean(1, keepdim=True)


class Subsampling(nn.Module):
    """Unpadded 3 x 3 convolutions over time and frequency, then one vector for each frame that is left."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.convs = nn.ModuleList()
        channels, bands = 1, config.mels
        for stride in _STRIDES[config.subsampling]:
            self.convs.append(nn.Conv2d(channels, config.width, 3, stride))
            channels, bands = config.width, (bands - 3) // stride + 1
        self.out = nn.Linear(channels * bands, config.width)

    def forward(self, features: Tensor) -> Tensor:
        x = features.to(next(self.parameters()).dtype).contiguous()[..., None].permute(0, 3, 1, 2)  # channels last
        for conv in self.convs:
            x = conv(x).relu_()
        return self.out(x.transpose(1, 2).flatten(2))


def with_positions(x: Tensor, positions: Tensor | None = None) -> Tensor:
    """Scaled by the root of the width, plus sines on the even channels and cosines on the odd."""
    width = x.shape[-1]
    positions = torch.arange(x.shape[1], device=x.device) if positions is None else positions
    waves = torch.stack(sinusoids(positions, width // 2, steps=width // 2), dim=-1).flatten(-2)
    return x * width**0.5 + waves.to(x.dtype)
