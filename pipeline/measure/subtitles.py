"""Measure a recording whose only usable captions translate its speech.

Such subtitles have no words to align, so they are timed by their cues and the VAD.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from owsmith.io.audio import Audio
from owsmith.language.codes import confusable_languages, language_probability, most_probable_language
from owsmith.language.words import split_words
from owsmith.models.scoring.text_lid import text_language_probabilities
from owsmith.models.scoring.whisper_scorer import Reading
from owsmith.models.vad.speech_regions import SPEECH_THRESHOLD, VAD_FRAME_SECONDS, VadResult
from owsmith.pipeline.align.aligner import TrackAlignment
from owsmith.pipeline.align.boundaries import LineBoundaries, find_boundaries
from owsmith.pipeline.measure.language_id import language_posterior
from owsmith.pipeline.measure.models import Models
from owsmith.pipeline.measure.text_scores import score_texts
from owsmith.pipeline.measure.tracks import CaptionTrack, uploaded_translations
from owsmith.pipeline.runtime.spare_cores import map_on_spare_cores
from owsmith.pipeline.text.split_lines import CaptionLine
from owsmith.schemas.evidence import Line, LineAlignment, Word
from owsmith.schemas.recording import Cue, Span
from owsmith.schemas.spans import round_span
from owsmith.schemas.units import WINDOW_SECONDS, Seconds

# Deciding that a track is no transcript.
_MIN_AUDIO_LID_PROBABILITY = 0.8
_MIN_AUDIO_LID_PROBABILITY_IF_TAG_AGREES = 0.4
_MIN_TRANSCRIPT_LINE_FRACTION = 0.25

# Timing subtitles by their cues.
_MIN_CUES = 3
_CUE_TOLERANCE_SECONDS: Seconds = 0.3
_MIN_CUE_SPEECH_FRACTION = 0.25  # a cue with less translates text on the screen
_MAX_IN_SYNC_LAG_SECONDS: Seconds = 0.6
_MAX_SEARCHED_LAG_SECONDS: Seconds = 30.0
_MIN_CUE_VAD_CORRELATION = 0.15


def _standardise(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / values.std()


def cues_are_in_sync(cues: Sequence[Cue], vad: VadResult) -> bool:
    """Return whether cues are in sync with the speech: their cross-correlation with the VAD peaks near zero lag."""
    on_screen = np.zeros(len(vad.probabilities))
    trim = _CUE_TOLERANCE_SECONDS / 2  # so that cues which touch still mark a pause
    for cue in cues:
        if cue.span:
            on_screen[vad.frames(Span(cue.span.start + trim, cue.span.end - trim))] = 1
    if not on_screen.std() or not vad.probabilities.std():
        return False
    max_lag = round(_MAX_SEARCHED_LAG_SECONDS / VAD_FRAME_SECONDS)
    in_sync_lag = round(_MAX_IN_SYNC_LAG_SECONDS / VAD_FRAME_SECONDS)
    correlation = np.correlate(np.pad(_standardise(vad.probabilities), max_lag), _standardise(on_screen)) / len(
        on_screen
    )
    best_in_sync = correlation[max_lag - in_sync_lag : max_lag + in_sync_lag + 1].max()
    return bool(best_in_sync >= max(_MIN_CUE_VAD_CORRELATION, correlation.max()))


def _is_no_transcript(track: CaptionTrack, lines: list[Line], audio_lid: dict[str, float]) -> bool:
    """Return whether a track is written in another language than is spoken, and few of its lines match the audio."""
    spoken_language, text_language = most_probable_language(audio_lid), track.text_language
    tag_agrees = track.language_tag == spoken_language
    min_probability = _MIN_AUDIO_LID_PROBABILITY_IF_TAG_AGREES if tag_agrees else _MIN_AUDIO_LID_PROBABILITY
    if language_probability(audio_lid, spoken_language) < min_probability or text_language in confusable_languages(
        spoken_language
    ):
        return False
    matching = [line for line in lines if line.alignment and line.alignment.is_mostly_right]
    return len(matching) < _MIN_TRANSCRIPT_LINE_FRACTION * len(lines)


def find_subtitles(
    aligned_track: CaptionTrack,
    tracks: list[CaptionTrack],
    lines: list[Line],
    audio_lid: dict[str, float],
    vad: VadResult,
    models: Models,
) -> CaptionTrack | None:
    """Return a track to use as a translation, if the one that was aligned as `lines` proves to be no transcript.

    It must be uploaded and in sync. One that Whisper can score as a translation is preferred, and then the longest.
    """
    if not _is_no_transcript(aligned_track, lines, audio_lid):
        return None
    spoken_language = most_probable_language(audio_lid)

    def preference(track: CaptionTrack) -> tuple[bool, int]:
        return models.whisper().supports_language(spoken_language, track.text_language), track.char_count

    translations = uploaded_translations(tracks, spoken_language).values()
    in_sync = [track for track in translations if len(track.cues) >= _MIN_CUES and cues_are_in_sync(track.cues, vad)]
    return max(in_sync, key=preference, default=None)


def _core_spans(lines: Sequence[CaptionLine], vad: VadResult) -> dict[int, Span]:
    """Return, by line index, the speech that surely belongs to the line: that which lies well inside its cue."""
    cores = {}
    previous_end = 0.0
    for index, line in enumerate(lines):
        if not (line.cue and split_words(line.text)):
            continue
        cue_seconds = line.cue.end - line.cue.start
        trim = min(_CUE_TOLERANCE_SECONDS, cue_seconds / 4)
        speech = vad.speech_regions(Span(max(line.cue.start + trim, previous_end), line.cue.end - trim))
        speech_seconds = sum(end - start for start, end in speech)
        if speech and speech_seconds >= _MIN_CUE_SPEECH_FRACTION * (cue_seconds - 2 * trim):
            previous_end = speech[-1].end
            cores[index] = Span(speech[0].start, previous_end)
    return cores


def _uniform_alignment(text: str, core: Span, boundaries: LineBoundaries) -> LineAlignment:
    """Spread a line's words evenly. The times say nothing of the speech, but let deduplication recognise a copy."""
    words = split_words(text)
    word_spans = pairwise(np.linspace(*core, len(words) + 1).round(3).tolist())
    return LineAlignment(
        round_span(boundaries.span),
        tuple(Word(word, *span) for word, span in zip(words, word_spans, strict=True)),
        in_vocabulary=False,
        clean_start=boundaries.clean_start,
        clean_end=boundaries.clean_end,
    )


