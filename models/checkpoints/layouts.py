"""Load a model in whichever layout it has, and save it in any."""

import os
import tempfile
from pathlib import Path

from owsmith.models import hub
from owsmith.models.card import CARD_FILE
from owsmith.models.checkpoints import espnet, espnet_hubert, faster_whisper, hugging_face, native
from owsmith.models.model import AnyModel, Model
from owsmith.models.networks.wavlablm import WavLabLm
from owsmith.schemas.errors import UserError

_WRITERS = {
    "owsmith": native.write,
    "huggingface": hugging_face.write,
    "espnet": espnet.write,
    "faster-whisper": faster_whisper.write,
}


def is_hugging_face(path: Path) -> bool:
    """Return whether a model is in Hugging Face's layout, which is assumed if it is in neither of the others."""
    return not (hub.is_espnet(path) or (path / native.CONFIG_FILE).exists())


def _read(path: Path) -> AnyModel:
    if hub.is_espnet(path):
        return espnet_hubert.read(path) if espnet_hubert.is_hubert(path) else espnet.read(path)
    return hugging_face.read(path) if is_hugging_face(path) else native.read(path)


def load_any_model(name: str | os.PathLike[str], progress: bool = False) -> AnyModel:
    """Load a model of any kind, with or without a tokenizer. Any failure becomes a one-sentence UserError."""
    path = hub.fetch(os.fspath(name), progress)
    try:
        model = _read(path)
        if isinstance(model, Model) and model.vocabulary.size != model.network.config.vocabulary:
            raise ValueError("its tokenizer does not fit its weights")
    except UserError:
        raise
    except Exception as error:  # five libraries read these files, and tokenizers raises a plain Exception
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise UserError(f"The model {name} cannot be loaded: {cause:.300}.") from error
    return model


def load_model(name: str | os.PathLike[str], progress: bool = False) -> Model:
    """Load a Whisper, OWSM or OWSM-CTC with its tokenizer.

    Args:
        name: A hub name, a model's or training run's folder, or an ESPnet `.pth` file.
        progress: Whether to show the progress of a download.

    Returns:
        The model, on the CPU, in fp32 and in eval mode.

    Raises:
        UserError: If the model cannot be fetched or loaded, or has no tokenizer.
    """
    model = load_any_model(name, progress)
    if not isinstance(model, Model):
        raise UserError(f"{name} has no tokenizer, and cannot transcribe: name a Whisper or an OWSM.")
    return model


def load_encoder(name: str | os.PathLike[str], progress: bool = False) -> WavLabLm:
    """Load a WavLabLM.

    Args:
        name: The folder of a run of `owsmith pretrain`, or the hub name or `.pth` file of a released model.
        progress: Whether to show the progress of a download.

    Returns:
        A torch module that maps a batch of 16 kHz clips to a hidden state for each 20 ms.

    Raises:
        UserError: If the model cannot be fetched or loaded, or is not a WavLabLM.
    """
    network = load_any_model(name, progress).network
    if not isinstance(network, WavLabLm):
        raise UserError(f"{name} is no WavLabLM: name a run of `owsmith pretrain`, or a released one.")
    return network


def check_layout(layout: str) -> None:
    """Raise `UserError` unless a layout is known, and what writes it is installed."""
    if layout not in _WRITERS:
        raise UserError(f"There is no layout {layout}: choose one of {', '.join(_WRITERS)}.")
    if layout == "faster-whisper":
        faster_whisper.check_installed()


def save_model(model: Model, out: str | os.PathLike[str], layout: str = "owsmith") -> None:
    """Save a model into a folder, which appears whole or not at all.

    Args:
        model: The model to save.
        out: A folder that is empty or does not exist yet.
        layout: "owsmith" for any model, "huggingface" or "faster-whisper" for Whisper, or "espnet" for OWSM and
            OWSM-CTC.

    Raises:
        UserError: If `out` is taken, or the layout is unknown or cannot hold this model.
    """
    folder = Path(out).absolute()
    check_layout(layout)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{out} is there already: name a new folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder.parent) as temporary:
        staging = Path(temporary, "model")
        staging.mkdir()
        _WRITERS[layout](model, staging)
        if model.card:
            (staging / CARD_FILE).write_text(model.card, "utf-8")
        staging.replace(folder)
