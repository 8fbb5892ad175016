"""Define the evidence: everything that the models measured of one recording.

Evidence is cached on disk as JSON with these field names, so a change to them needs a new `EVIDENCE_VERSION`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from owsmith.language.codes import UNDETERMINED
from owsmith.schemas.recording import DEFAULT_SOURCE, AudioSource, Span
from owsmith.schemas.thresholds import MAX_COST_PER_LETTER, MOSTLY_RIGHT_CHAR_ERROR, WEAK_ABOVE_DISPUTE, WEAK_BELOW_GAIN
from owsmith.schemas.units import Seconds

# Part of every cache key. Raise it when stored records would be misread, or measuring gives other results.
EVIDENCE_VERSION = 12
MAX_HYPOTHESIS_SECONDS: Seconds = 15.0  # the CTC hypothesis is kept for this much of each stretch of uncaptioned speech
MIN_ADAPTATION_SECONDS: Seconds = 170.0  # the universal aligner is not adapted to a language with less audio

_NEAR_EXACT_LOCAL_EDITS = 1
_NEAR_EXACT_CHAR_ERROR = 0.15


class Word(NamedTuple):
    """One aligned word. Its text is normalised for comparison: one case and no punctuation."""

    text: str
    start: Seconds
    end: Seconds


class LanguagePosterior(NamedTuple):
    """The result of language ID on one line."""

    language: str  # the most probable one
    probability: float  # of that language
    label_probability: float  # the probability of the language that the line is labelled with


class PathCost(NamedTuple):
    """How much less probable a line's forced path is than the CTC model's best path, in nats. 0 is best."""

    per_letter: float  # over the whole line; it is high if the text is unrelated to the audio
    worst: float  # the sum over the worst 0.4 s; it is high at a wrong, missing or added word
    by_word: tuple[float, ...] = ()  # the sum from each word's first letter to its last
    by_gap: tuple[float, ...] = ()  # the sum before each word and after the last; it is high at speech without text
    word_lengths: tuple[int, ...] = ()  # the number of the aligner's letters in each word


@dataclass(frozen=True)
class LineAlignment:
    """Where a line is spoken, and how well the CTC model's greedy hypothesis agrees with its text."""

    span: Span  # holds all of the line's speech and none of its neighbours'
    words: tuple[Word, ...] = ()
    hypothesis: str = ""  # the greedy hypothesis within the span
    char_error: float = 0.0  # the character error rate of the hypothesis, with the line as the reference
    max_local_edits: int = 0  # the most edits in any ten letters
    letters: int = 0  # in the line's spoken form
    in_vocabulary: bool = True  # whether a named aligner knows the line's language, and is confident in its audio
    is_universal: bool = False  # the universal aligner timed it
    clean_start: bool = True  # whether audio can be cut at that edge without cutting a word
    clean_end: bool = True
    ctc_score: float | None = None  # CTC segmentation's confidence; 0 is best
    # If the line is machine-made and its language has a word list: the share of its letters in words that the list
    # lacks, and the same for a named aligner's hypothesis. Whichever side writes no real word is likely to be wrong.
    unknown_word_share: float | None = None
    unknown_hypothesis_share: float | None = None
    path_cost: PathCost | None = None  # None if the line was not aligned by the lattice

    @property
    def total_cost(self) -> float:
        """Return the cost of the whole forced path, in nats."""
        return self.path_cost.per_letter * self.letters if self.path_cost else 0.0

    @property
    def is_near_exact(self) -> bool:
        """Return whether the hypothesis differs from the line by no more than a slip of spelling."""
        is_close = self.max_local_edits <= _NEAR_EXACT_LOCAL_EDITS and self.char_error <= _NEAR_EXACT_CHAR_ERROR
        return self.in_vocabulary and is_close

    @property
    def is_mostly_right(self) -> bool:
        """Return whether the CTC model finds most of the line in the audio."""
        if self.is_universal and self.path_cost:
            return self.path_cost.per_letter <= MAX_COST_PER_LETTER
        return self.char_error <= MOSTLY_RIGHT_CHAR_ERROR

    @property
    def is_exact(self) -> bool:
        return self.in_vocabulary and self.char_error == 0


