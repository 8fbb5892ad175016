"""Describe a recording's windows as rows of the corpus, without their audio."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from owsmith.language.codes import UNDETERMINED, confusable_languages
from owsmith.language.words import join_texts
from owsmith.pipeline.pack.translations import TranslatedTrack, translated_track
from owsmith.pipeline.text.written_words import timed_words
from owsmith.schemas.corpus import UNLABELLED, Row
from owsmith.schemas.evidence import Evidence, Line, Silence, Track, TrackKind
from owsmith.schemas.reasons import Repair
from owsmith.schemas.recording import Recording, Span
from owsmith.schemas.selection import PackedRecording, Selection, Window
from owsmith.schemas.window_ids import window_id


def spoken_window_id(recording_id: str, evidence: Evidence, window: Window) -> str:
    """Return the id of a window of the recording's own lines, as opposed to one of a translation's."""
    return window_id(recording_id, window.span, evidence.line_tracks[window.lines[0]].subtitle_language or None)


def _common_columns(recording: Recording, span: Span, language: str, target: str | None = None) -> Row:
    return {
        "id": window_id(recording.id, span, target),
        "recording_id": recording.id,
        "channel_id": recording.channel_id,
        "start": span.start,
        "duration": round(span.end - span.start, 3),
        "language": language,
        "target_language": target or language,
        "license": recording.license,
        "author": recording.author,
        "source_url": recording.source_url,
        "label_error": None,
        "sung": False,
    }


def _repairs(track: Track, lines: list[Line], is_matched_track: bool) -> list[str]:
    """Return the repairs that were made to a window's lines. They differ only in whether words were corrected."""
    line, repairs = lines[0], []
    is_mistagged = track.language_tagged not in {UNDETERMINED, *confusable_languages(track.text_language(line))}
    if track.kind == TrackKind.CAPTIONS and is_mistagged:
        repairs.append(Repair.LANGUAGE_CORRECTED)
    if is_matched_track:
        repairs.append(Repair.MATCHED_TRACK)
    if track.subtitle_language:
        repairs.append(Repair.CAPTION_TIMED)
    if track.kind == TrackKind.PSEUDO_LABELS:
        repairs.append(Repair.RELABELLED)
    if any(line.corrected for line in lines):
        repairs.append(Repair.WORDS_CORRECTED)
    if any(line.replaced_text for line in lines):
        repairs.append(Repair.CORRECTED_IN_REVIEW)
    if line.restored:
        repairs.append(Repair.RESTORED)
    return [str(repair) for repair in repairs]


def _segments(lines: list[Line], window_start: float) -> list[Row]:
    """Return each line's text and speaker, with its times from the start of the window."""
    segments = []
    for line in lines:
        if line.alignment:
            start, end = (round(time - window_start, 3) for time in line.alignment.span)
            segments.append({"start": start, "end": end, "text": line.text, "speaker": line.speaker or None})
    return segments


def _words(lines: list[Line], window_start: float) -> list[Row] | None:
    """Return each word as it is written, with its times from the start of the window, or None if any has no time."""
    rows = []
    for line in lines:
        if not (words := timed_words(line)):
            return None
        for start, end, text in words:
            rows.append({"start": round(start - window_start, 3), "end": round(end - window_start, 3), "text": text})
    return rows


def _labelled_row(
    recording: Recording,
    window: Window,
    track: Track,
    lines: list[Line],
    score: float,
    previous_text: str | None,
    translation: TranslatedTrack | None = None,
) -> Row:
    """Return the row of an `asr` or `st` window."""
    text = join_texts(line.text for line in lines)
    target = translation.language if translation else track.subtitle_language or None
    transcript = join_texts(line.raw for line in lines) if translation else text
    is_matched_track = bool(translation and translation.from_track)  # those are always uploaded by people
    return _common_columns(recording, window.span, lines[0].language, target) | {
        "task": "st" if target else "asr",
        "text": text,
        "segments": _segments(lines, window.span.start),
        "words": None if target else _words(lines, window.span.start),
        "transcript": None if track.subtitle_language else transcript,
        "prev_text": previous_text if window.follows else None,
        "label_source": "uploaded" if is_matched_track else track.label_source,
        "score": score,
        "sung": any(line.sung for line in lines),
        "machine_made": track.kind == TrackKind.PSEUDO_LABELS or (track.machine_made and not is_matched_track),
        "repairs": _repairs(track, lines, is_matched_track),
    }


def _unlabelled_row(recording: Recording, window: Window, language: str) -> Row:
    return _common_columns(recording, window.span, language) | {
        "task": UNLABELLED,
        "text": "",
        "segments": [],
        "words": None,
        "transcript": None,
        "prev_text": None,
        "label_source": "none",
        "score": None,
        "machine_made": False,
        "repairs": [],
    }


def _nospeech_row(recording: Recording, evidence: Evidence, language: str, silence: Silence) -> Row:
    return _common_columns(recording, silence.span, language) | {
        "task": "nospeech",
        "text": "",
        "segments": [],
        "words": None,
        "transcript": "",
        "prev_text": None,
        "label_source": evidence.label_source,
        "score": silence.probability,
        "machine_made": False,
        "repairs": [str(Repair.SAMPLED_SILENCE)],
    }


def _label_error(selection: Selection, window: Window) -> float | None:
    """Return the mean expected error of a window's lines, weighted by their length, or None if one has none."""
    errors = [error for index in window.lines if (error := selection.errors[index]) is not None]
    if len(errors) < len(window.lines):
        return None
    return round(fmean(errors, [selection.lengths[index] for index in window.lines]), 6)


def _spoken_rows(selection: Selection, evidence: Evidence, windows: Sequence[Window]) -> Iterator[Row]:
    recording, previous_text = selection.measured.recording, None
    for window in windows:
        track = evidence.line_tracks[window.lines[0]]
        lines = [evidence.lines[index] for index in window.lines]
        if track.kind == TrackKind.UNLABELLED:
            yield _unlabelled_row(recording, window, lines[0].language)
            continue
        score = min(selection.scores[index] for index in window.lines)
        row = _labelled_row(recording, window, track, lines, score, previous_text)
        previous_text = row["text"]
        yield row | {"label_error": _label_error(selection, window)}


def _translated_rows(recording: Recording, translation: TranslatedTrack, windows: Sequence[Window]) -> Iterator[Row]:
    previous_text = None
    for window in windows:
        passages = [translation.track.lines[index] for index in window.lines]
        score = min(translation.scores[index] for index in window.lines)
        row = _labelled_row(recording, window, translation.track, passages, score, previous_text, translation)
        previous_text = row["text"]
        yield row


def window_rows(packed: PackedRecording, evidence: Evidence) -> Iterator[Row]:
    """Yield a row for each of a recording's windows: its own lines', then its silences', then its translations'."""
    selection = packed.selection
    recording = selection.measured.recording
    yield from _spoken_rows(selection, evidence, packed.windows)
    for silence in packed.silences:
        yield _nospeech_row(recording, evidence, evidence.lines[packed.windows[0].lines[0]].language, silence)
    for language, windows in packed.translated.items():
        yield from _translated_rows(recording, translated_track(selection, evidence, language), windows)
