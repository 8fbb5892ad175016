"""Map a CTC model's output columns to letters, and spell any text in those letters."""

import unicodedata
from collections.abc import Sequence

import numpy as np
from anyascii import anyascii

from owsmith.language.romanise import romanise, romanise_characters, without_doubles
from owsmith.language.words import has_unspaced, is_letter, is_unspaced, split_words
from owsmith.pipeline.text.spoken_form import SpokenWord

# The id of the CTC blank. Spaces and punctuation share it, so how compounds and hyphens are written costs nothing.
BLANK_ID = 0


class Alphabet:
    """The letters that a CTC model can emit, with ids from 1. `symbols` has the text of each output column."""

    def __init__(self, symbols: list[str]) -> None:
        self._letters = ["", *sorted({symbol for symbol in symbols if is_letter(symbol)})]
        self._ids = {letter: letter_id for letter_id, letter in enumerate(self._letters)}
        # The letter id of each output column.
        self.letter_of_column = np.array([self._ids.get(symbol, BLANK_ID) for symbol in symbols], np.int32)

    def spell(self, text: str) -> str:
        """Return the text's letters in lower case. One that the model lacks is romanised, or else dropped."""
        letters = []
        for char in text.lower():
            if char in self._ids:
                letters.append(char)
            elif is_letter(char):
                letters += [letter for letter in anyascii(char).lower() if letter in self._ids]
        return "".join(letters)

    def spell_words(self, text: str, language: str) -> list[str]:
        """Return the letters of each word of a text as it is written. Numbers have none."""
        return [self.spell(word) for word in split_words(text)]

    def spell_readings(self, words: Sequence[SpokenWord], text: str, language: str) -> list[list[str]]:
        """Return the letters of each reading of each word of a text."""
        return [[self.spell(reading) for reading in word.readings] for word in words]

    def encode(self, letters: str) -> np.ndarray:
        """Return the ids of letters that came from `spell`."""
        return np.array([self._ids[letter] for letter in letters], np.int32)

    def decode(self, letter_ids: np.ndarray) -> str:
        return "".join(self._letters[letter_id] for letter_id in letter_ids)


class RomanisedAlphabet(Alphabet):
    """The alphabet of the universal aligner, which writes every script by its sound."""

    def spell_words(self, text: str, language: str) -> list[str]:
        return [romanise(word, language) for word in text.split()]

    def spell_readings(self, words: Sequence[SpokenWord], text: str, language: str) -> list[list[str]]:
        # In a script without spaces each character is a word, but how it is read depends on its neighbours.
        in_context = romanise_characters(unicodedata.normalize("NFKC", text), language) if has_unspaced(text) else []
        spellings = []
        for word in words:
            if in_context and is_unspaced(word.text) and not word.text[0].isdigit():
                spellings.append([without_doubles("".join(in_context[word.start : word.end]))])
            else:
                spellings.append([romanise(reading, language) for reading in word.readings])
        return spellings
