"""Summarise each recording in the previous build's ledger, so that it can be matched with the input."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import xxhash

from owsmith.language.words import split_words
from owsmith.pipeline.corpus.previous import CorpusTable
from owsmith.pipeline.evidence import load_evidence
from owsmith.pipeline.fingerprints.audio_match import (
    LandmarkIndex,
    fingerprint_from_base64,
    lines_with_matching_audio,
    read_landmarks,
)
from owsmith.pipeline.ingest.credits import credit_key
from owsmith.schemas.corpus import Row
from owsmith.schemas.licenses import UNSPECIFIED
from owsmith.schemas.reasons import UNREADABLE, Reason
from owsmith.schemas.recording import Fault, Recording, Span
from owsmith.schemas.selection import Measured
from owsmith.schemas.units import Seconds
from owsmith.schemas.window_ids import window_span

# Input has the same captions as a previous recording if it confirms at least this fraction of the kept lines.
MIN_CONFIRMED_FRACTION = 0.5

_RECORDING_COLUMNS = (
    "recording_id", "channel_id", "file", "duration", "kept_seconds", "reason", "detail", "license", "track",
    "source_split", "digest", "stated_id", "license_stated", "fingerprint", "title",
)  # fmt: skip
_LINE_COLUMNS = ("recording_id", "text", "char_error", "witness_gain", "window_id", "label_source")
_MAX_SAMPLED_LANDMARKS = 64
_DURATION_ROUNDING_SECONDS: Seconds = 0.02  # the ledger rounds each span to a millisecond
_FULL_GAIN = 4.0  # about that of a right line in clear speech
_AGREEMENT_TOLERANCE = 0.2  # how much a line's agreement may fall when its audio is encoded again


class LedgerTables(NamedTuple):
    """The two files of one part of a ledger."""

    recordings: CorpusTable
    lines: CorpusTable


def _agreement(char_error: float | None, gain: float | None) -> float:
    """Return how well a line's text fits its audio, up to 1. Unlike its score, this is the same in every corpus."""
    if char_error is not None:
        return max(1 - char_error, 0.0)
    return min(max(gain or 0.0, 0.0) / _FULL_GAIN, 1.0)


def _text_hash(text: str) -> int:
    return xxhash.xxh3_64_intdigest(" ".join(split_words(text)).encode())


@dataclass(frozen=True)
class PreviousRecording:
    """A recording in the previous build's ledger."""

    recording: Recording  # has no path, and has a fault if it was never measured
    ledger: LedgerTables
    has_windows: bool
    track: str  # the name of its caption file
    kept_lines: tuple[tuple[int, float], ...]  # the text's hash and the agreement of each kept caption line
    windows: tuple[Span, ...]  # the labelled ones, in order
    fingerprint_sample: bytes | None  # some landmarks of its audio fingerprint; None in a ledger of format 1

    @property
    def is_taken_down(self) -> bool:
        return bool(self.recording.fault and self.recording.fault.reason == Reason.TAKEN_DOWN)

    @property
    def is_worth_carrying(self) -> bool:
        """Return false for a row that only says that a file was unreadable or a duplicate: it goes with its file."""
        fault = self.recording.fault
        return not fault or fault.reason not in (*UNREADABLE, Reason.DUPLICATE)

    def has_same_audio(self, measured: Measured) -> bool:
        """Return whether `measured` has this audio, and not only its words. With no fingerprint, compare durations."""
        if self.fingerprint_sample is None or not measured.evidence_path:
            return abs(measured.seconds - self.recording.duration) <= _DURATION_ROUNDING_SECONDS
        index = LandmarkIndex.from_fingerprints([load_evidence(measured, words=False).audio_fingerprint])
        return bool(lines_with_matching_audio(self.fingerprint_sample, {0: Span(0.0, math.inf)}, index))

    def fraction_confirmed_by(self, measured: Measured) -> float:
        """Return the fraction of the kept caption lines that `measured` has too, and that fit its audio as well."""
        if not measured.evidence_path:
            return 0.0
        best: dict[int, float] = defaultdict(lambda: -1.0)
        for line in load_evidence(measured, words=False).lines:
            if line.alignment:
                text_hash = _text_hash(line.text)
                char_error = line.alignment.char_error if line.alignment.letters else None
                agreement = _agreement(char_error, line.whisper_scores.gain if line.whisper_scores else None)
                best[text_hash] = max(best[text_hash], agreement)
        confirmed = sum(1 for text_hash, old in self.kept_lines if best[text_hash] >= old - _AGREEMENT_TOLERANCE)
        return confirmed / max(len(self.kept_lines), 1)

    def with_credit(self, credit: dict[str, str]) -> PreviousRecording:
        """Return this record with the fields of its row in `attribution.csv`."""
        names = ("title", "author", "source_url", "license_checked")
        fields = {name: credit.get(name) or getattr(self.recording, name) for name in names}
        return replace(self, recording=replace(self.recording, **fields))  # type: ignore[arg-type]


def _sample_fingerprint(row: Row) -> bytes | None:
    if row["fingerprint"] is None:
        return None
    landmarks = read_landmarks(fingerprint_from_base64(row["fingerprint"]))
    return landmarks[:: 1 + len(landmarks) // _MAX_SAMPLED_LANDMARKS].tobytes()


def _recording_from_row(row: Row, was_measured: bool) -> Recording:
    license_is_stated = row["license_stated"]
    if license_is_stated is None:  # format 1 does not say where a licence came from
        license_is_stated = row["license"] != UNSPECIFIED
    return Recording(
        id=row["recording_id"],
        path="",
        name=row["file"],
        title=row["title"],
        duration=row["duration"],
        channel_id=row["channel_id"],
        license=row["license"],
        fault=None if was_measured else Fault(Reason(row["reason"] or Reason.FAILED), row["detail"]),
        split=row["source_split"],
        stated_id=row["stated_id"] or "",
        license_is_stated=license_is_stated,
        digest=row["digest"] or "",
    )


def read_previous_recordings(ledger: LedgerTables) -> Iterator[PreviousRecording]:
    """Yield the recordings in one part of a ledger."""
    kept_lines: dict[str, list[tuple[int, float]]] = {}  # has a key for each recording with any line, kept or not
    window_ids: dict[str, set[str]] = defaultdict(set)
    for line in ledger.lines.rows(_LINE_COLUMNS):
        recording_lines = kept_lines.setdefault(line["recording_id"], [])
        if line["window_id"] and line["label_source"] != "none":
            window_ids[line["recording_id"]].add(line["window_id"])
        if line["window_id"] and line["label_source"] in ("uploaded", "automatic"):
            recording_lines.append((_text_hash(line["text"]), _agreement(line["char_error"], line["witness_gain"])))
    for row in ledger.recordings.rows(_RECORDING_COLUMNS):
        recording_id = row["recording_id"]
        was_measured = recording_id in kept_lines
        yield PreviousRecording(
            recording=_recording_from_row(row, was_measured),
            ledger=ledger,
            has_windows=was_measured and row["kept_seconds"] > 0,
            track=row["track"] or "",
            kept_lines=tuple(kept_lines.get(recording_id, ())),
            windows=tuple(sorted(map(window_span, window_ids[recording_id]))),
            fingerprint_sample=_sample_fingerprint(row),
        )


def previous_by_credit_key(ledger: LedgerTables) -> list[tuple[str, PreviousRecording]]:
    """Return the recordings in one part of a ledger, keyed as `attribution.csv` writes their ids."""
    return [(credit_key(old.recording.id), old) for old in read_previous_recordings(ledger)]
