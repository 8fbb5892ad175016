"""Define the Beam step that matches the input with the previous build, and carries over what the input lacks."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton

from owsmith.pipeline.blocklist.store import find_takedowns_file
from owsmith.pipeline.carry import matching
from owsmith.pipeline.carry.channels import KnownChannels, folder_key, restore_channels
from owsmith.pipeline.carry.evidence import carry_over
from owsmith.pipeline.carry.matching import Match
from owsmith.pipeline.carry.policy import AbsentRecording, CarryPolicy
from owsmith.pipeline.carry.previous import (
    LedgerTables,
    previous_by_credit_key,
)
from owsmith.pipeline.carry.windows import ExtractionJob, extract_windows, list_recordings
from owsmith.pipeline.corpus.attribution import read_attribution
from owsmith.pipeline.corpus.previous import PreviousBuild
from owsmith.pipeline.corpus.stored_shards import stored_shards
from owsmith.pipeline.export.transforms import WriteCorpus
from owsmith.pipeline.runtime.parallel_map import parallel_map
from owsmith.pipeline.runtime.shuffle import CoGroupByKey, Flatten, GroupByKey, Reshuffle
from owsmith.schemas.licenses import normalise_license
from owsmith.schemas.selection import Measured


def _elements(items: Iterable[Any]) -> Iterable[Any]:
    return items


def _with_credit(_: str, joined: dict[str, Iterable[Any]]) -> Iterator[Match]:
    credit: dict[str, str] = next(iter(joined["credits"]), {})
    for old in joined["recordings"]:
        yield Match(None, old.with_credit(credit))


def _matching_round(
    matches: beam.PCollection,
    name: str,
    key: Callable[[Match], Any],
    match_group: Callable[..., Iterator[Match]],
    *arguments: Any,
) -> beam.PCollection:
    """Group the matches by `key`, and replace each group with `match_group(group, *arguments)`."""
    return (
        matches
        | f"Key by {name}" >> beam.Map(lambda match: (ascii(key(match)), match))
        | f"Group by {name}" >> GroupByKey()
        | f"Match by {name}" >> beam.FlatMapTuple(lambda _, group: match_group(group, *arguments))
    )


def _key_by_shard(recording_id: str, joined: dict[str, Iterable[Any]]) -> Iterator[tuple[str, Any]]:
    """Yield a request to each shard that holds windows of an absent recording."""
    for absent in joined["absent"]:
        needs_fingerprint = absent.previous.fingerprint_sample is None
        for stored in joined["shards"]:
            yield ascii(stored.shard), (stored, recording_id, needs_fingerprint)


def _extraction_job(_: str, requests: Iterable[Any]) -> ExtractionJob:
    stored = next(iter(requests))[0]
    return ExtractionJob(stored, {recording_id: needs_fingerprint for _, recording_id, needs_fingerprint in requests})


def _key_by_ledger_part(_: str, joined: dict[str, Iterable[Any]]) -> Iterator[tuple[str, Any]]:
    for absent in joined["absent"]:
        yield absent.previous.ledger.recordings.file.path, (absent, list(joined["windows"]))


class CarryOver(beam.PTransform):
    """Add the recordings that a corpus has and the input no longer gives. It follows `Measure`.

    A recording that the corpus has keeps its id, channel and licence, wherever its file lies now. One whose input is
    absent or unreadable keeps the windows that it has, unless `write` prunes.

    Args:
        write: the step that will write the corpus.
        license: a licence to give to the input's files that state none, in place of the one that they had.
        skip_damaged: whether to go on without windows whose only copy is in a damaged shard.
    """

    def __init__(self, write: WriteCorpus, license: str | None = None, skip_damaged: bool = False) -> None:
        self._write, self._skip_damaged = write, skip_damaged
        self._license = normalise_license(license) if license else None

    def _read_previous(self, pipeline: beam.Pipeline, previous: PreviousBuild) -> beam.PCollection:
        """Return an unpaired `Match` for each recording of the previous build."""
        recording_tables = previous.ledger("recordings", optional=self._write.prune)
        line_tables = previous.ledger("lines", optional=self._write.prune)
        parts = [LedgerTables(*tables) for tables in zip(recording_tables, line_tables, strict=True)]
        recordings = (
            pipeline
            | "Ledger" >> beam.Create(parts)
            | "Reshuffle the ledger" >> Reshuffle()
            | "Read the ledger" >> parallel_map(previous_by_credit_key)
            | "Previous recordings" >> beam.FlatMap(_elements)
        )
        credits = (
            pipeline
            | "Corpus" >> beam.Create([previous.path])
            | beam.FlatMap(read_attribution)
            | "Credits" >> beam.Map(lambda credit: (credit.get("recording_id", ""), credit))
        )
        joined = {"recordings": recordings, "credits": credits} | "Join credits" >> CoGroupByKey()
        return joined | beam.FlatMapTuple(_with_credit)

    def _carry(self, absent: beam.PCollection, previous: PreviousBuild) -> beam.PCollection:
        """Turn each `AbsentRecording` into a `Measured`, with its evidence and its windows in the work folder."""
        corpus, work = previous.path, self._write.folder.work
        absent_by_id = absent | "Absent by id" >> beam.Map(lambda item: (item.measured.recording.id, item))
        has_windows = absent | "Has windows" >> beam.Map(lambda item: item.previous.has_windows)
        needs_shards = AsSingleton(has_windows | beam.CombineGlobally(any))
        shards_by_id = (
            absent.pipeline
            | "Shards" >> beam.Create(stored_shards(previous.files))
            | "If needed" >> beam.Filter(lambda _, is_needed: is_needed, needs_shards)
            | "Reshuffle the shards" >> Reshuffle()
            | "List the shards" >> parallel_map(list_recordings, corpus)
            | "Listed" >> beam.FlatMap(_elements)
        )
        windows_by_id = (
            {"absent": absent_by_id, "shards": shards_by_id}
            | "Join shards" >> CoGroupByKey()
            | beam.FlatMapTuple(_key_by_shard)
            | "By shard" >> GroupByKey()
            | beam.MapTuple(_extraction_job)
            | "Extract windows" >> parallel_map(extract_windows, corpus, work, self._write.recipe.output.audio)
            | "Windows" >> beam.FlatMap(_elements)
        )
        return (
            {"absent": absent_by_id, "windows": windows_by_id}
            | "Join windows" >> CoGroupByKey()
            | beam.FlatMapTuple(_key_by_ledger_part)
            | "By ledger part" >> GroupByKey()
            | "List part" >> beam.MapTuple(lambda _, part: list(part))
            | "Make evidence" >> parallel_map(partial(carry_over, work=work, skip_damaged=self._skip_damaged))
            | "Carried" >> beam.FlatMap(_elements)
        )

    def expand(self, measured: beam.PCollection) -> beam.PCollection:
        write = self._write
        previous = write.begin(measured.pipeline)
        takedowns = find_takedowns_file(write.folder.path)
        has_ledger = bool(previous.ledger())
        if not (has_ledger or takedowns):
            return measured
        matches = measured | "New" >> beam.Map(lambda new: Match(new, None))
        if has_ledger:
            matches = (matches, self._read_previous(measured.pipeline, previous)) | "New and previous" >> Flatten()
            matches = _matching_round(matches, "audio", matching.audio_key, matching.match_by_audio)
            matches = _matching_round(matches, "name", matching.name_key, matching.match_by_name)
            matches = _matching_round(matches, "id", matching.id_key, matching.match_by_id, write.prune)
        known_channels = KnownChannels(tuple(previous.split_history()), takedowns)
        matches = _matching_round(matches, "folder", folder_key, restore_channels, known_channels)
        policy = CarryPolicy(
            permitted_licenses=write.recipe.input.licenses,
            previously_permitted_licenses=(previous.recipe() or write.recipe).input.licenses,
            license=self._license,
            prune=write.prune,
        )
        resolved = matches | "Resolve" >> beam.Map(policy.resolve)
        if not has_ledger:
            return resolved
        present = resolved | "Present" >> beam.Filter(lambda item: isinstance(item, Measured))
        absent = resolved | "Absent" >> beam.Filter(lambda item: isinstance(item, AbsentRecording))
        return (present, self._carry(absent, previous)) | "Present and carried" >> Flatten()
