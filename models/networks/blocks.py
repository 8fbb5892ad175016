"""The Transformer parts that every model here is made of."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from owsmith.models.networks.cache import Cache, KeysAndValues, LayerCache


@dataclass(frozen=True)
class LayerShape:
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
        return nn.LayerNorm(width or self.width, self.norm_epsilon)


class Attention(nn.Module):
    def __init__(self, shape: LayerShape) -> None:
        super().__init__()
        self.heads, self.dropout = shape.heads, shape.attention_dropout
        self.query = nn.Linear(shape.width, shape.width)
        self.key = nn.Linear(shape.width, shape.width, bias=shape.key_bias)
        self.value = nn.Linear(shape.width, shape.width)
        self.out = nn.Linear(shape.width, shape.width)
        self.query_norm, self.key_norm = (
            shape.norm(shape.width // shape.heads) if shape.query_key_norm else nn.Identity() for _ in range(2)
        )

    def _split(self, values: Tensor) -> Tensor:
        return values.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def remember(self, source: Tensor) -> KeysAndValues:
        return self.key_norm(self._split(self.key(source))), self._split(self.value(source))

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, causal: bool) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        return functional.scaled_dot_product_attention(queries, keys, values, mask, dropout, is_causal=causal)

    def forward(
        self, x: Tensor, memory: KeysAndValues | None = None, mask: Tensor | None = None, causal: bool = False
    ) -> Tensor:
        """Attend to `x` itself, or to a memory. Neighbouring rows may share one, as the beams of a clip do."""
        keys, values = memory or self.remember(x)
        queries = self.query_norm(self._split(self.query(x).view(len(keys), -1, x.shape[-1])))
        return self.out(self.attend(queries, keys, values, mask, causal).transpose(1, 2).reshape(x.shape))


class FeedForward(nn.Module):
    def __init__(self, shape: LayerShape) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(shape.width, shape.hidden), nn.Linear(shape.hidden, shape.width)
        self.activation, self.dropout = shape.activation(), nn.Dropout(shape.dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.dropout(self.activation(self.up(x))))


class EncoderLayer(nn.Module):
    """Pre-norm: self-attention, then a feed-forward network."""

    def __init__(self, shape: LayerShape) -> None:
        super().__init__()
        self.attention, self.attention_norm = Attention(shape), shape.norm()
        self.feed_forward, self.feed_forward_norm = FeedForward(shape), shape.norm()
        self.dropout = nn.Dropout(shape.dropout)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        x = x + self.dropout(self.attention(self.attention_norm(x), mask=mask))
        return x + self.dropout(self.feed_forward(self.feed_forward_norm(x)))


class DecoderLayer(nn.Module):
    """Pre-norm: causal self-attention, attention to the audio, then a feed-forward network."""

    def __init__(self, shape: LayerShape) -> None:
        super().__init__()
        self.attention, self.attention_norm = Attention(shape), shape.norm()
        self.cross_attention, self.cross_attention_norm = Attention(shape), shape.norm()
        self.feed_forward, self.feed_forward_norm = FeedForward(shape), shape.norm()
        self.dropout = nn.Dropout(shape.dropout)

    def forward(self, x: Tensor, audio: Tensor | KeysAndValues, cache: LayerCache | None = None) -> Tensor:
        normed = self.attention_norm(x)
        if cache:
            x = x + self.attention(normed, cache.extend(self.attention.remember(normed)), cache.mask)
        else:
            x = x + self.dropout(self.attention(normed, causal=True))
        memory = self.cross_attention.remember(audio) if isinstance(audio, Tensor) else audio
        x = x + self.dropout(self.cross_attention(self.cross_attention_norm(x), memory))
        return x + self.dropout(self.feed_forward(self.feed_forward_norm(x)))


class Decoder(nn.Module):
    """A text decoder. Each family says how tokens and their positions are embedded."""

    def __init__(self, shape: LayerShape, layers: int, vocabulary: int, output_bias: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, shape.width)
        self.layers = nn.ModuleList(DecoderLayer(shape) for _ in range(layers))
        self.norm = shape.norm()
        self.output = nn.Linear(shape.width, vocabulary, bias=output_bias)

    def embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        raise NotImplementedError

    def remember(self, encoded: Tensor) -> list[KeysAndValues]:
        """Project the audio once, for all the steps and all the texts that will attend to it."""
        return [layer.cross_attention.remember(encoded) for layer in self.layers if isinstance(layer, DecoderLayer)]

    def forward(self, tokens: Tensor, audio: Tensor | list[KeysAndValues], cache: Cache | None = None) -> Tensor:
        """The states from which `output` makes logits. With a cache, the tokens follow those already in it."""
        positions = cache.admit(tokens.shape[1]) if cache else torch.arange(tokens.shape[1], device=tokens.device)
        x = self.embed(tokens, positions)
        for index, layer in enumerate(self.layers):
            x = layer(x, audio if isinstance(audio, Tensor) else audio[index], cache.layer(index) if cache else None)
        return self.norm(x)


def sinusoids(positions: Tensor, count: int, steps: int) -> tuple[Tensor, Tensor]:
    """The sines and cosines of `count` frequencies, which fall from 1 to 1/10,000 in `steps` equal ratios."""
    angles = positions[..., None] * torch.exp(torch.arange(count, device=positions.device) * -(math.log(1e4) / steps))
    return angles.sin(), angles.cos()
