"""Divide a label into its words as they are written, with their case and punctuation, and give them times.

The aligner times the words of the spoken form, which may be more: `well-known` is one written word and two spoken ones.
Each Chinese or Japanese character is a word. Thai and the other scripts without spaces divide only at their spaces.
"""

import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import regex

from owsmith.language.words import join_texts
from owsmith.pipeline.text.spoken_form import spoken_form
from owsmith.schemas.evidence import Line, Word
from owsmith.schemas.transcript import TimedWord
from owsmith.schemas.units import Seconds

# What lies between two words, from where the second begins: after the last space, or at an opening mark.
_WORD_OPENING = regex.compile(r"(?<=\s)[\p{Ps}«¿¡]\s+\S*$|(?<=\s)\S*$|^(?!.*\s)\S*?\K[\p{Ps}\p{Pi}]*$")
_LAST_LETTER_SECONDS = 0.12  # a word goes on for about this long after the CTC spike of its last letter


class WrittenWord(NamedTuple):
    """A word of a label, with the times of its first and last letters."""

    text: str
    offset: int  # of its first character in the label
    start: Seconds
    end: Seconds


def _character_ranges(label: str, language: str) -> list[tuple[int, int]]:
    """Return where each spoken word lies in the label. The spoken form counts the characters of its NFKC form."""
    clusters = regex.findall(r"\X", label)
    offsets = list(accumulate(map(len, clusters), initial=0))
    normalised = list(accumulate((len(unicodedata.normalize("NFKC", cluster)) for cluster in clusters), initial=0))
    return [
        (offsets[bisect_right(normalised, word.start) - 1], offsets[bisect_right(normalised, word.end) - 1])
        for word in spoken_form(label, language)
    ]


def written_words(label: str, language: str, timed: Sequence[Word]) -> list[WrittenWord]:
    """Return a label's words, given the times of its spoken form. There are none if `timed` is of another text."""
    ranges = _character_ranges(label, language)
    if not timed or len(ranges) != len(timed):
        return []
    firsts = [(0, 0)]  # for each written word, the index of its first spoken word and its offset
    for index, ((_, previous_end), (start, _)) in enumerate(pairwise(ranges), start=1):
        opening = _WORD_OPENING.search(label[previous_end:start])
        offset = previous_end + opening.start() if opening else start
        if offset > firsts[-1][1]:
            before, after = label[offset - 1], label[offset]
            if before.isspace() or join_texts((before, after)) == before + after:
                firsts.append((index, offset))
    return [
        WrittenWord(label[offset:next_offset].strip(), offset, timed[first].start, timed[next_first - 1].end)
        for (first, offset), (next_first, next_offset) in pairwise([*firsts, (len(timed), len(label))])
    ]


def timed_words(line: Line) -> list[TimedWord]:
    """Return a line's written words with the times of their sound, or none if it has no word times."""
    if not line.alignment or not (words := written_words(line.text, line.language, line.alignment.words)):
        return []
    span, timed = line.alignment.span, []
    for word, limit in zip(words, [*(word.start for word in words[1:]), span.end], strict=True):
        times = word.start, min(word.end + _LAST_LETTER_SECONDS, limit)
        start, end = (round(min(max(time, span.start), span.end), 3) for time in times)
        timed.append(TimedWord(start, end, word.text))
    return timed
