"""Define the records that pass between the steps of a build.

They are small, because Beam shuffles them: the words stay in the evidence file, and the audio in the input.
"""

import base64
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple, Self

import msgspec

from owsmith.schemas.corpus import Row
from owsmith.schemas.evidence import ALL_KINDS, LABELLED_KINDS, Evidence, Line, Silence, TrackKind
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recording import Failure, Fault, Recording, Span
from owsmith.schemas.units import Seconds


class Carried(NamedTuple):
    """What the previous build wrote of a recording whose input is now absent or unreadable."""

    row: Row  # of ledger/recordings
    lines: list[Row]  # of ledger/lines
    windows: list[Row]  # each with, as its `audio`, the work file that holds it, its number there and its size


@dataclass(frozen=True)
class Measured:
    """A recording and the path of its evidence. A recording with a fault has no evidence."""

    recording: Recording
    evidence_path: str | None = None
    source_paths: tuple[str, ...] = ()  # of the evidence that the repairs started from
    track: str = ""  # the name of the chosen caption file
    seconds: Seconds = 0.0  # of audio in the input, as the ledger counts them
    carried_path: str | None = None  # of its `Carried`, if its windows come from the corpus and not from the input
    previous_windows: tuple[Span, ...] = ()  # its labelled windows in the previous build, in order
    failure: str = ""  # an error of ours or a killed worker, in any step

    def failed(self, failure: Fault) -> Measured:
        """Return this record with a note that a step failed on it."""
        return replace(self, failure=f"{self.recording.name}: {failure.detail}")

    def with_evidence(self, path: str) -> Measured:
        """Return this record with the evidence that a repair made. The old path is kept, for takedowns to erase."""
        source_paths = (*self.source_paths, self.evidence_path) if self.evidence_path else self.source_paths
        return replace(self, evidence_path=path, source_paths=source_paths)


class LabelKind(StrEnum):
    """Who made a label. Each kind has errors of its own, and is calibrated apart."""

    TYPED = "typed"
    UNMARKED = "unmarked"  # captions that look like a recogniser's, though people write in one case too
    AUTOMATIC = "automatic"
    PSEUDO_LABEL = "pseudo_label"

    @property
    def is_machine_made(self) -> bool:
        """Return whether a recogniser is known to have made such labels."""
        return self in (LabelKind.AUTOMATIC, LabelKind.PSEUDO_LABEL)


class LabelGroup(NamedTuple):
    """The lines that must meet the target for label error together."""

    language: str
    kind: LabelKind


class DecoyGroup(NamedTuple):
    """The lines and the decoys that are calibrated together."""

    language: str
    kind: LabelKind
    measurements: str  # the name of the line model's weights or, for typed lines, the best aligner in their track


LogRatioHistogram = dict[tuple[int, bool], int]  # lines, by their bin of log ratio and whether they are decoys
ErrorHistogram = dict[tuple[int, str], int]  # by bin of expected error, the microseconds that are "all" and "wrong"


class ScoreHistograms(NamedTuple):
    """What a recording adds to the calibration and to the target for label error.

    The ledger stores them, so that the other recordings' scores stay as they are when this one is carried over.
    """

    log_ratios: dict[DecoyGroup, LogRatioHistogram]
    errors: dict[LabelGroup, ErrorHistogram]

    def to_base64(self) -> str:
        """Return the ledger's `score_histograms`. It is text, so that a row of the ledger can be written as JSON."""
        return base64.b64encode(msgspec.msgpack.encode(self)).decode()

    @classmethod
    def from_base64(cls, text: str) -> Self:
        """Read what `to_base64` wrote."""
        return msgspec.msgpack.decode(base64.b64decode(text), type=cls)


class UnscoredLine(NamedTuple):
    """The line model's output for a line or a decoy, before calibration."""

    group: DecoyGroup
    log_ratio: float  # of its measurements' likelihood if it is wrong, to that if it is right
    error_if_wrong: float  # as a share of its text
    min_wrong_share: float  # of its track's lines


class JudgedLine(NamedTuple):
    """What has been decided of one line. `Selection` has the meaning of each field."""

    reason: Reason | None
    rule: str | None = None
    score: float = 0.0
    error: float | None = None
    group: LabelGroup | None = None
    unscored: UnscoredLine | None = None
    decoy: UnscoredLine | None = None


