"""Find the previous build's shards that this build would write just the same, so that they stay as they are."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsDict

from owsmith.pipeline.corpus.previous import PreviousBuild
from owsmith.pipeline.corpus.shards import ShardKey
from owsmith.pipeline.corpus.stored_shards import StoredShard, stored_shards
from owsmith.pipeline.export.plan import WindowPlan, combined_hash
from owsmith.pipeline.runtime.parallel_map import parallel_map
from owsmith.pipeline.runtime.shuffle import CoGroupByKey, Reshuffle, wait_on
from owsmith.schemas.corpus import CorpusFile
from owsmith.schemas.recipe import OutputSettings

# A smaller shard is packed again with the new windows, or each addition would leave one more small file. Packing
# fills a shard at least half, less what Parquet's compression saves.
_MIN_FILL = 0.4

_Placed = tuple[WindowPlan, dict[str, ShardKey]]  # with the previous shard of each window that had one, by its id


def _list_if_full(stored: StoredShard, corpus: str, min_bytes: float) -> list[tuple[str, tuple[str, ShardKey]]]:
    """Return `(recording id, (window id, shard))` for each window of a shard, unless it is small."""
    window_ids = stored.window_ids(corpus) if stored.audio_bytes(corpus) >= min_bytes else []
    return [(recording_id, (window_id, stored.shard)) for recording_id, window_id in window_ids]


def _with_previous_shards(_: str, joined: dict[str, Iterable[Any]]) -> Iterator[_Placed]:
    for plan in joined["plans"]:
        yield plan, dict(joined["previous"])


def _hashes_by_shard(plan: WindowPlan, shards: dict[str, ShardKey]) -> Iterator[tuple[str, int]]:
    return ((ascii(shards[window.id]), window.content_hash) for window in plan.windows if window.id in shards)


def _if_unchanged(_: str, joined: dict[str, Iterable[Any]], output: OutputSettings) -> Iterator[StoredShard]:
    return (stored for stored in joined["shards"] if stored.shard[2] == combined_hash(joined["hashes"], output))


def _files_if_intact(stored: StoredShard, corpus: str, kinds: Collection[str]) -> tuple[str, list[CorpusFile]]:
    files = stored.intact_files(corpus, kinds)
    return ascii(stored.shard), files if {file.kind for file in files} == set(kinds) else []


def _without_kept(placed: _Placed, kept: Mapping[str, list[CorpusFile]]) -> WindowPlan:
    plan, shards = placed
    return replace(plan, windows=tuple(each for each in plan.windows if not kept.get(ascii(shards.get(each.id)))))


def keep_unchanged_shards(
    plans: beam.PCollection, previous: PreviousBuild, kinds: Collection[str], output: OutputSettings
) -> tuple[beam.PCollection, list[beam.PCollection]]:
    """Return the plans without the windows of the shards that stay, and any collections of those shards' files.

    A shard stays if each of its windows is still wanted with the same labels, and its checksums hold.
    """
    min_bytes = _MIN_FILL * output.shard_megabytes * 1e6
    candidates = [stored for stored in stored_shards(previous.files) if stored.may_have_bytes(min_bytes)]
    if not (previous.manifest and candidates):
        return plans, []
    shards = plans.pipeline | "Previous shards" >> beam.Create(candidates) | "Deal the shards" >> Reshuffle()
    listed = (
        shards | "List windows" >> parallel_map(_list_if_full, previous.path, min_bytes) | "Listed" >> beam.FlatMap()
    )
    by_id = plans | "Plans by id" >> beam.Map(lambda plan: (plan.packed.selection.id, plan))
    placed = (
        {"plans": by_id, "previous": listed}
        | "Join shards" >> CoGroupByKey()
        | beam.FlatMapTuple(_with_previous_shards)
    )
    by_name = shards | "Shards by name" >> beam.Map(lambda stored: (ascii(stored.shard), stored))
    kept = (
        {"shards": by_name, "hashes": placed | beam.FlatMapTuple(_hashes_by_shard)}
        | "Join hashes" >> CoGroupByKey()
        | "Unchanged" >> beam.FlatMapTuple(partial(_if_unchanged, output=output))
        | "Verify" >> parallel_map(partial(_files_if_intact, corpus=previous.path, kinds=kinds))
    )
    all_kept = AsDict(kept)
    left = wait_on(placed, "Await the kept shards", all_kept) | beam.Map(_without_kept, all_kept)
    return left, [kept | "Kept files" >> beam.FlatMapTuple(lambda _, files: files)]
