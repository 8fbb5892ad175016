"""Decode a test set with one model, and count the errors in each window."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from owsmith.language.normalise import normalised_words
from owsmith.schemas.corpus import Row
from owsmith.schemas.transcript import Segment
from owsmith.schemas.units import WINDOW_SECONDS, Seconds
from owsmith.trainer.data.audio import to_pcm16
from owsmith.trainer.data.datasets import BAD_AUDIO
from owsmith.trainer.data.index import LanguagePair
from owsmith.trainer.data.noise import add_pink_noise
from owsmith.trainer.data.window_hashes import hashes_to_look_up
from owsmith.trainer.evaluation import metrics
from owsmith.trainer.evaluation.biasing import BiasingList
from owsmith.trainer.evaluation.decode import DecodeRequest, EvaluationDecoder
from owsmith.trainer.evaluation.inputs import TestItem

_WINDOWS_PER_CHUNK = {"cpu": 48, "cuda": 512}  # whose audio is in memory at once; a long recording counts as several
_DETAIL_COLUMNS = ("id", "recording_id", "start", "duration", "language", "target_language", "task")


@dataclass
class ScoredWindow:
    """The counts of each metric for one test window, and the fields that reports group windows by."""

    index: int  # in the whole test set
    corpus_index: int
    recording_id: str
    task: LanguagePair
    seconds: Seconds
    is_repetition_failure: bool = False
    is_trained_on: bool = False
    counts: metrics.Counts = field(default_factory=dict)
    details: Row = field(default_factory=dict)  # its entry in the report's `utterances`


@dataclass(frozen=True)
class ScoringOptions:
    """The settings of the metrics that go beyond a plain error rate."""

    timestamp_stride: int  # timestamps need a decoding pass of their own, so only every nth window gets one
    snrs_db: Sequence[float]
    biasing_list: BiasingList | None
    repetition: tuple[int, int]  # `max_characters` and `min_repeats` of `metrics.has_repetition`


@dataclass(frozen=True)
class _Example:
    """A window that is being scored. Each decoding pass adds to the counts in `scored`."""

    scored: ScoredWindow
    row: Row
    request: DecodeRequest

    @property
    def language(self) -> str:
        return self.row["language"]

    @cached_property
    def reference(self) -> list[str]:
        return self.normalise(self.row["text"])

    def normalise(self, text: str | None) -> list[str]:
        return normalised_words(text or "", self.language)


def _is_repetition_failure(hypothesis: str, reference: str, repetition: tuple[int, int]) -> bool:
    hypothesis_repeats = metrics.has_repetition(hypothesis, *repetition)
    reference_repeats = metrics.has_repetition(reference, *repetition)
    return hypothesis_repeats and not reference_repeats


def _score_transcripts(decoder: EvaluationDecoder, examples: list[_Example], options: ScoringOptions) -> None:
    """Score error rates, language ID and repetition, on clean audio and without a prompt."""
    results = decoder([example.request for example in examples], detect_language=True)
    for example, result in zip(examples, results, strict=True):
        scored = example.scored
        hypothesis = example.normalise(result.text)
        scored.is_repetition_failure = _is_repetition_failure(result.text, example.row["text"], options.repetition)
        scored.counts |= metrics.transcript_counts(example.reference, hypothesis)
        scored.details |= {"hypothesis": result.text} | metrics.error_details(example.reference, hypothesis)
        detected = result.detected_language
        scored.counts["language_accuracy"] = int(detected == example.language), int(detected is not None)
        if options.biasing_list:
            rare_words = options.biasing_list.entries_by_word(example.language)
            scored.counts |= metrics.bias_counts(example.reference, hypothesis, rare_words)


def _score_in_noise(decoder: EvaluationDecoder, examples: list[_Example], snr_db: float) -> None:
    requests = [
        example.request._replace(samples=add_pink_noise(example.request.samples, snr_db, seed=example.scored.index))
        for example in examples
    ]
    for example, result in zip(examples, decoder(requests), strict=True):
        counts = metrics.error_counts(example.reference, example.normalise(result.text))
        example.scored.counts[f"wer_at_{snr_db:g}_db"] = counts


def _score_with_biasing_prompts(
    decoder: EvaluationDecoder, examples: list[_Example], biasing_list: BiasingList
) -> None:
    requests = []
    for example in examples:
        prompt = biasing_list.prompt(example.reference, example.language, seed=example.scored.index)
        requests.append(example.request._replace(prompt=prompt))
    for example, result in zip(examples, decoder(requests), strict=True):
        rare_words = biasing_list.entries_by_word(example.language)
        for name, counts in metrics.bias_counts(example.reference, example.normalise(result.text), rare_words).items():
            example.scored.counts[f"prompted_{name}"] = counts


def _score_timestamps(decoder: EvaluationDecoder, examples: list[_Example], stride: int) -> None:
    selected = [example for example in examples if example.row["segments"] and example.scored.index % stride == 0]
    results = decoder([example.request for example in selected], timestamps=True)
    for example, result in zip(selected, results, strict=True):
        reference = [Segment.from_row(segment) for segment in example.row["segments"]]
        counts = metrics.timestamp_counts(reference, result.segments, example.language)
        example.scored.counts["timestamp_error"] = counts


def _score_translations_and_nospeech(
    decoder: EvaluationDecoder, examples: list[_Example], options: ScoringOptions
) -> None:
    results = decoder([example.request for example in examples])
    for example, result in zip(examples, results, strict=True):
        scored, reference = example.scored, example.row["text"]
        scored.is_repetition_failure = _is_repetition_failure(result.text, reference, options.repetition)
        scored.details["hypothesis"] = result.text
        if example.request.target:
            scored.counts |= metrics.translation_counts(reference, result.text, example.request.target)
        else:
            scored.counts["false_speech"] = (1 if result.text else 0), 1


def _score_examples(decoder: EvaluationDecoder, examples: list[_Example], options: ScoringOptions) -> None:
    """Run every decoding pass that applies to the examples."""
    transcripts, others = [], []
    for example in examples:
        if example.scored.task.language and not example.scored.task.target:
            transcripts.append(example)
        else:
            others.append(example)
    _score_transcripts(decoder, transcripts, options)
    for snr_db in options.snrs_db:
        _score_in_noise(decoder, transcripts, snr_db)
    if options.biasing_list:
        _score_with_biasing_prompts(decoder, transcripts, options.biasing_list)
    if decoder.predicts_timestamps:
        _score_timestamps(decoder, transcripts, options.timestamp_stride)
    _score_translations_and_nospeech(decoder, others, options)


def _chunks(items: Iterable[tuple[int, TestItem]], max_windows: int) -> Iterator[list[tuple[int, int, TestItem]]]:
    """Number the items, and yield them in lists that fill about `max_windows`."""
    chunk, windows = [], 0
    for index, (corpus_index, item) in enumerate(items):
        chunk.append((index, corpus_index, item))
        windows += math.ceil(item.row["duration"] / WINDOW_SECONDS)
        if windows >= max_windows:
            yield chunk
            chunk, windows = [], 0
    yield chunk


def score_windows(
    decoder: EvaluationDecoder,
    options: ScoringOptions,
    rows: Iterable[tuple[int, TestItem]],
    on_progress: Callable[[Seconds], None],
) -> tuple[list[ScoredWindow], Counter[str]]:
    """Score each pair of a corpus index and an item. Return the scored windows, and the number skipped by reason."""
    model = decoder.recogniser.model
    windows: list[ScoredWindow] = []
    skipped = Counter[str]()
    for chunk in _chunks(rows, _WINDOWS_PER_CHUNK[decoder.recogniser.compute.device]):
        examples = []
        for index, corpus_index, (row, samples) in chunk:
            task = LanguagePair.of(row)
            if task.target not in (None, *model.vocabulary.translations):
                skipped[f"the model cannot translate into {task.target}"] += 1
                continue
            if samples is None:
                skipped[BAD_AUDIO] += 1
                continue
            scored = ScoredWindow(index, corpus_index, row["recording_id"] or row["id"], task, row["duration"])
            scored.details = {name: row[name] for name in _DETAIL_COLUMNS} | {"reference": row["text"]}
            scored.is_trained_on = model.trained_on.contains_any(hashes_to_look_up(row, to_pcm16(samples)))
            language = task.language if task.language in model.vocabulary.languages else None
            examples.append(_Example(scored, row, DecodeRequest(samples, language, task.target)))
        _score_examples(decoder, examples, options)
        windows += [example.scored for example in examples]
        on_progress(sum(item.row["duration"] for _, _, item in chunk))
    return windows, skipped
