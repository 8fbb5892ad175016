"""Let a task in a worker process run threads on the cores that idle workers leave free.

The workers of a pool share a memory-mapped progress array with one entry each: `IDLE`, or the finished fraction of the
worker's current task. Counting the entries that are not idle tells a worker how many cores it may use.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from loky import cpu_count

IDLE = -1.0
_POLL_SECONDS = 0.2


class _Worker(NamedTuple):
    id: int
    pool_progress: np.ndarray
    pool_cores: int

    def available_cores(self) -> int:
        """Return this worker's share of the pool's cores, which are split evenly among the busy workers."""
        busy_workers = int((self.pool_progress != IDLE).sum())
        return self.pool_cores // max(busy_workers, 1)


_this_worker: _Worker | None = None  # None outside a worker process
_this_thread = threading.local()  # a thread of a `ThreadPool` has its `worker` here


def register_worker(worker_id: int, progress_path: str, pool_cores: int) -> None:
    """Mark this process as a worker of the pool whose progress array is in the file `progress_path`."""
    global _this_worker
    _this_worker = _Worker(worker_id, np.memmap(progress_path, np.float64, "r+"), pool_cores)


def map_on_spare_cores[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    progress: tuple[float, float] | None = None,
    min_threads: int = 1,
) -> list[Result]:
    """Apply `function` to each item, with a thread for each available core, and return the results in order.

    Threads join in as other workers go idle, so one long recording at the end of a job uses the whole machine. Outside
    a worker, this is a plain loop.

    `progress` is the caller's estimate of the finished fraction of its task before and after this call, such as
    `(0.5, 0.8)`. The progress bar moves between the two. `min_threads` is for a function that mostly waits for a GPU.
    """
    worker = getattr(_this_thread, "worker", _this_worker)
    if worker is None:
        return [function(item) for item in items]
    results: dict[int, Result] = {}
    pending = deque(enumerate(items))
    finished = threading.Event()

    def run_thread(thread_index: int) -> None:
        try:
            while not finished.is_set():
                if thread_index >= max(worker.available_cores(), min_threads):
                    finished.wait(_POLL_SECONDS)
                    continue
                try:
                    index, item = pending.popleft()
                except IndexError:
                    return
                results[index] = function(item)
                if progress:
                    start, end = progress
                    worker.pool_progress[worker.id] = start + (end - start) * len(results) / len(items)
        finally:
            finished.set()

    max_threads = max(worker.pool_cores, min_threads)
    with ThreadPoolExecutor(max_threads) as executor:
        num_threads = min(max_threads, len(items))
        futures = [executor.submit(run_thread, thread_index) for thread_index in range(1, num_threads)]
        run_thread(0)
    for future in futures:
        future.result()
    return [results[index] for index in range(len(items))]


class ThreadPool:
    """Workers that are threads of this process, one for each core. They share their cores as a `Pool`'s do."""

    def __init__(self) -> None:
        self._progress = np.full(cpu_count(), IDLE)
        self._weights = np.zeros(len(self._progress))  # of each worker's current task
        self._finished = np.zeros(len(self._progress))  # the weight of each worker's finished tasks

    def weight_done(self) -> float:
        """Return the weight of the finished tasks, and of the finished parts of the others."""
        return float(self._finished.sum() + self._weights @ self._progress.clip(0))

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], weights: Sequence[float]
    ) -> Iterator[Result]:
        """Yield the result for each item in order. Only a few are computed ahead of the caller."""
        cores = len(self._progress)
        ids = iter(range(cores))

        def start_worker() -> None:
            _this_thread.worker = _Worker(next(ids), self._progress, cores)

        def run(item: Item, weight: float) -> Result:
            worker_id = _this_thread.worker.id
            self._progress[worker_id], self._weights[worker_id] = 0.0, weight
            try:
                return function(item)
            finally:
                self._progress[worker_id] = IDLE
                self._finished[worker_id] += weight

        with ThreadPoolExecutor(cores, initializer=start_worker) as executor:
            yield from executor.map(run, items, weights, buffersize=4 * cores)
