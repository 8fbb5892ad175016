"""Rebuild an absent recording's evidence from its ledger rows and windows, so that it is selected like any other."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace

from owsmith.pipeline.carry.policy import AbsentRecording
from owsmith.pipeline.carry.windows import ExtractedWindows, clips_path
from owsmith.pipeline.corpus.drop_windows import is_erased
from owsmith.pipeline.corpus.ledger_files import pair_with_lines
from owsmith.pipeline.evidence import write_carried, write_evidence
from owsmith.pipeline.fingerprints.audio_match import (
    fingerprint_from_base64,
    fingerprint_to_base64,
    merge_audio_fingerprints,
)
from owsmith.schemas.corpus import LINE_SCHEMA, RECORDING_SCHEMA, Row, repeats_audio
from owsmith.schemas.errors import UserError
from owsmith.schemas.evidence import (
    AlignedTranslation,
    Evidence,
    Line,
    LineAlignment,
    MachineSigns,
    Track,
    TrackKind,
    Word,
)
from owsmith.schemas.reasons import Repair
from owsmith.schemas.recording import Span
from owsmith.schemas.selection import Carried, Measured

_KIND_BY_LABEL_SOURCE = {"model": TrackKind.PSEUDO_LABELS, "none": TrackKind.UNLABELLED}  # any other is captions


def _line_from_row(row: Row) -> Line:
    alignment = None
    if row["end"] is not None:
        words = tuple(Word(**word) for word in row["words"] or ())
        alignment = LineAlignment(Span(row["start"], row["end"]), words, row["heard_text"] or "")
    line = Line(row["raw_text"], row["text"], None, alignment, row["language"], speaker=row["speaker"] or "")
    return replace(line, taken_down=is_erased(row), corrected=bool(row["corrected"]), sung=bool(row["sung"]))


def _translations(carried: Carried) -> Iterator[AlignedTranslation]:
    """Yield each segment of the translated windows, aligned with the kept lines whose midpoints lie in its time."""
    midpoints = sorted(((row["start"] + row["end"]) / 2, row["line"]) for row in carried.lines if row["window_id"])
    for window in sorted(filter(repeats_audio, carried.windows), key=lambda window: window["start"]):
        from_track = Repair.MATCHED_TRACK in window["repairs"]
        for segment in window["segments"]:
            first = bisect_left(midpoints, (window["start"] + segment["start"],))
            end = bisect_left(midpoints, (window["start"] + segment["end"],))
            indices = [index for _, index in midpoints[first:end]]
            if indices:
                yield AlignedTranslation(
                    window["target_language"], min(indices), max(indices) + 1, segment["text"], from_track
                )


def _rebuild_evidence(carried: Carried) -> Evidence:
    row = carried.row
    lines_by_kind: dict[TrackKind, list[Line]] = {kind: [] for kind in TrackKind}
    for line_row in carried.lines:
        kind = _KIND_BY_LABEL_SOURCE.get(line_row["label_source"], TrackKind.CAPTIONS)
        lines_by_kind[kind].append(_line_from_row(line_row))
    captions = Track(
        TrackKind.CAPTIONS,
        tuple(lines_by_kind.pop(TrackKind.CAPTIONS)),
        language=row["language"],
        language_tagged=row["language_tagged"],
        language_read=row["language_read"],
        language_heard=row["language_heard"],
        name=row["track"],
        automatic=row["label_source"] == "automatic",
        signs=MachineSigns(row["one_case"], row["no_punctuation"], row["repeats"]),
        subtitle_language=carried.lines[0]["target_language"] or "",
    )
    added_tracks = [Track.added(kind, lines) for kind, lines in lines_by_kind.items() if lines]
    return Evidence(
        row["duration"],
        (captions, *added_tracks),
        translations=tuple(_translations(carried)),
        audio_fingerprint=fingerprint_from_base64(row["fingerprint"]),
    )


def _check_no_window_is_missing(carried: Carried, corpus: str) -> None:
    """Raise `UserError` if the ledger lists a window that no intact shard holds."""
    window_ids = {window["id"] for window in carried.windows}
    lacks_speech = any(line["window_id"] and line["window_id"] not in window_ids for line in carried.lines)
    silent_windows = [window for window in carried.windows if window["task"] == "nospeech"]
    if lacks_speech or len(silent_windows) < len(carried.row["silences"] or ()):
        raise UserError(
            f"The only copy of {carried.row['recording_id']} is in a shard that is missing or damaged: restore the "
            f"files that `owsmith verify {corpus}` names, or give --skip-damaged to go on without their windows."
        )


def _write_work_files(measured: Measured, carried: Carried, work: str) -> Measured:
    """Write a recording's evidence and its `Carried` into the work folder, and return it with their paths."""
    recording = measured.recording
    if carried.windows:  # they have the credit even if attribution.csv was lost
        window = carried.windows[0]
        recording = replace(recording, author=window["author"], source_url=window["source_url"])
    evidence_path = clips_path(work, recording.id, ".evidence")
    carried_path = clips_path(work, recording.id, ".carried")
    write_evidence(evidence_path, _rebuild_evidence(carried))
    write_carried(carried_path, carried)
    return replace(measured, recording=recording, evidence_path=evidence_path, carried_path=carried_path)


def carry_over(
    recordings: list[tuple[AbsentRecording, list[ExtractedWindows]]], work: str, skip_damaged: bool
) -> list[Measured]:
    """Rebuild the evidence of absent recordings, which must all be in the same part of the ledger."""
    by_id = {absent.measured.recording.id: (absent, extracts) for absent, extracts in recordings}
    first_absent, _ = recordings[0]
    ledger = first_absent.previous.ledger
    entries = pair_with_lines(ledger.recordings.rows(RECORDING_SCHEMA.names), ledger.lines.rows(LINE_SCHEMA.names))
    results = []
    for row, line_rows in entries:
        if row["recording_id"] not in by_id:
            continue
        absent, extracts = by_id[row["recording_id"]]
        if row["fingerprint"] is None:  # format 1
            row["fingerprint"] = fingerprint_to_base64(
                merge_audio_fingerprints(extract.fingerprint for extract in extracts)
            )
        windows = [window for extract in extracts for window in extract.rows]
        carried = Carried(row, line_rows, sorted(windows, key=lambda window: window["audio"]))
        if not skip_damaged:
            _check_no_window_is_missing(carried, ledger.recordings.corpus)
        results.append(_write_work_files(absent.measured, carried, work))
    return results
