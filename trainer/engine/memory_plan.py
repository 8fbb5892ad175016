"""Fit a run to the hardware: choose its precision, sharding, activation checkpointing and micro-batch size."""

import math
import os
from dataclasses import dataclass
from itertools import pairwise

import torch

from owsmith.models.model import AnyModel
from owsmith.models.networks.features import WINDOW_FRAMES
from owsmith.models.networks.owsm_ctc import OwsmCtcConfig
from owsmith.models.networks.presets import Config
from owsmith.models.networks.probe import ProbeConfig
from owsmith.models.networks.wavlablm import STRIDES, UNIT_SAMPLES, WavLabLmConfig
from owsmith.models.networks.whisper import AUDIO_POSITIONS, WhisperConfig
from owsmith.models.precision import Compute, choose_compute, cpu_supports
from owsmith.schemas.errors import UserError
from owsmith.schemas.training import FineTuningSettings, HardwareSettings, PretrainSettings, RunSettings
from owsmith.schemas.units import SAMPLE_RATE
from owsmith.trainer.engine.distributed import DistributedContext, ranks_on_this_host

_STATE_BYTES_PER_PARAMETER = 18  # the weight, its gradient and Adam's two moments in fp32, and a copy in bf16
_LORA_BYTES_PER_PARAMETER = 7  # the frozen weight, its copy in bf16, and adapters of a usual rank
_USABLE_GPU_MEMORY_FRACTION = 0.8
_MAX_MICRO_BATCH = {"cpu": 2, "cuda": 64}
# Pre-training on a CPU takes a larger micro-batch if each row's activations are small.
_SMALL_ROW_BYTES = 2**26
_MAX_MICRO_BATCH_OF_SMALL_ROWS = 8
_MIN_MICRO_BATCH_WITHOUT_CHECKPOINTING = 4
_MIN_WINDOWS_PER_RANK_TO_COMPILE = 200_000  # compiling takes a minute or two
_MAX_LOADER_WORKERS = 12

# Activation sizes, in bytes per position and channel, for a compiled network in bf16.
_TRANSFORMER_LAYER_BYTES = 44  # Whisper's encoder and WavLabLM
_OWSM_TRANSFORMER_LAYER_BYTES = 52
_BRANCHFORMER_LAYER_BYTES = 120
_DECODER_LAYER_BYTES = 64
_CROSS_ATTENTION_BYTES = 6  # per encoder frame
_LAYER_INPUT_BYTES = 4  # all that a layer keeps under activation checkpointing
_EAGER_MEMORY_FACTOR = 1.4
_FP32_MEMORY_FACTOR = 1.7
_TYPICAL_DECODER_TOKENS = 500


@dataclass(frozen=True)
class MemoryPlan:
    """How one rank computes its part of each step."""

    bf16: bool
    parallel: str | None  # "ddp", "fsdp", or None for a single process
    compile: bool
    activation_checkpointing: bool
    micro_batches: list[range]  # the slots of the global batch that this rank takes, for each forward and backward pass
    workers: int  # the loader's threads
    shards: int = 1  # the number of consecutive ranks that share one copy of the weights; more than 1 only in FSDP

    def __str__(self) -> str:
        parts = ["bf16" if self.bf16 else "fp32"]
        if self.compile:
            parts.append("compiled")
        if self.activation_checkpointing:
            parts.append("activation checkpointing")
        if self.parallel:
            parts.append(f"fsdp in {self.shards} shards" if self.parallel == "fsdp" else self.parallel)
        parts.append(f"{len(self.micro_batches)} x {max(map(len, self.micro_batches))} windows a step on each rank")
        return ", ".join(parts)


