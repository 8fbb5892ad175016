"""Store each language's adapted heads beside the evidence, so that later builds measure with the same ones."""

import logging
from dataclasses import dataclass

import msgspec
import xxhash

from owsmith.io import storage
from owsmith.pipeline.blocklist.store import TakedownsFile
from owsmith.pipeline.measure.adaptation_sample import sampled_seconds
from owsmith.pipeline.measure.cache import EvidenceCache, key_digest
from owsmith.schemas.evidence import MIN_ADAPTATION_SECONDS
from owsmith.schemas.recording import Recording
from owsmith.schemas.units import Seconds

_log = logging.getLogger(__name__)
# New heads mean measuring the language again, so they are trained only when the sample has grown by this factor.
_MIN_GROWTH = 4


class _Adaptation(msgspec.Struct):
    """The stored record of a language's latest adaptation."""

    sampled_seconds: Seconds
    weights_file: str  # empty if the sample had too few confident lines


def _weights_file(weights: bytes) -> str:
    return f"{xxhash.xxh3_128_hexdigest(weights)}.safetensors"


@dataclass(frozen=True)
class AdaptedHeads:
    """The adapted heads in an evidence folder. A file of weights is named by its contents, and never changes."""

    cache: EvidenceCache
    takedowns: TakedownsFile | None = None

    def _path(self, name: str) -> str:
        return storage.join(self.cache.folder, "aligners", name)

    def _record_path(self, language: str) -> str:
        return self._path(f"{language}.{key_digest(self.cache.settings_key)}.json")

    def _stored(self, language: str) -> _Adaptation | None:
        """Return a language's record, or None if it or its weights are missing or damaged."""
        try:
            stored = msgspec.json.decode(storage.read_bytes(self._record_path(language)), type=_Adaptation)
            name = stored.weights_file
            return stored if not name or _weights_file(storage.read_bytes(self._path(name))) == name else None
        except FileNotFoundError, msgspec.DecodeError:
            return None

    def _adapt(self, language: str, sample: list[Recording], seconds: list[Seconds]) -> _Adaptation:
        from owsmith.pipeline.measure.adapt import adapt_heads  # imports torch, which stored heads never need

        excerpts = list(zip(sample, seconds, strict=True))
        if self.takedowns:  # a renamed copy is known only by its digest
            listed = self.takedowns.read()
            excerpts = [each for each in excerpts if not listed.covers_recording(self.cache.with_digest(each[0]))]
        weights = adapt_heads(language, excerpts, self.cache.settings)
        adaptation = _Adaptation(sum(seconds), _weights_file(weights) if weights else "")
        if weights:
            storage.write_bytes(self._path(adaptation.weights_file), weights)
        return adaptation

    def find_or_train(self, language_sample: tuple[str, list[Recording]]) -> tuple[str, str]:
        """Return a language with the path of its heads, or with "" if it has none. Train them if that is due."""
        language, sample = language_sample
        seconds = sampled_seconds(sample, self.cache.settings.adaptation_seconds)
        stored = self._stored(language)
        if sum(seconds) >= (_MIN_GROWTH * stored.sampled_seconds if stored else MIN_ADAPTATION_SECONDS):
            earlier_file = stored.weights_file if stored else ""
            stored = self._adapt(language, sample, seconds)
            stored.weights_file = stored.weights_file or earlier_file
            storage.write_bytes(self._record_path(language), msgspec.json.encode(stored))
        return language, self._path(stored.weights_file) if stored and stored.weights_file else ""


def report_adaptation_crash(language_sample: tuple[str, list[Recording]]) -> tuple[str, str]:
    """Log that adapting to a language killed its worker process twice, and return the language without heads."""
    _log.error("Adapting the aligner to %s killed the worker twice", language_sample[0])
    return language_sample[0], ""
