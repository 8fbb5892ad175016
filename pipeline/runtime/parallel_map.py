"""A `beam.Map` for expensive work, which runs the function in a pool of worker processes."""

import os
import pickle
import tempfile
import uuid
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import nullcontext
from functools import partial
from itertools import filterfalse
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
from apache_beam.transforms.window import GlobalWindows

from owsmith.pipeline.runtime.context import ClusterContext, LocalContext, cluster_context, local_context
from owsmith.pipeline.runtime.pool import Pool, WorkerDied, apply_pickled, shared_pool
from owsmith.schemas.errors import UserError
from owsmith.schemas.units import Seconds

CHEAP_BATCH_SIZE = 32  # the batch size for a function that takes about a millisecond per element
# If this many tasks kill their workers before any succeeds, the set-up is at fault and not the inputs.
_MAX_INITIAL_DEATHS = 3
_TASKS_IN_FLIGHT_PER_WORKER = 2

# Takes a batch and a scratch folder, and yields each item of the batch with the temporary files that it needs.
Unpack = Callable[[list[Any], str], Iterator[tuple[Any, Mapping[Any, str]]]]


class _Step(NamedTuple):
    """The arguments of one call of `parallel_map`."""

    function: Callable[..., Any]
    title: str
    seconds: Callable[[Any], Seconds] | None
    if_killed: Callable[[Any], Any] | None
    unpack: Unpack | None
    batch_size: int
    is_done: Callable[[Any], bool] | None


class _Task(NamedTuple):
    """The items that go to a worker in one message, and the temporary files that were unpacked for them."""

    items: list[Any]
    files: Mapping[Any, str] | None = None

    def delete_files(self) -> None:
        for path in (self.files or {}).values():
            os.remove(path)


def _make_tasks(step: _Step, batch: list[Any], scratch_dir: str) -> Iterator[_Task]:
    """Yield the whole batch as one task or, if the step unpacks files, one task for each item."""
    if not step.unpack:
        yield _Task(batch)
        return
    for item, files in step.unpack(batch, scratch_dir):
        yield _Task([item], files)


class _Submitter:
    """Submit a step's tasks to a pool, with a limit on the number in flight.

    Without the limit, a whole archive would be unpacked to disk at once, since files are unpacked as fast as their
    tasks are submitted.
    """

    def __init__(self, step: _Step, side_inputs: tuple[Any, ...], pool: Pool, max_in_flight: int) -> None:
        self._step = step
        self._pool = pool
        self._max_in_flight = max_in_flight
        self._in_flight: dict[Future[list[Any]], _Task] = {}
        self._num_finished = 0
        self._num_deaths = 0
        # A side input may be large, so each worker reads it once from a file.
        self._function_path = os.path.join(pool.scratch, uuid.uuid4().hex)
        with open(self._function_path, "wb") as file:
            pickle.dump((step.function, side_inputs), file, pickle.HIGHEST_PROTOCOL)

    def _task_results(self, future: Future[list[Any]], task: _Task) -> list[Any]:
        """Return the results of a finished task, or those of `if_killed` if it killed its worker."""
        self._num_finished += 1
        try:
            return future.result()
        except WorkerDied:
            self._num_deaths += 1
            if not self._step.if_killed or self._num_deaths == self._num_finished == _MAX_INITIAL_DEATHS:
                raise UserError("The workers keep dying, most likely of too little memory: lower --workers.") from None
            return [self._step.if_killed(item) for item in task.items]

    def _drain(self, max_remaining: int) -> Iterator[Any]:
        """Yield results until at most `max_remaining` tasks are in flight."""
        while len(self._in_flight) > max_remaining:
            for future in wait(self._in_flight, return_when=FIRST_COMPLETED).done:
                task = self._in_flight.pop(future)
                results = self._task_results(future, task)
                task.delete_files()
                yield from results

    def submit(self, batch: list[Any]) -> Iterator[Any]:
        """Submit a batch, and yield the results of the tasks that had to finish to make room for it."""
        for task in _make_tasks(self._step, batch, self._pool.scratch):
            weight = sum(map(self._step.seconds, task.items)) if self._step.seconds else 0.0
            future = self._pool.submit(partial(apply_pickled, self._function_path, task.files), task.items, weight)
            self._in_flight[future] = task
            yield from self._drain(max_remaining=self._max_in_flight - 1)

    def finish(self) -> Iterator[Any]:
        """Yield the results of all tasks still in flight."""
        yield from self._drain(max_remaining=0)
        os.remove(self._function_path)


class _LongestFirstQueue:
    """Hold batches in a file until all are known. Running the longest first keeps a step from ending on a straggler."""

    def __init__(self, folder: str) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._offsets = array("q")
        self._durations = array("d")

    @property
    def total_seconds(self) -> Seconds:
        return sum(self._durations)

    def add(self, batch: list[Any], seconds: Seconds) -> None:
        self._offsets.append(self._file.tell())
        self._durations.append(seconds)
        pickle.dump(batch, self._file, pickle.HIGHEST_PROTOCOL)

    def drain(self) -> Iterator[list[Any]]:
        with self._file:
            for index in np.argsort(np.negative(self._durations), kind="stable"):
                self._file.seek(self._offsets[index])
                yield pickle.load(self._file)


