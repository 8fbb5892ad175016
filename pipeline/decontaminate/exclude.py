"""Drop a recording's lines whose text or audio stands in a test set."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from owsmith.pipeline.decontaminate.overlap import lines_with_same_text
from owsmith.pipeline.evidence import load_evidence
from owsmith.pipeline.fingerprints.audio_match import LandmarkIndex, lines_with_matching_audio
from owsmith.schemas.evidence import ALL_KINDS, TrackKind
from owsmith.schemas.reasons import Reason
from owsmith.schemas.selection import Selection


def drop_excluded(
    selection: Selection,
    excluded: tuple[dict[int, np.ndarray], LandmarkIndex],
    kinds: Collection[TrackKind] = ALL_KINDS,
) -> Selection:
    if not selection.kept_in(kinds):
        return selection
    phrases, audio_index = excluded
    evidence = load_evidence(selection.measured, words=False)
    lines = lines_with_same_text(selection, phrases, evidence, kinds)
    if any(line.replaced_text for line in evidence.lines):  # a correction must not hide the test set's words
        uncorrected = [replace(line, text=line.replaced_text or line.text) for line in evidence.lines]
        lines |= lines_with_same_text(selection, phrases, evidence.with_lines(uncorrected), kinds)
    lines |= lines_with_matching_audio(evidence.audio_fingerprint, selection.kept_spans(evidence, kinds), audio_index)
    return selection.dropping(dict.fromkeys(lines, Reason.EXCLUDED))
