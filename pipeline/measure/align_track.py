"""Align a track's lines and score them. Where lines are cut into pieces, the track is aligned again."""

from dataclasses import replace

from owsmith.io.audio import Audio
from owsmith.language.lexicon import unknown_word_share
from owsmith.models.scoring.ctc_aligner import CtcModel
from owsmith.models.scoring.universal_aligner import UniversalCtc
from owsmith.models.vad.speech_regions import VadResult
from owsmith.pipeline.align.acoustic_model import compute_emissions, emissions_by_head, emissions_if_clear
from owsmith.pipeline.align.aligner import Aligner, TrackAlignment, align_track_lines
from owsmith.pipeline.align.emissions import Emissions
from owsmith.pipeline.align.folds import held_out_emissions
from owsmith.pipeline.ingest.concatenated_audio import ConcatenatedAudio
from owsmith.pipeline.measure.cut_lines import cut_around_disputed_words, cut_at_pauses, cut_partly_wrong
from owsmith.pipeline.measure.decoys import decoy_texts
from owsmith.pipeline.measure.line_scores import LineScorer
from owsmith.pipeline.measure.models import Models
from owsmith.pipeline.text.split_lines import CaptionLine
from owsmith.schemas.evidence import LineAlignment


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


class TrackMeasurer:
    """Aligns and scores lines against one recording, whose CTC emissions it computes once.

    `captions` choose which adapted head reads each stretch of the audio.
    """

    def __init__(
        self,
        captions: list[CaptionLine],
        language: str,
        decoded: ConcatenatedAudio,
        vad: VadResult,
        models: Models,
        is_machine_made: bool,
    ) -> None:
        self._language, self._decoded, self._vad, self._is_machine_made = language, decoded, vad, is_machine_made
        model, emissions = _model_and_emissions(captions, language, decoded.audio, vad, models)
        self._aligner = Aligner(emissions, vad, model)
        self._scorer = LineScorer(decoded.audio, models, self.force, is_machine_made)

    def align(self, captions: list[CaptionLine]) -> TrackAlignment:
        """Return the lines' alignment, without scores."""
        return align_track_lines(captions, self._language, self._aligner)

    def _looked_up(self, text: str, alignment: LineAlignment) -> LineAlignment:
        """Add the share of unknown words to a machine-made text's alignment."""
        if not self._is_machine_made:
            return alignment
        in_hypothesis = None if alignment.is_universal else unknown_word_share(alignment.hypothesis, self._language)
        in_text = unknown_word_share(text, self._language)
        return replace(alignment, unknown_word_share=in_text, unknown_hypothesis_share=in_hypothesis)

    def force(self, text: str, place: LineAlignment) -> LineAlignment | None:
        """Align another text in the place of an aligned line. Return None if it does not fit there."""
        alignment = self._aligner.force(text, self._language, place)
        return alignment and self._looked_up(text, alignment)

    def _score(self, unscored: TrackAlignment) -> TrackAlignment:
        lines = [
            replace(line, alignment=line.alignment and self._looked_up(line.text, line.alignment))
            for line in self._decoded.trim_to_parts(unscored.lines)
        ]
        decoys = {lines[index]: text for index, text in decoy_texts(lines, self._is_machine_made)}
        return unscored._replace(lines=self._scorer.score_lines(lines, decoys))

    def measure(self, captions: list[CaptionLine]) -> tuple[list[CaptionLine], TrackAlignment]:
        """Return the caption lines after any cutting, and an alignment that has a scored `Line` for each of them."""
        alignment = self.align(captions)
        phrases = list(cut_at_pauses(captions, alignment.lines, self._vad))
        if len(phrases) > len(captions):
            alignment = self.align(phrases)
        if self._is_machine_made:  # its scores come from the alignment alone
            pieces = list(cut_around_disputed_words(phrases, alignment.lines, self._vad))
        else:
            alignment = self._score(alignment)
            pieces = list(cut_partly_wrong(phrases, alignment.lines))
            if len(pieces) == len(phrases):
                return pieces, alignment
        return pieces, self._score(self.align(pieces) if len(pieces) > len(phrases) else alignment)
