"""Normalise text for comparison, so that case, punctuation and optional diacritics do not count as errors."""

import unicodedata
from functools import cache, lru_cache

import regex
from whisper_normalizer.english import EnglishTextNormalizer

from owsmith.language.codes import UNDETERMINED
from owsmith.language.words import split_words

_english_normaliser = cache(EnglishTextNormalizer)
# Writers of these languages mostly omit vowel points. In other scripts, combining marks are part of the spelling.
_LANGUAGES_WITH_VOWEL_POINTS = {"ara", "fas", "urd", "pus", "heb", "yid"}
_VOWEL_POINTS = regex.compile(r"[\u0591-\u05BD\u05BF\u05C1\u05C2\u05C4\u05C5\u05C7\u0640\u064B-\u0652\u0670]")
_TURKIC_LOWERCASE_I = str.maketrans("Iİ", "ıi")
# By language, the letters that are replaced before case folding.
_LETTER_VARIANTS = {
    "tur": _TURKIC_LOWERCASE_I,
    "aze": _TURKIC_LOWERCASE_I,
    "rus": str.maketrans("Ёё", "Ее"),
    "ara": str.maketrans("أإآ", "ااا"),
    "fas": str.maketrans("يك", "یک"),
    "ron": str.maketrans("ŞşŢţ", "ȘșȚț"),
}
_BRACKET = regex.compile(r"[(<\[]")
_AFTER_CONTRACTION = regex.compile(r"(been|gone|done|got)\b", regex.I)  # before these, 's is "has" and 'd is "had"
_FILLERS = {"hmm", "mm", "mhm", "mmm", "uh", "um"}
# The English rules can read one number across these: "two and a half", "twenty uh five".
_WORDS_INSIDE_NUMBERS = {"a", "half", *_FILLERS}


def _normalise_letters(text: str, language: str) -> str:
    """Remove the language's vowel points and unify its variant letters."""
    if language in _LANGUAGES_WITH_VOWEL_POINTS:
        text = _VOWEL_POINTS.sub("", text)
    return text.translate(_LETTER_VARIANTS.get(language, {}))


def normalised_words(text: str, language: str) -> list[str]:
    """Normalise a text and split it into words.

    English goes through Whisper's normaliser, which standardises numbers, contractions and spelling. In a script
    without spaces, each letter counts as a word.
    """
    text = unicodedata.normalize("NFKC", text)
    if language == "eng":
        return _english_normaliser()(text.replace("’", "'")).split()
    return split_words(_normalise_letters(text, language))


def normalisation_languages(text: str) -> list[str]:
    """Return one language for each way in which `normalised_words` can treat a text of unknown language."""
    text = unicodedata.normalize("NFKC", text)
    language_by_result = {text: UNDETERMINED}
    for language in sorted(_LANGUAGES_WITH_VOWEL_POINTS | _LETTER_VARIANTS.keys()):
        language_by_result.setdefault(_normalise_letters(text, language), language)
    return ["eng", *language_by_result.values()]


@lru_cache(maxsize=2**17)
def _may_be_in_number(token: str) -> bool:
    """Return whether the English normaliser might read this token as part of a number."""
    number_words = _english_normaliser().standardize_numbers.words
    words = split_words(token)
    return not words or any(word in number_words or word in _WORDS_INSIDE_NUMBERS or word.isdigit() for word in words)


def _continues_contraction(previous: str, token: str) -> bool:
    return token[0] == "'" or ("'" in previous and _AFTER_CONTRACTION.match(token) is not None)


def split_for_normalisation(text: str, language: str) -> list[str]:
    """Split a text at the spaces that no rule of `normalised_words` reaches across.

    The English rules are slow, and pieces recur far more often than sentences do, so their words can be cached.
    """
    if language != "eng":
        return text.split()
    if _BRACKET.search(text):
        return [text]
    pieces: list[str] = []
    after_number = False
    for token in text.replace("’", "'").split():
        in_number = _may_be_in_number(token)
        # The English rules delete a filler first, so they reach across it.
        if pieces and (
            token.lower() in _FILLERS or (in_number and after_number) or _continues_contraction(pieces[-1], token)
        ):
            pieces[-1] += f" {token}"
        else:
            pieces.append(token)
        after_number = in_number
    return pieces
