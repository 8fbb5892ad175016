"""Apply a user's own filters, which are functions from a `CandidateLine` to a reason for dropping it."""

import runpy
from collections import defaultdict
from collections.abc import Iterator, Sequence

import apache_beam as beam

from owsmith.pipeline.evidence import load_evidence
from owsmith.schemas.candidate_line import CandidateLine, LineFilter
from owsmith.schemas.errors import UserError
from owsmith.schemas.evidence import LABELLED_KINDS
from owsmith.schemas.reasons import Reason
from owsmith.schemas.selection import Selection


def filter_name(function: LineFilter) -> str:
    """Return the name by which a recipe records a filter."""
    return getattr(function, "__name__", type(function).__name__)


def load_filter(source: LineFilter | str) -> LineFilter:
    """Return a filter as it is, or else run the file in `FILE.py:NAME` and return its function of that name."""
    if not isinstance(source, str):
        return source
    path, _, name = source.rpartition(":")
    if not path:
        raise UserError(f"The filter {source} names no function: write it like rules.py:no_adverts.")
    try:
        function = runpy.run_path(path).get(name)
    except Exception as error:  # it is the user's code, and may raise anything
        raise UserError(f"{path} could not be run ({error!r:.200}): mend it.") from error
    if not callable(function):
        raise UserError(f"{path} has no function {name}: check the name.")
    return function


def _candidates(selection: Selection) -> Iterator[tuple[int, CandidateLine]]:
    if not (indices := selection.kept_in(LABELLED_KINDS)):
        return
    recording, evidence = selection.measured.recording, load_evidence(selection.measured, words=False)
    for index in indices:
        line = evidence.lines[index]
        if line.alignment:
            candidate = CandidateLine(
                text=line.text,
                language=line.language,
                start=line.alignment.span.start,
                end=line.alignment.span.end,
                score=selection.scores[index],
                label_error=selection.errors[index],
                hypothesis=line.alignment.hypothesis,
                label_source=evidence.line_tracks[index].label_source,
                speaker=line.speaker,
                sung=line.sung,
                recording_id=recording.id,
                channel_id=recording.channel_id,
                file=recording.name,
                license=recording.license,
            )
            yield index, candidate


def _verdict(function: LineFilter, line: CandidateLine) -> str | None:
    """Return a filter's reason for dropping a line, or None. A broken filter stops the job."""
    name = filter_name(function)
    try:
        reason = function(line)
    except Exception as error:
        where = f"{line.file} at {line.start:.1f} s"
        raise UserError(f"The filter {name} failed on {where} ({error!r:.200}): mend it.") from error
    # True could as well mean to keep the line as to drop it.
    if not (reason is None or (isinstance(reason, str) and reason.strip())):
        raise UserError(f"The filter {name} returned {reason!r:.40}: return None to keep a line, or else a reason.")
    return reason


def _apply_filters(selection: Selection, filters: Sequence[LineFilter]) -> Selection:
    by_reason: dict[str, list[int]] = defaultdict(list)
    for index, line in _candidates(selection):
        if reason := next(filter(None, (_verdict(function, line) for function in filters)), None):
            by_reason[str(reason)].append(index)
    for reason, indices in by_reason.items():
        selection = selection.dropping(dict.fromkeys(indices, Reason.CUSTOM_FILTER), reason)
    return selection


class ApplyFilters(beam.PTransform):
    """Drop each `Selection`'s lines for which one of your own filters gives a reason. It follows `Relabel`.

    Args:
        filters: functions of a `CandidateLine` that return None to keep it. The first that gives a reason decides.
    """

    def __init__(self, filters: Sequence[LineFilter]) -> None:
        self._filters = list(filters)

    def expand(self, selections: beam.PCollection) -> beam.PCollection:
        # Beam's own pickler, unlike the worker pool's, takes a function that no module has.
        return selections | beam.Map(_apply_filters, self._filters) if self._filters else selections
