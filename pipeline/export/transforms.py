"""Define the Beam steps that write the shards, the ledger and the rest of a corpus."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsDict, AsIter, AsSingleton

from owsmith.io import storage
from owsmith.pipeline.blocklist.erase import apply_takedowns, evidence_to_remove
from owsmith.pipeline.blocklist.store import find_takedowns_file
from owsmith.pipeline.corpus import jobs, split_history
from owsmith.pipeline.corpus.attribution import merge_attribution
from owsmith.pipeline.corpus.espnet_nemo import write_espnet_and_nemo
from owsmith.pipeline.corpus.folder import CorpusFolder, check_corpus_or_empty, lock_corpus
from owsmith.pipeline.corpus.manifest import BuildSettings, Totals, make_manifest
from owsmith.pipeline.corpus.previous import PreviousBuild, read_split_history
from owsmith.pipeline.corpus.shards import shard_kinds
from owsmith.pipeline.corpus.transforms import is_dry_pipeline, read_tables
from owsmith.pipeline.decontaminate.store import TestSet, write_exclusions
from owsmith.pipeline.decontaminate.transforms import ExcludeTestSets
from owsmith.pipeline.export import checks, sharding
from owsmith.pipeline.export.cut import Cutter, CutWindows
from owsmith.pipeline.export.ledger import LedgerPart, ledger_part, write_ledger
from owsmith.pipeline.export.plan import WindowPlan, plan_windows
from owsmith.pipeline.export.unchanged_shards import keep_unchanged_shards
from owsmith.pipeline.ingest.transforms import CacheLookup, MapWithAudio
from owsmith.pipeline.overrides.erase import erase_overrides, erasure_of
from owsmith.pipeline.pack.transforms import PackWindows
from owsmith.pipeline.runtime.context import cluster_context
from owsmith.pipeline.runtime.counters import count_seconds
from owsmith.pipeline.runtime.parallel_map import CHEAP_BATCH_SIZE, parallel_map
from owsmith.pipeline.runtime.shuffle import CoGroupByKey, Flatten, GroupByKey, sum_counts, wait_on
from owsmith.schemas.corpus import FORMATS, Change, CorpusFile, Exclusion, Manifest
from owsmith.schemas.errors import UserError
from owsmith.schemas.licenses import normalise_license
from owsmith.schemas.reasons import KEPT
from owsmith.schemas.recipe import Recipe
from owsmith.schemas.units import Seconds

_CHANGES_FILE = "changes.json"
_PLANS_PER_TASK = 4


def _as_list(key: object, values: Iterable[object]) -> tuple[object, list[object]]:
    return key, list(values)


def _totals(written: LedgerPart | WindowPlan) -> dict[tuple[str, ...], int]:
    return written.totals


def _cut_seconds(cut: CutWindows) -> dict[str, Seconds]:
    return {"cut": sum(window.seconds for window in cut.windows)}


def _key_if_changed(cut: CutWindows) -> list[tuple[str, bool]]:
    return [(cut.recording_id, True)] if cut.has_changed else []


def _parse_formats(formats: Sequence[str]) -> tuple[str, ...]:
    """Return the formats in a sequence or a comma-separated string, and refuse any that is unknown."""
    names = tuple(formats.split(",") if isinstance(formats, str) else formats)
    if not names or not set(names) <= set(FORMATS):
        raise UserError(f"There is no format {','.join(names)}: give --format any of {','.join(FORMATS)}.")
    return names


class WriteLedger(beam.PTransform):
    """Write the ledger of the `PackedRecording`s into a folder, and give a `LedgerPart` for each pair of files."""

    def __init__(self, recipe: Recipe, folder: str, work: str) -> None:
        self._write = partial(write_ledger, recipe=recipe, folder=folder, work=work)

    def expand(self, recordings: beam.PCollection) -> beam.PCollection:
        rows = recordings | beam.Map(lambda packed: 1 + len(packed.selection.reasons))
        total_rows = AsSingleton(rows | "Rows" >> beam.CombineGlobally(sum))
        return (
            wait_on(recordings, "Await the count", total_rows)
            | beam.Map(lambda packed, total: (ledger_part(packed.selection.id, total), packed), total_rows)
            | "Ledger parts" >> GroupByKey()
            | "List part" >> beam.MapTuple(_as_list)
            | "Write ledger" >> parallel_map(self._write)
            | "Count kept" >> count_seconds(lambda part: {"kept": part.totals.get(("reason", KEPT), 0) / 1000})
        )


def _publish(
    sums: dict[tuple[str, ...], int],
    files: Iterable[CorpusFile],
    folder: CorpusFolder,
    settings: BuildSettings,
    prune: bool,
) -> Manifest:
    """Replace the corpus with the files in the work folder, unless that would lose data."""
    totals = Totals(sums)
    manifest = replace(make_manifest(files, totals, settings), changes=checks.summarise_changes(totals))
    checks.check_safe_to_publish(manifest, totals, settings.recipe, prune)
    storage.write_bytes(storage.join(folder.work, _CHANGES_FILE), json.dumps(asdict(manifest)["changes"]).encode())
    folder.publish(manifest, settings.recipe)
    jobs.mark_ended(folder.work)
    return manifest


def _channel_history(keyed: tuple[str, dict[str, Iterable[Any]]], same_settings: bool) -> Iterator[split_history.Entry]:
    channel_id, joined = keyed
    return split_history.channel_history(channel_id, joined["now"], joined["previous"], same_settings)


class WriteCorpus(beam.PTransform):
    """Pack each `Selection` into windows, and write the shards, the ledger, the card and the manifest.

    The output is the `Manifest`. A folder that holds someone else's files is refused at once. Nothing is published if a
    recording that the corpus has would be lost by accident, or if too much of the input failed.

    Args:
        recipe: the settings of the build.
        out: a new or empty folder, or a corpus.
        formats: those to write; by default the corpus's own, or Parquet.
        exclusion: the step that dropped the test sets, for the corpus to remember them; by default it keeps its own.
        license: the licence of files that state none, for the corpus to remember; by default it keeps its own.
        prune: whether to drop the corpus's recordings that the input no longer gives.

    Raises:
        UserError: if `out` holds other files, or a format is unknown.
    """

    def __init__(
        self,
        recipe: Recipe,
        out: storage.StrPath,
        formats: Sequence[str] | None = None,
        *,
        exclusion: ExcludeTestSets | None = None,
        license: str | None = None,
        prune: bool = False,
    ) -> None:
        self.recipe, self.prune, self.folder = recipe, prune, CorpusFolder(storage.absolute(out))
        self._formats = None if formats is None else _parse_formats(formats)
        self._exclusion, self._license = exclusion, license and normalise_license(license)
        self._is_claimed = False
        check_corpus_or_empty(self.folder.path)

    def claim(self, may_outlive_driver: bool) -> None:
        """Claim the corpus's folder for this build. The caller must hold its lock."""
        self.folder.claim(may_outlive_driver)
        self._is_claimed = True

    def begin(self, pipeline: beam.Pipeline) -> PreviousBuild:
        """Claim the folder if need be, unless this is a dry run, and return the previous build in it."""
        if not (self._is_claimed or is_dry_pipeline(pipeline)):
            with lock_corpus(self.folder.path):
                self.claim(may_outlive_driver=bool(cluster_context()))
        return PreviousBuild.at(self.folder.path)

    def _cut_windows(self, plans: beam.PCollection) -> beam.PCollection:
        """Return the `CutWindows` of each plan: cut from the input, or taken from the previous build."""
        cutter = Cutter(self.folder.staging, self.recipe.output, self.folder.work)
        cut = MapWithAudio(
            cutter.cut,
            lambda plan: plan.packed.selection.measured.recording,
            "Cutting",
            lambda plan: plan.packed.selection.seconds,
            cache=CacheLookup(cutter.look_up, CutWindows),
        )
        return (
            plans
            | "With windows" >> beam.Filter(lambda plan: plan.windows)
            | "Cut" >> cut
            | "Count cut" >> count_seconds(_cut_seconds)
        )

    def _write_shards(self, cut: beam.PCollection, kinds: Collection[str]) -> beam.PCollection:
        """Write the `CutWindows` into shards, and return the shards' files."""
        bucketed = cut | beam.FlatMap(sharding.key_by_bucket) | "Buckets" >> GroupByKey()
        sizes = bucketed | beam.MapTuple(sharding.bucket_size) | "Sizes" >> beam.CombinePerKey(sum_counts)
        all_sizes, output = AsDict(sizes), self.recipe.output
        return (
            wait_on(bucketed, "Await the sizes", all_sizes)
            | beam.FlatMap(sharding.assign_shards, all_sizes, output.shard_megabytes * 1e6)
            | "Shards" >> GroupByKey()
            | "List shard" >> beam.MapTuple(_as_list)
            | "Write shards"
            >> parallel_map(partial(sharding.write_shard, kinds=kinds, output=output, folder=self.folder))
            | "Shard files" >> beam.FlatMap()
        )

    def _write_listings(self, shard_files: list[beam.PCollection], formats: Sequence[str]) -> list[beam.PCollection]:
        """Write the ESPnet and NeMo listings of each split, and return any collections of their files."""
        if "audio" not in shard_kinds(formats):
            return []
        return [
            tuple(shard_files)
            | "All shards" >> Flatten()
            | "Indexes" >> beam.FlatMap(lambda file: [(file.split, file)] if file.kind == "audio" else [])
            | "By split" >> GroupByKey()
            | "Write listings" >> beam.FlatMap(partial(write_espnet_and_nemo, formats=formats, folder=self.folder))
        ]

    def _write_attribution(self, ledger: beam.PCollection) -> beam.PCollection:
        """Write `attribution.csv`, and return its file."""
        pieces = ledger | "Credits" >> beam.Map(lambda part: part.credits) | "All credits" >> beam.combiners.ToList()
        return pieces | beam.Map(merge_attribution, self.folder.work)

    def _write_split_history(self, ledger: beam.PCollection, previous: PreviousBuild) -> beam.PCollection:
        """Write the split that each channel has or once had, and return that file."""
        now = ledger | "Splits" >> beam.FlatMap(lambda part: part.splits)
        return (
            {"now": now, "previous": read_tables(ledger.pipeline, previous.split_history(), read_split_history)}
            | "Join splits" >> CoGroupByKey()
            | beam.FlatMap(_channel_history, previous.has_splits_of(self.recipe.splits))
            | "All splits" >> beam.combiners.ToList()
            | beam.Map(split_history.write_history, self.folder.work)
        )

    def _count_changes(self, ledger: beam.PCollection, previous: PreviousBuild) -> beam.PCollection:
        """Return, for each recording, the totals of what it gained and lost since the previous build."""
        now = ledger | "Outcomes" >> beam.FlatMap(lambda part: part.outcomes)
        before = read_tables(ledger.pipeline, previous.ledger(optional=self.prune), checks.read_kept_seconds)
        return (
            {"now": now, "previous": before}
            | "Join outcomes" >> CoGroupByKey()
            | "Changes" >> beam.MapTuple(lambda _, joined: checks.change_totals(joined["now"], joined["previous"]))
        )

    def _settings(self, previous: PreviousBuild, test_sets: Sequence[TestSet]) -> BuildSettings:
        """Return the settings for the manifest. Those that were not given are the previous build's."""
        license = self._license or (previous.manifest.license if previous.manifest else None)
        exclusions = [Exclusion(test_set.name, test_set.sentences, test_set.recordings) for test_set in test_sets]
        return BuildSettings(self.recipe, self._formats or previous.formats or ["parquet"], license, exclusions)

    def expand(self, selections: beam.PCollection) -> beam.PCollection:
        folder, pipeline = self.folder, selections.pipeline
        previous = self.begin(pipeline)
        test_sets = (self._exclusion or ExcludeTestSets(self.recipe, (), earlier=folder.path)).test_sets
        settings = self._settings(previous, test_sets)
        # This step applies them, so that no pipeline can write a recording that was taken down from this corpus.
        takedowns = find_takedowns_file(folder.path)
        if takedowns:
            selections |= "Takedowns" >> parallel_map(
                partial(apply_takedowns, takedowns=takedowns), batch_size=CHEAP_BATCH_SIZE
            )
            erasures = selections | beam.FlatMap(erasure_of) | "Erasures" >> beam.combiners.ToDict()
            _ = erasures | "Erase decisions" >> beam.Map(partial(erase_overrides, folder.path))
        kinds = shard_kinds(settings.formats)
        plans = (
            selections
            | PackWindows(self.recipe)
            | "Plan" >> parallel_map(plan_windows, self.recipe, batch_size=_PLANS_PER_TASK)
        )
        plans, shards = keep_unchanged_shards(plans, previous, kinds, self.recipe.output)
        cut = self._cut_windows(plans)
        shards.append(self._write_shards(cut, kinds))
        changed = AsDict(cut | "Changed" >> beam.FlatMap(_key_if_changed))
        plans = wait_on(plans, "Await the cutting", changed) | beam.Map(checks.skip_if_changed, changed)
        ledger = (
            plans | "Packed" >> beam.Map(lambda plan: plan.packed) | WriteLedger(self.recipe, folder.work, folder.work)
        )
        files = [
            *shards,
            *self._write_listings(shards, settings.formats),
            ledger | "Ledger files" >> beam.FlatMap(lambda part: part.files),
            self._write_attribution(ledger),
            self._write_split_history(ledger, previous),
        ]
        if test_sets:
            files.append(pipeline | "Test sets" >> beam.Create([test_sets]) | beam.Map(write_exclusions, folder.work))
        totals = [
            ledger | "Ledger totals" >> beam.Map(_totals),
            plans | "Window totals" >> beam.Map(_totals),
            self._count_changes(ledger, previous),
        ]
        manifest = (
            tuple(totals)
            | "All totals" >> Flatten()
            | "Totals" >> beam.CombineGlobally(sum_counts)
            | "Publish" >> beam.Map(_publish, AsIter(tuple(files) | "Files" >> Flatten()), folder, settings, self.prune)
        )
        if takedowns:  # last, when no step can need it any more
            stale = selections | beam.FlatMap(evidence_to_remove)
            published = AsSingleton(manifest)
            waiting = wait_on(stale, "Await the manifest", published)
            _ = waiting | "Remove evidence" >> beam.Map(lambda path, _: storage.remove_file(path), published)
        return manifest

    def changes(self) -> dict[str, Change]:
        """Return what the finished job added, carried over and removed, until its work folder is cleared."""
        stored = json.loads(storage.read_bytes(storage.join(self.folder.work, _CHANGES_FILE)))
        return {name: Change(**change) for name, change in stored.items()}
