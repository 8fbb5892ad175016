"""Convert a row of a table or of JSONL to an utterance, recognising its fields by their usual names."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from owsmith.language.codes import UNDETERMINED, to_iso639_3
from owsmith.pipeline.ingest.formats.columns import COLUMN_NAMES, field_seconds, field_text, first_text, speaker_of
from owsmith.pipeline.ingest.formats.known_ids import implied_by_id
from owsmith.pipeline.ingest.join import parent_from_id
from owsmith.pipeline.ingest.manifests import ManifestFile, ParentRecording, Utterance
from owsmith.pipeline.ingest.parsing import parse_seconds
from owsmith.schemas.corpus import Row
from owsmith.schemas.recording import AudioLocation, AudioPart, Cue, Span, Translation

# Only corpora that a recogniser transcribed have these fields: Emilia in its two forms, and Granary in its three.
_SIGNS_OF_PSEUDO_LABELS = [
    {"dnsmos", "wav"},
    {"dnsmos", "phone_count"},
    {"original_audio_id", "translation_en"},
    {"original_source_id", "dataset_source"},
    {"decodercontext", "segment_id"},
]


def _first_language(row: Row, *names: str) -> str:
    """Return the ISO 639-3 code from the first of the named fields that holds a language code.

    Others are skipped: FLEURS, for one, has both a language's name and a number for it, and neither is a code.
    """
    for name in names:
        language = to_iso639_3(first_text(row, name).strip("<>"))
        if language != UNDETERMINED:
            return language
    return UNDETERMINED


def _parse_translations(value: Any, target_language: str, span: Span | None) -> Iterator[Translation]:
    """Parse a translation field, which holds one text in `target_language` or a mapping from language to text."""
    texts = value if isinstance(value, dict) else {target_language: value}
    for tag, text in texts.items():
        if isinstance(text, str) and text.strip() and to_iso639_3(tag) != UNDETERMINED:
            yield Translation(to_iso639_3(tag), (Cue(text, span),))


def _segment_cue(segment: Row) -> Cue:
    span = Span(parse_seconds(segment["start"]), parse_seconds(segment["end"]))
    return Cue(first_text(segment, "text"), span, speaker=speaker_of(segment))


def _is_automatic(row: Row) -> bool:
    is_stated = row.get("label_source") in ("automatic", "model")
    return is_stated or any(row.keys() >= fields for fields in _SIGNS_OF_PSEUDO_LABELS)


def _parent(row: Row, recording_id: str) -> ParentRecording | None:
    """Return the recording that a row's own audio was cut from, if the row or its id tells."""
    for id_field, start_field in (
        ("source_recording_id", "source_start"),
        ("original_audio_id", "original_audio_offset"),
    ):
        if row.get(id_field) and row.get(start_field) is not None:
            return ParentRecording(str(row[id_field]), start=max(parse_seconds(row[start_field]), 0.0))
    return parent_from_id(recording_id)


def _with_texts(part: AudioPart, row: Row, cues: tuple[Cue, ...], language: str, span: Span | None) -> AudioPart:
    """Add a row's transcript and translations to its part. `cues` have its text field, which may be either."""
    target_language = _first_language(row, "target_language", "target_lang")
    is_translated = target_language not in (language, UNDETERMINED)
    translation = row.get("translation") or row.get("translated_text") or {"en": row.get("translation_en")}
    if is_translated and first_text(row, "answer") not in ("", field_text(row, "text")) and field_text(row, "text"):
        translation = row["answer"]  # as in Granary
    if translations := tuple(_parse_translations(translation, target_language, span)):
        part = replace(part, translations=translations)
    elif is_translated and not row.get("translation"):
        transcript = first_text(row, "transcript", "source_text", "src_text")
        return replace(part, translations=(Translation(target_language, cues, transcript),))
    return replace(part, cues=tuple(cue for cue in cues if cue.text))


def row_to_utterance(
    manifest: ManifestFile,
    row: Row,
    audio: AudioLocation,
    recording_id: str,
    span: Span | None = None,
    related_rows: Sequence[Row] = (),
    corpus_license: str = "",
) -> Utterance:
    """Build the utterance that a row describes.

    Args:
        manifest: The file that holds the row.
        row: The fields, by name.
        audio: The row's audio.
        recording_id: The id of that audio.
        span: Where in the audio the row's text is spoken, or None for all of it.
        related_rows: Other entries for the same audio, whose licences and splits count as well as the row's.
        corpus_license: The licence, if the rows state none.
    """
    language, speaker = _first_language(row, *COLUMN_NAMES["language"]), speaker_of(row)
    cues: tuple[Cue, ...] = (Cue(field_text(row, "text") or first_text(row, "answer"), span, speaker=speaker),)
    part = AudioPart(audio, duration=0.0 if span else max(field_seconds(row, "duration") or 0.0, 0.0))
    if "source_start" in row:  # a window of an owsmith corpus
        cues = tuple(_segment_cue(segment) for segment in row["segments"])
        part = replace(part, follows=row.get("prev_text") is not None)
    elif "original_audio_offset" in row:  # its maker dropped some utterances, so a gap may hold speech
        part = replace(part, follows=False)
    implied = implied_by_id(recording_id, manifest.path)
    return manifest.make_utterance(
        recording_id,
        _with_texts(part, row, cues, language, span),
        None if span and "source_start" not in row else _parent(row, recording_id),
        segment_id="" if "source_start" in row else field_text(row, "id"),
        rows=[row, *related_rows],
        language=language,
        channel_id=first_text(row, "channel_id") or speaker or implied.channel_id,
        license=implied.license or corpus_license,
        author=first_text(row, "author"),
        source_url=first_text(row, "source_url"),
        automatic=_is_automatic(row),
    )
