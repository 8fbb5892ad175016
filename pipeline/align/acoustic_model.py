"""Run the CTC model over a recording, in short chunks that end in pauses and leave out long silences."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from owsmith.io.audio import Audio
from owsmith.models.scoring.ctc_aligner import CtcModel, LetterCtc
from owsmith.models.scoring.word_piece_aligner import WordPieceCtc
from owsmith.models.vad.speech_regions import SILENCE_THRESHOLD, VAD_FRAME_SECONDS, VadResult, true_runs
from owsmith.pipeline.align.emissions import TOP_K, Emissions
from owsmith.pipeline.align.word_pieces import pieces_to_letter_emissions
from owsmith.pipeline.runtime.spare_cores import map_on_spare_cores
from owsmith.schemas.recording import Span
from owsmith.schemas.units import SAMPLE_RATE, Seconds

# With longer chunks, attention costs more per second of audio and accuracy does not improve.
_MAX_CHUNK_SECONDS = 12.0
_CONTEXT_SECONDS = 0.2
_MIN_SKIPPED_SILENCE_SECONDS: Seconds = 3.0  # a silence at least this long is skipped
_SILENCE_MARGIN_SECONDS = 1.0  # the model still runs on this much at each end of a skipped silence


def _spans_between_silences(vad: VadResult, duration: Seconds) -> Iterator[Span]:
    """Yield the parts of a recording that remain when its long silences are left out."""
    start = 0.0
    for silence_start, silence_end in true_runs(vad.probabilities < SILENCE_THRESHOLD) * VAD_FRAME_SECONDS:
        if silence_end - silence_start >= _MIN_SKIPPED_SILENCE_SECONDS:
            yield Span(start, silence_start + _SILENCE_MARGIN_SECONDS)
            start = silence_end - _SILENCE_MARGIN_SECONDS
    yield Span(start, duration)


def _chunks(vad: VadResult, duration: Seconds, frame_rate: float, num_frames: int) -> list[tuple[int, int]]:
    """Return the ranges of CTC frames to run the model on. None is empty."""
    chunks = []
    for span in _spans_between_silences(vad, duration):
        for start, end in vad.split_at_pauses(span, _MAX_CHUNK_SECONDS):
            first, last = round(start * frame_rate), min(round(end * frame_rate), num_frames)
            if first < last:
                chunks.append((first, last))
    return chunks


def chunk_log_probabilities(audio: Audio, model: LetterCtc, first: int, last: int, context: Seconds) -> np.ndarray:
    """Return the log-probabilities of frames `first` to `last` (exclusive), given `context` seconds on each side."""
    hop = model.frame_samples
    context_frames = round(context * SAMPLE_RATE / hop)
    left_frames = min(first, context_frames)
    output = model.log_probabilities(audio.samples((first - left_frames) * hop, (last + context_frames) * hop))
    return output[left_frames : left_frames + last - first]


def compute_emissions(audio: Audio, vad: VadResult, model: CtcModel, language: str) -> Emissions:
    """Compute the letter-level CTC emissions of a whole recording. Frames in skipped silences are blank."""
    num_frames = audio.length // model.frame_samples
    map_chunks = partial(map_on_spare_cores, progress=(0.05, 0.85))
    if isinstance(model, WordPieceCtc):
        tokens, margins = model.greedy_tokens(audio, vad, language, map_chunks)
        return pieces_to_letter_emissions(model, tokens, margins, language, num_frames)

    emissions = Emissions.all_blank(num_frames, model.blank, min(TOP_K, len(model.symbols)))

    def fill_chunk(chunk: tuple[int, int]) -> None:
        first, last = chunk
        log_probabilities = chunk_log_probabilities(audio, model, first, last, _CONTEXT_SECONDS)
        chunk_emissions = Emissions.from_log_probabilities(log_probabilities)
        emissions.columns[first:last] = chunk_emissions.columns
        emissions.costs[first:last] = chunk_emissions.costs

    map_chunks(fill_chunk, _chunks(vad, audio.duration, SAMPLE_RATE / model.frame_samples, num_frames))
    return emissions
