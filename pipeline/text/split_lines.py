"""Turn a track's cues into lines: the cleaned units of text that are aligned, filtered and packed."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import regex

from owsmith.language.words import CJK
from owsmith.pipeline.text.clean import clean_text, is_sung, speaker_name, split_prefix
from owsmith.schemas.recording import Cue, Span

# A cue over either limit is a paragraph, and is split so that it fits into windows and one error does not drop it all.
# The limits are high enough to leave a long sentence whole.
_MAX_CUE_CHARS = 250
_MAX_CUE_SECONDS = 25.0
_MAX_PIECE_CHARS = 160  # about ten seconds of speech
MAX_LINE_CHARS = 2000  # text with nowhere to split it can be longer, and could never fit a window
_LETTERS_PER_CJK_CHAR = 3  # a Chinese character takes about as long to say as three letters
_SCRIPT_SAMPLE_CHARS = 100
_MIN_PREFIXED_FRACTION = 0.5  # of the cues, for all their words before a colon to be taken for names
# Where to split, best first: after a sentence, after a clause, at a space, between two CJK characters.
_BREAK_PATTERNS = [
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
    """A cue, or a piece of a long one, before alignment."""

    raw: str  # the cue's text as the file has it; empty for all but the first piece
    text: str  # the cleaned label
    fuller: str  # the label with its optional words: see `Label`
    cue: Span | None  # the cue's times, or this piece's share of them
    utterance: str = ""  # see `Cue.utterance`
    speaker: str = ""  # the name that the file gives, which may prove to be spoken words before a colon
    sung: bool = False
    bare: str = ""  # the label without its words before a colon, for the aligner to choose if they are not spoken

    def speaker_given(self, label: str) -> str:
        """Return the speaker's name, unless the label that the aligner chose has it as its first words."""
        return "" if regex.match(rf"{regex.escape(self.speaker)}\s?[:：]", label) else self.speaker


def _letters_per_char(text: str) -> int:
    """Return how many Latin letters take as long to say as one character of this text."""
    sample = text[:_SCRIPT_SAMPLE_CHARS]
    is_mostly_cjk = len(regex.findall(f"[{CJK}]", sample)) > len(sample) / 2
    return _LETTERS_PER_CJK_CHAR if is_mostly_cjk else 1


def _next_cut(text: str, start: int, max_chars: int) -> int | None:
    """Return where to end the piece that begins at `start`, or None if the rest of the text has no break.

    The cut is at the best kind of break within reach, as near as possible to where all pieces come out equal.
    """
    remaining = len(text) - start
    ideal = start + remaining // math.ceil(remaining / max_chars)
    for pattern in _BREAK_PATTERNS:
        positions = [match.start() for match in pattern.finditer(text, start + max_chars // 8, start + max_chars)]
        if positions:
            return min(positions, key=lambda position: abs(position - ideal))
    # In a script such as Thai, a cut anywhere but at a space may fall inside a word, so the piece runs over.
    next_space = text.find(" ", start + max_chars)
    return next_space if next_space >= 0 else None


def split_at_offsets(line: CaptionLine, cuts: Sequence[tuple[int, float]]) -> list[CaptionLine]:
    """Split a line at each cut, which is an offset in its text and the fraction of the cue's time before it.

    The first piece keeps the raw text, and any optional words before the label.
    """
    pieces: list[CaptionLine] = []
    line = replace(line, bare="")
    for (first, since), (last, until) in pairwise([(0, 0.0), *cuts, (len(line.text), 1.0)]):
        text, span = line.text[first:last].strip(), None
        if line.cue:
            seconds = line.cue.end - line.cue.start
            span = Span(line.cue.start + since * seconds, line.cue.start + until * seconds)
        if pieces:
            pieces.append(
                replace(line, raw="", text=text, fuller=text, cue=span, speaker=line.speaker_given(line.text))
            )
        else:
            prefix = line.fuller.removesuffix(line.text) if line.fuller.endswith(line.text) else ""
            pieces.append(replace(line, text=text, fuller=prefix + text, cue=span))
    return pieces


def _split_by_length(line: CaptionLine, offsets: Sequence[int]) -> list[CaptionLine]:
    """Split a line at offsets in its text. The pieces share the cue's time in proportion to their lengths."""
    return split_at_offsets(line, [(offset, offset / len(line.text)) for offset in offsets]) if offsets else [line]


def split_line(line: CaptionLine, max_letters: int) -> list[CaptionLine]:
    """Split a line into pieces of similar length: `max_letters` letters, or a third as many CJK characters, at most.

    A piece is longer if the text has nowhere to break.
    """
    max_chars = max_letters // _letters_per_char(line.text)
    cuts = [0]
    while len(line.text) - cuts[-1] > max_chars and (cut := _next_cut(line.text, cuts[-1], max_chars)):
        cuts.append(cut)
    return _split_by_length(line, cuts[1:])


def split_sentences(line: CaptionLine, min_letters: int) -> list[CaptionLine]:
    """Split a line after each of its sentences, where that leaves at least `min_letters` letters on both sides."""
    min_chars = min_letters // _letters_per_char(line.text)
    cuts = [0]
    for match in _BREAK_PATTERNS[0].finditer(line.text):
        if cuts[-1] + min_chars <= match.start() <= len(line.text) - min_chars:
            cuts.append(match.start())
    return _split_by_length(line, cuts[1:])


def _is_paragraph(line: CaptionLine) -> bool:
    if line.cue and line.cue.end - line.cue.start > _MAX_CUE_SECONDS:
        return True
    return len(line.text) * _letters_per_char(line.text) > _MAX_CUE_CHARS


def cues_to_lines(cues: list[Cue]) -> list[CaptionLine]:
    """Clean each cue into a line, or into several lines if it is as long as a paragraph."""
    speakers = [speaker_name(cue.text) for cue in cues]
    counts = Counter(filter(None, speakers))
    names_its_speakers = counts.total() >= max(_MIN_PREFIXED_FRACTION * len(cues), 2)
    lines = []
    for cue, speaker in zip(cues, speakers, strict=True):
        label = clean_text(cue.text)
        line = CaptionLine(cue.text, *label, cue.span, cue.utterance, cue.speaker or speaker, is_sung(cue.text))
        prefix, rest = split_prefix(label.text)
        if prefix and prefix == speaker:
            is_likely_name = names_its_speakers or counts[prefix] > 1
            line = replace(line, text=rest) if is_likely_name else replace(line, bare=rest)
        lines += split_line(line, _MAX_PIECE_CHARS) if _is_paragraph(line) else [line]
    return lines
