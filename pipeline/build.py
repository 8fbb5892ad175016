"""Run a whole build: list, measure, carry over, select, pack and write."""

import importlib.util
import logging
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import apache_beam as beam

from owsmith.io import storage
from owsmith.io.config import load_recipe
from owsmith.io.corpus import read_manifest
from owsmith.io.progress import Progress
from owsmith.models import hub
from owsmith.pipeline.blocklist.store import find_takedowns_file, inherit_takedowns
from owsmith.pipeline.carry.transforms import CarryOver
from owsmith.pipeline.corpus.folder import finish_publishing, is_publishing, lock_corpus
from owsmith.pipeline.corpus.locations import EVIDENCE, INPUTS, read_locations, record_locations
from owsmith.pipeline.corpus.previous import PreviousBuild
from owsmith.pipeline.decontaminate.transforms import ExcludeTestSets
from owsmith.pipeline.dedup.transforms import Deduplicate
from owsmith.pipeline.evidence import has_only_older_evidence
from owsmith.pipeline.export.transforms import WriteCorpus
from owsmith.pipeline.filter.best_hours import SelectBestHours
from owsmith.pipeline.filter.custom import ApplyFilters, filter_name, load_filter
from owsmith.pipeline.filter.transforms import FilterLines
from owsmith.pipeline.ingest.discover import find_inputs
from owsmith.pipeline.ingest.manifests import ManifestFile
from owsmith.pipeline.ingest.media_files import is_media_name
from owsmith.pipeline.ingest.transforms import ListRecordings
from owsmith.pipeline.ingest.unread import read_report
from owsmith.pipeline.measure.transforms import Measure
from owsmith.pipeline.overrides.file import import_overrides, read_named_overrides, read_overrides
from owsmith.pipeline.overrides.transforms import ApplyOverrides
from owsmith.pipeline.repair.transforms import KeepUnlabelled, Relabel, RestoreStyle
from owsmith.pipeline.runtime.clusters import is_dry_run, may_outlive_driver
from owsmith.pipeline.runtime.context import local_context
from owsmith.pipeline.runtime.machine import default_workers
from owsmith.pipeline.runtime.runner import check_paths_reachable, check_runner_options, open_pipeline
from owsmith.pipeline.splits.transforms import AssignSplits
from owsmith.schemas.candidate_line import LineFilter
from owsmith.schemas.corpus import Manifest
from owsmith.schemas.errors import JobMayBeRunning, UserError
from owsmith.schemas.evidence import TrackKind
from owsmith.schemas.overrides import Override
from owsmith.schemas.recipe import Recipe

_log = logging.getLogger(__name__)
_SLOW_IMPORTS = ("owsmith.pipeline.measure.recording",)


def check_inputs(inputs: list[str], out: str, recipe: Recipe, optional: Collection[str] = ()) -> None:
    """Raise `UserError` for a mistake in the inputs. Those in `optional` may be empty or gone."""
    if recipe.measure.method == "ctc-segmentation" and not importlib.util.find_spec("ctc_segmentation"):
        raise UserError("This recipe needs the ctc-segmentation library: install owsmith with its `owsm-v4` extra.")
    if not inputs:
        raise UserError("There is no input: name a folder of media files.")
    for path in inputs:
        if storage.real_path(path) == storage.real_path(out):
            raise UserError(f"The input {path} would be replaced by its own build: give --out another folder.")
        if path in optional:
            continue
        if not storage.exists(path):
            raise UserError(f"The input {path} does not exist: check the path.")
        if is_media_name(path) and storage.is_file(path):  # without listing its folder, which may have thousands
            continue
        found = find_inputs(path, recipe.input.columns)
        if not any(isinstance(item, ManifestFile) or item.media or item.metadata for item in found):
            raise UserError(
                f"The input {path} holds no audio or video: name media, a corpus's own folder, "
                f"or a manifest with fields such as `path` and `text`, or that `input.columns` names."
            )


def prepare_models(recipe: Recipe, evidence: str, runner: str, progress: Progress, is_first: bool = True) -> None:
    """Say if the cached evidence is too old to use, and fetch the models if this is a first build, which needs them."""
    if has_only_older_evidence(evidence):
        progress.note(f"The measurements in {evidence} are of an earlier owsmith: each recording is measured again.")
    if runner == "local" and is_first and not storage.exists(evidence):
        for name in recipe.models:
            hub.fetch(name, progress=progress.shown and sys.stderr.isatty())


