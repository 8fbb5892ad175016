"""Find recordings in a finished corpus and remove them, without its input and without a model."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, NamedTuple

import pyarrow as pa
import xxhash

from owsmith.io import storage
from owsmith.io.corpus import ledger_part_names, shard_files
from owsmith.pipeline.blocklist.fingerprint import TextFingerprint, TimedLine, fingerprint_text, merge_text_fingerprints
from owsmith.pipeline.blocklist.store import TAKEN_DOWN, Takedowns, TakedownsFile, TakedownTarget
from owsmith.pipeline.corpus.attribution import write_attribution_without
from owsmith.pipeline.corpus.drop_windows import TrimmedRecording, drop_lines, erase_lines, is_erased, is_removed
from owsmith.pipeline.corpus.espnet_nemo import write_espnet_and_nemo
from owsmith.pipeline.corpus.files import read_rows
from owsmith.pipeline.corpus.folder import CorpusFolder
from owsmith.pipeline.corpus.ledger_files import pair_with_lines
from owsmith.pipeline.corpus.manifest import BuildSettings, Totals, make_manifest, manifest_totals
from owsmith.pipeline.corpus.previous import PreviousBuild
from owsmith.pipeline.corpus.shards import SHARD_KINDS, ShardKey, read_windows, recording_ids_in, shard_key
from owsmith.pipeline.corpus.totals import outcome_columns, outcome_milliseconds, recording_totals, window_totals
from owsmith.pipeline.export.ledger import write_ledger_part
from owsmith.pipeline.fingerprints.audio_match import (
    fingerprint_from_base64,
    fingerprint_to_base64,
    merge_audio_fingerprints,
)
from owsmith.pipeline.overrides.erase import Erasure, erase_overrides
from owsmith.schemas.corpus import LINE_SCHEMA, RECORDING_SCHEMA, WINDOW_SCHEMA, CorpusFile, Manifest, Row
from owsmith.schemas.errors import UserError
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recording import Fault, Recording, Span

MapTasks = Callable[[Callable[[Any], Any], list[Any]], list[Any]]

_WHOLE_RECORDING = Span(-1.0, float("inf"))
_ROWS_PER_BATCH = 4096
# A taken-down recording keeps these columns of its row in the ledger.
_KEPT_COLUMNS = ("recording_id", "channel_id", "license", "source_split", "stated_id", "license_stated", "digest")


class _Rewrite(NamedTuple):
    """The result of rewriting one shard, or one part of the ledger."""

    files: list[CorpusFile]
    totals: Totals  # to add to the manifest's
    removed_spans: dict[str, list[Span]]  # by recording id: the spans whose windows must go
    emptied_ids: list[str]  # the recordings that have no window left
    erasures: dict[str, Erasure]  # by recording id


def _recording_rows(corpus: str, part: str, columns: list[str] = RECORDING_SCHEMA.names) -> Iterator[Row]:
    return read_rows(storage.join(corpus, "ledger", "recordings", part), _ROWS_PER_BATCH, columns)


def _line_rows(corpus: str, part: str) -> Iterator[Row]:
    return read_rows(storage.join(corpus, "ledger", "lines", part), _ROWS_PER_BATCH, LINE_SCHEMA.names)


def _ledger_entries(corpus: str, part: str) -> Iterator[tuple[Row, list[Row]]]:
    return pair_with_lines(_recording_rows(corpus, part), _line_rows(corpus, part))


def _recording_from_row(row: Row) -> Recording:
    """Return as much of a recording as `Takedowns.covers_recording` reads."""
    was_never_measured = row["reason"] and row["track"] is None
    return Recording(
        id=row["recording_id"],
        path="",
        name=row["file"],
        fault=Fault(Reason(row["reason"]), row["detail"]) if was_never_measured else None,
        channel_id=row["channel_id"],
        stated_id=row["stated_id"] or "",
        digest=row["digest"] or "",
    )


def _ids_without_fingerprint(part: str, corpus: str) -> list[str]:
    rows = _recording_rows(corpus, part, ["recording_id", "kept_seconds", "fingerprint"])
    return [row["recording_id"] for row in rows if row["kept_seconds"] and row["fingerprint"] is None]


def _fingerprint_windows(file: CorpusFile, corpus: str, recording_ids: set[str]) -> list[tuple[str, bytes]]:
    """Return the audio fingerprint of each window that some recordings have in a shard, with its recording's id."""
    from owsmith.pipeline.fingerprints.audio import fingerprint_window  # imports torch

    if recording_ids_in(corpus, file).isdisjoint(recording_ids):
        return []
    rows = read_windows(corpus, file)
    return [(row["recording_id"], fingerprint_window(row)) for row in rows if row["recording_id"] in recording_ids]


