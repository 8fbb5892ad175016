"""Run Whisper's encoder over a recording once, for language ID, alignment and line scoring to share."""

import os
import tempfile
import threading
import weakref
from bisect import bisect_right

import torch
from torch import Tensor

from owsmith.io.audio import Audio
from owsmith.models.networks.ctc_head import CtcHead
from owsmith.models.scoring.universal_aligner import FRAME_SAMPLES, FrozenEncoder, UniversalCtc
from owsmith.models.vad.speech_regions import VadResult
from owsmith.pipeline.align.acoustic_model import PROGRESS, blank_emissions, chunks_of, run_on_frames
from owsmith.pipeline.align.emissions import Emissions
from owsmith.pipeline.runtime.spare_cores import map_on_spare_cores
from owsmith.schemas.recording import Span
from owsmith.schemas.units import SAMPLE_RATE, Seconds

_FRAME_RATE = SAMPLE_RATE / FRAME_SAMPLES


class EncoderPass:
    """The encoder's states for a recording. Each chunk is encoded when it is first needed. Threads may share it.

    The states wait in a temporary file, at 370 MB an hour, so a recording's length costs no memory.
    """

    def __init__(self, audio: Audio, vad: VadResult, encoder: FrozenEncoder) -> None:
        self.audio, self.vad, self.encoder = audio, vad, encoder
        self._chunks = chunks_of(audio, vad, FRAME_SAMPLES)
        self._locks = [threading.Lock() for _ in self._chunks]
        self._encoded: set[int] = set()
        self._frame_bytes = encoder.features * torch.float16.itemsize
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._file_lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def _encode(self, index: int) -> None:
        with self._locks[index]:
            if index not in self._encoded:
                frames = self._chunks[index]
                states = run_on_frames(self.encoder.states, self.audio, FRAME_SAMPLES, frames).half().cpu()
                with self._file_lock:
                    self._file.seek(frames.start * self._frame_bytes)
                    self._file.write(states.numpy().data)
                    self._file.flush()
                self._encoded.add(index)

    def states(self, frames: slice) -> Tensor:
        """Return the states of some frames, in fp16 on the CPU. Those of a skipped silence are zero."""
        for index in range(max(self._index_at(frames.start), 0), self._index_at(frames.stop - 1) + 1):
            self._encode(index)
        states = torch.zeros(frames.stop - frames.start, self.encoder.features, dtype=torch.float16)
        os.preadv(self._file.fileno(), [states.numpy().data], frames.start * self._frame_bytes)
        return states

    def _index_at(self, frame: float) -> int:
        """Return the index of the last chunk that starts at or before a frame, or -1."""
        return bisect_right(self._chunks, frame, key=lambda chunk: chunk.start) - 1

    def chunk_around(self, time: Seconds) -> Span | None:
        """Return the span of the chunk that holds a time, or None in a skipped silence."""
        index = self._index_at(time * _FRAME_RATE)
        if index < 0 or time * _FRAME_RATE >= self._chunks[index].stop:
            return None
        return Span(self._chunks[index].start / _FRAME_RATE, self._chunks[index].stop / _FRAME_RATE)

    def output(self, span: Span) -> Tensor:
        """Return the encoder's final output for a span, as Whisper's decoder takes it."""
        return self.encoder.output(self.states(slice(*(round(time * _FRAME_RATE) for time in span))))

    def emissions(self, model: UniversalCtc, head: CtcHead | None = None) -> Emissions:
        """Return the whole recording's emissions, by the model's own head or by an adapted one."""
        emissions = blank_emissions(self.audio, model)

        def fill(frames: slice) -> None:
            emissions.set_frames(frames, Emissions.from_log_probabilities(model.read_states(self.states(frames), head)))

        progress = PROGRESS if len(self._encoded) < len(self._chunks) else None
        map_on_spare_cores(fill, self._chunks, progress, self.encoder.compute.batch_size)
        return emissions

    def for_model(self, model: UniversalCtc) -> EncoderPass:
        """Return this pass or, if the model's head reads another encoder, a new one."""
        return self if model.encoder is self.encoder else EncoderPass(self.audio, self.vad, model.encoder)
