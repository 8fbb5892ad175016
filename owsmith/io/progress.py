"""Show progress on standard error: a bar on a terminal, and otherwise a line every 30 seconds."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich import progress as rich_progress
from rich.console import Console

from owsmith.schemas.units import Seconds

_TICK_SECONDS: Seconds = 0.5
_TICKS_PER_LOG_LINE = 60
# Speed is a moving average, so that the cache hits at the start of a run soon stop inflating it.
_SPEED_WINDOW_TICKS = 240
_MIN_SPEED = 1e-3  # less is only rounding, and gives no time that can be shown


def describe_progress(done: Seconds, total: Seconds, speed: float) -> str:
    """Format the hours done, the speed (in seconds of audio per second) and the time left."""
    hours = f"{done / 3600:,.2f} of {total / 3600:,.2f} h"
    if speed < _MIN_SPEED:
        return hours
    return f"{hours}, {speed:,.0f}x real time, {timedelta(seconds=round(max(total - done, 0) / speed))} left"


class Progress:
    """A reporter of messages and progress bars on standard error. When disabled it prints nothing."""

    def __init__(self, shown: bool) -> None:
        self.shown, self._console = shown, Console(stderr=True, quiet=not shown, highlight=False)

    def say(self, text: str) -> None:
        """Print a line verbatim."""
        self._console.print(text, markup=False, emoji=False, soft_wrap=True)

    def note(self, text: str) -> None:
        """Print a line, and write it to the log too."""
        logging.getLogger("owsmith").info(text)
        self.say(text)

    @contextmanager
    def step(
        self,
        title: str,
        total: Seconds,
        done: Callable[[], Seconds],
        describe: Callable[[float, float, float], str] = describe_progress,
    ) -> Iterator[None]:
        """Show a progress bar during a `with` block, unless `total` is zero.

        A background thread polls `done()`, and labels the bar with `describe(done, total, speed)`.
        """
        if not total:
            yield
            return
        columns = (
            rich_progress.TextColumn(title),
            rich_progress.BarColumn(),
            rich_progress.TextColumn("{task.description}"),
        )
        bar = rich_progress.Progress(*columns, console=self._console, disable=not self._console.is_terminal)
        task, finished = bar.add_task("", total=total), threading.Event()
        history = deque([(time.monotonic(), 0.0)], maxlen=_SPEED_WINDOW_TICKS)

        def update(log: bool) -> None:
            history.append((time.monotonic(), done()))
            (then, done_then), (now, done_now) = history[0], history[-1]
            text = describe(done_now, total, (done_now - done_then) / max(now - then, 1e-3))
            bar.update(task, completed=done_now, description=text)
            if log and bar.disable:
                self.say(f"{title}: {text}")

        def update_until_finished() -> None:
            ticks = 0
            while not finished.wait(_TICK_SECONDS):
                ticks += 1
                update(log=ticks % _TICKS_PER_LOG_LINE == 0)

        updater = threading.Thread(target=update_until_finished, daemon=True)
        with nullcontext() if bar.disable else bar:
            updater.start()
            try:
                yield
            finally:
                finished.set()
                updater.join()
            update(log=True)
