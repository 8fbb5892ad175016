"""Build competing hypotheses for a label, which the Whisper scorer compares with the label itself.

Each is the label with one stretch of words replaced by what the CTC model's greedy hypothesis has there.
"""

import unicodedata

from rapidfuzz.distance import Levenshtein

from owsmith.language.words import fold_word, has_unspaced
from owsmith.pipeline.text.edit_words import replace_words, word_differences
from owsmith.pipeline.text.spoken_form import SpokenWord, spoken_form

# A smaller difference is the CTC model's spelling of a name, which Whisper may well prefer to the right one.
_MIN_EDITS_PER_LETTER = 0.7
_SHORT_WORD_LETTERS = 3  # up to this length one edit is enough: "in" and "it" differ as much as such words do
_MAX_HYPOTHESES = 3


def _is_read_as_written(word: SpokenWord) -> bool:
    return [fold_word(reading) for reading in word.readings] == [word.text]


def competing_hypotheses(label: str, transcript: str, language: str) -> list[str]:
    """Return a competing hypothesis for each of the places where a label and the CTC `transcript` differ most.

    Numbers and abbreviations are left alone, because their written and spoken forms mean the same. A label in a
    script without spaces gets no hypotheses.
    """
    text = unicodedata.normalize("NFKC", label)
    words = spoken_form(label, language)
    if not words or has_unspaced(text):
        return []
    hypothesis_words = transcript.split()
    candidates = []
    for label_range, hypothesis_range in word_differences(words, hypothesis_words):
        reference = "".join(word.text for word in words[label_range])
        hypothesis = fold_word("".join(hypothesis_words[hypothesis_range]))
        edits = Levenshtein.distance(reference, hypothesis)
        length = max(len(reference), len(hypothesis))
        min_edits = 1 if length <= _SHORT_WORD_LETTERS else _MIN_EDITS_PER_LETTER * length
        if edits >= min_edits and all(_is_read_as_written(word) for word in words[label_range]):
            replacement = " ".join(hypothesis_words[hypothesis_range])
            candidates.append((edits, replace_words(text, words, label_range, replacement)))
    return [candidate for _, candidate in sorted(candidates, reverse=True)[:_MAX_HYPOTHESES]]
