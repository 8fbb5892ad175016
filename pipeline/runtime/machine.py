"""Find the memory and the GPUs that this process may use, and how many workers they allow."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from loky import cpu_count

_MEMORY_PER_WORKER_BYTES = 2 * 2**30
_TEACHER_BYTES = 4 * 2**30  # what large-v3-turbo adds to a worker while it loads and decodes
_GPU_MEMORY_PER_WORKER_BYTES = 5 * 2**29  # a CUDA context, the models and a batch
_MAX_DEFAULT_WORKERS = 64
_MAX_DEFAULT_WORKERS_PER_GPU = 16


def _cgroup_limits(cgroups: Path, mount: Path) -> Iterator[int]:
    """Yield the memory limit of this process's cgroup, and of each one above it, in either version of cgroups."""
    for line in cgroups.read_text().splitlines() if cgroups.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "memory"):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            # In a container the path may be the host's, and then only the mount's own limit is found.
            for folder in (Path(path), *Path(path).parents):
                with suppress(OSError, ValueError):  # there is no such file, or it says "max"
                    yield int((mount / controllers / folder.relative_to("/") / name).read_text())


def memory_bytes(cgroups: Path = Path("/proc/self/cgroup"), mount: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the machine's RAM, or the limit of this process's container or batch job if that is less."""
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_cgroup_limits(cgroups, mount)])


@cache
def _gpu_memory() -> tuple[int, ...]:
    """Return the bytes of memory of each NVIDIA GPU in the machine, without importing torch."""
    if not shutil.which("nvidia-smi"):
        return ()
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    lines = subprocess.run(query, capture_output=True, text=True, check=False).stdout.splitlines()
    return tuple(int(line) * 2**20 for line in lines if line.strip().isdigit())


def visible_gpus() -> list[str]:
    """Return each GPU that this process may use, as `CUDA_VISIBLE_DEVICES` names it."""
    if not _gpu_memory():
        return []
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(len(_gpu_memory())))))
    return [name for name in map(str.strip, listed.split(",")) if name not in ("", "-1")]


def default_workers(may_use_gpu: bool = True, has_teacher: bool = False) -> int:
    """Return the default pool size: one worker for each usable core, limited by RAM and by GPU memory."""
    teacher_bytes, limit = has_teacher * _TEACHER_BYTES, _MAX_DEFAULT_WORKERS
    if may_use_gpu and (gpus := visible_gpus()):
        fitting = min(_gpu_memory()) // (_GPU_MEMORY_PER_WORKER_BYTES + teacher_bytes)
        limit = len(gpus) * min(fitting, _MAX_DEFAULT_WORKERS_PER_GPU)
    return max(1, min(cpu_count(), memory_bytes() // (_MEMORY_PER_WORKER_BYTES + teacher_bytes), limit))
