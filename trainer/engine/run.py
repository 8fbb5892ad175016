"""Train a model on a task from start to finish, or resume a run that was stopped. This is the engine's entry point."""

import os
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from owsmith.io import storage
from owsmith.io.config import read_toml
from owsmith.io.folders import exclusive_lock
from owsmith.io.progress import Progress
from owsmith.models.checkpoints import native
from owsmith.models.cpu.training import retain_freed_memory
from owsmith.models.hub import checkpoints_of
from owsmith.models.model import AnyModel
from owsmith.models.precision import choose_compute
from owsmith.schemas.errors import UserError
from owsmith.schemas.settings import validate_settings
from owsmith.schemas.training import HardwareSettings, RunSettings, TrainSummary
from owsmith.trainer.data.corpora import Corpus
from owsmith.trainer.data.index import DatasetIndex
from owsmith.trainer.engine import checkpoint, run_dir
from owsmith.trainer.engine.distributed import DistributedContext, init_distributed
from owsmith.trainer.engine.final_model import write_final_model
from owsmith.trainer.engine.loop import TrainingLoop
from owsmith.trainer.engine.memory_plan import make_plan
from owsmith.trainer.engine.metrics_logger import MetricsLogger
from owsmith.trainer.engine.task import Task
from owsmith.trainer.engine.trackers import open_tracker
from owsmith.trainer.engine.trainer import Trainer


def parse_settings[Settings: RunSettings](
    settings_type: type[Settings], recipe: storage.StrPath | None, overrides: dict[str, Any]
) -> tuple[Settings, HardwareSettings]:
    """Validate a recipe file and the overrides that are not None, and split them into run and hardware settings."""
    values = read_toml(recipe) if recipe else {}
    values = values | {name: value for name, value in overrides.items() if value is not None}
    hardware = {name: values.pop(name) for name in HardwareSettings.model_fields if name in values}
    return validate_settings(settings_type, values, "The run", HardwareSettings.model_fields), validate_settings(
        HardwareSettings, hardware, "The run"
    )


def _with_provenance(model: AnyModel, corpora: list[Corpus], train_index: DatasetIndex) -> AnyModel:
    """Add the corpora that have training rows to those that the model records, each once."""
    records = {record.digest: record for record in model.corpora}
    for number in sorted({row_group.corpus for row_group in train_index.pieces}):
        records[corpora[number].record.digest] = corpora[number].record
    return replace(model, corpora=tuple(records.values()))


def _train_remaining_steps(
    run: Path,
    task: Task,
    corpora: list[Corpus],
    hardware: HardwareSettings,
    dist: DistributedContext,
    progress: Progress,
) -> None:
    """Restore the latest checkpoint, which is that of step 0 in a new run, and train to the last step."""
    settings = run_dir.read_record(run).settings
    indexes = run_dir.read_indexes(run)
    latest = checkpoints_of(run)[-1]
    if checkpoint.step_of(latest) == settings.steps:
        return
    dist.run_on_main(lambda: [corpus.shards() for corpus in corpora])  # a dataset's may have to be packed again
    summary = checkpoint.read_summary(latest)
    model = _with_provenance(native.read_without_weights(latest), corpora, indexes.train)
    trainer = Trainer(model.network, settings, make_plan(model, settings, hardware, dist), dist)
    checkpoint.restore(latest, model, trainer)
    hours = sum(row_group.seconds for row_group in indexes.train.pieces) / 3600
    progress.say(
        f"{indexes.train.rows:,} windows, {hours:,.2f} h. Steps {summary.steps + 1:,} to {settings.steps:,}, "
        f"of {settings.batch_size} windows. {dist.world_size} x {dist.device.type}, {trainer.plan}."
    )
    with ExitStack() as stack:
        logger = None
        if dist.is_main:
            tracker = (
                stack.enter_context(closing(open_tracker(hardware.log_to, run, settings))) if hardware.log_to else None
            )
            logger = stack.enter_context(closing(MetricsLogger(run, summary.steps, tracker)))
        loop = TrainingLoop(run, task, model, trainer, indexes, summary, logger)
        if logger:
            steps_left = settings.steps - summary.steps
            stack.enter_context(
                progress.step("Training", steps_left, lambda: loop.summary.steps - summary.steps, logger.progress_line)
            )
        if dist.device.type == "cpu":
            stack.enter_context(retain_freed_memory())
        dist.barrier()
        loop.train(hardware.save_minutes, progress)


def local_folder(out: storage.StrPath) -> Path:
    """Return `out` as an absolute path, and refuse the address of an object store."""
    if "://" in os.fspath(out):
        raise UserError(f"{out} is not a local folder: a run needs one, on a disk that all its ranks share.")
    return Path(storage.absolute(out))


def distributed_context(hardware: HardwareSettings) -> AbstractContextManager[DistributedContext]:
    """Set up distributed training on the device that the hardware settings name."""
    device_type = choose_compute(hardware.device, "fp32").device
    return init_distributed(device_type, force_process_group=hardware.parallel != "auto")


def lock_folder(folder: Path, stack: ExitStack) -> None:
    """Create a folder, and lock it against other training processes until `stack` closes."""
    folder.mkdir(parents=True, exist_ok=True)
    message = f"Another process is training in {folder}: stop it, or name another folder."
    stack.enter_context(exclusive_lock(folder / run_dir.LOCK_FILE, message))


def run_task(
    task: Task,
    corpora: list[Corpus],
    out: storage.StrPath,
    requested: RunSettings,
    hardware: HardwareSettings,
    show_progress: bool,
) -> TrainSummary:
    """Start or resume the run in `out`, train it to its end, and write its model. Every rank must call this."""
    run = local_folder(out)
    with distributed_context(hardware) as dist, ExitStack() as stack:
        progress = Progress(show_progress and dist.is_main)

        def prepare() -> None:
            run_dir.refuse_foreign_folder(run)
            lock_folder(run, stack)
            run_dir.prepare(run, corpora, task, requested, dist.world_size, progress)

        dist.run_on_main(prepare)
        _train_remaining_steps(run, task, corpora, hardware, dist, progress)
        dist.run_on_main(lambda: write_final_model(run))
        return checkpoint.read_summary(checkpoints_of(run)[-1])
