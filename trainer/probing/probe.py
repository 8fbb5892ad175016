"""Run ML-SUPERB's tasks for some upstreams, on the benchmark's official data, on owsmith corpora, or on both."""

import json
import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from owsmith.io import storage
from owsmith.language.codes import to_iso639_3
from owsmith.models.upstream import absolute_model_name, version
from owsmith.schemas.errors import UserError
from owsmith.schemas.settings import validate_settings
from owsmith.schemas.training import HardwareSettings, ProbeSettings, RowFilter
from owsmith.trainer.data.corpora import open_corpora
from owsmith.trainer.engine.run import parse_settings, run_task
from owsmith.trainer.evaluation.bootstrap import Report
from owsmith.trainer.experiment import Experiment, open_experiment, safe_name, write_json
from owsmith.trainer.probing import official, scoring
from owsmith.trainer.probing.sets import LEFT_OUT_FILE, SpeechSet, write_corpus
from owsmith.trainer.probing.splits import TRACK_SECONDS, sets_from_corpus
from owsmith.trainer.probing.task import TASKS, CachedUpstream, ProbingTask

_MULTILINGUAL = "multilingual"  # the name of the corpus that holds all the sets
_UTTERANCES_PER_FEW_SHOT_LANGUAGE = 5


def _read_input(path: str, track: str, languages: Sequence[str]) -> tuple[list[SpeechSet], str]:
    """Read the sets of one official folder or corpus. Also return a string that identifies the input on resuming."""

    def is_wanted(set_name: str) -> bool:
        return not languages or to_iso639_3(set_name.rpartition("/")[2]) in languages

    official_names = official.set_names(path)
    if official_names:
        return [official.read_set(path, name, track) for name in official_names if is_wanted(name)], path
    if storage.is_folder(path) and {"data", "ledger"}.isdisjoint(storage.list_folder(path)[0]):
        raise UserError(f"{path} is no corpus, and has no <source>/<language>/transcript files: name another.")
    (corpus,) = open_corpora([path])
    source = posixpath.basename(path)
    sets = [speech_set for speech_set in sets_from_corpus(corpus, source, track) if is_wanted(speech_set.name)]
    return sets, f"{source} {corpus.record.digest:.12}"


def _read_inputs(paths: list[str], track: str, languages: Sequence[str]) -> tuple[list[SpeechSet], list[str]]:
    """Return the sets of all the inputs, and each input's identifying string."""
    sets: list[SpeechSet] = []
    input_ids = []
    for path in paths:
        new_sets, input_id = _read_input(path, track, languages)
        duplicates = {speech_set.name for speech_set in sets} & {speech_set.name for speech_set in new_sets}
        if duplicates:
            raise UserError(f"Two inputs both give {min(duplicates)}: name each once, or rename a folder.")
        sets += new_sets
        input_ids.append(input_id)
    return sets, input_ids


def _assign_few_shot_utterances(sets: list[SpeechSet], few_shot_languages: Sequence[str]) -> list[SpeechSet]:
    """Limit each few-shot language to five training utterances, however many sets it has.

    These are the benchmark's utterances if it lists any, or else the first five of the language's first set.
    """
    assigned_languages = {speech_set.language for speech_set in sets if speech_set.few_shot_ids is not None}
    result = []
    for speech_set in sets:
        if speech_set.few_shot_ids is not None:
            result.append(speech_set)
        elif speech_set.language in assigned_languages:
            result.append(replace(speech_set, few_shot_ids=frozenset()))
        elif to_iso639_3(speech_set.language) in few_shot_languages:
            utterances = speech_set.splits["train"][:_UTTERANCES_PER_FEW_SHOT_LANGUAGE]
            result.append(replace(speech_set, few_shot_ids=frozenset(utterance.id for utterance in utterances)))
            assigned_languages.add(speech_set.language)
        else:
            result.append(speech_set)
    return result