@dataclass(frozen=True)
class LineScores:
    """The scores that Whisper's decoder gives a line's text, in nats. The ledger has them as `witness_*`."""

    gain: float  # the mean over the tokens of log p(token | audio) - log p(token | silence)
    dispute: float  # the excess surprisal of single tokens, and of ending where the line does; 0 is best
    # the largest margin by which the CTC hypothesis's words beat the line's, where they differ
    competing_margin: float = 0.0
    by_word: tuple[float, ...] = ()  # each word's surprisal; the last includes that of ending there

    @property
    def is_weak(self) -> bool:
        """Return whether the scores are in the range that wrong lines have too."""
        return self.gain < WEAK_BELOW_GAIN or self.dispute > WEAK_ABOVE_DISPUTE


class Decoy(NamedTuple):
    """The measurements of a corrupted copy of a line's text, against the line's own audio. The text is not kept."""

    alignment: LineAlignment
    whisper_scores: LineScores | None


@dataclass(frozen=True)
class Line:
    """One line of a track, with what was measured of it."""

    raw: str  # as in the caption file
    text: str  # the label
    cue: Span | None = None  # when the caption file shows it
    alignment: LineAlignment | None = None  # None if it could not be aligned
    language: str = UNDETERMINED
    text_lid: LanguagePosterior | None = None  # language ID of the text
    audio_lid: LanguagePosterior | None = None  # language ID of the audio
    whisper_scores: LineScores | None = None
    taken_down: bool = False  # its words have been erased
    utterance: str = ""  # its id in the input manifest
    speaker: str = ""  # as the captions or the manifest name them
    sung: bool = False  # the captions mark it as lyrics
    unaligned_hypothesis: str = ""  # if it could not be aligned, the CTC hypothesis while its cue was shown
    restored: bool = False  # `text` has a language model's case and punctuation
    corrected: bool = False  # `text` has a word or two of the pseudo-labelling model's in place of the caption's
    replaced_text: str = ""  # the label as it was, if `text` is a person's correction
    decoy: Decoy | None = None  # a sample of the lines have one


@dataclass(frozen=True)
class MachineSigns:
    """Signs that a track was made by a recogniser and not typed by a person."""

    one_case: bool = False
    no_punctuation: bool = False
    repeats: bool = False

    def __bool__(self) -> bool:
        return self.one_case or self.no_punctuation or self.repeats


class Gap(NamedTuple):
    """Time between a recording's parts, for which the input has no audio. It is decoded as silence."""

    span: Span
    is_pause: bool  # no speech is missing, so a window may cross it


def missing_audio(damaged: Iterable[Span], gaps: Iterable[Gap]) -> list[Span]:
    """Return the spans in which speech may have been lost: those that are damaged, and the gaps that are no pause."""
    return [*damaged, *(gap.span for gap in gaps if not gap.is_pause)]


class AlignedTranslation(NamedTuple):
    """The translation of the caption lines from `first` up to, but not including, `end`."""

    language: str
    first: int
    end: int
    text: str
    from_track: bool = False  # it comes from another caption track, and not from a manifest
    score: float | None = None  # the probability that it means the same, or None if nothing could check that


class Silence(NamedTuple):
    """A stretch in which no model detects speech, and no line claims any."""

    span: Span
    probability: float  # Whisper's no-speech probability


class TrackKind(StrEnum):
    """Where a track's lines come from. A recording's tracks are in this order."""

    CAPTIONS = "captions"  # a caption file or a manifest's transcript
    PSEUDO_LABELS = "pseudo_labels"  # the relabelling model
    UNLABELLED = "unlabelled"  # speech that is kept without text


ALL_KINDS = frozenset(TrackKind)
LABELLED_KINDS = frozenset({TrackKind.CAPTIONS, TrackKind.PSEUDO_LABELS})
UNLABELLED_KINDS = frozenset({TrackKind.UNLABELLED})


