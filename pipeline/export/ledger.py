"""Write the ledger, which says what became of each recording, each line and each second."""

import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from typing import NamedTuple

import pyarrow as pa
import xxhash

from owsmith.io import storage
from owsmith.pipeline.corpus.attribution import attribution_line
from owsmith.pipeline.corpus.files import write_parquet
from owsmith.pipeline.corpus.manifest import Totals
from owsmith.pipeline.corpus.totals import outcome_columns, recording_totals
from owsmith.pipeline.evidence import load_evidence
from owsmith.pipeline.export.accounting import account, uncaptioned_speech
from owsmith.pipeline.export.carried import carried_entry
from owsmith.pipeline.export.checks import RecordingOutcome, failure_totals
from owsmith.pipeline.export.rows import spoken_window_id
from owsmith.pipeline.fingerprints.audio_match import fingerprint_to_base64
from owsmith.pipeline.measure.line_features import disputed_words
from owsmith.pipeline.pack.windows import labelled_windows
from owsmith.schemas.corpus import LINE_SCHEMA, RECORDING_SCHEMA, CorpusFile, Row
from owsmith.schemas.evidence import Evidence, Line, Track, TrackKind
from owsmith.schemas.reasons import KEPT, Reason
from owsmith.schemas.recipe import Recipe, TranslationSettings
from owsmith.schemas.recording import Fault, Recording
from owsmith.schemas.selection import PackedRecording, Selection
from owsmith.schemas.thresholds import BORDERLINE_SCORES
from owsmith.schemas.units import Seconds

_ROWS_A_PART = 200_000
# Audio is truncated if it is shorter than its metadata says by more than both of these together.
_MIN_DECODED_FRACTION = 0.99
_LENGTH_TOLERANCE: Seconds = 2.0  # metadata rounds, and a video may run a little past its sound


class LedgerPart(NamedTuple):
    """One written pair of ledger files, with what the manifest and the other outputs need of its recordings."""

    files: list[CorpusFile]
    totals: dict[tuple[str, ...], int]
    credits: str  # the path of its piece of the attribution file
    outcomes: list[tuple[str, RecordingOutcome]]  # by recording
    splits: set[tuple[str, str]]  # each channel that has windows and its split, unless the input states the split


def _fault(selection: Selection, evidence: Evidence, milliseconds: Counter[str]) -> Fault | None:
    """Return any damage to the file, even if the rest of it was used; or else why nothing was kept."""
    expected = selection.measured.recording.expected_duration
    if evidence.duration < _MIN_DECODED_FRACTION * expected - _LENGTH_TOLERANCE:
        return Fault(Reason.TRUNCATED_AUDIO, f"{evidence.duration:.1f} s of {expected:.1f} s could be decoded")
    if evidence.damaged:
        return Fault(Reason.CORRUPT_AUDIO, f"audio is missing, first at {evidence.damaged[0].start:.1f} s")
    if milliseconds[KEPT]:
        return None
    reasons = Counter(reason for reason in selection.reasons if reason and reason != Reason.NO_WORDS)
    reason, count = reasons.most_common(1)[0] if reasons else (Reason.NO_WORDS, len(selection.reasons))
    detail = f"{count} of {len(selection.reasons)} lines"
    if reason == Reason.DUPLICATE:
        original, _ = Counter(selection.duplicate_of.values()).most_common(1)[0]
        detail += f", as in {original}"
    return Fault(reason, detail)


def _recording_row(recording: Recording, fault: Fault | None, milliseconds: Counter[str]) -> Row:
    """Return the columns that every recording has, measured or not."""
    row = {
        "recording_id": recording.id,
        "channel_id": recording.channel_id,
        "file": recording.name,
        "title": recording.title,
        "license": recording.license,
        "source_split": recording.split,
        "stated_id": recording.stated_id or None,
        "license_stated": recording.license_is_stated,
        "digest": recording.digest or None,
    }
    return row | outcome_columns(fault, milliseconds)


