"""Run the steps of a job file in order, and give each the output of the one before."""

import json
import posixpath
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any

from owsmith.io import storage
from owsmith.io.config import load_recipe
from owsmith.io.corpus import nothing_kept_error, read_manifest
from owsmith.io.folders import claim_folder, exclusive_lock
from owsmith.io.progress import Progress
from owsmith.jobs.job_file import Arguments, Job, PromoteSettings, read_job
from owsmith.jobs.promotion import PromotedModels, decide
from owsmith.jobs.state import STATE_FOLDER, JobState, digest, stamp_listed_audio, stamp_paths
from owsmith.models import hub
from owsmith.models.networks.presets import PRESETS
from owsmith.pipeline.audit.run import audit
from owsmith.pipeline.build import build
from owsmith.pipeline.crawl.transforms import crawl
from owsmith.schemas.errors import UserError
from owsmith.schemas.results import to_json
from owsmith.schemas.training import MODEL_FOLDER, HardwareSettings, TrainSettings
from owsmith.trainer.asr.train import train
from owsmith.trainer.data.datasets import open_inputs
from owsmith.trainer.engine.run import local_folder, parse_settings
from owsmith.trainer.evaluation.evaluate import evaluate

_EVALUATION_FILE = "evaluation.json"
# These say how a step is computed, and not what it gives.
_HARDWARE_ARGUMENTS = ("workers", "runner", "beam_options", "evidence", "device")


class _JobRun:
    """One run of a job. Each method takes a step's arguments, and returns its result and whether it did any work."""

    def __init__(self, job: Job, progress: bool) -> None:
        self._job, self._progress, self._state = job, progress, JobState(job.out)
        self._promote = job.steps["promote"]["settings"] if "promote" in job.steps else PromoteSettings()
        link = local_folder(self._promote.out or storage.join(job.out, MODEL_FOLDER))
        self.promoted = PromotedModels(Path(job.out, "promoted"), link)
        self._data: storage.Paths = ()  # what the next step reads by default
        self._model, self._report = "", dict[str, Any]()

    def _out(self, arguments: Arguments, name: str) -> str:
        return storage.absolute(arguments.get("out") or storage.join(self._job.out, name))

    def _with_open_corpora(self, arguments: Arguments) -> tuple[Arguments, list[str]]:
        """Open a step's corpora, so that a dataset is listed only once. Return the new arguments, and their digests."""
        paths = arguments.get("corpora", self._data)
        corpora = open_inputs(paths, arguments.get("allow_pipes", False), arguments.get("columns"))
        return arguments | {"corpora": corpora}, [each.record.digest for each in corpora]

    def _on_media(self, step: str, function: Callable[..., Any], arguments: Arguments) -> tuple[Any, bool]:
        """Run `build` or `audit`, unless its arguments, the files that they name and its output are all unchanged."""
        out = arguments["out"]
        settings = {name: value for name, value in arguments.items() if name not in _HARDWARE_ARGUMENTS}
        named = [value for name, value in settings.items() if name != "out"]
        filter_files = [name.rpartition(":")[0] for name in arguments.get("filters") or ()]
        columns = load_recipe(arguments.get("recipe") or "default").input.columns
        stamps = stamp_paths([*named, filter_files], self._job.out)
        inputs = settings, stamps, stamp_listed_audio(arguments["inputs"], columns, self._job.out)

        def stamp_output() -> str:
            """Hash the files at the top of the output, among which are its decisions and its takedowns."""
            names = storage.list_folder(out)[1] if storage.is_folder(out) else []
            return stamp_paths([storage.join(out, name) for name in names if not name.startswith(".")])

        return self._state.run_if_changed(
            step, inputs, lambda: to_json(function(**arguments, progress=self._progress)), stamp_output
        )

    def crawl(self, arguments: Arguments) -> tuple[Any, bool]:
        """Resume the crawl. It knows itself what is left to fetch."""
        self._data = out = self._out(arguments, "raw")
        before = stamp_paths([out])
        arguments = arguments | {"out": out}
        summary = crawl(**arguments, progress=self._progress)
        return to_json(summary), stamp_paths([out]) != before

    def build(self, arguments: Arguments) -> tuple[Any, bool]:
        arguments = {"inputs": self._data} | arguments | {"out": self._out(arguments, "corpus")}
        manifest, ran = self._on_media("build", build, arguments)
        if not manifest["windows"]:
            raise nothing_kept_error(read_manifest(arguments["out"]), arguments["out"])
        self._data = arguments["out"]
        return {name: value for name, value in manifest.items() if name not in ("files", "recipe")}, ran

    def audit(self, arguments: Arguments) -> tuple[Any, bool]:
        arguments = {"inputs": self._data} | arguments | {"out": self._out(arguments, "audit")}
        report, ran = self._on_media("audit", audit, arguments)
        return {name: value for name, value in report.items() if not isinstance(value, list | dict)}, ran

    def train(self, arguments: Arguments) -> tuple[Any, bool]:
        """Train in a folder that is named by all that decides the result. So new data or settings get a new run."""
        arguments, data_digests = self._with_open_corpora(arguments)
        self._data = arguments["corpora"]
        run_settings = {
            name: arguments.get(name) for name in (*TrainSettings.model_fields, *HardwareSettings.model_fields)
        }
        settings = parse_settings(TrainSettings, arguments.get("recipe"), run_settings)[0].model_dump(
            exclude_unset=True
        )
        models = [arguments.get(name) for name in ("model", "init_from", "tokenizer")]
        # A job that starts from its own current model must not train again because it has just replaced that.
        versions = [
            hub.version(name) if name and Path(name).exists() and local_folder(name) != self.promoted.link else name
            for name in models
        ]
        name = digest(settings, versions, data_digests)
        out = storage.join(self._out(arguments, "runs"), name)
        arguments["out"], self._model = out, storage.join(out, MODEL_FOLDER)

        def run() -> Any:
            return to_json(train(**arguments, progress=self._progress)) | {"run": out}

        return self._state.run_if_changed("train", out, run, lambda: stamp_paths([self._model]))

    def evaluate(self, arguments: Arguments) -> tuple[Any, bool]:
        """Compare the model with the promoted one. Until there is one, that is `against`, or else the initial model."""
        arguments, data_digests = self._with_open_corpora({"model": self._model} | arguments)
        self._model = arguments["model"]
        initial = self._job.steps.get("train", {}).get("model")
        against = arguments.get("against") or (None if initial in PRESETS else initial)
        arguments["against"] = against = self.promoted.baseline_for(self._model, against)
        versions = [hub.version(name) for name in (self._model, against) if name]
        settings = {name: value for name, value in arguments.items() if name not in ("against", "corpora")}
        paths = storage.absolute_paths(arguments["corpora"])
        inputs = settings, versions, paths, data_digests, stamp_paths([arguments.get("bias")])
        path = storage.join(self._job.out, _EVALUATION_FILE)

        def run() -> None:
            report = evaluate(**arguments, progress=self._progress)
            storage.write_bytes(path, json.dumps(report, indent=1).encode())

        _, ran = self._state.run_if_changed("evaluate", inputs, run, lambda: stamp_paths([path]))
        self._report = json.loads(storage.read_bytes(path))
        summary = _without_utterances(self._report)
        return summary | ({"against": _without_utterances(summary["against"])} if against else {}), ran

    def promote(self, _: Arguments) -> tuple[Any, bool]:
        is_asked_for_train_split = self._job.steps["evaluate"].get("split") == "train"
        is_better, reason = decide(self._report, self._promote, is_asked_for_train_split)
        was_current = self.promoted.is_current(self._model)
        if is_better:
            self.promoted.promote(self._model, self._report, self._promote.layouts)
        return {"promoted": is_better, "reason": reason}, is_better and not was_current


