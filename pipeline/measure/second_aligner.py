"""Check the lines that the universal aligner and Whisper leave in doubt with a dearer CTC model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from owsmith.pipeline.align.acoustic_model import emissions_if_clear
from owsmith.pipeline.align.aligner import Aligner, TrackAlignment, excerpt_span
from owsmith.pipeline.align.encoder_pass import EncoderPass
from owsmith.pipeline.measure.line_features import TrackNorms, typed_log_ratio
from owsmith.pipeline.measure.line_scores import LineScorer
from owsmith.pipeline.measure.models import Models
from owsmith.schemas.evidence import Line
from owsmith.schemas.recording import Span

# The line model's log ratio. About one wrong line in a hundred is below it, and seven right ones in eight.
_DOUBTFUL_ABOVE_LOG_RATIO = -2.0


def _doubtful_indices(lines: Sequence[Line], language: str) -> list[int]:
    norms = TrackNorms.of(lines)
    return [
        index
        for index, line in enumerate(lines)
        if line.alignment
        and line.language == language
        and typed_log_ratio(line.alignment, line.whisper_scores, norms) > _DOUBTFUL_ABOVE_LOG_RATIO
    ]


def _spans_to_hear(track: TrackAlignment, doubtful: set[int]) -> Iterator[Span]:
    """Yield the spans of the doubtful lines, and those whose hypothesis the ledger shows in place of a line."""
    for index, line in enumerate(track.lines):
        if line.alignment and index in doubtful:
            yield line.alignment.span
        elif not line.alignment and line.cue and line.unaligned_hypothesis:
            yield excerpt_span(line.cue)
    yield from map(excerpt_span, track.uncaptioned)


def recheck_doubtful_lines(
    track: TrackAlignment, language: str, encoder_pass: EncoderPass, models: Models
) -> TrackAlignment:
    """Align each doubtful line of a typed track again in its place, with `measure.aligner`, and score it again.

    Nothing changes where the audio is too unclear for that model.
    """
    doubtful = _doubtful_indices(track.lines, language)
    if not (spans := list(_spans_to_hear(track, set(doubtful)))):
        return track
    model = models.aligner(language)
    if not (emissions := emissions_if_clear(encoder_pass.audio, encoder_pass.vad, model, language, spans)):
        return track
    aligner, realigned, uncaptioned = Aligner(emissions, encoder_pass.vad, model), {}, list(track.uncaptioned)
    for index in doubtful:
        line = track.lines[index]
        assert line.alignment
        alignment, other_speech = aligner.realign(line.text, language, line.alignment)
        if alignment and alignment.in_vocabulary:
            uncaptioned += other_speech
            realigned[index] = replace(line, alignment=alignment, audio_lid=None, whisper_scores=None, decoy=None)
    scorer = LineScorer(
        encoder_pass, models, lambda text, place: aligner.force(text, language, place), shares_pass=True
    )
    rescored = dict(zip(realigned, scorer.score_lines(list(realigned.values())), strict=True))

    def updated(line: Line) -> Line:
        if line.alignment:  # decoys must be measured as a wrong line would be, which is by the second aligner
            return replace(line, decoy=None)
        return replace(line, unaligned_hypothesis=aligner.hypothesis_excerpt(line.cue)) if line.cue else line

    lines = [rescored.get(index) or updated(line) for index, line in enumerate(track.lines)]
    uncaptioned.sort()
    return TrackAlignment(lines, uncaptioned, list(map(aligner.hypothesis_excerpt, uncaptioned)))
