"""The list of takedowns that a corpus or a crawl keeps. A stored format: see `TAKEDOWNS_VERSION`."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from owsmith.pipeline.takedown.fingerprint import PACE_STEPS, Fingerprint, merge_fingerprints
from owsmith.schemas import storage
from owsmith.schemas.corpus import TAKEDOWNS
from owsmith.schemas.errors import UserError

TAKEDOWNS_VERSION = 1
_SCHEMA = pa.schema(
    [("kind", pa.string()), ("id", pa.string()), ("hashes", pa.list_(pa.uint64())), ("paces", pa.list_(pa.int16()))],
    metadata={"format_version": str(TAKEDOWNS_VERSION)},
)


@dataclass(frozen=True)
class Takedowns:
    videos: dict[str, Fingerprint]  # empty for one whose words were never seen
    channels: frozenset[str] = frozenset()

    def covers(self, recording_id: str, channel_id: str | None = None) -> bool:
        # Which of two files with one id gets the suffix can change from build to build.
        ids = {recording_id, re.sub(r"~\d+$", "", recording_id)}
        return channel_id in self.channels or not ids.isdisjoint(self.videos)

    @cached_property
    def speech(self) -> Fingerprint:
        return merge_fingerprints(self.videos.values())

    def __or__(self, other: "Takedowns") -> "Takedowns":
        """A fingerprint that is there stays."""
        known = {name: each for name, each in self.videos.items() if len(each.hashes) or name not in other.videos}
        return Takedowns(other.videos | known, self.channels | other.channels)


class StoredList(NamedTuple):
    """What is sent to workers in place of the list, which may be large."""

    path: str
    stamp: str

    def read(self) -> Takedowns:
        return _read(self)


@lru_cache(maxsize=2)
def _read(stored: StoredList) -> Takedowns:
    try:
        with storage.open_to_read(stored.path) as file:
            table = pq.ParquetFile(file).read()
        if int(table.schema.metadata[b"format_version"]) > TAKEDOWNS_VERSION:
            raise UserError(f"{stored.path} was written by a later owsmith: upgrade to open it.")
        videos, channels = {}, set()
        for kind, name, hashes, paces in zip(*(table[column] for column in _SCHEMA.names), strict=True):
            if kind.as_py() == "channel":
                channels.add(name.as_py())
            else:
                videos[name.as_py()] = Fingerprint(
                    hashes.values.to_numpy(), paces.values.to_numpy().reshape(-1, PACE_STEPS)
                )
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"The list of takedowns {stored.path} is damaged: restore it from a copy.") from error
    return Takedowns(videos, frozenset(channels))


def list_in(folder: str) -> StoredList | None:
    path = storage.join(folder, TAKEDOWNS)
    return StoredList(path, storage.stamp(path)) if storage.is_file(path) else None


def takedowns_in(folder: str) -> Takedowns:
    return stored.read() if (stored := list_in(folder)) else Takedowns({})


def add_takedowns(folder: str, more: Takedowns) -> StoredList:
    merged = takedowns_in(folder) | more
    rows: list[tuple] = [
        ("video", name, each.hashes, np.ravel(each.paces)) for name, each in sorted(merged.videos.items())
    ]
    rows += [("channel", name, [], []) for name in sorted(merged.channels)]
    table = pa.Table.from_pylist([dict(zip(_SCHEMA.names, row, strict=True)) for row in rows], _SCHEMA)
    with storage.open_to_write(path := storage.join(folder, TAKEDOWNS)) as file:
        pq.write_table(table, file, compression="zstd")
    return StoredList(path, storage.stamp(path))


def inherit_takedowns(corpus: str, inputs: Iterable[str]) -> None:
    """What was taken down from a crawl or a corpus stays out of what is built from it, or from a channel of it."""
    for folder in sorted({place for path in inputs for place in (path, posixpath.dirname(path))} - {corpus}):
        if not folder.endswith(":") and (stored := list_in(folder)):
            add_takedowns(corpus, stored.read())
