"""Run an audit: measure the input if it has no ledger, summarise the ledger, cut the clips and write the report."""

import json
import math
import posixpath
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version

import apache_beam as beam

from owsmith.io import storage
from owsmith.io.config import load_recipe
from owsmith.io.corpus import AUDIT_HIDDEN_FOLDER, is_corpus_folder, ledger_part_names, read_manifest
from owsmith.io.folders import claim_folder
from owsmith.io.progress import Progress
from owsmith.pipeline.annotate.run import COPY_FOLDERS, write_back
from owsmith.pipeline.audit import playback, transforms
from owsmith.pipeline.audit.render import render_page
from owsmith.pipeline.audit.report import Report, differing_settings
from owsmith.pipeline.blocklist.erase import apply_takedowns
from owsmith.pipeline.blocklist.store import find_takedowns_file, inherit_takedowns
from owsmith.pipeline.build import Select, check_inputs, prepare_models
from owsmith.pipeline.corpus.ledger_files import LedgerFiles
from owsmith.pipeline.corpus.locations import INPUTS, read_locations, record_locations
from owsmith.pipeline.decontaminate.transforms import ExcludeTestSets
from owsmith.pipeline.export.transforms import WriteLedger
from owsmith.pipeline.ingest.transforms import ListRecordings
from owsmith.pipeline.measure.transforms import Measure
from owsmith.pipeline.overrides.file import read_overrides
from owsmith.pipeline.pack.transforms import PackWindows
from owsmith.pipeline.runtime.clusters import is_dry_run
from owsmith.pipeline.runtime.machine import default_workers
from owsmith.pipeline.runtime.parallel_map import CHEAP_BATCH_SIZE, parallel_map
from owsmith.pipeline.runtime.runner import check_paths_reachable, check_runner_options, open_pipeline
from owsmith.schemas.errors import UserError
from owsmith.schemas.recipe import Recipe

_REPORT_FILES = ("report.json", "report.html")

RecipeLike = storage.StrPath | Recipe


@dataclass(frozen=True)
class _Dataset:
    """An input to audit, with its recipe. An audit with `against` has two."""

    inputs: list[str]
    recipe: Recipe
    recipe_name: str
    corpus: str | None  # set if the input is an owsmith corpus whose ledger is read, instead of measuring its audio
    exclusion: ExcludeTestSets

    @classmethod
    def resolve(cls, inputs: storage.Paths, recipe: RecipeLike | None, exclude: storage.Paths, out: str) -> _Dataset:
        """Check the inputs, and load the recipe: the given one, else the corpus's, else the default."""
        paths = storage.absolute_paths(inputs)
        copies = tuple(f"{storage.real_path(storage.join(out, name))}/" for name in COPY_FOLDERS)
        if any(f"{storage.real_path(path)}/".startswith(copies) for path in paths):
            raise UserError(f"An audit into {out} would replace its own input: give --out another folder.")
        corpus = None
        if len(paths) == 1 and recipe is None and is_corpus_folder(paths[0]):
            corpus = paths[0]
            read_manifest(corpus)  # raises if the corpus is unfinished
            settings = load_recipe(storage.join(corpus, "recipe.toml"))
            recipe_name = "its own"
        else:
            recipe = recipe or "default"
            settings = load_recipe(recipe)
            recipe_name = "given" if isinstance(recipe, Recipe) else posixpath.basename(storage.path_list(recipe)[0])
            check_inputs(paths, out, settings)
        # A corpus is already free of the test sets that it stores, so its copy is read only if a named set is gone.
        test_sets = storage.path_list(exclude)
        exclusion = ExcludeTestSets(settings, test_sets, corpus if test_sets else None)
        return cls(paths, settings, recipe_name, corpus, exclusion)


