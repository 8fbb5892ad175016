"""Assign windows into shards of even size, without any process seeing them all.

Recordings fall into buckets by a hash of their id, and the windows of one split and language are laid end to end
in that order. The buckets' sizes are all that a task needs to know where its own windows lie.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import chain

import xxhash

from owsmith.io.corpus import UnfinishedCorpus, read_manifest
from owsmith.pipeline.corpus.folder import CorpusFolder
from owsmith.pipeline.corpus.shards import ShardKey
from owsmith.pipeline.corpus.stored_shards import StoredShard, stored_shards
from owsmith.pipeline.export.cut import CutWindows, read_clips
from owsmith.pipeline.export.plan import combined_hash
from owsmith.schemas.corpus import CorpusFile
from owsmith.schemas.recipe import OutputSettings

_NUM_BUCKETS = 1024

SplitAndLanguage = tuple[str, str]
BucketKey = tuple[str, str, int]  # the split, the language and the bucket's number


def _bucket_of(recording_id: str) -> int:
    return xxhash.xxh3_64_intdigest(recording_id.encode()) % _NUM_BUCKETS


def key_by_bucket(cut: CutWindows) -> Iterator[tuple[BucketKey, CutWindows]]:
    """Divide a recording's windows by split and language, and key each share by its bucket."""
    for split, language in sorted({(window.split, window.language) for window in cut.windows}):
        subset = tuple(window for window in cut.windows if (window.split, window.language) == (split, language))
        yield (split, language, _bucket_of(cut.recording_id)), replace(cut, windows=subset)


def bucket_size(key: BucketKey, bucket: Iterable[CutWindows]) -> tuple[SplitAndLanguage, dict[int, int]]:
    """Return a bucket's size as `{number: bytes}`, keyed by its split and language."""
    split, language, number = key
    return (split, language), {number: sum(window.bytes for cut in bucket for window in cut.windows)}


def assign_shards(
    keyed_bucket: tuple[BucketKey, Iterable[CutWindows]],
    sizes: dict[SplitAndLanguage, dict[int, int]],
    shard_bytes: float,
) -> Iterator[tuple[tuple[str, str, int], CutWindows]]:
    """Yield the windows of a bucket's recordings, keyed by the split, language and position of their shard.

    A window goes to the shard in which its middle byte falls.
    """
    (split, language, bucket_number), bucket = keyed_bucket
    bucket_sizes = sizes[split, language]
    total_bytes = sum(bucket_sizes.values())
    num_shards = -int(-total_bytes // shard_bytes)  # rounded up
    offset = sum(size for number, size in bucket_sizes.items() if number < bucket_number)
    for cut in sorted(bucket, key=lambda cut: cut.recording_id):
        windows_by_shard = defaultdict(list)
        for window in cut.windows:
            windows_by_shard[(offset + window.bytes // 2) * num_shards // total_bytes].append(window)
            offset += window.bytes
        for position, subset in windows_by_shard.items():
            yield (split, language, position), replace(cut, windows=tuple(subset))


@lru_cache(maxsize=1)
def _published_shards(folder: CorpusFolder) -> dict[ShardKey, StoredShard]:
    """Return the shards that the corpus had when this job began. Each worker reads the manifest once."""
    with suppress(UnfinishedCorpus):
        return {stored.shard: stored for stored in stored_shards(read_manifest(folder.path).files)}
    return {}


def write_shard(
    keyed_windows: tuple[tuple[str, str, int], Iterable[CutWindows]],
    kinds: Collection[str],
    output: OutputSettings,
    folder: CorpusFolder,
) -> list[CorpusFile]:
    """Write those of a shard's files that neither an interrupted job nor the previous build has, and return all.

    The order by bucket is fixed, and mixes channels and titles for training.
    """
    (split, language, _), contents = keyed_windows
    ordered = sorted(contents, key=lambda cut: (_bucket_of(cut.recording_id), cut.recording_id))
    shard = split, language, combined_hash((window.content_hash for cut in ordered for window in cut.windows), output)
    files = folder.staging.finished_files(shard, kinds)

    def missing() -> set[str]:
        return set(kinds) - {file.kind for file in files}

    if published := _published_shards(folder).get(shard):
        files += published.intact_files(folder.path, missing())
    if missing():
        files += folder.staging.write_shard(shard, lambda: chain.from_iterable(map(read_clips, ordered)), missing())
    return files
