"""Print the results of `train`, `pretrain` and `evaluate`."""

import posixpath
from typing import Any

from rich.table import Table

from owsmith.cli.tables import format_metric, new_table, wide_console
from owsmith.schemas.training import MODEL_FOLDER, TrainSummary

_BREAKDOWN_METRICS = ("wer", "cer", "bleu", "chrf", "language_accuracy")
_MAX_HYPOTHESIS_CHARS = 60


def print_training(summary: TrainSummary, out: str) -> None:
    """Print a run's steps and losses, any windows or steps that it skipped, and where its model is."""
    losses = {"loss": summary.loss, "dev loss": summary.dev_loss}
    if summary.token_loss is not None:
        losses = {"loss per token": summary.token_loss, "dev loss per token": summary.dev_token_loss}
    loss_text = "".join(f", {name} {value:.4g}" for name, value in losses.items() if value is not None)
    print(f"{summary.steps:,} steps on {summary.audio_seconds / 3600:,.2f} hours of audio{loss_text}")
    if summary.dev_accuracy is not None:
        print(
            f"{summary.dev_accuracy:.1%} of dev's masked units are right; the commonest is {summary.dev_commonest:.1%}"
        )
    if summary.best_step == 0:
        print("No step did better on the dev split than the initial model, so the model has its weights")
    elif summary.best_step not in (None, summary.steps):
        print(
            f"Step {summary.best_step:,} did best on the dev split ({summary.best_dev_loss:.4g}), and is the one kept"
        )
    if summary.skipped_steps:
        print(f"{summary.skipped_steps:,} steps were skipped, as their gradient was not finite")
    if summary.over_long or summary.bad_audio:
        faults = f"{summary.over_long:,} times a target was too long, and {summary.bad_audio:,} times the audio was bad"
        print(f"{faults}: {posixpath.join(out, 'faults.jsonl')} names the windows")
    print(f"The model is in {posixpath.join(out, MODEL_FOLDER)}")


def _describe_training_overlap(report: dict[str, Any]) -> str:
    """Say how many of the evaluated windows the model was trained on, and whether that is only a lower bound."""
    overlap, coverage = report["trained_on_windows"], report["trained_on_coverage"]
    if overlap is None:
        return f"{report['model']} has no record of the windows that it was trained on"
    text = f"{report['model']} was trained on {overlap:,} of these {report['windows']:,} windows"
    if overlap:
        text += f", from {report['trained_on_recordings']:,} recordings"
    if coverage is None:
        return f"{text}, or more: part of its training left no record"
    return text if coverage == 1 else f"{text}, or more: its record is a {coverage:.1%} sample"


def _overall_table(reports: list[dict[str, Any]], difference: dict[str, Any] | None) -> Table:
    """Tabulate each metric that has a confidence interval, with a column per model, and their difference if given."""
    headers = [report["model"] for report in reports]
    if difference is not None:
        headers += ["difference", "p"]
    names = []
    for report in reports:
        names += [name for name in report if f"{name}_interval" in report]

    table = new_table("", *headers)
    for name in dict.fromkeys(names):
        cells = [format_metric(report, name) for report in reports]
        if difference is not None:
            cells += [format_metric(difference, name), str(difference.get(f"{name}_p", ""))]
        table.add_row(name, *cells)
    table.add_row("repetition_failures", *(str(report["repetition_failures"]) for report in reports))
    return table


def _breakdown_table(report: dict[str, Any], grouping: str) -> Table:
    """Tabulate the main metrics by language, source or domain."""
    names = [name for name in _BREAKDOWN_METRICS if report.get(name) is not None]
    table = new_table(grouping, "windows", *names)
    for group, metrics in report[f"by_{grouping}"].items():
        table.add_row(group, f"{metrics['windows']:,}", *(format_metric(metrics, name) for name in names))
    return table


def print_evaluation(report: dict[str, Any]) -> None:
    """Print an evaluation report, beside that of the model that it was compared against, if any."""
    console = wide_console()
    model_reports = [report]
    if report.get("against"):
        model_reports.append(report["against"])

    for corpus, split in report["splits"].items():
        console.print(f"On the {split} split of {corpus}", soft_wrap=True)
    console.print(f"{report['windows']:,} windows, {report['hours']:,.2f} hours; 95% intervals in brackets")
    console.print(_overall_table(model_reports, report.get("difference")))
    for grouping in ("language", "source", "domain"):
        if len(report[f"by_{grouping}"]) > 1:
            console.print(_breakdown_table(report, grouping))

    for model_report in model_reports:
        console.print(_describe_training_overlap(model_report), soft_wrap=True)
        hypotheses = [f"{kind} {text[:_MAX_HYPOTHESIS_CHARS]!r}" for kind, text in model_report["on_silence"].items()]
        console.print(f"{model_report['model']} on {', '.join(hypotheses)}", soft_wrap=True)
        for reason, count in model_report["left_out"].items():
            console.print(f"{count:,} windows were left out: {reason}")
