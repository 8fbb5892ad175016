"""Find a model's files, given a path or a Hugging Face name with an optional `@revision`."""

import glob
import re
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import xxhash
import yaml
from huggingface_hub import snapshot_download, try_to_load_from_cache
from huggingface_hub.utils import disable_progress_bars

from owsmith.models.checksums import checksum
from owsmith.schemas.errors import UserError
from owsmith.schemas.recipe import UNIVERSAL_ALIGNER
from owsmith.schemas.training import CHECKPOINTS_FOLDER, MODEL_FOLDER, RUN_FILE

ESPNET_INDEX = "meta.yaml"
# The models that ship with the package, by the name that a recipe gives them.
_BUNDLED_MODELS = {UNIVERSAL_ALIGNER: Path(__file__).parent / "scoring" / "universal"}
_MODEL_FILE_PATTERNS = [
    "*.json",
    "*.safetensors",
    "*.model",
    "merges.txt",
    "vocab.txt",
    "chat_template.jinja",
    ESPNET_INDEX,
]
# Fetched only where there are no safetensors. They are pickles, so they are always read as tensors alone.
PICKLED_WEIGHTS = "pytorch_model*.bin"
# Subfolders hold a trainer's checkpoints. MMS has an adapter for each of a thousand languages.
_IGNORED_PATTERNS = ["*/*", "*.fp32*", "adapter.*", "optimiser*"]
_REPOSITORY_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# WavLabLM's weights, where S3PRL finds them. These releases have no index.
_HUBERT = "hubert_iter2_train_ssl_torchaudiohubert_large_960h_pretrain_it2"
_WAVLABLM_WEIGHTS = {
    "espnet/WavLabLM-EK-40k": f"exp_li/{_HUBERT}_cont_raw_layer_9/5epoch.pth",
    "espnet/WavLabLM-MK-40k": f"exp_li/{_HUBERT}_wavlm_raw_layer_9/valid.acc_m.ave_10best.pth",
    "espnet/WavLabLM-MS-40k": f"exp_babel/{_HUBERT}_wavlm_babel_light_raw_layer_9/5epoch.pth",
}


def is_espnet(path: Path) -> bool:
    """Return whether `path` is an ESPnet model: a weights file, or a folder with `meta.yaml`."""
    return path.is_file() or (path / ESPNET_INDEX).exists()


def espnet_files(path: Path) -> tuple[Path, Path]:
    """Return the paths of an ESPnet model's training config and of its weights."""
    if path.is_file():
        return path.with_name("config.yaml"), path
    try:
        index = yaml.safe_load((path / ESPNET_INDEX).read_bytes())
        return path / index["yaml_files"]["s2t_train_config"], path / index["files"]["s2t_model_file"]
    except (yaml.YAMLError, KeyError, TypeError) as error:
        raise UserError(f"{path / ESPNET_INDEX} names no s2t config and weights: name an OWSM model.") from error


def _has_weights(folder: Path) -> bool:
    return any(folder.glob("model*.safetensors")) or any(folder.glob(PICKLED_WEIGHTS))


def _download(repository: str, revision: str | None, one_of: Sequence[str]) -> Path:
    """Download only the files that are needed to load a model, and return its local path."""

    def download(patterns: list[str], ignored: list[str] | None = None) -> Path:
        return Path(snapshot_download(repository, revision=revision, allow_patterns=patterns, ignore_patterns=ignored))

    if weights := _WAVLABLM_WEIGHTS.get(repository):
        return download([weights, f"{weights.rpartition('/')[0]}/config.yaml"]) / weights
    folder = download(_MODEL_FILE_PATTERNS, _IGNORED_PATTERNS)
    if is_espnet(folder):  # a release may hold several checkpoints of many gigabytes, and its index says which
        patterns = [glob.escape(file.relative_to(folder).as_posix()) for file in espnet_files(folder)]
        return download([*patterns, "*.model"])
    if not any(folder.glob("model*.safetensors")):
        download([PICKLED_WEIGHTS], _IGNORED_PATTERNS)
    for file in one_of:
        if (download([glob.escape(file)]) / file).exists():
            break
    return folder


