"""Keep and drop a recording's lines as a person decided."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from owsmith.language.words import split_words
from owsmith.pipeline.evidence import load_evidence
from owsmith.schemas.evidence import Evidence, Line, TrackKind
from owsmith.schemas.overrides import Action, Override, Overrides, line_places
from owsmith.schemas.reasons import OVERRULABLE, Reason
from owsmith.schemas.recording import Span
from owsmith.schemas.selection import JudgedLine, Selection
from owsmith.schemas.thresholds import UNHEARD_ERROR

_CONFIRMED = JudgedLine(None, score=1.0, error=UNHEARD_ERROR)


class DecidedLine(NamedTuple):
    """A line on which a decision is in force."""

    number: int  # its index among the recording's lines
    line: Line
    place: Span
    override: Override


def _is_open_to_decision(reason: Reason | None) -> bool:
    return reason is None or reason in OVERRULABLE


def decided_lines(
    selection: Selection, evidence: Evidence, overrides: Overrides, kind: TrackKind
) -> Iterator[DecidedLine]:
    """Yield the lines of one kind that have a decision, unless more than a model's verdict drops them."""
    for track, indices in evidence.tracks_with_indices():
        spans = [line.alignment.span if line.alignment else None for line in track.lines]
        places = line_places(spans, evidence.duration)
        for index, line, place in zip(indices, track.lines, places, strict=True):
            if track.kind == kind and _is_open_to_decision(selection.reasons[index]):
                override = overrides.on_line(selection.id, line.text, place, bool(line.alignment))
                if override:
                    yield DecidedLine(index, line, place, override)


def _is_confirmed(line: Line, override: Override) -> bool:
    """Return whether a line has the words that the person vouched for. A correction may have failed to give them."""
    if override.action == Action.CORRECT:
        return bool(line.replaced_text) or split_words(line.text) == split_words(override.corrected_text)
    return override.action == Action.KEEP


def apply_overrides(selection: Selection, overrides: Overrides, kind: TrackKind) -> Selection:
    """Return a selection with the decisions on its channel, on itself and on its lines of one kind."""
    if selection.id in overrides.dropped_recordings or selection.channel_id in overrides.dropped_channels:
        dropped = selection.dropping(dict.fromkeys(selection.kept, Reason.OVERRIDE))
        return replace(dropped, is_dropped_whole=True)
    if selection.id not in overrides.on_lines or kind not in selection.kinds:
        return selection
    evidence, lines = load_evidence(selection.measured, words=False), selection.lines
    for index, line, _, override in decided_lines(selection, evidence, overrides, kind):
        if not line.alignment:
            continue
        if not _is_confirmed(line, override):
            lines[index] = lines[index]._replace(reason=Reason.OVERRIDE, rule=None)
        elif not (selection.is_dropped_whole or selection.measured.carried_path):  # its dropped audio is gone
            lines[index] = _CONFIRMED
    return selection.with_lines(evidence, lines)
