"""Collate batches for masked prediction, and compute its loss.

Each window is cropped and gets masked spans. Some crops are mixed with noise or with another utterance, but the
targets are always the units of the clean audio, so the model also learns to denoise.
"""

import math
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from owsmith.io import storage
from owsmith.models.networks.wavlablm import WavLabLm, unit_frames
from owsmith.models.upstream import MIN_CLIP_SAMPLES
from owsmith.schemas.errors import UserError
from owsmith.schemas.training import PretrainSettings
from owsmith.schemas.units import SAMPLE_RATE
from owsmith.trainer.data.audio import read_audio_file, read_samples
from owsmith.trainer.data.loader import PositionedRow
from owsmith.trainer.data.noise import coloured_noise, scale_to_snr
from owsmith.trainer.engine.task import BAD_AUDIO, Batch
from owsmith.trainer.pretraining.kmeans import nearest_centroids
from owsmith.trainer.pretraining.units import Teacher, random_crop

_NOISE_SNR_RANGE_DB = (-5, 20)
_SPEECH_SNR_RANGE_DB = (-5, 5)
_NOISE_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3")


def list_noise_files(folder: str) -> list[str]:
    """Return the sorted paths of the audio files under a folder, or raise `UserError` if there are none."""
    paths = []
    if storage.is_folder(folder):
        for parent, _, names in storage.walk(folder):
            for name in names:
                if not name.startswith(".") and posixpath.splitext(name)[1].lower() in _NOISE_SUFFIXES:
                    paths.append(storage.join(parent, name))
    if not paths:
        raise UserError(f"{folder} holds no noise: name a folder with {', '.join(_NOISE_SUFFIXES)} files.")
    return sorted(paths)


@dataclass(frozen=True)
class UnitBatch(Batch):
    """One micro-batch of masked prediction. Its targets are computed when the loss is, on the training device."""

    clean: list[Tensor]  # each crop before mixing, unpadded
    audio: Tensor  # (batch, samples): the model's input, mixed and padded
    masked: Tensor  # (batch, frames): true for the frames to predict
    teacher: Teacher
    settings: PretrainSettings

    @property
    def counts(self) -> tuple[int]:
        """Return the number of masked frames, which the loss is averaged over."""
        return (int(self.masked.sum()),)

    def target_units(self, network: WavLabLm) -> Tensor:
        """Return the target unit of every frame, with the clips concatenated."""
        features = torch.cat([self.teacher.features(clip) for clip in self.clean])
        return nearest_centroids(features, network.centroids)

    def losses(self, network: WavLabLm, counts: Sequence[int], device: torch.device) -> dict[str, Tensor]:
        """Return this micro-batch's part of the loss and of two rates, in a step with `counts[0]` masked frames.

        `accuracy` is measured on masked frames. `commonest` is the accuracy of always predicting the most frequent
        unit, which is unit 0.
        """
        lengths = torch.tensor([unit_frames(len(clip)) for clip in self.clean])
        max_frames = self.masked.shape[1]
        is_valid = (torch.arange(max_frames) < lengths[:, None]).to(device)
        masked = self.masked.to(device)
        features = network.subsampling(self.audio.to(device))
        states = network.contextualise(features, is_valid if lengths.min() < max_frames else None, masked)

        logits = network.unit_logits(states[is_valid])
        units = self.target_units(network)
        is_masked = masked[is_valid]
        # A clip with no masked frame had unreadable audio, so its unmasked frames get no weight either.
        is_readable = masked.any(1, keepdim=True).expand_as(masked)[is_valid]
        weights = torch.where(is_masked, 1.0, self.settings.visible_weight * is_readable)
        penalty = self.settings.feature_penalty * features[is_valid].float().square().mean() * is_masked.sum()
        totals = {
            "loss": (functional.cross_entropy(logits, units, reduction="none") * weights).sum() + penalty,
            "accuracy": ((logits.argmax(1) == units) & is_masked).sum(),
            "commonest": ((units == 0) & is_masked).sum(),
        }
        return {name: total / max(counts[0], 1) for name, total in totals.items()}


