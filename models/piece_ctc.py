"""OWSM-CTC as an aligner. It writes word pieces, every 80 ms, and needs 30 s windows."""

import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from owsmith.models.checkpoints.layouts import load_model
from owsmith.models.decoding.overlapped import FrameReader, Tiling
from owsmith.models.networks.owsm_ctc import PREFIX_FRAMES, OwsmCtc
from owsmith.models.precision import Compute
from owsmith.models.sound import Sound
from owsmith.models.tokens.owsm import OwsmVocabulary
from owsmith.models.voice import Voice
from owsmith.schemas.errors import UserError

Map = Callable[[Callable[[Any], Any], Sequence[Any]], Any]  # as `map`, perhaps on several threads


class PieceCtc:
    # What the lattice is shown: the pieces' letters, at the pace of a model that writes letters.
    blank, frame_samples = 0, 320

    def __init__(self, name: str, compute: Compute) -> None:
        model, compute = load_model(name), compute.for_owsm()
        if not isinstance(model.network, OwsmCtc) or not isinstance(model.vocabulary, OwsmVocabulary):
            raise UserError(f"{name} is not OWSM-CTC or a wav2vec2-style CTC model: name one in measure.aligners.")
        self._network, self._device, self.vocabulary = compute.prepare(model.network), compute.device, model.vocabulary
        self.piece_samples = model.network.config.frame_samples
        letters = b" ".join(self.vocabulary.spellings).decode(errors="ignore").lower() + string.ascii_lowercase
        self.symbols = ["", *sorted(set(letters))]

    def _reader(self, language: str) -> FrameReader:
        known = language if language in self.vocabulary.languages else None
        return FrameReader(self._network, self.vocabulary, self._device, known)

    def best_pieces(self, sound: Sound, voice: Voice, language: str, each: Map = map) -> tuple[np.ndarray, np.ndarray]:
        """For every frame of the recording, the best token and its lead over the blank. Nothing more is kept."""
        reader, tiling = self._reader(language), Tiling(sound, self.piece_samples)

        def read(start: int) -> tuple[np.ndarray, np.ndarray]:
            return (reader([tiling.samples(start)])[0] if voice.may_speak(tiling.span(start)) else reader.silence)[:2]

        tokens, margins = zip(*each(read, tiling.starts), strict=True)
        speaks = [window != self.vocabulary.blank for window in tokens]
        return tiling.join(tokens, speaks), tiling.join(margins, speaks)

    def columns(self, sound: Sound, language: str, tokens: list[int], each: Map = map) -> np.ndarray:
        """The log-probabilities of these tokens alone, at every frame of the recording."""
        reader, tiling = self._reader(language), Tiling(sound, self.piece_samples)

        def read(start: int) -> tuple[np.ndarray, np.ndarray]:
            table = reader.logits([tiling.samples(start)])[0, PREFIX_FRAMES:].float().log_softmax(-1)
            return table[:, tokens].cpu().numpy(), (table.argmax(1) != self.vocabulary.blank).cpu().numpy()

        return tiling.join(*zip(*each(read, tiling.starts), strict=True))
