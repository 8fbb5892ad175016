"""Run the CTC model over a recording, in short chunks that end in pauses and leave out long silences."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from owsmith.io.audio import Audio
from owsmith.models.networks.ctc_head import CtcHead
from owsmith.models.scoring.ctc_aligner import CtcModel, LetterCtc
from owsmith.models.scoring.universal_aligner import UniversalCtc
from owsmith.models.scoring.word_piece_aligner import WordPieceCtc
from owsmith.models.vad.speech_regions import SILENCE_THRESHOLD, VAD_FRAME_SECONDS, VadResult, true_runs
from owsmith.pipeline.align.alphabet import Alphabet
from owsmith.pipeline.align.emissions import TOP_K, Emissions, GreedyHypothesis, letter_uncertainty
from owsmith.pipeline.align.word_pieces import pieces_to_letter_emissions
from owsmith.pipeline.runtime.spare_cores import map_on_spare_cores
from owsmith.schemas.recording import Span
from owsmith.schemas.units import SAMPLE_RATE, Seconds

# With longer chunks, attention costs more per second of audio and accuracy does not improve.
_MAX_CHUNK_SECONDS = 12.0
_CONTEXT_SECONDS = 0.2
_MIN_SKIPPED_SILENCE_SECONDS: Seconds = 3.0  # a silence at least this long is skipped
_SILENCE_MARGIN_SECONDS = 1.0  # the model still runs on this much at each end of a skipped silence
_PROGRESS = (0.05, 0.85)  # the part of a recording's progress that the CTC model stands for

# Deciding that a recording is too unclear for a named aligner.
_MAX_MEAN_UNCERTAINTY = 0.12
_MIN_SAMPLED_CHUNKS = 3
_MAX_SAMPLE_STRIDE = 8


def _spans_between_silences(vad: VadResult, duration: Seconds) -> Iterator[Span]:
    """Yield the parts of a recording that remain when its long silences are left out."""
    start = 0.0
    for silence_start, silence_end in true_runs(vad.probabilities < SILENCE_THRESHOLD) * VAD_FRAME_SECONDS:
        if silence_end - silence_start >= _MIN_SKIPPED_SILENCE_SECONDS:
            yield Span(start, silence_start + _SILENCE_MARGIN_SECONDS)
            start = silence_end - _SILENCE_MARGIN_SECONDS
    yield Span(start, duration)


def _chunks(audio: Audio, vad: VadResult, hop: int) -> list[slice]:
    """Return the ranges of CTC frames, of `hop` samples each, to run the model on. None is empty."""
    frame_rate, num_frames = SAMPLE_RATE / hop, audio.length // hop
    chunks = []
    for span in _spans_between_silences(vad, audio.duration):
        for start, end in vad.split_at_pauses(span, _MAX_CHUNK_SECONDS):
            first, last = round(start * frame_rate), min(round(end * frame_rate), num_frames)
            if first < last:
                chunks.append(slice(first, last))
    return chunks


def run_on_frames[Rows: (np.ndarray, Tensor)](
    network: Callable[[np.ndarray], Rows], audio: Audio, hop: int, frames: slice, context: Seconds
) -> Rows:
    """Return a network's output for some frames of `hop` samples each, given `context` seconds on each side."""
    context_frames = round(context * SAMPLE_RATE / hop)
    left_frames = min(frames.start, context_frames)
    output = network(audio.samples((frames.start - left_frames) * hop, (frames.stop + context_frames) * hop))
    return output[left_frames : left_frames + frames.stop - frames.start]