def _model_of_run(run: Path) -> Path:
    """Return a training run's finished model, or else its latest checkpoint, or else the run's own folder."""
    for folder in [run / MODEL_FOLDER, *reversed(checkpoints_of(run))]:
        if folder.is_dir():
            return folder
    return run


def _find_in_cache(repository: str, revision: str | None) -> Path | None:
    """Look for a model in the hub's cache by its config file.

    A cache that was copied to a host without a network may lack the listing that `snapshot_download` looks for.
    """
    for file in ("config.json", "owsmith.json", ESPNET_INDEX):
        cached = try_to_load_from_cache(repository, file, revision=revision)
        if isinstance(cached, str):
            return Path(cached).parent
    return None


def _fetch_from_hub(name: str, progress: bool, one_of: Sequence[str]) -> Path:
    """Download a model by its hub name, and fall back on the cache if that fails."""
    repository, _, revision = name.partition("@")
    if Path(name).exists() or not _REPOSITORY_NAME.fullmatch(repository):
        raise UserError(f"{name} is no model: give a model's folder, or a hub name such as openai/whisper-base.")
    try:
        with nullcontext() if progress and sys.stderr.isatty() else disable_progress_bars():
            return _download(repository, revision or None, one_of)
    except UserError:
        raise
    except Exception as error:  # the hub's client lets its HTTP library's errors through, of many kinds
        cached = _find_in_cache(repository, revision or None)
        if cached and (is_espnet(cached) or _has_weights(cached)):  # a download may have stopped half way
            return cached
        raise UserError(
            f"The model {name} could not be fetched ({type(error).__name__}): "
            "check its name and the network, or name a local folder."
        ) from error


def fetch(name: str, progress: bool = False, one_of: Sequence[str] = ()) -> Path:
    """Return the local path of a model, and download the model on first use.

    `name` is a model's folder, a training run's folder, an ESPnet `.pth` file, a bundled model or a hub name.
    `one_of` lists alternative names of one more file to download: the first that the repository has is taken.
    """
    path = _BUNDLED_MODELS.get(name, Path(name))
    if (path / RUN_FILE).is_file():
        path = _model_of_run(path)
    is_local = path.is_dir() or (path.suffix == ".pth" and path.is_file())
    if not is_local:
        path = _fetch_from_hub(name, progress, one_of)
    if not is_espnet(path) and not _has_weights(path):
        if checkpoint := min(path.glob("*.pth"), default=None):
            raise UserError(f"{name} has no {ESPNET_INDEX} to say which weights to load: name a file, as {checkpoint}.")
        raise UserError(f"The model {name} has no model.safetensors or pytorch_model.bin: name one that has weights.")
    return path


@cache
def _cached_checksum(path: Path, size: int, ctime_ns: int) -> str:
    """Return a file's checksum. `size` and `ctime_ns` only key the cache, so that a changed file is read again."""
    return checksum(path)


def version(name: str) -> str:
    """Identify a model in the same way on every machine: by its commit on the hub, or by its local files' contents."""
    if re.search(r"@[0-9a-f]{40}$", name):
        return name
    path = fetch(name)
    if name not in _BUNDLED_MODELS and not Path(name).exists():
        return f"{name.partition('@')[0]}@{path.name}"
    if is_espnet(path):
        files = list(espnet_files(path))
    else:
        patterns = [*_MODEL_FILE_PATTERNS, "*.bin"]
        files = sorted(file for pattern in patterns for file in path.glob(pattern) if not file.match("optimi[sz]er*"))
    digest = xxhash.xxh3_128()
    for file in files:
        status = file.stat()
        digest.update(_cached_checksum(file.resolve(), status.st_size, status.st_ctime_ns).encode())
    return digest.hexdigest()


def checkpoints_of(run: Path) -> list[Path]:
    """Return the complete checkpoints of a training run, oldest first."""
    return sorted((run / CHECKPOINTS_FOLDER).glob("step-" + "[0-9]" * 8))


def import_transformers() -> Any:
    """Import transformers, with its warnings and progress bars off. It takes seconds, so it is left until needed."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
