"""Apply autocast, compilation, activation checkpointing, FSDP and LayerDrop to a network, from the outside."""

import random
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from owsmith.models.cpu.training import use_cpu_kernels
from owsmith.models.networks.blocks import DecoderLayer, EncoderLayer
from owsmith.models.networks.branchformer import BranchformerLayer
from owsmith.models.networks.owsm_parts import Subsampling
from owsmith.models.networks.wavlablm import WaveformSubsampling
from owsmith.models.networks.whisper import Whisper
from owsmith.trainer.engine.distributed import DistributedContext
from owsmith.trainer.engine.memory_plan import MemoryPlan
from owsmith.trainer.engine.task import Batch

# The units of compilation, activation checkpointing and sharding.
_BLOCK_TYPES = (EncoderLayer, DecoderLayer, BranchformerLayer, Subsampling, WaveformSubsampling)


class NetworkWithLoss(nn.Module):
    """A network and its loss as one module, because DDP and FSDP see only what happens inside a `forward`."""

    def __init__(self, network: nn.Module, device: torch.device, bf16: bool) -> None:
        super().__init__()
        self.network = network
        self._device = device
        self._bf16 = bf16

    def forward(self, batch: Batch, counts: Sequence[int]) -> dict[str, Tensor]:
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bf16):
            return batch.losses(self.network, counts, self._device)


class LayerDropList(nn.ModuleList):
    """A `ModuleList` that skips the `dropped` layers when iterated. Its parameters and their names are unchanged."""

    dropped: frozenset[int] = frozenset()

    def __iter__(self) -> Iterator[nn.Module]:
        return (layer for number, layer in enumerate(super().__iter__()) if number not in self.dropped)


def drop_layers(network: nn.Module, probability: float, rng: random.Random) -> None:
    """Choose the encoder and decoder layers that LayerDrop skips until the next call.

    The first layer of a stack is never dropped, so that the decoder always attends to the encoder.
    """
    for name, stack in network.named_modules():
        if isinstance(stack, nn.ModuleList) and name.endswith(("encoder.layers", "decoder.layers")):
            stack.__class__ = LayerDropList
            assert isinstance(stack, LayerDropList)
            stack.dropped = frozenset(number for number in range(1, len(stack)) if rng.random() < probability)


def _apply_fsdp(modules: Sequence[Any], plan: MemoryPlan, dist: DistributedContext) -> None:
    """Shard the modules, innermost first. On GPUs weights are gathered in bf16. Gradients are reduced in fp32."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    param_dtype = torch.bfloat16 if plan.bf16 and dist.device.type == "cuda" else None
    policy = MixedPrecisionPolicy(param_dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
    if plan.shards == dist.world_size:
        mesh = init_device_mesh(dist.device.type, (plan.shards,))
    else:
        shape = dist.world_size // plan.shards, plan.shards
        mesh = init_device_mesh(dist.device.type, shape, mesh_dim_names=("replicate", "shard"))
    for module in modules:
        fully_shard(module, mesh=mesh, mp_policy=policy)


def parallelize(network: nn.Module, plan: MemoryPlan, dist: DistributedContext) -> NetworkWithLoss:
    """Apply the plan to a network on the meta device, and allocate this rank's weights without initialising them."""
    with_loss = NetworkWithLoss(network, dist.device, plan.bf16)
    if dist.device.type == "cpu" and not plan.compile:
        use_cpu_kernels(network)
    blocks: list[Any] = [module for module in network.modules() if isinstance(module, _BLOCK_TYPES)]
    for block in blocks:  # block by block, so that identical layers are compiled once
        if plan.compile:
            block.forward = torch.compile(block.forward)
        if plan.activation_checkpointing:
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)
    if plan.parallel == "fsdp":
        _apply_fsdp([*blocks, with_loss], plan, dist)
    with_loss.to_empty(device=dist.device)
    if isinstance(network, Whisper):
        network.decoder.tie_weights()
    return with_loss