def _timed_texts(lines: Iterable[Row]) -> list[TimedLine]:
    texts = []
    for line in lines:
        words = [(word["text"], word["start"]) for word in line["words"] or ()]
        texts.append(TimedLine(line["text"], words))
    return texts


def _find_in_part(
    part: str, corpus: str, request: Takedowns, window_fingerprints: Mapping[str, bytes]
) -> list[TakedownTarget]:
    """Return the requested recordings in one part of the ledger. Its lines are read only if there are any."""

    def is_requested(row: Row) -> bool:
        return request.covers_recording(_recording_from_row(row))

    if not any(map(is_requested, _recording_rows(corpus, part))):
        return []
    targets = []
    for row, lines in _ledger_entries(corpus, part):
        if is_requested(row):
            audio_fingerprint = window_fingerprints.get(row["recording_id"]) or fingerprint_from_base64(
                row["fingerprint"]
            )
            targets.append(
                TakedownTarget(_recording_from_row(row), fingerprint_text(_timed_texts(lines)), audio_fingerprint)
            )
    return targets


def _unlabelled_copies(part: str, corpus: str, original_ids: set[str]) -> list[tuple[str, TextFingerprint]]:
    """Return the text fingerprint of each unlabelled duplicate of some recordings, with its original's id.

    Deduplication matched these by their audio. Their text may be nothing like the original's, so it is listed too.
    """
    lines = (
        line
        for line in _line_rows(corpus, part)
        if line["label_source"] == "none" and line["duplicate_of"] in original_ids
    )
    copies = groupby(lines, itemgetter("duplicate_of", "recording_id"))
    return [(original_id, fingerprint_text(_timed_texts(copy_lines))) for (original_id, _), copy_lines in copies]


def _lines_to_erase(row: Row, lines: list[Row], takedowns: Takedowns) -> set[int]:
    spans = {index: Span(line["start"], line["end"]) for index, line in enumerate(lines) if line["end"] is not None}
    copied = takedowns.copied_lines(_timed_texts(lines), spans, fingerprint_from_base64(row["fingerprint"]))
    return {index for index in copied if not is_erased(lines[index])}


def _apply_to_entry(row: Row, lines: list[Row], takedowns: Takedowns) -> TrimmedRecording | None:
    """Return a recording's ledger rows without the taken-down speech, or None if they have none."""
    if row["file"] and takedowns.covers_recording(_recording_from_row(row)):
        milliseconds = Counter({str(Reason.TAKEN_DOWN): outcome_milliseconds(row).total()})
        kept_columns = {column: row[column] for column in _KEPT_COLUMNS} | {"file": ""}
        return TrimmedRecording(kept_columns | outcome_columns(TAKEN_DOWN, milliseconds), [], [_WHOLE_RECORDING])
    copied = _lines_to_erase(row, lines, takedowns)
    if not copied:
        return None
    row, lines = erase_lines(row, lines, copied)
    return drop_lines(row, lines, dict.fromkeys(copied, Reason.TAKEN_DOWN), silences=Reason.TAKEN_DOWN)


