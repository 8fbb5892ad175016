"""Decide whether a model is better than the current one, and make it the current one."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from owsmith.io import storage
from owsmith.jobs.job_file import PromoteSettings
from owsmith.jobs.state import digest
from owsmith.models import hub
from owsmith.models.card import SCORE_FORMATS, add_scores
from owsmith.models.checkpoints.layouts import load_model, save_model
from owsmith.schemas.errors import UserError
from owsmith.trainer.evaluation.bootstrap import Report

_RECORD_FILE = "promotion.json"
_MAX_TRAINED_ON_SHARE = 0.01  # of the test windows
_HIGHER_IS_BETTER = ("bleu", "chrf")


def _comparison(metric: str, new: Report, current: Report) -> str:
    spec = SCORE_FORMATS[metric]
    return f"{metric.upper()} is {new[metric]:{spec}} against {current[metric]:{spec}}"


def _regression(metric: str, difference: Report) -> list[float]:
    """Return by how much the new model is worse, and then the ends of that figure's interval if it has one."""
    sign = -1 if metric in _HIGHER_IS_BETTER else 1
    return [sign * difference[metric], *sorted(sign * end for end in difference[f"{metric}_interval"] or ())]


def decide(report: Report, settings: PromoteSettings, may_be_trained_on: bool) -> tuple[bool, str]:
    """Return whether `evaluate`'s report shows the model to be better than the one that it is `against`, and why."""
    metric, trained_on = settings.metric, report["trained_on_windows"] or 0
    if not may_be_trained_on and trained_on > _MAX_TRAINED_ON_SHARE * report["windows"]:
        return False, f"it was trained on {trained_on:,} of the {report['windows']:,} test windows: hold out a test set"
    if report.get(metric) is None:
        raise UserError(f"The test set gives no {metric}: name another metric in [promote], or other corpora.")
    if "against" not in report:
        return True, "there is no current model"
    current, difference = report["against"], report["difference"]
    if metric not in difference:
        return True, f"the current model has no {metric.upper()} on this test set"
    _, *interval = _regression(metric, difference)
    if not interval or interval[1] >= 0:
        return False, f"it is not better beyond the noise ({_comparison(metric, report, current)})"
    for task, task_difference in difference["by_language"].items():
        # Transcripts and translations are each judged by a metric of their own, whichever decides overall.
        name = next((name for name in (metric, "wer", "chrf") if name in task_difference), None)
        if not name:
            continue
        regression, *interval = _regression(name, task_difference)
        new_scores, current_scores = report["by_language"][task], current["by_language"][task]
        if regression > settings.max_regression * current_scores[name] and (not interval or interval[0] > 0):
            return False, f"it is much worse in {task} ({_comparison(name, new_scores, current_scores)})"
    return True, _comparison(metric, report, current)


class PromotedModels:
    """A folder with a copy of each promoted model, and a link to the current one, which changes atomically."""

    def __init__(self, folder: Path, link: Path) -> None:
        if link.exists() and not link.is_symlink():
            raise UserError(f"{link} is not a link that a job made: give [promote] another `out`.")
        self._folder, self.link = folder, link

    def _copy_of(self, model: str) -> Path:
        return self._folder / digest(hub.version(model))

    def is_current(self, model: str) -> bool:
        """Return whether the link leads to a copy of this model."""
        return self.link.exists() and self.link.resolve() == self._copy_of(model).resolve()

    def baseline_for(self, model: str, default: str | None) -> str | None:
        """Return the current model or, if that is `model` itself, the one that it had to beat."""
        if self.is_current(model):
            return json.loads((self.link / _RECORD_FILE).read_bytes())["replaced"]
        return str(self.link.resolve()) if self.link.exists() else default

    def promote(self, model: str, report: dict[str, Any], layouts: tuple[str, ...]) -> None:
        """Copy a model, with its scores in its card and any further layouts, and then point the link to the copy."""
        copy, staging = self._copy_of(model), self._folder / ".unfinished"
        if not copy.exists():
            shutil.rmtree(staging, ignore_errors=True)
            save_model(load_model(model), staging)
            add_scores(staging, report)
            replaced = report["against"]["model"] if "against" in report else None
            (staging / _RECORD_FILE).write_text(json.dumps({"replaced": replaced}))
            storage.fsync(*staging.iterdir(), staging)
            staging.rename(copy)
        for layout in layouts:
            if not (copy / layout).exists():
                save_model(load_model(copy), copy / layout, layout)
        if not self.is_current(model):
            self.link.parent.mkdir(parents=True, exist_ok=True)
            new_link = self.link.with_name(f".{self.link.name}{storage.TEMPORARY_SUFFIX}")
            new_link.unlink(missing_ok=True)
            new_link.symlink_to(os.path.relpath(copy.resolve(), self.link.parent.resolve()), target_is_directory=True)
            new_link.replace(self.link)
