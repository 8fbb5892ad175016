"""Define a training run's settings and summary, and the names of the files in its folder.

Settings are stored in run.json and summaries in each checkpoint, so their fields are part of format `RUN_VERSION`.
"""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from owsmith.schemas.settings import Language, License, SettingsModel, UnitInterval
from owsmith.schemas.units import Seconds

RUN_VERSION = 2  # the settings that format 1 lacks are off by default
RUN_FILE = "run.json"
MODEL_FOLDER = "model"
CHECKPOINTS_FOLDER = "checkpoints"
DATASETS_FOLDER = ".datasets"  # the windows of inputs that are not corpora, until the run is finished

# An experiment is a folder of several runs, which `probe` or `scaling` writes.
EXPERIMENT_VERSION = 1
EXPERIMENT_FILE = "study.json"

OWSM_EPOCHS = 45  # the published runs had this many epochs of equal length, and averaged the last few


class RowFilter(SettingsModel):
    """Which rows of a corpus are used. An empty list of languages or licences accepts every row."""

    languages: tuple[Language, ...] = ()
    licenses: tuple[License, ...] = ()
    min_score: UnitInterval = 0.0
    # These two choose rows by a hash of their id, so the 10% subset is contained in the 20% subset.
    share: float = Field(default=1.0, gt=0, le=1)  # the fraction of the windows to use
    language_hours: float | None = Field(default=None, gt=0)  # an approximate cap on each language's hours

    def without_size_limits(self) -> Self:
        return self.model_copy(update={"share": 1.0, "language_hours": None})


class RunSettings(RowFilter):
    """The settings that determine a run's result, for any task. Only `steps` may change when the run is resumed.

    The defaults are OWSM v3.1's. `trainer/engine/hyperparameters.py` adapts them to the model and the corpus's size.
    """

    UNAUGMENTED: ClassVar[dict[str, Any]]  # the values that turn off a task's data augmentation

    steps: int = Field(default=675_000, ge=1, le=10**8 - 1)
    batch_size: int = Field(default=256, ge=1, le=2**16)  # windows in a step, over all ranks
    learning_rate: float = Field(default=2e-4, gt=0, le=1)  # at its peak
    warmup_steps: int = Field(default=60_000, ge=1)
    warmup_knee: UnitInterval = 0.5  # the fraction of the peak learning rate half-way through the warm-up
    decay: Literal["root", "linear", "none"] = "root"  # after the warm-up; "root" is 1 / sqrt(step)
    subsampling_rate: UnitInterval = 1.0  # multiplies the learning rate of the convolutional subsampling
    adam_beta2: float = Field(default=0.98, gt=0, lt=1)
    weight_decay: float = Field(default=0.0, ge=0)
    clip_norm: float = Field(default=5.0, gt=0)  # the gradient's largest global norm
    layer_drop: float = Field(default=0.0, ge=0, lt=1)  # the probability that a layer is skipped in a step
    average: int = Field(default=5, ge=1, le=OWSM_EPOCHS)  # the number of checkpoints averaged into the final model
    seed: int = Field(default=0, ge=0, lt=2**32)

    weights: tuple[Annotated[float, Field(gt=0)], ...] = ()  # each corpus's share of the audio; by default, its size
    language_temperature: float = Field(default=1.0, gt=0.1)  # a language's share goes as hours ** (1 / this)
    shuffle_megabytes: float = Field(default=8192, gt=0)  # the audio held for shuffling, by all ranks together

    def for_dev(self) -> Self:
        """Return the settings for validation, which has no augmentation and no reweighting."""
        return self.model_copy(update=self.UNAUGMENTED | {"weights": (), "language_temperature": 1.0})


class SpecAugmentSettings(RunSettings):
    """The settings of a task that uses SpecAugment: the number of masks of each kind in a window."""

    frequency_masks: int = Field(default=2, ge=0, le=100)
    time_masks: int = Field(default=10, ge=0, le=100)


class FineTuningSettings(SettingsModel):
    """How the engine treats the weights that a run starts from. Only `owsmith train` offers these."""

    initial_weight: float = Field(default=0.0, ge=0, lt=1)  # the initial weights' share in the final model
    keep_best: bool = False  # make the final model of the checkpoint with the lowest dev loss
    lora_rank: int = Field(default=0, ge=0, le=1024)  # train only adapters of this rank; 0 trains every weight

    @staticmethod
    def of(settings: RunSettings) -> FineTuningSettings:
        """Return these settings of any run."""
        return settings if isinstance(settings, FineTuningSettings) else FineTuningSettings()


