"""Open a Beam pipeline on the local runner or on a cluster."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from owsmith.io.progress import Progress
from owsmith.pipeline.runtime import clusters
from owsmith.pipeline.runtime.context import ClusterContext, LocalContext, execution_context
from owsmith.pipeline.runtime.counters import showing_progress
from owsmith.pipeline.runtime.machine import default_workers
from owsmith.pipeline.runtime.pool import Pool
from owsmith.schemas.errors import DryRun, UserError

_BEAM_STEP_SUFFIX = re.compile(r" \[while running '.*")


def check_runner_options(runner: str, workers: int | None, beam_options: Sequence[str]) -> None:
    """Raise `UserError` if the runner, the number of workers or the Dataflow options are not valid."""
    if runner != "local" and runner not in clusters.CLUSTER_RUNNERS:
        raise UserError(f"There is no runner {runner}: use local, {', '.join(clusters.CLUSTER_RUNNERS)}.")
    if workers is not None and workers < 1:
        raise UserError(f"A job cannot run on {workers} workers: give --workers 1 or more.")
    if runner == "dataflow":
        clusters.dataflow_options(beam_options)


def check_paths_reachable(runner: str, beam_options: Sequence[str], paths: Iterable[str]) -> None:
    """Raise `UserError` if a Dataflow job is given a local path, since its workers share no disk with this machine."""
    if runner != "dataflow" or clusters.is_dry_run(beam_options):
        return
    for path in paths:
        if "://" not in path:
            raise UserError(f"Dataflow's workers cannot reach {path}: give a gs:// address.")


@contextmanager
def _use_context(context: LocalContext | ClusterContext) -> Iterator[None]:
    token = execution_context.set(context)
    try:
        yield
    finally:
        execution_context.reset(token)


class _CachedOptions(PipelineOptions):
    """Options that cache `view_as`. Beam calls it thousands of times for one graph, and each call parses the flags."""

    def view_as(self, cls: type) -> Any:
        views = self.__dict__.setdefault("_views", {})
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]


@contextmanager
def _open_local_pipeline(workers: int, beam_options: Sequence[str], progress: bool) -> Iterator[beam.Pipeline]:
    """Yield a pipeline that Beam runs in this process, with a pool of workers for the expensive steps."""
    options = _CachedOptions(list(beam_options), direct_running_mode="in_memory", direct_num_workers=1)
    try:
        with (
            TemporaryDirectory(ignore_cleanup_errors=True) as scratch_dir,
            closing(Pool(workers)) as pool,
            _use_context(LocalContext(pool, Progress(shown=progress), scratch_dir)),
            beam.Pipeline(FnApiRunner(), options) as pipeline,
        ):
            yield pipeline
    except (UserError, OSError) as error:
        # These messages are shown to users, so remove the step name that Beam appends.
        error.args = tuple(_BEAM_STEP_SUFFIX.sub("", part) if isinstance(part, str) else part for part in error.args)
        raise
    except sqlite3.OperationalError as error:
        cause = _BEAM_STEP_SUFFIX.sub("", str(error))
        raise UserError(f"A temporary file in {gettempdir()} failed ({cause}): make room, or set TMPDIR.") from error
    except RuntimeError as error:
        # When Beam cannot append the step name to an exception, it wraps the exception in a RuntimeError.
        if isinstance(error.__context__, OSError | KeyboardInterrupt):
            raise error.__context__ from None
        raise


@contextmanager
def open_pipeline(
    runner: str = "local",
    workers: int | None = None,
    beam_options: Sequence[str] = (),
    progress: bool = False,
    progress_folder: str | None = None,
) -> Iterator[beam.Pipeline]:
    """Open a Beam pipeline, which runs when the `with` block ends.

    Args:
        runner: "local", "spark", "flink" or "dataflow". The local runner downloads nothing and opens no port.
        workers: The number of worker processes on each machine. The default is one per core, as far as memory allows.
        beam_options: Beam's command-line flags, which override owsmith's defaults.
        progress: Whether to show progress on standard error.
        progress_folder: An empty folder that all of a cluster's machines can write to. Without one, only the job's id
            is shown there.

    Yields:
        The pipeline, to which transforms are applied.

    Raises:
        UserError: An argument is not valid, or the job failed on a cluster.
        DryRun: `beam_options` asks for a dry run, and the graph was built without error.
    """
    check_runner_options(runner, workers, beam_options)
    display = Progress(progress)
    with ExitStack() as stack:
        if runner == "local":
            pipeline_manager = _open_local_pipeline(workers or default_workers(), beam_options, progress)
        else:
            cores, accelerator = clusters.executor_cores(beam_options), clusters.accelerator_hint(runner, beam_options)
            stack.enter_context(_use_context(ClusterContext(workers, cores, accelerator, progress_folder)))
            if progress_folder:
                stack.enter_context(showing_progress(progress_folder, display))
            if runner == "dataflow":
                pipeline_manager = clusters.open_dataflow_pipeline(beam_options, display)
            else:
                pipeline_manager = clusters.open_portable_pipeline(runner, workers, beam_options, display)
        yield stack.enter_context(pipeline_manager)
        if runner != "dataflow" and clusters.is_dry_run(beam_options):  # the other runners would run it anyway
            raise DryRun(None)
