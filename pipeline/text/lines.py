"""From a track's cues to the lines that are aligned, judged and packed."""

from dataclasses import dataclass

import regex

from owsmith.pipeline.text.clean import clean_text
from owsmith.schemas.records import Cue, Span
from owsmith.schemas.words import CJK

# A paragraph must fit into windows, and one slip in it must not cost it all. A long sentence is left whole.
_PARAGRAPH_LENGTH = 250
_PARAGRAPH_SECONDS = 25.0
_PIECE_LENGTH = 160  # about ten seconds of speech
MAX_LINE_LENGTH = 2000  # text with nowhere to split it can be longer, and could never fit a window
_CJK_LENGTH = 3  # a Chinese character takes about as long to say as three letters
_BREAKS = [
    regex.compile(pattern)
    for pattern in (
        r"(?<=(?:\p{Ll}{3}|\p{Lo}|\p{M}|\p{Lu}{3})[.?!…؟।][\"'”’»]?)\s|(?<=[。？！។။།])",
        r"(?<=[.?!,;:،–—])\s|(?<=[，、；])",
        r"\s",
        rf"(?<=[{CJK}])(?=[{CJK}])",
    )
]


@dataclass(frozen=True)
class CaptionLine:
    raw: str
    text: str
    fuller: str  # see `Label`
    cue: Span | None
    utterance: str = ""


def _split(text: str, limit: int) -> list[str]:
    """Cut at the strongest kind of break that there is, as near as may be to where the pieces come out even."""
    pieces, start = [], 0
    while (left := len(text) - start) > limit:
        ideal = start + left // -(-left // limit)
        for pattern in _BREAKS:
            if places := [match.start() for match in pattern.finditer(text, start + limit // 8, start + limit)]:
                cut = min(places, key=lambda place: abs(place - ideal))
                break
        else:  # Thai, say: a cut anywhere but at a space may fall inside a word
            if (cut := text.find(" ", start + limit)) < 0:
                break
        pieces.append(text[start:cut].strip())
        start = cut
    return [*pieces, text[start:].strip()]


def _lines_of(cue: Cue) -> list[CaptionLine]:
    text, fuller = clean_text(cue.text)
    dense = len(regex.findall(f"[{CJK}]", text[:100])) > len(text[:100]) / 2
    scale = _CJK_LENGTH if dense else 1
    is_long = len(text) * scale > _PARAGRAPH_LENGTH or (cue.span and cue.span.end - cue.span.start > _PARAGRAPH_SECONDS)
    pieces = _split(text, _PIECE_LENGTH // scale) if is_long else [text]
    if len(pieces) == 1:
        return [CaptionLine(cue.text, text, fuller, cue.span, cue.utterance)]
    lines: list[CaptionLine] = []
    done, total = 0, sum(map(len, pieces))
    for piece in pieces:
        span = None
        if cue.span:
            pace = (cue.span.end - cue.span.start) / total
            span = Span(cue.span.start + done * pace, cue.span.start + (done + len(piece)) * pace)
        lines.append(CaptionLine("" if lines else cue.text, piece, piece, span, cue.utterance))
        done += len(piece)
    return lines


def caption_lines(cues: list[Cue]) -> list[CaptionLine]:
    """A line for each cue, or several for a long one; the first of those holds the raw text."""
    return [line for cue in cues for line in _lines_of(cue)]