@dataclass(frozen=True)
class Track:
    """Lines of one kind, in the order in which they are spoken. Each track is judged and packed by itself."""

    kind: TrackKind
    lines: tuple[Line, ...]
    language: str  # of the speech, as decided from the next three
    language_tagged: str  # from the file's name or metadata
    language_read: str  # from language ID of the text
    language_heard: str  # from language ID of the audio
    uncovered: tuple[Span, ...] = ()  # speech that none of these lines covers
    name: str = ""  # of the caption file; empty if the recording has none
    automatic: bool = False  # the platform marks it as made by a recogniser
    signs: MachineSigns = MachineSigns()
    subtitle_language: str = ""  # of the text, if it translates the speech and is timed by its cues

    @classmethod
    def added(cls, kind: TrackKind, lines: Sequence[Line], uncovered: Sequence[Span] = ()) -> Track:
        """Return a track that a repair adds to the captions. It takes the language of its first line."""
        language = lines[0].language
        return cls(kind, tuple(lines), language, language, language, language, tuple(uncovered))

    @property
    def machine_made(self) -> bool:
        """Return whether the captions are marked as a recogniser's, or look like one's."""
        return self.automatic or bool(self.signs)

    @property
    def label_source(self) -> str:
        """Return the value of the corpus's `label_source` column for these lines."""
        if self.kind == TrackKind.UNLABELLED:
            return "none"
        if self.kind == TrackKind.PSEUDO_LABELS:
            return "model"
        return "automatic" if self.automatic else "uploaded"

    def text_language(self, line: Line) -> str:
        """Return the language that one of the lines is written in."""
        return self.subtitle_language or line.language


@dataclass(frozen=True)
class Evidence:
    """The measurements of one recording.

    The first track is always the captions, and has no lines if the recording has none. Lines are numbered through all
    the tracks, so a track that is added changes no earlier line's index.
    """

    duration: Seconds  # of the audio that could be decoded
    tracks: tuple[Track, ...]
    source: AudioSource = DEFAULT_SOURCE  # the stream and the channel that were measured
    damaged: tuple[Span, ...] = ()  # audio that could not be decoded, and stands as silence
    gaps: tuple[Gap, ...] = ()
    translations: tuple[AlignedTranslation, ...] = ()
    uncaptioned_hypotheses: tuple[str, ...] = ()  # the CTC hypothesis at the start of each span of `captions.uncovered`
    silences: tuple[Silence, ...] = ()
    not_pseudo_labelled: str = ""  # why the pseudo-labelling model was not used, or gave nothing
    recording_id: str = ""  # these three let a takedown find evidence that no corpus uses any more
    channel_id: str = ""
    digest: str = ""
    audio_fingerprint: bytes = b""  # the audio fingerprint of the whole recording
    version: int = EVIDENCE_VERSION

    @property
    def captions(self) -> Track:
        return self.tracks[0]

    @cached_property
    def lines(self) -> tuple[Line, ...]:
        """Return the lines of all the tracks."""
        return tuple(line for track in self.tracks for line in track.lines)

    @cached_property
    def line_tracks(self) -> tuple[Track, ...]:
        """Return the track of each of `lines`."""
        return tuple(track for track in self.tracks for _ in track.lines)

    @property
    def label_source(self) -> str:
        """Return the `label_source` of the recording: that of its captions, or else of its first added track."""
        if self.captions.name:
            return self.captions.label_source
        return self.line_tracks[0].label_source if self.lines else "none"

    def tracks_with_indices(self) -> Iterator[tuple[Track, range]]:
        """Yield each track with the indices that its lines have in `lines`."""
        first = 0
        for track in self.tracks:
            yield track, range(first, first + len(track.lines))
            first += len(track.lines)

    def with_track(self, track: Track) -> Evidence:
        """Return this evidence with one more track."""
        return replace(self, tracks=(*self.tracks, track))

    def with_lines(self, lines: Sequence[Line]) -> Evidence:
        """Return this evidence with each of its lines replaced by the one at the same index."""
        tracks = [
            replace(track, lines=tuple(lines[indices.start : indices.stop]))
            for track, indices in self.tracks_with_indices()
        ]
        return replace(self, tracks=tuple(tracks))

    def breaks(self, track: Track) -> list[Seconds]:
        """Return the times that no window of a track may cross: the middles of uncovered speech and missing audio."""
        missing = missing_audio(self.damaged, self.gaps)
        return sorted((span.start + span.end) / 2 for span in (*track.uncovered, *missing))
