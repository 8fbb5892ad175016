"""Create a run's folder, or check that an existing run can be resumed. Only the main rank writes here."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from pydantic import SerializeAsAny, TypeAdapter

from owsmith.io.progress import Progress
from owsmith.io.storage import fsync
from owsmith.models.checkpoints import native
from owsmith.models.hub import checkpoints_of
from owsmith.schemas.errors import UserError, check_format_version
from owsmith.schemas.training import (
    MODEL_FOLDER,
    RUN_FILE,
    RUN_VERSION,
    SETTINGS_BY_COMMAND,
    FineTuningSettings,
    RunSettings,
    TrainSummary,
)
from owsmith.trainer.data.corpora import Corpus
from owsmith.trainer.engine import checkpoint
from owsmith.trainer.engine.distributed import DistributedContext
from owsmith.trainer.engine.recovery import fall_back_to_intact_checkpoint, find_damage, quarantine
from owsmith.trainer.engine.task import SplitIndexes, Task

LOCK_FILE = ".lock"
_INDEXES_FILE = "surveys.json"


@dataclass(frozen=True)
class RunRecord:
    """The content of run.json."""

    origins: dict[str, str]  # the task's inputs, such as the model and the tokenizer
    settings: SerializeAsAny[RunSettings]  # with every default resolved
    command: str = "train"
    format_version: int = RUN_VERSION


def _command_of(settings: RunSettings) -> str:
    return next(name for name, settings_type in SETTINGS_BY_COMMAND.items() if isinstance(settings, settings_type))


def _write_atomically(path: Path, value: RunRecord | SplitIndexes, indent: int | None = None) -> None:
    temporary = path.with_name(f".{path.name}")
    temporary.write_bytes(TypeAdapter(type(value)).dump_json(value, indent=indent))
    fsync(temporary)
    temporary.replace(path)


def read_record(run: Path) -> RunRecord:
    """Read run.json. Raise a `UserError` if the folder is not a run, or is a run of a later format."""
    try:
        stored = TypeAdapter(dict).validate_json((run / RUN_FILE).read_bytes())
        check_format_version(run, stored["format_version"], RUN_VERSION)
        settings = SETTINGS_BY_COMMAND[stored.get("command", "train")].model_validate(stored["settings"])
        return TypeAdapter(RunRecord).validate_python(stored | {"settings": settings})
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{run} holds other files: name a new folder, or a run to go on with.") from error


def read_indexes(run: Path) -> SplitIndexes:
    """Read the indexes of the train and dev splits that the run stored."""
    try:
        return TypeAdapter(SplitIndexes).validate_json((run / _INDEXES_FILE).read_bytes())
    except (FileNotFoundError, ValueError) as error:
        advice = "restore it, or start a new run with this one as the --model"
        raise UserError(f"{run / _INDEXES_FILE} is damaged or missing: {advice}.") from error


def refuse_foreign_folder(run: Path) -> None:
    """Raise a `UserError` unless `run` is missing, has only hidden files, or is a run."""
    if run.is_file() or any(run.glob("[!.]*")):
        read_record(run)


def _create(
    run: Path, corpora: Sequence[Corpus], task: Task, requested: RunSettings, world_size: int, progress: Progress
) -> None:
    model, indexes, settings = task.initialise(corpora, requested, world_size, progress)
    _write_atomically(run / RUN_FILE, RunRecord(task.origins, settings, _command_of(settings)), indent=2)
    _write_atomically(run / _INDEXES_FILE, indexes)
    checkpoint.save(run, model, TrainSummary(), DistributedContext(torch.device("cpu")))


def _refuse_changed_settings(run: Path, record: RunRecord, task: Task, requested: RunSettings) -> None:
    """Raise a `UserError` if anything but the number of steps differs from what the run was started with."""
    if record.command != _command_of(requested):
        raise UserError(f"{run} is a run of `owsmith {record.command}`: go on with that, or name a new folder.")
    stored = record.settings.model_dump() | record.origins
    explicit = requested.model_dump(exclude_unset=True, exclude={"steps"})
    for name, value in (explicit | task.origins).items():
        if stored.get(name) != value:
            raise UserError(
                f"{run} was begun with {name} {stored.get(name)}, not {value}: keep that, or name a new folder."
            )


def _recover_from_damage(run: Path, has_steps_left: bool) -> None:
    """Verify the files that the run is about to use. A finished run with an intact model needs only its summary."""
    model_folder = run / MODEL_FOLDER
    damage = find_damage(model_folder) if model_folder.exists() else None
    if model_folder.exists() and not damage and not has_steps_left:
        with suppress(FileNotFoundError, ValueError):
            checkpoint.read_summary(checkpoints_of(run)[-1])
            return
    fall_back_to_intact_checkpoint(run)
    if damage:
        quarantine(model_folder, damage, "The model will be made again from the checkpoints.")


def _prepare_to_resume(
    run: Path, corpora: Sequence[Corpus], task: Task, requested: RunSettings, progress: Progress
) -> None:
    """Check an existing run, and update it for more steps or for corpora that have moved or changed."""
    record = read_record(run)
    indexes = read_indexes(run)
    _refuse_changed_settings(run, record, task, requested)
    steps = requested.steps if "steps" in requested.model_fields_set else record.settings.steps
    steps_done = checkpoint.step_of(checkpoints_of(run)[-1])
    if steps < steps_done:
        raise UserError(f"{run} has done {steps_done:,} steps already: ask for more, or name a new folder.")
    _recover_from_damage(run, has_steps_left=steps > steps_done)
    if FineTuningSettings.of(record.settings).lora_rank and steps > steps_done:
        initial = checkpoint.folder_of(run, 0)
        if not initial.exists() or find_damage(initial):
            raise UserError(f"{initial}, which LoRA adapts, is damaged or gone: give this run as a new one's --model.")

    latest = checkpoints_of(run)[-1]
    paths = tuple(corpus.folder for corpus in corpora)
    digests = tuple(corpus.record.digest for corpus in corpora)
    if digests == indexes.digests:  # the same corpora, which may have been moved
        indexes = SplitIndexes(digests, replace(indexes.train, corpora=paths), replace(indexes.dev, corpora=paths))
    elif paths == indexes.train.corpora:
        if steps == checkpoint.step_of(latest):
            raise UserError(f"{run} was finished before its corpus changed: ask for more steps, or name a new folder.")
        progress.say("A corpus has changed. The run goes on with it as it is now, in a new order.")
        indexes = task.build_indexes(corpora, native.read_without_weights(latest), record.settings, progress)
    else:
        raise UserError(f"{run} was begun on {', '.join(indexes.train.corpora)}: keep that, or name a new folder.")
    _write_atomically(run / _INDEXES_FILE, indexes)

    if steps > steps_done and (run / MODEL_FOLDER).exists():
        (run / MODEL_FOLDER).rename(run / f"{MODEL_FOLDER}-at-{steps_done}")
    settings = record.settings.model_copy(update={"steps": steps})
    _write_atomically(run / RUN_FILE, replace(record, settings=settings, format_version=RUN_VERSION), indent=2)


def prepare(
    run: Path, corpora: Sequence[Corpus], task: Task, requested: RunSettings, world_size: int, progress: Progress
) -> None:
    """Make sure that the folder has a record, the indexes and a checkpoint. A new run gets a checkpoint of step 0."""
    if checkpoints_of(run):
        _prepare_to_resume(run, corpora, task, requested, progress)
    elif (run / MODEL_FOLDER).exists():
        raise UserError(f"{run} is finished and its checkpoints are gone: to train on, give it as the --model.")
    else:
        _create(run, corpora, task, requested, world_size, progress)
