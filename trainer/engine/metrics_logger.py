"""Log a run's metrics to log.jsonl, TensorBoard and the progress line, and its unusable rows to faults.jsonl."""

import json
import math
import os
from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from owsmith.trainer.engine.trackers import Tracker

_LOG_FILE = "log.jsonl"
_FAULTS_FILE = "faults.jsonl"


def _truncate_after_step(path: Path, step: int) -> None:
    """Drop the entries of later steps, which will be taken again, and a last line that a crash cut short."""
    path.touch()
    kept_bytes = 0
    with path.open("rb") as file:
        for line in file:
            if not line.endswith(b"\n") or json.loads(line)["step"] > step:
                os.truncate(path, kept_bytes)
                return
            kept_bytes += len(line)


def _append_jsonl(path: Path, entries: Iterable[dict[str, Any]]) -> None:
    lines = "".join(json.dumps(entry) + "\n" for entry in entries)
    if lines:
        with path.open("ab", buffering=0) as file:  # in one write, since other ranks append too
            file.write(lines.encode())


def log_faults(run: Path, step: int, faults: Iterable[tuple[str, str]]) -> None:
    """Append the id and the reason of each row that could not be used in full. Any rank may call this."""
    _append_jsonl(run / _FAULTS_FILE, ({"step": step, "id": row_id, "reason": reason} for row_id, reason in faults))


class MetricsLogger:
    """The main rank's logger. Opening it discards whatever was logged after `resumed_step`."""

    def __init__(self, run: Path, resumed_step: int, tracker: Tracker | None = None) -> None:
        for name in (_LOG_FILE, _FAULTS_FILE):
            _truncate_after_step(run / name, resumed_step)
        self._run, self._tracker = run, tracker
        self._tensorboard = SummaryWriter(str(run / "tensorboard"), purge_step=resumed_step + 1, flush_secs=30)
        self._loss_label, self._smoothed_loss = "loss", math.nan
        self._audio_seconds = 0.0
        self._steps = 0

    def write(self, step: int, metrics: dict[str, float]) -> None:
        """Log one step. A value that is not finite becomes null in the JSON, and is left out of TensorBoard."""
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        _append_jsonl(self._run / _LOG_FILE, [{"step": step} | {name: finite.get(name) for name in metrics}])
        for name, value in finite.items():
            self._tensorboard.add_scalar(name, value, step)
        if self._tracker:
            self._tracker.log(step, finite)
        name, self._loss_label = ("token_loss", "loss per token") if "token_loss" in metrics else ("loss", "loss")
        if name in finite:
            if math.isnan(self._smoothed_loss):
                self._smoothed_loss = finite[name]
            else:
                self._smoothed_loss = 0.9 * self._smoothed_loss + 0.1 * finite[name]
        self._audio_seconds += metrics["audio_seconds"]
        self._steps += 1

    def progress_line(self, steps_done: float, total_steps: float, steps_per_second: float) -> str:
        """Describe the run's progress: its steps, smoothed loss, throughput and remaining time."""
        if not self._steps or steps_per_second <= 0:
            return f"0 of {total_steps:,.0f} steps"
        hours_per_second = steps_per_second * self._audio_seconds / self._steps / 3600
        time_left = timedelta(seconds=round((total_steps - steps_done) / steps_per_second))
        return (
            f"{steps_done:,.0f} of {total_steps:,.0f} steps, {self._loss_label} {self._smoothed_loss:.4g}, "
            f"{hours_per_second:.3g} audio hours a second, {time_left} left"
        )

    def close(self) -> None:
        self._tensorboard.close()
