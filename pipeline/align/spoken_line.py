"""Spell a caption line in the CTC model's letters, and choose the reading of it that best matches the audio."""

from dataclasses import dataclass, replace
from typing import Self

from rapidfuzz import fuzz
from rapidfuzz.distance import Indel

from owsmith.language.words import has_unspaced
from owsmith.models.networks.ctc_head import SYMBOLS
from owsmith.pipeline.align.alphabet import Alphabet, RomanisedAlphabet
from owsmith.pipeline.text.split_lines import MAX_LINE_CHARS, CaptionLine
from owsmith.pipeline.text.spoken_form import spoken_form

_UNIVERSAL_ALPHABET = RomanisedAlphabet(list(SYMBOLS))
_SPOKEN_SHARE, _UNSPOKEN_SHARE = 0.5, 0.2  # of the letters of optional words, that the hypothesis has


@dataclass(frozen=True)
class SpokenLine:
    """A label, and the letters in which each of its words may be spoken."""

    label: str
    words: tuple[str, ...]  # normalised for comparison
    spellings: tuple[tuple[str, ...], ...]  # each word's alternative readings, with the chosen one first

    @classmethod
    def from_label(cls, label: str, language: str, alphabet: Alphabet) -> Self:
        """Spell every reading of every word. A label that is too long for any window gets no words."""
        words = spoken_form(label, language) if len(label) <= MAX_LINE_CHARS else ()
        spellings = []
        for readings in alphabet.spell_readings(words, label, language):
            spellings.append(tuple(dict.fromkeys(readings)) or ("",))
        return cls(label, tuple(word.text for word in words), tuple(spellings))

    @property
    def letters(self) -> str:
        """The chosen readings of all the words, joined without spaces."""
        return "".join(alternatives[0] for alternatives in self.spellings)

    @property
    def word_lengths(self) -> list[int]:
        """The number of letters in the chosen reading of each word."""
        return [len(alternatives[0]) for alternatives in self.spellings]

    def distance_to(self, hypothesis: str) -> int:
        """Return the number of insertions and deletions between the line's letters and those of a hypothesis."""
        return Indel.distance(self.letters, hypothesis)

    def with_closest_readings(self, hypothesis: str) -> Self:
        """Choose, word by word, the reading of each number and abbreviation that is closest to the hypothesis."""
        best = self
        for index, alternatives in enumerate(self.spellings):
            if len(alternatives) > 1:
                before, after = best.spellings[:index], best.spellings[index + 1 :]
                candidates = [replace(best, spellings=(*before, (spelling,), *after)) for spelling in alternatives]
                best = min(candidates, key=lambda candidate: candidate.distance_to(hypothesis))
        return best


def has_digits(text: str) -> bool:
    """Return whether a text has digits, whose reading is not known."""
    return any(char.isdigit() for char in text)


def training_letters(text: str, language: str) -> str:
    """Return a text as the universal aligner is taught to write it, or "" if it has digits.

    There is a space between words if the script has them.
    """
    if has_digits(text):
        return ""
    words = [readings[0] for readings in SpokenLine.from_label(text, language, _UNIVERSAL_ALPHABET).spellings]
    return ("" if has_unspaced(text) else " ").join(filter(None, words))


def _heard_share(short: SpokenLine, full: SpokenLine, hypothesis: str) -> float:
    """Return the share of the letters that `full` adds to `short` by which it is closer to the hypothesis."""
    added_letters = len(full.letters) - len(short.letters)
    # Compare only with the best window of the line's length, since any long hypothesis contains a few given letters.
    match = fuzz.partial_ratio_alignment(full.letters, hypothesis)
    if added_letters <= 0 or not match:
        return 0.0
    window = hypothesis[match.dest_start : match.dest_end]
    return (short.distance_to(window) - full.distance_to(window)) / added_letters


def choose_reading(
    line: CaptionLine, spoken: SpokenLine, hypothesis: str, language: str, alphabet: Alphabet
) -> SpokenLine:
    """Return the reading of a line that best matches `hypothesis`, the letters that the model emitted around it.

    `spoken` is the spelling of `line.text`. The line's optional words, which are text in parentheses and a name
    before a colon, are put back only if the hypothesis shows that they are spoken. Other words before a colon are
    taken off only if it shows that they are not.
    """

    def spelt(label: str) -> SpokenLine:
        return SpokenLine.from_label(label, language, alphabet).with_closest_readings(hypothesis)

    usual = spoken.with_closest_readings(hypothesis)
    if not hypothesis:
        return usual
    if line.fuller != line.text and _heard_share(usual, full := spelt(line.fuller), hypothesis) >= _SPOKEN_SHARE:
        return full
    if line.bare and len((bare := spelt(line.bare)).letters) < len(usual.letters):
        return bare if _heard_share(bare, usual, hypothesis) < _UNSPOKEN_SHARE else usual
    return usual
