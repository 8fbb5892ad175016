"""Evaluate a model on corpora, and optionally compare it with another model."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from owsmith.io import storage
from owsmith.io.progress import Progress
from owsmith.models import hub
from owsmith.models.decoding.recogniser import Recogniser
from owsmith.models.model import Model
from owsmith.schemas.corpus import CorpusRecord
from owsmith.schemas.errors import UserError
from owsmith.schemas.transcript import Decoding
from owsmith.trainer.data.datasets import open_inputs
from owsmith.trainer.data.noise import nonspeech_clips
from owsmith.trainer.evaluation.biasing import BiasingList
from owsmith.trainer.evaluation.bootstrap import Report, paired_differences, summarise
from owsmith.trainer.evaluation.decode import DecodeRequest, EvaluationDecoder
from owsmith.trainer.evaluation.inputs import TestSet
from owsmith.trainer.evaluation.overlap import label_domains, overlap_report
from owsmith.trainer.evaluation.scoring import ScoredWindow, ScoringOptions, score_windows

_MAX_TIMESTAMP_WINDOWS = 100
_MAX_ABS_SNR_DB = 100

_Groups = dict[str, list[ScoredWindow]]


class _Evaluation(NamedTuple):
    """One model's report, with the windows behind it, which a paired comparison needs."""

    report: Report
    windows: list[ScoredWindow]
    breakdowns: dict[str, _Groups]


def _group_by(windows: list[ScoredWindow], key: Callable[[ScoredWindow], str]) -> _Groups:
    groups = defaultdict(list)
    for window in windows:
        groups[key(window)].append(window)
    return dict(sorted(groups.items()))


def _break_down(windows: list[ScoredWindow], corpora: list[CorpusRecord], model: Model) -> dict[str, _Groups]:
    """Group the windows by language, by corpus and by domain, under the report's keys."""
    domains = label_domains(model, corpora, windows)
    return {
        "by_language": _group_by(windows, lambda window: str(window.task)),
        "by_source": _group_by(windows, lambda window: corpora[window.corpus_index].path),
        "by_domain": _group_by(windows, lambda window: domains[window.index]),
    }


def _transcribe_nonspeech(decoder: EvaluationDecoder) -> dict[str, str]:
    clips = nonspeech_clips()
    results = decoder([DecodeRequest(samples) for samples in clips.values()])
    return {name: result.text for name, result in zip(clips, results, strict=True)}


def _evaluate_model(
    name: str, decoder: EvaluationDecoder, test_set: TestSet, options: ScoringOptions, progress: Progress
) -> _Evaluation:
    model = decoder.recogniser.model
    seconds_done: list[float] = []
    with progress.step("Evaluating", test_set.estimated_seconds, lambda: sum(seconds_done)):
        windows, skipped = score_windows(decoder, options, test_set.read(), seconds_done.append)
    report = summarise(windows) | {
        "model": name,
        "precision": decoder.recogniser.compute.precision,
        "splits": {source.record.path: source.split for source in test_set.sources},
        **overlap_report(model, windows),
        "left_out": dict(sum((source.unlabelled for source in test_set.sources), skipped)),
        "on_silence": _transcribe_nonspeech(decoder),
    }
    records = [source.record for source in test_set.sources]
    breakdowns = _break_down(windows, records, model)
    for key, groups in breakdowns.items():
        report[key] = {label: summarise(group) for label, group in groups.items()}
    report["utterances"] = [{"source": records[window.corpus_index].path} | window.details for window in windows]
    return _Evaluation(report, windows, breakdowns)


def _compare(evaluation: _Evaluation, baseline: _Evaluation) -> Report:
    """Report the paired differences from the baseline, overall and within each of the first model's groups."""
    report = paired_differences(evaluation.windows, baseline.windows)
    for key, groups in evaluation.breakdowns.items():
        report[key] = {label: paired_differences(group, baseline.windows) for label, group in groups.items()}
    return report


def evaluate(
    model: storage.StrPath,
    corpora: storage.Paths,
    *,
    against: storage.StrPath | None = None,
    split: str | None = None,
    languages: Sequence[str] = (),
    limit: int | None = None,
    snr: Sequence[float] = (),
    bias: storage.StrPath | Sequence[str] | None = None,
    repetition: tuple[int, int] = (30, 5),
    beam: int = 1,
    ctc_weight: float = 0.0,
    device: str = "auto",
    precision: str = "auto",
    columns: Mapping[str, str] | None = None,
    allow_pipes: bool = False,
    progress: bool = False,
) -> Report:
    """Decode corpora or datasets with a model, and report its metrics with 95% confidence intervals.

    Args:
        model: A model's folder, a training run's folder, or a Hugging Face name.
        corpora: Corpora, or any other input of `build`, which is neither filtered nor cut.
        against: A second model, which is compared with the first by a paired bootstrap.
        split: The split to use. By default it is each corpus's test split, or else its dev or train split.
        languages: The languages to evaluate. By default all are.
        limit: The maximum number of windows. They are evenly spaced through the corpora.
        snr: Signal-to-noise ratios in dB, at each of which WER is also measured in pink noise.
        bias: Rare words, or a file of them, for biased and unbiased WER with and without a prompt.
        repetition: The definition of a repetition failure: a string of at most the first number of characters
            occurs at least the second number of times in a row.
        beam: The beam size. 1 is greedy search.
        ctc_weight: The weight of an OWSM's CTC head in joint CTC/attention decoding.
        device: `cpu`, `cuda` or `auto`.
        precision: The precision of inference. `auto` chooses one for the model and the device.
        columns: The heading of each field in a table with unusual ones, as in a build recipe's `input.columns`.
        allow_pipes: Whether a manifest may run commands.
        progress: Whether to show a progress bar.

    Returns:
        The report that `owsmith evaluate --json` prints.

    Raises:
        UserError: If a model, a corpus or an option cannot be used, or no window is left to evaluate on.
    """
    if (limit is not None and limit < 1) or repetition[0] < 1 or repetition[1] < 2:
        raise UserError("The limit must be 1 or more, and a repetition 2 or more times 1 or more characters.")
    if not all(abs(snr_db) <= _MAX_ABS_SNR_DB for snr_db in snr):
        raise UserError(f"A signal-to-noise ratio is out of range: give -{_MAX_ABS_SNR_DB} to {_MAX_ABS_SNR_DB} dB.")
    decoding = Decoding(beam=beam, ctc_weight=ctc_weight, temperatures=(0,))
    test_set = TestSet.open(open_inputs(corpora, allow_pipes, columns), split, languages, limit)
    progress_bar = Progress(progress)
    options = ScoringOptions(
        timestamp_stride=math.ceil(test_set.size / _MAX_TIMESTAMP_WINDOWS),
        snrs_db=list(dict.fromkeys(snr)),
        biasing_list=None if bias is None else BiasingList(bias),
        repetition=repetition,
    )
    if against:  # fail on a misspelt name now, rather than after the first model's evaluation
        hub.fetch(os.fspath(against), progress)

    def load_and_evaluate(name: storage.StrPath) -> _Evaluation:
        decoder = EvaluationDecoder(Recogniser(name, device, precision, progress=progress), decoding)
        return _evaluate_model(os.fspath(name), decoder, test_set, options, progress_bar)

    evaluation = load_and_evaluate(model)
    if not against:
        return evaluation.report
    baseline = load_and_evaluate(against)
    return evaluation.report | {"against": baseline.report, "difference": _compare(evaluation, baseline)}