def _measurement_columns(line: Line, track: Track, score: float) -> Row:
    """Return the columns of a line's row that come from the evidence."""
    row: Row = {
        "raw_text": line.raw,
        "text": line.text,
        "caption_start": line.cue and line.cue.start,
        "caption_end": line.cue and line.cue.end,
        "heard_text": line.unaligned_hypothesis or None,
        "language": line.language,
        "language_read": line.text_lid and line.text_lid.language,
        "language_heard": line.audio_lid and line.audio_lid.language,
        "utterance_id": line.utterance or None,
        "witness_gain": line.whisper_scores and line.whisper_scores.gain,
        "witness_dispute": line.whisper_scores and line.whisper_scores.dispute,
        "witness_rival": line.whisper_scores and line.whisper_scores.competing_margin,
        "label_source": track.label_source,
        "corrected": line.corrected,
        "replaced_text": line.replaced_text or None,
        "speaker": line.speaker or None,
        "sung": line.sung,
        "target_language": track.subtitle_language or None,
    }
    alignment, has_text = line.alignment, track.kind != TrackKind.UNLABELLED
    if not alignment:
        return row
    row |= alignment.span._asdict() | {"score": score if has_text else None}
    if alignment.words:
        row["words"] = [word._asdict() for word in alignment.words]
        if not track.subtitle_language:
            row |= {"heard_text": alignment.hypothesis, "char_error": alignment.char_error if has_text else None}
    return row


def _line_rows(packed: PackedRecording, evidence: Evidence) -> list[Row]:
    selection = packed.selection
    window_ids: dict[int, str] = {}
    for window in packed.windows:
        window_ids.update(dict.fromkeys(window.lines, spoken_window_id(selection.id, evidence, window)))
    rows, (low, high) = [], BORDERLINE_SCORES
    for index, (line, track) in enumerate(zip(evidence.lines, evidence.line_tracks, strict=True)):
        reason, original = selection.reasons[index], selection.duplicate_of.get(index)
        score, error = selection.scores[index], selection.errors[index]
        decisions = {
            "recording_id": selection.id,
            "line": index,
            "reason": reason and str(reason),
            "rule": reason and str(selection.rules.get(index, reason)),
            "label_error": error,
            "disputed_words": disputed_words(line) if score < high else None,
            "borderline": error is not None and low < score < high,
            "window_id": window_ids.get(index),
            "duplicate_of": original,
            "duplicate_split": selection.duplicate_splits.get(original or ""),
        }
        rows.append(_measurement_columns(line, track, score) | decisions)
    return rows


def _uncaptioned_column(selection: Selection, evidence: Evidence) -> list[Row]:
    hypotheses = iter(evidence.uncaptioned_hypotheses)  # a takedown may have erased them
    return [
        span._asdict() | {"text": next(hypotheses, ""), "reason": str(reason)}
        for span, reason in uncaptioned_speech(selection, evidence)
    ]


def _translations_column(evidence: Evidence, settings: TranslationSettings) -> list[Row]:
    """Count the translated passages in each language by the outcome of the check on their meaning."""
    counts: dict[str, Row] = {}
    for translation in evidence.translations:
        row = counts.setdefault(translation.language, {"passed": 0, "mismatched": 0, "unchecked": 0})
        score = translation.score
        row["unchecked" if score is None else "passed" if settings.accepts(score) else "mismatched"] += 1
    return [{"language": language} | row for language, row in sorted(counts.items())]


