"""Hold each model's published hyperparameters, and scale them down for a small corpus."""

import math
from dataclasses import dataclass
from typing import Any

from owsmith.models.networks.presets import Config
from owsmith.models.networks.whisper import WhisperConfig
from owsmith.schemas.training import RunSettings, TrainSettings

_OWSM_KNEE_LR = 5e-5  # from v3.1 on, OWSM's warm-up rises only to this in its first half
_WHISPER_LR_BY_WIDTH = {384: 1.5e-3, 512: 1e-3, 768: 5e-4, 1024: 2.5e-4, 1280: 1.75e-4}
_MAX_FINE_TUNING_LR = 3e-4
_LORA_LR = 1e-3
_FINE_TUNING_GUARDS: dict[str, Any] = {"keep_best": True}
_WHISPER_GUARDS: dict[str, Any] = {"silence_share": 0.08, "keep_language_id": True, "initial_weight": 0.4}
_MIN_SILENT_WINDOWS, _MAX_SILENCE_SHARE = 24, 0.25  # from fewer, Whisper does not learn to write nothing
_MIN_BATCH_SIZE = 4
_MIN_SUBSAMPLING_LR_SCALE = 0.02
_MIN_FINE_TUNING_LR_SCALE = 0.25
_SHUFFLE_MEGABYTES_PER_WINDOW = 32  # of the batch
_MIN_SHUFFLE_MEGABYTES = 1024


@dataclass(frozen=True)
class TrainRecipe:
    """The hyperparameters for a large corpus, and how to shorten the run for a small one."""

    settings: dict[str, Any]  # fields of a `RunSettings`
    epochs: int = 50  # the run is cut to this many epochs of a small corpus
    min_steps: int = 1000  # but never to fewer steps than this
    from_scratch: bool = True  # false for fine-tuning


def _linear_warmup(peak_lr: float, steps: int, warmup_steps: int, **settings: Any) -> TrainRecipe:
    return TrainRecipe({"learning_rate": peak_lr, "steps": steps, "warmup_steps": warmup_steps, **settings})


def _piecewise_warmup(
    peak_lr: float, steps: int = 675_000, knee_lr: float = _OWSM_KNEE_LR, **settings: Any
) -> TrainRecipe:
    """Return a recipe with OWSM v3.1's warm-up, which reaches `knee_lr` at step 30,000 and `peak_lr` at 60,000."""
    return _linear_warmup(peak_lr, steps, 60_000, warmup_knee=knee_lr / peak_lr, **settings)


_TINY_RECIPE = _linear_warmup(
    1e-2, 100_000, 10_000, batch_size=32, decay="linear", **TrainSettings.UNAUGMENTED | {"time_masks": 1}
)
_DEFAULT_OWSM_RECIPE = _piecewise_warmup(2e-4)  # OWSM v3.1 medium's
_OWSM_RECIPES = {
    "owsm-v1": _linear_warmup(1e-3, 300_000, 10_000, time_masks=5),
    "owsm-v2": _linear_warmup(5e-4, 500_000, 20_000),
    "owsm-v3": _linear_warmup(2.5e-4, 275_000, 10_000, layer_drop=0.1),
    "owsm-v3.1-base": _piecewise_warmup(1e-3, knee_lr=1e-4, frequency_masks=1, time_masks=1),
    "owsm-v3.1-small": _piecewise_warmup(5e-4),
    "owsm-v3.2": _piecewise_warmup(5e-4),
    "owsm-v4-base": _piecewise_warmup(1e-3, 700_000, batch_size=320, frequency_masks=1, time_masks=1),
    "owsm-v4-small": _piecewise_warmup(5e-4, 700_000, batch_size=320, time_masks=4),
    "owsm-v4-medium": _piecewise_warmup(2.5e-4, 700_000, batch_size=320),
    "owsm-ctc-v4": _piecewise_warmup(2.5e-4, 1_000_000, batch_size=320),
    "owsm-tiny": _TINY_RECIPE,
    "owsm-ctc-tiny": _TINY_RECIPE,
}