def _rewrite_ledger_part(
    part: str, folder: CorpusFolder, takedowns: TakedownsFile, window_fingerprints: Mapping[str, bytes]
) -> _Rewrite:
    """Write one part of the ledger into the work folder, without the taken-down speech."""
    listed = takedowns.read()
    rewrite = _Rewrite([], Totals(), {}, [], {})

    def entries() -> Iterator[tuple[Row, list[Row]]]:
        for row, lines in _ledger_entries(folder.path, part):
            recording_id = row["recording_id"]
            if recording_id in window_fingerprints:
                row["fingerprint"] = fingerprint_to_base64(window_fingerprints[recording_id])
            trimmed = _apply_to_entry(row, lines, listed)
            if trimmed is None:
                yield row, lines
                continue
            new_row, new_lines, removed_spans = trimmed
            rewrite.removed_spans[recording_id] = removed_spans
            erased = [Span(line["start"], line["end"]) for line in new_lines if line["end"] and is_erased(line)]
            texts_left = [line["text"] for line in new_lines if not is_erased(line)]
            rewrite.erasures[recording_id] = Erasure(erased, texts_left) if new_lines else Erasure()
            if not new_row["kept_seconds"]:
                rewrite.emptied_ids.append(recording_id)
            rewrite.totals.update(recording_totals(new_row))
            rewrite.totals.subtract(recording_totals(row))
            yield new_row, new_lines

    rewrite.files.extend(write_ledger_part(int(re.findall(r"\d+", part)[0]), entries(), folder.work))
    return rewrite


def _rewrite_shard(
    file: CorpusFile, folder: CorpusFolder, removed_spans: Mapping[str, list[Span]], formats: set[str]
) -> tuple[ShardKey, _Rewrite] | None:
    """Write a shard under a new name, without the removed windows. Return None if none of its recordings changed."""
    shard, recording_ids = shard_key(file), recording_ids_in(folder.path, file)
    if not shard or recording_ids.isdisjoint(removed_spans):
        return None
    split = shard[0]
    rewrite = _Rewrite([], Totals(), {}, [], {})
    keeps_any_window = False
    for row in read_windows(folder.path, file):
        if is_removed(row, removed_spans.get(row["recording_id"], ())):
            rewrite.totals.subtract(window_totals(row, split))
        else:
            keeps_any_window = True

    def batches() -> Iterator[pa.RecordBatch]:
        for row in read_windows(folder.path, file):
            spans = removed_spans.get(row["recording_id"], ())
            if is_removed(row, spans):
                continue
            # The window before may lie in another shard, so any that comes after a removed one loses its context.
            follows_removed = any(span.start < row["start"] for span in spans)
            yield pa.RecordBatch.from_pylist([row | {"prev_text": None} if follows_removed else row], WINDOW_SCHEMA)

    if keeps_any_window:
        removed = [(recording_id, removed_spans.get(recording_id)) for recording_id in sorted(recording_ids)]
        number = xxhash.xxh3_64_intdigest(ascii([shard, removed]).encode()) >> 1  # as a build's, it fits Beam's coders
        rewrite.files.extend(
            folder.staging.write_shard((split, shard[1], number), batches, formats.intersection(SHARD_KINDS))
        )
    return shard, rewrite