class _ParallelMapFn(beam.DoFn):
    def __init__(self, step: _Step, cluster: ClusterContext | None) -> None:
        self._step = step
        self._cluster = cluster

    def start_bundle(self) -> None:
        self._submitter: _Submitter | None = None
        self._queue: _LongestFirstQueue | None = None
        self._buffer: list[Any] = []

    def process(self, element: Any, *side_inputs: Any) -> Iterable[Any]:
        batch = element if self._step.unpack else [element]
        if self._step.is_done:
            yield from filter(self._step.is_done, batch)
            batch = list(filterfalse(self._step.is_done, batch))
        if not batch:
            return
        local = local_context()
        if local or self._cluster:
            yield from self._run_in_pool(batch, side_inputs, local)
        else:
            yield from self._run_in_this_process(batch, side_inputs)

    def _run_in_this_process(self, batch: list[Any], side_inputs: tuple[Any, ...]) -> Iterator[Any]:
        with tempfile.TemporaryDirectory() if self._step.unpack else nullcontext("") as scratch_dir:
            for task in _make_tasks(self._step, batch, scratch_dir):
                keywords = {} if task.files is None else {"files": task.files}
                yield self._step.function(*task.items, *side_inputs, **keywords)
                task.delete_files()

    def _make_submitter(self, side_inputs: tuple[Any, ...], local: LocalContext | None) -> _Submitter:
        if local:
            return _Submitter(self._step, side_inputs, local.pool, _TASKS_IN_FLIGHT_PER_WORKER * local.pool.size)
        assert self._cluster
        # The harness's other threads submit to the same pool, so this one feeds only one worker.
        pool = shared_pool(self._cluster.workers, self._cluster.cores)
        return _Submitter(self._step, side_inputs, pool, _TASKS_IN_FLIGHT_PER_WORKER)

    def _run_in_pool(self, batch: list[Any], side_inputs: tuple[Any, ...], local: LocalContext | None) -> Iterator[Any]:
        """Queue, buffer or submit a batch, and yield whichever results that makes available."""
        step = self._step
        if self._submitter is None:
            self._submitter = self._make_submitter(side_inputs, local)
        if local and step.seconds:
            if self._queue is None:
                self._queue = _LongestFirstQueue(local.scratch_dir)
            self._queue.add(batch, sum(map(step.seconds, batch)))
            return
        self._buffer += batch
        if len(self._buffer) >= step.batch_size:
            full_batch, self._buffer = self._buffer, []
            yield from self._submitter.submit(full_batch)

    def _flush(self, submitter: _Submitter) -> Iterator[Any]:
        """Submit whatever is queued or buffered, and yield all remaining results."""
        local = local_context()
        if self._queue and local:
            pool = local.pool
            done_before = pool.weight_done
            with local.progress.step(
                self._step.title, self._queue.total_seconds, lambda: pool.weight_done - done_before
            ):
                for batch in self._queue.drain():
                    yield from submitter.submit(batch)
                yield from submitter.finish()
            return
        if self._buffer:
            yield from submitter.submit(self._buffer)
        yield from submitter.finish()

    def finish_bundle(self) -> Iterable[Any]:
        if self._submitter is None:
            return ()
        return map(GlobalWindows.windowed_value, self._flush(self._submitter))


def parallel_map(
    function: Callable[..., Any],
    *side_inputs: Any,
    title: str = "",
    seconds: Callable[[Any], Seconds] | None = None,
    if_killed: Callable[[Any], Any] | None = None,
    unpack: Unpack | None = None,
    batch_size: int = 1,
    is_done: Callable[[Any], bool] | None = None,
    runs_models: bool = False,
) -> beam.PTransform:
    """Return a transform that maps `function` over a collection in worker processes.

    Under a pipeline that `open_pipeline` did not open, the function runs in the runner's own process instead.

    Args:
        function: Called as `function(element, *side_inputs)`. It must be picklable.
        side_inputs: Beam side inputs or plain values.
        title: The label of the progress bar.
        seconds: Returns an element's audio duration. With it, the local runner starts the longest elements first and
            shows a progress bar.
        if_killed: Returns the result for an element that kills its worker. Without it, such an element stops the job.
        unpack: Extracts the files that elements need, such as the members of an archive. With it, the input elements
            are lists, and `function` is called on each item with the keyword argument `files`.
        batch_size: The number of elements that are sent to a worker at a time.
        is_done: Returns whether an element is already a result, in which case it is passed through unchanged.
        runs_models: Whether the step asks for a GPU, on a runner that gives each step its own machines.
    """
    cluster = cluster_context()
    step = _Step(function, title, seconds, if_killed, unpack, batch_size, is_done)
    transform = beam.ParDo(_ParallelMapFn(step, cluster), *side_inputs)
    if runs_models and cluster and cluster.accelerator:
        return transform.with_resource_hints(accelerator=cluster.accelerator)
    return transform