@dataclass(frozen=True)
class _Benchmark:
    """Trains and scores probes in an experiment folder, reusing the results that it already holds."""

    experiment: Experiment
    sets: list[SpeechSet]
    track: str
    given: ProbeSettings
    hardware: HardwareSettings

    def _prepare_corpus(self, name: str, sets: list[SpeechSet]) -> Path:
        """Write the sets as a corpus unless that is done already, and return its folder."""
        folder = self.experiment.folder / "sets" / safe_name(name)

        def write_if_missing() -> None:
            if not folder.exists():
                write_corpus(folder, sets, is_multilingual=name == _MULTILINGUAL)
                for reason, count in json.loads((folder / LEFT_OUT_FILE).read_bytes()).items():
                    self.experiment.progress.say(f"{name}: {count:,} utterances are left out ({reason}).")

        self.experiment.distributed.run_on_main(write_if_missing)
        return folder

    def _run_probe(self, task: ProbingTask, corpus_name: str, sets: list[SpeechSet]) -> Report:
        """Train and score one probe on some sets, unless its result is already stored."""
        corpus = self._prepare_corpus(corpus_name, sets)
        progress, upstream_name = self.experiment.progress, task.upstream.name
        few_shot_languages = set()
        if task.name != "mono":
            few_shot_languages = {speech_set.language for speech_set in sets if speech_set.few_shot_ids is not None}

        def train(run_dir: Path) -> None:
            progress.say(f"{upstream_name}, {task.name}, {corpus_name}:")
            run_task(task, open_corpora(corpus), run_dir, self.given, self.hardware, progress.shown)

        def measure(run_dir: Path) -> Report:
            return scoring.evaluate_probe(run_dir, task, corpus, few_shot_languages, self.experiment.distributed.device)

        # The name includes the upstream's version, so that one which has trained further does not get stale results.
        upstream_folder = f"{safe_name(posixpath.basename(upstream_name))}-{safe_name(version(upstream_name))[-8:]}"
        return self.experiment.load_or_run(f"{upstream_folder}/{task.name}-{safe_name(corpus_name)}", train, measure)

    def _run_task(self, task: ProbingTask) -> Report:
        """Run one probe for each monolingual set in `mono`, and one on all the sets together in any other task."""
        if task.name != "mono":
            return self._run_probe(task, _MULTILINGUAL, self.sets)
        by_set = {}
        for speech_set in self.sets:
            if speech_set.is_monolingual:
                by_set[speech_set.name] = self._run_probe(task, speech_set.name, [speech_set])
        return scoring.monolingual_report(by_set)

    def run(self, upstream_names: list[str], tasks: list[str]) -> Report:
        """Run each task for each upstream, and return the report."""
        results = {}
        for name in upstream_names:
            upstream = CachedUpstream(absolute_model_name(name), self.hardware)
            results[name] = {task: self._run_task(ProbingTask(upstream, task, self.track)) for task in tasks}
        scores = scoring.overall_scores(results)
        set_sizes = {}
        for speech_set in self.sets:
            set_sizes[speech_set.name] = {split: len(utterances) for split, utterances in speech_set.splits.items()}
        return {
            "track": self.track,
            "changed_settings": self.given.model_dump(mode="json", exclude_unset=True),
            "sets": set_sizes,
            "upstreams": {name: {"score": scores[name]} | result for name, result in results.items()},
        }


def _language_codes(languages: Sequence[str]) -> Sequence[str]:
    """Validate language tags, and convert them to ISO 639-3."""
    return validate_settings(RowFilter, {"languages": languages}, "The benchmark").languages


def probe(
    data: storage.Paths,
    upstreams: storage.Paths,
    out: storage.StrPath,
    *,
    track: str = "10min",
    tasks: Sequence[str] = TASKS,
    languages: Sequence[str] = (),
    few_shot: Sequence[str] = (),
    recipe: storage.StrPath | None = None,
    progress: bool = False,
    **settings: Any,
) -> Report:
    """Run the ML-SUPERB benchmark: train small CTC probes on the features of frozen models, and score them.

    Running again resumes, and may add upstreams and tasks.

    Args:
        data: ML-SUPERB's folder, owsmith corpora, or both.
        upstreams: The models to compare: `fbank`, or any speech model. The overall score needs `fbank` among them.
        out: The folder for the runs and `report.json`.
        track: The amount of training speech in each set, `10min` or `1h`.
        tasks: Any of `mono`, `asr`, `lid` and `joint`.
        languages: The languages to include. By default all are.
        few_shot: More languages to limit to five training utterances in the multilingual tasks.
        recipe: A TOML file of settings.
        progress: Whether to show progress.
        **settings: Training and hardware settings, which override the recipe's. The defaults are the published ones.

    Returns:
        The contents of `report.json`.

    Raises:
        UserError: If the data, an upstream or a setting cannot be used, or `out` was begun with other data or settings.
    """
    given, hardware = parse_settings(ProbeSettings, recipe, settings)
    upstream_names = list(dict.fromkeys(map(os.fspath, storage.path_list(upstreams))))
    requested_tasks = storage.path_list(tasks)
    if track not in TRACK_SECONDS or not requested_tasks or not set(requested_tasks) <= set(TASKS):
        raise UserError(f"The track must be {' or '.join(TRACK_SECONDS)}, and the tasks some of {', '.join(TASKS)}.")
    if not upstream_names:
        raise UserError("No upstream was named: give fbank, or a speech model.")
    for name in upstream_names:  # fail on a misspelt name now, rather than after hours of training for the others
        version(absolute_model_name(name))
    languages, few_shot = _language_codes(languages), _language_codes(few_shot)

    all_sets, input_ids = _read_inputs(storage.absolute_paths(data), track, languages)
    sets, too_small = [], []
    for speech_set in all_sets:
        if speech_set.splits["train"] and speech_set.splits["test"]:
            sets.append(speech_set)
        else:
            too_small.append(speech_set.name)
    if not sets:
        raise UserError("No language has speech both to learn from and to test on: give more recordings.")
    sets = _assign_few_shot_utterances(sets, few_shot)

    shared_settings = {
        "command": "probe",
        "data": input_ids,
        "track": track,
        "languages": sorted(languages),
        "few_shot": sorted(few_shot),
        **given.model_dump(mode="json", exclude_unset=True),
    }
    with open_experiment(out, shared_settings, hardware, progress) as experiment:
        if too_small:
            experiment.progress.say(f"Too few recordings for both train and test, so left out: {', '.join(too_small)}.")
        benchmark = _Benchmark(experiment, sets, track, given, hardware)
        report = benchmark.run(upstream_names, [task for task in TASKS if task in requested_tasks])
        experiment.distributed.run_on_main(lambda: write_json(experiment.folder / "report.json", report))
    return report
