"""Compute the published training losses. Each is summed over a clip's tokens and averaged over clips."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from owsmith.models.chunked_softmax import chunked_softmax
from owsmith.models.networks.owsm import Owsm
from owsmith.models.networks.owsm_ctc import OwsmCtc
from owsmith.models.networks.presets import Network
from owsmith.models.networks.whisper import Whisper
from owsmith.models.tokens.multitask import CtcExample, DecoderExample

_PROMPT_PADDING = -1
# A window of silence teaches by its end token alone, where one of speech has a hundred tokens.
_SILENCE_END_GRADIENT_SCALE = 10
_MAX_NEGATED_LOG_PROB = -1e-6  # keeps log(1 - p) finite
_PAD_TO_MULTIPLE = {"cpu": 1, "cuda": 32}  # a GPU's attention makes a new plan for each new length


class LabelCounts(NamedTuple):
    """The number of clips in a batch that have each kind of label, and of their target tokens."""

    targets: int
    transcripts: int
    tokens: int

    @classmethod
    def of(cls, examples: Sequence[DecoderExample | CtcExample]) -> LabelCounts:
        return cls(
            targets=sum(example.target is not None for example in examples),
            transcripts=sum(example.transcript is not None for example in examples),
            tokens=sum(len(example.target or ()) for example in examples),
        )


def _to_device(values: Any, device: torch.device) -> Tensor:
    """Copy integers to the device as int64, without waiting for the work that is queued on a GPU."""
    tensor = torch.as_tensor(np.asarray(values, np.int64))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def _pad(rows: Sequence[Sequence[int]], device: torch.device, value: int = 0) -> Tensor:
    """Stack token sequences on the device, padded on the right with `value`."""
    multiple = _PAD_TO_MULTIPLE[device.type]
    padded = np.full((len(rows), -(-max(1, *map(len, rows)) // multiple) * multiple), value)
    for padded_row, row in zip(padded, rows, strict=True):
        padded_row[: len(row)] = row
    return _to_device(padded, device)


def _label_smoothing_loss(head: nn.Linear, states: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    """Return the summed KL divergence from a target of `1 - smoothing` on the label, uniform on the other tokens."""
    log_probs, log_normaliser, _ = chunked_softmax(head, states, labels[:, None])
    if not smoothing:
        return -log_probs.sum()
    off_label = smoothing / (head.out_features - 1)
    # The head is linear, so its mean weights give the mean logit without computing the logits.
    mean_logits = (states * head.weight.float().mean(0)).sum(-1) + head.bias.float().mean()
    log_prob_total = (mean_logits - log_normaliser).sum() * head.out_features
    entropy = -(1 - smoothing) * math.log(1 - smoothing) - smoothing * math.log(off_label)
    return -(1 - smoothing - off_label) * log_probs.sum() - off_label * log_prob_total - entropy * len(labels)


def _whisper_loss(head: nn.Linear, states: Tensor, examples: Sequence[DecoderExample]) -> Tensor:
    """Return the summed cross-entropy of the targets. For speech, a `speech_label` accepts any token but no-speech."""
    labels: list[int] = []
    is_negated, gradient_scales = np.zeros(len(states), bool), np.ones(len(states))
    for example in examples:
        first = len(labels)
        labels += example.target or []
        if example.target and example.speech_label:
            labels[first], is_negated[first] = example.speech_label
            gradient_scales[len(labels) - 1] = 1 if example.speech_label.is_speech else _SILENCE_END_GRADIENT_SCALE
    log_probs = chunked_softmax(head, states, _to_device(labels, states.device)[:, None]).log_probs[:, 0]
    log_complements = torch.log(-torch.expm1(log_probs.clamp(max=_MAX_NEGATED_LOG_PROB)))
    log_probs = torch.where(_to_device(is_negated, states.device).bool(), log_complements, log_probs)
    values = log_probs.detach()
    return -(values + (log_probs - values) * _to_device(gradient_scales, states.device)).sum()


def min_ctc_frames(label: Sequence[int]) -> int:
    """Return the fewest frames in which CTC can emit `label`: one a token, and a blank between repeated tokens."""
    return len(label) + sum(first == second for first, second in pairwise(label))


class _CtcLabels:
    """A batch's CTC labels, each re-indexed into a small vocabulary of the blank and its own tokens.

    The loss then needs the log-probabilities of `self.tokens` alone. A label that is missing, or too long for the
    frames, adds nothing to it.
    """

    def __init__(self, labels: Sequence[list[int] | None], states: Tensor) -> None:
        frames, device = states.shape[1], states.device
        usable = [label is not None and min_ctc_frames(label) <= frames for label in labels]
        targets = [label if label and is_usable else [] for label, is_usable in zip(labels, usable, strict=True)]
        vocabularies = [{0, *target} for target in targets]
        width = max(map(len, vocabularies))
        for vocabulary in vocabularies:
            filler = 0
            while len(vocabulary) < width:  # any other tokens serve to fill the row
                vocabulary.add(filler)
                filler += 1
        tokens = np.array([sorted(vocabulary) for vocabulary in vocabularies])
        self.tokens = _to_device(tokens, device)[:, None].expand(-1, frames, -1)
        self._targets = _pad([row.searchsorted(target) for row, target in zip(tokens, targets, strict=True)], device)
        self._target_lengths = torch.tensor([len(target) for target in targets])
        self._usable = _to_device(usable, device)

    def loss(self, log_probs: Tensor) -> Tensor:
        """Return the CTC loss, summed over the batch, given the log-probabilities of `self.tokens`.

        PyTorch's CTC needs each frame's probabilities to sum to 1, so they are renormalised. That scales every path
        by the same factor, which is taken out again afterwards.
        """
        renormalised = log_probs.log_softmax(-1).transpose(0, 1)
        frames = torch.full_like(self._target_lengths, len(renormalised))
        per_clip = functional.ctc_loss(renormalised, self._targets, frames, self._target_lengths, reduction="none")
        return ((per_clip - log_probs.logsumexp(-1).sum(1)) * self._usable).sum()


def _attention_loss(network: Whisper | Owsm, encoded: Tensor, examples: Sequence[DecoderExample]) -> Tensor:
    """Return the decoder's teacher-forced loss, summed over the target tokens. The context is not scored."""
    device = encoded.device
    targets = [example.target or [] for example in examples]
    inputs = _pad([example.context + target[:-1] for example, target in zip(examples, targets, strict=True)], device)
    scored_positions = []  # in the flattened batch
    for row, (example, target) in enumerate(zip(examples, targets, strict=True)):
        first = row * inputs.shape[1] + len(example.context) - 1
        scored_positions.append(np.arange(first, first + len(target)))
    states = network.decoder(inputs, encoded).flatten(0, 1)
    states = states.index_select(0, _to_device(np.concatenate(scored_positions), device))
    if isinstance(network, Whisper):
        return _whisper_loss(network.decoder.output, states, examples)
    labels = _to_device(np.concatenate(targets), device)
    return _label_smoothing_loss(network.decoder.output, states, labels, network.config.label_smoothing)


