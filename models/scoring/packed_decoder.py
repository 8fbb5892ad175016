"""Run a decoder over many short texts at once, laid end to end, so that none is padded.

A line has about 20 tokens. For so few, a CPU spends most of its time reading the weights, and a GPU starting kernels.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from owsmith.models.networks.blocks import Attention, Decoder, DecoderLayer
from owsmith.models.networks.cache import KeysAndValues


def _attend_each(attention: Attention, x: Tensor, lengths: list[int], audio: list[KeysAndValues] | None) -> Tensor:
    """Let each text attend to its own audio or, without any, causally to itself."""
    queries = attention.project_queries(x).split(lengths, dim=2)
    sources = audio or zip(*(tensor.split(lengths, dim=2) for tensor in attention.project_kv(x)), strict=True)
    attended = [
        attention.attend(own, keys, values, None, causal=not audio)
        for own, (keys, values) in zip(queries, sources, strict=True)
    ]
    return attention.out(torch.cat(attended, dim=2).transpose(1, 2).reshape(x.shape))


def packed_states(
    decoder: Decoder, texts: Sequence[list[int]], audio: Sequence[list[KeysAndValues]]
) -> tuple[Tensor, ...]:
    """Return the final hidden states of each text's tokens, given its clip's keys and values for each layer."""
    lengths, device = list(map(len, texts)), decoder.norm.weight.device
    tokens = torch.tensor([[token for text in texts for token in text]], device=device)
    x = decoder.embed(tokens, torch.cat([torch.arange(length) for length in lengths]).to(device))
    for index, layer in enumerate(decoder.layers):
        assert isinstance(layer, DecoderLayer)
        x = x + _attend_each(layer.attention, layer.attention_norm(x), lengths, None)
        clips = [clip[index] for clip in audio]
        x = x + _attend_each(layer.cross_attention, layer.cross_attention_norm(x), lengths, clips)
        x = x + layer.feed_forward(layer.feed_forward_norm(x))
    return decoder.norm(x)[0].split(lengths)
