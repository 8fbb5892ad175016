"""Erase the words of taken-down speech from a corpus's decisions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from owsmith.io import storage
from owsmith.pipeline.overrides.file import OVERRIDES_FILE, change_overrides
from owsmith.schemas.overrides import Action, Override
from owsmith.schemas.recording import Span


def _without_words(row: Override, spans: Sequence[Span]) -> Override | None:
    """Return a decision as it is, or without its words if it may be on one of the spans, or None if it is then void."""
    if not any(row.end is None or ((row.start or 0.0) < end and start < row.end) for start, end in spans):
        return row
    if not row.is_of_line:
        return replace(row, note="")
    if row.end is None:
        return None
    return Override(Action.DROP, row.recording_id, start=row.start, end=row.end, source=row.source)


def erase_overrides(corpus: str, taken_down: Mapping[str, Sequence[Span]]) -> None:
    """Remove the text of the decisions on some spans, which are given by recording id."""
    if storage.exists(storage.join(corpus, OVERRIDES_FILE)):
        change_overrides(
            corpus,
            lambda rows: list(
                filter(None, (_without_words(row, taken_down.get(row.recording_id, ())) for row in rows))
            ),
        )
