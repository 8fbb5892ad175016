"""Know the usual names of a table's columns, and read a row's values and times by them."""

import re
from collections.abc import Mapping

from owsmith.pipeline.ingest.parsing import parse_seconds
from owsmith.schemas.corpus import Row
from owsmith.schemas.recording import Span
from owsmith.schemas.units import Seconds

# Each field's names, in order of preference. Of the texts, the likeliest to have case and punctuation comes first.
COLUMN_NAMES = {
    "audio": (
        *("audio_filepath", "audio_filename", "file_name", "path", "audio", "wav", "audio_file", "audio_path"),
        *("wav_path", "wav_filename", "filename", "filepath", "file"),
    ),
    "text": ("raw_transcription", "raw_text", "text", "sentence", "transcript", "transcription", "normalized_text"),
    "start": ("offset", "start", "start_time", "begin", "begin_time", "start_sec"),
    "end": ("end", "end_time", "end_sec", "stop"),
    "duration": ("duration", "duration_sec"),
    "language": ("source_lang", "language", "lang", "locale"),
    "speaker": ("speaker_id", "client_id", "speaker", "spk_id"),
    "id": ("utt_id", "utterance_id", "segment_id", "id", "_id"),
    "translation": ("translation", "translated_text"),
    "license": ("license",),
    "split": ("split",),
}
_NO_SPEAKER = {"n/a", "na", "none", "null", "nan", "unknown", "-", "-1"}


def column_name(heading: str) -> str:
    """Return a heading in lower case, with underscores for its spaces, hyphens and brackets."""
    return re.sub(r"[\s()-]+", "_", heading.lower().rstrip(")"))


def with_named_columns(row: Row, columns: Mapping[str, str]) -> Row:
    """Return a row that has each column that the recipe names under its field's preferred name."""
    if not columns:
        return row
    values = {column_name(str(name)): value for name, value in row.items()}
    row = dict(row)
    for field, heading in columns.items():
        if (name := column_name(heading)) in values:
            row[COLUMN_NAMES[field][0]] = values[name]
    return row


def first_text(row: Row, *names: str) -> str:
    """Return the first of the named fields that holds an integer or a string that is not blank, or an empty string."""
    for name in names:
        value = row.get(name)
        if isinstance(value, str | int) and str(value).strip():
            return str(value).strip()
    return ""


def field_text(row: Row, field: str) -> str:
    """Return a row's text for one of the fields of `COLUMN_NAMES`, or an empty string."""
    return first_text(row, *COLUMN_NAMES[field])


def speaker_of(row: Row) -> str:
    """Return a row's speaker, or an empty string if it has none or a placeholder such as `N/A`."""
    speaker = field_text(row, "speaker")
    return "" if speaker.casefold() in _NO_SPEAKER else speaker


def field_seconds(row: Row, field: str) -> Seconds | None:
    """Return a row's time for a field, or None. A column whose name ends in `_ms` is in milliseconds."""
    for name in COLUMN_NAMES[field]:
        for suffix, unit in (("", 1), ("_s", 1), ("_ms", 1000)):
            if row.get(name + suffix) not in (None, ""):
                return parse_seconds(row[name + suffix]) / unit
    return None


def row_span(row: Row) -> Span | None:
    """Return the span that a start and an end or a duration give. A row without them covers its whole file."""
    start = field_seconds(row, "start")
    # In a window of an owsmith corpus, `start` is its time in the recording that it was cut from.
    if start is None or ("source_start" in row and "offset" not in row):
        return None
    end = field_seconds(row, "end")
    if end is None:
        end = start + (field_seconds(row, "duration") or 0.0)
    return Span(start, end) if end > start else None
