"""Load a model in whichever layout it has, and save it in any."""

import os
import tempfile
from pathlib import Path

from owsmith.models import hub
from owsmith.models.checkpoints import espnet, hugging_face, own
from owsmith.models.model import Model
from owsmith.schemas.errors import UserError

_WRITERS = {"owsmith": own.write, "huggingface": hugging_face.write, "espnet": espnet.write}


def is_hugging_face(path: Path) -> bool:
    return not (hub.is_espnet(path) or (path / own.CONFIG_FILE).exists())


def load_model(name: str | os.PathLike[str], progress: bool = False) -> Model:
    """From a hub name, a folder, or one of ESPnet's `.pth` files: on the processor, in fp32."""
    path = hub.fetch(os.fspath(name), progress)
    read = hugging_face.read if is_hugging_face(path) else espnet.read if hub.is_espnet(path) else own.read
    try:
        model = read(path)
        if model.vocabulary.size != model.network.config.vocabulary:
            raise ValueError("its tokenizer does not fit its weights")
    except UserError:
        raise
    except Exception as error:  # five libraries read these files, and the tokenizers' raises no finer kind
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise UserError(f"The model {name} cannot be loaded: {cause:.300}.") from error
    return model


def save_model(model: Model, out: str | os.PathLike[str], layout: str = "owsmith") -> None:
    """Into a new folder, which appears whole or not at all."""
    folder = Path(out).absolute()
    if layout not in _WRITERS:
        raise UserError(f"There is no layout {layout}: choose one of {', '.join(_WRITERS)}.")
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise UserError(f"{out} is there already: name a new folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder.parent) as work:
        (whole := Path(work, "model")).mkdir()
        _WRITERS[layout](model, whole)
        whole.replace(folder)
