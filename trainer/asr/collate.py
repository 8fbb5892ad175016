"""Collate rows into an ASR micro-batch: add leading silence, draw SpecAugment's masks, and tokenize the targets.

A row's random generator is seeded by its position in the run, so it is the same on any rank and after any restart.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from owsmith.models.losses import LabelCounts, losses, min_ctc_frames
from owsmith.models.networks.features import WINDOW_FRAMES
from owsmith.models.networks.owsm_ctc import PREFIX_FRAMES, OwsmCtcConfig
from owsmith.models.networks.presets import Config, Network
from owsmith.models.networks.whisper import WhisperConfig
from owsmith.models.tokens.multitask import (
    CtcExample,
    DecoderExample,
    ctc_example,
    decoder_example,
    without_language_id,
)
from owsmith.models.tokens.owsm import OwsmVocabulary
from owsmith.models.tokens.vocabulary import Vocabulary
from owsmith.schemas.corpus import Row
from owsmith.schemas.training import TrainSettings
from owsmith.schemas.units import FULL_SCALE, SAMPLE_RATE, WINDOW_SAMPLES, Seconds
from owsmith.trainer.data.audio import read_pcm16, to_pcm16
from owsmith.trainer.data.loader import PositionedRow
from owsmith.trainer.data.noise import random_nonspeech
from owsmith.trainer.data.spec_augment import spec_augment
from owsmith.trainer.data.window_hashes import hashes_to_store
from owsmith.trainer.engine.task import BAD_AUDIO, OVER_LONG, Batch


@dataclass(frozen=True)
class AsrBatch(Batch):
    """A micro-batch of audio with its tokenized targets."""

    audio: Tensor  # (rows, samples), 16-bit PCM padded to 30 s
    examples: list[DecoderExample | CtcExample]
    keep_frames: Tensor  # (rows, frames), False where SpecAugment masks
    keep_mels: Tensor  # (rows, mels), likewise
    hashes: list[int]

    @property
    def window_hashes(self) -> list[int]:
        return self.hashes

    @property
    def counts(self) -> LabelCounts:
        return LabelCounts.of(self.examples)

    def losses(self, network: Network, counts: Sequence[int], device: torch.device) -> dict[str, Tensor]:
        audio = self.audio.to(device, non_blocking=True)
        keep_frames = self.keep_frames.to(device, non_blocking=True)
        keep_mels = self.keep_mels.to(device, non_blocking=True)
        keep = keep_frames[..., None] & keep_mels[:, None]
        return losses(network, audio / FULL_SCALE, self.examples, keep, LabelCounts(*counts))


@dataclass(frozen=True)
class AsrCollator:
    """The collate function for Whisper, OWSM and OWSM-CTC."""

    config: Config
    vocabulary: Vocabulary
    settings: TrainSettings
    pin_memory: bool = False

    @cached_property
    def _max_decoder_tokens(self) -> int:
        if isinstance(self.config, WhisperConfig):
            return min(self.settings.max_tokens, self.config.text_positions)
        return self.settings.max_tokens

    def _ctc_target_if_it_fits(self, target: list[int] | None, extra_frames: int = 0) -> list[int] | None:
        """Return a CTC target, or None if it needs more frames than the encoder gives. Whisper has no CTC head."""
        if target is None or isinstance(self.config, WhisperConfig):
            return target
        return target if min_ctc_frames(target) <= self.config.frames + extra_frames else None

    def _tokenize_for_ctc(self, row: Row, with_language: bool, with_prompt: bool) -> tuple[CtcExample, bool]:
        assert isinstance(self.vocabulary, OwsmVocabulary)
        example = ctc_example(self.vocabulary, row, with_language, with_prompt)
        answer = self._ctc_target_if_it_fits(example.target, PREFIX_FRAMES)
        transcript = self._ctc_target_if_it_fits(example.transcript, PREFIX_FRAMES)
        fitted = CtcExample(example.prefix, example.prompt, answer, transcript)
        return fitted, fitted != example

    def _tokenize_for_decoder(
        self, row: Row, with_timestamps: bool, with_prompt: bool, shift: Seconds
    ) -> tuple[DecoderExample, bool]:
        """If the sequence exceeds `max_tokens`, drop the prompt, then the timestamps, and only then the target."""
        answer = None
        for timestamps, prompt in ((with_timestamps, with_prompt), (with_timestamps, False), (False, False)):
            example = decoder_example(self.vocabulary, row, timestamps, prompt, shift)
            if len(example.context) + len(example.target or ()) - 1 <= self._max_decoder_tokens:
                answer = example.target
                break
        fitted = DecoderExample(example.context, answer, self._ctc_target_if_it_fits(example.transcript))
        return fitted, fitted != example

    def _is_silence_due(self, position: int) -> bool:
        """Return whether a position gets generated silence. They are evenly spaced, so a short run has its share."""
        return int((position + 1) * self.settings.silence_share) > int(position * self.settings.silence_share)

    def _tokenize(self, row: Row, shift: Seconds, rng: np.random.Generator) -> tuple[DecoderExample | CtcExample, bool]:
        """Tokenize a row whose audio starts `shift` into the window, with or without its prompt and timestamps.

        Return the tokens, and whether a target was left out because it is too long.
        """
        probabilities = self.settings.prompt_share, self.settings.timestamp_share, self.settings.language_share
        with_prompt, with_timestamps, with_language = (rng.random(3) < probabilities).tolist()
        if isinstance(self.config, OwsmCtcConfig):
            return self._tokenize_for_ctc(row, with_language, with_prompt)
        example, is_over_long = self._tokenize_for_decoder(row, with_timestamps, with_prompt, shift)
        if self.settings.keep_language_id and isinstance(self.config, WhisperConfig):
            # On silence, Whisper's language ID gives English or any language at all.
            language = "eng" if rng.random() < 0.5 else str(rng.choice(list(self.vocabulary.languages)))
            example = without_language_id(self.vocabulary, example, row, with_timestamps, language)
        return example, is_over_long

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor.pin_memory() if self.pin_memory else tensor

    def __call__(self, rows: list[PositionedRow]) -> AsrBatch:
        audio = torch.empty(len(rows), WINDOW_SAMPLES, dtype=torch.int16, pin_memory=self.pin_memory)
        windows = audio.numpy()
        keep_frames = np.ones((len(rows), WINDOW_FRAMES), bool)
        keep_mels = np.ones((len(rows), self.config.mels), bool)
        examples, faults, hashes = [], [], []
        total_samples = 0
        for slot, (position, row) in enumerate(rows):
            rng = np.random.default_rng([position, self.settings.seed])
            is_generated = self._is_silence_due(position)
            pcm = to_pcm16(random_nonspeech(rng)) if is_generated else read_pcm16(row)
            if is_generated:
                row = row | {"task": "nospeech", "text": ""}
            windows[slot] = 0
            offset = 0
            if pcm is not None:
                if self.settings.leading_silence:
                    offset = int(rng.integers(WINDOW_SAMPLES - len(pcm) + 1))
                windows[slot, offset : offset + len(pcm)] = pcm
            if pcm is not None and not is_generated:
                total_samples += len(pcm)
                hashes += hashes_to_store(row, pcm)
            example, is_over_long = self._tokenize(row, offset / SAMPLE_RATE, rng)
            if pcm is None:
                faults.append((row["id"], BAD_AUDIO))
                example = example._replace(target=None, transcript=None)
            elif is_over_long:
                faults.append((row["id"], OVER_LONG))
            examples.append(example)
            spec_augment(keep_frames[slot], keep_mels[slot], self.settings, rng)
        return AsrBatch(
            position=rows[0][0],
            seconds=total_samples / SAMPLE_RATE,
            faults=faults,
            audio=audio,
            examples=examples,
            keep_frames=self._to_tensor(keep_frames),
            keep_mels=self._to_tensor(keep_mels),
            hashes=hashes,
        )