class TrainSettings(FineTuningSettings, SpecAugmentSettings):
    """The settings of `owsmith train`."""

    UNAUGMENTED: ClassVar = {"frequency_masks": 0, "time_masks": 0, "leading_silence": False, "silence_share": 0.0}

    quick_start: bool = False  # initialise a new OWSM for a short run: smaller embeddings, and a CTC bias to the blank
    leading_silence: bool = True  # put a random part of a window's padding before its audio
    prompt_share: UnitInterval = 0.5  # the probability that a window has the previous text as its prompt
    timestamp_share: UnitInterval = 0.5  # the probability that its target has timestamps
    language_share: UnitInterval = 0.5  # the probability that OWSM-CTC is given its language
    silence_share: float = Field(default=0.0, ge=0, le=0.5)  # of the windows, replaced by generated silence and noise
    keep_language_id: bool = False  # do not train Whisper's language ID, which would learn to name only these languages
    max_tokens: int = Field(default=768, ge=8)  # in a decoder's sequence, prompt included


class PretrainSettings(RunSettings):
    """The settings of `owsmith pretrain`, which predicts the k-means units of masked frames."""

    UNAUGMENTED: ClassVar = {"mix_share": 0.0}

    crop_seconds: float = Field(default=15.6, ge=1, le=30)  # the length of the random crop of each window
    mask_share: float = Field(default=0.8, gt=0, le=1)  # the fraction of frames masked, if no two spans overlapped
    mask_frames: int = Field(default=10, ge=1, le=50)  # the length of a masked span
    visible_weight: float = Field(default=0.0, ge=0)  # the weight of the loss on unmasked frames
    feature_penalty: float = Field(default=10.0, ge=0)  # the weight of the mean square of the subsampling's output
    mix_share: UnitInterval = 0.2  # the probability that another sound is mixed into a crop
    noise_share: UnitInterval = 0.1  # the probability that this sound is noise, and not another utterance


class ProbeSettings(SpecAugmentSettings):
    """The settings of `owsmith probe`, which trains a small CTC model on a frozen upstream's features."""

    UNAUGMENTED: ClassVar = {"frequency_masks": 0, "time_masks": 0, "time_warp": 0}

    width: int = Field(default=256, ge=16, le=2048, multiple_of=16)  # of the probe's Transformer
    time_warp: int = Field(default=5, ge=0, le=100)  # SpecAugment's largest shift, in frames


SETTINGS_BY_COMMAND: dict[str, type[RunSettings]] = {
    "train": TrainSettings,
    "pretrain": PretrainSettings,
    "probe": ProbeSettings,
}


class HardwareSettings(SettingsModel):
    """How a run is computed. Any of this may change when the run is resumed.

    `trainer/engine/memory_plan.py` decides whatever is "auto" or None.
    """

    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    parallel: Literal["auto", "ddp", "fsdp"] = "auto"
    micro_batch: int | None = Field(default=None, ge=1)  # the most windows in one forward pass on one rank
    compile: bool | None = None  # whether to use `torch.compile`
    activation_checkpointing: bool | None = None
    workers: int | None = Field(default=None, ge=1, le=256)  # threads that decode audio, on each rank
    save_minutes: float = Field(default=15, ge=0)  # between checkpoints
    log_to: Literal["mlflow", "wandb"] | None = None  # a tracking service that gets the metrics too


@dataclass(frozen=True)
class TrainSummary:
    """The outcome of a whole run, however often it was resumed.

    Attributes:
        steps: The number of steps taken.
        loss: The training loss of the last step that was not skipped: per window, or in pre-training per masked frame.
        dev_loss: The latest loss on the dev split, or None if there has been no validation.
        audio_seconds: The audio that was trained on, repeats included.
        skipped_steps: The number of steps that were not applied, because their gradient was not finite.
        over_long: The number of times that a row's target was left out of a loss for being too long.
        bad_audio: The number of times that a row's audio was unusable.
        dev_accuracy: In pre-training, the fraction of the dev split's masked frames whose unit was predicted.
        dev_commonest: In pre-training, the accuracy of always predicting the commonest unit.
        token_loss: In `train`, the last step's loss per target token, which is the logarithm of its perplexity.
        dev_token_loss: The same on the dev split.
        best_step: With `keep_best` and a dev split, the step that had the lowest `dev_token_loss`. It may be 0.
        best_dev_loss: That loss.
        dev_digest: A hash of the corpora that it was measured on.
    """

    steps: int = 0
    loss: float | None = None
    dev_loss: float | None = None
    audio_seconds: Seconds = 0.0
    skipped_steps: int = 0
    over_long: int = 0
    bad_audio: int = 0
    dev_accuracy: float | None = None
    dev_commonest: float | None = None
    token_loss: float | None = None
    dev_token_loss: float | None = None
    best_step: int | None = None
    best_dev_loss: float | None = None
    dev_digest: str | None = None
