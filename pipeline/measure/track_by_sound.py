"""Choose between caption tracks by aligning them, where audio language ID cannot tell which is spoken."""

from statistics import median

from owsmith.language.codes import UNDETERMINED, confusable_languages
from owsmith.pipeline.align.aligner import Aligner, align_track_lines
from owsmith.pipeline.align.encoder_pass import EncoderPass
from owsmith.pipeline.measure.models import Models
from owsmith.pipeline.measure.tracks import CaptionTrack, choose_track, text_fits
from owsmith.schemas.thresholds import MAX_COST_PER_LETTER

_MAX_RIVALS = 8


def choose_track_by_sound(
    tracks: list[CaptionTrack],
    audio_lid: dict[str, float],
    stated_language: str,
    encoder_pass: EncoderPass,
    models: Models,
) -> CaptionTrack:
    """Return the track that is most likely to be a good transcript.

    Whisper hears a language that it lacks, or knows badly, as another, and so favours a translation into that one. So
    unless the metadata agrees with its choice, tracks in the stated language or in one that it lacks are aligned too.
    """
    chosen, duration = choose_track(tracks, audio_lid, stated_language), encoder_pass.audio.duration
    chosen_languages = confusable_languages(chosen.transcript_language(audio_lid))
    if stated_language in chosen_languages - {UNDETERMINED}:
        return chosen
    by_language: dict[str, list[CaptionTrack]] = {}
    for track in tracks:
        language = track.transcript_language(audio_lid)
        may_be_unheard = language == stated_language or language not in audio_lid
        if may_be_unheard and language not in chosen_languages and text_fits(track, duration):
            by_language.setdefault(language, []).append(track)
    rivals = [choose_track(same, audio_lid, stated_language) for same in by_language.values()]
    if not (rivals and audio_lid and text_fits(chosen, duration)):
        return chosen
    rivals.sort(key=lambda track: (track.language_tag != stated_language, track.automatic))
    model = models.universal_aligner(UNDETERMINED)
    aligner = Aligner(encoder_pass.emissions(model), encoder_pass.vad, model)

    def cost_per_letter(track: CaptionTrack) -> float:
        lines = align_track_lines(track.lines, track.transcript_language(audio_lid), aligner).lines
        costs = [line.alignment and line.alignment.path_cost for line in lines if line.text]
        return min(median(cost.per_letter if cost else MAX_COST_PER_LETTER for cost in costs), MAX_COST_PER_LETTER)

    return min([chosen, *rivals[:_MAX_RIVALS]], key=cost_per_letter)
