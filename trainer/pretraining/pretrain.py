"""Pre-train a WavLabLM from scratch, or continue a trained one in a second stage."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import torch

from owsmith.io import storage
from owsmith.io.progress import Progress
from owsmith.models import upstream
from owsmith.models.checkpoints.layouts import load_any_model
from owsmith.models.model import BareModel
from owsmith.models.networks.wavlablm import WAVLABLM_PRESETS, TargetFeatures, WavLabLm, WavLabLmConfig
from owsmith.schemas.errors import UserError
from owsmith.schemas.training import HardwareSettings, PretrainSettings, TrainSummary
from owsmith.trainer.data.corpora import Corpus, open_corpora
from owsmith.trainer.data.index import DatasetIndex
from owsmith.trainer.engine.hyperparameters import TrainRecipe, resolve_settings
from owsmith.trainer.engine.memory_plan import resolve_compute
from owsmith.trainer.engine.run import parse_settings, run_task
from owsmith.trainer.engine.task import SplitIndexes, index_train_split
from owsmith.trainer.pretraining.batches import UnitCollator, list_noise_files
from owsmith.trainer.pretraining.units import Teacher

_LARGE_MODEL_DEFAULTS = {"learning_rate": 5e-4, "steps": 400_000, "warmup_steps": 32_000, "batch_size": 512}
_SMALL_MODEL_DEFAULTS = {
    "learning_rate": 4e-3,
    "steps": 100_000,
    "warmup_steps": 8_000,
    "batch_size": 32,
    "decay": "linear",
    "crop_seconds": 2,
    "visible_weight": 1,  # without a loss on the unmasked frames, a short run learns far less
    "feature_penalty": 0,
}
_MAX_SMALL_MODEL_WIDTH = 256
_DEFAULT_TARGET_DEPTH = 0.75  # as a fraction of the teacher's layers
_MAX_UNITS = 10_000
_UNIT_DEPENDENT_WEIGHTS = ("head.", "units.", "centroids")  # state-dict prefixes


def _default_recipe(config: WavLabLmConfig, is_second_stage: bool) -> TrainRecipe:
    """Return the default hyperparameters. A second stage is short, and has a fifth of the learning rate."""
    is_small = config.width <= _MAX_SMALL_MODEL_WIDTH
    defaults: dict[str, Any] = _SMALL_MODEL_DEFAULTS if is_small else _LARGE_MODEL_DEFAULTS
    if not is_second_stage:
        return TrainRecipe(defaults, epochs=100)  # many epochs, because each sees only a crop of every window
    changes = {"learning_rate": defaults["learning_rate"] / 5, "steps": 10_000, "warmup_steps": 1000, "decay": "linear"}
    return TrainRecipe(defaults | changes, epochs=10, min_steps=100, from_scratch=False)


@dataclass
class PretrainingTask:
    """Masked prediction of units, as a task for the training engine. The fields are the arguments of `pretrain`."""

    model: storage.StrPath | WavLabLmConfig
    targets: str | None
    layer: int | None
    units: int | None
    noise: str | None
    hardware: HardwareSettings

    def __post_init__(self) -> None:
        self._load_upstream = cache(lambda name: upstream.Upstream(name, resolve_compute(self.hardware)))

    @cached_property
    def _noise_files(self) -> list[str]:
        return list_noise_files(self.noise) if self.noise else []

    @property
    def origins(self) -> dict[str, str]:
        origins = {"model": upstream.absolute_model_name(self.model), "noise": self.noise or "pink"}
        if self.targets:
            origins["targets"] = upstream.version(self.targets)
        if self.layer is not None:
            origins["layer"] = str(self.layer)
        if self.units is not None:
            origins["units"] = str(self.units)
        return origins

    def _resolve_model(self, progress: Progress) -> tuple[WavLabLmConfig, BareModel | None]:
        """Return the network's config, and the trained model if this is a second stage."""
        if isinstance(self.model, WavLabLmConfig):
            return self.model, None
        name = upstream.absolute_model_name(self.model)
        if name in WAVLABLM_PRESETS:
            return WAVLABLM_PRESETS[name], None
        trained = load_any_model(name, progress.shown) if "/" in name else None
        if not (isinstance(trained, BareModel) and isinstance(trained.network, WavLabLm)):
            raise UserError(f"{self.model} is no WavLabLM: name {', '.join(WAVLABLM_PRESETS)}, or a trained one.")
        return trained.network.config, trained

    def _choose_teacher(self, config: WavLabLmConfig) -> Teacher:
        """Return the teacher that was requested, or else the model's previous one, or else MFCCs."""
        if config.targets and not self.targets:
            teacher_model = self._load_upstream(config.targets.upstream)
            default_layer = config.targets.layer
        else:
            teacher_model = self._load_upstream(self.targets or upstream.MFCC)
            default_layer = round(_DEFAULT_TARGET_DEPTH * (teacher_model.num_layers - 1))
        return Teacher(teacher_model, default_layer if self.layer is None else self.layer)

    def _network_with_new_units(
        self, config: WavLabLmConfig, index: DatasetIndex, settings: PretrainSettings
    ) -> WavLabLm:
        """Fit the units, and return a randomly initialised network that stores their centroids."""
        teacher = self._choose_teacher(config)
        num_units = self.units or config.units
        centroids = teacher.fit_centroids(index, num_units, settings.crop_seconds, settings.seed)
        targets = TargetFeatures(teacher.upstream.name, teacher.layer, teacher.upstream.width)
        torch.manual_seed(settings.seed)
        network = WavLabLm(replace(config, units=num_units, targets=targets))
        network.centroids[:] = centroids.cpu()
        return network

    def initialise(
        self, corpora: Sequence[Corpus], given: PretrainSettings, ranks: int, progress: Progress
    ) -> tuple[BareModel, SplitIndexes, PretrainSettings]:
        """Create a new run's model. A trained model keeps its units, unless others are requested."""
        config, trained = self._resolve_model(progress)
        indexes = self.build_indexes(corpora, None, given, progress)
        settings = resolve_settings(_default_recipe(config, trained is not None), given, indexes.train.rows, ranks)
        if self.noise:
            progress.say(f"{len(self._noise_files):,} files of noise.")
        if trained and config.targets and (self.targets, self.layer, self.units) == (None, None, None):
            return trained, indexes, settings
        if trained and not (config.targets or self.targets):
            raise UserError(f"{self.model} came without its units: give --targets, such as the model itself.")
        progress.say("Fitting the units.")
        network = self._network_with_new_units(config, indexes.train, settings)
        if not trained:
            return BareModel(network), indexes, settings
        weights = trained.network.state_dict()
        reused = {name: weight for name, weight in weights.items() if not name.startswith(_UNIT_DEPENDENT_WEIGHTS)}
        network.load_state_dict(reused, strict=False)
        return replace(trained, network=network), indexes, settings

    def build_indexes(
        self, corpora: Sequence[Corpus], model: Any, settings: PretrainSettings, progress: Progress
    ) -> SplitIndexes:
        return SplitIndexes.from_train_index(index_train_split(corpora, settings, only_speech=True), corpora)

    def make_collator(self, model: Any, settings: PretrainSettings, pinned: bool) -> UnitCollator:
        targets = model.network.config.targets
        teacher = Teacher(self._load_upstream(targets.upstream), targets.layer)
        return UnitCollator(settings, teacher, self._noise_files)


