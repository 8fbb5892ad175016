"""Prepare a recording for a repair that must hear only some regions of it."""

from collections.abc import Sequence
from typing import NamedTuple

from owsmith.io.audio import Audio
from owsmith.language.codes import most_probable_language
from owsmith.models.vad.speech_regions import PAUSE_THRESHOLD, VadResult
from owsmith.pipeline.evidence import load_evidence
from owsmith.pipeline.fingerprints.audio import fingerprint_audio
from owsmith.pipeline.ingest.concatenated_audio import ConcatenatedAudio
from owsmith.pipeline.measure.language_id import detect_audio_language
from owsmith.pipeline.measure.models import Models
from owsmith.schemas.evidence import Evidence, Track, TrackKind, missing_audio
from owsmith.schemas.recording import Span
from owsmith.schemas.selection import Measured
from owsmith.schemas.spans import complement, round_span


class MutedAudio(NamedTuple):
    """A recording's audio, silenced outside some regions."""

    audio: Audio
    vad: VadResult
    regions: Sequence[Span]
    muted: list[Span]
    evidence: Evidence  # with an empty caption track, for a recording that had none


def mute_outside(
    decoded: ConcatenatedAudio, regions: Sequence[Span] | None, measured: Measured, models: Models
) -> MutedAudio:
    """Silence the audio outside the regions, and run VAD on it. With None, all that could be decoded is kept."""
    audio, recording = decoded.audio, measured.recording
    if regions is None:
        regions = list(complement(missing_audio(audio.damaged, decoded.gaps), audio.duration))
    fingerprint = b"" if measured.evidence_path else fingerprint_audio(audio)
    muted = list(complement(regions, audio.duration))
    for span in muted:
        audio.mute(span)
    vad = VadResult.from_audio(audio, models.vad_model())
    if measured.evidence_path:
        return MutedAudio(audio, vad, regions, muted, load_evidence(measured))
    language = most_probable_language(detect_audio_language(models.encoder_pass(audio, vad), models.whisper()))
    no_captions = Track(
        TrackKind.CAPTIONS,
        lines=(),
        language=language,
        language_tagged=recording.language,
        language_read=language,
        language_heard=language,
        uncovered=tuple(map(round_span, vad.speech_regions(Span(0.0, audio.duration), PAUSE_THRESHOLD))),
    )
    evidence = Evidence(
        audio.duration,
        (no_captions,),
        damaged=tuple(audio.damaged),
        gaps=tuple(decoded.gaps),
        recording_id=recording.id,
        channel_id=recording.channel_id,
        digest=recording.digest,
        audio_fingerprint=fingerprint,
    )
    return MutedAudio(audio, vad, regions, muted, evidence)
