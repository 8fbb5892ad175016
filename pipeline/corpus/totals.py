"""Account for each recording's time by outcome, in the ledger's columns and in the manifest's totals."""

from collections import Counter

from owsmith.pipeline.corpus.manifest import Totals
from owsmith.schemas.corpus import Row, repeats_audio
from owsmith.schemas.reasons import KEPT
from owsmith.schemas.recording import Fault


def outcome_columns(fault: Fault | None, outcome_ms: Counter[str]) -> Row:
    """Return the ledger columns that give a recording's fault, if any, and its seconds by outcome."""
    return {
        "duration": outcome_ms.total() / 1000,
        "kept_seconds": outcome_ms[KEPT] / 1000,
        "dropped": [
            {"reason": name, "seconds": ms / 1000} for name, ms in sorted(outcome_ms.items()) if name != KEPT and ms
        ],
        "reason": str(fault.reason) if fault else None,
        "detail": fault.detail if fault else None,
    }


def outcome_milliseconds(row: Row) -> Counter[str]:
    """Return a recording's milliseconds by outcome (`kept` or a reason), from its ledger row."""
    seconds = {KEPT: row["kept_seconds"]} | {entry["reason"]: entry["seconds"] for entry in row["dropped"]}
    return Counter({reason: round(1000 * time) for reason, time in seconds.items()})


def recording_totals(row: Row) -> Totals:
    """Return what a recording's ledger row adds to the manifest's totals."""
    durations = {("reason", reason): milliseconds for reason, milliseconds in outcome_milliseconds(row).items()}
    counts = {("fault", row["reason"] or ""): 1, ("not_pseudo_labelled", row.get("not_pseudo_labelled") or ""): 1}
    return Totals({("recordings",): 1} | counts | durations)


def window_totals(row: Row, split: str) -> Totals:
    """Return what a window adds to the manifest's totals. Audio that several rows share counts as kept only once."""
    duration_ms = round(1000 * row["duration"])
    totals = Totals({("windows",): 1})
    if row["task"] == "st":
        totals["translated", row["language"], row["target_language"]] = duration_ms
    if row.get("label_error") is not None:
        speech_ms = round(1000 * sum(segment["end"] - segment["start"] for segment in row["segments"]))
        totals["estimated", row["language"]] = speech_ms
        totals["wrong", row["language"]] = round(1000 * speech_ms * row["label_error"])
    if not repeats_audio(row):
        totals.update({("kept", row["language"], split): duration_ms, ("license", row["license"]): duration_ms})
    return totals
