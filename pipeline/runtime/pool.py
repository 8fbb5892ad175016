"""A pool of worker processes that keeps every core of one machine busy and survives a worker's crash.

Beam's local runner assigns elements to workers before a stage starts, opens ports on every interface when it uses
processes, and hangs if one of them dies. So Beam runs in the driver process alone, and its expensive steps hand their
elements to this pool, whose workers take the next task when they are free and talk to the driver over pipes. On a
cluster, each of Beam's SDK harnesses has such a pool, so that there too a crash costs one recording and not the job.
"""

import gc
import importlib
import logging
import os
import pickle
import queue
import signal
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from logging.handlers import QueueHandler
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from loky import cpu_count
from loky.backend.process import LokyProcess

from owsmith.io.watchdog import enable_watchdog
from owsmith.pipeline.runtime.machine import default_workers, visible_gpus
from owsmith.pipeline.runtime.spare_cores import IDLE, register_worker

_log = logging.getLogger(__name__)

_WORKER_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    # Otherwise glibc returns each large tensor to the kernel, and the page faults cost a tenth of the time.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(256 * 2**20),
}
_GC_THRESHOLD_OBJECTS = 50_000  # a recording's evidence is thousands of objects, with no cycles
_PARENT_POLL_SECONDS = 0.2
_MAX_ATTEMPTS_PER_TASK = 2


class WorkerDied(Exception):
    """A task killed its worker process twice. The usual causes are a decoder that crashed or hung, and low memory."""


# The functions from here to `Pool` run in the workers. This module does not import Beam, so that a worker
# need not either.


def _exit_with_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)


def _capture_logs() -> queue.SimpleQueue[logging.LogRecord]:
    """Redirect owsmith's log records to a queue, so that they can be sent to the driver's handlers."""
    records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
    logger = logging.getLogger("owsmith")
    logger.addHandler(QueueHandler(records))
    logger.setLevel(logging.INFO)
    logger.propagate = False
    return records


def _worker_main(connection: Connection, progress_path: str, worker_id: int, pool_cores: int, parent_pid: int) -> None:
    """Answer each `(function, item)` from the driver with `(result, error, log records)`, until the pipe closes."""
    register_worker(worker_id, progress_path, pool_cores)
    enable_watchdog()
    gc.set_threshold(_GC_THRESHOLD_OBJECTS)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver decides what Ctrl-C does
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()
    records = _capture_logs()

    def reply(result: object, error: Exception | None) -> None:
        connection.send((result, error, [records.get() for _ in range(records.qsize())]))

    with suppress(EOFError, ConnectionError):
        while True:
            function, item = connection.recv()
            try:
                reply(function(item), None)
            except Exception as error:
                error.add_note(f"In the worker:\n{traceback.format_exc()}")
                reply(None, error)
            gc.collect(0)  # a few objects in a cycle can hold large arrays, and would never reach the threshold


@lru_cache(maxsize=4)
def _load_function(path: str) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    return pickle.loads(Path(path).read_bytes())  # the driver wrote it, in a folder that only this user can open


def apply_pickled(path: str, files: Mapping[Any, str] | None, items: list[Any]) -> list[Any]:
    """Apply the function that is pickled at `path`, with its side inputs, to each item. `files` is passed if given."""
    function, side_inputs = _load_function(path)
    keywords = {} if files is None else {"files": files}
    return [function(item, *side_inputs, **keywords) for item in items]


def _import_all(modules: Sequence[str]) -> None:
    for module in modules:
        importlib.import_module(module)


def apply_to_value[Item, Result](function: Callable[[Item], Result], pair: tuple[str, Item]) -> tuple[str, Result]:
    """Apply `function` to the value of a `(key, value)` pair, and keep the key."""
    key, value = pair
    return key, function(value)


