"""The execution context, which tells a transform whether its pipeline runs locally or on a cluster."""

import sqlite3
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from owsmith.io.progress import Progress
from owsmith.pipeline.runtime.pool import Pool


@dataclass(frozen=True)
class LocalContext:
    """The context of the local runner. Beam runs in the driver process, so transforms share these resources."""

    pool: Pool
    progress: Progress
    scratch_dir: str
    shuffle_databases: dict[str, sqlite3.Connection] = field(default_factory=dict)  # open ones, by file name


class ClusterContext(NamedTuple):
    """The context of a pipeline that is being built for Spark, Flink or Dataflow."""

    workers: int | None  # size of the pool that each of Beam's SDK harnesses starts; None means one per core
    cores: int | None = None  # of each executor; None means all of its machine's or its container's
    accelerator: str | None = None  # Beam's resource hint for the steps that run models
    progress_folder: str | None = None


# Set by `open_pipeline`. Under any other pipeline it is None, and transforms work in the runner's own process.
execution_context: ContextVar[LocalContext | ClusterContext | None] = ContextVar("execution_context", default=None)


def local_context() -> LocalContext | None:
    """Return the current context if it is the local runner's, and None otherwise."""
    context = execution_context.get()
    return context if isinstance(context, LocalContext) else None


def cluster_context() -> ClusterContext | None:
    """Return the current context if it is a cluster's, and None otherwise."""
    context = execution_context.get()
    return context if isinstance(context, ClusterContext) else None
