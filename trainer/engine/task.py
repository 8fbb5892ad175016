"""Define what the training loop needs from a task. ASR, pre-training and probing each implement `Task` and `Batch`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from owsmith.io.progress import Progress
from owsmith.models.model import AnyModel
from owsmith.schemas.errors import UserError
from owsmith.schemas.training import RunSettings
from owsmith.schemas.units import Seconds
from owsmith.trainer.data.corpora import Corpus
from owsmith.trainer.data.index import DatasetIndex, build_index
from owsmith.trainer.data.loader import PositionedRow

# The reasons in faults.jsonl.
OVER_LONG = "over_long"
BAD_AUDIO = "bad_audio"


@dataclass(frozen=True)
class Batch:
    """A micro-batch. An unusable row stays in its slot and adds no loss, so that no other row moves."""

    position: int  # of its first row, in the sampler's order
    seconds: Seconds  # of audio
    faults: list[tuple[str, str]]  # (row id, reason) for each row that could not be used in full

    @property
    def window_hashes(self) -> Sequence[int]:
        """The hashes that the model stores, so that evaluation can tell that it was trained on these rows."""
        return ()

    @property
    def counts(self) -> Sequence[int]:
        """This micro-batch's contribution to the denominators of the losses, such as its number of labelled rows."""
        raise NotImplementedError

    def losses(self, network: Any, counts: Sequence[int], device: torch.device) -> dict[str, Tensor]:
        """Return this micro-batch's part of "loss" and of any other metrics, given the global batch's `counts`."""
        raise NotImplementedError


@dataclass(frozen=True)
class SplitIndexes:
    """The indexes of a run's train and dev splits, as surveys.json stores them."""

    digests: tuple[str, ...]  # of the corpora that were indexed
    train: DatasetIndex
    dev: DatasetIndex

    @classmethod
    def from_train_index(cls, train: DatasetIndex, corpora: Sequence[Corpus]) -> SplitIndexes:
        """Index the dev split with the same filters as `train`, but whole, even if training uses only a subset."""
        dev = build_index(corpora, "dev", train.filter.without_size_limits(), train.barred, train.only_speech)
        return cls(tuple(corpus.record.digest for corpus in corpora), train, dev)


def index_train_split(corpora: Sequence[Corpus], settings: RunSettings, only_speech: bool = False) -> DatasetIndex:
    """Index the train split. Raise a `UserError` if it has no usable row, or if the corpus weights do not match."""
    if settings.weights and len(settings.weights) != len(corpora):
        raise UserError(f"There are {len(settings.weights)} weights for {len(corpora)} corpora: give one for each.")
    index = build_index(corpora, "train", settings, only_speech=only_speech)
    if index.pieces:
        return index
    if any(index.includes_shard(shard, "train") for corpus in corpora for shard in corpus.shards()):
        raise UserError("No training window passes the filters: loosen the languages, licences, least score or share.")
    raise UserError("There is no train split: build the corpus from more recordings, or with smaller splits.")


class Task(Protocol):
    """A training task: how to create its model, index its data and collate its batches."""

    @property
    def origins(self) -> dict[str, str]:
        """The run's inputs other than settings, such as the initial model. None may change when the run is resumed."""

    def initialise(
        self, corpora: Sequence[Corpus], requested: Any, world_size: int, progress: Progress
    ) -> tuple[AnyModel, SplitIndexes, RunSettings]:
        """Return a new run's initial model, its indexes, and the `requested` settings with every default resolved."""

    def build_indexes(self, corpora: Sequence[Corpus], model: Any, settings: Any, progress: Progress) -> SplitIndexes:
        """Index the train and dev splits. The engine calls this when it resumes a run whose corpora have changed."""

    def make_collator(self, model: Any, settings: Any, pin_memory: bool) -> Callable[[list[PositionedRow]], Batch]:
        """Return the collate function, which the loader's threads call to turn rows into a micro-batch."""
