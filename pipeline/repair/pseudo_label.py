"""Transcribe regions of a recording, and measure the hypotheses as if they were a caption track."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from owsmith.io.audio import Audio
from owsmith.language.codes import UNDETERMINED, most_probable_language
from owsmith.models.decoding.recogniser import Recogniser
from owsmith.models.networks.whisper import Whisper
from owsmith.models.scoring.universal_aligner import UniversalCtc
from owsmith.pipeline.ingest.archives import UnpackedFiles
from owsmith.pipeline.ingest.concatenated_audio import ConcatenatedAudio, decode_recording
from owsmith.pipeline.measure.align_track import align_track
from owsmith.pipeline.measure.language_id import detect_audio_language
from owsmith.pipeline.measure.models import Models, load_once
from owsmith.pipeline.repair.muted_audio import mute_outside
from owsmith.pipeline.text.split_lines import cues_to_lines
from owsmith.schemas.evidence import Evidence, Gap, Line, Track, TrackKind
from owsmith.schemas.recipe import Recipe
from owsmith.schemas.recording import Cue, Span
from owsmith.schemas.selection import Measured
from owsmith.schemas.spans import overlap_seconds
from owsmith.schemas.transcript import Decoding
from owsmith.schemas.units import SAMPLE_RATE, Seconds

# Sampling would make the rows differ from run to run, and a window that went wrong fails the check anyway.
_DECODING = Decoding(temperatures=(0.0,))
_MIN_SPEECH_SECONDS: Seconds = 0.4
_MAX_MUTED_SECONDS: Seconds = 0.01
_decoding_lock = threading.Lock()  # a cluster's worker may run several recordings at once, on one model


@dataclass
class _Excerpt:
    """A region of some audio, which the decoder reads as audio of its own."""

    audio: Audio
    first: int
    length: int

    def samples(self, first: int, last: int) -> np.ndarray:
        return self.audio.samples(self.first + max(first, 0), self.first + min(last, self.length))


def _transcribe(recogniser: Recogniser, audio: Audio, regions: Sequence[Span], language: str) -> list[Cue]:
    """Return a cue for each decoded segment. Those in another language are left out, since one alignment reads one."""
    excerpts = [_Excerpt(audio, round(start * SAMPLE_RATE), int((end - start) * SAMPLE_RATE)) for start, end in regions]
    with _decoding_lock:
        transcripts = list(recogniser.transcribe(excerpts, _DECODING))
    cues = []
    for region, transcript in zip(regions, transcripts, strict=True):
        for segment in transcript.segments:
            if segment.language == language:
                cues.append(Cue(segment.text, Span(region.start + segment.start, region.start + segment.end)))
    return cues


def _without_unfounded_scores(line: Line, muted: list[Span], is_whisper_independent: bool) -> Line:
    """Return a line without the measurements that would wrongly confirm it."""
    if (
        line.alignment and overlap_seconds(line.alignment.span, muted) >= _MAX_MUTED_SECONDS
    ):  # it holds speech nobody heard
        line = replace(line, alignment=None)
    return line if is_whisper_independent else replace(line, whisper_scores=None)


def add_pseudo_labels(
    measured: Measured, regions: Sequence[Span] | None, recipe: Recipe, files: UnpackedFiles
) -> Evidence:
    """Return the recording's evidence with a track of the relabelling model's lines for the regions."""
    settings = recipe.measure
    recogniser = load_once(Recogniser, recipe.relabel.model, settings.device, settings.precision)
    # The line scorer is a Whisper, and would approve of another Whisper's mistakes.
    is_whisper_independent = not isinstance(recogniser.model.network, Whisper)
    models = Models(settings if is_whisper_independent else settings.model_copy(update={"second_witness": ""}))
    with decode_recording(measured.recording, files) as decoded:
        audio, vad, audible, muted, evidence = mute_outside(decoded, regions, measured, models)
        language = (
            most_probable_language(detect_audio_language(audio, vad, models.whisper()))
            if regions
            else evidence.captions.language
        )
        # So is the universal aligner's encoder.
        can_be_checked = language != UNDETERMINED and (
            is_whisper_independent or not isinstance(models.aligner(language), UniversalCtc)
        )
        speech = [span for span in audible if can_be_checked and vad.speech_seconds(span) >= _MIN_SPEECH_SECONDS]
        hypotheses = cues_to_lines(_transcribe(recogniser, audio, speech, language))
        if not hypotheses:
            return evidence
        with_gaps = ConcatenatedAudio(audio, gaps=[Gap(span, is_pause=False) for span in muted])
        _, aligned = align_track(hypotheses, language, with_gaps, vad, models)
    lines = [_without_unfounded_scores(line, muted, is_whisper_independent) for line in aligned.lines]
    return evidence.with_track(Track.added(TrackKind.PSEUDO_LABELS, lines, sorted([*aligned.uncaptioned, *muted])))
