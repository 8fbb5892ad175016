"""The published training losses: each is summed over a clip's tokens, and averaged over the clips."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from owsmith.models.networks.owsm import Owsm
from owsmith.models.networks.owsm_ctc import OwsmCtc
from owsmith.models.networks.whisper import Whisper
from owsmith.models.tokens.multitask import CtcExample, DecoderExample

_NO_LABEL = -1


def _padded(rows: Sequence[Sequence[int]], device: torch.device, filler: int = 0) -> Tensor:
    return pad_sequence([torch.tensor(row, dtype=torch.long) for row in rows], True, filler).to(device)


def _smoothed_divergence(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    """The KL divergence from `1 - smoothing` on the label, with the rest shared evenly among the other tokens."""
    log_probabilities, others = logits.float().log_softmax(-1), logits.shape[-1] - 1
    on_label, elsewhere = log_probabilities.gather(1, labels[:, None]).sum(), smoothing / others
    shares = torch.tensor([1 - smoothing, elsewhere], dtype=torch.float64)
    entropy = -(shares.xlogy(shares) * torch.tensor([1, others])).sum().item()
    cross_entropy = -(1 - smoothing - elsewhere) * on_label - elsewhere * log_probabilities.sum()
    return cross_entropy - entropy * len(labels)


def _ctc(head: nn.Module, states: Tensor, labels: Sequence[list[int] | None]) -> Tensor:
    """Over the clips that have a label. One whose label cannot fit its frames counts for nothing."""
    known = {row: label for row, label in enumerate(labels) if label is not None}
    log_probabilities = head(states[list(known)]).float().log_softmax(-1).transpose(0, 1)
    if not known:
        return log_probabilities.sum()
    lengths = torch.tensor([len(label) for label in known.values()])
    frames = torch.full_like(lengths, states.shape[1])
    targets = _padded(list(known.values()), states.device)
    loss = functional.ctc_loss(log_probabilities, targets, frames, lengths, reduction="sum", zero_infinity=True)
    return loss / len(known)


def decoder_loss(network: Whisper | Owsm, audio: Tensor, examples: Sequence[DecoderExample]) -> Tensor:
    """Whisper's cross-entropy, or OWSM's mix of smoothed attention loss and CTC."""
    shown = _padded([each.context + each.answer[:-1] for each in examples], audio.device)
    labels = _padded(
        [[_NO_LABEL] * (len(each.context) - 1) + each.answer for each in examples], shown.device, _NO_LABEL
    )
    encoded, scored = network.encode(audio), labels != _NO_LABEL
    logits = network.decoder.output(network.decoder(shown, encoded)[scored])
    if isinstance(network, Whisper):
        return _smoothed_divergence(logits, labels[scored], 0.0) / len(examples)
    attention = _smoothed_divergence(logits, labels[scored], network.config.label_smoothing) / len(examples)
    ctc = _ctc(network.ctc, encoded, [each.transcript for each in examples])
    return torch.lerp(attention, ctc, network.config.ctc_weight)


def self_conditioned_loss(network: OwsmCtc, audio: Tensor, examples: Sequence[CtcExample]) -> Tensor:
    """OWSM-CTC's mix of the last layer's CTC loss and the mean of the conditioned layers'."""
    config, (prefixes, prompts, answers, transcripts) = network.config, zip(*examples, strict=True)
    prompt = _padded(prompts, audio.device, _NO_LABEL)
    last, intermediates = network.encode(audio, _padded(prefixes, audio.device), prompt.clamp(min=0), prompt >= 0)
    early = [
        _ctc(network.ctc, states, transcripts if number in config.transcript_layers else answers)
        for number, states in zip(config.conditioned_layers, intermediates, strict=True)
    ]
    return torch.lerp(_ctc(network.ctc, last, answers), torch.stack(early).mean(), config.intermediate_weight)
