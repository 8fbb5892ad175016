"""Measure the teacher's transcript of some regions as if it were a caption track, and correct captions by it."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from owsmith.models.vad.speech_regions import VadResult
from owsmith.pipeline.filter.rules import policy_reason
from owsmith.pipeline.ingest.archives import UnpackedFiles
from owsmith.pipeline.ingest.concatenated_audio import ConcatenatedAudio, decode_recording
from owsmith.pipeline.measure.align_track import TrackMeasurer
from owsmith.pipeline.measure.language_id import detect_audio_language
from owsmith.pipeline.measure.models import Models
from owsmith.pipeline.repair.correct_words import correct_words
from owsmith.pipeline.repair.muted_audio import MutedAudio, mute_outside
from owsmith.pipeline.repair.teacher import Declined, excerpts_around, transcribe_excerpts
from owsmith.pipeline.text.split_lines import CaptionLine, cues_to_lines, split_at_offsets
from owsmith.pipeline.text.written_words import WrittenWord, written_words
from owsmith.schemas.evidence import Evidence, Gap, Line, Track, TrackKind
from owsmith.schemas.recipe import Recipe
from owsmith.schemas.recording import Span
from owsmith.schemas.selection import Measured
from owsmith.schemas.spans import complement, overlap_seconds, round_span
from owsmith.schemas.units import Seconds

_MIN_SPEECH_SECONDS: Seconds = 0.4
_EDGE_TOLERANCE_SECONDS: Seconds = 0.05  # by which a line's letters may reach out of its region


def _written_words(line: Line) -> list[WrittenWord]:
    return written_words(line.text, line.language, line.alignment.words) if line.alignment else []


def _middle(word: WrittenWord) -> Seconds:
    return (word.start + word.end) / 2


def _corrected_captions(
    evidence: Evidence, regions: Sequence[Span], transcript: list[Line], measurer: TrackMeasurer, recipe: Recipe
) -> Iterator[Line]:
    """Yield the caption lines, with those corrected that a recogniser made and that were dropped as wrong."""
    track = evidence.captions
    words = [word for line in transcript for word in _written_words(line)]
    for line in track.lines:
        is_candidate = track.machine_made and not track.subtitle_language and line.language == transcript[0].language
        if is_candidate and line.alignment and not policy_reason(line, None, track, evidence, recipe):
            span = line.alignment.span
            if 2 * overlap_seconds(span, regions) > span.end - span.start:
                first, last = (bisect_left(words, time, key=_middle) for time in span)
                line = correct_words(line, track, words[first:last], measurer)
        yield line


def _cut_at_edges(captions: list[CaptionLine], lines: list[Line], regions: Sequence[Span]) -> Iterator[CaptionLine]:
    """Yield the teacher's lines, each split where its words go into or out of a region."""
    edges = [time for region in regions for time in region]
    for caption, line in zip(captions, lines, strict=True):
        cuts = []
        for before, after in pairwise(_written_words(line)):
            if line.alignment and bisect_left(edges, _middle(before)) != bisect_left(edges, _middle(after)):
                start, end = line.alignment.span
                cuts.append((after.offset, (after.start - start) / (end - start)))
        yield from split_at_offsets(replace(caption, text=line.text), cuts) if cuts else [caption]


def _within_regions(lines: list[Line], regions: Sequence[Span]) -> Iterator[Line]:
    """Yield the lines that lie in a region, with their padding trimmed to it, and the unaligned ones that may."""
    for line in lines:
        if not line.alignment:
            if line.cue and overlap_seconds(line.cue, regions):
                yield line
            continue
        first, last = line.alignment.words[0].start, line.alignment.words[-1].end
        start, end = regions[max(bisect_left(regions, ((first + last) / 2,)) - 1, 0)]
        if start - _EDGE_TOLERANCE_SECONDS <= first and last <= end + _EDGE_TOLERANCE_SECONDS:
            span = Span(max(line.alignment.span.start, start), min(line.alignment.span.end, end))
            if span.start < span.end:
                yield replace(line, alignment=replace(line.alignment, span=round_span(span)))


def _only_in(regions: Sequence[Span], vad: VadResult) -> VadResult:
    """Return the VAD's result with no speech outside the regions."""
    probabilities = np.zeros_like(vad.probabilities)
    for frames in map(vad.frames, regions):
        probabilities[frames] = vad.probabilities[frames]
    return replace(vad, probabilities=probabilities)


def _with_pseudo_labels(
    heard: MutedAudio, regions: Sequence[Span], stated_language: str, recipe: Recipe, models: Models
) -> Evidence:
    audio, vad, excerpts, muted, evidence = heard
    vad_in_regions = _only_in(regions, vad)
    excerpts = [span for span in excerpts if vad_in_regions.speech_seconds(span) >= _MIN_SPEECH_SECONDS]
    if not excerpts:
        raise Declined("the VAD finds no speech to transcribe")
    audio_lid = detect_audio_language(models.encoder_pass(audio, vad_in_regions), models.whisper())
    language, cues = transcribe_excerpts(audio, excerpts, stated_language, audio_lid, recipe)
    hypotheses = cues_to_lines(cues)
    with_gaps = ConcatenatedAudio(audio, gaps=[Gap(span, is_pause=False) for span in muted])
    measurer = TrackMeasurer(
        hypotheses, language, with_gaps, models.encoder_pass(audio, vad), models, is_machine_made=True
    )
    transcript = measurer.align(hypotheses).lines

    captions = list(_corrected_captions(evidence, regions, transcript, measurer, recipe))
    taken = [line.alignment.span for line in captions if line.corrected and line.alignment]
    taken = sorted([*taken, *complement(regions, audio.duration)])
    regions = list(complement(taken, audio.duration))
    evidence = evidence.with_lines(captions)
    _, aligned = measurer.measure(list(_cut_at_edges(hypotheses, transcript, regions)))
    lines = list(_within_regions(aligned.lines, regions)) if regions else []
    if not lines:
        if any(line.corrected for line in captions):
            return evidence
        raise Declined("the model wrote nothing where captions are wrong or missing")
    # A window may not cross speech that has no line here, though a line of the context may have covered it.
    labelled = [line.alignment.span for line in lines if line.alignment]
    spans = [line.alignment.span for line in aligned.lines if line.alignment]
    left_out = [span for span in spans if not overlap_seconds(span, labelled)]
    uncovered = sorted([*aligned.uncaptioned, *taken, *left_out])
    return evidence.with_track(replace(Track.added(TrackKind.PSEUDO_LABELS, lines, uncovered), language=language))


def add_pseudo_labels(
    measured: Measured, regions: Sequence[Span] | None, recipe: Recipe, files: UnpackedFiles
) -> Evidence:
    """Return the recording's evidence with a track of the teacher's lines for the regions, or with why it has none."""
    recording = measured.recording
    models = Models(recipe.measure, {recording.stated_language: recording.adapted_heads})
    with decode_recording(recording, files) as decoded:
        excerpts = regions and excerpts_around(regions, decoded.audio.duration)
        heard = mute_outside(decoded, excerpts, measured, models)
        stated_language = heard.evidence.captions.language if regions else recording.language
        try:
            return _with_pseudo_labels(heard, regions or heard.regions, stated_language, recipe, models)
        except Declined as cause:
            return replace(heard.evidence, not_pseudo_labelled=str(cause))
