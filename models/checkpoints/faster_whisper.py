"""Write a Whisper for faster-whisper, through CTranslate2's own converter."""

import importlib.util
import tempfile
from pathlib import Path

from owsmith.models.checkpoints import hugging_face
from owsmith.models.hub import import_transformers
from owsmith.models.model import Model
from owsmith.models.networks.whisper import Whisper
from owsmith.schemas.errors import UserError

# Without these, faster-whisper downloads whisper-tiny's tokenizer and assumes 80 mel bins.
_COPIED_FILES = ["tokenizer.json", "preprocessor_config.json"]


def check_installed() -> None:
    """Raise `UserError` unless the converter is installed."""
    if not importlib.util.find_spec("ctranslate2"):
        raise UserError("This layout needs CTranslate2: install owsmith with its `faster-whisper` extra.")


def write(model: Model, folder: Path) -> None:
    """Write a Whisper into an empty folder, in fp32. faster-whisper quantises it on loading, as it is asked to."""
    if not isinstance(model.network, Whisper):
        raise UserError("faster-whisper has no OWSM: choose the layout espnet or owsmith.")
    import_transformers()
    from ctranslate2.converters import TransformersConverter

    with tempfile.TemporaryDirectory(dir=folder.parent) as source:
        hugging_face.write(model, Path(source))
        TransformersConverter(source, copy_files=_COPIED_FILES).convert(str(folder), force=True)
