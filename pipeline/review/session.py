"""Answer the web page's questions about one version of a ledger, and save its decisions."""

import posixpath
import tempfile
import threading
from functools import cached_property, lru_cache
from pathlib import Path

import msgspec

from owsmith.pipeline.audit.examples import LedgerEntry
from owsmith.pipeline.audit.render import colour_class
from owsmith.pipeline.overrides.file import change_overrides, read_overrides
from owsmith.pipeline.review.audio import RecordingAudio
from owsmith.pipeline.review.decisions import decision_on, line_override, shown_line, with_places
from owsmith.pipeline.review.folder import ReviewedFolder
from owsmith.pipeline.review.ledger import PAGE_ROWS, LedgerIndex, Query, Table
from owsmith.pipeline.review.spot_check import measure_error
from owsmith.schemas.corpus import Row
from owsmith.schemas.overrides import Action, Override, Overrides
from owsmith.schemas.reasons import KEPT, Reason
from owsmith.schemas.recording import Span

_SOURCE = "review"
_RECORDING_FIELDS = ("recording_id", "channel_id", "title", "file", "duration", "kept_seconds", "reason", "detail")
_FINDING_FIELDS = ("kind", "title", "meaning", "hours", "recording_count")


class NotFound(LookupError):
    """The error for a recording, a line or audio that the ledger does not have."""


class Decision(msgspec.Struct, forbid_unknown_fields=True):
    """A decision as the page sends it: on a line, on a recording or on a channel."""

    version: str  # of the ledger that the page shows, since a line's number means nothing in another
    action: Action
    recording_id: str = ""
    channel_id: str = ""
    line: int | None = None
    corrected_text: str = ""
    is_spot_check: bool = False


class Session:
    """One version of a ledger, opened for review. Decisions are read from their file each time, so tabs agree."""

    def __init__(self, folder: ReviewedFolder) -> None:
        self.folder, self.version = folder, folder.version
        self._scratch = tempfile.TemporaryDirectory(prefix="owsmith-review-")
        self._ledger = LedgerIndex(folder, self._scratch.name)
        self._audio = RecordingAudio(folder, self._scratch.name)
        self._entry = lru_cache(maxsize=8)(self._read_entry)
        self._spot_source = f"spot check {self.version}"
        threading.Thread(target=self._ledger.load, daemon=True).start()

    def close(self) -> None:
        """Free the ledger's memory, and delete the decoded audio."""
        self._ledger.close()
        self._scratch.cleanup()

    def _overrides(self) -> Overrides:
        return Overrides(read_overrides(self.folder.path))

    def _read_entry(self, recording_id: str) -> LedgerEntry:
        if not (found := self._ledger.recording(recording_id)):
            raise NotFound(f"There is no recording {recording_id}.")
        return LedgerEntry(found[0], with_places(*found))

    def overview(self) -> Row:
        """Return the totals, the findings, and the values that the filters can take."""
        return self._ledger.overview | {
            "name": posixpath.basename(self.folder.path),
            "version": self.version,
            "reasons": [KEPT, *sorted(Reason)],
            "is_loaded": self._ledger.is_loaded.is_set(),
            "findings": [{name: finding[name] for name in _FINDING_FIELDS} for finding in self.folder.findings],
        }

    def page(self, table: Table, query: Query) -> Row:
        """Return a page of a table. A row says if its recording or its channel has been dropped."""
        rows, overrides = self._ledger.page(table, query), self._overrides()
        shown = [row | _dropped(row, overrides) for row in rows[:PAGE_ROWS]]
        return {"rows": shown, "has_next": len(rows) > PAGE_ROWS}

    def recording(self, recording_id: str) -> Row:
        """Return a recording with its timeline, its lines and the decisions on them."""
        entry, overrides = self._entry(recording_id), self._overrides()
        return (
            {name: entry.row[name] for name in _RECORDING_FIELDS}
            | _dropped(entry.row, overrides)
            | {
                "version": self.version,
                "stretches": [[*stretch, colour_class(stretch[-1])] for stretch in entry.timeline()["stretches"]],
                "lines": [shown_line(line, overrides) for line in entry.lines],
            }
        )

    def audio(self, recording_id: str) -> Path:
        """Return the path of a WAV file of a recording."""
        entry = self._entry(recording_id)
        if not (path := self._audio.wav_file(entry.row, {line["window_id"] for line in entry.lines} - {None})):
            raise NotFound("There is no sound: it may not be played, or the input has moved. Name it with --media.")
        return path

    def _override_for(self, decision: Decision, overrides: Overrides) -> tuple[Override, Row]:
        """Return the row that records a decision, and the fields of the decision that would undo it."""
        if decision.line is None:
            target = "recording_id" if decision.recording_id else "channel_id"
            dropped = overrides.dropped_recordings if decision.recording_id else overrides.dropped_channels
            name = getattr(decision, target)
            undo: Row = {"action": Action.DROP if name in dropped else Action.CLEAR}
            return Override(decision.action, **{target: name}, source=_SOURCE), undo
        lines = self._entry(decision.recording_id).lines
        if not 0 <= decision.line < len(lines):
            raise NotFound(f"{decision.recording_id} has no line {decision.line}.")
        line, source = lines[decision.line], self._spot_source if decision.is_spot_check else _SOURCE
        old = decision_on(line, overrides)
        undo = {"action": old.action if old else Action.CLEAR, "corrected_text": old.corrected_text if old else ""}
        return line_override(line, decision.action, decision.corrected_text, source, overrides), undo

    def decide(self, decision: Decision) -> Row:
        """Save a decision, and return the one that undoes it. Raise `ValueError` if it cannot be made."""
        if decision.version != self.version:
            raise ValueError("the ledger has been written again since this page was loaded, so reload it")
        undo = msgspec.structs.asdict(decision) | {"is_spot_check": False}

        def append(rows: list[Override]) -> list[Override]:
            row, undo_fields = self._override_for(decision, Overrides(rows))
            undo.update(undo_fields)
            return [*rows, row]

        change_overrides(self.folder.path, append)
        return undo

    @cached_property
    def _sample(self) -> tuple[list[Row], Row]:
        lines = [line | {"place": Span(line["start"], line["end"])} for line in self._ledger.sample(self.version)]
        return lines, self._ledger.kept_line_estimates()

    def spot_check(self) -> Row:
        """Return the next lines of the random sample, without their scores, and what the answers so far measure."""
        (lines, estimates), overrides = self._sample, self._overrides()
        answers, unanswered = [], []
        for line in lines:
            answer = decision_on(line, overrides)
            if answer and answer.source == self._spot_source:
                answers.append((line, answer))
            else:
                unanswered.append(line)
        return measure_error(answers, estimates) | {"version": self.version, "lines": unanswered}


def _dropped(row: Row, overrides: Overrides) -> Row:
    return {
        "is_dropped": row.get("recording_id") in overrides.dropped_recordings,
        "is_channel_dropped": row["channel_id"] in overrides.dropped_channels,
    }
