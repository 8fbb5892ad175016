"""Compare a finished build with the corpus that it would replace, and refuse to publish one that loses data."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from owsmith.pipeline.corpus.manifest import Totals
from owsmith.pipeline.corpus.previous import CorpusTable
from owsmith.pipeline.export.plan import WindowPlan
from owsmith.schemas.corpus import Change, Manifest, Row
from owsmith.schemas.errors import UserError
from owsmith.schemas.reasons import UNREADABLE, Reason
from owsmith.schemas.recipe import Recipe
from owsmith.schemas.recording import Fault
from owsmith.schemas.selection import Measured, PackedRecording, Selection
from owsmith.schemas.units import Seconds

_CHANGED = Fault(Reason.FAILED, "it changed during the build")
_CHANGE_NAMES = ("added", "carried over", "removed")
_REASONS_TO_EMPTY_A_CORPUS = (Reason.TAKEN_DOWN, Reason.EXCLUDED, Reason.UNLICENSED)


class RecordingOutcome(NamedTuple):
    """What a build made of one recording."""

    kept_seconds: Seconds
    is_carried: bool
    is_unreadable: bool
    changed_file: str = ""  # its name, if it changed after it was measured

    @classmethod
    def of(cls, measured: Measured, row: Row) -> RecordingOutcome:
        """Return the outcome of a recording, given its row in the new ledger."""
        fault = measured.recording.fault
        is_unreadable, changed_file = (
            bool(fault and fault.reason in UNREADABLE),
            row["file"] if fault == _CHANGED else "",
        )
        return cls(row["kept_seconds"], bool(measured.carried_path), is_unreadable, changed_file)


def failure_totals(measured: Measured) -> Totals:
    """Count a recording as tried, and also as failed if an error of ours or a killed worker lost it.

    Time is in milliseconds. A failed recording of unknown duration is counted by number instead.
    """
    recording, failure = measured.recording, measured.failure
    if not failure and (recording.fault or measured.carried_path):
        return Totals()
    totals = Totals({("tried", "recordings"): 1, ("tried", "time"): round(1000 * recording.duration)})
    if failure and recording.duration:
        totals["failed", "time"] = totals["tried", "time"] or 1
    elif failure:
        totals["failed", "recordings"] = 1
    return totals


def skip_if_changed(plan: WindowPlan, changed_ids: Container[str]) -> WindowPlan:
    """Return the plan or, if the recording's input changed after it was measured, one that puts it in the ledger."""
    selection = plan.packed.selection
    if selection.id not in changed_ids:
        return plan
    measured = replace(selection.measured, recording=replace(selection.measured.recording, fault=_CHANGED))
    return WindowPlan(PackedRecording(Selection(measured)), (), {})


def read_kept_seconds(table: CorpusTable) -> Iterator[tuple[str, Seconds]]:
    """Yield the id and the kept seconds of each recording in a part of the previous build's ledger."""
    return ((row["recording_id"], row["kept_seconds"]) for row in table.rows(["recording_id", "kept_seconds"]))


def change_totals(
    outcomes: Iterable[RecordingOutcome], previous_seconds: Iterable[Seconds]
) -> dict[tuple[str, ...], int]:
    """Count the milliseconds that one recording has gained, carried over and lost since the previous build.

    Both arguments come from a join by id. A recording that this build lacks has no outcome, and counts as unreadable.
    """
    outcome = next(iter(outcomes), RecordingOutcome(0.0, is_carried=False, is_unreadable=True))
    before_ms = round(1000 * sum(previous_seconds))
    now_ms = round(1000 * outcome.kept_seconds)
    carried_ms = now_ms if outcome.is_carried else 0
    totals = Totals()
    for change, milliseconds in zip(_CHANGE_NAMES, (now_ms - before_ms, carried_ms, before_ms - now_ms), strict=True):
        if milliseconds > 0:
            totals.update({(change, "recordings"): 1, (change, "time"): milliseconds})
    if before_ms:
        totals["had windows",] = 1
        totals["not carried",] = 1 if outcome.is_unreadable else 0
        if outcome.changed_file:
            totals["changed", outcome.changed_file] = 1
    return dict(totals)


def summarise_changes(totals: Totals) -> dict[str, Change]:
    """Return what the build added, carried over and removed, from the sum of all `change_totals`."""
    return {name: Change(totals[name, "recordings"], totals[name, "time"] / 1000) for name in _CHANGE_NAMES}


def _check_failure_rate(totals: Totals, limit: float) -> None:
    # A recording whose duration is unknown counts as one of the average duration.
    fraction = sum(totals["failed", unit] / max(totals["tried", unit], 1) for unit in ("time", "recordings"))
    if fraction > limit:
        example = min(key[1] for key in totals if key[0] == "failure")
        raise UserError(
            f"Errors or killed workers cost {min(fraction, 1):.1%} of the hours, over the limit of {limit:.1%} in "
            f"input.max_failed_share, so nothing was published ({example}): mend that and run again to resume."
        )


def check_safe_to_publish(manifest: Manifest, totals: Totals, recipe: Recipe, prune: bool) -> None:
    """Raise `UserError` if too much input failed, or the build would lose recordings or empty the corpus by mistake."""
    _check_failure_rate(totals, recipe.input.max_failed_share)
    if changed := min((key[1] for key in totals if key[0] == "changed"), default=None):
        raise UserError(
            f"{changed} changed during the build and would lose its windows in the corpus, so nothing was published: "
            f"run again to resume."
        )
    if totals["not carried",] and not prune:
        raise UserError(
            f"{totals['not carried',]:,} of the corpus's recordings are absent or unreadable and would be lost, so "
            f"nothing was published: put CarryOver after Measure, or give WriteCorpus prune=True."
        )
    if totals["had windows",] and not manifest.windows and manifest.main_reason not in _REASONS_TO_EMPTY_A_CORPUS:
        cause = f"mostly as {manifest.main_reason}" if manifest.main_reason else "as there is no input"
        raise UserError(
            f"This build would keep nothing, {cause}, so the corpus was left as it was: check the input and the recipe."
        )