def align_by_cues(track: CaptionTrack, spoken_language: str, vad: VadResult, duration: Seconds) -> TrackAlignment:
    """Time each subtitle by the speech under its cue. One with too little speech there is left unaligned."""
    cores = _core_spans(track.lines, vad)
    cues = [track.lines[index].cue for index in cores]
    speech_times = np.flatnonzero(vad.probabilities >= SPEECH_THRESHOLD) * VAD_FRAME_SECONDS
    boundaries, uncaptioned = find_boundaries(list(cores.values()), cues, speech_times, vad, duration, lambda _: False)
    alignments = {}
    for (index, core), line_boundaries in zip(cores.items(), boundaries, strict=True):
        alignments[index] = _uniform_alignment(track.lines[index].text, core, line_boundaries)
    lines = [
        Line(line.raw, line.text, line.cue, alignments.get(index), spoken_language)
        for index, line in enumerate(track.lines)
    ]
    return TrackAlignment(lines, list(map(round_span, uncaptioned)))


def score_subtitles(lines: list[Line], text_language: str, audio: Audio, models: Models) -> list[Line]:
    """Add language ID to each subtitle, and Whisper's scores if it is a translation into English."""
    whisper = models.second_whisper() or models.whisper()  # the larger model does both better

    def score_line(line: Line) -> Line:
        if not line.alignment or line.alignment.span.end - line.alignment.span.start > WINDOW_SECONDS:
            return line
        encoded = whisper.encode(audio.clip(line.alignment.span))
        return replace(
            line,
            text_lid=language_posterior(text_language_probabilities(line.text), text_language),
            audio_lid=language_posterior(encoded.languages, line.language),
            whisper_scores=score_texts(whisper, [Reading(encoded, line.text, line.language, text_language)])[0],
        )

    return map_on_spare_cores(score_line, lines)
