"""OWSM-CTC (Peng et al., 2024): an encoder alone, conditioned on its own guesses and on a text prompt."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from owsmith.models.networks.blocks import EncoderLayer
from owsmith.models.networks.branchformer import Branch, BranchformerLayer
from owsmith.models.networks.owsm_parts import EncoderConfig, Features, Stack, Subsampling, with_positions

PREFIX_FRAMES = 2  # the language and the task stand before the audio


@dataclass(frozen=True, kw_only=True)
class OwsmCtcConfig(EncoderConfig):
    """Layers are counted from 1, as in the paper."""

    branch: Branch
    prompt: Stack
    transcript_layers: tuple[int, ...]  # intermediate CTC that learns the transcript, whatever the task
    task_layers: tuple[int, ...]  # intermediate CTC that learns the task's text, as the last layer does
    prompted_layers: tuple[int, ...]
    intermediate_weight: float = 0.8

    @property
    def conditioned_layers(self) -> list[int]:
        return sorted(self.transcript_layers + self.task_layers)


class PromptEncoder(nn.Module):
    def __init__(self, stack: Stack) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EncoderLayer(stack.shape) for _ in range(stack.layers))
        self.norm = stack.shape.norm()

    def forward(self, embedded: Tensor, mask: Tensor | None) -> Tensor:
        x = with_positions(embedded)
        for layer in self.layers:
            x = layer(x, mask)
        return self.norm(x)


class OwsmCtc(nn.Module):
    def __init__(self, config: OwsmCtcConfig) -> None:
        super().__init__()
        self.config = config
        self.features, self.subsampling = Features(config), Subsampling(config)
        self.embedding = nn.Embedding(config.vocabulary, config.prompt.width)
        self.prompt_encoder = PromptEncoder(config.prompt)
        self.prefix_projection, self.prompt_projection = (
            nn.Identity() if config.prompt.width == config.width else nn.Linear(config.prompt.width, config.width)
            for _ in range(2)
        )
        self.layers = nn.ModuleList(
            BranchformerLayer(config.encoder.shape, config.branch, prompted=number in config.prompted_layers)
            for number in range(1, config.encoder.layers + 1)
        )
        self.norm, self.dropout = config.encoder.shape.norm(), nn.Dropout(config.encoder.dropout)
        self.ctc = nn.Linear(config.width, config.vocabulary)
        self.conditioning = nn.Linear(config.vocabulary, config.width)

    def _condition(self, number: int, states: Tensor) -> Tensor:
        return self.conditioning(self.ctc(states).softmax(-1))

    def encode(
        self,
        audio: Tensor,
        prefix: Tensor,
        prompt: Tensor,
        prompt_mask: Tensor | None = None,
        unmasked: Tensor | None = None,
        condition: Callable[[int, Tensor], Tensor] | None = None,
    ) -> Tensor:
        """`prompt_mask` is false where a prompt is padded. A loss gives its own `condition`, to see each guess."""
        mask = None if prompt_mask is None else prompt_mask[:, None, None]
        memory = self.prompt_projection(self.prompt_encoder(self.embedding(prompt), mask))
        frames = self.subsampling(self.features(audio, unmasked))
        x = self.dropout(with_positions(torch.cat([self.prefix_projection(self.embedding(prefix)), frames], dim=1)))
        for number, layer in enumerate(self.layers, start=1):
            x = layer(x, memory, mask) if number in self.config.prompted_layers else layer(x)
            if number in self.config.conditioned_layers:
                x = x + (condition or self._condition)(number, x)
        return self.norm(x)

    def forward(self, audio: Tensor, prefix: Tensor, prompt: Tensor, prompt_mask: Tensor | None = None) -> Tensor:
        """Logits for the two positions of the prefix, and then for each frame."""
        return self.ctc(self.encode(audio, prefix, prompt, prompt_mask))
