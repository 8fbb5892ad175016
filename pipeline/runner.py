"""Run a Beam graph: on this machine's cores, or on a cluster."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from itertools import islice
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.window import GlobalWindows

from owsmith.pipeline.workers import Pool, WorkerDied, default_workers
from owsmith.schemas.errors import UserError
from owsmith.schemas.progress import Progress
from owsmith.schemas.units import Seconds

CLUSTER_RUNNERS = {"spark": "SparkRunner", "flink": "FlinkRunner", "dataflow": "DataflowRunner"}
_STEP_NAME = re.compile(r" \[while running '.*")
_DEATHS_OF_A_BROKEN_SET_UP = 3


class _Machine(NamedTuple):
    pool: Pool
    progress: Progress


_machine: ContextVar[_Machine | None] = ContextVar("machine", default=None)


# From a batch and a scratch folder, each of its items with the temporary files that it needs.
Unpack = Callable[[list[Any], str], Iterator[tuple[Any, Mapping[Any, str]]]]


class _Task(NamedTuple):
    function: Callable[[Any], Any]
    item: Any
    files: Collection[str] = ()

    def discard_files(self) -> None:
        for path in self.files:
            os.remove(path)


class _SpreadFn(beam.DoFn):
    def __init__(
        self,
        function: Callable[..., Any],
        title: str,
        seconds: Callable[[Any], Seconds] | None,
        if_killed: Callable[[Any], Any] | None,
        unpack: Unpack | None,
    ) -> None:
        self._function, self._title, self._if_killed, self._unpack = function, title, if_killed, unpack
        self._seconds = seconds or (lambda item: 0.0)

    def _tasks(self, batches: list[list[Any]], scratch: str) -> Iterator[_Task]:
        for batch in batches:
            if not self._unpack:
                yield from (_Task(self._function, item) for item in batch)
                continue
            for item, files in self._unpack(batch, scratch):
                yield _Task(partial(self._function, files=files), item, files.values())

    def start_bundle(self) -> None:
        self._waiting: list[list[Any]] = []

    def process(self, element: Any) -> Iterator[Any]:
        batch = element if self._unpack else [element]
        if _machine.get():
            self._waiting.append(batch)
            return
        with TemporaryDirectory() if self._unpack else nullcontext("") as scratch:
            for task in self._tasks([batch], scratch):
                yield task.function(task.item)
                task.discard_files()

    def _finished(self, pool: Pool, tasks: Iterator[_Task]) -> Iterator[tuple[_Task, Future[Any]]]:
        """Only a few tasks wait at a time, since an archive is unpacked as fast as they are taken."""
        running: dict[Future[Any], _Task] = {}
        while True:
            for task in islice(tasks, 2 * pool.size - len(running)):
                running[pool.submit(task.function, task.item, self._seconds(task.item))] = task
            if not running:
                return
            yield from ((running.pop(future), future) for future in wait(running, return_when=FIRST_COMPLETED).done)

    def finish_bundle(self) -> Iterator[Any]:
        if not (machine := _machine.get()) or not self._waiting:
            return

        def seconds(batch: list[Any]) -> Seconds:
            return sum(map(self._seconds, batch))

        # Longest first, so that the last to finish are short.
        batches, pool = sorted(self._waiting, key=seconds, reverse=True), machine.pool
        before, deaths = pool.weight_done, 0
        with machine.progress.step(self._title, sum(map(seconds, batches)), lambda: pool.weight_done - before):
            for count, (task, future) in enumerate(self._finished(pool, self._tasks(batches, pool.scratch)), start=1):
                try:
                    result = future.result()
                except WorkerDied:
                    deaths += 1
                    if not self._if_killed or deaths == count == _DEATHS_OF_A_BROKEN_SET_UP:
                        raise UserError(
                            "The workers keep dying, most likely of too little memory: lower --workers."
                        ) from None
                    result = self._if_killed(task.item)
                task.discard_files()
                yield GlobalWindows.windowed_value(result)


def spread(
    function: Callable[..., Any],
    title: str = "",
    seconds: Callable[[Any], Seconds] | None = None,
    if_killed: Callable[[Any], Any] | None = None,
    unpack: Unpack | None = None,
) -> beam.PTransform:
    """`beam.Map` for costly work: under `open_pipeline`'s local runner, the elements go to the worker processes.

    `seconds` gives an element's audio, for the order and the progress bar. `if_killed` gives the result for an element
    that kills its process. With `unpack`, elements come in lists, and `function` gets each one's `files` too.
    """
    return beam.ParDo(_SpreadFn(function, title, seconds, if_killed, unpack))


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
    except RuntimeError as error:
        # Beam wraps an exception that has no message for it to add to.
        if isinstance(error.__context__, OSError | KeyboardInterrupt):
            raise error.__context__ from None
        raise
    finally:
        _machine.reset(token)
        pool.close()
