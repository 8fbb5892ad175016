"""Run a scaling sweep: train each model size on each fraction of the data, and fit power laws to the errors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from owsmith.io import storage
from owsmith.models.networks.owsm import OwsmConfig
from owsmith.models.networks.owsm_ctc import OwsmCtcConfig
from owsmith.models.networks.owsm_parts import StackConfig
from owsmith.models.networks.presets import PRESETS
from owsmith.models.tokens.owsm import OwsmVocabulary
from owsmith.schemas.errors import UserError
from owsmith.schemas.training import HardwareSettings, TrainSettings
from owsmith.trainer.asr.model_init import ModelInit
from owsmith.trainer.asr.tokenizer import train_tokenizer_on_index
from owsmith.trainer.asr.train import AsrTask
from owsmith.trainer.data.corpora import Corpus, open_corpora
from owsmith.trainer.data.index import DatasetIndex
from owsmith.trainer.engine.hyperparameters import recipe_for, resolve_settings
from owsmith.trainer.engine.run import parse_settings, run_task
from owsmith.trainer.engine.task import index_train_split
from owsmith.trainer.evaluation.bootstrap import Report
from owsmith.trainer.experiment import Experiment, open_experiment, safe_name, write_json
from owsmith.trainer.scaling.analysis import ALL_LANGUAGES, fit_laws
from owsmith.trainer.scaling.measure import measure_run

_MAX_WIDTH = 8192
_FEED_FORWARD_RATIO = 4  # of a resized model's hidden size to its width
_DEFAULT_SCALE_FACTOR = 4  # the predicted run has this many times the largest run's parameters and hours


class _ModelSize(NamedTuple):
    """One model of a sweep."""

    name: str
    preset: str
    config: OwsmConfig | OwsmCtcConfig

    def resolve_settings(self, given: TrainSettings, num_windows: int) -> TrainSettings:
        """Fill in the settings that were not given, from the preset's recipe and the size of the training set."""
        return resolve_settings(recipe_for(self.preset, self.config, False), given, num_windows, 1)


def _parse_model_size(name: str) -> _ModelSize:
    """Parse a preset's name with an optional width, such as `owsm-tiny:64`."""
    preset, _, width_text = name.partition(":")
    config = PRESETS.get(preset)
    if not isinstance(config, OwsmConfig | OwsmCtcConfig):
        raise UserError(f"{preset} is no OWSM or OWLS preset: name one, such as owls-0.25b or owsm-tiny:64.")
    if not width_text:
        return _ModelSize(name, preset, config)
    width = int(width_text) if width_text.isdecimal() else 0
    width_multiple = 2 * config.encoder.heads
    if not 0 < width <= _MAX_WIDTH or width % width_multiple:
        raise UserError(f"{preset} cannot be {width_text} wide: give a multiple of {width_multiple}.")

    def resize(stack: StackConfig) -> StackConfig:
        return replace(stack, width=width, hidden=_FEED_FORWARD_RATIO * width)

    changes: dict[str, Any] = {"encoder": resize(config.encoder)}
    if isinstance(config, OwsmConfig):
        changes["decoder"] = resize(config.decoder)
    if config.branch:
        changes["branch"] = replace(config.branch, hidden=_FEED_FORWARD_RATIO * width)
    return _ModelSize(name, preset, replace(config, **changes))


def _held_out_split(corpora: list[Corpus]) -> str:
    """Return `test` if every corpus has that split, or else `dev`."""
    for split in ("test", "dev"):
        if all(any(shard.split == split for shard in corpus.shards()) for corpus in corpora):
            return split
    raise UserError("A sweep needs a test or a dev split in every corpus: build from more channels.")


def _shared_vocabulary(experiment: Experiment, index: DatasetIndex, size: int) -> OwsmVocabulary:
    """Load the sweep's tokenizer, first training it on the whole training set if it is missing.

    All the runs share it, because losses under different tokenizers cannot be compared.
    """
    folder = experiment.folder / "tokenizer"

    def train_if_missing() -> None:
        if not folder.exists():
            staging = experiment.folder / ".tokenizer"
            staging.mkdir(exist_ok=True)
            train_tokenizer_on_index(index, size).save(staging)
            staging.rename(folder)

    experiment.distributed.run_on_main(train_if_missing)
    return OwsmVocabulary.load(folder)


