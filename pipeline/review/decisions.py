"""Show a ledger's lines with the decisions on them, and turn a person's new decision into a row of overrides.csv."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

from owsmith.pipeline.audit.render import colour_class
from owsmith.pipeline.text.display_words import display_words
from owsmith.schemas.corpus import Row
from owsmith.schemas.overrides import Action, Override, Overrides, line_places
from owsmith.schemas.reasons import KEPT, OVERRULABLE, Reason
from owsmith.schemas.recording import Span
from owsmith.schemas.spans import round_span

_SHOWN_COLUMNS = ("line", "text", "heard_text", "start", "end", "score", "language", "reason", "rule", "duplicate_of")


def with_places(recording: Row, lines: Sequence[Row]) -> list[Row]:
    """Return a recording's lines, each with the `place` by which a decision names it."""
    placed = []
    for _, group in groupby(lines, itemgetter("label_source")):
        track = list(group)
        spans = [None if line["end"] is None else Span(line["start"], line["end"]) for line in track]
        places = line_places(spans, max([recording["duration"], *(span.end for span in spans if span)]))
        placed += [line | {"place": place} for line, place in zip(track, places, strict=True)]
    return placed


def decision_on(line: Row, overrides: Overrides) -> Override | None:
    """Return the decision that is in force for a line of `with_places`."""
    return overrides.on_line(line["recording_id"], line["text"] or "", line["place"], line["end"] is not None)


def allowed_actions(line: Row) -> list[Action]:
    """Return what a person may decide of a line, so that a build would honour it."""
    is_open = line["reason"] in (None, Reason.OVERRIDE, *OVERRULABLE)
    is_aligned, has_audio = line["end"] is not None, line["place"].start < line["place"].end
    if line["label_source"] == "none" or line["reason"] == Reason.TAKEN_DOWN:
        return []
    allowed = {
        Action.KEEP: is_open and is_aligned,
        Action.CORRECT: is_open and has_audio and not line["target_language"],
        Action.DROP: is_aligned,
        Action.CLEAR: has_audio,
    }
    return [action for action, is_allowed in allowed.items() if is_allowed]


def shown_line(line: Row, overrides: Overrides) -> Row:
    """Return what the page needs of a line."""
    decision = decision_on(line, overrides)
    return {name: line[name] for name in _SHOWN_COLUMNS} | {
        "words": [word._asdict() for word in display_words(line)],
        "place": line["place"],
        "colour": colour_class(line["reason"] or KEPT),
        "actions": allowed_actions(line),
        "decision": decision and {"action": decision.action, "corrected_text": decision.corrected_text},
    }


def line_override(line: Row, action: Action, corrected_text: str, source: str, overrides: Overrides) -> Override:
    """Return the row for a new decision on a line. Raise `ValueError` if a build could not honour it."""
    if action not in allowed_actions(line):
        raise ValueError(f"a line that is dropped as {line['reason']} cannot be given {action}")
    start, end = round_span(line["place"])
    row = Override(action, line["recording_id"], "", start, end, line["text"], corrected_text, source)
    old = decision_on(line, overrides)
    if not (old and old.action == Action.CORRECT and line["replaced_text"]):
        return row
    # The ledger shows the line as corrected, but the next build starts again from the line as it was.
    if action == Action.KEEP:
        return replace(old, source=source)
    if action == Action.DROP:
        return row
    return replace(old, action=action, corrected_text=corrected_text or old.corrected_text, source=source)
