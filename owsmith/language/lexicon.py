"""Look words up in wordfreq's lists. A recogniser that mishears often writes a word that does not exist."""

from owsmith.language.codes import to_short_code
from owsmith.language.words import has_unspaced

# The lists whose codes differ from the language's own.
_LIST_CODES = {"bs": "sh", "hr": "sh", "sr": "sh", "no": "nb", "tl": "fil"}


def unknown_word_share(text: str, language: str) -> float | None:
    """Return the share of the letters that are in words the language's list lacks, or None if it has no list.

    Scripts without spaces and Korean get None too, since their words need a segmenter.
    """
    import wordfreq  # most builds have no machine-made labels

    code = _LIST_CODES.get(short := to_short_code(language), short)
    if code == "ko" or code not in wordfreq.available_languages() or has_unspaced(text):
        return None
    words = wordfreq.tokenize(text, code)
    unknown = [word for word in words if not word.isdigit() and not wordfreq.word_frequency(word, code)]
    return round(sum(map(len, unknown)) / (sum(map(len, words)) or 1), 3)
