"""Drop windows that are already cut, and update their recording's ledger rows to match.

A window cannot be cut again without its input, so dropping any of its lines drops the whole window.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from owsmith.pipeline.corpus.totals import outcome_columns, outcome_milliseconds
from owsmith.schemas.corpus import Row
from owsmith.schemas.reasons import KEPT, Reason
from owsmith.schemas.recording import Fault, Span
from owsmith.schemas.window_ids import window_span

_ERASED_LINE = {"raw_text": "", "text": ""} | dict.fromkeys(
    ("words", "heard_text", "disputed_words", "speaker", "replaced_text")
)
_ROUNDING_SECONDS = 0.01


class TrimmedRecording(NamedTuple):
    """A recording's ledger rows after some of its windows were dropped."""

    row: Row  # in ledger/recordings
    lines: list[Row]  # in ledger/lines
    removed: list[Span]  # the spans of the dropped windows


def lines_holding_raw_text(raw_texts: list[str], lines: Collection[int]) -> set[int]:
    """Return the indices of the lines whose `raw_text` includes that of `lines`.

    When a long cue is split into several lines, the first of them holds the raw text of the whole cue.
    """
    holders = set()
    holder = 0
    for index, raw_text in enumerate(raw_texts):
        if raw_text:
            holder = index
        if index in lines:
            holders.add(holder)
    return holders


def is_erased(line: Row) -> bool:
    """Return whether a takedown has erased a ledger line's text."""
    return line["reason"] == Reason.TAKEN_DOWN and all(line.get(name) == empty for name, empty in _ERASED_LINE.items())


def has_labelled_windows(lines: Iterable[Row]) -> bool:
    """Return whether any of these ledger lines is in a window that has text."""
    return any(line["window_id"] and line["label_source"] != "none" for line in lines)


def erase_lines(row: Row, lines: Sequence[Row], erased: Collection[int]) -> tuple[Row, list[Row]]:
    """Return a recording's ledger rows with the text of the `erased` lines removed wherever it may occur."""
    holders = lines_holding_raw_text([line["raw_text"] for line in lines], erased)
    changed = []
    for index, line in enumerate(lines):
        if index in erased:
            line = line | _ERASED_LINE | dict.fromkeys(("reason", "rule"), str(Reason.TAKEN_DOWN))
        elif index in holders:
            line = line | {"raw_text": ""}
        if line["end"] is None:  # an unaligned line's hypothesis comes from the audio of other lines
            line = line | {"heard_text": None}
        changed.append(line)
    return row | {"uncaptioned": [region | {"text": ""} for region in row["uncaptioned"] or ()]}, changed


def drop_lines(
    row: Row,
    lines: Sequence[Row],
    reasons: Mapping[int, Reason],
    silences: Reason | None,
    rules: Mapping[int, str] = {},
) -> TrimmedRecording:
    """Drop the windows that hold some lines, and return the recording's updated ledger rows.

    `reasons` maps the index of each such line to its reason. A window, and its other lines, take the reason of its
    first dropped line. Non-speech windows are dropped too if `silences` gives a reason, or no labelled window is left.
    `rules` has the rule that dropped a line, where that says more than its reason.
    """
    window_reasons = {lines[index]["window_id"]: reason for index, reason in sorted(reasons.items(), reverse=True)}
    window_reasons.pop(None, None)
    updated_lines = []
    for index, line in enumerate(lines):
        if line["window_id"] in window_reasons:
            reason = reasons.get(index) or window_reasons[line["window_id"]]
            line = line | {"reason": str(reason), "rule": str(rules.get(index, reason)), "window_id": None}
        updated_lines.append(line)

    dropped_spans = {window_span(window_id): reason for window_id, reason in window_reasons.items()}
    if not has_labelled_windows(updated_lines):
        silences = silences or Reason.NO_SPEECH
        row = row | {"priority": None}
    if silences:
        dropped_spans |= {Span(**span): silences for span in row["silences"] or ()}
        row = row | {"silences": []}

    if dropped_spans:
        row = row | {"passing": None, "passing_error": None}
    outcome_ms = outcome_milliseconds(row)
    for span, reason in dropped_spans.items():
        milliseconds = round(1000 * (span.end - span.start))
        outcome_ms.update({KEPT: -milliseconds, str(reason): milliseconds})
    fault = row["reason"] and Fault(row["reason"], row["detail"])
    if reasons and not outcome_ms[KEPT]:
        fault = Fault(reasons[min(reasons)], f"{len(reasons)} of {len(lines)} lines")
        row = row | {"split": None}
    return TrimmedRecording(row | outcome_columns(fault, outcome_ms), updated_lines, sorted(dropped_spans))


def is_removed(window: Row, removed: Iterable[Span]) -> bool:
    """Return whether a window's row overlaps any of the removed spans by more than a rounding error."""
    start, end = window["start"] + _ROUNDING_SECONDS, window["start"] + window["duration"] - _ROUNDING_SECONDS
    return any(span.start < end and start < span.end for span in removed)
