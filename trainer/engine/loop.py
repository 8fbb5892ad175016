"""Run the training loop: take steps, validate, log and save, until the run ends or a signal stops it."""

import math
import signal
import threading
import time
from array import array
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import xxhash

from owsmith.io.progress import Progress
from owsmith.models.model import AnyModel, Model
from owsmith.schemas.errors import UserError
from owsmith.schemas.training import OWSM_EPOCHS, FineTuningSettings, RunSettings, TrainSummary
from owsmith.trainer.data.index import DatasetIndex
from owsmith.trainer.data.loader import load_steps
from owsmith.trainer.engine import checkpoint
from owsmith.trainer.engine.metrics_logger import MetricsLogger, log_faults
from owsmith.trainer.engine.task import BAD_AUDIO, OVER_LONG, Batch, SplitIndexes, Task
from owsmith.trainer.engine.trainer import Trainer

_MAX_CONSECUTIVE_BAD_STEPS = 100  # whose gradient is zero or not finite
_RESUMABLE_CHECKPOINTS = 2  # the latest, and one to fall back on if that is damaged
_MAX_DEV_WINDOWS = 256
_MIN_CANDIDATE_CHECKPOINTS = 4
_MIN_TRAIN_STEPS_PER_DEV_STEP = 20


@contextmanager
def _defer_stop_signals() -> Iterator[list[int]]:
    """Collect SIGTERM and SIGINT in the yielded list, and raise the first on exit. A second Ctrl-C acts at once."""
    received: list[int] = []

    def record(signal_number: int, _: object) -> None:
        received.append(signal_number)
        if signal_number == signal.SIGINT:
            signal.signal(signal_number, previous_handlers[signal_number])

    is_main_thread = threading.current_thread() is threading.main_thread()  # no other may set a handler
    stop_signals = (signal.SIGTERM, signal.SIGINT) if is_main_thread else ()
    previous_handlers = {int(number): signal.signal(number, record) for number in stop_signals}
    try:
        yield received
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])


