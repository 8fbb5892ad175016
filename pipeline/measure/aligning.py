"""Place a track's lines and have the witness hear them. A long line that is wrong in part is tried again in pieces."""

from dataclasses import replace

from owsmith.models.voice import Voice
from owsmith.pipeline.align.listen import listen
from owsmith.pipeline.align.place import Alignment, place_lines
from owsmith.pipeline.measure.hearing import Examiner
from owsmith.pipeline.measure.models import Models
from owsmith.pipeline.sources.timeline import Timeline
from owsmith.pipeline.text.lines import CaptionLine, in_pieces
from owsmith.schemas.evidence import Line

_LONG_LINE, _PIECE = 100, 70  # characters; a subtitle of two rows has about 80
_PARTLY_RIGHT = 0.5
_DISPUTED, _OUTDONE = 2.0, 8.0  # a little inside what the default recipe drops


def _is_partly_wrong(line: Line) -> bool:
    """Only where the aligner hears well, since elsewhere it cannot tell at which word a piece ends."""
    if not (line.placement and line.testimony and len(line.text) > _LONG_LINE):
        return False
    is_disputed = line.testimony.dispute > _DISPUTED and not line.placement.is_plain
    is_close = line.placement.native and line.placement.char_error <= _PARTLY_RIGHT
    return is_close and (is_disputed or line.testimony.rival > _OUTDONE)


def align_track(
    lines: list[CaptionLine], language: str, timeline: Timeline, voice: Voice, models: Models
) -> tuple[list[CaptionLine], Alignment]:
    """The lines as they were cut in the end, and a `Line` for each."""
    model, examiner = models.aligner(language), Examiner(timeline.audio, models)
    emissions = listen(timeline.audio, voice, model, language)

    def aligned(captions: list[CaptionLine]) -> Alignment:
        found = place_lines(captions, language, emissions, voice, model, models.aligner_knows(language))
        return found._replace(lines=examiner.examine(list(timeline.within_parts(found.lines))))

    found = aligned(lines)
    pieces = [
        piece
        for own, line in zip(lines, found.lines, strict=True)
        for piece in (in_pieces(replace(own, text=line.text), _PIECE) if _is_partly_wrong(line) else [own])
    ]
    return (pieces, aligned(pieces)) if len(pieces) > len(lines) else (lines, found)
