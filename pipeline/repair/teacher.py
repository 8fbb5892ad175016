"""Transcribe parts of a recording with the pseudo-labelling model, in the language that is spoken there."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from owsmith.io.audio import Audio
from owsmith.language.codes import UNDETERMINED, confusable_languages, language_probability, most_probable_language
from owsmith.models.decoding.recogniser import Recogniser
from owsmith.models.scoring.text_lid import text_language_probabilities
from owsmith.pipeline.measure.language_id import is_unknown_to_whisper, track_language
from owsmith.pipeline.measure.models import load_once
from owsmith.schemas.errors import UserError
from owsmith.schemas.recipe import Recipe
from owsmith.schemas.recording import Cue, Span
from owsmith.schemas.transcript import Decoding, Transcript
from owsmith.schemas.units import SAMPLE_RATE, WINDOW_SECONDS, Seconds

_CONTEXT_SECONDS: Seconds = 2.0
_MIN_STATED_LANGUAGE_PROBABILITY = 0.1  # by audio language ID; below it, the teacher identifies the language
# Whisper leaves out fillers unless its prompt has some, and the aligner would hear them as missing words.
_PROMPT_WITH_FILLERS = "Um, well, I was, uh, getting to that."
_decoding_lock = threading.Lock()  # a cluster's worker may run several recordings at once, on one model


class Declined(Exception):
    """Raised with the cause when a recording is not pseudo-labelled."""


@dataclass
class _Excerpt:
    """A part of some audio, which the decoder reads as audio of its own."""

    audio: Audio
    first: int
    length: int

    def samples(self, first: int, last: int) -> np.ndarray:
        return self.audio.samples(self.first + max(first, 0), self.first + min(last, self.length))


def excerpts_around(regions: Sequence[Span], duration: Seconds) -> list[Span]:
    """Return the regions with some context, joined where they share a window, which costs the same however short."""
    excerpts: list[Span] = []
    for region in regions:
        start, end = max(region.start - _CONTEXT_SECONDS, 0.0), min(region.end + _CONTEXT_SECONDS, duration)
        if excerpts and (start <= excerpts[-1].end or end - excerpts[-1].start <= WINDOW_SECONDS):
            start = excerpts.pop().start
        excerpts.append(Span(start, end))
    return excerpts


def _check_language(language: str, recogniser: Recogniser, recipe: Recipe) -> None:
    """Raise `Declined` if pseudo-labels in a language are unwanted, or the teacher cannot write it."""
    if recipe.filter.languages and confusable_languages(language).isdisjoint(recipe.filter.languages):
        raise Declined(f"{language} is not in filter.languages")
    try:
        recogniser.model.vocabulary.language(language)
    except UserError:
        raise Declined(f"the model cannot write {language}") from None


def transcribe_excerpts(
    audio: Audio, excerpts: Sequence[Span], stated_language: str, audio_lid: dict[str, float], recipe: Recipe
) -> tuple[str, list[Cue]]:
    """Return the excerpts' main language, and a cue for each segment in it, since one alignment reads one language.

    Raises:
        Declined: if the language is unknown, unwanted or beyond the teacher, or the teacher writes nothing.
    """
    recogniser = load_once(Recogniser, recipe.relabel.model, recipe.measure.device, recipe.measure.precision)
    is_as_stated = stated_language != UNDETERMINED and (
        is_unknown_to_whisper(stated_language, audio_lid)
        or language_probability(audio_lid, stated_language) >= _MIN_STATED_LANGUAGE_PROBABILITY
    )
    if is_as_stated:
        _check_language(stated_language, recogniser, recipe)
    is_english = (stated_language if is_as_stated else most_probable_language(audio_lid)) == "eng"
    decoding = Decoding(
        language=stated_language if is_as_stated else None,
        prompt=_PROMPT_WITH_FILLERS if is_english else "",
        temperatures=(0.0,),  # sampling would make the rows differ from run to run
        digits=is_english,  # elsewhere numbers are inflected or have no known reading, and the aligner needs words
    )
    sounds = [_Excerpt(audio, round(start * SAMPLE_RATE), int((end - start) * SAMPLE_RATE)) for start, end in excerpts]
    with _decoding_lock:
        transcripts = list(recogniser.transcribe(sounds, decoding))
    segments = [
        segment._replace(start=excerpt.start + segment.start, end=excerpt.start + segment.end)
        for excerpt, transcript in zip(excerpts, transcripts, strict=True)
        for segment in transcript.segments
    ]
    whole = Transcript.from_segments(segments, audio.duration)
    cues = [Cue(each.text, Span(each.start, each.end)) for each in whole.segments if each.language == whole.language]
    if not any(cue.text for cue in cues):
        raise Declined("the model wrote nothing")
    if is_as_stated:
        return stated_language, cues
    text_lid = text_language_probabilities(" ".join(cue.text for cue in cues))
    if track_language(UNDETERMINED, text_lid, audio_lid) not in confusable_languages(whole.language):
        raise Declined("the models do not agree on its language")
    _check_language(whole.language, recogniser, recipe)
    return whole.language, cues
