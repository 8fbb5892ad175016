"""Define the Transformer layers that all the networks share."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from owsmith.models.networks.cache import KeysAndValues, KvCache, LayerCache


@dataclass(frozen=True)
class LayerConfig:
    """The hyperparameters of one layer. `hidden` is the size of the feed-forward network."""

    width: int
    heads: int
    hidden: int
    activation: Callable[[], nn.Module]
    norm_epsilon: float
    key_bias: bool = True
    query_key_norm: bool = False
    dropout: float = 0.0
    attention_dropout: float = 0.0

    def norm(self, width: int | None = None) -> nn.LayerNorm:
        """Create a LayerNorm with this epsilon, by default of the layer's width."""
        return nn.LayerNorm(width or self.width, self.norm_epsilon)


class Attention(nn.Module):
    """Multi-head self- or cross-attention, with optional QK normalisation."""

    def __init__(self, config: LayerConfig) -> None:
        super().__init__()
        self.heads, self.dropout = config.heads, config.attention_dropout
        self.query = nn.Linear(config.width, config.width)
        self.key = nn.Linear(config.width, config.width, bias=config.key_bias)
        self.value = nn.Linear(config.width, config.width)
        self.out = nn.Linear(config.width, config.width)
        head_width = config.width // config.heads
        self.query_norm = config.norm(head_width) if config.query_key_norm else nn.Identity()
        self.key_norm = config.norm(head_width) if config.query_key_norm else nn.Identity()

    def _split_heads(self, values: Tensor) -> Tensor:
        return values.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def project_queries(self, x: Tensor) -> Tensor:
        """Project `x` to queries, of shape (batch, heads, time, head width)."""
        return self.query_norm(self._split_heads(self.query(x)))

    def project_kv(self, source: Tensor) -> KeysAndValues:
        """Project `source` to keys and values, each of shape (batch, heads, time, head width)."""
        return self.key_norm(self._split_heads(self.key(source))), self._split_heads(self.value(source))

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, causal: bool) -> Tensor:
        """Apply scaled dot-product attention. The CPU kernels override this."""
        dropout = self.dropout if self.training else 0.0
        return functional.scaled_dot_product_attention(queries, keys, values, mask, dropout, is_causal=causal)

    def forward(
        self, x: Tensor, kv: KeysAndValues | None = None, mask: Tensor | None = None, causal: bool = False
    ) -> Tensor:
        """Attend to the keys and values in `kv`, or to `x` itself if there are none.

        `kv` may have fewer rows than `x`. Consecutive rows of `x` then share one, as the beams of a clip do.
        """
        keys, values = kv or self.project_kv(x)
        queries = self.project_queries(x.reshape(len(keys), -1, x.shape[-1]))
        return self.out(self.attend(queries, keys, values, mask, causal).transpose(1, 2).reshape(x.shape))


class FeedForward(nn.Module):
    """The position-wise feed-forward network."""

    def __init__(self, config: LayerConfig) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(config.width, config.hidden), nn.Linear(config.hidden, config.width)
        self.activation, self.dropout = config.activation(), nn.Dropout(config.dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.dropout(self.activation(self.up(x))))


class EncoderLayer(nn.Module):
    """A pre-norm Transformer encoder layer: self-attention, then a feed-forward network."""

    def __init__(self, config: LayerConfig) -> None:
        super().__init__()
        self.attention, self.attention_norm = Attention(config), config.norm()
        self.feed_forward, self.feed_forward_norm = FeedForward(config), config.norm()
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        x = x + self.dropout(self.attention(self.attention_norm(x), mask=mask))
        return x + self.dropout(self.feed_forward(self.feed_forward_norm(x)))


class DecoderLayer(nn.Module):
    """A pre-norm Transformer decoder layer: causal self-attention, cross-attention, then a feed-forward network."""

    def __init__(self, config: LayerConfig) -> None:
        super().__init__()
        self.attention, self.attention_norm = Attention(config), config.norm()
        self.cross_attention, self.cross_attention_norm = Attention(config), config.norm()
        self.feed_forward, self.feed_forward_norm = FeedForward(config), config.norm()
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, audio: Tensor | KeysAndValues, cache: LayerCache | None = None) -> Tensor:
        normed = self.attention_norm(x)
        if cache:
            x = x + self.attention(normed, cache.extend(self.attention.project_kv(normed)), cache.mask)
        else:
            x = x + self.dropout(self.attention(normed, causal=True))
        audio_kv = self.cross_attention.project_kv(audio) if isinstance(audio, Tensor) else audio
        x = x + self.dropout(self.cross_attention(self.cross_attention_norm(x), audio_kv))
        return x + self.dropout(self.feed_forward(self.feed_forward_norm(x)))


class Decoder(nn.Module):
    """The base class of the text decoders. A subclass defines how tokens and their positions are embedded."""

    def __init__(self, config: LayerConfig, layers: int, vocabulary_size: int, output_bias: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, config.width)
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(layers))
        self.norm = config.norm()
        self.output = nn.Linear(config.width, vocabulary_size, bias=output_bias)

    def embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        raise NotImplementedError

    def project_audio_kv(self, encoded: Tensor) -> list[KeysAndValues]:
        """Project the encoder output to each layer's cross-attention keys and values, for reuse at every step."""
        return [layer.cross_attention.project_kv(encoded) for layer in self.layers if isinstance(layer, DecoderLayer)]

    def forward(self, tokens: Tensor, audio: Tensor | list[KeysAndValues], cache: KvCache | None = None) -> Tensor:
        """Return the final hidden states, which `self.output` turns into logits.

        `audio` is the encoder output, or its projected keys and values. With a `cache`, `tokens` continue those in it.
        """
        positions = cache.reserve(tokens.shape[1]) if cache else torch.arange(tokens.shape[1], device=tokens.device)
        x = self.embed(tokens, positions)
        for index, layer in enumerate(self.layers):
            x = layer(x, audio if isinstance(audio, Tensor) else audio[index], cache.layer(index) if cache else None)
        return self.norm(x)


def sinusoids(positions: Tensor, count: int, steps: int) -> tuple[Tensor, Tensor]:
    """Return the sines and cosines of `count` frequencies, which fall from 1 to 1/10,000 in `steps` equal ratios."""
    angles = positions[..., None] * torch.exp(torch.arange(count, device=positions.device) * -(math.log(1e4) / steps))
    return angles.sin(), angles.cos()
