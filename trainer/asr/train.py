"""Train or fine-tune a model to transcribe and translate: the `train` function, and the task that it runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from owsmith.io import storage
from owsmith.io.progress import Progress
from owsmith.models.model import Model
from owsmith.models.networks.owsm_ctc import OwsmCtc
from owsmith.models.networks.presets import Config
from owsmith.models.tokens.vocabulary import Vocabulary
from owsmith.schemas.errors import UserError
from owsmith.schemas.training import DATASETS_FOLDER, TrainSettings, TrainSummary
from owsmith.trainer.asr.collate import AsrCollator
from owsmith.trainer.asr.model_init import ModelInit, apply_quick_start
from owsmith.trainer.asr.tokenizer import check_character_coverage
from owsmith.trainer.data.corpora import Corpus
from owsmith.trainer.data.datasets import open_inputs
from owsmith.trainer.data.index import DatasetIndex, restrict_to_vocabulary
from owsmith.trainer.data.packed_dataset import PackedDataset
from owsmith.trainer.engine.hyperparameters import resolve_settings
from owsmith.trainer.engine.run import local_folder, parse_settings, run_task
from owsmith.trainer.engine.task import SplitIndexes, index_train_split


def _indexes_for_model(
    corpora: Sequence[Corpus], full_index: DatasetIndex, model: Model, progress: Progress
) -> SplitIndexes:
    """Index the train and dev rows that the model has tokens for, and tell the user what is left out."""
    train_index = restrict_to_vocabulary(model.vocabulary, full_index, corpora, "train")
    if train_index.barred:
        problem = f"The model has no tokens for {', '.join(map(str, train_index.barred))}"
        if not train_index.pieces:
            raise UserError(f"{problem}: train an OWSM, which can learn new languages.")
        progress.say(f"{problem}: {full_index.rows - train_index.rows:,} of {full_index.rows:,} windows are left out.")
    check_character_coverage(model.vocabulary, train_index)
    used_corpora = {row_group.corpus for row_group in train_index.pieces}
    for number, corpus in enumerate(corpora):
        if number not in used_corpora:
            progress.say(f"{corpus.path} has no window to train on.")
    indexes = SplitIndexes.from_train_index(train_index, corpora)
    return replace(indexes, dev=restrict_to_vocabulary(model.vocabulary, indexes.dev, corpora, "dev"))


@dataclass(frozen=True)
class AsrTask:
    """The task of speech recognition and translation. `engine/task.py` documents its methods."""

    model_init: ModelInit

    @property
    def origins(self) -> dict[str, str]:
        return self.model_init.origins

    def initialise(
        self, corpora: Sequence[Corpus], requested: TrainSettings, world_size: int, progress: Progress
    ) -> tuple[Model, SplitIndexes, TrainSettings]:
        full_index = index_train_split(corpora, requested)
        model, recipe = self.model_init.create(full_index, requested, progress)
        indexes = _indexes_for_model(corpora, full_index, model, progress)
        settings = resolve_settings(recipe, requested, indexes.train.rows, world_size)
        if settings.layer_drop and isinstance(model.network, OwsmCtc):
            raise UserError("OWSM-CTC's layers each have a part to play: leave layer_drop at 0.")
        if settings.silence_share and model.vocabulary.no_speech is None:
            raise UserError("The model has no token for silence: leave silence_share at 0.")
        if settings.quick_start and recipe.from_scratch and not self.model_init.init_from:
            apply_quick_start(model.network)
        return model, indexes, settings

    def build_indexes(
        self, corpora: Sequence[Corpus], model: Model, settings: TrainSettings, progress: Progress
    ) -> SplitIndexes:
        return _indexes_for_model(corpora, index_train_split(corpora, settings), model, progress)

    def make_collator(self, model: Model, settings: TrainSettings, pin_memory: bool) -> AsrCollator:
        return AsrCollator(model.network.config, model.vocabulary, settings, pin_memory)


def train(
    corpora: storage.Paths,
    model: storage.StrPath | Config,
    out: storage.StrPath,
    *,
    init_from: storage.StrPath | None = None,
    tokenizer: storage.StrPath | Vocabulary | None = None,
    recipe: storage.StrPath | None = None,
    columns: Mapping[str, str] | None = None,
    allow_pipes: bool = False,
    progress: bool = False,
    **settings: Any,
) -> TrainSummary:
    """Train or fine-tune a Whisper, OWSM or OWSM-CTC model. The same call resumes a run that was stopped.

    Args:
        corpora: Corpora, or any other input of `build`, whose utterances are used whole and unfiltered.
        model: A preset's name or a config, to train a new model; or a hub name, a folder or a run, to fine-tune.
        out: The run's local folder. The final model is written to `model/` inside it.
        init_from: A trained model from which to warm-start a new one.
        tokenizer: For a new model, a vocabulary, or a model whose tokenizer to use. By default an OWSM trains its own,
            and a Whisper takes that of `init_from`.
        recipe: A TOML file of settings.
        columns: The heading of each field in a table with unusual ones, as in a build recipe's `input.columns`.
        allow_pipes: Whether a manifest may run commands.
        progress: Whether to show progress on standard error.
        **settings: Any setting in docs/training.md, such as `steps` or `device`. These override the recipe file's.

    Returns:
        The summary of the whole run.

    Raises:
        UserError: If a corpus, the model or a setting cannot be used, or `out` holds a different run or other files.
    """
    requested, hardware = parse_settings(TrainSettings, recipe, settings)
    task = AsrTask(ModelInit(model, init_from, tokenizer))
    cache = str(local_folder(out) / DATASETS_FOLDER)
    opened = [
        each if isinstance(each, Corpus) else PackedDataset(each, cache, Progress(progress))
        for each in open_inputs(corpora, allow_pipes, columns)
    ]
    return run_task(task, opened, out, requested, hardware, progress)
