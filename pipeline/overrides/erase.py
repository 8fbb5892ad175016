"""Erase the words of taken-down speech from a corpus's decisions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from owsmith.io import storage
from owsmith.pipeline.blocklist.store import TAKEN_DOWN
from owsmith.pipeline.evidence import load_evidence
from owsmith.pipeline.overrides.file import OVERRIDES_FILE, change_overrides
from owsmith.schemas.overrides import Action, Override
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recording import Span
from owsmith.schemas.selection import Selection

_ANY_TIME = Span(-1.0, math.inf)


class Erasure(NamedTuple):
    """What a takedown did to one recording. By default it left nothing."""

    spans: Sequence[Span] = (_ANY_TIME,)  # of the lines that lost their words
    texts_left: Sequence[str] = ()  # of the other lines


def erasure_of(selection: Selection) -> list[tuple[str, Erasure]]:
    """Return a recording's id with what `apply_takedowns` erased of it, or nothing if it is untouched."""
    if selection.measured.recording.fault == TAKEN_DOWN:
        return [(selection.id, Erasure())]
    if Reason.TAKEN_DOWN not in selection.reasons:
        return []
    lines = load_evidence(selection.measured, words=False).lines
    spans = [line.alignment.span for line in lines if line.taken_down and line.alignment]
    return [(selection.id, Erasure(spans, [line.text for line in lines if not line.taken_down]))]


def _without_words(row: Override, erasure: Erasure | None) -> Override | None:
    """Return a decision as it is, or without its words if it is on an erased line, or None if it is then void."""
    if erasure is None:
        return row
    if not row.is_of_line:
        return replace(row, note="")
    if row.end is None:
        return row if any(row.applies_to(text, _ANY_TIME, is_aligned=False) for text in erasure.texts_left) else None
    if not any(map(row.overlaps, erasure.spans)):
        return row
    return Override(Action.DROP, row.recording_id, start=row.start, end=row.end, source=row.source)


def erase_overrides(corpus: str, erasures: Mapping[str, Erasure]) -> None:
    """Remove the text of the decisions on erased lines. `erasures` is keyed by recording id."""
    if storage.exists(storage.join(corpus, OVERRIDES_FILE)):
        change_overrides(
            corpus,
            lambda rows: list(filter(None, (_without_words(row, erasures.get(row.recording_id)) for row in rows))),
        )
