"""Define Whisper (Radford et al., 2022): two convolutions, then a Transformer encoder and decoder."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from owsmith.models.networks.blocks import Decoder, EncoderLayer, LayerConfig, sinusoids
from owsmith.models.networks.features import FRAME_SAMPLES, mel_power

AUDIO_POSITIONS = 1500  # encoder frames in 30 s


@dataclass(frozen=True)
class WhisperConfig:
    """The config of a Whisper. The field names are stored in checkpoints."""

    width: int
    heads: int
    encoder_layers: int
    decoder_layers: int
    mels: int = 80
    vocabulary: int = 51_865  # the number of tokens
    text_positions: int = 448  # the longest token sequence, prompt included

    @property
    def layer_config(self) -> LayerConfig:
        return LayerConfig(self.width, self.heads, 4 * self.width, nn.GELU, norm_epsilon=1e-5, key_bias=False)


class WhisperEncoder(nn.Module):
    """Two convolutions that halve the frame rate, sinusoidal positions, and Transformer layers."""

    positions: Tensor

    def __init__(self, config: WhisperConfig) -> None:
        super().__init__()
        width = config.width
        self.conv1 = nn.Conv1d(config.mels, width, 3, padding=1)
        self.conv2 = nn.Conv1d(width, width, 3, stride=2, padding=1)
        # Fixed, but stored: the released checkpoints hold them rounded, and were trained so.
        self.register_buffer("positions", torch.empty(AUDIO_POSITIONS, width))
        if not self.positions.is_meta:
            self.positions[:] = torch.cat(sinusoids(torch.arange(AUDIO_POSITIONS), width // 2, width // 2 - 1), dim=-1)
        self.layers = nn.ModuleList(EncoderLayer(config.layer_config) for _ in range(config.encoder_layers))
        self.norm = config.layer_config.norm()

    def layer_outputs(self, features: Tensor) -> Iterator[Tensor]:
        """Yield the output of each Transformer layer in turn."""
        x = functional.gelu(self.conv1(features.to(self.norm.weight.dtype)))
        x = functional.gelu(self.conv2(x)).transpose(1, 2).contiguous()
        x = x + self.positions[: x.shape[1]].to(self.norm.weight.dtype)
        for layer in self.layers:
            x = layer(x)
            yield x

    def forward(self, features: Tensor) -> Tensor:
        """Encode up to 30 s of features. Nothing is padded here, so shorter input is cheaper."""
        for output in self.layer_outputs(features):
            last_output = output
        return self.norm(last_output)


class WhisperDecoder(Decoder):
    """A Transformer decoder with learned positions, whose output layer is tied to its token embedding."""

    def __init__(self, config: WhisperConfig) -> None:
        super().__init__(config.layer_config, config.decoder_layers, config.vocabulary, output_bias=False)
        self.positions = nn.Embedding(config.text_positions, config.width)
        for embedding in (self.embedding, self.positions):  # PyTorch's unit variance is far too much for a tied output
            nn.init.normal_(embedding.weight, std=0.02)
        self.tie_weights()

    def tie_weights(self) -> None:
        self.output.weight = self.embedding.weight

    def embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        # In a batch, a row that has used all its positions idles on while the others finish.
        return self.embedding(tokens) + self.positions(positions.clamp(max=self.positions.num_embeddings - 1))


class Whisper(nn.Module):
    """An attention encoder-decoder that takes waveforms."""

    def __init__(self, config: WhisperConfig) -> None:
        super().__init__()
        self.config = config
        self.encoder, self.decoder = WhisperEncoder(config), WhisperDecoder(config)

    def features(self, audio: Tensor) -> Tensor:
        """Return log-mel features, floored at 80 dB below each clip's peak and scaled to about -1 to 1."""
        mel = mel_power(audio, FRAME_SAMPLES, self.config.mels)[..., :-1].log10()
        return (mel.maximum(mel.amax((1, 2), keepdim=True) - 8) + 4) / 4

    def encode(self, audio: Tensor, specaug_mask: Tensor | None = None) -> Tensor:
        """Return the encoder output for waveforms. `specaug_mask` is false at the features that SpecAugment hides."""
        features = self.features(audio)
        return self.encoder(features if specaug_mask is None else features * specaug_mask[:, :-1].mT)

    def forward(self, audio: Tensor, tokens: Tensor) -> Tensor:
        """Return the logits of the token that follows each of `tokens`."""
        return self.decoder.output(self.decoder(tokens, self.encode(audio)))