@dataclass(frozen=True)
class _AuditJob:
    """The options of one audit, and its steps. Each step runs a Beam pipeline of its own."""

    out: str
    evidence: str
    sample_hours: float | None
    seed: int
    list_recordings: Callable[..., ListRecordings]
    new_pipeline: Callable[[], AbstractContextManager[beam.Pipeline]]

    @property
    def work(self) -> str:
        return storage.join(self.out, AUDIT_HIDDEN_FOLDER, "work")

    def claim(self) -> None:
        """Claim the output folder and remove old results, so that a failed audit leaves no stale report behind."""
        claim_folder(self.out, f"{AUDIT_HIDDEN_FOLDER}/mark")
        for name in _REPORT_FILES:
            storage.remove_file(storage.join(self.out, name))
        for name in ("ledger", "against/ledger", *COPY_FOLDERS):
            storage.remove_tree(storage.join(self.out, name))
        storage.remove_tree(self.work)

    def _measure(self, pipeline: beam.Pipeline, dataset: _Dataset, ledger_folder: str, report_path: str) -> None:
        """Add the steps that measure and select the input as a build does, write its ledger and summarise that."""
        recordings = pipeline | self.list_recordings(dataset.inputs, dataset.recipe)
        sample = None
        if self.sample_hours:
            recordings, sample = transforms.sample_recordings(recordings, self.sample_hours, self.seed)
        takedowns = find_takedowns_file(self.out)
        measured = recordings | Measure(dataset.recipe, self.evidence, takedowns)
        selections = measured | Select(
            dataset.recipe, self.evidence, dataset.exclusion, overrides=read_overrides(self.out)
        )
        if takedowns:
            selections |= "Takedowns" >> parallel_map(
                partial(apply_takedowns, takedowns=takedowns), batch_size=CHEAP_BATCH_SIZE
            )
        written = selections | PackWindows(dataset.recipe) | WriteLedger(dataset.recipe, ledger_folder, self.work)
        parts = written | beam.Map(lambda part: LedgerFiles(ledger_folder, posixpath.basename(part.files[0].path)))
        _ = parts | transforms.Summarise(dataset.recipe, report_path, sample)

    def _read_ledger(self, pipeline: beam.Pipeline, dataset: _Dataset, corpus: str, report_path: str) -> None:
        """Add the steps that summarise a corpus's existing ledger."""
        parts = pipeline | beam.Create([LedgerFiles(corpus, name) for name in ledger_part_names(read_manifest(corpus))])
        sample = transforms.sample_ledger(parts, self.sample_hours, self.seed) if self.sample_hours else None
        _ = parts | transforms.Summarise(dataset.recipe, report_path, sample, dataset.exclusion.phrases)

    def compute_report(self, dataset: _Dataset, ledger_folder: str) -> Report:
        """Return the report on a dataset. If the dataset has no ledger, one is written in `ledger_folder`."""
        report_path = storage.join(self.work, "figures.json")
        with self.new_pipeline() as pipeline:
            if dataset.corpus:
                self._read_ledger(pipeline, dataset, dataset.corpus, report_path)
            else:
                self._measure(pipeline, dataset, ledger_folder, report_path)
        return json.loads(storage.read_bytes(report_path)) | {
            "input": [posixpath.basename(path) for path in dataset.inputs],
            "recipe": dataset.recipe_name,
            "owsmith_version": version("owsmith"),
        }

    def cut_clips(self, dataset: _Dataset, report: Report, media: list[str]) -> dict[int, bytes]:
        """Return the audio of the report's clips by their index, for those whose audio can be found.

        A corpus holds only kept audio, so its other clips are cut from `media`, or from the input that it remembers.
        """
        clips = list(enumerate(report["clips"]))
        folder = storage.join(self.work, "clips")
        inputs = dataset.inputs
        if dataset.corpus:
            in_windows = [(index, clip) for index, clip in clips if clip["window_id"]]
            playback.cut_from_corpus(dataset.corpus, in_windows, folder)
            inputs = media or list(filter(storage.exists, read_locations(dataset.corpus, INPUTS)))
        paths = {index: playback.clip_path(folder, index) for index, _ in clips}
        remaining = [(index, clip) for index, clip in clips if not storage.exists(paths[index])]
        if inputs and remaining:
            with self.new_pipeline() as pipeline:
                listing = self.list_recordings(inputs, dataset.recipe, only={clip["file"] for _, clip in remaining})
                transforms.cut_clips(pipeline | listing, remaining, folder)
        return {index: storage.read_bytes(path) for index, path in paths.items() if storage.exists(path)}


