"""Measure one recording. The result is a pure function of its audio, its captions and the models."""

from dataclasses import replace
from typing import NamedTuple

from owsmith.language.codes import UNDETERMINED, most_probable_language
from owsmith.models.vad.speech_regions import VadResult
from owsmith.pipeline.align.aligner import TrackAlignment
from owsmith.pipeline.align.encoder_pass import EncoderPass
from owsmith.pipeline.fingerprints.audio import fingerprint_audio
from owsmith.pipeline.ingest.archives import UnpackedFiles
from owsmith.pipeline.ingest.concatenated_audio import ConcatenatedAudio, decode_recording
from owsmith.pipeline.measure import subtitles
from owsmith.pipeline.measure.align_track import TrackMeasurer
from owsmith.pipeline.measure.language_id import detect_audio_language, stated_or_heard_language
from owsmith.pipeline.measure.meaning import score_translations
from owsmith.pipeline.measure.models import Models
from owsmith.pipeline.measure.nospeech import find_silences
from owsmith.pipeline.measure.owsm_v4 import measure_as_owsm_v4
from owsmith.pipeline.measure.source import measure_best_source
from owsmith.pipeline.measure.track_by_sound import choose_track_by_sound
from owsmith.pipeline.measure.tracks import (
    CaptionTrack,
    manifest_tracks,
    read_tracks,
    text_fits,
    uploaded_translations,
)
from owsmith.pipeline.measure.translated_tracks import match_translated_track
from owsmith.pipeline.measure.translations import match_translations
from owsmith.schemas.errors import BadRecording
from owsmith.schemas.evidence import Evidence, Track, TrackKind
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recipe import MeasureSettings
from owsmith.schemas.recording import Recording


class _MeasuredTrack(NamedTuple):
    """The track that labels a recording, with an aligned and scored line for each of its caption lines."""

    track: CaptionTrack
    alignment: TrackAlignment
    spoken_language: str
    is_subtitled: bool = False  # the track translates the speech, and is timed by its cues


def _measure_subtitles(
    track: CaptionTrack, spoken_language: str, decoded: ConcatenatedAudio, vad: VadResult, models: Models
) -> _MeasuredTrack:
    """Time and score a track that translates the speech."""
    alignment = subtitles.align_by_cues(track, spoken_language, vad, decoded.audio.duration)
    lines = list(decoded.trim_to_parts(alignment.lines))
    lines = subtitles.score_subtitles(lines, track.text_language, decoded.audio, models)
    return _MeasuredTrack(track, alignment._replace(lines=lines), spoken_language, is_subtitled=True)


def _measure_best_track(
    recording: Recording,
    tracks: list[CaptionTrack],
    has_transcript: bool,
    audio_lid: dict[str, float],
    decoded: ConcatenatedAudio,
    encoder_pass: EncoderPass,
    models: Models,
) -> _MeasuredTrack:
    """Choose a track and align it. If the recording proves to have no transcript, fall back on a translation."""
    track, vad = choose_track_by_sound(tracks, audio_lid, recording.language, encoder_pass, models), encoder_pass.vad
    if not text_fits(track, duration := decoded.audio.duration):
        raise BadRecording(
            Reason.TOO_MUCH_TEXT, f"{track.name} has {track.letter_count} letters for {duration:.1f} s of audio"
        )
    if not has_transcript:
        longest = max(tracks, key=lambda track: track.char_count)
        language = most_probable_language(audio_lid) if recording.language == UNDETERMINED else recording.language
        return _measure_subtitles(longest, language, decoded, vad, models)

    language = track.transcript_language(audio_lid)
    if models.settings.method == "ctc-segmentation":
        language, alignment = measure_as_owsm_v4(track, language, decoded.audio, models)
        return _MeasuredTrack(track, alignment, language)

    measurer = TrackMeasurer(track.lines, language, decoded, encoder_pass, models, track.machine_made)
    captions, alignment = measurer.measure(track.lines)
    track = replace(track, lines=captions)
    subtitle_track = subtitles.find_subtitles(track, tracks, alignment.lines, audio_lid, vad, models)
    if subtitle_track:
        return _measure_subtitles(
            subtitle_track, stated_or_heard_language(recording.language, audio_lid), decoded, vad, models
        )
    return _MeasuredTrack(track, alignment, language)