def _without_utterances(report: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in report.items() if name != "utterances"}


def run_job(job: storage.StrPath, *, progress: bool = False) -> dict[str, Any]:
    """Run a job file, which docs/jobs.md describes. Running it again resumes, and skips the steps that are up to date.

    The file's folder is the process's working directory until the job ends.

    Args:
        job: A local TOML file, with `out` and a table for each step that it wants.
        progress: Whether to show progress on standard error.

    Returns:
        The report that `owsmith run --json` prints: `promoted`, its `reason`, the current `model`, and under `steps`
        each step's `result` and whether it `ran`.

    Raises:
        UserError: If the file has a mistake, `out` holds other files or is in use, or a step fails for such a cause.
    """
    path = storage.absolute(job)
    if "://" in path or not storage.is_file(path):
        raise UserError(f"There is no job {job}: give a local TOML file.")
    with chdir(posixpath.dirname(path)):
        checked = read_job(path)
        run = _JobRun(checked, progress)
        claim_folder(str(local_folder(checked.out)), f"{STATE_FOLDER}/claimed")
        steps = {}
        with exclusive_lock(Path(checked.out, STATE_FOLDER, "lock"), f"Another job is running in {checked.out}."):
            for step, arguments in checked.steps.items():
                result, ran = getattr(run, step)(arguments)
                steps[step] = {"ran": ran, "result": result}
                Progress(progress).say(f"{step}: {'done' if ran else 'nothing to do'}")
    decision = steps["promote"]["result"] if "promote" in steps else {"promoted": False, "reason": None}
    return decision | {"model": str(run.promoted.link) if run.promoted.link.exists() else None, "steps": steps}