class Select(beam.PTransform):
    """Turn each `Measured` into its final `Selection`. These are all the steps between measuring and writing."""

    def __init__(
        self,
        recipe: Recipe,
        evidence: str,
        exclusion: ExcludeTestSets,
        corpus_folder: str | None = None,
        filters: Sequence[LineFilter] = (),
        overrides: Sequence[Override] = (),
    ) -> None:
        # A recipe only names filters, since a corpus from elsewhere must not make a build run its code.
        if recipe.filter.custom and not filters:
            raise UserError(
                f"The recipe's filter.custom names {', '.join(recipe.filter.custom)}: give each to a build with "
                "--filter, or go without by `--filter none` or by removing that setting."
            )
        self._steps = [
            FilterLines(recipe),
            ApplyOverrides(overrides, recipe, evidence, TrackKind.CAPTIONS),
            Relabel(recipe, evidence),
            ApplyOverrides(overrides if recipe.relabel.model else (), recipe, evidence, TrackKind.PSEUDO_LABELS),
            ApplyFilters(filters),
            exclusion,
            Deduplicate(recipe, corpus_folder),
            SelectBestHours(recipe),
            AssignSplits(recipe, corpus_folder),
            RestoreStyle(recipe, evidence),
            KeepUnlabelled(recipe, evidence, exclusion),
        ]

    def expand(self, recordings: beam.PCollection) -> beam.PCollection:
        for step in self._steps:
            recordings |= step
        return recordings


def _choose_recipe(named: storage.StrPath | Recipe | None, unlabelled: bool | None, previous: PreviousBuild) -> Recipe:
    """Return the named recipe or else the corpus's own. Unlabelled speech stays until it is turned off by name."""
    previous_recipe = previous.recipe()
    recipe = load_recipe(named or previous_recipe or "default")
    if unlabelled is None:
        unlabelled = bool(previous_recipe and previous_recipe.unlabelled.keep)
    return recipe.changed(unlabelled={"keep": unlabelled or bool(named and recipe.unlabelled.keep)})


def _optional_inputs(paths: list[str], previous: PreviousBuild, prune: bool) -> list[str]:
    """Return the inputs that may be empty or gone, because the corpus has what they held.

    Under `prune` none may, since a misspelt path or an unmounted disk would then cost its recordings.
    """
    if prune or not previous.files:
        return []
    noted = read_locations(previous.path, INPUTS)
    return [path for path in paths if path in noted or storage.is_folder(path)]


@contextmanager
def _claimed(write: WriteCorpus, may_outlive_driver: bool) -> Iterator[None]:
    """Claim the corpus for a job, and clear the job's work once it is known to be over."""
    with lock_corpus(write.folder.path):
        write.claim(may_outlive_driver)
        try:
            yield
        except JobMayBeRunning:
            raise
        except Exception:
            write.folder.abandon()
            raise
        except KeyboardInterrupt:
            if not may_outlive_driver:
                write.folder.abandon()
            raise
        write.folder.clear_work()


