"""Decode a recording's parts into one stream of audio, and shift their cues and translations to its time axis."""

import tempfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from owsmith.io.audio import Audio
from owsmith.language.words import split_words
from owsmith.pipeline.ingest.archives import UnpackedFiles, open_location
from owsmith.schemas.errors import BadRecording
from owsmith.schemas.evidence import Gap, Line
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recording import AudioLocation, AudioPart, AudioSource, Cue, Recording, Span, Translation
from owsmith.schemas.units import Seconds

_MAX_ROUNDING_SECONDS: Seconds = 0.02  # manifests round their times, so parts this close have no gap between them
_MAX_PADDING_SECONDS: Seconds = 0.15  # by which a codec may lengthen a clip
_DURATION_TOLERANCE_SECONDS: Seconds = 0.1
_MAX_PAUSE_SECONDS: Seconds = 2.0  # a longer gap between consecutive parts may have held speech
_PLACEHOLDER_SECONDS: Seconds = 1.0  # stands for audio of unknown length that is left out or cannot be decoded
_MAX_TRANSCRIPT_OVERLAP_SECONDS: Seconds = 1.0


def shift_cues(cues: Sequence[Cue], part_span: Span) -> list[Cue]:
    """Convert a part's cues to the recording's time. A lone cue without times covers the whole part.

    So does one that is as long as the part: its times say where a clip was cut from.
    """
    length = part_span.end - part_span.start
    if len(cues) == 1 and (not (span := cues[0].span) or abs(span.end - span.start - length) < _MAX_PADDING_SECONDS):
        return [replace(cues[0], span=part_span)]
    shifted = []
    for cue in cues:
        if cue.span:
            cue = replace(cue, span=Span(part_span.start + cue.span.start, part_span.start + cue.span.end))
        shifted.append(cue)
    return shifted


def covering_span(cues: Iterable[Cue]) -> Span:
    """Return the smallest span that holds all timed cues, or (0, 0) if there are none."""
    spans = [cue.span for cue in cues if cue.span] or [Span(0.0, 0.0)]
    return Span(min(span.start for span in spans), max(span.end for span in spans))


@dataclass
class ConcatenatedAudio:
    """The decoded audio of a recording, with the span of each part and the gaps between parts."""

    audio: Audio
    parts: list[tuple[AudioPart, Span]] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)  # filled with silence in `audio`

    def has_duration(self, seconds: Seconds) -> bool:
        """Return whether this may be the audio for which a ledger counts so many seconds. It may count the gaps."""
        gap_seconds = sum(gap.span.end - gap.span.start for gap in self.gaps)
        return -_DURATION_TOLERANCE_SECONDS < self.audio.duration - seconds < gap_seconds + _DURATION_TOLERANCE_SECONDS

    def translations(self) -> list[Translation]:
        """Return the translations of all parts, in the recording's time."""
        translations = []
        for part, span in self.parts:
            for translation in part.translations:
                translations.append(replace(translation, cues=tuple(shift_cues(translation.cues, span))))
        return translations

    def cues(self) -> list[Cue]:
        """Return the transcript's cues in the recording's time, each once though several manifests may list it.

        Where no cue covers a translated stretch, the transcript that came with the translation is added as a cue.
        """
        cues = self._distinct_cues()
        midpoints = sorted(sum(cue.span) / 2 for cue in cues if cue.span)
        filled_until = 0.0
        for translation in sorted(self.translations(), key=lambda translation: covering_span(translation.cues)):
            span = covering_span(translation.cues)
            has_cue = bisect_left(midpoints, span.start) != bisect_right(midpoints, span.end)
            is_new = span.start >= filled_until - _MAX_TRANSCRIPT_OVERLAP_SECONDS and span.end > filled_until
            if translation.transcript and is_new and not has_cue:
                cues.append(Cue(translation.transcript, span))
                filled_until = span.end
        return cues

    def _distinct_cues(self) -> list[Cue]:
        """Return all parts' cues, without timed ones that repeat another's words and start, to a tenth of a second."""
        distinct: dict[object, Cue] = {}
        for part, span in self.parts:
            for cue in shift_cues(part.cues, span):
                key = (round(cue.span.start, 1), *split_words(cue.text)) if cue.span else len(distinct)
                distinct.setdefault(key, cue)
        return list(distinct.values())

    def trim_to_parts(self, lines: Iterable[Line]) -> Iterator[Line]:
        """Yield aligned lines with their ends trimmed, so that their padding does not reach into a gap."""
        gap_starts = [gap.span.start for gap in self.gaps]
        for line in lines:
            if line.alignment and self.gaps:
                start, end = line.alignment.span
                first_gap = max(bisect_right(gap_starts, start) - 1, 0)
                for gap in self.gaps[first_gap : bisect_left(gap_starts, end)]:
                    if gap.span.start <= start < gap.span.end < end:
                        start = gap.span.end
                    elif start < gap.span.start < end <= gap.span.end:
                        end = gap.span.start
                line = replace(line, alignment=replace(line.alignment, span=Span(round(start, 3), round(end, 3))))
            yield line


def _part_start(part: AudioPart, previous_end: Seconds) -> Seconds:
    """Return where a part starts in the recording, given where the parts before it end."""
    if part.start is not None:
        return part.start
    if part.follows or not previous_end:
        return previous_end
    return previous_end + _PLACEHOLDER_SECONDS


@contextmanager
def decode_recording(recording: Recording, files: UnpackedFiles) -> Iterator[ConcatenatedAudio]:
    """Decode a recording into a temporary file. `files` has the copies of packed audio that `unpack` made.

    A part that cannot be decoded is marked as damaged, and the others are kept. `BadRecording` is raised if no part
    can be decoded, if one is over a size limit, or if its command fails.
    """
    with tempfile.TemporaryFile() as spool:
        audio = Audio(spool)
        decoded = ConcatenatedAudio(audio)
        errors = []
        end = 0.0
        for part in recording.parts or [AudioPart(AudioLocation(recording.path))]:
            start = _part_start(part, end)
            if start - end > _MAX_ROUNDING_SECONDS:
                is_pause = part.follows and start - end <= _MAX_PAUSE_SECONDS
                decoded.gaps.append(Gap(Span(round(end, 3), round(start, 3)), is_pause))
            source = recording.source if part.audio.channel is None else AudioSource(channel=part.audio.channel)
            try:
                with open_location(part.audio, files) as file:
                    span = audio.insert_file(file, start, source)
            except BadRecording as error:
                if error.reason in (Reason.TOO_LARGE, Reason.FAILED):
                    raise
                errors.append(error)
                span = Span(start, start + (part.duration or _PLACEHOLDER_SECONDS))
                audio.damaged.append(span)
            decoded.parts.append((part, span))
            end = max(end, span.end)
        if not audio.length:
            raise errors[0]
        yield decoded
