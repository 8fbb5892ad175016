"""Define a small CTC head that reads romanised letters from the hidden states of a frozen Whisper encoder."""

import string
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

SYMBOLS = ("", " ", *string.ascii_lowercase)  # the text of each output column; the first is the blank
UNKNOWN_LANGUAGE = 0


@dataclass(frozen=True)
class CtcHeadConfig:
    """The config of a head. The field names are stored in checkpoints."""

    encoder: str  # the Whisper model, as a hub name with its revision
    encoder_width: int
    encoder_layers: tuple[int, ...]  # those whose outputs the head reads, counted from 1
    languages: tuple[str, ...]  # those that have an embedding, in ISO 639-3
    width: int = 256
    dilations: tuple[int, ...] = (1, 3, 1)  # one for each residual block

    def language_id(self, language: str) -> int:
        """Return the row of a language's embedding, which is `UNKNOWN_LANGUAGE` if the head has not learnt it."""
        return self.languages.index(language) + 1 if language in self.languages else UNKNOWN_LANGUAGE


class _ConvolutionBlock(nn.Module):
    """A pre-norm residual block with one dilated convolution of width 3."""

    def __init__(self, width: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.dilation = dilation
        self.norm, self.linear, self.dropout = nn.LayerNorm(width), nn.Linear(3 * width, width), nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        # As one matrix product, it needs no plan for each new length, which oneDNN's and cuDNN's convolutions do.
        padded = functional.pad(self.norm(x), (0, 0, self.dilation, self.dilation))
        taps = [padded[offset * self.dilation :][: len(x)] for offset in range(3)]
        return x + self.dropout(functional.gelu(self.linear(torch.cat(taps, dim=1))))


class CtcHead(nn.Module):
    """A projection, a language embedding, residual convolutions and an output layer over `SYMBOLS`.

    Languages spell one sound in different ways, which the embedding lets the head follow.
    """

    def __init__(self, config: CtcHeadConfig, dropout: float = 0.0) -> None:
        super().__init__()
        self.config = config
        self.projection = nn.Linear(config.encoder_width * len(config.encoder_layers), config.width)
        self.languages = nn.Embedding(len(config.languages) + 1, config.width)
        nn.init.zeros_(self.languages.weight)
        self.blocks = nn.Sequential(*(_ConvolutionBlock(config.width, step, dropout) for step in config.dilations))
        self.norm, self.output = nn.LayerNorm(config.width), nn.Linear(config.width, len(SYMBOLS))

    def forward(self, states: Tensor, language_ids: Tensor) -> Tensor:
        """Return the log-probabilities for encoder states of shape (frames, features).

        `language_ids` has one id for all the frames, or one for each.
        """
        x = self.blocks(self.projection(states) + self.languages(language_ids))
        return self.output(self.norm(x)).float().log_softmax(-1)
