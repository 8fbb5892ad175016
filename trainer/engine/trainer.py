"""Take one optimiser step: accumulate gradients over micro-batches and ranks, clip them, and update with AdamW."""

import inspect
import math
import random
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from owsmith.schemas.errors import UserError
from owsmith.schemas.training import FineTuningSettings, RunSettings
from owsmith.trainer.engine.distributed import DistributedContext
from owsmith.trainer.engine.lora import with_adapters
from owsmith.trainer.engine.lr_schedule import learning_rate
from owsmith.trainer.engine.memory_plan import MemoryPlan
from owsmith.trainer.engine.parallelize import drop_layers, parallelize
from owsmith.trainer.engine.task import Batch

_ADAM_BETA1 = 0.9
_ADAM_EPSILON = 1e-6


def _wrap_in_ddp(module: nn.Module, settings: RunSettings) -> DistributedDataParallel:
    """Wrap a module in DDP. Every rank reads the same checkpoint, so no weights or buffers are broadcast."""
    # torch 2.13 replaces `broadcast_buffers` with `forward_sync_buffers`.
    has_new_option = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    no_buffer_sync: dict[str, Any] = {"forward_sync_buffers" if has_new_option else "broadcast_buffers": False}
    return DistributedDataParallel(
        module,
        init_sync=False,
        gradient_as_bucket_view=True,
        find_unused_parameters=settings.layer_drop > 0,
        **no_buffer_sync,
    )


def _make_optimiser(network: nn.Module, settings: RunSettings) -> torch.optim.AdamW:
    """Return AdamW with no weight decay on biases and norms, and a scaled learning rate for the subsampling."""
    grouped = defaultdict(list)
    for name, parameter in network.named_parameters():
        weight_decay = settings.weight_decay if parameter.ndim > 1 else 0.0
        lr_scale = settings.subsampling_rate if "subsampling." in name else 1.0
        if parameter.requires_grad:
            grouped[weight_decay, lr_scale].append(parameter)
    groups = [
        {"params": parameters, "weight_decay": weight_decay, "lr_scale": lr_scale}
        for (weight_decay, lr_scale), parameters in grouped.items()
    ]
    betas = (_ADAM_BETA1, settings.adam_beta2)
    return torch.optim.AdamW(groups, settings.learning_rate, betas, _ADAM_EPSILON, fused=True)


class Trainer:
    """A network with its optimiser, on one rank. All ranks must call `step` and `validate` together.

    The network comes on the meta device. Restore a checkpoint into the trainer before the first step.
    """

    def __init__(self, network: nn.Module, settings: RunSettings, plan: MemoryPlan, dist: DistributedContext) -> None:
        lora_rank = FineTuningSettings.of(settings).lora_rank
        self.network = network = with_adapters(network, lora_rank) if lora_rank else network
        self.settings = settings
        self.plan = plan
        self.dist = dist
        self._module: Any = parallelize(network, plan, dist)
        self._ddp = _wrap_in_ddp(self._module, settings) if plan.parallel == "ddp" else None
        self.optimiser = _make_optimiser(network, settings)

    def _forward_backward(self, batch: Batch, counts: list[int], is_last: bool) -> dict[str, torch.Tensor]:
        """Accumulate a micro-batch's gradients. DDP all-reduces them only with the step's last micro-batch."""
        # Dropout is seeded by the position in the run, so a checkpoint needs no random state.
        torch.manual_seed(random.Random(f"{self.settings.seed} {batch.position}").getrandbits(63))
        module = self._module if self._ddp is None else self._ddp
        with nullcontext() if self._ddp is None or is_last else self._ddp.no_sync():
            losses = module(batch, counts)
            (losses["loss"] * self.dist.world_size).backward()  # the ranks' gradients are averaged, not summed
        return losses

    def _run_micro_batches(self, batches: Sequence[Batch], training: bool) -> dict[str, float]:
        """Return the losses of the global batch, and accumulate its gradients if `training`."""
        local_counts = [sum(column) for column in zip(*(batch.counts for batch in batches), strict=True)]
        counts = [round(count) for count in self.dist.all_reduce_sum(local_counts)]
        self._module.train(training)
        sums: dict[str, Any] = {}
        for batch in batches:
            if training:
                losses = self._forward_backward(batch, counts, is_last=batch is batches[-1])
            else:
                losses = self._module(batch, counts)
            sums = {name: sums.get(name, 0) + value.detach() for name, value in losses.items()}
        return dict(zip(sums, self.dist.all_reduce_sum([value.item() for value in sums.values()]), strict=True))

    def _clip_gradients(self) -> float:
        """Clip the gradients, and return their global norm before clipping."""
        norm: Any = nn.utils.clip_grad_norm_(self.network.parameters(), self.settings.clip_norm)
        if self.plan.parallel == "fsdp":
            norm = norm.full_tensor()
        return norm.item()

    def step(self, step: int, batches: Sequence[Batch]) -> dict[str, float]:
        """Train on this rank's micro-batches and return the metrics. A gradient that is not finite is not applied."""
        settings = self.settings
        lr = learning_rate(settings, step)
        if settings.layer_drop:
            drop_layers(self.network, settings.layer_drop, random.Random(f"layers {settings.seed} {step}"))
        try:
            with torch.compiler.set_stance("default" if self.plan.compile else "force_eager"):
                losses = self._run_micro_batches(batches, training=True)
        except torch.OutOfMemoryError:
            micro_batch = len(self.plan.micro_batches[0])
            advice = f"a --micro-batch under {micro_batch}, --activation-checkpointing or --parallel fsdp"
            raise UserError(f"The GPU's memory ran out: give {advice}, and rerun.") from None
        gradient_norm = self._clip_gradients()
        if math.isfinite(gradient_norm):
            for group in self.optimiser.param_groups:
                group["lr"] = lr * group["lr_scale"]
            self.optimiser.step()
        self.optimiser.zero_grad()
        return losses | {"learning_rate": lr, "gradient_norm": gradient_norm}

    @torch.no_grad()
    def validate(self, batches: Sequence[Batch]) -> dict[str, float]:
        """Return the losses of one batch in evaluation mode, with no layer dropped."""
        if self.settings.layer_drop:
            drop_layers(self.network, 0.0, random.Random())
        with torch.compiler.set_stance("force_eager"):  # too little work to be worth compiling
            losses = self._run_micro_batches(batches, training=False)
        if self.plan.parallel == "fsdp":  # without a backward pass, the root module's weights would stay gathered
            self._module.reshard()
        return losses