def pretrain(
    corpora: storage.Paths,
    model: storage.StrPath | WavLabLmConfig,
    out: storage.StrPath,
    *,
    targets: storage.StrPath | None = None,
    layer: int | None = None,
    units: int | None = None,
    noise: storage.StrPath | None = None,
    recipe: storage.StrPath | None = None,
    progress: bool = False,
    **settings: Any,
) -> TrainSummary:
    """Pre-train a WavLabLM encoder to predict the k-means units of masked frames. Running again resumes.

    A trained model keeps its units unless `targets`, `layer` or `units` is given.

    Args:
        corpora: The corpus or corpora whose train split and unlabelled speech to train on. No text is used.
        model: A preset's name or a config to train from scratch, or a trained WavLabLM for a second stage.
        out: The run's folder.
        targets: The model whose features are clustered into units: `mfcc`, which is the default, or any speech model.
        layer: The layer of `targets` to cluster, where 0 is the first layer's input. The default is 3/4 of the way up.
        units: The number of k-means clusters. The default is the model's.
        noise: A folder of audio files to mix in as noise. The default is pink noise.
        recipe: A TOML file of settings.
        progress: Whether to show progress.
        **settings: Training and hardware settings, such as `steps` or `device`. They override the recipe's.

    Returns:
        The run's summary, which includes `dev_accuracy` and `dev_commonest`.

    Raises:
        UserError: If a model, a corpus or a setting cannot be used, or `out` holds a different run.
    """
    given, hardware = parse_settings(PretrainSettings, recipe, settings)
    if units is not None and not 2 <= units <= _MAX_UNITS:
        raise UserError(f"There cannot be {units} units: give 2 to {_MAX_UNITS:,}.")
    teacher_name = upstream.absolute_model_name(os.fspath(targets)) if targets else None
    noise_folder = storage.absolute(noise) if noise else None
    task = PretrainingTask(model, teacher_name, layer, units, noise_folder, hardware)
    return run_task(task, open_corpora(corpora), out, given, hardware, progress)