def _asr_activation_bytes(config: Config, checkpointing: bool) -> int:
    """Estimate the memory that one window's activations take in a Whisper or an OWSM."""

    def stack_bytes(layers: int, layer_bytes: int, positions: int) -> int:
        if checkpointing:  # one layer is recomputed at a time
            return layer_bytes + _LAYER_INPUT_BYTES * layers * positions
        return layers * layer_bytes

    if isinstance(config, WhisperConfig):
        frames = AUDIO_POSITIONS
        frontend = 8 * WINDOW_FRAMES
        encoder = stack_bytes(config.encoder_layers, _TRANSFORMER_LAYER_BYTES * frames, frames)
        decoder_layers = config.decoder_layers
    else:
        frames = config.frames
        frontend = 2 * WINDOW_FRAMES * config.mels
        frame_bytes = _BRANCHFORMER_LAYER_BYTES if config.branch else _OWSM_TRANSFORMER_LAYER_BYTES
        encoder = stack_bytes(config.encoder.layers, frame_bytes * frames, frames)
        decoder_layers = 0 if isinstance(config, OwsmCtcConfig) else config.decoder.layers
    decoder_layer_bytes = _DECODER_LAYER_BYTES * _TYPICAL_DECODER_TOKENS + _CROSS_ATTENTION_BYTES * frames
    decoder = stack_bytes(decoder_layers, decoder_layer_bytes, _TYPICAL_DECODER_TOKENS)
    return config.width * (frontend + encoder + decoder)


def _activation_bytes(model: AnyModel, settings: RunSettings, checkpointing: bool) -> int:
    """Estimate the memory that one row's activations take, in a compiled network in bf16."""
    config = model.network.config
    if isinstance(config, ProbeConfig):  # for 30 s; nearly all is the probe's convolutions and the upstream's layers
        return AUDIO_POSITIONS * (200 * config.width + 4 * config.layers * config.features)
    if not isinstance(config, WavLabLmConfig):
        return _asr_activation_bytes(config, checkpointing)
    assert isinstance(settings, PretrainSettings)
    samples, layers = round(settings.crop_seconds * SAMPLE_RATE), config.encoder.layers
    frontend = 0 if config.mels else 20 * config.channels[0] * samples // STRIDES[0]
    if checkpointing:
        frame_bytes = _TRANSFORMER_LAYER_BYTES + _LAYER_INPUT_BYTES * layers
    else:
        frame_bytes = _TRANSFORMER_LAYER_BYTES * layers
    return frontend + config.width * samples // UNIT_SAMPLES * frame_bytes


def resolve_compute(hardware: HardwareSettings) -> Compute:
    """Return the device and precision to train with. "auto" means bf16 if the device supports it natively."""
    device = choose_compute(hardware.device, "fp32").device
    if hardware.precision != "auto":
        return Compute(device, hardware.precision)
    if device == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bf16 = cpu_supports("avx512_bf16")
    return Compute(device, "bf16" if has_bf16 else "fp32")


def _usable_memory_bytes(dist: DistributedContext) -> float:
    """Return the harmonic mean of the ranks' usable GPU memory, so that all plan alike. A CPU's counts as unlimited."""
    local_bytes = math.inf
    if dist.device.type == "cuda":
        local_bytes = _USABLE_GPU_MEMORY_FRACTION * torch.cuda.get_device_properties(dist.device).total_memory
    mean_reciprocal = dist.all_reduce_sum([1 / local_bytes])[0] / dist.world_size
    return 1 / (mean_reciprocal or 1e-18)


def _choose_parallelism(
    hardware: HardwareSettings, state_bytes: int, memory_bytes: float, world_size: int
) -> str | None:
    """Choose DDP for several ranks, or FSDP if the weights and the optimiser would take over half of the memory."""
    if hardware.parallel != "auto":
        return hardware.parallel
    if world_size == 1:
        return None
    return "fsdp" if state_bytes > memory_bytes / 2 else "ddp"


