"""Run a Beam graph: on this machine's cores, or on a cluster."""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.window import GlobalWindows
from loky import cpu_count

from owsmith.pipeline.progress import Progress
from owsmith.pipeline.workers import Pool, WorkerDied
from owsmith.schemas.errors import UserError
from owsmith.schemas.units import Seconds

CLUSTER_RUNNERS = {"spark": "SparkRunner", "flink": "FlinkRunner", "dataflow": "DataflowRunner"}
_STEP_NAME = re.compile(r" \[while running '.*")
_WORKER_BYTES = 2 * 2**30
_MAX_DEFAULT_WORKERS = 64
_MAX_GPU_WORKERS = 8  # each takes 1.4 GB of the GPU
_DEATHS_OF_A_BROKEN_SET_UP = 3


class _Machine(NamedTuple):
    pool: Pool
    progress: Progress


_machine: ContextVar[_Machine | None] = ContextVar("machine", default=None)


class _SpreadFn(beam.DoFn):
    def __init__(
        self,
        function: Callable[[Any], Any],
        title: str,
        seconds: Callable[[Any], Seconds] | None,
        if_killed: Callable[[Any], Any] | None,
    ) -> None:
        self._function, self._title, self._seconds, self._if_killed = function, title, seconds, if_killed

    def start_bundle(self) -> None:
        self._waiting: list[Any] = []

    def process(self, element: Any) -> Iterator[Any]:
        if _machine.get():
            self._waiting.append(element)
        else:
            yield self._function(element)

    def finish_bundle(self) -> Iterator[Any]:
        if not (machine := _machine.get()) or not self._waiting:
            return
        seconds = self._seconds or (lambda element: 0.0)
        # Longest first, so that the last to finish are short.
        elements = sorted(self._waiting, key=seconds, reverse=True)
        before, deaths = machine.pool.weight_done, 0
        with machine.progress.step(self._title, sum(map(seconds, elements)), lambda: machine.pool.weight_done - before):
            futures = {machine.pool.submit(self._function, element, seconds(element)): element for element in elements}
            for count, future in enumerate(as_completed(futures), start=1):
                element = futures.pop(future)
                try:
                    result = future.result()
                except WorkerDied:
                    deaths += 1
                    if not self._if_killed or deaths == count == _DEATHS_OF_A_BROKEN_SET_UP:
                        raise UserError(
                            "The workers keep dying, most likely of too little memory: lower --workers."
                        ) from None
                    result = self._if_killed(element)
                yield GlobalWindows.windowed_value(result)


def spread(
    function: Callable[[Any], Any],
    title: str = "",
    seconds: Callable[[Any], Seconds] | None = None,
    if_killed: Callable[[Any], Any] | None = None,
) -> beam.PTransform:
    """`beam.Map` for costly work: under `open_pipeline`'s local runner, the elements go to the worker processes.

    `seconds` gives an element's audio, for the order and the progress bar. `if_killed` gives the result for an element
    that kills its process.
    """
    return beam.ParDo(_SpreadFn(function, title, seconds, if_killed))


def default_workers(may_use_gpu: bool = True) -> int:
    """One for each core that this process may use, as far as the memory goes."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    most = _MAX_GPU_WORKERS if may_use_gpu and shutil.which("nvidia-smi") else _MAX_DEFAULT_WORKERS
    return max(1, min(cpu_count(), memory // _WORKER_BYTES, most))


@contextmanager
def open_pipeline(
    runner: str = "local", workers: int | None = None, beam_options: Sequence[str] = (), progress: bool = False
) -> Iterator[beam.Pipeline]:
    """A pipeline that runs when the block ends. The local runner downloads nothing and opens no port."""
    if runner in CLUSTER_RUNNERS:
        with beam.Pipeline(CLUSTER_RUNNERS[runner], PipelineOptions(list(beam_options))) as pipeline:
            yield pipeline
        return
    pool = Pool(workers or default_workers())
    token = _machine.set(_Machine(pool, Progress(shown=progress)))
    try:
        options = PipelineOptions(list(beam_options), direct_running_mode="in_memory", direct_num_workers=1)
        with beam.Pipeline(FnApiRunner(), options) as pipeline:
            yield pipeline
    except (UserError, OSError) as error:
        # Beam adds the name of its step to a message, and these are for users.
        error.args = tuple(_STEP_NAME.sub("", part) if isinstance(part, str) else part for part in error.args)
        raise
    finally:
        _machine.reset(token)
        pool.close()
