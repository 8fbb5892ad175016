"""Align a track's lines and score them. Where lines are cut into pieces, the track is aligned again."""

from dataclasses import replace

from owsmith.language.lexicon import unknown_word_share
from owsmith.models.scoring.ctc_aligner import CtcModel
from owsmith.models.scoring.universal_aligner import UniversalCtc
from owsmith.pipeline.align.acoustic_model import emissions_if_clear
from owsmith.pipeline.align.aligner import Aligner, TrackAlignment, align_track_lines
from owsmith.pipeline.align.emissions import Emissions
from owsmith.pipeline.align.encoder_pass import EncoderPass
from owsmith.pipeline.align.folds import held_out_emissions
from owsmith.pipeline.ingest.concatenated_audio import ConcatenatedAudio
from owsmith.pipeline.measure.cut_lines import cut_around_disputed_words, cut_at_pauses, cut_partly_wrong
from owsmith.pipeline.measure.line_scores import LineScorer
from owsmith.pipeline.measure.models import Models
from owsmith.pipeline.measure.second_aligner import recheck_doubtful_lines
from owsmith.pipeline.text.split_lines import CaptionLine
from owsmith.schemas.evidence import LineAlignment


def _model_and_emissions(
    model: CtcModel, captions: list[CaptionLine], language: str, encoder_pass: EncoderPass, models: Models
) -> tuple[CtcModel, Emissions]:
    """Run a CTC model. In audio that is too unclear for a named one, the universal one takes its place."""
    vad = encoder_pass.vad
    if not isinstance(model, UniversalCtc):
        if emissions := emissions_if_clear(encoder_pass.audio, vad, model, language):
            return model, emissions
        model = models.universal_aligner(language)
    encoder_pass = encoder_pass.for_model(model)
    emissions = encoder_pass.emissions(model)
    if by_fold := [encoder_pass.emissions(model, head) for head in models.heads_for(language, model)]:
        emissions = held_out_emissions(emissions, by_fold, captions, language, vad, model)
    return model, emissions


class TrackMeasurer:
    """Aligns and scores lines against one recording, whose CTC emissions it computes once.

    `captions` choose which adapted head reads each stretch of the audio.
    """

    def __init__(
        self,
        captions: list[CaptionLine],
        language: str,
        decoded: ConcatenatedAudio,
        encoder_pass: EncoderPass,
        models: Models,
        is_machine_made: bool,
    ) -> None:
        self._language, self._decoded, self._is_machine_made = language, decoded, is_machine_made
        self._pass, self._vad, self._models = encoder_pass, encoder_pass.vad, models
        # Whisper must clear most lines, and cheaply. It cannot check a recogniser's text at all.
        can_clear_lines = not is_machine_made and encoder_pass.encoder.serves(models.whisper().network)
        self._has_second_aligner = can_clear_lines and models.settings.has_second_aligner(language)
        model = models.universal_aligner(language) if self._has_second_aligner else models.aligner(language)
        model, emissions = _model_and_emissions(model, captions, language, encoder_pass, models)
        self._aligner = Aligner(emissions, self._vad, model)
        self._scorer = LineScorer(encoder_pass, models, self.force, isinstance(model, UniversalCtc), is_machine_made)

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
        return unscored._replace(lines=self._scorer.score_lines(lines))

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
            pieces = list(cut_partly_wrong(phrases, alignment.lines, self._has_second_aligner))
        if len(pieces) > len(phrases):
            alignment = self._score(self.align(pieces))
        elif self._is_machine_made:
            alignment = self._score(alignment)
        if self._has_second_aligner:
            alignment = recheck_doubtful_lines(alignment, self._language, self._pass, self._models)
        return pieces, alignment
