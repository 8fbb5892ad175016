"""Linear layers in 8-bit integers, for processors with VNNI.

Weights have a scale for each output and activations a scale for each frame. So there is no calibration, a loud
frame costs its neighbours no precision, and a frame's result does not depend on what is computed beside it.
"""

import numba
import numpy as np
import torch
from torch import Tensor, nn

kernel = numba.njit(nogil=True, cache=True, fastmath=True, error_model="numpy")
_F = np.float32


@numba.njit(inline="always", fastmath=True, error_model="numpy")
def _gelu(x: np.float32) -> np.float32:
    """GELU to within 1e-4, by Abramowitz and Stegun's 7.1.28 for erf: it needs no exp, so the loop vectorises."""
    z = min(abs(x) * _F(0.70710678), _F(6.0))
    p = _F(0.0001520143) + z * (_F(0.0002765672) + z * _F(0.0000430638))
    p = _F(1.0) + z * (_F(0.0705230784) + z * (_F(0.0422820123) + z * (_F(0.0092705272) + z * p)))
    p *= p
    p *= p
    p *= p
    return max(x, _F(0.0)) - _F(0.5) * abs(x) / (p * p)


@kernel
def gelu_in_place(values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = _gelu(values[i])


@kernel
def _quantise(values: np.ndarray, hop: int, quantised: np.ndarray, scales: np.ndarray) -> None:
    width = quantised.shape[1]
    for row in range(len(scales)):
        source, target = values[row * hop : row * hop + width], quantised[row]
        # Magnitudes order as their bits do, and an integer maximum vectorises where a float one does not.
        bits, peak_bits = source.view(np.int32), np.int32(1 << 23)
        for i in range(width):
            peak_bits = np.int32(max(peak_bits, np.int32(bits[i] & 0x7FFFFFFF)))
        scales[row] = max(np.int32(peak_bits).view(np.float32), _F(1e-20)) / _F(127.0)
        factor = _F(1.0) / scales[row]
        for i in range(width):
            target[i] = np.int8(np.int32(np.rint(source[i] * factor)))


@kernel
def _rescale(sums: np.ndarray, rows: np.ndarray, columns: np.ndarray, bias: np.ndarray, gelu: bool) -> None:
    """Turn int32 sums, held as float32 bits, into values in place."""
    for row in range(len(rows)):
        values, scale = sums[row], rows[row]
        for i in range(len(values)):
            values[i] = _F(np.float32(values[i]).view(np.int32)) * scale * columns[i] + bias[i]
        if gelu:
            for i in range(len(values)):
                values[i] = _gelu(values[i])


def quantised_rows(values: Tensor, width: int, hop: int) -> tuple[Tensor, np.ndarray]:
    flat = values.contiguous().view(-1).numpy()
    count = (len(flat) - width) // hop + 1
    quantised, scales = np.empty((count, width), np.int8), np.empty(count, np.float32)
    _quantise(flat, hop, quantised, scales)
    return torch.from_numpy(quantised), scales


class Int8Linear(nn.Module):
    """A linear layer, with an optional GELU after it."""

    def __init__(self, weight: Tensor, bias: Tensor | None, gelu: bool = False) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.quantised, self.scales = quantised_rows(weight.detach(), self.in_features, self.in_features)
        self.offsets = np.zeros(self.out_features, np.float32) if bias is None else bias.detach().numpy().copy()
        self.gelu = gelu

    def slide(self, values: Tensor, hop: int) -> Tensor:
        """Apply the layer to stretches of the flattened values that start `hop` apart: a strided convolution."""
        quantised, scales = quantised_rows(values, self.in_features, hop)
        result = torch._int_mm(quantised, self.quantised.T).view(torch.float32)
        _rescale(result.numpy(), scales, self.scales, self.offsets, self.gelu)
        return result

    def forward(self, values: Tensor) -> Tensor:
        return self.slide(values, self.in_features).view(*values.shape[:-1], self.out_features)


def quantise_linear_layers(network: nn.Module, min_width: int = 256) -> None:
    """Replace the wide linear layers. Narrow ones, such as a letter head, cost little and need their precision."""
    for parent in list(network.modules()):
        # WavLM's attention reads its projections' weights and never calls them.
        if hasattr(parent, "torch_multi_head_self_attention"):
            continue
        for name, layer in parent.named_children():
            if type(layer) is nn.Linear and min(layer.weight.shape) >= min_width:
                setattr(parent, name, Int8Linear(layer.weight, layer.bias))
