"""Create the model that a run starts from: a random one, one warm-started from another, or a trained one."""

import math
import os
from dataclasses import dataclass, replace

import torch
from torch import nn

from owsmith.io.progress import Progress
from owsmith.io.storage import StrPath
from owsmith.models.checkpoints.layouts import load_model
from owsmith.models.model import Model, create_model
from owsmith.models.networks.owsm import OwsmConfig
from owsmith.models.networks.presets import PRESETS, Config, Network
from owsmith.models.networks.whisper import Whisper, WhisperConfig
from owsmith.models.tokens.owsm import OwsmVocabulary
from owsmith.models.tokens.vocabulary import Vocabulary
from owsmith.models.tokens.whisper import WhisperVocabulary
from owsmith.models.upstream import absolute_model_name
from owsmith.schemas.errors import UserError
from owsmith.schemas.training import TrainSettings
from owsmith.trainer.asr.cmvn import estimate_cmvn
from owsmith.trainer.asr.tokenizer import train_tokenizer_on_index
from owsmith.trainer.asr.warm_start import warm_start
from owsmith.trainer.data.index import DatasetIndex
from owsmith.trainer.engine.hyperparameters import TrainRecipe, recipe_for


@torch.no_grad()
def apply_quick_start(network: Network) -> None:
    """Adjust a new OWSM's initial weights, to spare it what it would spend its first thousands of steps on."""
    if isinstance(network, Whisper):
        return
    network.ctc.bias[0] = math.log(network.config.vocabulary)  # so that the blank has a probability of about a half
    for module in network.modules():
        if isinstance(module, nn.Embedding):
            # The network multiplies embeddings by this factor, so they would drown what the layers add.
            module.weight /= math.sqrt(module.embedding_dim)


def _with_special_tokens(vocabulary: Vocabulary, config: Config, index: DatasetIndex) -> Vocabulary:
    """Add the special tokens that the rows need. OWSM can gain any, but Whisper only translation into English."""
    if isinstance(vocabulary, OwsmVocabulary):
        return vocabulary.with_special_tokens(index.languages, index.targets, times=isinstance(config, OwsmConfig))
    if isinstance(vocabulary, WhisperVocabulary) and "eng" in index.targets:
        return vocabulary.with_translation()
    return vocabulary


@dataclass(frozen=True)
class ModelInit:
    """Where a run's initial weights and tokenizer come from. The fields are the arguments of `train`."""

    model: StrPath | Config  # a preset's name or a config makes a new model; anything else names a trained one
    init_from: StrPath | None = None
    tokenizer: StrPath | Vocabulary | None = None

    @property
    def _new_config(self) -> Config | None:
        """The config of the model to create, or None if `model` names a trained one."""
        if isinstance(self.model, str):
            return PRESETS.get(self.model)
        return None if isinstance(self.model, os.PathLike) else self.model

    @property
    def name(self) -> str:
        """The preset's name, the config as text, or the trained model's hub name or absolute path."""
        return str(self.model) if self._new_config else absolute_model_name(self.model)

    @property
    def origins(self) -> dict[str, str]:
        """The names that run.json records. A tokenizer that was given as an object has none."""
        origins = {"model": self.name}
        for key, value in (("init_from", self.init_from), ("tokenizer", self.tokenizer)):
            if isinstance(value, str | os.PathLike):
                origins[key] = absolute_model_name(value)
        return origins

    def _load_for_fine_tuning(self, index: DatasetIndex, lora: bool, progress: Progress) -> Model:
        """Load the trained model, and enlarge its embeddings and output layers if it gains tokens."""
        if self.init_from or self.tokenizer:
            raise UserError(f"{self.model} has weights and a tokenizer: with --from or --tokenizer, name a preset.")
        if "/" not in self.name:
            raise UserError(f"{self.model} is no preset, folder or hub name: the presets are {', '.join(PRESETS)}.")
        model = load_model(self.name, progress.shown)
        vocabulary = _with_special_tokens(model.vocabulary, model.network.config, index)
        if vocabulary.size == model.vocabulary.size:
            return replace(model, vocabulary=vocabulary)
        if lora:
            raise UserError(f"{self.model} must learn new language tokens, which LoRA cannot: leave out --lora-rank.")
        enlarged = create_model(model.network.config, vocabulary)
        warm_start(model, enlarged)
        return replace(model, network=enlarged.network, vocabulary=vocabulary)

    def _choose_vocabulary(
        self, config: Config, source: Model | None, index: DatasetIndex, progress: Progress
    ) -> Vocabulary:
        """Use `tokenizer` if it was given. Otherwise an OWSM trains its own, and a Whisper takes that of `source`."""
        vocabulary = self.tokenizer
        if isinstance(vocabulary, str | os.PathLike):
            vocabulary = load_model(vocabulary, progress.shown).vocabulary
        if vocabulary:
            return _with_special_tokens(vocabulary, config, index)
        if not isinstance(config, WhisperConfig):
            return train_tokenizer_on_index(index, config.vocabulary)
        if not source:
            name = f"openai/{self.model if isinstance(self.model, str) else 'whisper-tiny'}"
            raise UserError(f"To fine-tune Whisper, name {name}; to train it from nothing, add --tokenizer {name}.")
        return _with_special_tokens(source.vocabulary, config, index)

    def _copy_weights(self, source: Model, model: Model, progress: Progress) -> set[str]:
        """Warm-start `model` and return the names of the copied tensors. Refuse a source with no matching layer."""
        copied = warm_start(source, model) if type(source.network) is type(model.network) else {}
        if not any(".attention.query." in name for name in copied):
            raise UserError(f"No layer of {self.init_from} fits {self.model}: name a model of its kind and width.")
        sizes = {name: parameter.numel() for name, parameter in model.network.named_parameters()}
        fraction = sum(copied.get(name, 0) for name in sizes) / sum(sizes.values())
        progress.say(f"{fraction:.0%} of the weights are copied.")
        return set(copied)

    def _create_new(self, config: Config, index: DatasetIndex, progress: Progress) -> Model:
        """Create a model with random weights, warm-start it if asked, and estimate its CMVN unless that was copied."""
        source = load_model(self.init_from, progress.shown) if self.init_from else None
        model = create_model(config, self._choose_vocabulary(config, source, index, progress))
        copied_names: set[str] = set()
        if source:
            copied_names = self._copy_weights(source, model, progress)
            model = replace(model, corpora=source.corpora, trained_on=source.trained_on)
        network = model.network
        if not isinstance(network, Whisper) and network.features.has_statistics and "features.mean" not in copied_names:
            estimate_cmvn(network.features, index)
        return model

    def create(self, index: DatasetIndex, settings: TrainSettings, progress: Progress) -> tuple[Model, TrainRecipe]:
        """Return the initial model for the training rows in `index`, and the hyperparameters that suit it."""
        torch.manual_seed(settings.seed)
        config, lora = self._new_config, bool(settings.lora_rank)
        if config and lora:
            raise UserError("LoRA adapts a trained model: name one as the --model, or leave out --lora-rank.")
        model = (
            self._create_new(config, index, progress) if config else self._load_for_fine_tuning(index, lora, progress)
        )
        return model, recipe_for(self.name, model.network.config, is_trained=not config, lora=lora)