@dataclass(frozen=True)
class _Sweep:
    """The inputs that all the runs of a sweep share."""

    experiment: Experiment
    corpus_paths: list[str]
    held_out_split: str
    vocabulary: OwsmVocabulary
    hardware: HardwareSettings

    def run(self, size: _ModelSize, share: float, settings: TrainSettings) -> Report:
        """Train and measure one model on one fraction of the data, unless its result is already stored."""
        task = AsrTask(ModelInit(size.config, None, self.vocabulary))
        progress, device = self.experiment.progress, self.experiment.distributed.device

        def train(run_dir: Path) -> None:
            progress.say(f"{size.name}, on {100 * share:g}% of the data:")
            run_settings = settings.model_copy(update={"share": share})
            run_task(task, open_corpora(self.corpus_paths), run_dir, run_settings, self.hardware, progress.shown)

        def measure(run_dir: Path) -> Report:
            return measure_run(run_dir, self.corpus_paths, self.held_out_split, self.hardware, device, progress.shown)

        result = self.experiment.load_or_run(safe_name(f"{size.name} {share}"), train, measure)
        return {"model": size.name, "share": share} | result


def _scale_factors(runs: list[Report], parameters: float | None, hours: float | None) -> dict[str, float]:
    """Express the run to predict as multiples of the most parameters and hours that any run had."""
    max_parameters = max(run["parameters"] for run in runs)
    max_hours = max(run["hours"][ALL_LANGUAGES] for run in runs)
    return {
        "parameters": parameters / max_parameters if parameters else _DEFAULT_SCALE_FACTOR,
        "hours": hours / max_hours if hours else _DEFAULT_SCALE_FACTOR,
    }


def _write_report(folder: Path, report: Report) -> None:
    from owsmith.trainer.scaling.plot import plot_sweep  # matplotlib takes a second to import

    write_json(folder / "report.json", report)
    plot_sweep(report["runs"], folder / "scaling.svg")


def scaling(
    corpora: storage.Paths,
    models: Sequence[str],
    out: storage.StrPath,
    *,
    shares: Sequence[float] = (0.25, 0.5, 1.0),
    predict_parameters: float | None = None,
    predict_hours: float | None = None,
    recipe: storage.StrPath | None = None,
    progress: bool = False,
    **settings: Any,
) -> Report:
    """Train each model on each fraction of the data, and fit scaling laws to their held-out errors.

    Running again resumes, and may add models and shares.

    Args:
        corpora: The corpus or corpora to train on. All must have a test split, or else all a dev split.
        models: OWSM or OWLS presets, each with an optional width, such as `owsm-tiny:64`.
        out: The folder for the runs, `report.json` and `scaling.svg`.
        shares: The fractions of the train split to train on. Each subset is contained in the next larger one.
        predict_parameters: The parameters of a run whose error to predict. The default is 4 times the largest run's.
        predict_hours: That run's hours of training data. The default is 4 times the largest run's.
        recipe: A TOML file of settings.
        progress: Whether to show progress.
        **settings: Settings of `train`, which apply to every run. They override the recipe's.

    Returns:
        The contents of `report.json`.

    Raises:
        UserError: If a model, a corpus or a setting cannot be used, or `out` was begun with other corpora or settings.
    """
    given, hardware = parse_settings(TrainSettings, recipe, settings)
    sizes = [_parse_model_size(name) for name in dict.fromkeys(storage.path_list(models))]
    shares = sorted(set(map(float, shares)))
    if not all(0 < share <= 1 for share in shares) or given.share < 1:
        raise UserError("Each of the shares must be above 0 and at most 1, and only --shares may set them.")
    if len(sizes) * len(shares) < 2:
        raise UserError("A law needs runs that differ: name more --models or --shares.")
    if not all(value is None or 0 < value < math.inf for value in (predict_parameters, predict_hours)):
        raise UserError("The run to predict must have parameters and hours above 0.")
    opened_corpora = open_corpora(corpora)
    split = _held_out_split(opened_corpora)
    index = index_train_split(opened_corpora, given)
    index_train_split(opened_corpora, given.model_copy(update={"share": shares[0]}))  # fail now if this subset is empty

    # Every run takes the steps and the batch size that suit the first model on the whole corpus.
    first_settings = sizes[0].resolve_settings(given, index.rows)
    budget = {"steps": first_settings.steps, "batch_size": first_settings.batch_size}
    common_settings = given.model_dump(mode="json", exclude_unset=True) | budget
    inputs = {"command": "scaling", "corpora": [corpus.record.digest[:12] for corpus in opened_corpora]}
    with open_experiment(out, inputs | common_settings, hardware, progress) as experiment:
        vocabulary = _shared_vocabulary(experiment, index, sizes[0].config.vocabulary)
        sweep = _Sweep(experiment, [corpus.path for corpus in opened_corpora], split, vocabulary, hardware)
        runs = []
        for size in sizes:
            size_settings = size.resolve_settings(TrainSettings.model_validate(common_settings), index.rows)
            for share in shares:
                runs.append(sweep.run(size, share, size_settings))
        laws = fit_laws(runs, _scale_factors(runs, predict_parameters, predict_hours))
        report = {"split": split, **budget, "runs": runs, "laws": laws}
        experiment.distributed.run_on_main(lambda: _write_report(experiment.folder, report))
    return report
