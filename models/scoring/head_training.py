"""Train a CTC head on stored states of the frozen encoder, from random weights or to adapt it to one language."""

import logging
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from owsmith.models.networks.ctc_head import SYMBOLS, UNKNOWN_LANGUAGE, CtcHead

_log = logging.getLogger(__name__)
_WEIGHT_DECAY = 0.05
_CHANNEL_DROPOUT = 0.15


class Example(NamedTuple):
    """A clip, as the encoder's states, with its letters."""

    states: Tensor
    letters: str
    language: str


class HeadSchedule(NamedTuple):
    """The settings of one training of a head."""

    epochs: int
    batch_size: int
    peak_learning_rate: float
    language_dropout: float = 0.0  # the fraction of examples whose language the head is not told
    seed: int = 0


def _loss(head: CtcHead, batch: Sequence[Example], language_dropout: float, generator: torch.Generator) -> Tensor:
    """Return the CTC loss per letter. The clips go through the head end to end, so that no time goes on padding."""
    device = batch[0].states.device
    states, language_ids = [], []
    for example in batch:
        is_kept = torch.rand(example.states.shape[1], generator=generator) >= _CHANNEL_DROPOUT
        states.append(example.states * (is_kept / (1 - _CHANNEL_DROPOUT)).to(device))
        is_told = torch.rand((), generator=generator) >= language_dropout
        language_id = head.config.language_id(example.language) if is_told else UNKNOWN_LANGUAGE
        language_ids.append(torch.full((len(example.states),), language_id, device=device))
    frame_counts = [len(example.states) for example in batch]
    log_probabilities = pad_sequence(list(head(torch.cat(states), torch.cat(language_ids)).split(frame_counts)))
    targets = torch.tensor([SYMBOLS.index(letter) for example in batch for letter in example.letters], device=device)
    letter_counts = [len(example.letters) for example in batch]
    loss = functional.ctc_loss(
        log_probabilities,
        targets,
        torch.tensor(frame_counts),
        torch.tensor(letter_counts),
        reduction="sum",
        zero_infinity=True,
    )
    return loss / max(len(targets), 1)


def train_head(head: CtcHead, examples: Sequence[Example], schedule: HeadSchedule) -> CtcHead:
    """Train a head in place with AdamW and a one-cycle learning rate, and return it.

    It draws from a generator of its own, so on a CPU a head without dropout comes out the same on any thread.
    """
    generator = torch.Generator().manual_seed(schedule.seed)
    optimiser = torch.optim.AdamW(head.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    steps = schedule.epochs * (len(examples) // schedule.batch_size + 1)
    learning_rate = torch.optim.lr_scheduler.OneCycleLR(optimiser, schedule.peak_learning_rate, steps, pct_start=0.11)
    for epoch in range(1, schedule.epochs + 1):
        losses = []
        order = torch.randperm(len(examples), generator=generator).tolist()
        for indices in batched(order, schedule.batch_size, strict=False):
            loss = _loss(head, [examples[index] for index in indices], schedule.language_dropout, generator)
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(head.parameters(), 1.0)
            optimiser.step()
            learning_rate.step()
            losses.append(loss.detach())
        _log.info("Epoch %d: loss %.3f", epoch, torch.stack(losses).mean())
    return head
