"""Find what an audit's ledger says of each entry of a manifest."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, count, takewhile
from math import prod
from typing import NamedTuple

from owsmith.io import storage
from owsmith.io.disk_dict import DiskDict
from owsmith.pipeline.corpus.ledger_files import LedgerFiles, pair_with_lines
from owsmith.pipeline.corpus.uncaptioned import is_speech
from owsmith.pipeline.ingest.manifests import Utterance
from owsmith.schemas.corpus import Row
from owsmith.schemas.reasons import KEPT, UNPACKABLE, Reason
from owsmith.schemas.recording import Cue, Span
from owsmith.schemas.spans import overlap_seconds
from owsmith.schemas.units import Seconds

UNCHECKED, CORRECTED = "unchecked", "corrected"
_RECORDING_COLUMNS = ("recording_id", "file", "reason", "uncaptioned")
_LINE_COLUMNS = (
    *("recording_id", "utterance_id", "caption_start", "caption_end"),
    *("reason", "score", "label_source", "corrected", "replaced_text"),
)
_MIN_MISSING_SECONDS: Seconds = 0.8  # less speech than this without text may be a breath or a neighbour's sound
_TIME_TOLERANCE_SECONDS: Seconds = 0.05


class Verdict(NamedTuple):
    """What the audit found of an entry: `kept`, `unchecked`, `corrected` or a `Reason`, with its score."""

    name: str
    score: float | None = None  # the probability that all of its text is right

    @property
    def is_bad(self) -> bool:
        return self.name not in (KEPT, UNCHECKED)


def _ledger_entries(folder: str) -> Iterator[tuple[str, Row]]:
    """Yield each recording of a ledger by its id, with its lines by the id of their utterance."""
    for name in storage.list_folder(storage.join(folder, "ledger", "recordings"))[1]:
        part = LedgerFiles(folder, name)
        recordings = chain.from_iterable(batch.to_pylist() for batch in part.batches("recordings", _RECORDING_COLUMNS))
        lines = chain.from_iterable(batch.to_pylist() for batch in part.batches("lines", _LINE_COLUMNS))
        for row, own_lines in pair_with_lines(recordings, lines):
            by_utterance: dict[str, list[Row]] = {}
            for line in own_lines:
                if line["label_source"] not in ("model", "none"):
                    by_utterance.setdefault(line["utterance_id"] or "", []).append(line)
            regions = [region for region in row["uncaptioned"] or () if is_speech(region)]
            speech = [(region["start"], region["end"]) for region in regions]
            yield row["recording_id"], row | {"lines": by_utterance, "uncaptioned": speech}


def _is_within(line: Row, span: Span) -> bool:
    start, end = span.start - _TIME_TOLERANCE_SECONDS, span.end + _TIME_TOLERANCE_SECONDS
    return line["caption_start"] is not None and start <= line["caption_start"] and line["caption_end"] <= end


def _lines_of(cue: Cue, recording: Row) -> list[Row]:
    """Return the lines that were made of a cue. Segments of one file may share an id, and then times tell."""
    lines = recording["lines"].get(cue.utterance, [])
    return [line for line in lines if cue.span and _is_within(line, cue.span)] or lines


def _lacks_words(lines: list[Row], recording: Row) -> bool:
    """Return whether there is speech without text in the time that some lines claim."""
    cues = [(line["caption_start"], line["caption_end"]) for line in lines if line["caption_start"] is not None]
    speech = [Span(*span) for span in recording["uncaptioned"]]
    return sum(overlap_seconds(Span(*cue), speech) for cue in cues) >= _MIN_MISSING_SECONDS


def _verdict_on_lines(lines: list[Row], recording: Row) -> Verdict:
    with_words = [line for line in lines if line["reason"] != Reason.NO_WORDS]
    score = round(prod(line["score"] or 0.0 for line in with_words), 4) if with_words else None
    # Whether a row fits one of our windows says nothing against it.
    reasons = [line["reason"] for line in with_words if line["reason"] not in (None, *UNPACKABLE)]
    if any(line["corrected"] or line["replaced_text"] for line in lines):
        return Verdict(CORRECTED, 0.0)
    if reasons or not with_words:
        return Verdict(str(next(iter(reasons), Reason.NO_WORDS)), score)
    return Verdict(str(Reason.UNCAPTIONED_SPEECH), 0.0) if _lacks_words(lines, recording) else Verdict(KEPT, score)


class LedgerVerdicts:
    """An index of a ledger on disk, which must be used in a `with` block."""

    def __init__(self, folder: str) -> None:
        self._recordings = DiskDict(_ledger_entries(folder))
        self._get = lru_cache(maxsize=256)(self._recordings.get)

    def __enter__(self) -> LedgerVerdicts:
        return self

    def __exit__(self, *error: object) -> None:
        self._recordings.__exit__(*error)

    def _with_id(self, recording_id: str) -> list[Row]:
        """Return the recordings that had an id before it was made unique."""
        ids = chain([recording_id], (f"{recording_id}~{rank}" for rank in count(2)))
        return list(takewhile(bool, map(self._get, ids)))

    def _candidates(self, utterance: Utterance) -> list[Row]:
        """Return the recordings that an utterance may have become a part of."""
        recording, parent = utterance.recording, utterance.parent
        alone = [row for row in self._with_id(recording.id) if row["file"] in (recording.name, "")]
        return alone or (self._with_id(parent.id) if parent else [])

    def of(self, utterance: Utterance) -> Verdict:
        """Return the verdict on an utterance. If several recordings may hold it, the worst counts."""
        if fault := utterance.recording.fault:
            return Verdict(str(fault.reason))
        (part,), candidates = utterance.recording.parts, self._candidates(utterance)
        cues = part.cues or [cue for translation in part.translations for cue in translation.cues]
        verdicts = [
            _verdict_on_lines(lines, row)
            for row in candidates
            if (lines := [line for cue in cues for line in _lines_of(cue, row)])
        ]
        if not verdicts:
            unmeasured = [Verdict(row["reason"]) for row in candidates if row["reason"] and not row["lines"]]
            verdicts = unmeasured or [Verdict(UNCHECKED if cues else str(Reason.NO_CAPTIONS))]
        return max(verdicts, key=lambda verdict: verdict.is_bad)
