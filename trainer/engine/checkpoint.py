"""Save, restore, prune and average a run's checkpoints.

A checkpoint is a model folder that any command can load, plus the optimiser's state and the run's summary. Tensors are
stored as safetensors, and nothing is pickled, either on disk or between ranks.
"""

import json
import math
import shutil
from collections.abc import Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter
from torch import Tensor

from owsmith.io.storage import fsync
from owsmith.models.card import CARD_FILE
from owsmith.models.checkpoints import native
from owsmith.models.checkpoints.tensor_files import ShardedTensorReader, write_tensor_shard
from owsmith.models.checksums import checksums_of
from owsmith.models.hub import checkpoints_of
from owsmith.models.model import AnyModel, weights_of
from owsmith.schemas.training import CHECKPOINTS_FOLDER, OWSM_EPOCHS, FineTuningSettings, RunSettings, TrainSummary
from owsmith.trainer.engine import lora
from owsmith.trainer.engine.distributed import DistributedContext
from owsmith.trainer.engine.trainer import Trainer

_STAGING_FOLDER = ".unfinished"
_ADAM_MOMENTS = ("exp_avg", "exp_avg_sq")


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("step-"))


def folder_of(run: Path, step: int) -> Path:
    return run / CHECKPOINTS_FOLDER / f"step-{step:08}"


def averaged_steps(settings: RunSettings) -> list[int]:
    """Return the steps whose checkpoints are averaged into the final model.

    An OWSM release is the mean of the last few of 45 epochs of equal length, so the steps are 1/45 of the run apart.
    """
    interval = settings.steps // OWSM_EPOCHS
    return sorted({settings.steps - epochs_back * interval for epochs_back in range(settings.average)})


def read_summary(checkpoint: Path) -> TrainSummary:
    return TypeAdapter(TrainSummary).validate_json((checkpoint / native.SUMMARY_FILE).read_bytes())


def check_training_state(checkpoint: Path) -> None:
    """Raise an error if the summary or the optimiser's state is plainly damaged. This needs no checksums."""
    read_summary(checkpoint)
    optimiser_state = ShardedTensorReader(checkpoint, native.OPTIMISER_STEM)
    # Adam's step counts are scattered through the file and are never 0, so they reveal a zeroed region.
    if not all(optimiser_state.rows(name)[0] > 0 for name in optimiser_state.names if name.endswith(".step")):
        raise ValueError("part of the optimiser's state is zeroed")


def _is_sharded(tensor: Tensor) -> bool:
    """Return whether this is a DTensor, which FSDP shards along its first axis."""
    return hasattr(tensor, "to_local")


def _local_shard(tensor: Any) -> Tensor:
    return tensor.detach().to_local() if _is_sharded(tensor) else tensor.detach()


def _reset_staging_folder(run: Path) -> Path:
    """Empty and return the folder in which a checkpoint is written before it gets its name."""
    staging = run / CHECKPOINTS_FOLDER / _STAGING_FOLDER
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    return staging


def _publish(staging: Path, target: Path) -> None:
    """Sync and rename a folder, so that `target` appears whole or not at all, even if the power fails."""
    fsync(*staging.iterdir(), staging)
    staging.rename(target)
    fsync(target.parent)


def steps_to_keep(settings: RunSettings, summary: TrainSummary) -> set[int]:
    """Return the steps whose weights the run may still need."""
    fine_tuning = FineTuningSettings.of(settings)
    initial = [0] if fine_tuning.initial_weight or fine_tuning.lora_rank else []
    return {*initial, *averaged_steps(settings), *([] if summary.best_step is None else [summary.best_step])}


def _training_state(trainer: Trainer) -> dict[str, Tensor]:
    """Return any LoRA adapters, and Adam's moments and step counts under the names `<parameter>.<key>`."""
    tensors = lora.adapter_weights(trainer.network)
    for name, parameter in trainer.network.named_parameters():
        for key, value in trainer.optimiser.state.get(parameter, {}).items():
            tensors[f"{name}.{key}"] = value if key in _ADAM_MOMENTS else value.reshape(1)
    return tensors


def _shards_to_write(tensors: dict[str, Tensor], dist: DistributedContext) -> dict[str, Tensor]:
    """Return this rank's shard of each sharded tensor. The main rank also gets the tensors that are not sharded."""
    return {name: _local_shard(tensor) for name, tensor in tensors.items() if dist.is_main or _is_sharded(tensor)}


