"""Align a track's lines and score them. Where lines are cut into pieces, the track is aligned again."""

from owsmith.io.audio import Audio
from owsmith.models.scoring.ctc_aligner import CtcModel
from owsmith.models.scoring.universal_aligner import UniversalCtc
from owsmith.models.vad.speech_regions import VadResult
from owsmith.pipeline.align.acoustic_model import compute_emissions, emissions_by_head, emissions_if_clear
from owsmith.pipeline.align.aligner import TrackAlignment, align_track_lines
from owsmith.pipeline.align.emissions import Emissions
from owsmith.pipeline.align.folds import held_out_emissions
from owsmith.pipeline.ingest.concatenated_audio import ConcatenatedAudio
from owsmith.pipeline.measure.cut_lines import cut_at_pauses, cut_partly_wrong
from owsmith.pipeline.measure.line_scores import LineScorer
from owsmith.pipeline.measure.models import Models
from owsmith.pipeline.text.split_lines import CaptionLine


def _model_and_emissions(
    captions: list[CaptionLine], language: str, audio: Audio, vad: VadResult, models: Models
) -> tuple[CtcModel, Emissions]:
    """Run the language's CTC model. In audio that is too unclear for a named one, the universal one takes its place."""
    model = models.aligner(language)
    if not isinstance(model, UniversalCtc):
        if emissions := emissions_if_clear(audio, vad, model, language):
            return model, emissions
        model = models.universal_aligner(language)
    if heads := models.heads_for(language, model):
        unadapted, *by_fold = emissions_by_head(audio, vad, model, [None, *heads])
        return model, held_out_emissions(unadapted, by_fold, captions, language, vad, model)
    return model, compute_emissions(audio, vad, model, language)


def align_track(
    captions: list[CaptionLine], language: str, decoded: ConcatenatedAudio, vad: VadResult, models: Models
) -> tuple[list[CaptionLine], TrackAlignment]:
    """Return the caption lines after any cutting, and an alignment that has a scored `Line` for each of them."""
    ctc_model, emissions = _model_and_emissions(captions, language, decoded.audio, vad, models)
    scorer = LineScorer(decoded.audio, models)

    def align(lines: list[CaptionLine]) -> TrackAlignment:
        return align_track_lines(lines, language, emissions, vad, ctc_model)

    def score(unscored: TrackAlignment) -> TrackAlignment:
        return unscored._replace(lines=scorer.score_lines(list(decoded.trim_to_parts(unscored.lines))))

    alignment = align(captions)
    phrases = list(cut_at_pauses(captions, alignment.lines, vad))
    alignment = score(align(phrases) if len(phrases) > len(captions) else alignment)
    pieces = list(cut_partly_wrong(phrases, alignment.lines))
    return pieces, score(align(pieces)) if len(pieces) > len(phrases) else alignment
