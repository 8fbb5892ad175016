"""Train low-rank adapters (LoRA, through peft) on a frozen network, and merge them into its weights."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from owsmith.models.model import weights_of

_ADAPTER = "default"  # peft's name for the only one
_ADAPTED_LAYERS = r".*(attention\.(query|key|value|out)|feed_forward\.(up|down))"
_ALPHA_PER_RANK = 2


def with_adapters(network: nn.Module, rank: int) -> nn.Module:
    """Return a frozen copy of a network on the meta device, with adapters on its attention and feed-forward layers."""
    from peft import LoraConfig, inject_adapter_in_model  # it takes seconds

    config = LoraConfig(r=rank, lora_alpha=_ALPHA_PER_RANK * rank, target_modules=_ADAPTED_LAYERS)
    return inject_adapter_in_model(config, deepcopy(network), _ADAPTER)


def _adapted_layers(network: nn.Module) -> Iterator[tuple[str, Any]]:
    return ((name, module) for name, module in network.named_modules() if hasattr(module, "lora_A"))


def initialise_adapters(network: nn.Module, seed: int) -> None:
    """Give the adapters their first values, at which they change nothing. These are the same on every rank."""
    torch.manual_seed(seed)
    for _, layer in _adapted_layers(network):
        layer.reset_lora_parameters(_ADAPTER, init_lora_weights=True)


def adapter_weights(network: nn.Module) -> dict[str, Tensor]:
    """Return the weights of a network's adapters, if it has any."""
    return {name: tensor for name, tensor in weights_of(network).items() if ".lora_" in name}


def base_weights(network: nn.Module) -> dict[str, Tensor]:
    """Return all other weights, by the names that they have without adapters."""
    weights = weights_of(network).items()
    return {name.replace(".base_layer.", "."): tensor for name, tensor in weights if ".lora_" not in name}


@torch.no_grad()
def merged_weights(network: nn.Module) -> dict[str, Tensor]:
    """Return the weights of a plain network that computes the same. The merged ones are moved to the CPU."""
    weights = base_weights(network)
    for name, layer in _adapted_layers(network):
        weights[f"{name}.weight"] = (weights[f"{name}.weight"] + layer.get_delta_weight(_ADAPTER)).cpu()
    return weights
