"""Run the CTC model over a recording, in short chunks that end in pauses and leave out long silences."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from torch import Tensor

from owsmith.io.audio import Audio
from owsmith.models.scoring.ctc_aligner import CtcModel, LetterCtc
from owsmith.models.scoring.word_piece_aligner import WordPieceCtc
from owsmith.models.vad.speech_regions import SILENCE_THRESHOLD, VAD_FRAME_SECONDS, VadResult, true_runs
from owsmith.pipeline.align.alphabet import Alphabet
from owsmith.pipeline.align.emissions import TOP_K, Emissions, GreedyHypothesis, letter_uncertainty
from owsmith.pipeline.align.word_pieces import pieces_to_letter_emissions
from owsmith.pipeline.runtime.spare_cores import map_on_spare_cores
from owsmith.schemas.recording import Span
from owsmith.schemas.spans import complement
from owsmith.schemas.units import SAMPLE_RATE, Seconds

# With longer chunks, attention costs more per second of audio and accuracy does not improve.
_MAX_CHUNK_SECONDS = 12.0
_CONTEXT_SECONDS = 0.2
_MIN_SKIPPED_SILENCE_SECONDS: Seconds = 3.0  # a silence at least this long is skipped
_SILENCE_MARGIN_SECONDS = 1.0  # the model still runs on this much at each end of a skipped silence
PROGRESS = (0.05, 0.85)  # the part of a recording's progress that the CTC model stands for

# Deciding that a recording is too unclear for a named aligner.
_MAX_MEAN_UNCERTAINTY = 0.12
_MIN_SAMPLED_CHUNKS = 3
_MAX_SAMPLE_STRIDE = 8


def _skipped_silences(vad: VadResult) -> Iterator[Span]:
    for start, end in (true_runs(vad.probabilities < SILENCE_THRESHOLD) * VAD_FRAME_SECONDS).tolist():
        if end - start >= _MIN_SKIPPED_SILENCE_SECONDS:
            yield Span(start + _SILENCE_MARGIN_SECONDS, end - _SILENCE_MARGIN_SECONDS)


def chunks_of(audio: Audio, vad: VadResult, hop: int, only: Sequence[Span] | None = None) -> list[slice]:
    """Return the ranges of CTC frames, of `hop` samples each, to run the model on. None is empty.

    They cover the spans in `only`, or else the whole recording, less its long silences.
    """
    frame_rate, num_frames = SAMPLE_RATE / hop, audio.length // hop
    chunks = []
    left_out = [*_skipped_silences(vad), *(() if only is None else complement(only, audio.duration))]
    for span in complement(left_out, audio.duration):
        for start, end in vad.split_at_pauses(span, _MAX_CHUNK_SECONDS):
            first, last = round(start * frame_rate), min(round(end * frame_rate), num_frames)
            if first < last:
                chunks.append(slice(first, last))
    return chunks


def run_on_frames[Rows: (np.ndarray, Tensor)](
    network: Callable[[np.ndarray], Rows], audio: Audio, hop: int, frames: slice, context: Seconds = _CONTEXT_SECONDS
) -> Rows:
    """Return a network's output for some frames of `hop` samples each, given `context` seconds on each side."""
    context_frames = round(context * SAMPLE_RATE / hop)
    left_frames = min(frames.start, context_frames)
    output = network(audio.samples((frames.start - left_frames) * hop, (frames.stop + context_frames) * hop))
    return output[left_frames : left_frames + frames.stop - frames.start]


def blank_emissions(audio: Audio, model: LetterCtc) -> Emissions:
    """Return emissions for a whole recording in which every frame is blank."""
    return Emissions.all_blank(audio.length // model.frame_samples, model.blank, min(TOP_K, len(model.symbols)))


def _fill_emissions(
    emissions: Emissions, audio: Audio, model: LetterCtc, chunks: list[slice], progress: tuple[float, float] = PROGRESS
) -> None:
    def fill(frames: slice) -> None:
        log_probabilities = run_on_frames(model.log_probabilities, audio, model.frame_samples, frames)
        emissions.set_frames(frames, Emissions.from_log_probabilities(log_probabilities))

    map_on_spare_cores(fill, chunks, progress, model.batch_size)


def compute_emissions(audio: Audio, vad: VadResult, model: CtcModel, language: str) -> Emissions:
    """Compute the letter-level CTC emissions of a whole recording. Frames in skipped silences are blank."""
    if isinstance(model, WordPieceCtc):
        tokens, margins = model.greedy_tokens(audio, vad, language, partial(map_on_spare_cores, progress=PROGRESS))
        return pieces_to_letter_emissions(model, tokens, margins, language, audio.length // model.frame_samples)
    emissions = blank_emissions(audio, model)
    _fill_emissions(emissions, audio, model, chunks_of(audio, vad, model.frame_samples))
    return emissions


def _is_unclear(emissions: Emissions, model: CtcModel) -> bool:
    greedy = GreedyHypothesis.from_emissions(emissions, model.blank, Alphabet(model.symbols).letter_of_column)
    uncertainty = letter_uncertainty(emissions, greedy)
    return bool(uncertainty.sum() > _MAX_MEAN_UNCERTAINTY * len(uncertainty))


def emissions_if_clear(
    audio: Audio, vad: VadResult, model: CtcModel, language: str, only: Sequence[Span] | None = None
) -> Emissions | None:
    """Return what `compute_emissions` would, or None if the recording's speech is too unclear for the model.

    A sample of the chunks decides, so that little is spent on a model that is then not used. Given `only`, a
    model that writes letters runs on just those spans.
    """
    if isinstance(model, WordPieceCtc):
        emissions = compute_emissions(audio, vad, model, language)
        return None if _is_unclear(emissions, model) else emissions
    emissions, chunks = blank_emissions(audio, model), chunks_of(audio, vad, model.frame_samples, only)
    sampled = slice(None, None, min(max(len(chunks) // _MIN_SAMPLED_CHUNKS, 1), _MAX_SAMPLE_STRIDE))
    start, end = PROGRESS if only is None else (1.0, 1.0)
    middle = start + (end - start) / sampled.step
    _fill_emissions(emissions, audio, model, chunks[sampled], (start, middle))
    if _is_unclear(emissions, model):
        return None
    del chunks[sampled]
    _fill_emissions(emissions, audio, model, chunks, (middle, end))
    return emissions
