"""Count a job's audio in Beam's metrics, and show the counts as a line of progress while it runs on a cluster.

Spark's job server gives no metrics until a job has ended. So each SDK harness also writes its counts to a file, and the
driver adds those up. A retried task counts twice in both.
"""

import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import apache_beam as beam
import msgspec
from apache_beam.metrics import Metrics

from owsmith.io import storage
from owsmith.io.progress import Progress, describe_progress
from owsmith.pipeline.runtime.context import cluster_context
from owsmith.schemas.units import Seconds

_NAMESPACE = "owsmith"
_INTERVAL_SECONDS = 30.0


class _HarnessCounts:
    """The counts of this process's threads for one job, which a timer writes to a file soon after they change."""

    def __init__(self, folder: str) -> None:
        self._path, self._seconds = storage.join(folder, uuid.uuid4().hex), Counter[str]()
        self._lock, self._is_due = threading.Lock(), False

    def add(self, name: str, seconds: int) -> None:
        with self._lock:
            self._seconds[name] += seconds
            if not self._is_due:
                self._is_due, timer = True, threading.Timer(_INTERVAL_SECONDS / 3, self._write)
                timer.daemon = True
                timer.start()

    def _write(self) -> None:
        with self._lock:
            self._is_due, content = False, msgspec.json.encode(dict(self._seconds))
        with suppress(OSError):  # progress is not worth stopping a job for
            storage.write_bytes(self._path, content)


_counts_by_folder: dict[str, _HarnessCounts] = {}


def _count(element: Any, seconds_of: Callable[[Any], Mapping[str, Seconds]], folder: str | None) -> Any:
    for name, seconds in seconds_of(element).items():
        Metrics.counter(_NAMESPACE, f"seconds_{name}").inc(round(seconds))
        if folder:
            _counts_by_folder.setdefault(folder, _HarnessCounts(folder)).add(name, round(seconds))
    return element


def count_seconds(seconds_of: Callable[[Any], Mapping[str, Seconds]]) -> beam.PTransform:
    """Return a transform that passes elements on, and adds each one's seconds to the counter `seconds_<name>`."""
    cluster = cluster_context()
    return beam.Map(_count, seconds_of, cluster.progress_folder if cluster else None)


def read_counts(folder: str) -> Counter[str]:
    """Return the sum of the counts that the harnesses have written."""
    totals = Counter[str]()
    for name in storage.list_folder(folder)[1] if storage.exists(folder) else ():
        if not name.startswith("."):
            totals.update(msgspec.json.decode(storage.read_bytes(storage.join(folder, name))))
    return totals


def describe_counts(counts: Counter[str], speed: float) -> str:
    """Describe how far measuring is, and any later stage that has begun. `speed` is that of measuring."""
    text = f"Measured {describe_progress(counts['measured'], counts['listed'], speed)}"
    later = (f"{counts[name] / 3600:,.2f} h {name}" for name in ("failed", "cut", "kept") if counts[name])
    return "; ".join([text, *later])


@contextmanager
def showing_progress(folder: str, progress: Progress) -> Iterator[None]:
    """Print a line with the counts in a folder every 30 seconds, during a `with` block."""
    finished = threading.Event()

    def show() -> None:
        measured, then = 0, time.monotonic()
        while not finished.wait(_INTERVAL_SECONDS):
            with suppress(OSError):
                counts, now = read_counts(folder), time.monotonic()
                progress.note(describe_counts(counts, (counts["measured"] - measured) / (now - then)))
                measured, then = counts["measured"], now

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
