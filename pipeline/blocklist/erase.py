"""Erase taken-down speech from the evidence, during a build or a takedown."""

import re
from collections.abc import Set
from dataclasses import replace

from owsmith.io import storage
from owsmith.pipeline.blocklist.fingerprint import TimedLine
from owsmith.pipeline.blocklist.store import TAKEN_DOWN, Takedowns, TakedownsFile, mark_if_taken_down
from owsmith.pipeline.corpus.drop_windows import lines_holding_raw_text
from owsmith.pipeline.evidence import discard_evidence, load_evidence, read_evidence, write_evidence
from owsmith.schemas.evidence import Evidence, Line
from owsmith.schemas.reasons import Reason
from owsmith.schemas.selection import Measured, Selection

_EVIDENCE_FILE_NAME = re.compile(r"[0-9a-f]{32}\.json\.gz")


def _without_text(line: Line) -> Line:
    """Return a line without its words. Its scores stay, since the other lines are judged against them."""
    alignment = line.alignment and replace(line.alignment, words=(), hypothesis="")
    return replace(line, raw="", text="", speaker="", replaced_text="", alignment=alignment, taken_down=True)


def _timed_text(line: Line) -> TimedLine:
    words = line.alignment.words if line.alignment else ()
    # A line that was carried over does not say which aligner timed it, so there its language must tell.
    is_universal = bool(line.alignment and line.alignment.is_universal) or line.language != "eng"
    return TimedLine(line.text, [(word.text, word.start) for word in words], is_universal)


def _without_lines(evidence: Evidence, indices: set[int]) -> Evidence:
    """Return the evidence without the words of some lines, wherever those words may stand."""
    lines = [
        replace(_without_text(line) if index in indices else line, unaligned_hypothesis="")
        for index, line in enumerate(evidence.lines)
    ]
    for index in lines_holding_raw_text([line.raw for line in evidence.lines], indices):
        lines[index] = replace(lines[index], raw="")
    translations = tuple(
        translation
        for translation in evidence.translations
        if indices.isdisjoint(range(translation.first, translation.end))
    )
    # Any of the audio between the lines may belong to the copy, so none of it is used.
    return replace(evidence.with_lines(lines), translations=translations, uncaptioned_hypotheses=(), silences=())


def _erase_copies(path: str, evidence: Evidence, takedowns: Takedowns, known: Set[int] = frozenset()) -> set[int]:
    """Erase the lines that hold taken-down speech from an evidence file, and return all its erased lines' indices.

    `known` are lines that are copies whatever their text now says.
    """
    texts = [_timed_text(line) for line in evidence.lines]
    spans = {index: line.alignment.span for index, line in enumerate(evidence.lines) if line.alignment}
    already_erased = {index for index, line in enumerate(evidence.lines) if line.taken_down}
    copied = (takedowns.copied_lines(texts, spans, evidence.audio_fingerprint) | known) - already_erased
    if copied:
        write_evidence(path, _without_lines(evidence, copied))
    return copied | already_erased


def apply_takedowns(selection: Selection, takedowns: TakedownsFile) -> Selection:
    """Drop a recording that is listed. From any other, drop and erase the lines that copy taken-down speech."""
    measured = selection.measured
    path = measured.evidence_path
    recording = mark_if_taken_down(measured.recording, takedowns)
    if recording is not measured.recording:
        stale_paths = (*measured.source_paths, path) if path else measured.source_paths
        return Selection(Measured(recording, source_paths=stale_paths))
    if not path:
        return selection
    erased: set[int] = set()
    for unrepaired_path in measured.source_paths:
        unrepaired = read_evidence(unrepaired_path)
        if isinstance(unrepaired, Evidence):
            erased = _erase_copies(unrepaired_path, unrepaired, takedowns.read(), erased)
    erased = _erase_copies(path, load_evidence(measured), takedowns.read(), erased)
    reasons = (Reason.TAKEN_DOWN if index in erased else reason for index, reason in enumerate(selection.reasons))
    return replace(selection, reasons=tuple(reasons))


def evidence_to_remove(selection: Selection) -> tuple[str, ...]:
    """Return the paths of the evidence of a recording that `apply_takedowns` dropped.

    They must not be removed until the build ends, since an identical media file may share them.
    """
    return selection.measured.source_paths if selection.measured.recording.fault == TAKEN_DOWN else ()


def erase_evidence(folder: str, takedowns: TakedownsFile) -> None:
    """Erase taken-down speech from each evidence file in one folder, whether or not a corpus still uses the file."""
    listed = takedowns.read()
    _, names = storage.list_folder(folder)
    for name in names:
        if not (_EVIDENCE_FILE_NAME.fullmatch(name) or name.endswith(storage.TEMPORARY_SUFFIX)):
            continue
        path = storage.join(folder, name)
        evidence = read_evidence(path)
        # A cached fault names its media file, and a file that is damaged or of an older version may hold anything.
        if not isinstance(evidence, Evidence) or listed.covers(
            evidence.recording_id, evidence.channel_id, evidence.digest
        ):
            discard_evidence(path)
        else:
            _erase_copies(path, evidence, listed)
