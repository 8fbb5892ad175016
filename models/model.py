"""Pair a network with its vocabulary, and load weights into a network without initialising it first."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from owsmith.models.networks.owsm_ctc import OwsmCtc
from owsmith.models.networks.presets import Config, Network, build_network, preset
from owsmith.models.networks.probe import Probe
from owsmith.models.networks.wavlablm import WavLabLm
from owsmith.models.networks.whisper import Whisper, WhisperConfig
from owsmith.models.tokens.vocabulary import Vocabulary
from owsmith.models.tokens.whisper import WhisperVocabulary
from owsmith.models.trained_on import TrainedOn
from owsmith.schemas.corpus import CorpusRecord
from owsmith.schemas.errors import UserError


@dataclass(frozen=True)
class Model:
    """A Whisper, OWSM or OWSM-CTC network together with its tokenizer.

    Attributes:
        network: The torch module.
        vocabulary: The tokenizer, with the ids of the special tokens.
        corpora: The corpora that owsmith has trained the model on.
        trained_on: Hashes of the windows of those corpora that the model has seen.
        card: The model card of the run that made it, which `save_model` writes too.
    """

    network: Network
    vocabulary: Vocabulary
    corpora: tuple[CorpusRecord, ...] = ()
    trained_on: TrainedOn = field(default_factory=TrainedOn)
    card: str = ""

    def __post_init__(self) -> None:
        if not (self.vocabulary.has_timestamps or isinstance(self.network, OwsmCtc)):
            raise UserError("The tokenizer has no timestamp tokens, which a decoder needs: give the model another.")


@dataclass(frozen=True)
class BareModel:
    """A network without a tokenizer, which cannot transcribe, and the corpora that it was trained on."""

    network: WavLabLm | Probe
    corpora: tuple[CorpusRecord, ...] = ()


AnyModel = Model | BareModel


def create_model(config: str | Config, vocabulary: Vocabulary) -> Model:
    """Create a model with random weights.

    Args:
        config: The name of one of `PRESETS`, or a config such as a changed preset.
        vocabulary: The tokenizer. Its size replaces the one in the config.

    Returns:
        The model, in fp32 and in training mode.

    Raises:
        UserError: If there is no such preset, or the vocabulary does not suit the network.
    """
    config = preset(config) if isinstance(config, str) else config
    if isinstance(config, WhisperConfig) != isinstance(vocabulary, WhisperVocabulary):
        raise UserError("Whisper and OWSM have vocabularies of different kinds: give the network one of its own.")
    return Model(build_network(replace(config, vocabulary=vocabulary.size)), vocabulary)


def weights_of(network: nn.Module) -> dict[str, Tensor]:
    """Return the parameters and buffers that a checkpoint must hold, by name. A tied weight appears once."""
    return {name: tensor.detach() for name, tensor in (*network.named_parameters(), *network.named_buffers())}


class _SkipNormalInit(TorchFunctionMode):
    """Skip `nn.init.normal_`. On the meta device it imports torch's compiler, which takes a second and 150 MB."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return kwargs["tensor"] if func is nn.init.normal_ else func(*args, **kwargs or {})


def build_on_meta_device[ModuleT: nn.Module](build: Callable[[Any], ModuleT], config: object) -> ModuleT:
    """Call `build(config)` on the meta device, where weights have shapes but cost no time or memory."""
    with torch.device("meta"), _SkipNormalInit():
        return build(config)


def empty_network(config: Config) -> Network:
    """Build a Whisper, OWSM or OWSM-CTC on the meta device."""
    return build_on_meta_device(build_network, config)


def load_weights(network: nn.Module, stored: Mapping[str, Tensor], names: Mapping[str, str]) -> None:
    """Load `stored` into a network on the meta device, as fp32, and put the network in eval mode.

    `names` maps each of the network's weight names to its key in `stored`. A ValueError names any weight that is
    missing, unexpected or of the wrong shape.
    """
    for name, placeholder in weights_of(network).items():
        tensor = stored.get(names[name])
        if tensor is None or tensor.shape != placeholder.shape:
            raise ValueError(f"the weight {names[name]} is missing, or does not fit the config")
    if unexpected := stored.keys() - names.values():
        raise ValueError(f"the weight {min(unexpected)} belongs to no part of the network that the config describes")
    # As plain data: a view would keep the whole file mapped after its values were replaced.
    state = {name: stored[stored_name].float().data for name, stored_name in names.items()}
    network.load_state_dict(state, strict=False, assign=True)
    if isinstance(network, Whisper):
        network.decoder.tie_weights()
    network.eval()