def _entry(packed: PackedRecording, recipe: Recipe) -> tuple[Row, list[Row]]:
    """Return a recording's row and its lines' rows."""
    selection = packed.selection
    recording = selection.measured.recording
    if recording.fault:
        milliseconds = Counter({str(recording.fault.reason): round(1000 * recording.duration)})
        row = _recording_row(recording, recording.fault, milliseconds)
        return row | {"not_pseudo_labelled": selection.not_pseudo_labelled or None}, []
    if selection.measured.carried_path:
        return carried_entry(selection, recipe)
    evidence = load_evidence(selection.measured)
    captions = evidence.captions
    silences = [silence.span for silence in packed.silences]
    milliseconds = account(selection, evidence, [window.span for window in packed.windows] + silences)
    row = _recording_row(recording, _fault(selection, evidence, milliseconds), milliseconds) | asdict(captions.signs)
    row |= {
        "track": captions.name,
        "audio_stream": evidence.source.stream,
        "audio_channel": evidence.source.channel,
        "language": captions.language,
        "language_tagged": captions.language_tagged,
        "language_read": captions.language_read,
        "language_heard": captions.language_heard,
        "split": selection.split if packed.windows else None,
        "label_source": evidence.label_source,
        "machine_made": captions.machine_made,
        "uncaptioned": _uncaptioned_column(selection, evidence),
        "silences": [span._asdict() for span in silences],
        "passing": {"min_score": [kept.seconds for kept in packed.by_min_score]},
        "passing_error": {
            "wrong": [kept.wrong_seconds for kept in packed.by_min_score],
            "estimated": [kept.estimated_seconds for kept in packed.by_min_score],
        },
        "not_pseudo_labelled": selection.not_pseudo_labelled or None,
        "translations": _translations_column(evidence, recipe.translations),
        "score_histograms": selection.histograms.to_base64(),
        "fingerprint": fingerprint_to_base64(evidence.audio_fingerprint),
        # A recording without labels gets no priority: if captions came for it later, they would rank as old ones
        # and displace a labelled copy that the corpus already has.
        "priority": selection.priority if labelled_windows(evidence, packed.windows) else None,
    }
    return row, _line_rows(packed, evidence)


def ledger_part(recording_id: str, total_rows: int) -> int:
    """Return the number of the part that a recording goes to, in a ledger of so many rows."""
    return xxhash.xxh3_64_intdigest(recording_id.encode()) % (1 + total_rows // _ROWS_A_PART)


def write_ledger_part(number: int, entries: Iterable[tuple[Row, list[Row]]], folder: str) -> list[CorpusFile]:
    """Write one file of lines and one of recordings, holding only one recording's lines in memory at a time.

    Their name has the part's number and a hash of both, so that new files never replace those that a manifest lists.
    """
    recordings, name = [], f".{uuid.uuid4().hex}{storage.TEMPORARY_SUFFIX}"

    def line_batches() -> Iterator[pa.RecordBatch]:
        for row, lines in entries:
            recordings.append(row)
            yield pa.RecordBatch.from_pylist(lines, LINE_SCHEMA)

    lines_file = write_parquet(folder, f"ledger/lines/{name}", "ledger", LINE_SCHEMA, line_batches())
    batch = pa.RecordBatch.from_pylist(recordings, RECORDING_SCHEMA)
    drafts = [lines_file, write_parquet(folder, f"ledger/recordings/{name}", "ledger", RECORDING_SCHEMA, [batch])]
    final_name = (
        f"part-{number:06}-{xxhash.xxh3_64_hexdigest(''.join(file.sha256 for file in drafts).encode())}.parquet"
    )
    files = [replace(draft, path=draft.path.replace(name, final_name)) for draft in drafts]
    for draft, file in zip(drafts, files, strict=True):
        storage.move(storage.join(folder, draft.path), storage.join(folder, file.path))
    return files


def write_ledger(part: tuple[int, Iterable[PackedRecording]], recipe: Recipe, folder: str, work: str) -> LedgerPart:
    """Write the numbered part of the ledger into `folder`, and its credits into the work folder."""
    number, recordings = part
    totals, credits, outcomes, splits = Totals(), [], [], set()

    def entries() -> Iterator[tuple[Row, list[Row]]]:
        for packed in sorted(recordings, key=lambda packed: packed.selection.id):
            row, lines = _entry(packed, recipe)
            measured = packed.selection.measured
            if measured.failure and not totals["failed", "time"] + totals["failed", "recordings"]:
                totals["failure", measured.failure] = 1  # one example for the message
            totals.update(recording_totals(row) + failure_totals(measured))
            outcomes.append((measured.recording.id, RecordingOutcome.of(measured, row)))
            if row.get("split") and not row["source_split"]:
                splits.add((row["channel_id"], row["split"]))
            if row["kept_seconds"]:
                credits.append(attribution_line(measured.recording))
            yield row, lines

    files = write_ledger_part(number, entries(), folder)
    credits_path = storage.join(work, "credits", f"part-{number:06}")
    storage.write_bytes(credits_path, b"".join(credits))
    return LedgerPart(files, dict(totals), credits_path, outcomes, splits)
