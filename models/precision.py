"""Choose the device and the numeric precision for inference, from what the hardware supports."""

from dataclasses import dataclass
from typing import Literal

import torch

from owsmith.models.cpu.int8_linear import Int7Linear, Int8Linear, quantise_linear_layers
from owsmith.schemas.errors import UserError

_FLOAT_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_QUANTISED_LAYERS = {"int8": Int8Linear, "int7": Int7Linear}  # in order of preference
_GPU_BATCH_SIZE = 16

CpuFeature = Literal["avx2", "avx512_vnni", "avx512_bf16"]
_REQUIRED_CPU_FEATURE: dict[str, CpuFeature] = {"int8": "avx512_vnni", "int7": "avx2"}


def cpu_supports(feature: CpuFeature) -> bool:
    """Return whether this CPU has an x86 instruction set extension. Other architectures have none of them."""
    return bool(torch.cpu.get_capabilities().get(feature, False))


@dataclass(frozen=True)
class Compute:
    """A device and a precision for inference. Results differ slightly from one such pair to another."""

    device: str
    precision: str
    batch_size: int = 1  # of the aligners and scorers; a CPU gains nothing from more than one clip

    def padded_length(self, length: int, step: int) -> int:
        """Return an input's length, rounded up to a multiple of `step` if inputs must share shapes to be batched."""
        return length + -length % step if self.batch_size > 1 else length

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the activations, which is fp32 in a quantised network."""
        return _FLOAT_DTYPES.get(self.precision, torch.float32)

    @property
    def quantised_linear(self) -> type[Int8Linear] | None:
        """The class that replaces `nn.Linear`, or None if the precision is a floating-point one."""
        return _QUANTISED_LAYERS.get(self.precision)

    def for_owsm(self) -> Compute:
        """Return the nearest precision that is safe for OWSM: bf16 for fp16, and fp32 for int8 and int7.

        OWSM's activations can overflow fp16, and quantisation has not been tried on its released weights.
        """
        return Compute(self.device, "fp32" if self.quantised_linear else self.precision.replace("fp16", "bf16"))

    def prepare[ModuleT: torch.nn.Module](self, network: ModuleT) -> ModuleT:
        """Freeze, move, cast and quantise a network for inference, in place, and return it."""
        network.eval().requires_grad_(False)
        for parameter in network.parameters():  # buffers, such as the features' statistics, stay in fp32
            parameter.data = parameter.data.to(self.device, self.dtype)
        network.to(self.device)
        if self.quantised_linear:
            quantise_linear_layers(network, self.quantised_linear)
            for tensor in (*network.parameters(), *network.buffers()):  # else the whole checkpoint stays mapped
                tensor.data = tensor.data.clone()
        return network


def choose_compute(device: str = "auto", precision: str = "auto") -> Compute:
    """Resolve "auto", and raise a UserError if the hardware cannot run the device or precision that is named.

    "auto" means fp16 on CUDA if present; else int8 or int7 if the CPU supports it; else fp32.
    """
    precisions = (*_FLOAT_DTYPES, *_QUANTISED_LAYERS)
    if device not in ("auto", "cpu", "cuda") or precision not in ("auto", *precisions):
        raise UserError(
            f"The device must be auto, cpu or cuda, and the precision auto or one of {', '.join(precisions)}."
        )
    if device == "auto":
        device = "cuda" if precision not in _QUANTISED_LAYERS and torch.cuda.is_available() else "cpu"
    if device == "cuda" and not torch.cuda.is_available():
        raise UserError('CUDA was asked for, and is not present: set the device to "auto".')
    supported = [name for name in _QUANTISED_LAYERS if device == "cpu" and cpu_supports(_REQUIRED_CPU_FEATURE[name])]
    if precision == "auto" and device == "cuda":
        precision = "fp16"
    elif precision == "auto":
        precision = supported[0] if supported else "fp32"
    if precision in _QUANTISED_LAYERS and precision not in supported:
        raise UserError('int8 needs a CPU with AVX-512 VNNI, and int7 one with AVX2: set the precision to "auto".')
    return Compute(device, precision, _GPU_BATCH_SIZE if device == "cuda" else 1)
