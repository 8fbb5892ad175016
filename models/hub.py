"""Find a model's files, given a folder or a Hugging Face name with an optional `@revision`."""

import re
from contextlib import nullcontext
from pathlib import Path

from huggingface_hub import snapshot_download, try_to_load_from_cache
from huggingface_hub.utils import disable_progress_bars

from owsmith.schemas.errors import UserError

# Safetensors only: the other weight formats are pickles, which can run code.
_FILES = ["*.json", "*.safetensors"]
_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def fetch(name: str, progress: bool = False) -> Path:
    """The folder that holds the model, downloaded on first use."""
    folder = Path(name)
    if not folder.is_dir():
        repository, _, revision = name.partition("@")
        try:
            with nullcontext() if progress else disable_progress_bars():
                folder = Path(snapshot_download(repository, revision=revision or None, allow_patterns=_FILES))
        except Exception as error:  # the hub's client lets its HTTP library's errors through, of many kinds
            # A cache that was copied to a host without a network may lack the listing that the client looks for.
            cached = (
                try_to_load_from_cache(repository, "config.json", revision=revision or None)
                if _NAME.fullmatch(repository)
                else None
            )
            if not isinstance(cached, str):
                raise UserError(
                    f"The model {name} could not be fetched ({type(error).__name__}): "
                    "check its name and the network, or name a local folder in the recipe."
                ) from error
            folder = Path(cached).parent
    if not any(folder.glob("*.safetensors")):
        raise UserError(f"The model {name} has no .safetensors weights: convert them, since pickles are not loaded.")
    return folder


def version(name: str) -> str:
    """What identifies the model's weights, found without loading them."""
    if re.search(r"@[0-9a-f]{40}$", name):
        return name
    folder = fetch(name)
    if not Path(name).is_dir():
        return f"{name.partition('@')[0]}@{folder.name}"
    files = sorted(file for pattern in _FILES for file in folder.glob(pattern))
    return ";".join(f"{file.name}:{file.stat().st_size}:{file.stat().st_mtime_ns}" for file in files)
