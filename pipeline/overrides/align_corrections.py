"""Align the text that a person typed to the audio around the lines that it replaces."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, groupby, repeat

from owsmith.pipeline.align.aligner import TrackAlignment
from owsmith.pipeline.ingest.archives import UnpackedFiles
from owsmith.pipeline.ingest.concatenated_audio import ConcatenatedAudio, decode_recording
from owsmith.pipeline.measure.align_track import TrackMeasurer
from owsmith.pipeline.measure.models import Models
from owsmith.pipeline.overrides.apply import DecidedLine
from owsmith.pipeline.repair.muted_audio import mute_outside
from owsmith.pipeline.text.split_lines import CaptionLine
from owsmith.schemas.evidence import Evidence, Gap, Line, LineAlignment, TrackKind
from owsmith.schemas.recipe import Recipe
from owsmith.schemas.recording import Span
from owsmith.schemas.selection import Measured
from owsmith.schemas.spans import overlap_seconds, round_span


def _caption(replaced: list[DecidedLine]) -> CaptionLine:
    text = " ".join(replaced[0].override.corrected_text.split())
    return CaptionLine(text, text, text, Span(replaced[0].place.start, replaced[-1].place.end))


def _with_true_edges(new: LineAlignment, first: Line, last: Line) -> LineAlignment:
    """Return an alignment without the clean edges that it owes only to the muting of its neighbours."""
    return replace(
        new,
        clean_start=new.clean_start and (not first.alignment or first.alignment.clean_start),
        clean_end=new.clean_end and (not last.alignment or last.alignment.clean_end),
    )


def _with_corrected_lines(evidence: Evidence, groups: list[list[DecidedLine]], aligned: Sequence[Line]) -> Evidence:
    """Give each group's new text to its first line, and empty the others, so that no line's index changes."""
    lines = list(evidence.lines)
    for group, new in zip(groups, aligned, strict=True):
        for index, old, _, _ in group:
            scoreless = replace(old, whisper_scores=None, decoy=None, corrected=False)
            lines[index] = replace(scoreless, text="", alignment=None, replaced_text=old.text)
        alignment = new.alignment and _with_true_edges(new.alignment, group[0].line, group[-1].line)
        lines[group[0].number] = replace(lines[group[0].number], text=new.text, alignment=alignment)
    return evidence.with_lines(lines)


def _with_uncovered(evidence: Evidence, kind: TrackKind, regions: Sequence[Span], aligned: TrackAlignment) -> Evidence:
    """Replace what a track records of the speech without a line in some regions."""
    number, track = next(pair for pair in enumerate(evidence.tracks) if pair[1].kind == kind)
    old = zip(track.uncovered, chain(evidence.uncaptioned_hypotheses, repeat("")), strict=False)
    uncovered = [(span, text) for span, text in old if 2 * overlap_seconds(span, regions) < span.end - span.start]
    for span, text in zip(aligned.uncaptioned, aligned.uncaptioned_hypotheses, strict=True):
        pieces = (Span(max(span.start, start), min(span.end, end)) for start, end in regions)
        uncovered += [(round_span(piece), text) for piece in pieces if piece.start < piece.end]
    uncovered.sort()
    tracks = list(evidence.tracks)
    tracks[number] = replace(track, uncovered=tuple(span for span, _ in uncovered))
    if kind == TrackKind.CAPTIONS:
        evidence = replace(evidence, uncaptioned_hypotheses=tuple(text for _, text in uncovered))
    return replace(evidence, tracks=tuple(tracks))


def align_corrections(
    measured: Measured, corrections: list[DecidedLine], regions: Sequence[Span], recipe: Recipe, files: UnpackedFiles
) -> Evidence:
    """Return a recording's evidence with the corrections of one track's lines, aligned within `regions`."""
    recording = measured.recording
    models = Models(recipe.measure, {recording.stated_language: recording.adapted_heads})
    # Measuring again may have cut the line that a person corrected into several.
    groups = [list(group) for _, group in groupby(corrections, lambda decided: decided.override)]
    captions = list(map(_caption, groups))
    with decode_recording(recording, files) as decoded:
        audio, vad, _, muted, evidence = mute_outside(decoded, regions, measured, models)
        track = evidence.line_tracks[corrections[0].number]
        with_gaps = ConcatenatedAudio(audio, gaps=[Gap(span, is_pause=False) for span in muted])
        encoder_pass = models.encoder_pass(audio, vad)
        measurer = TrackMeasurer(captions, track.language, with_gaps, encoder_pass, models, is_machine_made=False)
        aligned = measurer.align(captions)
    lines = []
    for line in with_gaps.trim_to_parts(aligned.lines):
        reaches_other_lines = line.alignment and round(overlap_seconds(line.alignment.span, muted), 2)
        lines.append(replace(line, alignment=None) if reaches_other_lines else line)
    return _with_uncovered(_with_corrected_lines(evidence, groups, lines), track.kind, regions, aligned)
