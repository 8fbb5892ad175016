"""Erase taken-down speech from the evidence, in a build and outside one."""

import re
from collections.abc import Collection
from dataclasses import replace

from owsmith.pipeline.measure.store import Measured, read_evidence, write_evidence
from owsmith.pipeline.select.selection import Selection
from owsmith.pipeline.takedown.fingerprint import Spoken, copied_lines
from owsmith.pipeline.takedown.register import StoredList, Takedowns
from owsmith.schemas import storage
from owsmith.schemas.evidence import Evidence, Line
from owsmith.schemas.reasons import Reason
from owsmith.schemas.records import Fault, Recording

TAKEN_DOWN = Fault(Reason.TAKEN_DOWN, "it was taken down")


def _erased(line: Line) -> Line:
    """Its figures stay, since the other lines are judged against them."""
    placement = line.placement and replace(line.placement, words=(), transcript="")
    return replace(line, raw="", text="", placement=placement, taken_down=True)


def _erase_copies(path: str, evidence: Evidence, takedowns: Takedowns) -> set[int]:
    spoken = [
        Spoken(line.text, [(word.text, word.start) for word in line.placement.words] if line.placement else ())
        for line in evidence.lines
    ]
    if copied := copied_lines(spoken, takedowns.speech):
        lines = [
            replace(_erased(line) if index in copied else line, overheard="")
            for index, line in enumerate(evidence.lines)
        ]
        for index in holders_of_raw_text([line.raw for line in evidence.lines], copied):
            lines[index] = replace(lines[index], raw="")
        renderings = tuple(each for each in evidence.renderings if copied.isdisjoint(range(each.first, each.end)))
        # Which of the audio between the lines is the copy's is not known, so none of it is used.
        write_evidence(path, replace(evidence, lines=tuple(lines), renderings=renderings, overheard=(), silences=()))
    return copied


def holders_of_raw_text(raw_texts: list[str], lines: Collection[int]) -> set[int]:
    """The first line of a long cue holds the raw text of all of its lines."""
    holders, holder = set(), 0
    for index, raw in enumerate(raw_texts):
        holder = index if raw else holder
        if index in lines:
            holders.add(holder)
    return holders


def without_taken_down(recording: Recording, takedowns: StoredList) -> Recording:
    """Its file's name goes too, since that is usually its title."""
    if not takedowns.read().covers(recording.id, recording.channel_id):
        return recording
    return replace(recording, name="", parts=(), fault=TAKEN_DOWN)


def honour_takedowns(selection: Selection, takedowns: StoredList) -> Selection:
    recording, path = without_taken_down(selection.measured.recording, takedowns), selection.measured.evidence_path
    if not path:
        return Selection(Measured(recording))
    if recording.fault:
        for each in (path, *selection.measured.earlier_paths):
            storage.remove_file(each)
        return Selection(Measured(recording))
    for earlier in selection.measured.earlier_paths:
        if isinstance(found := read_evidence(earlier), Evidence):
            _erase_copies(earlier, found, takedowns.read())
    copied = _erase_copies(path, selection.measured.evidence(), takedowns.read())
    reasons = (Reason.TAKEN_DOWN if index in copied else reason for index, reason in enumerate(selection.reasons))
    return replace(selection, reasons=tuple(reasons))


def erase_evidence(folder: str, takedowns: StoredList, tracks: Collection[str]) -> None:
    """In one folder of evidence, used or not. `tracks` finds evidence that does not name its recording."""
    listed = takedowns.read()
    for name in storage.list_folder(folder)[1]:
        if not re.fullmatch(r"[0-9a-f]{32}\.json\.gz", name) and not name.endswith(storage.DRAFT):
            continue
        found = read_evidence(path := storage.join(folder, name))
        if isinstance(found, Evidence) and not (
            listed.covers(found.recording_id, found.channel_id) if found.recording_id else found.track in tracks
        ):
            _erase_copies(path, found, listed)
        else:  # a fault names its file, and one that was cut short may hold anything
            storage.remove_file(path)
