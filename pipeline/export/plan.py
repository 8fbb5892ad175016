"""List the windows that a recording is to have in the corpus, before any audio is cut.

Each window has a hash of its labels and of its audio's source. A shard is named by its windows' hashes, so a build can
tell which shards it has already, from the previous build or from an interrupted one.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import xxhash

from owsmith.pipeline.corpus.manifest import Totals
from owsmith.pipeline.corpus.totals import window_totals
from owsmith.pipeline.evidence import load_evidence
from owsmith.pipeline.export.carried import kept_windows
from owsmith.pipeline.export.rows import window_rows
from owsmith.schemas.corpus import UNLABELLED, WINDOW_SCHEMA, Row
from owsmith.schemas.recipe import OutputSettings, Recipe
from owsmith.schemas.selection import PackedRecording
from owsmith.schemas.units import Seconds

_FROM_AUDIO = ("level", "bandwidth", "clipping", "audio")
_LABEL_COLUMNS = [name for name in WINDOW_SCHEMA.names if name not in _FROM_AUDIO]


class StoredClip(NamedTuple):
    """Where a window is, with its encoded audio, in a work file."""

    path: str
    number: int
    bytes: int
    has_lost_context: bool = False  # the window that its `prev_text` quotes has been dropped since


class PlannedWindow(NamedTuple):
    """One window that the corpus is to have."""

    id: str
    split: str
    language: str
    seconds: Seconds
    content_hash: int
    clip: StoredClip | None = None  # None until it is cut

    @property
    def bytes(self) -> int:
        return self.clip.bytes if self.clip else 0


@dataclass(frozen=True)
class WindowPlan:
    """A recording with those of its windows that are still to be written, and what all of them add to the totals."""

    packed: PackedRecording
    windows: tuple[PlannedWindow, ...]
    totals: dict[tuple[str, ...], int]


def _hash(content: object) -> int:
    """Return a hash of what JSON can hold, in 63 bits, since Beam's coders take only signed integers."""
    encoded = msgspec.json.encode(content, order="sorted", enc_hook=lambda number: number.item())
    return xxhash.xxh3_64_intdigest(encoded) >> 1


def combined_hash(content_hashes: Iterable[int], output: OutputSettings) -> int:
    """Return the hash of some windows, in any order, when written with these settings."""
    return _hash([sorted(content_hashes), output.model_dump()])


def _rows(packed: PackedRecording, recipe: Recipe) -> Iterator[tuple[Row, StoredClip | None]]:
    selection = packed.selection
    if packed.windows:
        yield from ((row, None) for row in window_rows(packed, load_evidence(selection.measured)))
    elif selection.measured.carried_path and selection.kept:
        for row, has_lost_context in sorted(kept_windows(selection, recipe), key=lambda kept: kept[0]["audio"]):
            path, number, size = row["audio"]
            clip = StoredClip(path, number, size, has_lost_context)
            yield row | {"prev_text": None} if has_lost_context else row, clip


def plan_windows(packed: PackedRecording, recipe: Recipe) -> WindowPlan:
    """Return the plan for a recording: its windows from the input, or those that are left of the previous build's."""
    windows, totals, digest = [], Totals(), packed.selection.measured.recording.digest
    for row, clip in _rows(packed, recipe):
        split = UNLABELLED if row["task"] == UNLABELLED else packed.selection.split
        content_hash = _hash([digest, split, *(row[name] for name in _LABEL_COLUMNS)])
        windows.append(PlannedWindow(row["id"], split, row["language"], row["duration"], content_hash, clip))
        totals.update(window_totals(row, split))
    return WindowPlan(packed, tuple(windows), dict(totals))