def audit(
    inputs: storage.Paths,
    out: storage.StrPath,
    *,
    recipe: RecipeLike | None = None,
    exclude: storage.Paths = (),
    sample: float | None = None,
    seed: int = 0,
    against: storage.Paths = (),
    against_recipe: RecipeLike | None = None,
    media: storage.Paths = (),
    license: str | None = None,
    evidence: storage.StrPath | None = None,
    allow_pipes: bool = False,
    workers: int | None = None,
    runner: str = "local",
    beam_options: Sequence[str] = (),
    progress: bool = False,
) -> Report:
    """Audit a dataset, and write `report.html` and `report.json`.

    A dataset of manifests or tables is also written again in its own format, into `annotated` and `cleaned`.

    Args:
        inputs: An owsmith corpus, which is read from its ledger unless `recipe` is given, or any input of `build`,
            which is measured and selected as `build` does.
        out: The folder for the report, and for the ledger if one has to be made.
        recipe: A built-in recipe's name, a TOML file or a `Recipe`. By default, the corpus's own, or else `default`.
        exclude: Test sets whose overlap with the input is reported.
        sample: Audit only a random sample of whole recordings, of this many hours.
        seed: The seed of that sample.
        against: Another input, to show beside the first.
        against_recipe: Another recipe, to show beside the first. It applies to `against`, or else to `inputs`.
        media: Where a corpus's input is now, if it has moved. The audio of dropped clips is cut from it.
        license: The licence of files that state none.
        evidence: The folder that caches measurements. By default, `evidence` in `out`.
        allow_pipes: Whether to run the shell commands in a Kaldi `wav.scp`.
        workers: The number of worker processes.
        runner: Where the Beam pipelines run, as for `build`.
        beam_options: Further command-line options for Beam.
        progress: Whether to print progress.

    Returns:
        The contents of `report.json`.

    Raises:
        UserError: An argument is invalid, an input is missing or holds no recording, or `out` holds other files.
    """
    check_runner_options(runner, workers, beam_options)
    if sample is not None and not 0 < sample < math.inf:
        raise UserError(f"A sample cannot be of {sample} hours: give --sample a number above 0.")
    media_paths = storage.existing_paths(media, "media")
    folder = storage.absolute(out)
    dataset = _Dataset.resolve(inputs, recipe, exclude, folder)
    comparison = None
    if storage.path_list(against) or against_recipe:
        comparison = _Dataset.resolve(storage.path_list(against) or inputs, against_recipe or recipe, exclude, folder)
    dataset.exclusion.announce(Progress(progress))

    datasets = [dataset, comparison] if comparison else [dataset]
    to_measure = [side for side in datasets if not side.corpus]
    if runner == "local" and not workers:
        workers = default_workers(may_use_gpu=any(side.recipe.measure.device != "cpu" for side in to_measure))
    job = _AuditJob(
        out=folder,
        evidence=storage.absolute(evidence or storage.join(folder, "evidence")),
        sample_hours=sample,
        seed=seed,
        list_recordings=partial(ListRecordings, license=license, allow_pipes=allow_pipes),
        new_pipeline=partial(open_pipeline, runner, workers, beam_options, progress),
    )
    check_paths_reachable(
        runner, beam_options, [folder, job.evidence, *(path for side in datasets for path in side.inputs)]
    )
    if not is_dry_run(beam_options):
        job.claim()
        record_locations(folder, INPUTS, dataset.inputs, AUDIT_HIDDEN_FOLDER)
        storage.write_bytes(storage.join(folder, AUDIT_HIDDEN_FOLDER, "recipe.toml"), dataset.recipe.to_toml().encode())
        inherit_takedowns(folder, [path for side in to_measure for path in side.inputs])
        for side in to_measure:
            prepare_models(side.recipe, job.evidence, runner, Progress(progress))

    report = job.compute_report(dataset, folder)
    report["against"] = job.compute_report(comparison, storage.join(folder, "against")) if comparison else None
    report["differing_settings"] = differing_settings(dataset.recipe, comparison.recipe) if comparison else {}
    is_judged_whole = not (dataset.corpus or sample)
    report["written_back"] = (
        write_back(dataset.inputs, dataset.recipe, folder, allow_pipes) if is_judged_whole else None
    )
    page = render_page(report, job.cut_clips(dataset, report, media_paths))
    storage.write_bytes(storage.join(folder, "report.html"), page.encode())
    storage.write_bytes(storage.join(folder, "report.json"), json.dumps(report, indent=1).encode())
    storage.remove_tree(job.work)
    return report
