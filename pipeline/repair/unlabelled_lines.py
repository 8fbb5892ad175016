"""Cut speech into lines without text. Each keeps its CTC hypothesis, which is no label but serves later checks."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from owsmith.io.audio import Audio
from owsmith.language.codes import confusable_languages, most_probable_language
from owsmith.language.words import fold_word
from owsmith.models.vad.speech_regions import VadResult
from owsmith.pipeline.align.acoustic_model import compute_emissions
from owsmith.pipeline.align.alphabet import Alphabet
from owsmith.pipeline.align.emissions import GreedyHypothesis
from owsmith.pipeline.ingest.archives import UnpackedFiles
from owsmith.pipeline.ingest.concatenated_audio import decode_recording
from owsmith.pipeline.measure.language_id import detect_audio_language, language_posterior
from owsmith.pipeline.measure.models import Models
from owsmith.pipeline.repair.muted_audio import mute_outside
from owsmith.pipeline.runtime.spare_cores import map_on_spare_cores
from owsmith.schemas.evidence import Evidence, Line, LineAlignment, Track, TrackKind, Word
from owsmith.schemas.recipe import MeasureSettings
from owsmith.schemas.recording import Span
from owsmith.schemas.selection import Measured
from owsmith.schemas.spans import round_span
from owsmith.schemas.units import SAMPLE_RATE, WINDOW_SECONDS, Seconds

_MAX_PAUSE_SECONDS: Seconds = 2.0
_PADDING_SECONDS: Seconds = 0.2
_MIN_SPEECH_SECONDS: Seconds = 0.8
_MAX_LINE_SECONDS: Seconds = 7.0
# Language ID of a block overrules the recording's language only if the block is this long, and the result this sure.
_MIN_LID_SECONDS: Seconds = 4.0
_MIN_LID_PROBABILITY = 0.9


def speech_runs(vad: VadResult, region: Span) -> Iterator[Span]:
    """Yield the padded spans of speech in a region, joined across short pauses."""
    runs: list[Span] = []
    for span in vad.speech_regions(region):
        if runs and span.start - runs[-1].end <= _MAX_PAUSE_SECONDS:
            runs[-1] = Span(runs[-1].start, span.end)
        else:
            runs.append(span)
    for run in runs:
        if vad.speech_seconds(run) >= _MIN_SPEECH_SECONDS:
            yield Span(max(run.start - _PADDING_SECONDS, region.start), min(run.end + _PADDING_SECONDS, region.end))


def _hypothesis_words(audio: Audio, vad: VadResult, language: str, models: Models) -> Iterator[Word]:
    """Yield the words of the CTC model's greedy hypothesis, with their times."""
    model = models.aligner(language)
    greedy = GreedyHypothesis.from_emissions(
        compute_emissions(audio, vad, model, language), model.blank, Alphabet(model.symbols).letter_of_column
    )
    frame_seconds = model.frame_samples / SAMPLE_RATE
    symbols = [model.symbols[column] for column in greedy.columns.tolist()]
    timed_symbols = zip(symbols, greedy.column_frames.tolist(), strict=True)
    for is_space, group in groupby(timed_symbols, lambda timed: timed[0] == " "):
        letters, frames = zip(*group, strict=True)
        text = "" if is_space else fold_word("".join(letters))
        if text:
            yield Word(text, round(frames[0] * frame_seconds, 3), round((frames[-1] + 1) * frame_seconds, 3))


def _block_language(block: Span, probabilities: dict[str, float], recording_language: str) -> str:
    language = most_probable_language(probabilities)
    if language in confusable_languages(recording_language) or probabilities[language] < _MIN_LID_PROBABILITY:
        return recording_language
    return language if block.end - block.start >= _MIN_LID_SECONDS else recording_language


def _lines(audio: Audio, vad: VadResult, runs: list[Span], models: Models) -> Iterator[Line]:
    """Cut the runs of speech into blocks for language ID, and yield the lines that each block is cut into."""
    whisper = models.second_whisper() or models.whisper()
    blocks = [block for run in runs for block in vad.split_at_pauses(run, WINDOW_SECONDS - 1)]
    recording_language = most_probable_language(detect_audio_language(models.encoder_pass(audio, vad), whisper))
    words = _hypothesis_words(audio, vad, recording_language, models)
    word = next(words, None)
    posteriors = map_on_spare_cores(lambda block: whisper.encode(audio.clip(block)).languages, blocks, (0.85, 1.0))
    for block, probabilities in zip(blocks, posteriors, strict=True):
        language = _block_language(block, probabilities, recording_language)
        for span in map(round_span, vad.split_at_pauses(block, _MAX_LINE_SECONDS)):
            line_words = []
            while word and word.start < span.end:
                if word.start >= span.start:
                    line_words.append(word)
                word = next(words, None)
            alignment = LineAlignment(span, tuple(line_words), " ".join(text for text, _, _ in line_words))
            yield Line("", "", None, alignment, language, audio_lid=language_posterior(probabilities, language))


def add_unlabelled_lines(
    measured: Measured, regions: Sequence[Span] | None, settings: MeasureSettings, files: UnpackedFiles
) -> Evidence:
    """Return the recording's evidence with a track that has a line for each piece of speech in the regions."""
    models = Models(settings)
    with decode_recording(measured.recording, files) as decoded:
        audio, vad, audible, _, evidence = mute_outside(decoded, regions, measured, models)
        runs = [run for region in audible for run in speech_runs(vad, region)]
        lines = list(_lines(audio, vad, runs, models)) if runs else []
    if not lines:
        return evidence
    # Anything may lie between two lines that do not touch, such as labelled speech, so no window may cross it.
    spans = [line.alignment.span for line in lines if line.alignment]
    between = [Span(before.end, after.start) for before, after in pairwise(spans) if before.end < after.start]
    return evidence.with_track(Track.added(TrackKind.UNLABELLED, lines, between))
