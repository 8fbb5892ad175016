"""Compute WER, CER, BLEU, chrF, biased WER and timestamp error.

Each window gives counts (sufficient statistics), such as its errors and reference words. `compute_metric` turns their
sum over any set of windows into the metric, which makes the bootstrap cheap.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cache

import numpy as np
import regex
from rapidfuzz.distance import Levenshtein
from sacrebleu.metrics import BLEU, CHRF

from owsmith.language.normalise import normalised_words
from owsmith.language.words import join_texts
from owsmith.schemas.transcript import Segment

Counts = dict[str, Sequence[float]]  # by metric

_SUBSTITUTION_COST, _GAP_COST = 4, 3  # as in the published biased WER; a gap is an insertion or a deletion
_DEFAULT_TOKENISER = "13a"
_TOKENISERS = {"zho": "zh", "yue": "zh"} | dict.fromkeys(("jpn", "kor", "tha", "lao", "khm", "mya", "bod"), "char")
_TRANSLATION_METRICS = ("bleu", "chrf")


@cache
def _sacrebleu_metric(name: str, tokeniser: str = _DEFAULT_TOKENISER) -> BLEU | CHRF:
    return BLEU(tokenize=tokeniser) if name == "bleu" else CHRF()


def compute_metric(name: str, totals: np.ndarray) -> float:
    """Compute a metric from its summed counts. All but BLEU and chrF are ratios, and NaN if the denominator is 0."""
    if name in _TRANSLATION_METRICS:
        return float(_sacrebleu_metric(name)._compute_score_from_stats(totals.tolist()).score)
    return float(totals[0] / totals[1]) if totals[1] else math.nan


def error_counts(reference: Sequence[str], hypothesis: Sequence[str]) -> tuple[int, int]:
    """Return the edit distance and the reference's length, for lists of words or for strings of characters."""
    return Levenshtein.distance(reference, hypothesis), len(reference)


def transcript_counts(reference: list[str], hypothesis: list[str]) -> Counts:
    """Return the counts for WER and CER, given normalised words."""
    return {
        "wer": error_counts(reference, hypothesis),
        "cer": error_counts(join_texts(reference), join_texts(hypothesis)),
    }


def error_details(reference: list[str], hypothesis: list[str]) -> dict[str, str | int]:
    """Return one utterance's normalised texts and its word errors of each kind."""
    edits = Counter(edit.tag for edit in Levenshtein.editops(reference, hypothesis))
    return {
        "normalised_reference": " ".join(reference),
        "normalised_hypothesis": " ".join(hypothesis),
        "words": len(reference),
        "errors": edits.total(),
        "substitutions": edits["replace"],
        "deletions": edits["delete"],
        "insertions": edits["insert"],
    }


def translation_counts(reference: str, hypothesis: str, language: str) -> Counts:
    """Return the counts for BLEU and chrF. They are the ones that sacreBLEU's own bootstrap uses."""
    tokeniser = _TOKENISERS.get(language, _DEFAULT_TOKENISER)
    return {
        name: _sacrebleu_metric(name, tokeniser)._extract_corpus_statistics([hypothesis], [[reference]])[0]
        for name in _TRANSLATION_METRICS
    }


def has_repetition(text: str, max_characters: int, min_repeats: int) -> bool:
    """Return whether a string of up to `max_characters`, with a letter in it, occurs `min_repeats` times in a row."""
    pattern = rf"(.{{1,{max_characters}}}?)\1{{{min_repeats - 1},}}"
    matches = regex.finditer(pattern, " ".join(text.casefold().split()) + " ")
    return any(regex.search(r"\p{L}", match[1]) for match in matches)


def _alignment_costs(reference: list[str], hypothesis: list[str]) -> np.ndarray:
    """Return the weighted edit distance between every prefix of the reference (rows) and of the hypothesis."""
    costs = np.zeros((len(reference) + 1, len(hypothesis) + 1), np.int32)
    insertions = _GAP_COST * np.arange(len(hypothesis) + 1)
    costs[0] = insertions
    for row, word in enumerate(reference, start=1):
        diagonal = costs[row - 1, :-1] + [0 if word == other else _SUBSTITUTION_COST for other in hypothesis]
        without_insertions = np.r_[_GAP_COST * row, np.minimum(diagonal, costs[row - 1, 1:] + _GAP_COST)]
        # A running minimum accounts for insertions without a loop over the columns.
        costs[row] = np.minimum.accumulate(without_insertions - insertions) + insertions
    return costs


def _error_words(reference: list[str], hypothesis: list[str]) -> Iterator[str]:
    """Yield the word that each error is attributed to: the reference word, or for an insertion the inserted word."""
    costs = _alignment_costs(reference, hypothesis)
    row, column = len(reference), len(hypothesis)
    while row or column:
        is_match = row > 0 and column > 0 and reference[row - 1] == hypothesis[column - 1]
        diagonal_cost = 0 if is_match else _SUBSTITUTION_COST
        if row and column and costs[row, column] == costs[row - 1, column - 1] + diagonal_cost:
            row, column = row - 1, column - 1
            if not is_match:
                yield reference[row]
        elif column and costs[row, column] == costs[row, column - 1] + _GAP_COST:
            column -= 1
            yield hypothesis[column]
        else:
            row -= 1
            yield reference[row]


def bias_counts(reference: list[str], hypothesis: list[str], rare_words: Collection[str]) -> Counts:
    """Return the counts for biased WER (B-WER, on the rare words) and unbiased WER (U-WER, on all other words)."""
    error_words = list(_error_words(reference, hypothesis))
    rare_errors = sum(word in rare_words for word in error_words)
    rare_total = sum(word in rare_words for word in reference)
    return {
        "biased_wer": (rare_errors, rare_total),
        "unbiased_wer": (len(error_words) - rare_errors, len(reference) - rare_total),
    }


def _words_and_boundaries(segments: Sequence[Segment], language: str) -> tuple[list[str], dict[tuple[int, str], float]]:
    """Return the segments' normalised words, and the time of each boundary, by word index and "start" or "end"."""
    words: list[str] = []
    times = {}
    for segment in segments:
        segment_words = normalised_words(segment.text, language)
        if segment_words:
            times[len(words), "start"] = segment.start
            words += segment_words
            times[len(words) - 1, "end"] = segment.end
    return words, times


def timestamp_counts(reference: Sequence[Segment], hypothesis: Sequence[Segment], language: str) -> tuple[float, int]:
    """Return the summed absolute error in seconds, and the number of boundaries that it is summed over.

    Only segment starts and ends that the reference and the hypothesis place at the same word are compared.
    """
    reference_words, reference_times = _words_and_boundaries(reference, language)
    hypothesis_words, hypothesis_times = _words_and_boundaries(hypothesis, language)
    hypothesis_index = {
        block.a + offset: block.b + offset
        for block in Levenshtein.editops(reference_words, hypothesis_words).as_matching_blocks()
        for offset in range(block.size)
    }
    errors = []
    for (index, side), time in reference_times.items():
        if index in hypothesis_index and (hypothesis_index[index], side) in hypothesis_times:
            errors.append(abs(time - hypothesis_times[hypothesis_index[index], side]))
    return sum(errors), len(errors)
