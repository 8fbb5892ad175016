"""Align lines of text to one recording with the universal aligner, and return their times as a transcript."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from owsmith.io.config import load_recipe
from owsmith.language.words import split_words
from owsmith.pipeline.align.aligner import Aligner, align_track_lines
from owsmith.pipeline.align.encoder_pass import EncoderPass
from owsmith.pipeline.measure.models import Models
from owsmith.pipeline.text.split_lines import CaptionLine
from owsmith.pipeline.text.written_words import timed_words
from owsmith.schemas.transcript import Segment, Transcript


@cache
def alignment_models(device: str, precision: str) -> Models:
    """Return the default recipe's models, for word times."""
    return Models(load_recipe().changed(measure={"device": device, "precision": precision}).measure)


def time_lines(captions: Sequence[CaptionLine], language: str, encoder_pass: EncoderPass, models: Models) -> Transcript:
    """Return a segment for each line that is found in the audio, with the times of its words."""
    model = models.universal_aligner(language)
    aligner = Aligner(encoder_pass.emissions(model), encoder_pass.vad, model)
    segments, words, unaligned = [], [], []
    for line in align_track_lines(list(captions), language, aligner).lines:
        if line.alignment:
            segments.append(Segment(*line.alignment.span, line.text, language))
            words += timed_words(line)
        elif split_words(line.text):
            unaligned.append(line.text)
    transcript = Transcript.from_segments(segments, encoder_pass.audio.duration)
    return replace(transcript, language=language, words=tuple(words), unaligned=tuple(unaligned))
