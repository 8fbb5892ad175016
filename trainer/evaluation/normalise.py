"""The words by which two texts are compared, so that case, punctuation and optional marks are no errors."""

import unicodedata
from functools import cache

import regex
from whisper_normalizer.english import EnglishTextNormalizer

from owsmith.schemas.words import split_words

_english = cache(EnglishTextNormalizer)
# Vowel points, which writers mostly leave out. Other scripts' marks are letters, and stay.
_POINTED = {"ara", "fas", "urd", "pus", "heb", "yid"}
_POINTS = regex.compile(r"[\u0591-\u05BD\u05BF\u05C1\u05C2\u05C4\u05C5\u05C7\u0640\u064B-\u0652\u0670]")
_TURKIC = str.maketrans("Iİ", "ıi")
_SAME_LETTERS = {
    "tur": _TURKIC,
    "aze": _TURKIC,
    "rus": str.maketrans("Ёё", "Ее"),
    "ara": str.maketrans("أإآ", "ااا"),
    "fas": str.maketrans("يك", "یک"),
    "ron": str.maketrans("ŞşŢţ", "ȘșȚț"),
}


def normalised_words(text: str, language: str) -> list[str]:
    """English has Whisper's rules, for numbers, contractions and spelling. Without spaces, each letter is a word."""
    text = unicodedata.normalize("NFKC", text)
    if language == "eng":
        return _english()(text.replace("’", "'")).split()
    return split_words(
        (_POINTS.sub("", text) if language in _POINTED else text).translate(_SAME_LETTERS.get(language, {}))
    )
