"""Write text in the letters a to z by its sound, so that one CTC model can align any script.

Each kind of script goes to the library that reads it best:

- Japanese to Sudachi, since a kanji's reading depends on the word that it is in.
- Cantonese to ToJyutping.
- Other Chinese characters to anyascii, which gives their commonest reading in Mandarin.
- Latin letters to anyascii too, except for the accented ones that stand for a sound of their own.
- All else to uroman, which supplies the inherent vowels of Indic scripts and reorders Thai's.

No library here can supply the short vowels that Arabic and Hebrew do not write.
"""

import threading
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import groupby
from typing import Any

import regex
from anyascii import anyascii

from owsmith.language.codes import UNDETERMINED
from owsmith.language.words import is_letter

_LATIN_LETTERS_BY_SOUND = {
    "sh": "šśşșŝ",
    "ch": "čćĉċ",
    "zh": "žźżĵ",
    "rzh": "ř",
    "ny": "ñńňņ",
    "ye": "ě",
    "ts": "țţ",
    "w": "łŭ",
}
_LATIN_SOUNDS = {letter: sound for sound, letters in _LATIN_LETTERS_BY_SOUND.items() for letter in letters}
# A run of letters for uroman. The limit on its length bounds the time in scripts that have no spaces.
_OTHER_SCRIPT_RUN = regex.compile(
    r"[[\p{L}\p{M}]--[\p{Latin}\p{Han}\p{Inherited}]][[\p{L}\p{M}]--[\p{Latin}\p{Han}]]{0,199}", regex.V1
)
_JAPANESE_RUN = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}ー]{1,1000}")
_JAPANESE_PARTICLE = "助詞"
_PARTICLE_READINGS = {"は": "ワ", "へ": "エ", "を": "オ"}
_DROP_LENGTH_MARKS = str.maketrans("", "", "ッっー")
_JYUTPING_SOUNDS = str.maketrans({"j": "y", "z": "j", "c": "ch"})
_NOT_A_TO_Z = regex.compile(r"[^a-z]+")

_library_lock = threading.Lock()  # neither uroman's nor Sudachi's objects may be used by two threads at once

_Piece = tuple[int, int, str]  # the start and end of some characters of a text, and their letters


@cache
def _uroman() -> Any:
    import uroman

    return uroman.Uroman()  # it takes seconds to load, which text in Latin letters need not wait for


@cache
def _japanese_tokenizer() -> Any:
    import sudachipy

    return sudachipy.Dictionary(dict="small").tokenizer()


@lru_cache(maxsize=2**14)
def _uroman_pieces(run: str, language: str) -> list[_Piece]:
    from uroman import RomFormat

    with _library_lock:
        edges = _uroman().romanize_string(run, lcode=language, rom_format=RomFormat.EDGES, no_caching=True)
    return [(edge.start, edge.end, edge.txt) for edge in edges]


def _japanese_pieces(run: str) -> Iterator[_Piece]:
    with _library_lock:
        morphemes = list(_japanese_tokenizer().tokenize(run))
    for morpheme in morphemes:
        reading = morpheme.reading_form() or morpheme.surface()
        if morpheme.part_of_speech()[0] == _JAPANESE_PARTICLE:
            reading = _PARTICLE_READINGS.get(morpheme.surface(), reading)
        yield morpheme.begin(), morpheme.end(), romanise(reading.translate(_DROP_LENGTH_MARKS), UNDETERMINED)


def _cantonese_pieces(text: str) -> Iterator[_Piece]:
    import ToJyutping

    for index, (_, syllable) in enumerate(ToJyutping.get_jyutping_list(text)):
        if syllable:
            yield index, index + 1, syllable.translate(_JYUTPING_SOUNDS)


def _pieces(text: str, language: str) -> Iterator[_Piece]:
    """Yield the pieces of a text whose letters depend on their neighbours."""
    if language == "yue":
        yield from _cantonese_pieces(text)
    is_japanese = language == "jpn"
    for run in (_JAPANESE_RUN if is_japanese else _OTHER_SCRIPT_RUN).finditer(text):
        for start, end, letters in _japanese_pieces(run[0]) if is_japanese else _uroman_pieces(run[0], language):
            yield run.start() + start, run.start() + end, letters


def _plain_letters(text: str) -> str:
    return _NOT_A_TO_Z.sub("", anyascii(text).lower())


def _lone_character(char: str) -> str:
    if not is_letter(char):
        return ""
    return _LATIN_SOUNDS.get(char.lower()) or _plain_letters(char)


def romanise_characters(text: str, language: str) -> list[str]:
    """Return the letters that each character of a text stands for. Digits, spaces and punctuation have none.

    Where several characters are read as a whole, as those of a Japanese word are, they share its letters evenly.
    `text` must be in a composed normal form, and `language` is an ISO 639-3 code.
    """
    by_character = [_lone_character(char) for char in text]
    for start, end, piece in _pieces(text, language):
        letters, count = _plain_letters(piece), end - start
        for index in range(count):
            by_character[start + index] = letters[index * len(letters) // count : (index + 1) * len(letters) // count]
    return by_character


def without_doubles(letters: str) -> str:
    """Write each doubled letter once, since few languages agree on what doubling does to a sound."""
    return "".join(letter for letter, _ in groupby(letters))


def romanise(text: str, language: str) -> str:
    """Return a text's letters by sound, in a to z and without spaces: `romanise("Živijo!", "slv")` is `zhivijo`."""
    return without_doubles("".join(romanise_characters(unicodedata.normalize("NFKC", text), language)))