def _decoder_losses(
    network: Whisper | Owsm,
    audio: Tensor,
    examples: Sequence[DecoderExample],
    specaug_mask: Tensor | None,
    counts: LabelCounts,
) -> dict[str, Tensor]:
    """Return Whisper's cross-entropy, or OWSM's joint CTC/attention loss."""
    encoded = network.encode(audio, specaug_mask)
    attention = _attention_loss(network, encoded, examples) / max(counts.targets, 1)
    if isinstance(network, Whisper):
        return {"loss": attention}
    labels = _CtcLabels([example.transcript for example in examples], encoded)
    ctc = labels.loss(chunked_softmax(network.ctc, encoded, labels.tokens).log_probs) / max(counts.transcripts, 1)
    return {"loss": torch.lerp(attention, ctc, network.config.ctc_weight), "attention": attention, "ctc": ctc}


def _self_conditioned_losses(
    network: OwsmCtc, audio: Tensor, examples: Sequence[CtcExample], specaug_mask: Tensor | None, counts: LabelCounts
) -> dict[str, Tensor]:
    """Return OWSM-CTC's loss, which interpolates the last layer's CTC loss and the mean of the intermediate ones."""
    config = network.config
    prefixes, prompts, targets, transcripts = zip(*examples, strict=True)
    sequences = {"target": targets, "transcript": transcripts}
    clip_counts = {"target": counts.targets, "transcript": counts.transcripts}
    labels: dict[str, _CtcLabels] = {}
    layer_outputs: list[tuple[str, Tensor]] = []

    def apply_ctc_head(states: Tensor, kind: str, projection: nn.Linear | None = None) -> Tensor:
        """Collect a layer's log-probabilities for this kind of label, and return its projected posteriors."""
        if kind not in labels:
            labels[kind] = _CtcLabels(sequences[kind], states)
        log_probs, _, projected = chunked_softmax(network.ctc, states, labels[kind].tokens, projection)
        layer_outputs.append((kind, log_probs))
        return projected

    def condition(layer_number: int, states: Tensor) -> Tensor:
        kind = "transcript" if layer_number in config.transcript_layers else "target"
        return apply_ctc_head(states, kind, network.conditioning) + network.conditioning.bias

    prefix, prompt = _to_device(prefixes, audio.device), _pad(prompts, audio.device, _PROMPT_PADDING)
    encoded = network.encode(audio, prefix, prompt.clamp(min=0), prompt >= 0, specaug_mask, condition)
    apply_ctc_head(encoded, "target")
    # The losses all come at the end, since each call of PyTorch's CTC waits for the GPU.
    *intermediate, last = [
        labels[kind].loss(log_probs) / max(clip_counts[kind], 1) for kind, log_probs in layer_outputs
    ]
    intermediate_mean = torch.stack(intermediate or [last]).mean()
    return {"loss": torch.lerp(last, intermediate_mean, config.intermediate_weight), "ctc": last}


def losses(
    network: Network,
    audio: Tensor,
    examples: Sequence[Any],
    specaug_mask: Tensor | None = None,
    counts: LabelCounts | None = None,
) -> dict[str, Tensor]:
    """Return the training loss under the key `loss`, and its `attention` and `ctc` terms where the network has several.

    `token_loss` is the loss of the final output for each target token, where the others are for each clip.

    `specaug_mask` is shaped (batch, frames, mels), and is false at the features that SpecAugment hides. For a
    micro-batch, pass the whole batch's `counts`: the micro-batches' losses then add up to the batch's.
    """
    compute: Any = _self_conditioned_losses if isinstance(network, OwsmCtc) else _decoder_losses
    counts = counts or LabelCounts.of(examples)
    terms = compute(network, audio, examples, specaug_mask, counts)
    output_loss = next(terms[name] for name in ("attention", "ctc", "loss") if name in terms)
    return terms | {"token_loss": output_loss.detach() * counts.targets / max(counts.tokens, 1)}
