"""Split text into words and join texts, in any script.

A script is *unspaced* if it puts no spaces between words, as Chinese, Japanese and Thai do. There is no word
segmenter here, so each letter of such a script, with its combining marks, counts as one word.
"""

import unicodedata
from collections.abc import Iterable

import regex

CJK = r"\p{Han}\p{Hiragana}\p{Katakana}ー"  # the contents of a regex character class
_UNSPACED = CJK + r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_SPACED_LETTER = rf"[\p{{L}}--[{_UNSPACED}]]"
_SPACED_WORD = rf"{_SPACED_LETTER}(?:{_SPACED_LETTER}|[\p{{M}}\u200C\u200D]|['’](?={_SPACED_LETTER}))*"
# Matches one word that is not a run of digits: a word of a spaced script, or one letter of an unspaced script.
LETTER_WORD_PATTERN = rf"{_SPACED_WORD}|[\p{{L}}\p{{Nl}}]\p{{M}}*"

_WORD = regex.compile(rf"{LETTER_WORD_PATTERN}|\d+", regex.V1)
_UNSPACED_LETTER = regex.compile(rf"[{_UNSPACED}]")
_CJK_LETTER_OR_PUNCTUATION = regex.compile(rf"[{CJK}\u3000-\u303F\uFF00-\uFF65]")
_DROP_APOSTROPHES_AND_JOINERS = str.maketrans("", "", "'’\u200c\u200d")


def is_letter(symbol: str) -> bool:
    """Return whether a string is one letter or one combining mark."""
    return len(symbol) == 1 and unicodedata.category(symbol)[0] in "LM"


def fold_word(word: str) -> str:
    """Return the form in which words are compared: case-folded, without apostrophes or zero-width joiners."""
    return word.casefold().translate(_DROP_APOSTROPHES_AND_JOINERS)


def split_words(text: str) -> list[str]:
    """Split a text into case-folded words, dropping punctuation."""
    return [fold_word(word) for word in _WORD.findall(unicodedata.normalize("NFKC", text))]


def is_unspaced(word: str) -> bool:
    """Return whether the word starts with a letter of an unspaced script."""
    return bool(_UNSPACED_LETTER.match(word))


def has_unspaced(text: str) -> bool:
    """Return whether the text contains a letter of an unspaced script."""
    return not text.isascii() and bool(_UNSPACED_LETTER.search(text))


def word_weight(word: str) -> float:
    """Return how much a word adds to a word count: two letters of an unspaced script make about one word."""
    return 0.5 if is_unspaced(word) else 1.0


def join_texts(texts: Iterable[str]) -> str:
    """Join texts with spaces, except between two Chinese or Japanese characters."""
    parts: list[str] = []
    for text in texts:
        if parts and not (
            _CJK_LETTER_OR_PUNCTUATION.match(parts[-1][-1:]) and _CJK_LETTER_OR_PUNCTUATION.match(text[:1])
        ):
            parts.append(" ")
        parts.append(text)
    return "".join(parts)
