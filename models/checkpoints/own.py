"""Our own layout: `owsmith.json`, `model.safetensors` and the tokenizer's files. A stored format, with a version."""

import json
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter
from safetensors.torch import load_file, save_file

from owsmith.models.checkpoints.names import stored_names, stored_weights
from owsmith.models.model import Model, empty_network, fill
from owsmith.models.networks.owsm import OwsmConfig
from owsmith.models.networks.owsm_ctc import OwsmCtcConfig
from owsmith.models.networks.presets import Config
from owsmith.models.networks.whisper import WhisperConfig
from owsmith.models.tokens.owsm import OwsmVocabulary
from owsmith.models.tokens.whisper import WhisperVocabulary
from owsmith.schemas.errors import UserError

CHECKPOINT_VERSION = 1
CONFIG_FILE, _WEIGHTS_FILE = "owsmith.json", "model.safetensors"
_ARCHITECTURES: dict[str, type[Config]] = {"whisper": WhisperConfig, "owsm": OwsmConfig, "owsm-ctc": OwsmCtcConfig}


def read(folder: Path) -> Model:
    stored = json.loads((folder / CONFIG_FILE).read_bytes())
    if stored["format_version"] > CHECKPOINT_VERSION:
        raise UserError(f"{folder} was written by a later owsmith: upgrade to open it.")
    config: Config = TypeAdapter(_ARCHITECTURES[stored["architecture"]]).validate_python(stored["config"])
    network = empty_network(config)
    fill(network, load_file(folder / _WEIGHTS_FILE), stored_names(network))
    if isinstance(config, WhisperConfig):
        return Model(network, WhisperVocabulary.load(folder, config.vocabulary))
    return Model(network, OwsmVocabulary.load(folder))


def write(model: Model, folder: Path) -> None:
    config = model.network.config
    architecture = next(name for name, kind in _ARCHITECTURES.items() if isinstance(config, kind))
    save_file(stored_weights(model.network), folder / _WEIGHTS_FILE)
    model.vocabulary.save(folder)
    stored = {"format_version": CHECKPOINT_VERSION, "architecture": architecture, "config": asdict(config)}
    (folder / CONFIG_FILE).write_text(json.dumps(stored, indent=2))
