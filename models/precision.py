"""Choose a device and a number format from what the hardware has."""

from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import nn

from owsmith.models.int8 import quantise_linear_layers
from owsmith.schemas.errors import UserError

Network = TypeVar("Network", bound=nn.Module)

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "int8": torch.float32}


@dataclass(frozen=True)
class Compute:
    """Where and how a model runs. Results differ slightly from one to another."""

    device: str
    precision: str

    @property
    def dtype(self) -> torch.dtype:
        return _DTYPES[self.precision]

    def for_owsm(self) -> "Compute":
        """OWSM's activations can overflow fp16, and int8 has not been tried on its released weights."""
        return Compute(self.device, {"fp16": "bf16", "int8": "fp32"}.get(self.precision, self.precision))

    def prepare(self, network: Network) -> Network:
        """Make a network ready for inference, in place."""
        network.eval().requires_grad_(False)
        for parameter in network.parameters():  # buffers, such as the features' statistics, stay in fp32
            parameter.data = parameter.data.to(self.device, self.dtype)
        network.to(self.device)
        if self.precision == "int8":
            quantise_linear_layers(network)
            for tensor in (*network.parameters(), *network.buffers()):  # else the whole checkpoint stays mapped
                tensor.data = tensor.data.clone()
        return network


def choose_compute(device: str = "auto", precision: str = "auto") -> Compute:
    """CUDA in fp16 when present; else int8 on a processor with AVX-512 VNNI; else fp32."""
    if device not in ("auto", "cpu", "cuda") or precision not in ("auto", *_DTYPES):
        raise UserError(f"The device must be auto, cpu or cuda, and the precision auto or one of {', '.join(_DTYPES)}.")
    if device == "auto":
        device = "cuda" if precision != "int8" and torch.cuda.is_available() else "cpu"
    if device == "cuda" and not torch.cuda.is_available():
        raise UserError('CUDA was asked for, and is not present: set the device to "auto".')
    has_int8 = device == "cpu" and torch.cpu._is_vnni_supported()
    if precision == "auto":
        precision = "fp16" if device == "cuda" else "int8" if has_int8 else "fp32"
    if precision == "int8" and not has_int8:
        raise UserError('int8 needs a processor with AVX-512 VNNI: set the precision to "auto".')
    return Compute(device, precision)
