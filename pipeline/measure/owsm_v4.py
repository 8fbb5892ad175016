"""Measure as OWSM v4's scripts do: CTC segmentation of the whole text, then language ID of each 30 s window."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from owsmith.io.audio import Audio
from owsmith.language.codes import UNDETERMINED
from owsmith.language.words import join_texts
from owsmith.models.scoring.ctc_aligner import CtcModel, LetterCtc
from owsmith.models.scoring.text_lid import text_language_probabilities
from owsmith.models.scoring.word_piece_aligner import WordPieceCtc
from owsmith.pipeline.align.acoustic_model import run_on_frames
from owsmith.pipeline.align.aligner import TrackAlignment, alphabet_of
from owsmith.pipeline.measure.language_id import language_posterior
from owsmith.pipeline.measure.models import Models
from owsmith.pipeline.measure.tracks import CaptionTrack
from owsmith.pipeline.pack.windows import fill_windows
from owsmith.pipeline.runtime.spare_cores import map_on_spare_cores
from owsmith.schemas.errors import BadRecording
from owsmith.schemas.evidence import Line, LineAlignment
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recording import Span
from owsmith.schemas.units import SAMPLE_RATE, WINDOW_SECONDS, Seconds

_CONTEXT_SECONDS: Seconds = 2.0  # on each side of a chunk
_SCORE_WINDOW_SECONDS: Seconds = 2.4  # a line's score is its worst mean over this long: OWSM v4's 30 frames of 80 ms
_MIN_CTC_SCORE = -100.0

_map_with_progress = partial(map_on_spare_cores, progress=(0.05, 0.9))


class _SegmentationInput(NamedTuple):
    """A recording's text and emissions, as CTC segmentation takes them."""

    line_tokens: list[list[int]]  # each line, as columns of `log_probabilities`
    log_probabilities: np.ndarray  # a row for each frame
    blank: int
    frame_samples: int


def _character_input(texts: list[str], audio: Audio, model: LetterCtc, language: str) -> _SegmentationInput:
    """Tokenize the lines, and compute the emissions, for a CTC model that writes characters."""
    alphabet = alphabet_of(model)
    columns = {symbol: column for column, symbol in enumerate(model.symbols) if symbol}
    line_tokens = []
    for text in texts:
        spellings = alphabet.spell_words(text, language)
        letters = "".join(spelling + " " for spelling in spellings if spelling)
        line_tokens.append([columns[letter] for letter in letters if letter in columns])
    hop_frames = round((WINDOW_SECONDS - 2 * _CONTEXT_SECONDS) * SAMPLE_RATE / model.frame_samples)
    chunks = _map_with_progress(
        lambda first: run_on_frames(
            model.log_probabilities, audio, model.frame_samples, slice(first, first + hop_frames), _CONTEXT_SECONDS
        ),
        range(0, audio.length // model.frame_samples + 1, hop_frames),
    )
    return _SegmentationInput(line_tokens, np.concatenate(chunks), model.blank, model.frame_samples)


def _word_piece_input(texts: list[str], audio: Audio, model: WordPieceCtc, language: str) -> _SegmentationInput:
    """Tokenize the lines for a CTC model that writes word pieces, and compute the emissions of those tokens alone."""
    vocabulary = model.vocabulary
    encoded_lines = [[token for token in vocabulary.encode(text) if token != vocabulary.unknown] for text in texts]
    used_tokens = [vocabulary.blank, *sorted({token for line in encoded_lines for token in line})]
    columns = {token: column for column, token in enumerate(used_tokens)}
    line_tokens = [[columns[token] for token in line] for line in encoded_lines]
    log_probabilities = model.token_log_probabilities(audio, language, used_tokens, _map_with_progress)
    return _SegmentationInput(line_tokens, log_probabilities, blank=0, frame_samples=model.piece_frame_samples)


def _run_ctc_segmentation(inputs: _SegmentationInput) -> dict[int, tuple[Seconds, Seconds, float]]:
    """Return the start, end and score of each line that has tokens, by its index."""
    import ctc_segmentation  # an optional extra

    tokens_by_line = {index: np.array(tokens) for index, tokens in enumerate(inputs.line_tokens) if tokens}
    if not tokens_by_line:
        return {}
    frame_seconds = inputs.frame_samples / SAMPLE_RATE
    config = ctc_segmentation.CtcSegmentationParameters(
        char_list=[""] * inputs.log_probabilities.shape[1], blank=inputs.blank, index_duration=frame_seconds
    )
    config.score_min_mean_over_L = round(_SCORE_WINDOW_SECONDS / frame_seconds)
    ground_truth, line_starts = ctc_segmentation.prepare_token_list(config, list(tokens_by_line.values()))
    try:
        timings, frame_scores, _ = ctc_segmentation.ctc_segmentation(config, inputs.log_probabilities, ground_truth)
    except (AssertionError, IndexError) as error:
        raise BadRecording(Reason.TOO_MUCH_TEXT, "CTC segmentation could not fit the text to the audio") from error
    indices = list(tokens_by_line)
    segments = ctc_segmentation.determine_utterance_segments(config, line_starts, frame_scores, timings, indices)
    return dict(zip(indices, segments, strict=True))


def _align_lines(texts: list[str], audio: Audio, model: CtcModel, language: str) -> dict[int, LineAlignment]:
    """Return the alignment of each line that gets one, by its index. The spans do not overlap."""
    if isinstance(model, WordPieceCtc):
        inputs = _word_piece_input(texts, audio, model, language)
    else:
        inputs = _character_input(texts, audio, model, language)
    alignments = {}
    previous_end = 0.0
    for index, (start, end, score) in _run_ctc_segmentation(inputs).items():
        span = Span(round(max(float(start), previous_end), 3), round(min(float(end), audio.duration), 3))
        if span.start < span.end:
            alignments[index] = LineAlignment(span, ctc_score=round(max(float(score), _MIN_CTC_SCORE), 4))
            previous_end = span.end
    return alignments


def measure_as_owsm_v4(
    track: CaptionTrack, detected_language: str, audio: Audio, models: Models
) -> tuple[str, TrackAlignment]:
    """Return the track's language, and its aligned lines, each with the language ID of its window.

    OWSM v4 corrects no tag, so `detected_language` is used only for a track without one. It also looks for no
    uncaptioned speech.
    """
    language = detected_language if track.language_tag == UNDETERMINED else track.language_tag
    alignments = _align_lines([line.text for line in track.lines], audio, models.aligner(language), language)
    lines = [
        Line(line.raw, line.text, line.cue, alignments.get(index), language) for index, line in enumerate(track.lines)
    ]
    spans = {index: alignment.span for index, alignment in alignments.items()}
    for window in fill_windows(spans):
        clip = audio.clip(Span(spans[window[0]].start, spans[window[-1]].end))
        audio_posterior = language_posterior(models.whisper().encode(clip, padding=WINDOW_SECONDS).languages, language)
        text_posterior = language_posterior(
            text_language_probabilities(join_texts(lines[index].text for index in window)), language
        )
        for index in window:
            lines[index] = replace(lines[index], text_lid=text_posterior, audio_lid=audio_posterior)
    return language, TrackAlignment(lines, [])
