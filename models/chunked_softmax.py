"""Compute what a loss needs of a softmax over the vocabulary, without holding all the logits at once.

The rows are processed in chunks, and the backward pass recomputes each chunk's logits.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

_MAX_LOGITS_PER_CHUNK = {"cpu": 2**24, "cuda": 2**28}
_VOCABULARY_MULTIPLE = 64  # a GPU's fast matrix kernels do not take 50,002 columns
_PADDING_LOGIT = -1e4

_compiled = cache(torch.compile)


class SoftmaxOutput(NamedTuple):
    log_probs: Tensor  # of the tokens that were asked for
    log_normaliser: Tensor  # the logsumexp of all the logits
    projected: Tensor  # all the probabilities times the projection's weights; of width 0 without one


def _call_fused(function: Callable[..., Any], logits: Tensor, *args: Any) -> Any:
    """Call `function`, compiled if the logits are on a GPU."""
    return (_compiled(function) if logits.is_cuda else function)(logits, *args)


def _softmax_chunk(logits: Tensor, with_probabilities: bool) -> tuple[Tensor, Tensor | None]:
    """Return the log-normaliser of each row, and the probabilities if they are asked for."""
    log_probs = logits.log_softmax(1, dtype=torch.float32)
    return logits[:, 0] - log_probs[:, 0], log_probs.exp().to(logits.dtype) if with_probabilities else None


def _logit_gradient(
    logits: Tensor, row_scale: Tensor, grad_probabilities: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """Return the gradient of the logits, less the requested tokens' direct term.

    With a projection, also return the probabilities, which the gradient of its weights needs.
    """
    probabilities = logits.softmax(1, dtype=torch.float32)
    if grad_probabilities is None:
        return probabilities.mul_(row_scale).to(logits.dtype), None
    return (probabilities * (row_scale + grad_probabilities)).to(logits.dtype), probabilities.to(logits.dtype)


def _pad_vocabulary(
    dtype: torch.dtype, weight: Tensor, bias: Tensor, projection: Tensor | None
) -> tuple[Tensor, Tensor, Any]:
    """Cast the weights, and pad the vocabulary to a multiple of 64 with tokens that get no probability."""
    padding = -len(weight) % _VOCABULARY_MULTIPLE
    return (
        functional.pad(weight.to(dtype), (0, 0, 0, padding)),
        functional.pad(bias.to(dtype), (0, padding), value=_PADDING_LOGIT),
        None if projection is None else functional.pad(projection.to(dtype), (0, padding)),
    )


def _chunks(states: Tensor, vocabulary_size: int) -> list[slice]:
    """Split the rows into chunks of about equal size, each with at most about `_MAX_LOGITS_PER_CHUNK` logits."""
    count = -(-len(states) * vocabulary_size // _MAX_LOGITS_PER_CHUNK[states.device.type]) or 1
    size = -(-len(states) // count) or 1
    return [slice(first, first + size) for first in range(0, len(states), size)]


class _ChunkedSoftmax(torch.autograd.Function):
    """The autograd function. Its `weights` are the head's weight and bias, and the projection's weight or None."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, tokens: Tensor, *weights: Any) -> tuple[Tensor, Tensor, Tensor]:
        weight, bias, projection = _pad_vocabulary(states.dtype, *weights)
        log_probs = states.new_empty(tokens.shape, dtype=torch.float32)
        log_normaliser = log_probs.new_empty(len(states))
        projected = states.new_empty(len(states), 0 if projection is None else len(projection))
        for rows in _chunks(states, len(weight)):
            logits = functional.linear(states[rows], weight, bias)
            log_normaliser[rows], probabilities = _call_fused(_softmax_chunk, logits, projection is not None)
            log_probs[rows] = logits.gather(1, tokens[rows]) - log_normaliser[rows, None]
            if projection is not None:
                projected[rows] = functional.linear(probabilities, projection)
        ctx.save_for_backward(states, tokens, log_probs, projected, *weights)
        return log_probs, log_normaliser, projected

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        states, tokens, log_probs, projected, *weights = ctx.saved_tensors
        grad_log_probs, grad_log_normaliser, grad_projected = gradients
        weight, bias, projection = _pad_vocabulary(states.dtype, *weights)
        vocabulary_size = len(weights[0])
        # The softmax gives each logit a gradient of its probability times this.
        row_scale = (grad_log_normaliser - grad_log_probs.sum(1) - (grad_projected.float() * projected).sum(1))[:, None]
        grad_states = torch.empty_like(states)
        grad_weight, grad_bias, grad_projection = (
            None if tensor is None else torch.zeros_like(tensor, dtype=torch.float32) for tensor in weights
        )
        for rows in _chunks(states, len(weight)):
            grad_probabilities = None if projection is None else grad_projected[rows] @ projection
            logits = functional.linear(states[rows], weight, bias)
            grad_logits, probabilities = _call_fused(_logit_gradient, logits, row_scale[rows], grad_probabilities)
            # Where the model is right these two terms nearly cancel, so they meet in fp32 and are rounded after.
            scale = (
                row_scale[rows]
                if grad_probabilities is None
                else row_scale[rows] + grad_probabilities.gather(1, tokens[rows])
            )
            grad_logits.scatter_(
                1, tokens[rows], (log_probs[rows].exp() * scale + grad_log_probs[rows]).to(states.dtype)
            )
            grad_states[rows] = grad_logits @ weight
            if ctx.needs_input_grad[2]:  # under LoRA the head is frozen
                grad_weight += (grad_logits.T @ states[rows])[:vocabulary_size]
            grad_bias += grad_logits.sum(0)[:vocabulary_size]
            if projection is not None:
                grad_projection += (grad_projected[rows].T @ probabilities)[:, :vocabulary_size]
        return grad_states, None, grad_weight, grad_bias, grad_projection


def chunked_softmax(
    head: nn.Linear, states: Tensor, tokens: Tensor, projection: nn.Linear | None = None
) -> SoftmaxOutput:
    """Return the log-probabilities of selected tokens under `softmax(head(states))`.

    `tokens` has a row of distinct token ids for each state. `projection` is OWSM-CTC's self-conditioning layer: its
    weights, but not its bias, are applied to the whole distribution.
    """
    device, batch_shape = states.device.type, states.shape[:-1]
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else states.dtype
    bias = head.weight.new_zeros(head.out_features) if head.bias is None else head.bias
    with torch.autocast(device, enabled=False):
        projection_weight = None if projection is None else projection.weight
        outputs = _ChunkedSoftmax.apply(
            states.flatten(0, -2).to(dtype), tokens.flatten(0, -2), head.weight, bias, projection_weight
        )
    return SoftmaxOutput(*(output.unflatten(0, batch_shape) for output in outputs))