def build(
    inputs: storage.Paths,
    out: storage.StrPath,
    *,
    recipe: storage.StrPath | Recipe | None = None,
    formats: Sequence[str] | None = None,
    exclude: storage.Paths = (),
    license: str | None = None,
    unlabelled: bool | None = None,
    pseudo_label: str | None = None,
    max_label_error: float | str | None = None,
    hours: float | str | None = None,
    max_channel_hours: float | str | None = None,
    max_language_hours: float | str | None = None,
    filters: Sequence[LineFilter | str] | None = None,
    overrides: storage.StrPath | None = None,
    prune: bool = False,
    skip_damaged: bool = False,
    evidence: storage.StrPath | None = None,
    allow_pipes: bool = False,
    workers: int | None = None,
    runner: str = "local",
    beam_options: Sequence[str] = (),
    progress: bool = False,
) -> Manifest:
    """Build a corpus in `out`, or add to the one that is there, and return its manifest.

    Running again resumes. A bad recording only goes to the ledger. Any argument from `recipe` to
    `max_language_hours` that is not given is as in the corpus's last build.

    Args:
        inputs: folders of captioned media, or other corpora.
        out: a new or empty folder, or a corpus.
        recipe: a built-in recipe's name, a TOML file or a `Recipe`.
        formats: any of `parquet`, `shar`, `espnet` and `nemo`.
        exclude: test sets whose text and audio must stay out.
        license: the licence of files that state none.
        unlabelled: whether to keep the speech that has no usable caption too.
        pseudo_label: a Whisper or OWSM model that transcribes the speech with no usable caption, or `none`.
        max_label_error: the highest estimated label error in any language, as a share, or `auto`.
        hours: keep only the best windows within so many hours of labelled speech, or `all`.
        max_channel_hours: the same for each channel.
        max_language_hours: the same for each language.
        filters: functions that give a reason to drop a `CandidateLine`, or None; or their names, as `FILE.py:NAME`.
            A corpus that was built with some needs them again, or an empty list.
        overrides: a CSV of decisions on lines, such as another folder's `overrides.csv`. They are added to the
            corpus's own, in place of those of any earlier such file.
        prune: whether to drop the corpus's recordings whose input is absent or unreadable.
        skip_damaged: whether to go on without windows whose only copy is in a damaged shard.
        evidence: where measurements are kept, `out/evidence` by default; corpora may share it.
        allow_pipes: whether a manifest may run commands.
        workers: processes on this machine, or on each of a cluster's.
        runner: `local`, `spark`, `flink` or `dataflow`.
        beam_options: Beam's own options.
        progress: whether to show progress on standard error.

    Returns:
        The manifest of the corpus, with what this build added, carried over and removed in `changes`.

    Raises:
        UserError: for a mistake in the call or the set-up, or if the result would lose what the corpus has.
    """
    paths, folder, display = storage.absolute_paths(inputs), storage.absolute(out), Progress(progress)
    evidence = storage.absolute(evidence or storage.join(folder, "evidence"))
    check_runner_options(runner, workers, beam_options)
    check_paths_reachable(runner, beam_options, [*paths, folder, evidence])
    dry_run = is_dry_run(beam_options)
    if not dry_run and is_publishing(folder):
        with lock_corpus(folder):
            finish_publishing(folder)

    previous = PreviousBuild.at(folder)
    settings = _choose_recipe(recipe, unlabelled, previous)
    if pseudo_label is not None:
        settings = settings.changed(relabel={"model": "" if pseudo_label.lower() == "none" else pseudo_label})
    if max_label_error is not None:
        settings = settings.changed(filter={"max_label_error": max_label_error})
    limits = {"hours": hours, "max_channel_hours": max_channel_hours, "max_language_hours": max_language_hours}
    settings = settings.changed(select={name: limit for name, limit in limits.items() if limit is not None})
    functions = list(map(load_filter, filters or ()))
    if filters is not None:
        settings = settings.changed(filter={"custom": list(map(filter_name, functions))})
    check_inputs(paths, folder, settings, _optional_inputs(paths, previous, prune))
    imported = read_named_overrides(overrides, folder) if overrides else None
    exclusion = ExcludeTestSets(settings, storage.path_list(exclude), earlier=folder)
    write = WriteCorpus(settings, folder, formats, exclusion=exclusion, license=license, prune=prune)
    exclusion.announce(display)
    if runner == "local":
        workers = workers or default_workers(settings.measure.device != "cpu", has_teacher=bool(settings.relabel.model))
    present = list(filter(storage.exists, paths))
    default_license = license or (previous.manifest.license if previous.manifest else None)

    with nullcontext() if dry_run else _claimed(write, may_outlive_driver(runner, beam_options)):
        if PreviousBuild.at(folder) != previous:
            raise UserError(f"Another job has just changed {folder}: run this one again.")
        if not dry_run:
            prepare_models(settings, evidence, runner, display, is_first=not previous.files)
            inherit_takedowns(folder, present)
            if imported is not None:
                import_overrides(folder, imported)
            record_locations(folder, EVIDENCE, [] if evidence.startswith(f"{folder}/") else [evidence])
        unread_report = storage.join(write.folder.work, "unread.json")
        progress_folder = storage.join(write.folder.work, "progress")
        measure = Measure(settings, evidence, find_takedowns_file(folder))
        select = Select(settings, evidence, exclusion, folder, functions, read_overrides(folder))
        with open_pipeline(runner, workers, beam_options, progress, progress_folder) as pipeline:
            local = local_context()
            if local and not storage.exists(evidence):  # while Beam lays out the graph
                local.pool.warm_up(2, *_SLOW_IMPORTS)
            _ = (
                pipeline
                | ListRecordings(present, settings, default_license, allow_pipes, unread_report=unread_report)
                | measure
                | CarryOver(write, license, skip_damaged)
                | select
                | write
            )
        manifest = replace(read_manifest(folder), changes=write.changes(), unread=read_report(unread_report))
        record_locations(folder, INPUTS, present)
    _log.info("Built %s: %d windows, %s", folder, manifest.windows, manifest.changes)
    return manifest