def _evidence_track(measured: _MeasuredTrack, audio_lid: dict[str, float]) -> Track:
    """Return the measured track in the form in which the evidence stores it."""
    track, alignment = measured.track, measured.alignment
    line_pairs = zip(alignment.lines, track.lines, strict=True)
    return Track(
        kind=TrackKind.CAPTIONS,
        name=track.name,
        automatic=track.automatic,
        language=measured.spoken_language,
        language_tagged=track.language_tag,
        language_read=most_probable_language(track.text_lid),
        language_heard=most_probable_language(audio_lid),
        lines=tuple(
            replace(line, utterance=caption.utterance, speaker=caption.speaker_given(line.text), sung=caption.sung)
            for line, caption in line_pairs
        ),
        uncovered=tuple(alignment.uncaptioned),
        signs=track.signs,
        subtitle_language=track.text_language if measured.is_subtitled else "",
    )


def _measure_source(recording: Recording, settings: MeasureSettings, files: UnpackedFiles) -> Evidence:
    models = Models(settings, {recording.stated_language: recording.adapted_heads})
    is_from_manifest = bool(recording.parts)
    tracks = [] if is_from_manifest else read_tracks(recording)
    with decode_recording(recording, files) as decoded:
        audio, manifest_cues = decoded.audio, decoded.cues()
        if is_from_manifest:
            tracks = list(manifest_tracks(recording, manifest_cues, decoded))
        vad = VadResult.from_audio(audio, models.vad_model())
        fingerprint = fingerprint_audio(audio)
        encoder_pass = models.encoder_pass(audio, vad)
        audio_lid = detect_audio_language(encoder_pass, models.whisper())
        has_transcript = not is_from_manifest or bool(manifest_cues)
        measured = _measure_best_track(recording, tracks, has_transcript, audio_lid, decoded, encoder_pass, models)
        track, alignment, language = measured.track, measured.alignment, measured.spoken_language
        not_silence = [*alignment.uncaptioned, *audio.damaged, *(gap.span for gap in decoded.gaps)]
        silences = find_silences(audio, vad, models.whisper(), alignment.lines, not_silence)

    manifest_translations = decoded.translations() if manifest_cues else []
    translations = list(match_translations(manifest_cues, track.lines, manifest_translations, language))
    for target_language, translated_track in sorted(uploaded_translations(tracks, language).items()):
        if target_language != track.text_language:
            translations += match_translated_track(track, alignment, translated_track, vad, language)
    captions = _evidence_track(measured, audio_lid)
    if translations and (encoder := models.sentence_encoder()):
        translations = score_translations(translations, captions, encoder)
    return Evidence(
        duration=audio.duration,
        tracks=(captions,),
        source=recording.source,
        damaged=tuple(audio.damaged),
        gaps=tuple(decoded.gaps),
        translations=tuple(translations),
        uncaptioned_hypotheses=tuple(alignment.uncaptioned_hypotheses),
        silences=tuple(silences),
        recording_id=recording.id,
        channel_id=recording.channel_id,
        digest=recording.digest,
        audio_fingerprint=fingerprint,
    )


def measure_recording(recording: Recording, settings: MeasureSettings, files: UnpackedFiles) -> Evidence:
    """Decode a recording, identify its language, align and score its best track, and match its translations.

    Raises:
        BadRecording: if the audio or the captions leave nothing to measure.
    """
    return measure_best_source(recording, files, lambda with_source: _measure_source(with_source, settings, files))