def save(
    run: Path, model: AnyModel, summary: TrainSummary, dist: DistributedContext, trainer: Trainer | None = None
) -> None:
    """Write a checkpoint for step `summary.steps`. Every rank must call this.

    Under FSDP each rank of the first replica writes its shard of every tensor. Otherwise the main rank writes
    everything. LoRA's adapters are merged into the weights, so that the checkpoint is a plain model.
    """
    staging = run / CHECKPOINTS_FOLDER / _STAGING_FOLDER
    writers = trainer.plan.shards if trainer else 1
    dist.run_on_main(lambda: _reset_staging_folder(run))

    files = []
    if dist.rank < writers:
        weights = _shards_to_write(lora.merged_weights(trainer.network if trainer else model.network), dist)
        optimiser_state = _shards_to_write(_training_state(trainer) if trainer else {}, dist)
        files.append(native.write_weights(model.network, weights, staging, dist.rank, writers))
        files.append(write_tensor_shard(optimiser_state, staging, native.OPTIMISER_STEM, dist.rank, writers))
        fsync(*files)
    checksums_by_rank = dist.gather(json.dumps(checksums_of(files)).encode())

    def write_metadata_and_publish() -> None:
        checksums = {}
        for encoded in checksums_by_rank:
            checksums.update(json.loads(encoded))
        (staging / native.SUMMARY_FILE).write_text(json.dumps(asdict(summary), indent=2))
        native.write_without_weights(model, staging, checksums)
        _publish(staging, folder_of(run, summary.steps))

    dist.run_on_main(write_metadata_and_publish)


def _load_into(tensor: Any, stored: ShardedTensorReader | native.WeightReader, name: str) -> None:
    """Fill this rank's shard of `tensor` with its rows of the stored tensor `name`."""
    first_row = 0
    if _is_sharded(tensor):  # FSDP splits rows as `torch.chunk` does, so the last ranks may hold none
        mesh = tensor.device_mesh
        first_row = mesh.get_coordinate()[-1] * math.ceil(len(tensor) / mesh.shape[-1])
    shard = _local_shard(tensor)
    if len(shard):
        shard[:] = stored.rows(name, first_row, first_row + len(shard))


def restore(checkpoint: Path, model: AnyModel, trainer: Trainer) -> None:
    """Load the weights and the optimiser's state. A rank reads only its own rows, however many ranks wrote them."""
    dist = trainer.dist
    adapters = lora.adapter_weights(trainer.network)
    # Adapters go with the weights that the run began with, and not with those that they were merged into.
    weights = native.WeightReader(folder_of(checkpoint.parents[1], 0) if adapters else checkpoint, model.network)
    optimiser_state = ShardedTensorReader(checkpoint, native.OPTIMISER_STEM)
    for name, tensor in lora.base_weights(trainer.network).items():
        _load_into(tensor, weights, name)
    lora.initialise_adapters(trainer.network, trainer.settings.seed)
    for name in adapters.keys() & set(optimiser_state.names):
        _load_into(adapters[name], optimiser_state, name)
    for name, parameter in trainer.network.named_parameters():
        if f"{name}.step" not in optimiser_state.names:  # it has had no update yet
            continue
        state = {}
        for key in _ADAM_MOMENTS:
            state[key] = torch.empty_like(parameter)
            _load_into(state[key], optimiser_state, f"{name}.{key}")
        state["step"] = optimiser_state.rows(f"{name}.step")[0].to(dist.device, copy=True)
        trainer.optimiser.state[parameter] = state


def prune(run: Path, kept_steps: Collection[int], keep_last: int) -> None:
    """Delete all but the last `keep_last` checkpoints. Those of `kept_steps` lose only the optimiser's state."""
    for checkpoint in checkpoints_of(run)[:-keep_last]:
        if step_of(checkpoint) in kept_steps:
            for file in checkpoint.glob(f"{native.OPTIMISER_STEM}*"):
                file.unlink()
        else:  # renamed first, so that a crash never leaves half of a checkpoint
            shutil.rmtree(checkpoint.replace(_reset_staging_folder(run)))


def write_average(run: Path, shares: Mapping[Path, float], card: str, target: Path) -> None:
    """Write to `target` a model whose weights are a weighted mean of checkpoints. The rest is the run's latest."""
    model = native.read_without_weights(checkpoints_of(run)[-1])
    staging = _reset_staging_folder(run)
    stored = [(native.WeightReader(checkpoint, model.network), share) for checkpoint, share in shares.items()]
    mean = {}
    for name in weights_of(model.network):
        mean[name] = torch.stack([weights.rows(name).double() * share for weights, share in stored]).sum(0).float()
    native.write_weights(model.network, mean, staging)
    native.write_without_weights(model, staging)
    if card:  # afterwards, so that it has no checksum and can be edited
        (staging / CARD_FILE).write_text(card, "utf-8")
    _publish(staging, target)
