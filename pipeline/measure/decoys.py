"""Corrupt a sample of a track's lines into decoys, whose scores show what a wrong label looks like in its audio."""

import random
import unicodedata
from collections.abc import Iterator, Sequence

from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from owsmith.language.words import split_words
from owsmith.pipeline.text.edit_words import replace_words
from owsmith.pipeline.text.spoken_form import spoken_form
from owsmith.schemas.evidence import Line

_MIN_STRIDE = 4  # at most one line in this many gets a decoy
_MAX_DECOYS = 24  # in one track
_REPLACED_FRACTION = {False: 0.5, True: 0.8}  # of the decoys, by whether the track is machine-made
_MIN_WORDS = 3  # a shorter line takes another line's text


def _near_miss(word: str, other_word: str, vocabulary: Sequence[str], rng: random.Random) -> str:
    """Return a recogniser's kind of error: the word with one letter changed, or the word that is spelt most like it."""
    if other_word and rng.random() < 0.5:
        position = rng.randrange(len(word))
        return word[:position] + rng.choice(other_word) + word[position + 1 :]
    matches = process.extract(word, vocabulary, scorer=Levenshtein.normalized_similarity, limit=2)
    return next((match for match, *_ in matches if match != word), word)


def _corrupt(line: Line, others: Sequence[Line], vocabulary: Sequence[str], is_machine_made: bool) -> str:
    """Return a line's text with one word replaced, dropped or added, or another line's text."""
    rng = random.Random(line.text)
    words, other = spoken_form(line.text, line.language), rng.choice(others).text
    if len(words) < _MIN_WORDS:
        return other
    text, other_word = unicodedata.normalize("NFKC", line.text), rng.choice(split_words(other) or [""])
    # A word that is dropped at either end would leave a right line, and speech without text beside it.
    anywhere, inside = rng.randrange(len(words)), rng.randrange(1, len(words) - 1)
    word = words[anywhere].text
    if rng.random() < _REPLACED_FRACTION[is_machine_made]:
        replacement = _near_miss(word, other_word, vocabulary, rng) if is_machine_made else other_word
        return replace_words(text, words, slice(anywhere, anywhere + 1), replacement)
    if rng.random() < 0.5:
        return replace_words(text, words, slice(inside, inside + 1), "")
    return replace_words(text, words, slice(inside, inside), other_word)


def decoy_texts(lines: Sequence[Line], is_machine_made: bool) -> Iterator[tuple[int, str]]:
    """Yield the index of each line in an even sample of the aligned ones, with its corrupted text."""
    aligned = {index: line for index, line in enumerate(lines) if line.alignment}
    others = list(aligned.values())
    vocabulary = sorted({word for line in others for word in split_words(line.text)}) if is_machine_made else []
    stride = max(_MIN_STRIDE, len(aligned) // _MAX_DECOYS)
    for index in list(aligned)[stride - 1 :: stride][:_MAX_DECOYS]:
        text = _corrupt(aligned[index], others, vocabulary, is_machine_made)
        if split_words(text) != split_words(aligned[index].text):
            yield index, text