def recipe_for(preset: str | None, config: Config, is_trained: bool, lora: bool = False) -> TrainRecipe:
    """Return the fine-tuning recipe for a trained model, and otherwise the preset's own recipe.

    OWSM-CTC v3.1, OWLS and any other OWSM without a recipe of its own get that of OWSM v3.1 medium.
    """
    augmentation = TrainSettings.UNAUGMENTED if isinstance(config, WhisperConfig) else {}
    if is_trained:
        peak_lr = min(1e-5 * (768 / config.width) ** 2, _MAX_FINE_TUNING_LR)
        if lora:
            peak_lr = _LORA_LR
        guards = _FINE_TUNING_GUARDS | (_WHISPER_GUARDS if isinstance(config, WhisperConfig) else {})
        settings = _linear_warmup(peak_lr, 20_000, 500, batch_size=32, decay="linear", **augmentation | guards).settings
        return TrainRecipe(settings, epochs=3, min_steps=20, from_scratch=False)
    if isinstance(config, WhisperConfig):
        peak_lr = _WHISPER_LR_BY_WIDTH.get(config.width, 1e-3)
        return _linear_warmup(peak_lr, 2**20, 2048, decay="linear", weight_decay=0.1, clip_norm=1.0, **augmentation)
    return _OWSM_RECIPES.get(preset or "", _DEFAULT_OWSM_RECIPE)


def resolve_settings[Settings: RunSettings](
    recipe: TrainRecipe, requested: Settings, windows: int, world_size: int
) -> Settings:
    """Complete the `requested` settings from a recipe, scaled for a corpus of `windows` rows.

    The user's own settings always win. The others never exceed the recipe's, unless the ranks need a larger batch:

    - batch size = sqrt(windows) / 2, rounded to a power of 2;
    - steps = the recipe's number of epochs;
    - the warm-up shrinks with the steps, but not below a tenth of them;
    - the learning rate is scaled by sqrt(batch size / the recipe's batch size).

    The one exception is the share of generated silence, which rises in a short run.
    """
    explicit = requested.model_dump(exclude_unset=True)
    published = type(requested)(**recipe.settings)
    batch_size_for_corpus = max(2 ** round(math.log2(windows) / 2 - 1), _MIN_BATCH_SIZE)
    batch_size = explicit.get("batch_size") or max(min(published.batch_size, batch_size_for_corpus), world_size)
    steps_for_corpus = max(math.ceil(recipe.epochs * windows / batch_size), recipe.min_steps)
    steps = explicit.get("steps") or min(published.steps, steps_for_corpus)
    warmup_steps = max(published.warmup_steps * steps // published.steps, steps // 10, 1)
    shuffle_megabytes = max(_SHUFFLE_MEGABYTES_PER_WINDOW * batch_size, _MIN_SHUFFLE_MEGABYTES)
    scaled = {
        "batch_size": batch_size,
        "steps": steps,
        "warmup_steps": min(published.warmup_steps, warmup_steps),
        "learning_rate": published.learning_rate * math.sqrt(min(batch_size / published.batch_size, 1)),
        "shuffle_megabytes": min(shuffle_megabytes, published.shuffle_megabytes),
    }
    if silence_share := recipe.settings.get("silence_share"):
        scaled["silence_share"] = min(
            max(silence_share, _MIN_SILENT_WINDOWS / (steps * batch_size)), _MAX_SILENCE_SHARE
        )
    warmup_ratio = min((scaled | explicit)["warmup_steps"] / published.warmup_steps, 1)
    if not recipe.from_scratch:
        # At the full learning rate, a short run forgets more than it learns, unless the initial weights are mixed in.
        if not (recipe.settings | explicit).get("initial_weight"):
            scaled["learning_rate"] *= max(math.sqrt(warmup_ratio), _MIN_FINE_TUNING_LR_SCALE)
    elif warmup_ratio < 1 and isinstance(requested, TrainSettings):
        # Without the long warm-up, the subsampling's output grows a thousandfold and drowns the positional encoding.
        scaled |= {"subsampling_rate": max(warmup_ratio, _MIN_SUBSAMPLING_LR_SCALE), "quick_start": True}
    return requested.model_validate(recipe.settings | scaled | explicit)
