"""Adapt the universal aligner to a language: train a head for each fold on the confident lines of the other folds."""

import logging
import tempfile
from collections.abc import Iterator
from functools import partial
from statistics import median

from owsmith.models.checkpoints.ctc_head import serialise_heads
from owsmith.models.networks.ctc_head import CtcHead
from owsmith.models.scoring.head_training import Example, HeadSchedule, train_head
from owsmith.models.scoring.universal_aligner import UniversalCtc
from owsmith.models.vad.speech_regions import VadResult
from owsmith.pipeline.align.aligner import Aligner, align_track_lines, frame_range
from owsmith.pipeline.align.encoder_pass import EncoderPass
from owsmith.pipeline.align.folds import FOLDS, fold_of
from owsmith.pipeline.align.spoken_line import training_letters
from owsmith.pipeline.evidence import ERRORS_FROM_ODD_INPUT
from owsmith.pipeline.ingest.archives import UnpackedFiles, unpack_audio
from owsmith.pipeline.ingest.concatenated_audio import decode_recording
from owsmith.pipeline.measure.language_id import detect_audio_language
from owsmith.pipeline.measure.models import Models
from owsmith.pipeline.measure.tracks import choose_track, manifest_tracks, read_tracks, text_fits
from owsmith.pipeline.runtime.spare_cores import map_on_spare_cores
from owsmith.schemas.errors import BadRecording
from owsmith.schemas.evidence import PathCost
from owsmith.schemas.recipe import MeasureSettings
from owsmith.schemas.recording import Recording
from owsmith.schemas.thresholds import MAX_COST_PER_LETTER
from owsmith.schemas.units import SAMPLE_RATE, WINDOW_SECONDS, Seconds

_log = logging.getLogger(__name__)
_SCHEDULE = HeadSchedule(epochs=6, batch_size=8, peak_learning_rate=1e-3)
_MAX_EXCESS_COST = 20.0  # of a line's worst 0.4 s, over the sample's median
_MIN_CONFIDENT_SECONDS: Seconds = 30.0

_Candidate = tuple[Example, int, PathCost]  # an aligned line, with its fold and its cost


def _candidates(
    recording: Recording, seconds: Seconds, files: UnpackedFiles, language: str, models: Models, aligner: UniversalCtc
) -> Iterator[_Candidate]:
    """Align the first seconds of a recording, and yield the lines that could be trained on."""
    with decode_recording(recording, files) as decoded:
        audio, cues = decoded.audio, decoded.cues()
        if recording.parts and not cues:
            return
        tracks = list(manifest_tracks(recording, cues, decoded)) if recording.parts else read_tracks(recording)
        tracks = [track for track in tracks if text_fits(track, audio.duration)]
        audio.length = min(audio.length, round(seconds * SAMPLE_RATE))
        vad = VadResult.from_audio(audio, models.vad_model())
        encoder_pass = EncoderPass(audio, vad, aligner.encoder)
        audio_lid = detect_audio_language(encoder_pass, models.whisper())
        if not (tracks := [track for track in tracks if track.transcript_language(audio_lid) == language]):
            return
        track = choose_track(tracks, audio_lid, language)
        emissions = encoder_pass.emissions(aligner)
    captions = [line for line in track.lines if not line.cue or line.cue.start < seconds]
    aligned = align_track_lines(captions, language, Aligner(emissions, vad, aligner))
    for caption, line in zip(captions, aligned.lines, strict=True):
        alignment = line.alignment
        if alignment and alignment.path_cost and (letters := training_letters(line.text, language)):
            start, end = alignment.span
            if end - start <= WINDOW_SECONDS:
                states = encoder_pass.states(slice(*frame_range(alignment.span, aligner)))
                yield Example(states, letters, language), fold_of(caption.text), alignment.path_cost


def _confident_lines(
    language: str, excerpts: list[tuple[Recording, Seconds]], models: Models, aligner: UniversalCtc
) -> list[tuple[Example, int]]:
    """Return the sample's lines that the aligner finds to be right, each with its fold."""
    by_recording: dict[str, list[_Candidate]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for (recording, seconds), files in unpack_audio(excerpts, scratch, lambda excerpt: excerpt[0]):
            try:
                by_recording[recording.id] = list(_candidates(recording, seconds, files, language, models, aligner))
            except (BadRecording, FileNotFoundError, PermissionError, *ERRORS_FROM_ODD_INPUT):
                _log.info("Adapting without %s, whose fault measuring will report", recording.name, exc_info=True)
    candidates = [line for _, lines in sorted(by_recording.items()) for line in lines]
    plausible = [line for line in candidates if line[2].per_letter <= MAX_COST_PER_LETTER]
    max_worst = median([cost.worst for *_, cost in plausible] or [0]) + _MAX_EXCESS_COST
    return [(example, fold) for example, fold, cost in plausible if cost.worst <= max_worst]


def _train_without_fold(fold: int, lines: list[tuple[Example, int]], aligner: UniversalCtc) -> CtcHead:
    return train_head(aligner.copy_head(), [example for example, own in lines if own != fold], _SCHEDULE)


def adapt_heads(language: str, excerpts: list[tuple[Recording, Seconds]], settings: MeasureSettings) -> bytes | None:
    """Return the weights of a language's heads, one for each fold, trained on the first seconds of some recordings.

    Return None if another aligner takes the language, or if a fold would have too little to learn from.
    """
    models = Models(settings)
    aligner = models.aligner(language)
    if not isinstance(aligner, UniversalCtc):
        return None
    lines = _confident_lines(language, excerpts, models, aligner)
    seconds = sum(len(example.states) for example, _ in lines) * aligner.frame_samples / SAMPLE_RATE
    _log.info("The sample of %s has %d confident lines, of %.0f s", language, len(lines), seconds)
    if seconds < _MIN_CONFIDENT_SECONDS or len({fold for _, fold in lines}) < FOLDS:
        return None
    return serialise_heads(map_on_spare_cores(partial(_train_without_fold, lines=lines, aligner=aligner), range(FOLDS)))
