"""Define the options and the results of transcription and alignment."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from owsmith.language.codes import most_probable_language
from owsmith.language.words import join_texts
from owsmith.schemas.errors import UserError
from owsmith.schemas.units import Seconds

TRANSCRIPT_FORMATS = ("txt", "json", "srt", "vtt", "ctm", "textgrid")
MAX_BEAM = 100
_MAX_TEMPERATURE = 10


class Segment(NamedTuple):
    """A span of audio and its text."""

    start: Seconds
    end: Seconds
    text: str
    language: str = ""  # the spoken language, even if the text is a translation

    @classmethod
    def from_row(cls, segment: dict[str, Any]) -> Segment:
        """Return one of the `segments` of a corpus's window."""
        return cls(segment["start"], segment["end"], segment["text"])


class TimedWord(NamedTuple):
    """A word as it is written, with its case and punctuation, and when it is spoken."""

    start: Seconds
    end: Seconds
    text: str


@dataclass(frozen=True)
class Transcript:
    """The result of transcribing or aligning one recording.

    Attributes:
        text: The text of all the segments, joined.
        segments: The segments in order of time, each with `start`, `end`, `text` and `language`.
        language: The ISO 639-3 code of the language that is spoken for longest, or `und` if there is no speech.
        duration: The length of the audio in seconds.
        audio: The file's name as it was given, if the audio came from a file.
        error: Why the file could not be read, or None.
        words: The words in order of time, each with `start`, `end` and `text`, if the text was aligned.
        unaligned: The lines that alignment could not find in the audio.
    """

    text: str
    segments: tuple[Segment, ...]
    language: str
    duration: Seconds
    audio: str = ""
    error: str | None = None
    words: tuple[TimedWord, ...] = ()
    unaligned: tuple[str, ...] = ()

    @classmethod
    def from_segments(cls, segments: Iterable[Segment], duration: Seconds) -> Transcript:
        """Build a transcript from segments in any order, collapsing whitespace and rounding times to milliseconds."""
        ordered = tuple(
            Segment(round(start, 3), round(end, 3), " ".join(text.split()), language)
            for start, end, text, language in sorted(segments, key=lambda segment: segment.start)
        )
        language_seconds: dict[str, Seconds] = defaultdict(float)
        for segment in ordered:
            language_seconds[segment.language] += segment.end - segment.start
        text = join_texts(segment.text for segment in ordered)
        return cls(text, ordered, most_probable_language(language_seconds), round(duration, 3))


@dataclass(frozen=True)
class Decoding:
    """The options for decoding speech.

    Args:
        language: The spoken language. By default the model identifies it in each window.
        to: The language to translate into. By default the speech is transcribed.
        prompt: Names, terms or a sample of style to bias the output towards.
        beam: The beam size. 1 is greedy search.
        ctc_weight: The weight of an OWSM's CTC head in joint CTC/attention decoding. Above 0 it disables timestamps.
        timestamps: Whether the model predicts timestamp tokens.
        temperatures: The temperature fallback. Each is tried in turn until a window's hypothesis is acceptable.
        max_tokens: The maximum number of tokens to generate for one window.
        sequential: Whether to use the published long-form algorithm of Whisper and OWSM, in which each window starts
            where the previous window's text ended.
        carry_text: Whether to prompt each window with the preceding text. This implies `sequential`.
        digits: Whether the decoder may write digits. If not, it writes numbers as words. OWSM-CTC ignores this.

    Raises:
        UserError: If a value is out of range.
    """

    language: str | None = None
    to: str | None = None
    prompt: str = ""
    beam: int = 1
    ctc_weight: float = 0.0
    timestamps: bool = True
    temperatures: tuple[float, ...] = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
    max_tokens: int | None = None
    sequential: bool = False
    carry_text: bool = False
    digits: bool = True

    def __post_init__(self) -> None:
        if not 1 <= self.beam <= MAX_BEAM:
            raise UserError(f"The beam is {self.beam}: give a number from 1 to {MAX_BEAM}.")
        if not 0 <= self.ctc_weight < 1:
            raise UserError(f"The CTC weight is {self.ctc_weight}: give a number from 0 up to, but not, 1.")
        if not self.temperatures or not all(0 <= value <= _MAX_TEMPERATURE for value in self.temperatures):
            raise UserError(f"The temperatures cannot be used: give one or more, each from 0 to {_MAX_TEMPERATURE}.")
        if self.max_tokens is not None and self.max_tokens < 1:
            raise UserError(f"max_tokens is {self.max_tokens}: give 1 or more.")

    @property
    def uses_timestamps(self) -> bool:
        """Return whether timestamp tokens are decoded, which joint CTC/attention decoding does not allow."""
        return self.timestamps and not self.ctc_weight
