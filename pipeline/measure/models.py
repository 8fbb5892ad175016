"""Load the models of a build, each once in a process, when it is first needed."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import torch

from owsmith.io import storage
from owsmith.io.audio import Audio
from owsmith.language.codes import UNDETERMINED
from owsmith.models.checkpoints.ctc_head import deserialise_heads
from owsmith.models.networks.ctc_head import CtcHead, CtcHeadConfig
from owsmith.models.precision import Compute, choose_compute
from owsmith.models.scoring.ctc_aligner import CtcModel, HuggingFaceCtc, lists_languages, load_aligner
from owsmith.models.scoring.sentence_encoder import SentenceEncoder
from owsmith.models.scoring.universal_aligner import UniversalCtc
from owsmith.models.scoring.whisper_scorer import WhisperScorer
from owsmith.models.vad.silero import SileroVad
from owsmith.models.vad.speech_regions import VadResult
from owsmith.pipeline.align.encoder_pass import EncoderPass
from owsmith.schemas.errors import UserError
from owsmith.schemas.recipe import UNIVERSAL_ALIGNER, MeasureSettings

_load_lock = threading.Lock()


def configure_torch() -> None:
    """Set torch's process-wide switches for inference on many clips of different lengths."""
    # Cores are shared out by recording and by chunk. More threads in one matmul would also change its last bits.
    torch.set_num_threads(1)
    # cuDNN plans afresh for each new shape, and no two lines are of one length: on an H100 it was 9 times slower.
    torch.backends.cudnn.enabled = False
    torch.backends.cuda.enable_cudnn_sdp(False)


@contextmanager
def torch_configured() -> Iterator[None]:
    """Apply `configure_torch` for a `with` block only, so that a caller's own models keep their speed."""
    backends = torch.backends
    threads, has_cudnn_attention = torch.get_num_threads(), backends.cuda.cudnn_sdp_enabled()
    switches = backends.cudnn.enabled, backends.mkldnn.enabled
    configure_torch()
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        backends.cuda.enable_cudnn_sdp(has_cudnn_attention)
        backends.cudnn.enabled, backends.mkldnn.enabled = switches


@cache
def _load_cached(loader: Callable[..., Any], *arguments: Any) -> Any:
    configure_torch()
    try:
        return loader(*arguments)
    except UserError:
        raise
    except Exception as error:  # whatever it is, it is no fault of the recording at hand
        name = arguments[0] if arguments else "for voice activity"
        raise UserError(f"The model {name} could not be loaded ({error!r:.200}): download it again.") from error


def load_once[Model](loader: Callable[..., Model], *arguments: Any) -> Model:
    """Return `loader(*arguments)`, calling it only the first time in this process. It is safe to call from threads.

    Any error becomes a `UserError` that names the model by the first argument.
    """
    with _load_lock:
        return _load_cached(loader, *arguments)


def _load_adapter(name: str, model: HuggingFaceCtc, language: str) -> HuggingFaceCtc:
    """Return the model with a language's adapter. `name` is there for `load_once` to put in its error message."""
    return model.for_language(language)


@lru_cache(maxsize=8)
def _load_heads(path: str, config: CtcHeadConfig, device: str) -> list[CtcHead]:
    try:
        return [head.to(device) for head in deserialise_heads(storage.read_bytes(path), config)]
    except FileNotFoundError as error:  # it is no fault of the recording at hand
        raise UserError(f"The adapted aligner {path} was removed during the build: run the build again.") from error


@dataclass(frozen=True)
class Models:
    """The models that a recipe's `[measure]` names. An instance is cheap, because the process holds the weights."""

    settings: MeasureSettings
    adapted_heads: Mapping[str, str] = field(default_factory=dict)  # by language, the path of their weights

    @property
    def compute(self) -> Compute:
        """Return the device and precision that the models run with."""
        return choose_compute(self.settings.device, self.settings.precision)

    def _load[Model](self, loader: Callable[[str, Compute], Model], name: str) -> Model:
        compute = self.compute
        # In fp32 oneDNN is no faster here, and keeps memory for each length that it meets: gigabytes in an hour.
        torch.backends.mkldnn.enabled = compute.precision != "fp32"  # type: ignore[assignment]
        return load_once(loader, name, compute)

    def vad_model(self) -> SileroVad:
        """Return the VAD model."""
        return load_once(SileroVad)

    def universal_aligner(self, language: str) -> UniversalCtc:
        """Return the aligner that ships with the package, with the language's embedding if it has one."""
        model = self._load(load_aligner, UNIVERSAL_ALIGNER)
        assert isinstance(model, UniversalCtc)
        return model.for_language(language)

    def encoder_pass(self, audio: Audio, vad: VadResult) -> EncoderPass:
        """Return the pass of the universal aligner's encoder over a recording. Nothing is encoded yet."""
        return EncoderPass(audio, vad, self.universal_aligner(UNDETERMINED).encoder)

    def aligner(self, language: str) -> CtcModel:
        """Return the CTC model for a language: a named one that was trained on it, or else the universal one.

        One that `measure.aligners` names for the language is taken to know it. For `measure.aligner`, the model's own
        list of languages decides, or `measure.aligner_languages` if it has no list.
        """
        is_named_for_it = language in self.settings.aligners
        name = self.settings.aligners.get(language, self.settings.aligner)
        if not (is_named_for_it or language in self.settings.aligner_languages or lists_languages(name)):
            return self.universal_aligner(language)
        model = self._load(load_aligner, name)
        if isinstance(model, UniversalCtc):
            return model.for_language(language)
        has_adapters = isinstance(model, HuggingFaceCtc) and model.adapters
        if model.supports_language(language) is False:
            if not is_named_for_it:
                return self.universal_aligner(language)
            if has_adapters:
                raise UserError(f"{name} has no adapter for {language}: name another model in measure.aligners.")
        return load_once(_load_adapter, name, model, language) if has_adapters else model

    def heads_for(self, language: str, aligner: UniversalCtc) -> list[CtcHead]:
        """Return the heads that were adapted to a language, one for each fold, or none."""
        path = self.adapted_heads.get(language)
        return _load_heads(path, aligner.head_config, self.compute.device) if path else []

    def sentence_encoder(self) -> SentenceEncoder | None:
        """Return the model that checks the meaning of translations, or None if `measure.sentence_encoder` is empty."""
        name = self.settings.sentence_encoder
        return self._load(SentenceEncoder, name) if name else None

    def whisper(self) -> WhisperScorer:
        """Return the Whisper model that identifies languages and scores lines: `measure.witness`."""
        return self._load(WhisperScorer, self.settings.witness)

    def second_whisper(self) -> WhisperScorer | None:
        """Return the larger Whisper model for doubtful lines, or None if `measure.second_witness` is empty."""
        return self._load(WhisperScorer, self.settings.second_witness) if self.settings.second_witness else None