@dataclass
class TrainingLoop:
    """One rank's training loop, which continues from step `summary.steps`."""

    run: Path
    task: Task
    model: AnyModel
    trainer: Trainer
    indexes: SplitIndexes
    summary: TrainSummary
    logger: MetricsLogger | None  # only the main rank has one
    unsaved_hashes: array = field(default_factory=lambda: array("Q"))  # of this rank's windows since the last save

    def _load(self, index: DatasetIndex, settings: RunSettings, steps: range) -> Generator[list[Batch]]:
        """Yield this rank's micro-batches for each of `steps`."""
        plan, device = self.trainer.plan, self.trainer.dist.device
        pin_memory = device.type == "cuda"
        collate = self.task.make_collator(self.model, settings, pin_memory)
        init_worker = partial(torch.cuda.set_device, device) if pin_memory else None
        return load_steps(index, settings, steps, plan.micro_batches, collate, plan.workers, init_worker)

    @property
    def _dev_steps(self) -> int:
        return math.ceil(min(self.indexes.dev.rows, _MAX_DEV_WINDOWS) / self.trainer.settings.batch_size)

    def _validate(self) -> dict[str, float]:
        """Return the dev metrics, or nothing without a dev split. Each validation uses the same unaugmented windows."""
        if not self._dev_steps:
            return {}
        loader = self._load(self.indexes.dev, self.trainer.settings.for_dev(), range(self._dev_steps))
        results = [self.trainer.validate(batches) for batches in loader]
        return {f"dev_{name}": sum(result[name] for result in results) / len(results) for name in results[0]}

    def _is_validation_due(self, step: int) -> bool:
        settings = self.trainer.settings
        interval = max(settings.steps // OWSM_EPOCHS, _MIN_TRAIN_STEPS_PER_DEV_STEP * self._dev_steps, 1)
        if FineTuningSettings.of(settings).keep_best:  # a short run needs some checkpoints to choose from too
            interval = min(interval, max(settings.steps // _MIN_CANDIDATE_CHECKPOINTS, 2 * self._dev_steps, 1))
        return step % interval == 0 or step == settings.steps

    def _restart_best_if_dev_is_new(self) -> None:
        """Take the present weights as the best so far in a new run, or if other corpora make old losses meaningless."""
        dev_digest = xxhash.xxh3_64_hexdigest(" ".join(self.indexes.digests).encode())
        if FineTuningSettings.of(self.trainer.settings).keep_best and self.summary.dev_digest != dev_digest:
            self.summary = replace(self.summary, best_step=None, best_dev_loss=None, dev_digest=dev_digest)
            self._note_if_best(self.summary.steps, self._validate())

    def _note_if_best(self, step: int, metrics: dict[str, float]) -> None:
        """Record a step as the best so far, if the run keeps that and the dev loss in its metrics says so."""
        loss, best = metrics.get("dev_token_loss", math.inf), self.summary.best_dev_loss
        if FineTuningSettings.of(self.trainer.settings).keep_best and loss < (math.inf if best is None else best):
            self.summary = replace(self.summary, best_step=step, best_dev_loss=loss)

    def _update_summary(self, step: int, batches: list[Batch], metrics: dict[str, float]) -> dict[str, float]:
        """Add a step to the summary and log its faults. Return the running counts, and this step's seconds of audio."""
        faults = []
        for batch in batches:
            faults += batch.faults
            self.unsaved_hashes.extend(batch.window_hashes)
        log_faults(self.run, step, faults)
        reasons = [reason for _, reason in faults]
        over_long, bad_audio, seconds = self.trainer.dist.all_reduce_sum(
            [reasons.count(OVER_LONG), reasons.count(BAD_AUDIO), sum(batch.seconds for batch in batches)]
        )
        was_skipped = not math.isfinite(metrics["gradient_norm"])
        previous = self.summary
        self.summary = replace(
            previous,
            steps=step,
            loss=previous.loss if was_skipped else metrics["loss"],
            dev_loss=metrics.get("dev_loss", previous.dev_loss),
            token_loss=previous.token_loss if was_skipped else metrics.get("token_loss"),
            dev_token_loss=metrics.get("dev_token_loss", previous.dev_token_loss),
            dev_accuracy=metrics.get("dev_accuracy", previous.dev_accuracy),
            dev_commonest=metrics.get("dev_commonest", previous.dev_commonest),
            audio_seconds=round(previous.audio_seconds + seconds, 3),
            skipped_steps=previous.skipped_steps + (1 if was_skipped else 0),
            over_long=previous.over_long + round(over_long),
            bad_audio=previous.bad_audio + round(bad_audio),
        )
        return {
            "skipped_steps": self.summary.skipped_steps,
            "over_long": self.summary.over_long,
            "bad_audio": self.summary.bad_audio,
            "audio_seconds": round(seconds, 3),
        }

    def _step(self, step: int, batches: list[Batch], started_at: float) -> dict[str, float]:
        """Train on one batch, and log and return its metrics. The wait for the batch began at `started_at`."""
        waiting_seconds = time.monotonic() - started_at
        metrics = self.trainer.step(step, batches)
        metrics["seconds"] = round(time.monotonic() - started_at, 4)
        metrics["waiting_seconds"] = round(waiting_seconds, 4)
        metrics |= self._validate() if self._is_validation_due(step) else {}
        metrics |= self._update_summary(step, batches, metrics)
        self._note_if_best(step, metrics)
        if self.logger:
            self.logger.write(step, metrics)
        return metrics

    def _save(self) -> None:
        """Add every rank's window hashes to the model, write a checkpoint, and prune the old ones."""
        dist = self.trainer.dist
        if isinstance(self.model, Model):
            hashes = np.frombuffer(b"".join(dist.gather(self.unsaved_hashes.tobytes())), np.uint64)
            self.model = replace(self.model, trained_on=self.model.trained_on.with_hashes(hashes))
            del self.unsaved_hashes[:]
        checkpoint.save(self.run, self.model, self.summary, dist, self.trainer)
        kept_steps = checkpoint.steps_to_keep(self.trainer.settings, self.summary)
        dist.run_on_main(lambda: checkpoint.prune(self.run, kept_steps, _RESUMABLE_CHECKPOINTS))

    def train(self, save_minutes: float, progress: Progress) -> None:
        """Take the remaining steps. Save every `save_minutes`, at each step that is kept, and on a stop signal."""
        settings, dist = self.trainer.settings, self.trainer.dist
        steps = range(self.summary.steps, settings.steps)
        self._restart_best_if_dev_is_new()
        bad_steps = 0
        saved_at = started_at = time.monotonic()
        with _defer_stop_signals() as signals, closing(self._load(self.indexes.train, settings, steps)) as loader:
            for step, batches in enumerate(loader, start=steps.start + 1):
                metrics = self._step(step, batches, started_at)
                bad_steps = 0 if 0 < metrics["gradient_norm"] < math.inf else bad_steps + 1
                if bad_steps == _MAX_CONSECUTIVE_BAD_STEPS:
                    advice = "see faults.jsonl, or begin again with a lower --learning-rate"
                    raise UserError(
                        f"{bad_steps} steps in a row had no finite gradient, or no usable window: {advice}."
                    )
                is_save_due = time.monotonic() - saved_at >= 60 * save_minutes
                ranks_stopping, ranks_due = dist.all_reduce_sum([float(bool(signals)), float(is_save_due)])
                if ranks_stopping or ranks_due or step in checkpoint.steps_to_keep(settings, self.summary):
                    self._save()
                    saved_at = time.monotonic()
                if ranks_stopping:
                    progress.say(f"Step {step:,} is saved. Run the same command to go on.")
                    signals.append(signal.SIGTERM)  # the signal may have reached only another rank
                    return
                started_at = time.monotonic()
