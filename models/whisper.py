"""Whisper's network, with the parameter names of its Hugging Face checkpoints."""

import json
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

KeysAndValues = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class WhisperConfig:
    num_mel_bins: int
    d_model: int
    encoder_layers: int
    decoder_layers: int
    encoder_attention_heads: int
    max_source_positions: int
    max_target_positions: int
    vocab_size: int


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q_proj = nn.Linear(width, width)
        self.k_proj = nn.Linear(width, width, bias=False)
        self.v_proj = nn.Linear(width, width)
        self.out_proj = nn.Linear(width, width)

    def _split(self, values: Tensor) -> Tensor:
        return values.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def remember(self, source: Tensor) -> KeysAndValues:
        return self._split(self.k_proj(source)), self._split(self.v_proj(source))

    def forward(self, x: Tensor, memory: KeysAndValues | None = None, causal: bool = False) -> Tensor:
        keys, values = memory or self.remember(x)
        mixed = functional.scaled_dot_product_attention(self._split(self.q_proj(x)), keys, values, is_causal=causal)
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self, config: WhisperConfig, listens: bool) -> None:
        super().__init__()
        width, heads = config.d_model, config.encoder_attention_heads
        self.self_attn, self.self_attn_layer_norm = Attention(width, heads), nn.LayerNorm(width)
        if listens:
            self.encoder_attn, self.encoder_attn_layer_norm = Attention(width, heads), nn.LayerNorm(width)
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.final_layer_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, memory: KeysAndValues | None = None) -> Tensor:
        x = x + self.self_attn(self.self_attn_layer_norm(x), causal=memory is not None)
        if memory is not None:
            x = x + self.encoder_attn(self.encoder_attn_layer_norm(x), memory)
        return x + self.fc2(functional.gelu(self.fc1(self.final_layer_norm(x))))


class Encoder(nn.Module):
    def __init__(self, config: WhisperConfig) -> None:
        super().__init__()
        width = config.d_model
        self.conv1 = nn.Conv1d(config.num_mel_bins, width, 3, padding=1)
        self.conv2 = nn.Conv1d(width, width, 3, stride=2, padding=1)
        self.embed_positions = nn.Embedding(config.max_source_positions, width)
        self.layers = nn.ModuleList(Layer(config, listens=False) for _ in range(config.encoder_layers))
        self.layer_norm = nn.LayerNorm(width)

    def forward(self, mel: Tensor) -> Tensor:
        """Encode up to 30 s. Less costs less: nothing is padded here."""
        x = functional.gelu(self.conv2(functional.gelu(self.conv1(mel)))).transpose(1, 2).contiguous()
        x = x + self.embed_positions.weight[: x.shape[1]]
        for layer in self.layers:
            x = layer(x)
        return self.layer_norm(x)


class Decoder(nn.Module):
    def __init__(self, config: WhisperConfig) -> None:
        super().__init__()
        width = config.d_model
        self.embed_tokens = nn.Embedding(config.vocab_size, width)
        self.embed_positions = nn.Embedding(config.max_target_positions, width)
        self.layers = nn.ModuleList(Layer(config, listens=True) for _ in range(config.decoder_layers))
        self.layer_norm = nn.LayerNorm(width)

    def remember(self, encoded: Tensor) -> list[KeysAndValues]:
        """Project the audio once for all the texts that will be scored against it."""
        return [module.encoder_attn.remember(encoded) for module in self.layers if isinstance(module, Layer)]

    def forward(self, tokens: Tensor, memories: list[KeysAndValues]) -> Tensor:
        x = self.embed_tokens(tokens) + self.embed_positions.weight[: tokens.shape[1]]
        for layer, memory in zip(self.layers, memories, strict=True):
            x = layer(x, memory)
        return self.layer_norm(x)


class Whisper(nn.Module):
    def __init__(self, config: WhisperConfig) -> None:
        super().__init__()
        self.config = config
        self.encoder, self.decoder = Encoder(config), Decoder(config)
        self.proj_out = nn.Linear(config.d_model, config.vocab_size, bias=False)

    @classmethod
    def load(cls, folder: Path) -> "Whisper":
        stored = json.loads((folder / "config.json").read_bytes())
        with torch.device("meta"):
            network = cls(WhisperConfig(**{name: stored[name] for name in WhisperConfig.__annotations__}))
        shards = map(load_file, sorted(folder.glob("*.safetensors")))
        weights = {name.removeprefix("model."): value for shard in shards for name, value in shard.items()}
        network.load_state_dict(weights | {"proj_out.weight": weights["decoder.embed_tokens.weight"]}, assign=True)
        return network