class Pool:
    """Worker processes that start when first needed and keep their models loaded from one step to the next.

    A task whose worker dies is retried once in a new process, and then fails with `WorkerDied`. The workers are dealt
    out among the visible GPUs.

    Args:
        size: The number of worker processes.
        cores: The number of cores to keep busy. If it exceeds `size`, workers use the rest through threads (see
            `spare_cores`).
    """

    def __init__(self, size: int, cores: int = 0) -> None:
        self.size = size
        self._cores = max(size, cores)
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.scratch = self._folder.name
        self._progress_path = str(Path(self.scratch) / "progress")
        self._progress = np.memmap(self._progress_path, np.float64, "w+", shape=size)
        self._progress[:] = IDLE
        self._running_weights = np.zeros(size)
        self._finished_weight = 0.0
        self._closed = False
        self._lock = threading.Lock()
        self._workers: dict[int, tuple[LokyProcess, Connection]] = {}
        # Last in, first out: a worker that has its models loaded is reused before a new one is started.
        self._idle_worker_ids: queue.LifoQueue[int] = queue.LifoQueue()
        for worker_id in range(size):
            self._idle_worker_ids.put(worker_id)
        self._dispatchers = ThreadPoolExecutor(size)

    @property
    def weight_done(self) -> float:
        """The total weight of the finished tasks, plus the finished fraction of the running ones."""
        return self._finished_weight + float(self._running_weights @ self._progress.clip(0))

    def submit[Item, Result](
        self, function: Callable[[Item], Result], item: Item, weight: float = 0.0
    ) -> Future[Result]:
        """Run `function(item)` in the next free worker. `weight` is what the task adds to `weight_done`."""
        return self._dispatchers.submit(self._run_task, function, item, weight)

    def warm_up(self, processes: int, *modules: str) -> None:
        """Start some workers, and have them import `modules`. A failure shows later, in the task that needs them."""
        for _ in range(min(processes, self.size)):
            self.submit(_import_all, modules)

    def _connect(self, worker_id: int) -> Connection:
        """Return the pipe to a worker, starting its process if it is not running."""
        with self._lock:
            if self._closed:
                raise WorkerDied
            if worker_id not in self._workers:
                driver_end, worker_end = Pipe()
                arguments = (worker_end, self._progress_path, worker_id, self._cores, os.getpid())
                environment = dict(_WORKER_ENVIRONMENT)
                if gpus := visible_gpus():
                    environment["CUDA_VISIBLE_DEVICES"] = gpus[worker_id % len(gpus)]
                # Unlike multiprocessing's, loky's processes do not run the user's script again.
                process = LokyProcess(target=_worker_main, args=arguments, daemon=True, env=environment)
                process.start()
                worker_end.close()
                self._workers[worker_id] = process, driver_end
            return self._workers[worker_id][1]

    def _reap(self, worker_id: int) -> None:
        """Forget a dead worker's process, so that `_connect` starts a new one."""
        with self._lock:
            process, _ = self._workers.pop(worker_id)
            process.join()
        if not self._closed:
            _log.warning("Worker %d died with exit code %s", process.pid, process.exitcode)

    def _call_worker[Item, Result](self, worker_id: int, function: Callable[[Item], Result], item: Item) -> Result:
        """Run a task in a worker, replay its log records here, and return its result or raise its error."""
        for _ in range(_MAX_ATTEMPTS_PER_TASK):
            connection = self._connect(worker_id)
            try:
                connection.send((function, item))
                result, error, records = connection.recv()
            except EOFError, ConnectionError:
                self._reap(worker_id)
                continue
            for record in records:
                logger = logging.getLogger(record.name)
                if logger.isEnabledFor(record.levelno):
                    logger.handle(record)
            if error:
                raise error
            return result
        raise WorkerDied

    def _run_task[Item, Result](self, function: Callable[[Item], Result], item: Item, weight: float) -> Result:
        worker_id = self._idle_worker_ids.get()
        self._progress[worker_id] = 0.0
        self._running_weights[worker_id] = weight
        try:
            return self._call_worker(worker_id, function, item)
        finally:
            with self._lock:
                self._progress[worker_id] = IDLE
                self._finished_weight += weight
            self._idle_worker_ids.put(worker_id)

    def close(self) -> None:
        """Cancel the queued tasks, terminate the workers and delete the scratch folder."""
        self._dispatchers.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._closed = True
            for process, _ in self._workers.values():
                process.terminate()
        self._dispatchers.shutdown()
        for process, connection in self._workers.values():
            process.join()
            connection.close()
        self._folder.cleanup()


_shared_pools: dict[tuple[int | None, int | None], Pool] = {}
_shared_pools_lock = threading.Lock()


def shared_pool(size: int | None, cores: int | None) -> Pool:
    """Return the process-wide pool that all steps and threads of a cluster's SDK harness share.

    `cores` is the executor's share of its machine, if it is known.
    """
    with _shared_pools_lock:
        if (size, cores) not in _shared_pools:
            usable_cores = cores or cpu_count()
            _shared_pools[size, cores] = Pool(size or min(default_workers(), usable_cores), usable_cores)
        return _shared_pools[size, cores]


def close_shared_pools() -> None:
    for pool in _shared_pools.values():
        pool.close()
