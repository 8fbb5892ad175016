"""A training run: its settings, and the names in its folder. A stored format: see `RUN_VERSION`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from owsmith.schemas.tables import Language, License, Share, Table
from owsmith.schemas.units import Seconds

RUN_VERSION = 1
RUN_FILE, MODEL_FOLDER, CHECKPOINTS = "run.json", "model", "checkpoints"


class RowFilter(Table):
    """An empty list lets all pass."""

    languages: tuple[Language, ...] = ()
    licenses: tuple[License, ...] = ()
    min_score: Share = 0.0


class TrainSettings(RowFilter):
    """What decides the result. The defaults are OWSM v3.1's; a model's recipe and the corpus's size change them."""

    steps: int = Field(675_000, ge=1, le=10**8 - 1)
    batch_size: int = Field(256, ge=1, le=2**16)  # windows in a step, over all ranks
    learning_rate: float = Field(2e-4, gt=0, le=1)
    warmup_steps: int = Field(60_000, ge=1)
    warmup_knee: Share = 0.5  # of the peak, half-way through the warm-up
    decay: Literal["root", "linear"] = "root"
    subsampling_rate: Share = 1.0  # of the learning rate
    quick_start: bool = False  # first weights that suit a short run
    weight_decay: float = Field(0.0, ge=0)
    clip_norm: float = Field(5.0, gt=0)
    average: int = Field(5, ge=1, le=45)  # checkpoints
    seed: int = Field(0, ge=0, lt=2**32)

    frequency_masks: int = Field(2, ge=0, le=100)
    time_masks: int = Field(10, ge=0, le=100)
    leading_silence: bool = True
    prompt_share: Share = 0.5
    timestamp_share: Share = 0.5
    language_share: Share = 0.5  # of the windows whose language OWSM-CTC is told
    layer_drop: float = Field(0.0, ge=0, lt=1)
    max_tokens: int = Field(768, ge=8)  # in a decoder's sequence

    weights: tuple[Annotated[float, Field(gt=0)], ...] = ()  # each corpus's share of the audio
    language_temperature: float = Field(1.0, gt=0.1)
    shuffle_megabytes: float = Field(8192, gt=0)


class Machine(Table):
    """How a run is computed. Any of it may change when the run is resumed."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    parallel: Literal["auto", "ddp", "fsdp"] = "auto"
    micro_batch: int | None = Field(None, ge=1)
    compile: bool | None = None
    activation_checkpointing: bool | None = None
    workers: int | None = Field(None, ge=1, le=256)
    save_minutes: float = Field(15, ge=0)


@dataclass(frozen=True)
class TrainSummary:
    """Of the whole run, however often it was resumed."""

    steps: int = 0
    loss: float | None = None  # for each window, in the last step that was not skipped
    dev_loss: float | None = None
    audio_seconds: Seconds = 0.0
    skipped_steps: int = 0  # whose gradient was not finite
    over_long: int = 0  # targets
    bad_audio: int = 0


def checkpoints_of(run: Path) -> list[Path]:
    """The whole ones, oldest first."""
    return sorted((run / CHECKPOINTS).glob("step-" + "[0-9]" * 8))