@dataclass(frozen=True)
class CorpusEditor:
    """A corpus that a takedown has claimed, with a function that runs tasks on the workers."""

    folder: CorpusFolder
    manifest: Manifest
    map_tasks: MapTasks

    def _flat_map(self, function: Callable[[Any], list[Any]], items: list[Any]) -> list[Any]:
        return list(chain.from_iterable(self.map_tasks(function, items)))

    @cached_property
    def _settings(self) -> BuildSettings:
        build = PreviousBuild.at(self.folder.path)
        recipe = build.recipe()
        if not recipe:
            raise UserError(f"{self.folder.path} has lost its recipe.toml: restore it from a copy.")
        return BuildSettings(recipe, build.formats, self.manifest.license, self.manifest.exclusions)

    @cached_property
    def _window_fingerprints(self) -> dict[str, bytes]:
        """Compute from the windows the audio fingerprints that a ledger of format 1 lacks, by recording id."""
        path = self.folder.path
        recording_ids = set(
            self._flat_map(partial(_ids_without_fingerprint, corpus=path), ledger_part_names(self.manifest))
        )
        if not recording_ids:
            return {}
        fingerprint_shard = partial(_fingerprint_windows, corpus=path, recording_ids=recording_ids)
        pieces = defaultdict(list)
        for recording_id, piece in self._flat_map(fingerprint_shard, shard_files(self.manifest)):
            pieces[recording_id].append(piece)
        return {recording_id: merge_audio_fingerprints(pieces[recording_id]) for recording_id in pieces}

    def find(self, request: Takedowns) -> list[TakedownTarget]:
        """Return the recordings that a takedown asks for, with their fingerprints."""
        path, parts = self.folder.path, ledger_part_names(self.manifest)
        search = partial(_find_in_part, corpus=path, request=request, window_fingerprints=self._window_fingerprints)
        targets: list[TakedownTarget] = self._flat_map(search, parts)
        if not self._settings.recipe.unlabelled.keep:
            return targets
        texts = {target.recording.id: [target.text_fingerprint] for target in targets}
        find_copies = partial(_unlabelled_copies, corpus=path, original_ids=set(texts))
        for original_id, text_fingerprint in self._flat_map(find_copies, parts):
            texts[original_id].append(text_fingerprint)
        return [
            target._replace(text_fingerprint=merge_text_fingerprints(texts[target.recording.id])) for target in targets
        ]

    def _write_listings(self, files: Iterable[CorpusFile], formats: set[str]) -> list[CorpusFile]:
        """Write the ESPnet and NeMo listings of each split into the work folder."""
        indexes = sorted((file for file in files if file.kind == "audio"), key=lambda file: file.path)
        listings: list[CorpusFile] = []
        for split_and_indexes in groupby(indexes, lambda file: file.split or ""):
            listings += write_espnet_and_nemo(split_and_indexes, formats, self.folder)
        return listings

    def remove(self, takedowns: TakedownsFile) -> list[str]:
        """Publish the corpus without the speech on its list, and return the ids of the recordings that lost any."""
        folder, manifest = self.folder, self.manifest
        rewrite_part = partial(
            _rewrite_ledger_part, folder=folder, takedowns=takedowns, window_fingerprints=self._window_fingerprints
        )
        ledger_rewrites: list[_Rewrite] = self.map_tasks(rewrite_part, ledger_part_names(manifest))
        removed_spans: dict[str, list[Span]] = {}
        erasures: dict[str, Erasure] = {}
        emptied_ids: list[str] = []
        for rewrite in ledger_rewrites:
            removed_spans |= rewrite.removed_spans
            emptied_ids += rewrite.emptied_ids
            erasures |= rewrite.erasures
        erase_overrides(folder.path, erasures)

        formats = {file.kind for file in manifest.files}
        rewrite_shard = partial(_rewrite_shard, folder=folder, removed_spans=removed_spans, formats=formats)
        shard_rewrites = dict(filter(None, self.map_tasks(rewrite_shard, shard_files(manifest))))

        files = {
            file.path: file
            for file in manifest.files
            if shard_key(file) not in shard_rewrites and file.kind not in ("espnet", "nemo", "ledger")
        }
        totals = manifest_totals(manifest)
        for rewrite in [*ledger_rewrites, *shard_rewrites.values()]:
            files |= {file.path: file for file in rewrite.files}
            totals.update(rewrite.totals)
        listings = self._write_listings(files.values(), formats)
        attribution = write_attribution_without(emptied_ids, folder.path, folder.work)
        files |= {file.path: file for file in [*listings, attribution]}
        folder.publish(make_manifest(files.values(), totals, self._settings), self._settings.recipe)
        folder.clear_work()
        return sorted(removed_spans)