@dataclass(frozen=True)
class Selection:
    """What has been decided of a recording so far. The fields from `reasons` to `groups` have an item a line."""

    measured: Measured
    reasons: tuple[Reason | None, ...] = ()  # None while the line is kept
    scores: tuple[float, ...] = ()
    lengths: tuple[Seconds, ...] = ()
    kinds: tuple[TrackKind, ...] = ()
    errors: tuple[float | None, ...] = ()  # the expected label error, where it can be estimated
    groups: tuple[LabelGroup | None, ...] = ()  # None if the target for label error does not apply
    # By line, where a reason has several causes: a `Rule`, a setting of `[select]`, or a custom filter's own reason.
    rules: Mapping[int, str] = field(default_factory=dict)
    unscored: Mapping[int, UnscoredLine] = field(default_factory=dict)  # by line, until they are calibrated
    decoys: tuple[UnscoredLine, ...] = ()  # until they are counted
    histograms: ScoreHistograms = field(default_factory=lambda: ScoreHistograms({}, {}))
    not_pseudo_labelled: str = ""  # why the pseudo-labelling model was not used, or gave nothing
    language: str = ""
    is_subtitled: bool = False  # its captions translate its speech
    targets: tuple[str, ...] = ()  # the languages of those of its translations that the recipe wants
    rejected_translations: frozenset[tuple[str, int]] = frozenset()  # each by its language and its first line
    duplicate_of: Mapping[int, str] = field(default_factory=dict)  # by line, the recording that has the same audio
    duplicate_splits: Mapping[str, str] = field(default_factory=dict)  # of those recordings, if the input states one
    split: str = "train"
    is_in_previous_build: bool = False  # it had windows in the previous build
    priority: float | None = None  # of two copies, the one with the higher stays
    is_dropped_whole: bool = False  # it or its channel was dropped whole, so no repair may bring it back

    @property
    def id(self) -> str:
        return self.measured.recording.id

    @property
    def channel_id(self) -> str:
        return self.measured.recording.channel_id

    @property
    def kept(self) -> list[int]:
        """Return the indices of the lines that have not been dropped."""
        return [index for index, reason in enumerate(self.reasons) if reason is None]

    @property
    def seconds(self) -> Seconds:
        """Return the length of the kept lines."""
        return sum(self.lengths[index] for index in self.kept)

    @property
    def good_seconds(self) -> Seconds:
        """Return the length of the kept lines, each weighted by its score."""
        return sum(self.scores[index] * self.lengths[index] for index in self.kept)

    @property
    def lines(self) -> list[JudgedLine]:
        """Return what has been decided of each line, once the scores are calibrated."""
        rules = map(self.rules.get, range(len(self.reasons)))
        return list(map(JudgedLine, self.reasons, rules, self.scores, self.errors, self.groups, strict=True))

    def with_lines(self, evidence: Evidence, lines: Sequence[JudgedLine]) -> Selection:
        """Return this selection with new decisions, one for each line of the evidence."""
        spans = [line.alignment and line.alignment.span for line in evidence.lines]
        return replace(
            self,
            reasons=tuple(line.reason for line in lines),
            scores=tuple(line.score for line in lines),
            lengths=tuple(span.end - span.start if span else 0.0 for span in spans),
            kinds=tuple(track.kind for track in evidence.line_tracks),
            errors=tuple(line.error for line in lines),
            groups=tuple(line.group for line in lines),
            rules={index: line.rule for index, line in enumerate(lines) if line.rule},
            unscored={index: line.unscored for index, line in enumerate(lines) if line.unscored},
            decoys=tuple(line.decoy for line in lines if line.decoy),
        )

    def kept_in(self, kinds: Collection[TrackKind]) -> list[int]:
        """Return the indices of the kept lines in tracks of these kinds."""
        return [index for index in self.kept if self.kinds[index] in kinds]

    def labelled_lines(self) -> list[tuple[float, Reason | None]]:
        """Return the score and the reason of each line that has text."""
        lines = zip(self.scores, self.reasons, self.kinds, strict=True)
        return [(score, reason) for score, reason, kind in lines if kind in LABELLED_KINDS]

    def kept_spans(self, evidence: Evidence, kinds: Collection[TrackKind] = ALL_KINDS) -> dict[int, Span]:
        """Return where each kept line is spoken, by its index, in the order of time."""
        spans = {}
        for index in self.kept_in(kinds):
            alignment = evidence.lines[index].alignment
            if alignment:
                spans[index] = alignment.span
        return dict(sorted(spans.items(), key=lambda item: item[1].start))

    def kept_lines(self, evidence: Evidence, kinds: Collection[TrackKind] = ALL_KINDS) -> dict[int, Line]:
        """Return the kept lines by their indices, in the order of time."""
        return {index: evidence.lines[index] for index in self.kept_spans(evidence, kinds)}

    def after(self, result: object) -> Selection:
        """Return this selection after a step that added nothing to it, with a note if that step failed."""
        return replace(self, measured=self.measured.failed(result)) if isinstance(result, Failure) else self

    def dropping(self, reasons: Mapping[int, Reason], rule: str | None = None) -> Selection:
        """Return this selection with some lines dropped. A line that is dropped already keeps its first reason."""
        if not reasons:
            return self
        rules = {index: rule for index in reasons if rule and not self.reasons[index]}
        merged = tuple(old or reasons.get(index) for index, old in enumerate(self.reasons))
        return replace(self, reasons=merged, rules={**self.rules, **rules})

    def dropped_whole(self) -> Selection:
        """Return this selection with every line dropped, because its channel is."""
        return replace(self.dropping(dict.fromkeys(self.kept, Reason.DROPPED_SOURCE)), is_dropped_whole=True)


class Window(NamedTuple):
    """Consecutive lines of one track that become one training example of at most 30 s."""

    lines: list[int]
    span: Span
    follows: bool  # whether the previous window ends with the speech just before this one, and can be its prompt


class KeptAmount(NamedTuple):
    """What a recording's windows hold."""

    seconds: Seconds
    estimated_seconds: Seconds  # of the lines whose label error can be estimated
    wrong_seconds: Seconds  # their lengths times that error


@dataclass(frozen=True)
class PackedRecording:
    """A recording's windows. The shards and the ledger are both written from this record, so they agree.

    A recording that is carried over has none here: it keeps those in its `Carried`.
    """

    selection: Selection  # with a reason for each line that fits no window
    windows: Sequence[Window] = ()
    silences: Sequence[Silence] = ()  # sampled as no-speech windows
    translated: Mapping[str, Sequence[Window]] = field(default_factory=dict)  # by language, over translated passages
    by_min_score: Sequence[KeptAmount] = ()  # what would be kept at each value of `THRESHOLD_SWEEP`
