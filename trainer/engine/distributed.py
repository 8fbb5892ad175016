"""Set up distributed training, and communicate between the ranks that `torchrun` starts. One process works too."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from owsmith.schemas.errors import UserError
from owsmith.trainer.engine.interfaces import LOOPBACK_INTERFACE, interface_towards_peers

_CPU_GROUP_TIMEOUT = timedelta(hours=6)  # the other ranks wait while the main rank trains a tokenizer


def is_main_rank() -> bool:
    """Return whether this process is rank 0, or runs without `torchrun`."""
    return os.environ.get("RANK", "0") == "0"


def ranks_on_this_host() -> int:
    """Return the number of processes that `torchrun` started on this host, or 1 without it."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


@dataclass(frozen=True)
class DistributedContext:
    """This process's device and rank, with the collectives that the trainer needs. Every rank must call each method."""

    device: torch.device
    rank: int = 0
    world_size: int = 1
    cpu_group: distributed.ProcessGroup | None = None  # Gloo, so that small messages never wait for a GPU

    @property
    def is_main(self) -> bool:
        """Whether this is the main rank, rank 0."""
        return self.rank == 0

    def all_reduce_sum(self, values: Sequence[float]) -> list[float]:
        """Return the sum of each value over all ranks."""
        sums = torch.tensor(values, dtype=torch.float64)
        if self.world_size > 1:
            distributed.all_reduce(sums, group=self.cpu_group)
        return sums.tolist()

    def gather(self, data: bytes) -> list[bytes]:
        """Return every rank's bytes on the main rank, and an empty list on the others."""
        if self.world_size == 1:
            return [data]
        local_lengths = [0] * self.world_size
        local_lengths[self.rank] = len(data)
        lengths = [round(length) for length in self.all_reduce_sum(local_lengths)]
        padded = torch.frombuffer(bytearray(data.ljust(max(lengths) + 1)), dtype=torch.uint8)
        received = [torch.empty_like(padded) for _ in lengths] if self.is_main else []
        distributed.gather(padded, received or None, dst=0, group=self.cpu_group)
        return [buffer[:length].numpy().tobytes() for buffer, length in zip(received, lengths, strict=False)]

    def any_rank(self, condition: bool) -> bool:
        """Return whether `condition` is true on at least one rank."""
        return self.all_reduce_sum([float(condition)])[0] > 0

    def barrier(self) -> None:
        self.all_reduce_sum([0])

    def run_on_main(self, function: Callable[[], object]) -> None:
        """Call `function` on the main rank while the others wait. If it raises an error, so does every rank."""
        failed = self.is_main
        try:
            if self.is_main:
                function()
            failed = False
        finally:
            if self.any_rank(failed) and not self.is_main:
                raise UserError("The first rank has stopped: see its message.")


def _select_device(device_type: str) -> torch.device:
    """Return this rank's device. A GPU also becomes the current CUDA device."""
    if device_type != "cuda":
        return torch.device(device_type)
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    if local_rank >= torch.cuda.device_count():
        raise UserError(f"There are {torch.cuda.device_count()} GPUs: start no more ranks than that on a host.")
    device = torch.device(f"cuda:{local_rank}")
    torch.cuda.set_device(device)
    return device


@contextmanager
def init_distributed(device_type: str, force_process_group: bool) -> Iterator[DistributedContext]:
    """Join the process group that `torchrun` describes in the environment, or reuse the caller's.

    A single process makes no group unless `force_process_group` is set, as it must be for DDP or FSDP.
    """
    world_size = int(os.environ.get("WORLD_SIZE", 1))
    device = _select_device(device_type)
    if world_size == 1 and not force_process_group:
        yield DistributedContext(device)
        return
    is_one_host = ranks_on_this_host() == world_size
    if is_one_host:
        for backend in ("GLOO", "NCCL"):
            os.environ.setdefault(f"{backend}_SOCKET_IFNAME", LOOPBACK_INTERFACE)
    owns_group = not distributed.is_initialized()
    if owns_group:
        store: distributed.Store = distributed.HashStore()
        rank = 0
        if world_size > 1:
            store, rank, _ = next(distributed.rendezvous("env://"))
            # A restart by torchrun reuses the store.
            store = distributed.PrefixStore(f"attempt-{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
        if not is_one_host:
            interface = interface_towards_peers(store, os.environ["MASTER_ADDR"], rank, world_size)
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        backend = "nccl" if device_type == "cuda" else "gloo"
        distributed.init_process_group(backend, store=store, rank=rank, world_size=world_size)
    try:
        cpu_group: Any = distributed.new_group(backend="gloo", timeout=_CPU_GROUP_TIMEOUT)
        yield DistributedContext(device, distributed.get_rank(), distributed.get_world_size(), cpu_group)
    finally:
        if owns_group:
            distributed.destroy_process_group()
