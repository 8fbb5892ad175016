"""The letters that an acoustic model knows, and how to spell any word in them."""

import unicodedata

import numpy as np
from anyascii import anyascii

SILENT = 0  # the letter of the blank, and of spaces and marks: compounds and hyphens then cost nothing


class Alphabet:
    def __init__(self, symbols: list[str]) -> None:
        self._letters = ["", *sorted({symbol for symbol in symbols if self._is_letter(symbol)})]
        self._numbers = {letter: number for number, letter in enumerate(self._letters)}
        self.of_column = np.array([self._numbers.get(symbol, SILENT) for symbol in symbols], np.int32)

    @staticmethod
    def _is_letter(symbol: str) -> bool:
        return len(symbol) == 1 and unicodedata.category(symbol)[0] in "LM"

    def spell(self, text: str) -> str:
        """The text's letters, romanised where the model lacks them."""
        known = self._numbers
        parts = (char if char in known else anyascii(char).lower() for char in text.lower() if self._is_letter(char))
        return "".join(char for part in parts for char in part if char in known)

    def encode(self, letters: str) -> np.ndarray:
        return np.array([self._numbers[letter] for letter in letters], np.int32)

    def decode(self, numbers: np.ndarray) -> str:
        return "".join(self._letters[number] for number in numbers)
