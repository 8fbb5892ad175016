"""Read and write owsmith's versioned native layout: `owsmith.json`, `model.safetensors` and the tokenizer's files.

Format 2 added checksums and the hashes of the training windows. It also stores a Whisper under transformers' names and
with its configs, since `from_pretrained` fills in random weights for names that it does not know.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from torch import Tensor, nn

from owsmith.models.card import CARD_FILE
from owsmith.models.checkpoints import hugging_face
from owsmith.models.checkpoints.tensor_files import ShardedTensorReader, write_tensor_shard
from owsmith.models.checkpoints.weight_names import stored_names
from owsmith.models.checksums import checksums_of, verify_files
from owsmith.models.model import (
    AnyModel,
    BareModel,
    Model,
    build_on_meta_device,
    empty_network,
    load_weights,
    weights_of,
)
from owsmith.models.networks.owsm import OwsmConfig
from owsmith.models.networks.owsm_ctc import OwsmCtcConfig
from owsmith.models.networks.probe import Probe, ProbeConfig
from owsmith.models.networks.wavlablm import WavLabLm, WavLabLmConfig
from owsmith.models.networks.whisper import Whisper, WhisperConfig
from owsmith.models.tokens.owsm import OwsmVocabulary
from owsmith.models.tokens.whisper import WhisperVocabulary
from owsmith.models.trained_on import TRAINED_ON_FILE, TrainedOn
from owsmith.schemas.corpus import CorpusRecord
from owsmith.schemas.errors import UserError, check_format_version

CHECKPOINT_VERSION = 2
CONFIG_FILE = "owsmith.json"
_WEIGHTS_STEM = "model"
# The training state, which only a run's checkpoint has.
OPTIMISER_STEM = "optimiser"
SUMMARY_FILE = "summary.json"
_ARCHITECTURES: dict[str, type] = {
    "whisper": WhisperConfig,
    "owsm": OwsmConfig,
    "owsm-ctc": OwsmCtcConfig,
    "wavlablm": WavLabLmConfig,
    "probe": ProbeConfig,
}


def _read_config(folder: Path) -> dict[str, Any]:
    stored = json.loads((folder / CONFIG_FILE).read_bytes())
    check_format_version(folder, stored["format_version"], CHECKPOINT_VERSION)
    return stored


def _stored_names(network: nn.Module, version: int) -> dict[str, str]:
    return stored_names(network, hugging_face.RENAMING if isinstance(network, Whisper) and version > 1 else ())


class WeightReader:
    """A reader of a folder's weights by the network's own names, whichever format version stored them."""

    def __init__(self, folder: Path, network: nn.Module) -> None:
        self.shards = ShardedTensorReader(folder, _WEIGHTS_STEM)
        self.stored_names = _stored_names(network, _read_config(folder)["format_version"])

    def rows(self, name: str, *span: int) -> Tensor:
        """Read a weight, or only its rows from a start to a stop if `span` gives those."""
        return self.shards.rows(self.stored_names[name], *span)


def verify(folder: Path, with_training_state: bool = False) -> None:
    """Raise a ValueError if a file is not as it was written. Format 1 has no checksums, and passes."""
    stored = _read_config(folder)
    expected = stored["checksums"] if stored["format_version"] > 1 else {}
    if not with_training_state:
        expected = {
            name: value for name, value in expected.items() if not name.startswith((OPTIMISER_STEM, SUMMARY_FILE))
        }
    verify_files(folder, expected)


def read_without_weights(folder: Path) -> AnyModel:
    """Load all but the weights: the tokenizer, the training records, and the network on the meta device."""
    stored = _read_config(folder)
    config: Any = TypeAdapter(_ARCHITECTURES[stored["architecture"]]).validate_python(stored["config"])
    corpora = TypeAdapter(tuple[CorpusRecord, ...]).validate_python(stored.get("corpora", ()))
    if isinstance(config, WavLabLmConfig):
        return BareModel(build_on_meta_device(WavLabLm, config), corpora)
    if isinstance(config, ProbeConfig):
        return BareModel(build_on_meta_device(Probe, config), corpora)
    is_whisper = isinstance(config, WhisperConfig)
    vocabulary = WhisperVocabulary.load(folder, config.vocabulary) if is_whisper else OwsmVocabulary.load(folder)
    trained_on = TrainedOn.load(folder) if (folder / TRAINED_ON_FILE).exists() else TrainedOn(is_complete=not corpora)
    return Model(empty_network(config), vocabulary, corpora, trained_on)


def read(folder: Path) -> AnyModel:
    """Verify a model's checksums, and load it."""
    try:
        verify(folder)
    except ValueError as error:
        raise UserError(f"The model in {folder} is damaged ({error}): copy it again.") from error
    model = read_without_weights(folder)
    weights = WeightReader(folder, model.network)
    load_weights(
        model.network, {name: weights.shards.rows(name) for name in weights.shards.names}, weights.stored_names
    )
    if isinstance(model, Model) and (folder / CARD_FILE).exists():
        return replace(model, card=(folder / CARD_FILE).read_text("utf-8", "replace"))
    return model


def write_weights(
    network: nn.Module, tensors: Mapping[str, Tensor], folder: Path, rank: int = 0, ranks: int = 1
) -> Path:
    """Write one rank's file of tensors, which are given by the network's own names."""
    names = _stored_names(network, CHECKPOINT_VERSION)
    return write_tensor_shard(
        {names[name]: tensor for name, tensor in tensors.items()}, folder, _WEIGHTS_STEM, rank, ranks
    )


def write_without_weights(model: AnyModel, folder: Path, known_checksums: Mapping[str, str] | None = None) -> None:
    """Write all but the weights. This comes last, since it records the checksums of the files that are there."""
    config, checksums = model.network.config, dict(known_checksums or {})
    architecture = next(name for name, kind in _ARCHITECTURES.items() if isinstance(config, kind))
    if isinstance(model, Model):
        model.vocabulary.save(folder)
        if model.corpora:
            model.trained_on.save(folder)
        if isinstance(config, WhisperConfig) and isinstance(model.vocabulary, WhisperVocabulary):
            hugging_face.write_configs(config, model.vocabulary, folder)
    editable = set(folder.glob("*config.json"))  # users of transformers edit these, so they get no checksum
    checksums |= checksums_of(file for file in folder.iterdir() if file.name not in checksums and file not in editable)
    stored = {
        "format_version": CHECKPOINT_VERSION,
        "architecture": architecture,
        "config": asdict(config),
        "corpora": [asdict(corpus) for corpus in model.corpora],
        "checksums": dict(sorted(checksums.items())),
    }
    (folder / CONFIG_FILE).write_text(json.dumps(stored, indent=2))


def write(model: AnyModel, folder: Path) -> None:
    """Write a whole model into an empty folder."""
    write_weights(model.network, weights_of(model.network), folder)
    write_without_weights(model, folder)
