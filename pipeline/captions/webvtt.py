"""Parse WebVTT, SubRip (SRT) and SBV, in which each cue is a timing line followed by its text.

One parser reads all three, because real files mix their conventions.
"""

import re
from dataclasses import dataclass, field

from owsmith.schemas.recording import Cue, Span

_TIMESTAMP = r"(?:\d{1,4}:)?\d{1,3}:\d{1,2}(?:[.,]\d{1,6})?"
# SBV has only a comma between its times, so they must be exact and alone, or "10:30, 11:45 and noon" would match.
_SBV_TIMESTAMP = r"\d{1,4}:\d\d:\d\d\.\d{1,6}"
_TIMING = re.compile(
    rf"\s*(?:({_TIMESTAMP})\s*-+>\s*({_TIMESTAMP})(?:\s.*)?|({_SBV_TIMESTAMP})\s*,\s*({_SBV_TIMESTAMP})\s*)"
)
_BROKEN_TIMING = re.compile(r"\s*(?:-?\d+:\S*\s*-->.*|\d+:\d\d:\S+,\d+:\d\d:\S+\s*)")
_NOT_A_CUE = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)(?:\s|$)")


@dataclass
class _PartialCue:
    """A cue whose lines of text are still being collected."""

    span: Span | None
    lines: list[str] = field(default_factory=list)


def parse_timestamp(timestamp: str) -> float:
    """Convert `[[hours:]minutes:]seconds`, with a decimal point or comma, to seconds."""
    parts = timestamp.replace(",", ".").split(":")
    return sum(float(part) * 60**power for power, part in enumerate(reversed(parts)))


def has_timings(content: str) -> bool:
    """Tell whether any line of a file is a valid timing line."""
    return any(map(_TIMING.fullmatch, content.splitlines()))


def _is_timing(line: str) -> bool:
    """Tell whether a line is meant as a timing line, even if its times cannot be read."""
    return bool(_TIMING.fullmatch(line) or _BROKEN_TIMING.fullmatch(line))


def _parse_timing(line: str) -> Span | None:
    match = _TIMING.fullmatch(line)
    return Span(*map(parse_timestamp, filter(None, match.groups()))) if match else None


def read_blocks(content: str) -> list[Cue]:
    """Parse a file's blocks into cues.

    Text under a broken timing line, or under none, becomes a cue without times, which the aligner can still align.
    """
    cues: list[_PartialCue] = []
    is_vtt = content.lstrip().startswith("WEBVTT")
    for block in re.split(r"\n{2,}", content.strip()):
        lines = block.split("\n")
        first_timing = next((index for index, line in enumerate(lines) if _is_timing(line)), None)
        if first_timing is not None:
            lines = lines[first_timing:]  # the lines above it are the cue's number or name
        else:
            if not is_vtt and lines[0].strip().isdigit():
                lines = lines[1:]
            if not lines or not cues or (is_vtt and _NOT_A_CUE.match(block.lstrip())):
                continue
            if cues[-1].lines:  # otherwise a stray blank line separated this text from its timing line
                cues.append(_PartialCue(None))
        for line, next_line in zip(lines, [*lines[1:], ""], strict=True):
            if _is_timing(line):
                cues.append(_PartialCue(_parse_timing(line)))
                continue
            is_cue_number = line.strip().isdigit() and _is_timing(next_line)
            if not is_cue_number:
                cues[-1].lines.append(line)
    return [Cue("\n".join(cue.lines), cue.span) for cue in cues]