def _count_shards(state_bytes: int, memory_bytes: float, dist: DistributedContext) -> int:
    """Return how many ranks FSDP shards over: those of one host, whose links are fast, if the state fits in them.

    The hosts then hold a replica each, and exchange only gradients.
    """
    local = ranks_on_this_host()
    is_uneven = dist.any_rank(dist.all_reduce_sum([local])[0] != local * dist.world_size)
    return dist.world_size if is_uneven or local == 1 or state_bytes / local > memory_bytes / 2 else local


def _default_workers(on_gpu: bool) -> int:
    if not on_gpu:
        return 1
    cores_per_rank = (os.cpu_count() or 1) // ranks_on_this_host()
    return min(max(cores_per_rank - 2, 1), _MAX_LOADER_WORKERS)


def _split_batch(batch_size: int, max_micro_batch: int, dist: DistributedContext) -> list[range]:
    """Return the slots of the global batch in each of this rank's micro-batches.

    Every rank gets the same number of micro-batches, because under FSDP the ranks go through each layer together.
    """
    if batch_size < dist.world_size:
        raise UserError(f"A batch of {batch_size} cannot be shared by {dist.world_size} ranks: start fewer.")
    per_rank = min(math.ceil(batch_size / (dist.world_size * max_micro_batch)), batch_size // dist.world_size)
    first = dist.rank * per_rank
    edges = [batch_size * number // (per_rank * dist.world_size) for number in range(first, first + per_rank + 1)]
    return [range(start, stop) for start, stop in pairwise(edges)]


def make_plan(
    model: AnyModel, settings: RunSettings, hardware: HardwareSettings, dist: DistributedContext
) -> MemoryPlan:
    """Decide each hardware setting that the user left open, from an estimate of the memory that training takes."""
    on_gpu = dist.device.type == "cuda"
    bf16 = resolve_compute(hardware).precision == "bf16"
    compile = hardware.compile
    if compile is None:
        compile = on_gpu and settings.steps * settings.batch_size / dist.world_size >= _MIN_WINDOWS_PER_RANK_TO_COMPILE

    is_lora = bool(FineTuningSettings.of(settings).lora_rank)
    if is_lora and hardware.parallel == "fsdp":
        raise UserError("LoRA does not work with FSDP: leave out --parallel.")
    parameter_bytes = _LORA_BYTES_PER_PARAMETER if is_lora else _STATE_BYTES_PER_PARAMETER
    state_bytes = parameter_bytes * sum(parameter.numel() for parameter in model.network.parameters())
    memory_bytes = _usable_memory_bytes(dist)
    parallel = _choose_parallelism(hardware, 0 if is_lora else state_bytes, memory_bytes, dist.world_size)
    shards = _count_shards(state_bytes, memory_bytes, dist) if parallel == "fsdp" else 1
    activation_budget = memory_bytes - state_bytes / shards
    if not compile:
        activation_budget /= _EAGER_MEMORY_FACTOR
    if not bf16:
        activation_budget /= _FP32_MEMORY_FACTOR

    checkpointing = hardware.activation_checkpointing
    if checkpointing is None:
        rows_that_fit = activation_budget / _activation_bytes(model, settings, checkpointing=False)
        checkpointing = rows_that_fit < _MIN_MICRO_BATCH_WITHOUT_CHECKPOINTING
    row_bytes = _activation_bytes(model, settings, checkpointing)
    has_small_rows = not on_gpu and isinstance(settings, PretrainSettings) and row_bytes < _SMALL_ROW_BYTES
    limit = _MAX_MICRO_BATCH_OF_SMALL_ROWS if has_small_rows else _MAX_MICRO_BATCH[dist.device.type]
    max_micro_batch = hardware.micro_batch or max(1, min(int(activation_budget / row_bytes), limit))

    micro_batches = _split_batch(settings.batch_size, max_micro_batch, dist)
    workers = hardware.workers or _default_workers(on_gpu)
    return MemoryPlan(bf16, parallel, compile, checkpointing, micro_batches, workers, shards)
