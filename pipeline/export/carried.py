"""Export a recording that is carried over: its old windows, less those that this build drops."""

from collections import defaultdict
from collections.abc import Iterator

from owsmith.pipeline.corpus.drop_windows import (
    TrimmedRecording,
    drop_lines,
    erase_lines,
    has_labelled_windows,
    is_erased,
    is_removed,
)
from owsmith.pipeline.evidence import load_carried, load_evidence
from owsmith.schemas.corpus import Row, repeats_audio
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recipe import Recipe
from owsmith.schemas.selection import Carried, Selection


def _apply_selection(selection: Selection, carried: Carried, recipe: Recipe) -> TrimmedRecording:
    """Return a carried recording's ledger rows after this build's decisions, and the spans whose windows go."""
    row, lines = carried.row, carried.lines
    newly_dropped = {
        index: reason for index, reason in enumerate(selection.reasons) if reason and not lines[index]["reason"]
    }
    silence_reason = None if recipe.nospeech.share else Reason.NO_SPEECH  # None keeps the no-speech windows
    silent_windows = [window for window in carried.windows if window["task"] == "nospeech"]
    if len(silent_windows) < len(row["silences"] or ()):  # some were in a damaged shard
        silence_reason = Reason.CORRUPT_AUDIO
    if Reason.TAKEN_DOWN in selection.reasons:
        evidence = load_evidence(selection.measured, words=False)
        erased = {index for index, line in enumerate(evidence.lines) if line.taken_down and not is_erased(lines[index])}
        if erased:
            row, lines = erase_lines(row, lines, erased)
            silence_reason = Reason.TAKEN_DOWN
    trimmed = drop_lines(row, lines, newly_dropped, silence_reason, selection.rules)
    for index, original in selection.duplicate_of.items():
        trimmed.lines[index] |= {"duplicate_of": original, "duplicate_split": selection.duplicate_splits.get(original)}
    return trimmed


def carried_entry(selection: Selection, recipe: Recipe) -> tuple[Row, list[Row]]:
    """Return a carried recording's row of the ledger, and its lines' rows."""
    row, lines, _ = _apply_selection(selection, load_carried(selection.measured), recipe)
    split = selection.split if row["kept_seconds"] else None
    if has_labelled_windows(lines):
        row["priority"] = selection.priority
    return row | {"split": split, "source_split": selection.measured.recording.split}, lines


def kept_windows(selection: Selection, recipe: Recipe) -> Iterator[tuple[Row, bool]]:
    """Yield each carried window that stays, and whether the window that its `prev_text` quotes is gone."""
    carried = load_carried(selection.measured)
    removed = _apply_selection(selection, carried, recipe).removed
    last_was_dropped: dict[tuple[str, str], bool] = defaultdict(bool)
    for window in sorted(carried.windows, key=lambda window: window["start"]):
        is_unwanted_translation = repeats_audio(window) and window["target_language"] not in selection.targets
        is_dropped = is_unwanted_translation or is_removed(window, removed)
        kind = window["task"], window["target_language"]
        if not is_dropped:
            yield window, last_was_dropped[kind]
        last_was_dropped[kind] = is_dropped