@dataclass(frozen=True)
class UnitCollator:
    """Collates rows into a `UnitBatch`. Each row's random draws are seeded by its position in the run."""

    settings: PretrainSettings
    teacher: Teacher
    noise_files: Sequence[str] = ()  # without any, the noise is pink

    def _sample_noise(self, length: int, rng: np.random.Generator) -> np.ndarray:
        if not self.noise_files:
            return coloured_noise(length, int(rng.integers(2**32)))
        path = self.noise_files[int(rng.integers(len(self.noise_files)))]
        noise = read_audio_file(path, self.settings.crop_seconds, rng.random())
        if noise is None:
            raise UserError(f"The noise {path} cannot be read: remove it, and run again to go on.")
        return np.resize(noise, length)

    def _maybe_mix(self, clean: np.ndarray, other_windows: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        """With probability `mix_share`, add noise or another utterance to a clip.

        It covers at most half of the clip, so the model can identify the target speaker as the one who speaks longest.
        """
        if rng.random() >= self.settings.mix_share:
            return clean
        length = int(rng.integers(1, len(clean) // 2 + 1))
        if rng.random() < self.settings.noise_share:
            interference = self._sample_noise(length, rng)
            snr_range_db = _NOISE_SNR_RANGE_DB
        else:
            interference = random_crop(other_windows[rng.integers(len(other_windows))], length / SAMPLE_RATE, rng)
            snr_range_db = _SPEECH_SNR_RANGE_DB
        start = rng.integers(len(clean) - len(interference) + 1)
        mixed = clean.copy()
        mixed[start : start + len(interference)] += scale_to_snr(interference, clean, rng.uniform(*snr_range_db))
        return mixed

    def _mask_spans(self, mask: np.ndarray, rng: np.random.Generator) -> None:
        """Set at least one random span of a clip's mask to true, in place. Spans may overlap."""
        span_frames = min(self.settings.mask_frames, len(mask) // 2)
        num_spans = int(self.settings.mask_share * len(mask) / span_frames + rng.random())  # stochastic rounding
        for start in rng.permutation(len(mask) - span_frames + 1)[: max(num_spans, 1)]:
            mask[start : start + span_frames] = True

    def __call__(self, rows: list[PositionedRow]) -> UnitBatch:
        windows, clips, rngs, is_readable, faults = [], [], [], [], []
        for position, row in rows:
            samples = read_samples(row, MIN_CLIP_SAMPLES)
            is_readable.append(samples is not None)
            if samples is None:
                faults.append((row["id"], BAD_AUDIO))
                samples = np.zeros(MIN_CLIP_SAMPLES, np.float32)
            rng = np.random.default_rng([position, self.settings.seed])
            windows.append(samples)
            clips.append(random_crop(samples, self.settings.crop_seconds, rng))
            rngs.append(rng)

        # Pad to whole seconds, because convolution libraries build a new plan for each input length.
        padded_seconds = min(math.ceil(max(map(len, clips)) / SAMPLE_RATE), self.settings.crop_seconds)
        audio = np.zeros((len(rows), round(padded_seconds * SAMPLE_RATE)), np.float32)
        masked = np.zeros((len(rows), unit_frames(audio.shape[1])), bool)
        readable_samples = 0
        for index, (clip, rng) in enumerate(zip(clips, rngs, strict=True)):
            if is_readable[index]:
                self._mask_spans(masked[index, : unit_frames(len(clip))], rng)
                readable_samples += len(clip)
            # In a batch of one, a clip is mixed with another crop of its own window.
            other_windows = [*windows[:index], *windows[index + 1 :]] or windows
            audio[index, : len(clip)] = self._maybe_mix(clip, other_windows, rng)

        first_position, _ = rows[0]
        return UnitBatch(
            first_position,
            readable_samples / SAMPLE_RATE,
            faults,
            [torch.from_numpy(clip) for clip in clips],
            torch.from_numpy(audio),
            torch.from_numpy(masked),
            self.teacher,
            self.settings,
        )