def _blank_emissions(audio: Audio, model: LetterCtc) -> Emissions:
    return Emissions.all_blank(audio.length // model.frame_samples, model.blank, min(TOP_K, len(model.symbols)))


def _run_on_chunks[Rows: (np.ndarray, Tensor)](
    network: Callable[[np.ndarray], Rows],
    store: Callable[[slice, Rows], None],
    audio: Audio,
    hop: int,
    chunks: list[slice],
    progress: tuple[float, float] = _PROGRESS,
) -> None:
    """Run a network on some chunks of a recording, and call `store` with each chunk's frames and its output."""
    map_on_spare_cores(
        lambda frames: store(frames, run_on_frames(network, audio, hop, frames, _CONTEXT_SECONDS)), chunks, progress
    )


def _fill_emissions(
    emissions: Emissions, audio: Audio, model: LetterCtc, chunks: list[slice], progress: tuple[float, float] = _PROGRESS
) -> None:
    def store(frames: slice, log_probabilities: np.ndarray) -> None:
        emissions.set_frames(frames, Emissions.from_log_probabilities(log_probabilities))

    _run_on_chunks(model.log_probabilities, store, audio, model.frame_samples, chunks, progress)


def compute_emissions(audio: Audio, vad: VadResult, model: CtcModel, language: str) -> Emissions:
    """Compute the letter-level CTC emissions of a whole recording. Frames in skipped silences are blank."""
    if isinstance(model, WordPieceCtc):
        tokens, margins = model.greedy_tokens(audio, vad, language, partial(map_on_spare_cores, progress=_PROGRESS))
        return pieces_to_letter_emissions(model, tokens, margins, language, audio.length // model.frame_samples)
    emissions = _blank_emissions(audio, model)
    _fill_emissions(emissions, audio, model, _chunks(audio, vad, model.frame_samples))
    return emissions


def _is_unclear(emissions: Emissions, model: CtcModel) -> bool:
    greedy = GreedyHypothesis.from_emissions(emissions, model.blank, Alphabet(model.symbols).letter_of_column)
    uncertainty = letter_uncertainty(emissions, greedy)
    return bool(uncertainty.sum() > _MAX_MEAN_UNCERTAINTY * len(uncertainty))


def emissions_if_clear(audio: Audio, vad: VadResult, model: CtcModel, language: str) -> Emissions | None:
    """Return what `compute_emissions` would, or None if the recording's speech is too unclear for the model.

    A sample of the chunks decides, so that little is spent on a model that is then not used.
    """
    if isinstance(model, WordPieceCtc):
        emissions = compute_emissions(audio, vad, model, language)
        return None if _is_unclear(emissions, model) else emissions
    emissions, chunks = _blank_emissions(audio, model), _chunks(audio, vad, model.frame_samples)
    sampled = slice(None, None, min(max(len(chunks) // _MIN_SAMPLED_CHUNKS, 1), _MAX_SAMPLE_STRIDE))
    start, end = _PROGRESS
    middle = start + (end - start) / sampled.step
    _fill_emissions(emissions, audio, model, chunks[sampled], (start, middle))
    if _is_unclear(emissions, model):
        return None
    del chunks[sampled]
    _fill_emissions(emissions, audio, model, chunks, (middle, end))
    return emissions


def emissions_by_head(
    audio: Audio, vad: VadResult, model: UniversalCtc, heads: Sequence[CtcHead | None]
) -> list[Emissions]:
    """Compute the emissions of each of several heads from one pass of the encoder. None is the model's own head."""
    by_head = [_blank_emissions(audio, model) for _ in heads]

    def store(frames: slice, states: Tensor) -> None:
        for emissions, head in zip(by_head, heads, strict=True):
            emissions.set_frames(frames, Emissions.from_log_probabilities(model.read_states(states, head)))

    _run_on_chunks(model.encoder.states, store, audio, model.frame_samples, _chunks(audio, vad, model.frame_samples))
    return by_head


def states_and_emissions(audio: Audio, vad: VadResult, model: UniversalCtc) -> tuple[Tensor, Emissions]:
    """Return the encoder's states, which take 6 MB a minute on the CPU, and the universal aligner's emissions."""
    emissions = _blank_emissions(audio, model)
    all_states = torch.zeros(len(emissions.columns), model.encoder.features, dtype=torch.float16)

    def store(frames: slice, states: Tensor) -> None:
        all_states[frames] = states
        emissions.set_frames(frames, Emissions.from_log_probabilities(model.read_states(states)))

    _run_on_chunks(model.encoder.states, store, audio, model.frame_samples, _chunks(audio, vad, model.frame_samples))
    return all_states, emissions
