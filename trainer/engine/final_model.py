"""Make a finished run's model out of its checkpoints."""

from pathlib import Path

from owsmith.io import storage
from owsmith.models.card import model_card
from owsmith.models.checkpoints import native
from owsmith.models.hub import checkpoints_of
from owsmith.models.model import Model
from owsmith.schemas.training import DATASETS_FOLDER, MODEL_FOLDER, FineTuningSettings, RunSettings, TrainSummary
from owsmith.trainer.engine import checkpoint, run_dir
from owsmith.trainer.engine.recovery import find_damage, quarantine


def _intact(run: Path, steps: list[int]) -> list[Path]:
    """Return those checkpoints of some earlier steps that are there, and put aside any that is damaged."""
    folders = []
    for folder in checkpoints_of(run)[:-1]:
        if checkpoint.step_of(folder) not in steps:
            continue
        if damage := find_damage(folder):
            quarantine(folder, damage, "It is left out of the average.")
        else:
            folders.append(folder)
    return folders


def _shares(run: Path, settings: RunSettings, summary: TrainSummary) -> dict[Path, float]:
    """Return each checkpoint's share in the model: the best or the last few, and the initial one (WiSE-FT)."""
    best = [] if summary.best_step is None else _intact(run, [summary.best_step])
    trained = best or [*_intact(run, checkpoint.averaged_steps(settings)), checkpoints_of(run)[-1]]
    initial_weight = FineTuningSettings.of(settings).initial_weight
    shares = dict.fromkeys(_intact(run, [0]) if initial_weight else [], initial_weight)
    trained_share = (1 - sum(shares.values())) / len(trained)
    return shares | {folder: shares.get(folder, 0.0) + trained_share for folder in trained}


def _card(run: Path, record: run_dir.RunRecord, summary: TrainSummary) -> str:
    model = native.read_without_weights(checkpoints_of(run)[-1])
    if not isinstance(model, Model):
        return ""
    name = record.origins["model"]
    base = record.origins.get("init_from", name if "/" in name else None)
    return model_card(model, base, run_dir.read_indexes(run).train.languages, summary)


def write_final_model(run: Path) -> None:
    """Write the run's model, if all the steps are done and there is no model yet."""
    record, latest = run_dir.read_record(run), checkpoints_of(run)[-1]
    if checkpoint.step_of(latest) < record.settings.steps:
        return
    storage.remove_tree(str(run / DATASETS_FOLDER))  # a takedown could not reach this copy
    if not (run / MODEL_FOLDER).exists():
        summary = checkpoint.read_summary(latest)
        shares = _shares(run, record.settings, summary)
        checkpoint.write_average(run, shares, _card(run, record, summary), run / MODEL_FOLDER)
        checkpoint.prune(run, checkpoint.steps_to_keep(record.settings, summary), keep_last=1)
