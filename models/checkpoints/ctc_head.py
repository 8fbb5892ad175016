"""Save and load a CTC head: a folder with `ctc_head.json` and `model.safetensors`."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import torch
from safetensors import SafetensorError
from safetensors.torch import load, load_file, save, save_file
from torch import Tensor, nn

from owsmith.models.networks.ctc_head import CtcHead, CtcHeadConfig
from owsmith.schemas.errors import UserError, check_format_version

HEAD_VERSION = 1
_CONFIG_FILE = "ctc_head.json"
_WEIGHTS_FILE = "model.safetensors"


def is_ctc_head(folder: Path) -> bool:
    """Return whether a model's folder holds a CTC head."""
    return (folder / _CONFIG_FILE).is_file()


def _half_weights(module: nn.Module) -> dict[str, Tensor]:
    return {name: weight.to("cpu", torch.float16) for name, weight in module.state_dict().items()}


def serialise_heads(heads: Sequence[CtcHead]) -> bytes:
    """Return the weights of several heads with one config, in fp16, as the contents of a safetensors file."""
    return save(_half_weights(nn.ModuleList(heads)))


def deserialise_heads(content: bytes, config: CtcHeadConfig) -> list[CtcHead]:
    """Return the heads whose weights `serialise_heads` gave, on the CPU, in fp32 and in eval mode."""
    weights = load(content)
    heads = [CtcHead(config).eval() for _ in {name.partition(".")[0] for name in weights}]
    nn.ModuleList(heads).load_state_dict(weights)
    return heads


def save_head(head: CtcHead, folder: Path) -> None:
    """Write a head to a folder, with its weights in fp16."""
    folder.mkdir(parents=True, exist_ok=True)
    save_file(_half_weights(head), folder / _WEIGHTS_FILE)
    description = msgspec.json.encode({"format_version": HEAD_VERSION, "config": head.config})
    (folder / _CONFIG_FILE).write_bytes(msgspec.json.format(description) + b"\n")


def load_head(folder: Path) -> CtcHead:
    """Return the head in a folder, on the CPU, in fp32 and in eval mode."""
    try:
        description = msgspec.json.decode((folder / _CONFIG_FILE).read_bytes())
        check_format_version(folder, description["format_version"], HEAD_VERSION)
        head = CtcHead(msgspec.convert(description["config"], CtcHeadConfig))
        head.load_state_dict(load_file(folder / _WEIGHTS_FILE))
    except (msgspec.DecodeError, SafetensorError, KeyError, TypeError, RuntimeError) as error:
        raise UserError(f"The aligner in {folder} is damaged ({error!s:.200}): copy or install it again.") from error
    return head.eval()
