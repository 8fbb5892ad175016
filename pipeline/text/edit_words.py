"""Find where a label's words differ from another text's, and replace some of them."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rapidfuzz.distance import Levenshtein

from owsmith.language.words import fold_word, join_texts
from owsmith.pipeline.text.spoken_form import SpokenWord


def word_differences(words: Sequence[SpokenWord], hypothesis_words: list[str]) -> Iterator[tuple[slice, slice]]:
    """Yield each run of word errors, as a slice of the label's words and a slice of the hypothesis's."""
    opcodes = Levenshtein.opcodes([word.text for word in words], [fold_word(word) for word in hypothesis_words])
    for is_equal, group in groupby(opcodes, lambda opcode: opcode.tag == "equal"):
        if not is_equal:
            run = list(group)
            yield slice(run[0].src_start, run[-1].src_end), slice(run[0].dest_start, run[-1].dest_end)


def replace_words(text: str, words: Sequence[SpokenWord], word_range: slice, replacement: str) -> str:
    """Replace a range of a text's words, or insert at an empty range. A capital at the text's start is kept.

    `text` must be in NFKC form, which the offsets of `words` count in.
    """
    replaced = words[word_range]
    is_at_start = word_range.start == 0
    if replaced:
        start, end = replaced[0].start, replaced[-1].end
    else:
        start = end = words[0].start if is_at_start else words[word_range.start - 1].end
        replacement = f" {replacement} "
    if is_at_start and text[start].isupper():
        replacement = replacement.strip().capitalize()
        if not replaced:
            replacement += " "
    return join_texts((text[:start] + replacement + text[end:]).split()).replace(" ,", ",").replace(" .", ".")
