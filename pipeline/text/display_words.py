"""Divide a ledger line's text into words to show, each with its times and whether it is in dispute."""

from typing import NamedTuple

from owsmith.pipeline.text.written_words import written_words
from owsmith.schemas.corpus import Row
from owsmith.schemas.evidence import Word
from owsmith.schemas.units import Seconds


class DisplayWord(NamedTuple):
    """A word as it is written, with any space that follows it."""

    text: str
    start: Seconds | None = None
    is_disputed: bool = False


def display_words(line: Row) -> list[DisplayWord]:
    """Return a line's words, which together are its text. A line without word times is one word."""
    text, timed = line["text"] or "", [Word(**word) for word in line["words"] or ()]
    words = written_words(text, line["target_language"] or line["language"], timed)
    disputed_starts = [word.start for word in timed if word.text in (line["disputed_words"] or ())]
    ends = [*(word.offset for word in words[1:]), len(text)]
    return [
        DisplayWord(
            text[word.offset : end], word.start, any(word.start <= start < word.end for start in disputed_starts)
        )
        for word, end in zip(words, ends, strict=False)
    ] or [DisplayWord(text)]
